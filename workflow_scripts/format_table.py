"""Lay a table out as its paper does."""

from boldlens.workflow.job import start_job
lazy from boldlens.figures import TABLES
lazy from boldlens.workflow.figure_inputs import load_figure_inputs
lazy from boldlens.workflow.script_files import write_tables

start_job(snakemake)
wildcards = snakemake.wildcards

write_tables(
    snakemake, {"table": TABLES[wildcards.product].build_output(load_figure_inputs(snakemake))}
)
