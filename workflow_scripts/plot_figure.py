"""Draw one figure in every format."""

lazy from pathlib import Path

from boldlens.workflow.job import start_job
lazy from boldlens.figures import FIGURES
lazy from boldlens.figures.style import apply_figure_style, save_figure
lazy from boldlens.settings import Figures
lazy from boldlens.workflow.figure_inputs import load_figure_inputs

start_job(snakemake)
outputs, params, wildcards = snakemake.output, snakemake.params, snakemake.wildcards

with apply_figure_style(Figures(**params.style)):
    figure = FIGURES[wildcards.product].build_output(load_figure_inputs(snakemake))
    save_figure(figure, list(map(Path, outputs)), params.study["remark"])
