"""Score all models against chance, each other and the confounds, and state the answer."""

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.outcome import parse_outcome
lazy from boldlens.io.files import write_text
lazy from boldlens.io.tables import read_table
lazy from boldlens.settings import ScoreSettings
lazy from boldlens.study import scoring
lazy from boldlens.study.experiments.job import FitJob
lazy from boldlens.study.verdict import format_verdict, read_verdict
lazy from boldlens.training.storage import load_scores
lazy from boldlens.workflow.script_files import concat_tables, load_covariates, write_tables

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

settings = ScoreSettings(**params.settings)
outcome = parse_outcome(params.outcome)
subjects = read_table(inputs.subjects)
nulls = concat_tables(inputs.nulls).reindex(columns=["atlas", "model", "value"])
sources = scoring.AddedValueSources.from_jobs(
    [FitJob(*fields) for fields in params.brain_jobs],
    list(map(load_scores, inputs.brain_scores)),
    {**load_scores(path) for path in inputs.feature_scores},
)
scores = scoring.score_models(
    concat_tables(inputs.predictions),
    nulls,
    read_table(inputs.folds),
    subjects,
    load_covariates(snakemake),
    sources,
    outcome,
    settings,
)
tables = scores.tables | scoring.tabulate_details(scores, nulls, subjects, params.restricted)
tables["coded_predictions"] = scores.predictions
tables["learning_curve"] = scoring.tabulate_learning_curve(
    scores.predictions, concat_tables(inputs.learning_curve), scores.jackknife
)
write_tables(snakemake, tables)
verdict = read_verdict(tables, settings.brain_models[0], outcome)
write_text(outputs.answer, format_verdict(verdict, outcome, settings.statistics.alpha))
