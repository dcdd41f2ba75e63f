"""Join the IDs of one person, drop copies of scans, and assign the folds."""

lazy import json

lazy import pandas as pd

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.records import Cohort
lazy from boldlens.io.files import write_text
lazy from boldlens.io.tables import read_table
lazy from boldlens.results.identities import record_identities
lazy from boldlens.settings import FoldSettings
lazy from boldlens.study.subjects import FOLD_COLUMNS, assign_study_folds, group_subjects
lazy from boldlens.workflow.script_files import write_tables

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

cohort = Cohort.from_json(json.loads(params.cohort))
settings = FoldSettings(**params.settings)
pairs = read_table(inputs.pairs)  # without labels nothing is scored, so every copy is predicted
grouped = group_subjects(cohort, pairs if params.has_labels else pairs[:0], settings)
folds = pd.DataFrame(columns=FOLD_COLUMNS)
if not params.is_prediction:
    folds = assign_study_folds(grouped, cohort, settings)
write_text(outputs.cohort, params.cohort)
write_tables(snakemake, vars(grouped) | {"folds": folds})
record_identities(outputs)
