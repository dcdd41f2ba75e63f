"""Require enough subjects on an atlas, and list its used runs and their covariates."""

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.covariates import select_removed_covariates
lazy from boldlens.io.tables import add_label_columns, read_table, write_table
lazy from boldlens.results.identities import record_identities
lazy from boldlens.settings import InclusionSettings
lazy from boldlens.study import exclusions, validation
lazy from boldlens.workflow.script_files import load_cohort, read_screened_runs

start_job(snakemake)
inputs, outputs = snakemake.input, snakemake.output
params, wildcards = snakemake.params, snakemake.wildcards

settings = InclusionSettings(**params.settings)
folds = read_table(inputs.folds)
cohort = load_cohort(inputs.cohort)
runs = exclusions.select_cohort_runs(read_screened_runs(inputs.runs), cohort)
runs = exclusions.mark_dropped_runs(runs, read_table(inputs.dropped))
covariates = validation.check_inclusion(
    runs,
    cohort,
    folds if len(folds) else None,
    settings,
    params.trained_confounds,
)
write_table(outputs.runs, add_label_columns(runs.drop(columns="segments"), atlas=wildcards.atlas))
write_table(outputs.used, exclusions.select_used_runs(runs)[["subject", "run"]])
write_table(outputs.covariates, covariates.reset_index())
write_table(
    outputs.removed,
    select_removed_covariates(covariates, settings.confounds).reset_index(),
)
record_identities(outputs)
