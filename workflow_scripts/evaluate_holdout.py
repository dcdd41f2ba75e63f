"""Apply the stored models to the holdout, and score them."""

lazy import json
lazy from pathlib import Path

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.records import Cohort
lazy from boldlens.io.files import read_json, write_text
lazy from boldlens.io.tables import read_by_subject, read_table
lazy from boldlens.series.store import load_series
lazy from boldlens.settings import Settings
lazy from boldlens.study import holdout
lazy from boldlens.study.registry import Signatures
lazy from boldlens.training.storage import load_fitted_models
lazy from boldlens.workflow.loading import load_blocks
lazy from boldlens.workflow.script_files import read_screened_runs, write_tables

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

settings = Settings(**params.settings).model_copy(update={"device": "cpu"})
models: dict = {}
for (_, atlas, model, _), path in zip(params.jobs, inputs.models, strict=True):
    models.setdefault((atlas, model), []).extend(load_fitted_models(path, settings.custom_models))
runs, series = {}, {}
for index, atlas in enumerate(settings.atlases):
    runs[atlas] = read_screened_runs(inputs.runs[index])
    series[atlas] = load_series(Path(inputs.series[index]).parent, read_json(inputs.timing[index]))
held_out = holdout.Holdout(
    Cohort.from_json(json.loads(params.cohort)),
    runs,
    series,
    read_table(inputs.pairs),
    Signatures.load(Path(inputs.signatures)),
    load_blocks(inputs.features),
)
training = holdout.TrainingCohort(
    read_table(inputs.subjects),
    Signatures.load(Path(inputs.training_signatures)),
    read_by_subject(inputs.removed),
)
table = holdout.evaluate_holdout(models, held_out, training, settings)
write_tables(snakemake, {"holdout": table})
write_text(outputs.answer, holdout.format_holdout_answer(table, settings.brain_models[0]))
