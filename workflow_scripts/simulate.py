"""Write a simulated cohort beside its participants table."""

lazy from pathlib import Path

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.simulate import write_simulated_cohort
lazy from boldlens.settings import Simulation

start_job(snakemake)
outputs, params = snakemake.output, snakemake.params

write_simulated_cohort(
    Path(outputs.participants).parent,
    Simulation(**params.simulation),
    params.seed,
    params.label,
    snakemake.threads,
)
