"""Write the report on all outcomes."""

lazy from pathlib import Path

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import read_json, write_text
lazy from boldlens.io.tables import read_outcome_table
lazy from boldlens.report.overview import render_overview

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

table, provenance = read_outcome_table(inputs.outcomes), read_json(inputs.provenance)
write_text(outputs.report, render_overview(table, Path(inputs.figure), provenance, params.remark))
