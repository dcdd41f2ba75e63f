"""Draw the score of every outcome, in every format."""

lazy from pathlib import Path

from boldlens.workflow.job import start_job
lazy from boldlens.figures.sources import plot_outcomes
lazy from boldlens.figures.style import apply_figure_style, save_figure
lazy from boldlens.io.tables import read_outcome_table
lazy from boldlens.settings import Figures

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

with apply_figure_style(Figures(**params.style)):
    figure = plot_outcomes(read_outcome_table(inputs.outcomes), params.display_names)
    save_figure(figure, list(map(Path, outputs)), params.remark)
