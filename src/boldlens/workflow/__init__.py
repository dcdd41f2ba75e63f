"""The Snakemake integration: job inputs, cache keys, resources and terminal messages."""
