"""Concatenate the tables of several atlases or models."""

lazy import pandas as pd

from boldlens.workflow.job import start_job
lazy from boldlens.io.tables import read_table
lazy from boldlens.workflow.script_files import write_tables

start_job(snakemake)
inputs = snakemake.input

tables = list(map(read_table, inputs.parts))
write_tables(snakemake, {"table": pd.concat([table for table in tables if len(table)] or tables)})
