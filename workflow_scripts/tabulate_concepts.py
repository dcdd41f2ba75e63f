"""Tabulate CLCEM's concepts, and what each region contributes for each subject."""

lazy import pandas as pd

from boldlens.workflow.job import start_job
lazy from boldlens.atlases.atlas import load_atlas
lazy from boldlens.explain.explainers.concepts import build_concept_tables
lazy from boldlens.io.tables import read_table
lazy from boldlens.study import privacy
lazy from boldlens.workflow.loading import ModelJob, load_connectivity, load_cross_validation
lazy from boldlens.workflow.script_files import write_tables

start_job(snakemake)
inputs = snakemake.input

job = ModelJob(snakemake)
atlas = load_atlas(inputs.atlas)
data = load_connectivity(inputs.connectivity, is_network=True)
cv = load_cross_validation(snakemake)
tables = [build_concept_tables(model, data, cv, atlas) for model in job.load_models(inputs.models)]
concepts, contributions = (pd.concat(parts) for parts in zip(*tables, strict=True))
if privacy.has_private_folds(read_table(inputs.subjects)):  # a row reveals its fold's model
    contributions = contributions[:0]
write_tables(snakemake, {"concepts": concepts, "contributions": contributions})
