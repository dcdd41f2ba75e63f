"""Join the predictions, score those with a label, and compare the two cohorts."""

lazy from pathlib import Path

lazy import numpy as np
lazy import pandas as pd

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.outcome import parse_outcome
lazy from boldlens.io.files import write_text
lazy from boldlens.io.tables import read_table
lazy from boldlens.settings import PredictSettings
lazy from boldlens.settings.trained import read_manifest
lazy from boldlens.study import predicting, shift, trust
lazy from boldlens.study.registry import Matches, Signatures
lazy from boldlens.workflow.script_files import concat_tables, load_covariates, write_tables

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

settings = PredictSettings(**params.settings)
outcome = parse_outcome(params.outcome)
trained = Path(params.trained)
subjects = read_table(inputs.subjects)
covariates = load_covariates(snakemake)
matches = Matches.load(Path(inputs.matches))
predictions = predicting.tabulate_new_predictions(
    concat_tables([*inputs.predictions, *inputs.stack]), subjects, outcome, settings
)
manifest = read_manifest(trained)
is_unlike = trust.flag_unlike_subjects(trained, manifest, Signatures.load(Path(inputs.signatures)))
assessed, assessment = trust.assess_predictions(
    predictions, manifest.get("references", {}), is_unlike, outcome, settings
)
connectomes = {
    name: (np.load(trained_path), np.load(path))
    for name, path in zip(params.atlases, inputs.connectomes, strict=True)
    if (trained_path := trained / "models" / "connectomes" / f"{name}.npy").exists()
}
study_folds = matches.folds.iloc[:, 0] if len(matches.folds) else pd.Series()
scores = predicting.score_new_cohort(
    predictions, subjects, covariates, study_folds, outcome, settings
)
tables = scores | {
    "known_subjects": matches.summarize(),
    "predictions": outcome.decode_class_names(trust.withhold_decisions(assessed, outcome)),
    "all_predictions": outcome.decode_class_names(assessed),
    "trust": assessment,
    "prototypes": pd.concat(map(read_table, inputs.prototypes)),
    "shift": shift.build_shift_table(manifest, covariates, connectomes, predictions, outcome),
}
write_tables(snakemake, tables)
write_text(outputs.answer, predicting.format_prediction_answer(tables, outcome, settings))
