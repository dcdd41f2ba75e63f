"""The number of subjects that an external validation needs, to find a score above chance."""

import numpy as np
import pandas as pd
from scipy import special

from boldlens.cohort.outcome import Outcome

POWERS = (0.8, 0.9)
_MIN_SUBJECTS_PER_CLASS = 5  # below this, the normal approximation and the interval fail


def compute_required_subjects(
    score: float, outcome: Outcome, class_fractions: np.ndarray, alpha: float, power: float
) -> float:
    """Compute the sample size of a one-sided test of a fixed model's AUROC or r against chance.

    For r it follows from Fisher's z. For the AUROC it follows from the variance of Hanley and
    McNeil (1982), symmetrised as by Newcombe (2006). With several classes, their one-against-rest
    AUROCs are taken to be fully correlated, which errs on the large side.

    Returns
    -------
    float
        NaN unless `score` is above chance.
    """
    if not score > outcome.chance:
        return np.nan
    z_alpha, z_power = special.ndtri([1 - alpha, power])
    if not outcome.classes:
        return max(np.ceil(((z_alpha + z_power) / np.arctanh(min(score, 0.999))) ** 2 + 3), 10)
    balance = np.mean((class_fractions * (1 - class_fractions)) ** -0.5)

    def compute_sd(auroc: float) -> float:
        covariance = auroc * (1 - auroc) * ((1 - auroc) / (2 - auroc) + auroc / (1 + auroc)) / 2
        return balance * np.sqrt(covariance)

    count = ((z_alpha * compute_sd(0.5) + z_power * compute_sd(score)) / (score - 0.5)) ** 2
    return np.ceil(max(count, _MIN_SUBJECTS_PER_CLASS / class_fractions.min()))


def tabulate_sample_sizes(
    score: float, ci_low: float, labels: np.ndarray, outcome: Outcome, alpha: float
) -> pd.DataFrame:
    """Tabulate the required subjects if the true score is the estimate, or its lower limit."""
    fractions = np.bincount(labels.astype(int)) / len(labels) if outcome.classes else np.ones(1)
    rows = [
        (name, outcome.metric, value, power, count)
        for name, value in (("estimate", score), ("lower limit", ci_low))
        for power in POWERS
        for count in [compute_required_subjects(value, outcome, fractions, alpha, power)]
    ]
    return pd.DataFrame(rows, columns=["assumed", "metric", "value", "power", "subjects"])
