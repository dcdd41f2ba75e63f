"""The training, validation and test subjects of each fit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from boldlens.cohort.folds import (
    assign_stratified_group_folds,
    compute_stratified_order,
    select_validation_subjects,
)
from boldlens.cohort.outcome import Outcome
from boldlens.errors import UserError
from boldlens.io.seeds import derive_seed
from boldlens.settings import FitSettings
from boldlens.training.fits import Fit


@dataclass(frozen=True)
class Split:
    """Three subsets of the rows of `CrossValidation.folds`."""

    training: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """All inputs of the fits other than the imaging data.

    Attributes
    ----------
    folds : DataFrame with the columns subject, label, group, seed and fold
        One row per subject and repeat.
    covariates : DataFrame or None
        Only the covariates to regress out or harmonise, indexed by subject.
    """

    outcome: Outcome
    folds: pd.DataFrame
    settings: FitSettings
    covariates: pd.DataFrame | None = None

    @cached_property
    def subjects(self) -> pd.DataFrame:
        """The first row of `folds` for each subject, indexed by subject."""
        return self.folds.drop_duplicates("subject").set_index("subject")

    @cached_property
    def removed_covariates(self) -> pd.DataFrame:
        """`covariates`, or a table without columns if that is None."""
        return self.subjects[[]] if self.covariates is None else self.covariates

    def split_subjects(self, fit: Fit) -> Split:
        """Hold out validation subjects from the training subjects, identically for all networks."""
        training, test = self.get_training_subjects(fit), self.get_test_subjects(fit)
        if fit.protocol == "published":  # the papers use the test subjects for early stopping
            return Split(training, test, test)
        if fit.refit:
            return Split(training, training[:0], test)
        fraction = self.settings.training.validation_share
        seed = derive_seed("validation", fit.seed, fit.fold)
        is_validation = select_validation_subjects(training, self.outcome, fraction, seed)
        return Split(training[~is_validation], training[is_validation], test)

    def split_inner_folds(self, fit: Fit, fold_count: int) -> list[Split]:
        """Split the training subjects of `fit` into inner folds. No split has test subjects."""
        training = self.get_training_subjects(fit)
        seed = derive_seed("inner folds", fit.seed, fit.fold)
        inner_folds = assign_stratified_group_folds(training, self.outcome, fold_count, seed)
        return [
            Split(training[inner_folds != fold], training[inner_folds == fold], training[:0])
            for fold in range(fold_count)
        ]

    def get_training_subjects(self, fit: Fit) -> pd.DataFrame:
        """Return the training subjects of `fit`, including its validation subjects."""
        training = self.folds[(self.folds["seed"] == fit.seed) & (self.folds["fold"] != fit.fold)]
        if fit.part == (0, 1):
            return training
        quantiles = compute_stratified_order(
            training, self.outcome, derive_seed("part", fit.seed, fit.fold)
        )
        return training[(fit.part[0] < quantiles) & (quantiles <= fit.part[1])]

    def get_masks(self, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each of `subjects` is a training subject of `fit`, and a test subject."""
        is_test = self._folds_by_seed[fit.seed] == fit.fold
        if fit.part == (0, 1):
            return ~is_test, is_test
        return self.subjects.index.isin(self.get_training_subjects(fit)["subject"]), is_test

    @cached_property
    def _folds_by_seed(self) -> dict[int, np.ndarray]:
        table = self.folds.pivot(index="subject", columns="seed", values="fold")
        return {seed: folds.to_numpy() for seed, folds in table.loc[self.subjects.index].items()}

    def get_test_subjects(self, fit: Fit) -> pd.DataFrame:
        """Return the test subjects of `fit`."""
        return self.folds[(self.folds["seed"] == fit.seed) & (self.folds["fold"] == fit.fold)]


def require_classes(labels: np.ndarray | pd.Series, outcome: Outcome, fit: Fit) -> None:
    """Raise `UserError` if `labels` is empty or lacks a class."""
    if len(np.unique(labels)) < max(len(outcome.classes), 1):
        raise UserError(
            f"Fold {fit.fold} has too few subjects with run '{fit.run}' on {fit.atlas} to train "
            "and validate on every class. Add subjects, or exclude rare runs with `runs`."
        )
