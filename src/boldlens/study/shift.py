"""Dataset shift: how a new cohort differs from the training cohort."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from boldlens.cohort.covariates import get_confound_name
from boldlens.cohort.outcome import Outcome
from boldlens.series.connectivity import compute_correlation_matrix, extract_edges
from boldlens.series.store import CleanedRun

Moments = Mapping[str, list[float]]  # by measure: subject count, mean and SD

_COLUMNS = ["atlas", "model", "measure", "training_mean", "training_sd", "new_mean", "new_sd"]
_COLUMNS += ["difference", "differs"]
MIN_SHIFT_SDS = 0.5  # in the training cohort's SDs
_MIN_DESCRIBED_SUBJECTS = 10  # the mean of fewer would reveal too much about each


class ConnectomeAccumulator:
    """Accumulates the moments of each edge's Fisher z, one run at a time."""

    def __init__(self) -> None:
        self._sums = np.zeros((3, 1))

    def add_run(self, run: CleanedRun) -> None:
        """Add a run's edges, except those of dead regions."""
        z = np.arctanh(extract_edges(compute_correlation_matrix(run)).clip(-0.9999, 0.9999))
        self._sums = self._sums + np.array([z != 0, z, z * z])

    def accumulate_runs(
        self, runs: Iterable[tuple[str, str, CleanedRun]]
    ) -> Iterator[tuple[str, str, CleanedRun]]:
        """Add each (subject, run name, run) of `runs`, and yield it unchanged."""
        for subject, name, run in runs:
            self.add_run(run)
            yield subject, name, run

    def compute_moments(self) -> np.ndarray:
        """Compute each edge's run count, mean Fisher z and variance, as 3 x edges."""
        count = self._sums[0].clip(1)
        mean = self._sums[1] / count
        variance = (self._sums[2] - count * mean**2).clip(0) / (count - 1).clip(1)
        return np.array([self._sums[0], mean, variance], np.float32)


def compute_covariate_moments(covariates: pd.DataFrame) -> dict[str, list[float]]:
    """Compute the moments of each covariate with enough values, except site, which must differ."""
    return {
        column: _compute_moments(covariates[column])
        for column in covariates
        if get_confound_name(column) != "site"
        and covariates[column].count() >= _MIN_DESCRIBED_SUBJECTS
    }


def compute_prediction_moments(
    predictions: pd.DataFrame, outcome: Outcome
) -> dict[str, dict[str, Moments]]:
    """Compute the moments over subjects of the predicted value or classes, by atlas and model."""
    by_atlas: dict[str, dict[str, Moments]] = {}
    for (atlas, model), table in predictions.groupby(["atlas", "model"], sort=False):
        measures = {"predicted value": table["predicted"]} if not outcome.classes else {}
        for label, name in list(enumerate(outcome.classes))[-outcome.width :]:
            measures[f"share called {name}"] = table["predicted"] == label
        values = pd.DataFrame(measures).astype(float)
        by_subject = values.groupby(table["subject"].to_numpy()).mean()
        by_measure = {name: _compute_moments(by_subject[name]) for name in measures}
        by_atlas.setdefault(atlas, {})[model] = by_measure
    return by_atlas


def build_shift_table(
    manifest: Mapping[str, Any],
    covariates: Mapping[str, pd.DataFrame],
    connectomes: Mapping[str, tuple[np.ndarray, np.ndarray]],
    predictions: pd.DataFrame,
    outcome: Outcome,
) -> pd.DataFrame:
    """Compare a new cohort's confounds, connectivity and predictions with the training cohort's.

    Parameters
    ----------
    covariates : mapping of atlas to the new cohort's covariates
    connectomes : mapping of atlas to two ndarrays of shape (3, edges)
        `Connectome.compute_moments` of the training cohort, and of the new cohort.

    Returns
    -------
    DataFrame
        A row per measure. `difference` is in SDs of the training cohort. `differs` is true if that
        exceeds 0.5, and sampling variability does not explain it.
    """
    rows = []
    for atlas, table in covariates.items():
        for name, training in manifest["atlases"][atlas].get("covariates", {}).items():
            if name in table and table[name].count():
                comparison = _compare_moments(training, _compute_moments(table[name]))
                rows.append((atlas, "", name, *comparison))
    for atlas, (training_connectome, new_connectome) in connectomes.items():
        distance = _compute_connectome_distance(training_connectome, new_connectome)
        summaries = *_average_edges(training_connectome), *_average_edges(new_connectome)
        limit = max(MIN_SHIFT_SDS, max(new_connectome[0].max(), 1) ** -0.5)  # of a few subjects
        rows.append((atlas, "", "connectivity", *summaries, distance, distance > limit))
    for atlas, by_model in compute_prediction_moments(predictions, outcome).items():
        for model, by_measure in by_model.items():
            training_moments = manifest["predictions"].get(atlas, {}).get(model, {})
            for name, new in by_measure.items():
                comparison = _compare_moments(training_moments.get(name, [np.nan] * 3), new)
                rows.append((atlas, model, name, *comparison))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _compute_moments(values: pd.Series) -> list[float]:
    return [int(values.count()), float(values.mean()), float(np.nan_to_num(values.std()))]


def _compare_moments(training: list[float], new: list[float]) -> tuple:
    training_count, training_mean, training_sd = training
    new_count, new_mean, new_sd = new
    difference = new_mean - training_mean
    error = np.sqrt(training_sd**2 / training_count + max(training_sd, new_sd) ** 2 / new_count)
    threshold = max(MIN_SHIFT_SDS * training_sd, 3 * error, 1e-6 * abs(training_mean), 1e-9)
    standardized = difference / training_sd if training_sd > 1e-9 else np.nan
    return training_mean, training_sd, new_mean, new_sd, standardized, abs(difference) > threshold


def _average_edges(connectome: np.ndarray) -> tuple[float, float]:
    """Return the mean and the pooled SD of Fisher z over all edges."""
    _, means, variances = connectome
    return means.mean(), np.sqrt(variances.mean())


def _compute_connectome_distance(training: np.ndarray, new: np.ndarray) -> float:
    """Compute the RMS of the edges' standardised differences, less their sampling variance."""
    is_comparable = (training[0] > 1) & (new[0] > 0) & (training[2] > 0)
    training_count, training_mean, training_variance = training[:, is_comparable]
    new_count, new_mean, _ = new[:, is_comparable]
    squares = (new_mean - training_mean) ** 2 / training_variance
    squares = squares - 1 / training_count - 1 / new_count
    return float(np.sqrt(max(squares.mean(), 0))) if is_comparable.any() else np.nan
