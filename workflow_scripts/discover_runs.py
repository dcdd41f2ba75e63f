"""Write an atlas's runs, which the Snakefile has found in the data directory."""

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import write_text

start_job(snakemake)
outputs, params = snakemake.output, snakemake.params

write_text(outputs.runs, params.runs)
