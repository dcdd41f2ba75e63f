"""Confidence intervals for cross-validated scores, by a jackknife over independent groups.

A score estimates the expected performance, on new subjects of the same population, of a model
that is trained by the same procedure on as many subjects as a fold's training set.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from boldlens.cohort.outcome import Outcome
from boldlens.stats import metrics

# Two subjects in different folds each help to train the other's model, so their similarity enters
# the score twice. Without an effect that doubles the variance that fixed predictions show.
CROSS_VALIDATION_VARIANCE_INFLATION = 2.0
# With an effect, the trained models vary too. With 2.0, equal models differed in 9% of studies.
INTERVAL_VARIANCE_INFLATION = 2.5
MIN_GROUPS, MIN_GROUPS_PER_CLASS = 12, 5
TOO_FEW_NOTE = "too few subjects for an interval"


@dataclass(frozen=True)
class Estimate:
    """The metrics of a table of predictions, and what leaving out each group does to them."""

    values: np.ndarray  # per metric
    deviations: np.ndarray  # groups x metrics; their squares sum to the variance
    # Groups per class that enter a comparison; one total for a continuous outcome.
    class_group_counts: np.ndarray
    variance_inflation: float

    @property
    def has_interval(self) -> bool:
        counts = self.class_group_counts
        return bool(counts.sum() >= MIN_GROUPS and counts.min() >= MIN_GROUPS_PER_CLASS)


class PairedDifference(NamedTuple):
    difference: float
    ci_low: float
    ci_high: float
    subjects: int


class Jackknife:
    """Estimates scores of one cohort. All estimates share its groups, so differences are paired.

    Parameters
    ----------
    subjects : DataFrame with the columns subject and group
    alpha : float
        One minus the confidence level.
    cross_validated_fraction : float
        The fraction of the scored subjects who helped to train each other's models.
    """

    def __init__(
        self,
        subjects: pd.DataFrame,
        outcome: Outcome,
        alpha: float,
        cross_validated_fraction: float = 1.0,
    ) -> None:
        subjects = subjects.drop_duplicates("subject")
        self.outcome, self.alpha = outcome, alpha
        self.cross_validated_fraction = cross_validated_fraction
        self.groups = pd.Series(pd.factorize(subjects["group"])[0], subjects["subject"].to_numpy())

    @property
    def variance_inflation(self) -> float:
        return 1 + (CROSS_VALIDATION_VARIANCE_INFLATION - 1) * self.cross_validated_fraction

    def estimate_metrics(self, predictions: pd.DataFrame, fraction: float = 1.0) -> Estimate:
        """Score `predictions` over all their repeats and runs.

        `fraction` is their part of the cross-validated cohort. Only pairs of subjects within that
        part enter the score twice.
        """
        outcome = self.outcome
        arrays = metrics.PredictionArrays.from_table(predictions, outcome)
        groups = self.groups.to_numpy()[self.groups.index.get_indexer(predictions["subject"])]
        rows, group_count = np.arange(len(groups)), self.groups.max() + 1
        membership = sparse.csr_array(
            (np.ones(len(rows)), (groups, rows)), (group_count, len(rows))
        )
        row_sums, pair_sums = (
            membership @ terms for terms in metrics.compute_terms(arrays, outcome)
        )

        # Both members count a pair, so a group removes twice its terms, less its internal pairs.
        removed_pairs = 2 * pair_sums
        if outcome.classes and group_count < len(self.groups):
            blocks = metrics.combine_codes(arrays.blocks, groups)
            removed_pairs -= membership @ metrics.count_pairs(arrays, blocks, outcome)
        row_total, pair_total = row_sums.sum(0)[None], pair_sums.sum(0)[None]
        values = metrics.compute_metrics_from_sums(row_total, pair_total, outcome)[0]
        present = np.unique(groups)
        replicates = metrics.compute_metrics_from_sums(
            row_total - row_sums[present], pair_total - removed_pairs[present], outcome
        )
        deviations = np.zeros((group_count, len(values)))
        replicates[np.isinf(replicates)] = np.nan  # R² without one group of very few
        deviations[present] = (replicates - replicates.mean(0)) * np.sqrt(1 - 1 / len(present))
        if not outcome.classes:  # centering costs r a degree of freedom per fold
            deviations[:, 0] *= np.sqrt(len(rows) / max(len(rows) - arrays.blocks.max() - 1, 1))

        counts = np.array([len(present)])
        if outcome.classes:
            is_compared = np.hsplit(pair_sums, 2)[1].any(1)
            counts = np.count_nonzero(np.hsplit(row_sums, 3)[1][is_compared], axis=0)
        excess = (INTERVAL_VARIANCE_INFLATION - 1) * self.cross_validated_fraction * fraction
        return Estimate(values, deviations, counts, 1 + excess)

    def compute_interval(self, estimate: Estimate) -> np.ndarray:
        """Compute the lower and upper limit of each metric, or NaN with too few groups."""
        if not estimate.has_interval:
            return np.full((2, len(estimate.values)), np.nan)
        variances = estimate.variance_inflation * np.square(estimate.deviations).sum(0)
        quantile = self._get_quantile(estimate)
        if self.outcome.classes:
            return _compute_wilson_interval(estimate, variances, quantile, self.outcome)
        r, r2, mae = estimate.values
        r_offset, r2_offset, mae_offset = np.outer(quantile * np.sqrt(variances), [-1, 1])
        # Symmetric on the scales of Fisher's z, and of the logarithms of the two errors.
        r = np.clip(r, -1 + 1e-9, 1 - 1e-9)
        r_limits = np.tanh(np.arctanh(r) + r_offset / (1 - r**2))
        r2_limits = 1 - (1 - r2) * np.exp(-r2_offset / max(1 - r2, 1e-12))
        mae_limits = mae * np.exp(mae_offset / max(mae, 1e-300))
        return np.column_stack([r_limits, r2_limits, mae_limits])

    def compute_difference(self, first: Estimate, second: Estimate) -> np.ndarray:
        """Compute `first` minus `second` per metric, then the limits of its paired interval."""
        difference = first.values - second.values
        variances = np.square(first.deviations - second.deviations).sum(0)
        half_width = np.sqrt(first.variance_inflation * variances) * self._get_quantile(first)
        if not (first.has_interval and second.has_interval):
            half_width = half_width * np.nan
        return np.array([difference, difference - half_width, difference + half_width])

    def compare(self, first: pd.DataFrame, second: pd.DataFrame) -> PairedDifference:
        """Subtract the primary metrics of two tables of predictions, on their shared subjects."""
        first = first[first["subject"].isin(second["subject"])]
        second = second[second["subject"].isin(first["subject"])]
        if first["label"].nunique() < 2:
            return PairedDifference(np.nan, np.nan, np.nan, first["subject"].nunique())
        estimates = self.estimate_metrics(first), self.estimate_metrics(second)
        difference, low, high = self.compute_difference(*estimates)[:, 0]
        return PairedDifference(difference, low, high, first["subject"].nunique())

    def _get_quantile(self, estimate: Estimate) -> float:
        """Student's t with Welch's degrees of freedom for classes of equal variance."""
        counts = estimate.class_group_counts.clip(2)
        degrees_of_freedom = (1 / counts).sum() ** 2 / (1 / counts**2 / (counts - 1)).sum()
        return special.stdtrit(degrees_of_freedom, 1 - self.alpha / 2)


def _compute_wilson_interval(
    estimate: Estimate, variances: np.ndarray, quantile: float, outcome: Outcome
) -> np.ndarray:
    """Wilson's interval, at the sample size that gives each proportion its variance.

    That size is bounded by what the groups can hold (Korn and Graubard 1998), so a perfect score
    does not get an interval of zero width.
    """
    values, counts = estimate.values, estimate.class_group_counts
    harmonic_size = len(counts) ** 2 / (1 / counts).sum()
    max_sizes = {"auroc": 1.5 * harmonic_size, "accuracy": counts.sum()}
    if outcome.width == 1:
        max_sizes |= {"recall": counts[1], "specificity": counts[0]}
    max_size = np.array([max_sizes.get(name, harmonic_size) for name in outcome.metrics])
    with np.errstate(invalid="ignore", divide="ignore"):
        size = np.where(variances > 1e-12, values * (1 - values) / variances, np.inf)
    shrinkage = quantile**2 / np.minimum(size, max_size).clip(1e-6)
    center = (values + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * values * (1 - values) + shrinkage**2 / 4) / (1 + shrinkage)
    return np.array([center - half_width, center + half_width]).clip(0, 1)
