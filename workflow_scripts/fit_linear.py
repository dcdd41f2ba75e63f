"""Fit a closed-form model on all folds and repeats of one experiment and atlas."""

from boldlens.workflow.job import start_job
lazy from boldlens.workflow.fit_jobs import run_fit_job

start_job(snakemake)

run_fit_job(snakemake)
