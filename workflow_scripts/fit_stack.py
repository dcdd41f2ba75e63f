"""Fit the stack on the scores of its sources, and score and compare those."""

from boldlens.workflow.job import start_job
lazy from boldlens.io.tables import read_table
lazy from boldlens.stats.jackknife import Jackknife
lazy from boldlens.study import stacking
lazy from boldlens.study.experiments.job import FitJob
lazy from boldlens.training.storage import load_fitted_models, load_scores, save_fitted_models
lazy from boldlens.workflow.loading import load_cross_validation
lazy from boldlens.workflow.script_files import write_tables

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

cv, jobs = load_cross_validation(snakemake), [FitJob(*fields) for fields in params.jobs]
feature_scores = {**load_scores(path) for path in inputs.feature_scores}
sources = stacking.collect_sources(jobs, list(map(load_scores, inputs.scores)), feature_scores)
models = [*load_fitted_models(path) for path in (*inputs.models, *inputs.feature_models)]
stack = stacking.fit_stack(sources, models, jobs[-1].atlas, cv)  # the last job is the average
jackknife = Jackknife(read_table(inputs.subjects), cv.outcome, params.alpha)
index, names = stacking.FoldIndex(cv.folds), stacking.list_declared_sources(*params.sources)
tables = stacking.tabulate_sources(sources, stack, index, jackknife, names)
write_tables(snakemake, tables | {"predictions": stack.predictions})
save_fitted_models(outputs.models, stack.models)
