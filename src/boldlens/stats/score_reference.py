"""A model's cross-validated scores, as the reference for its predictions in a new cohort.

The reference provides conformal limits (Vovk 2015), a test of shift, and a centre.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
lazy from scipy.optimize import nnls

from boldlens.cohort.outcome import Outcome
from boldlens.settings.schema import COVERAGES
from boldlens.stats.jackknife import INTERVAL_VARIANCE_INFLATION

_SHIFT_ALPHA = 0.01
_MIN_SHIFT_SDS = 0.25  # the model of all subjects differs this much from those of the folds
_OUTCOME_RANGE = (0.05, 0.95)  # quantiles, between which a cohort's mean outcome may lie
_SIGNIFICANT_DIGITS = 3  # of a limit, so that it is not the error of any one subject


@dataclass(frozen=True)
class ScoreReference:
    """Aggregates of out-of-fold scores. All fields are JSON values.

    Attributes
    ----------
    mean : list of length scores
    anchors : list of shape (anchors, scores)
        The mean score of each class, or the expected scores at a low and a high outcome.
    covariance : list of shape (scores, scores)
        Of the scores, given the outcome.
    anchor_count : int
        The number of subjects in the smallest class, or all subjects.
    limits : mapping of a coverage to a list with a value per class, or with one value
        The conformal quantile of the absolute error, or of minus the log of the true class's
        probability. None if there are too few subjects for that coverage.
    """

    mean: list[float]
    anchors: list[list[float]]
    covariance: list[list[float]]
    anchor_count: int
    limits: Mapping[str, list[float | None]]

    @classmethod
    def from_predictions(cls, predictions: pd.DataFrame, outcome: Outcome) -> ScoreReference:
        """Summarize the out-of-fold `predictions` of one model, over all of its repeats."""
        values, labels = predictions[outcome.columns].to_numpy(float), predictions["label"]
        scores = outcome.apply_link(values)
        if outcome.classes:
            masks = [(labels == code).to_numpy() for code in range(outcome.output_count)]
            anchors = np.array([scores[mask].mean(0) for mask in masks])
            residuals = scores - anchors[labels.to_numpy(int)]
            errors = _compute_surprisal(values)[np.arange(len(labels)), labels.to_numpy(int)]
        else:
            masks = [np.ones(len(labels), bool)]
            line = np.polynomial.Polynomial.fit(labels, scores[:, 0], 1)
            anchors = line(labels.quantile(_OUTCOME_RANGE).to_numpy())[:, None]
            residuals = scores - line(labels.to_numpy())[:, None]
            errors = np.abs(values[:, 0] - labels.to_numpy())
        counts = [predictions["subject"][mask].nunique() for mask in masks]
        limits = {
            str(coverage): [
                _compute_limit(errors[mask], count, coverage)
                for mask, count in zip(masks, counts, strict=True)
            ]
            for coverage in COVERAGES
        }
        covariance = residuals.T @ residuals / len(residuals)
        return cls(
            scores.mean(0).tolist(), anchors.tolist(), covariance.tolist(), min(counts), limits
        )

    def measure_shift(self, scores: np.ndarray) -> tuple[float, float]:
        """Measure how far the mean of `scores` lies from every mixture of the anchors.

        Returns
        -------
        distance : float
            In standard deviations of the scores given the outcome.
        limit : float
            The distance that an unshifted cohort of this size exceeds with a chance of under 1%.
        """
        variances, axes = np.linalg.eigh(self.covariance)
        is_varying = variances > max(1e-9 * variances[-1], 1e-30)
        if not is_varying.any():
            return 0.0, _MIN_SHIFT_SDS
        whitening = axes[:, is_varying] / np.sqrt(variances[is_varying])
        anchors = (np.array(self.anchors) - self.mean) @ whitening
        whitened = (scores - self.mean) @ whitening
        offsets = anchors - whitened.mean(0) / _estimate_excess_scale(whitened, anchors)
        # After normalisation, these are the weights of the nearest point of the convex hull.
        design = np.vstack([offsets.T, np.ones(len(offsets))])
        weights = nnls(design, np.eye(len(design))[-1])[0]
        distance = np.linalg.norm(weights @ offsets) / weights.sum()
        variance = 1 / len(scores) + INTERVAL_VARIANCE_INFLATION / self.anchor_count
        limit = math.sqrt(special.chdtri(is_varying.sum(), _SHIFT_ALPHA) * variance)
        return float(distance), max(limit, _MIN_SHIFT_SDS)

    def compute_sets(self, values: np.ndarray, coverage: float) -> np.ndarray:
        """Compute whether each class is in each subject's set, as subjects x classes."""
        return _compute_surprisal(values) <= self._get_limits(coverage)

    def compute_intervals(self, values: np.ndarray, coverage: float) -> np.ndarray:
        """Compute each subject's interval of a continuous outcome, as subjects x 2."""
        return values + self._get_limits(coverage) * [-1, 1]

    def _get_limits(self, coverage: float) -> np.ndarray:
        return np.nan_to_num(np.array(self.limits[str(coverage)], float), nan=np.inf, posinf=np.inf)


type References = Mapping[str, Mapping[str, Mapping[str, Any]]]  # by atlas, model and run


def build_references(predictions: pd.DataFrame, outcome: Outcome) -> References:
    """Build the JSON of each analysis's `ScoreReference`."""
    references: dict[str, dict[str, dict[str, Any]]] = {}
    for (atlas, model, run), table in predictions.groupby(["atlas", "model", "run"], sort=False):
        if model != "confounds" and table["label"].nunique() >= max(outcome.output_count, 2):
            reference = ScoreReference.from_predictions(table, outcome)
            references.setdefault(atlas, {}).setdefault(model, {})[run] = vars(reference)
    return references


def find_reference(references: References, *key: str) -> ScoreReference | None:
    """Find the reference of an atlas, a model and a run. Formats 1 and 2 stored none."""
    atlas, model, run = key
    fields = references.get(atlas, {}).get(model, {}).get(run)
    return ScoreReference(**fields) if fields else None


def _estimate_excess_scale(scores: np.ndarray, anchors: np.ndarray) -> float:
    """Estimate the factor, at least 1, by which whitened `scores` spread more than any mixture.

    In a small study, the model of all subjects can be far more confident than those of the folds.
    Its scores are then scaled, which is no shift.
    """
    if (degrees_of_freedom := len(scores) - 1) < 1:
        return 1.0
    max_variance = scores.shape[1] + np.square(anchors - anchors.mean(0)).sum(1).max()
    max_variance *= special.chdtri(degrees_of_freedom, _SHIFT_ALPHA) / degrees_of_freedom
    return max(1.0, math.sqrt(scores.var(0, ddof=1).sum() / max_variance))


def _compute_surprisal(values: np.ndarray) -> np.ndarray:
    """Compute minus the log of each class's probability, as subjects x classes."""
    probabilities = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
    return -np.log(probabilities.clip(1e-15))


def _compute_limit(errors: np.ndarray, subject_count: int, coverage: float) -> float | None:
    """Compute the quantile of `errors` that covers one more subject, and round it up."""
    level = coverage * (subject_count + 1) / subject_count
    if level > 1 + 1e-9:
        return None
    limit = max(float(np.quantile(errors, min(level, 1), method="inverted_cdf")), 1e-12)
    step = 10.0 ** (math.floor(math.log10(limit)) + 1 - _SIGNIFICANT_DIGITS)
    return math.ceil(limit / step) * step
