"""List the trials of all searches."""

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import read_json
lazy from boldlens.study import fitting
lazy from boldlens.workflow.script_files import write_tables

start_job(snakemake)
inputs = snakemake.input

searches = [search for path in inputs.searches for search in read_json(path)]
write_tables(snakemake, {"trials": fitting.build_trial_table(searches)})
