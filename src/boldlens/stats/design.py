"""The linear design of the connection and region tests: the outcome, given the confounds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from boldlens.cohort.covariates import (
    build_rank_design,
    compute_orthonormal_basis,
    regress_out_basis,
)
from boldlens.cohort.outcome import Outcome
from boldlens.stats.confounds import find_complete_cases


@dataclass(frozen=True, eq=False)
class Design:
    """The outcome and the nuisance regressors of a cohort.

    Attributes
    ----------
    subjects : DataFrame with the columns label, person, group and site, indexed by subject
    span : ndarray of shape (subjects, nuisance columns)
        An orthonormal basis of the nuisance regressors.
    targets : ndarray of shape (subjects, scores)
        `Outcome.encode_targets`, with the nuisance regressed out.
    contrast : ndarray of shape (subjects, contrasts)
        An orthonormal basis of `targets`. It has no columns if the confounds determine the label.
    is_paired : bool
        Whether the nuisance includes an intercept per person.
    """

    subjects: pd.DataFrame
    span: np.ndarray
    targets: np.ndarray
    contrast: np.ndarray
    is_paired: bool

    @property
    def degrees_of_freedom(self) -> int:
        """The residual degrees of freedom."""
        return len(self.subjects) - self.span.shape[1] - self.contrast.shape[1]

    @cached_property
    def group_degrees_of_freedom(self) -> float:
        """The residual degrees of freedom if each group counts as one observation.

        Each column uses the fraction of its sum of squares that lies between groups. To the extent
        that the outcome varies within groups, each group is a replication, whatever nuisance
        columns distinguish the groups.
        """
        columns = pd.DataFrame(np.hstack([self.span, self.contrast]))
        by_group = columns.groupby(self.subjects["group"].to_numpy())
        between_fractions = by_group.size().to_numpy() @ np.square(by_group.mean().to_numpy())
        within_fraction = 1 - between_fractions[self.span.shape[1] :].max(initial=0)
        between_df = by_group.ngroups - between_fractions.sum()
        within_df = within_fraction * (by_group.ngroups - 1)
        return min(max(between_df, within_df), self.degrees_of_freedom)

    @property
    def is_testable(self) -> bool:
        return self.contrast.shape[1] > 0 and self.degrees_of_freedom > 0


def build_design(subjects: pd.DataFrame, covariates: pd.DataFrame, outcome: Outcome) -> Design:
    """Build the design that adjusts for all `covariates`.

    Subjects who lack a confound that is related to the outcome are excluded. If the outcome varies
    within person for most subjects, the design is paired. If its classes are also ordered in time,
    such as before and after, age encodes that order and is not adjusted for.

    Parameters
    ----------
    subjects : DataFrame with the columns label, person, group and site, indexed by subject
    covariates : DataFrame of shape (subjects, covariates), indexed by subject
    """
    raw_targets = outcome.encode_targets(subjects["label"].to_numpy())
    is_complete = find_complete_cases(covariates.loc[subjects.index], raw_targets)
    subjects, raw_targets = subjects[is_complete], raw_targets[is_complete]
    covariates = covariates.loc[subjects.index]
    is_paired = (subjects.groupby("person")["label"].transform("nunique") > 1).mean() > 0.5
    if is_paired:
        if outcome.classes and _are_classes_ordered_by_age(subjects, covariates):
            covariates = covariates.drop(columns="age")
        person_intercepts = pd.get_dummies(subjects["person"], dtype=float).to_numpy()
        span = compute_orthonormal_basis(
            np.hstack([person_intercepts, build_rank_design(covariates)])
        )
    else:
        span = compute_orthonormal_basis(build_rank_design(covariates))
    targets = regress_out_basis(raw_targets, span)
    vectors, singular_values, _ = np.linalg.svd(targets, full_matrices=False)
    tolerance = 1e-5 * max(float(np.linalg.norm(raw_targets - raw_targets.mean(0))), 1e-12)
    mask = singular_values > tolerance
    contrast = vectors[:, mask] * np.sign(vectors[:, mask].T @ targets[:, -1] + 1e-300)
    return Design(subjects, span, targets, contrast, bool(is_paired))


def _are_classes_ordered_by_age(subjects: pd.DataFrame, covariates: pd.DataFrame) -> bool:
    """Return whether over 80% of the persons with several classes have them in the same order."""
    if "age" not in covariates:
        return False
    by_age = subjects.assign(age=covariates["age"]).sort_values("age", kind="stable")
    orders = by_age.groupby("person")["label"].agg(tuple)
    has_several_classes = orders.map(set).map(len) > 1
    return orders[has_several_classes].value_counts(normalize=True).max() > 0.8
