"""Screen and clean the holdout's runs on an atlas, with the study's timing."""

lazy import json

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import read_json
lazy from boldlens.workflow.cleaning_job import run_cleaning_job

start_job(snakemake)

run_cleaning_job(snakemake, json.loads(snakemake.params.runs), read_json(snakemake.input.timing))
