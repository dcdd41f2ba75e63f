"""Fit the FXP-Net paper's mixed-effects model of model and atlas."""

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.outcome import parse_outcome
lazy from boldlens.io.tables import read_table
lazy from boldlens.stats import comparison
lazy from boldlens.workflow.script_files import write_tables

start_job(snakemake)
inputs, params = snakemake.input, snakemake.params

metrics = parse_outcome(params.outcome).metrics
units = comparison.average_by_unit(read_table(inputs.by_fold), metrics)
write_tables(snakemake, {"mixed_model": comparison.fit_mixed_model(units, metrics)})
