"""The interface that `Engine` and `Solver` share."""

from collections.abc import Iterator
from typing import Protocol

from boldlens.models import ModelSpec
from boldlens.training.fits import Fit
from boldlens.training.progress import Progress
from boldlens.training.splits import CrossValidation, Split
from boldlens.training.trials import Trial
lazy from boldlens.training.checkpoints import Checkpoints


class Fitter(Protocol):
    """Runs the fits of one model on one dataset."""

    spec: ModelSpec
    cv: CrossValidation
    progress: Progress | None

    @property
    def checkpoints(self) -> Checkpoints | None:
        """The store for completed work, or None if the fitter does not resume."""

    def run_trial(
        self, fits: list[Fit], splits: list[Split], trial: Trial, single_fold_epochs: int = 0
    ) -> Iterator[float]:
        """Train one fit per inner fold, and yield the validation loss after each epoch.

        The losses are appended to `trial.curve`. To prune the trial, stop iterating. During the
        first `single_fold_epochs` epochs, only the first fold need be trained.
        """

    def count_epochs(self, fit: Fit, split: Split) -> int:
        """Return the maximum number of epochs of `fit`."""
