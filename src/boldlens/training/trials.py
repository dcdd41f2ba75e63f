"""The trials of a hyperparameter search, and their use in a fit. This does not import Optuna."""

from dataclasses import dataclass, field, replace
from typing import Any

from boldlens.training.fits import Fit, Refit


@dataclass
class Trial:
    """One evaluated combination of model settings.

    Attributes
    ----------
    curve : list of float
        After each epoch, the validation loss of the weights that would be kept, averaged over the
        running inner folds.
    epochs : int
        The median of the inner folds' best epochs. It is 0 for a closed-form model.
    calibration : dict
        The fields of a network's `Calibration`, fitted on the inner folds' held-out scores.
    """

    settings: dict[str, Any]
    curve: list[float] = field(default_factory=list)
    pruned: bool = False
    epochs: int = 0
    calibration: dict[str, Any] = field(default_factory=dict)


def select_best_trial(trials: list[Trial]) -> Trial:
    """Return the unpruned trial with the lowest final loss."""
    return min((trial for trial in trials if not trial.pruned), key=lambda trial: trial.curve[-1])


def apply_trial_settings(fit: Fit, trial: Trial) -> Fit:
    """Apply the settings of `trial`. The fit still selects its epoch, as an ablation requires."""
    return replace(fit, settings={**trial.settings, **fit.settings})


def build_refit(fit: Fit, trial: Trial) -> Fit:
    """Apply the settings of `trial` and, for a network, its epoch count and calibration."""
    refit = Refit(trial.epochs, trial.calibration) if trial.epochs else None
    return replace(apply_trial_settings(fit, trial), refit=refit)
