"""Write the report, and its methods and references as separate files."""

lazy from pathlib import Path

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import read_json, write_text
lazy from boldlens.report.page import render_report
lazy from boldlens.report.results import Results, read_stored_recipe
lazy from boldlens.workflow.figure_inputs import load_figure_inputs

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

results = Results(
    **vars(load_figure_inputs(snakemake)),
    provenance=read_json(inputs.provenance),
    timings=dict(zip(params.atlases, map(read_json, inputs.timing), strict=True)),
    recipes={
        name: read_stored_recipe(Path(path))
        for name, path in zip(params.networks, inputs.networks, strict=True)
    },
)
figures = {path.stem: path for path in map(Path, inputs.figures) if path.suffix == ".png"}
for name, text in render_report(results, figures, params.paper_tables).items():
    write_text(Path(outputs.report).with_name(name), text)
