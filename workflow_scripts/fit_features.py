"""Fit ridge regression on each block of `features`, in all folds."""

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.features import select_predictors
lazy from boldlens.study.stacking import fit_feature_blocks, score_baseline_blocks
lazy from boldlens.training.storage import save_fitted_models, save_scores
lazy from boldlens.workflow.loading import load_blocks, load_cross_validation
lazy from boldlens.workflow.script_files import concat_tables

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

subjects = concat_tables(inputs.used)["subject"]
blocks = select_predictors(load_blocks(inputs.features), params.label, subjects)
cv = load_cross_validation(snakemake)
result = fit_feature_blocks(blocks, cv)
save_scores(outputs.baselines, score_baseline_blocks(blocks, cv, result))
save_scores(outputs.scores, result.scores)
save_fitted_models(outputs.models, result.models)
