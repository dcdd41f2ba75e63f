"""Unweighted averages of predictions. Nothing is fitted."""

import pandas as pd

from boldlens.cohort.outcome import Outcome
from boldlens.models import ALL_ATLASES


def compute_ensemble_predictions(predictions: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """Average the predictions of all models on all atlases, over the repeats that they share.

    The scores are calibrated, so those of a weak model are small and contribute little to the mean.

    Returns
    -------
    DataFrame
        The predictions of the model "ensemble".
    """
    members = predictions[(predictions["atlas"] != ALL_ATLASES) & (predictions["model"] != "stack")]
    if "seed" in members:
        members = members[members["seed"] <= members.groupby("model")["seed"].max().min()]
    atlases = members["atlas"].unique()
    keys = ["run", "protocol", "seed", "fold", "subject", "label"]
    table = pool_predictions(members, [key for key in keys if key in members], outcome)
    return table.assign(atlas=atlases[0] if len(atlases) == 1 else ALL_ATLASES, model="ensemble")


def pool_predictions(predictions: pd.DataFrame, keys: list[str], outcome: Outcome) -> pd.DataFrame:
    """Average the values and thresholds of the rows with equal `keys`, on the link scale."""

    def average_scores(columns: list[str]) -> pd.DataFrame:
        values = predictions[columns].to_numpy(float)
        if outcome.classes:  # tables store eight digits, which round extreme probabilities to 1
            values = values.clip(1e-8, 1 - 1e-8)
        scores = pd.DataFrame(
            outcome.apply_link(values), pd.MultiIndex.from_frame(predictions[keys])
        )
        return scores.groupby(level=keys, sort=False).mean()

    scores = average_scores(outcome.columns)
    thresholds = average_scores(outcome.thresholds)
    columns = outcome.build_prediction_columns(
        outcome.apply_inverse_link(scores.to_numpy()),
        outcome.apply_inverse_link(thresholds.to_numpy()),
    )
    return pd.DataFrame(columns, scores.index).reset_index()
