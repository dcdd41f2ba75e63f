"""Check a study of dense series from their headers, before hours go into parcellating them."""

lazy import json

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import read_json, write_text
lazy from boldlens.settings import Settings
lazy from boldlens.study import validation
lazy from boldlens.study.inputs import Study
lazy from boldlens.workflow.script_files import load_sources

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

descriptions = [*read_json(path) for path in inputs.runs]
sources = list(
    dict.fromkeys(source for _, source in load_sources(descriptions, params.data_directory))
)
validation.validate_study(
    Study.from_json(json.loads(params.study), Settings(**params.settings), sources)
)
write_text(outputs.marker, f"The headers of {len(sources)} runs are in order.\n")
