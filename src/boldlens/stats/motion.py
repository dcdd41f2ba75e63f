"""The association of head motion with the outcome, which a model could exploit."""

import numpy as np
import pandas as pd
from scipy import special

from boldlens.cohort.outcome import Outcome


def compare_motion(subjects: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """Test mean framewise displacement against the outcome.

    The test is Welch's t for two classes, Welch's ANOVA for more, and Pearson's r for a continuous
    outcome.

    Parameters
    ----------
    subjects : DataFrame with the columns label, class and motion (in mm)

    Returns
    -------
    DataFrame
        A row per class with its motion in mm, and the test's result repeated in each row.
    """
    subjects = subjects.dropna(subset="motion").sort_values("label")
    by_class = subjects.groupby("class", sort=False)["motion"]
    table = by_class.agg(subjects="size", mean_mm="mean", sd_mm="std", median_mm="median")
    count, mean, sd = (table[name].to_numpy(float) for name in ("subjects", "mean_mm", "sd_mm"))
    table = table.reset_index()
    if len(table) < outcome.output_count or count.min() < 3 or not (sd > 1e-12).all():
        return table.assign(note="not tested: too few subjects have a measure of motion")
    if not outcome.classes:
        degrees_of_freedom = len(subjects) - 2
        r = subjects["motion"].corr(subjects["label"])
        t = r * np.sqrt(degrees_of_freedom / max(1 - r**2, 1e-12))
        return table.assign(r=r, t=t, p=2 * special.stdtr(degrees_of_freedom, -abs(t)), note="")
    class_count = len(table)
    weights = count / sd**2
    correction = ((1 - weights / weights.sum()) ** 2 / (count - 1)).sum() / (class_count**2 - 1)
    f = weights @ (mean - np.average(mean, weights=weights)) ** 2 / (class_count - 1)
    f /= 1 + 2 * (class_count - 2) * correction
    p = special.fdtrc(class_count - 1, 1 / (3 * correction), f)
    if class_count > 2:
        return table.assign(F=f, p=p, note="")
    cohens_d = (mean[1] - mean[0]) / np.sqrt(np.mean(sd**2))
    return table.assign(cohens_d=cohens_d, t=np.sign(cohens_d) * np.sqrt(f), p=p, note="")
