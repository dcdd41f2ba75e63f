"""Delete the cached outputs that no current result needs, and log the bytes freed."""

lazy from pathlib import Path

from boldlens.workflow.job import start_job
lazy from boldlens.results.pruning import prune_cache

start_job(snakemake)
params = snakemake.params

print(prune_cache(Path(params.results), params.retained_paths))
