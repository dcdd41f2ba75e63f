"""Apply one atlas's stored models of one kind to the new cohort."""

lazy from pathlib import Path

lazy import numpy as np
lazy import pandas as pd

from boldlens.workflow.job import start_job
lazy from boldlens.io.tables import add_label_columns, read_by_subject, write_table
lazy from boldlens.settings.trained import read_manifest
lazy from boldlens.study import predicting
lazy from boldlens.study.manifest import clip_to_training_range
lazy from boldlens.study.registry import Matches
lazy from boldlens.workflow.loading import ModelJob
lazy from boldlens.workflow.script_files import load_atlases

start_job(snakemake)
inputs, outputs = snakemake.input, snakemake.output
params, wildcards = snakemake.params, snakemake.wildcards

job = ModelJob(snakemake)
trained = Path(params.trained)
atlases = load_atlases(inputs.atlases)
manifest = read_manifest(trained)
files = manifest["models"][wildcards.atlas][wildcards.model]
models = predicting.load_stored_models(trained, files, job.outcome, job.settings.custom_models)
covariates = pd.concat(map(read_by_subject, inputs.covariates)).groupby(level=0).first()
covariates = clip_to_training_range(covariates, manifest["atlases"][next(iter(atlases))])
regions = np.concatenate([atlas.names for atlas in atlases.values()])
matches = Matches.load(Path(inputs.matches))
centering = predicting.get_centering(manifest, params.adaptation)
with job.claim_device() as device:
    tables = predicting.predict_new_cohort(
        models, job.load_data(), matches, covariates, regions, device, centering
    )
for path, table in zip((outputs.predictions, outputs.prototypes), tables, strict=True):
    write_table(path, add_label_columns(table, atlas=wildcards.atlas, model=wildcards.model))
