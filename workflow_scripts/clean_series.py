"""Screen and clean an atlas's runs, and look for duplicates among them."""

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import read_json
lazy from boldlens.workflow.cleaning_job import run_cleaning_job

start_job(snakemake)

run_cleaning_job(snakemake, read_json(snakemake.input.runs), snakemake.params.trained_timing)
