"""The confound verdict: whether confounds explain a model's score.

The slope of the out-of-fold predictions on the outcome is split in two, and each part is tested.
The *direct* part remains given the confounds; if it is positive, they are ruled out as the sole
cause. The *confounded* part is the rest. It is positive only if the confounds are associated with
the outcome, and with the predictions given the outcome. A test that does not reject is no evidence
for its null hypothesis.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy import special

from boldlens.cohort.covariates import regress_out_basis

PART_FRACTION = 0.25  # of the slope, from which confounds explain it in part
MAJOR_FRACTION = 0.5  # of the slope; "explained" exceeds it, and "not explained" excludes it
_MIN_DEGREES_OF_FREEDOM = 5


class ConfoundVerdict(StrEnum):
    """How much of a model's score the confounds explain."""

    EXPLAINED = "explained"
    PARTLY_EXPLAINED = "partly_explained"
    NOT_EXPLAINED = "not_explained"
    UNDETERMINED = "undetermined"


@dataclass(frozen=True)
class ConfoundTest:
    """The result of `test_confounding`."""

    verdict: ConfoundVerdict
    ruled_out: bool = False  # as the sole cause of the score
    reason: str = ""  # of an undetermined verdict
    confounded_fraction: float = np.nan  # of the slope
    p_direct: float = np.nan
    p_confounded: float = np.nan


INSEPARABLE = ConfoundTest(
    ConfoundVerdict.UNDETERMINED, reason="the outcome hardly varies once it is known"
)


def test_confounding(
    scores: np.ndarray,
    targets: np.ndarray,
    base_span: np.ndarray,
    confound_span: np.ndarray,
    groups: np.ndarray,
    variance_inflation: float,
    alpha: float,
) -> ConfoundTest:
    """Decide the confound verdict: whether confounds explain the slope of scores on targets.

    Parameters
    ----------
    scores, targets : ndarray of shape (subjects, scores)
        Out-of-fold predictions, and the outcome as `Outcome.encode_targets` codes it.
    base_span, confound_span : ndarray of shape (subjects, columns)
        Orthonormal bases of the intercepts, and of those together with the confounds.
    groups : ndarray of shape (subjects,)
        Integer codes from 0. Standard errors are cluster-robust.
    variance_inflation : float
        For the dependence between the folds of a cross-validation.
    alpha : float
        The level of each one-sided test.

    Returns
    -------
    ConfoundTest
        The verdict, with the p-values of the direct and the confounded part.
    """
    too_few_subjects = ConfoundTest(
        ConfoundVerdict.UNDETERMINED, reason="too few subjects to test it"
    )
    residual_count = len(scores) - confound_span.shape[1] - 1
    if residual_count < _MIN_DEGREES_OF_FREEDOM:
        return too_few_subjects
    residual_targets = regress_out_basis(targets, confound_span)
    if np.square(residual_targets).sum() <= 1e-12 * np.square(targets - targets[0]).sum() + 1e-20:
        return INSEPARABLE
    # Satterthwaite's count: a few groups, such as a small class, can hold most of the outcome.
    weights = np.bincount(groups, np.square(residual_targets).sum(1))
    degrees_of_freedom = min(weights.sum() ** 2 / (weights @ weights) - 1, residual_count)
    if degrees_of_freedom < 1:
        return too_few_subjects

    total, total_terms = _estimate_slope(scores, targets, base_span, groups)
    direct, direct_terms = _estimate_slope(scores, targets, confound_span, groups)

    def test_contrast(total_weight: float, direct_weight: float, inflation: float) -> float:
        """Test the null hypothesis that the weighted sum of the two slopes is at most 0."""
        value = total_weight * total + direct_weight * direct
        terms = total_weight * total_terms + direct_weight * direct_terms
        error = max(np.sqrt(inflation * terms @ terms), 1e-12)
        return special.stdtr(degrees_of_freedom, -value / error)

    # The alternatives, in order: the direct part is positive; the confounded part is positive;
    # it is under MAJOR_FRACTION of the total; it is over PART_FRACTION of the total.
    p_direct = test_contrast(0, 1, variance_inflation)
    p_confounded = test_contrast(1, -1, 1)
    p_minor = test_contrast(MAJOR_FRACTION - 1, 1, variance_inflation)
    p_more_than_part = test_contrast(1 - PART_FRACTION, -1, variance_inflation)
    fraction = 1 - direct / total if total > 0 else np.nan
    ruled_out = bool(p_direct <= alpha)
    is_confounded = p_confounded <= alpha

    verdict, reason = ConfoundVerdict.UNDETERMINED, ""
    if ruled_out and is_confounded and fraction >= PART_FRACTION:
        verdict = ConfoundVerdict.PARTLY_EXPLAINED
    elif ruled_out and p_minor <= alpha:
        verdict = ConfoundVerdict.NOT_EXPLAINED
    elif ruled_out:
        reason = "it is not the whole cause, but could be half of it"
    elif p_more_than_part <= alpha and fraction > MAJOR_FRACTION:
        verdict = ConfoundVerdict.EXPLAINED
    else:
        reason = "too few subjects to separate its effect from the outcome's"
    return ConfoundTest(verdict, ruled_out, reason, fraction, p_direct, p_confounded)


def _estimate_slope(
    scores: np.ndarray, targets: np.ndarray, span: np.ndarray, groups: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the slope of `scores` on `targets` given `span`, and each group's HC2 error term."""
    x, y = regress_out_basis(targets, span), regress_out_basis(scores, span)
    squares = np.square(x).sum(1)
    slope = (x * y).sum() / squares.sum()
    leverage = np.square(span).sum(1) + squares / squares.sum()
    terms = (x * (y - slope * x)).sum(1) / np.sqrt((1 - leverage).clip(0.05))
    return slope, np.bincount(groups, terms) / squares.sum()
