"""Record what the results were made from."""

lazy import json

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import write_json

start_job(snakemake)
outputs, params = snakemake.output, snakemake.params

write_json(outputs.provenance, json.loads(params.provenance))
write_json(outputs.description, params.description)
