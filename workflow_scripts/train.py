"""Train a network: all fits of one experiment, atlas and fold."""

lazy import torch  # noqa: F401 (the fork server then imports it once, for all later jobs)

from boldlens.workflow.job import start_job
lazy from boldlens.workflow.fit_jobs import run_fit_job

start_job(snakemake)

run_fit_job(snakemake)
