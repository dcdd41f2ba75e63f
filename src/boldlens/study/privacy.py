"""The publishable tables of a study whose families or participant columns are restricted data.

Relatives share a fold. So a subject's fold reveals them, and so does the offset and scale that a
fold's model applies to its predictions. The complete tables stay in work/.
"""

import numpy as np
import pandas as pd

from boldlens.cohort.outcome import Outcome
from boldlens.stats.metrics import center_within, combine_codes
from boldlens.stats.performance import ANALYSIS_COLUMNS


def has_private_folds(subjects: pd.DataFrame) -> bool:
    """Return whether the folds of `subjects` would reveal relatives."""
    return bool(subjects["has_private_fold"].any())


def list_public_folds(folds: pd.DataFrame, subjects: pd.DataFrame) -> pd.DataFrame:
    """List each subject's fold per repeat, without its group; no rows if folds are private."""
    table = folds.merge(subjects[["subject", "class"]])
    table = table[["seed", "fold", "subject", "label", "class"]]
    return table[:0] if has_private_folds(subjects) else table


def list_public_duplicates(pairs: pd.DataFrame) -> pd.DataFrame:
    """Select the copies of a scan. Subjects who only resemble each other may be identical twins."""
    return pairs[pairs["kind"] == "one scan"]


def list_public_predictions(
    predictions: pd.DataFrame, outcome: Outcome, subjects: pd.DataFrame, restricted: list[str]
) -> pd.DataFrame:
    """Build tables/predictions.tsv. With private folds, it has one row per subject and model.

    The confounds-only predictions are a function of a subject's covariates and fold, so they are
    omitted if either is private.
    """
    table = predictions.drop(columns="trained_on", errors="ignore")
    if restricted or has_private_folds(subjects):
        table = table[table["model"] != "confounds"]
    if has_private_folds(subjects):
        cells = (
            _average_repeats(cell, outcome)
            for _, cell in table.groupby(ANALYSIS_COLUMNS, sort=False)
        )
        table = pd.concat(cells).reindex(columns=table.columns)
    return outcome.decode_class_names(table)


def blank_restricted_columns(table: pd.DataFrame, restricted: list[str]) -> pd.DataFrame:
    """Blank the columns that come from a restricted table."""
    return table.assign(**{name: "" for name in restricted if name in table and name != "label"})


def _average_repeats(predictions: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """Rescale every fit's scores to a common mean and SD, then average them per subject."""
    fits = combine_codes(predictions["seed"], predictions["fold"])
    scores = outcome.apply_link(predictions[outcome.columns].to_numpy(float))
    centered = np.column_stack([center_within(column, fits) for column in scores.T])
    variances = np.bincount(fits, np.square(centered).mean(1)) / np.bincount(fits)
    scales = np.sqrt(np.square(centered).mean() / variances.clip(1e-20))
    standardized = scores.mean(0) + centered * scales[fits, None]
    means = pd.DataFrame(standardized).groupby(predictions["subject"].to_numpy()).mean()
    threshold = predictions[outcome.thresholds].to_numpy(float).mean(0)
    table = predictions.groupby("subject")[[*ANALYSIS_COLUMNS, "label"]].first().reset_index()
    return table.assign(
        **outcome.build_prediction_columns(outcome.apply_inverse_link(means.to_numpy()), threshold)
    )
