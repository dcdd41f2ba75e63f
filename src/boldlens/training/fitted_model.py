"""Fitted models, and the construction of a model from its settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
lazy import torch

from boldlens.cohort.outcome import Outcome
from boldlens.errors import UserError
from boldlens.models import ModelSpec
from boldlens.settings import FitSettings, Section, validate_section
from boldlens.training.adjustment import Adjustment
from boldlens.training.calibration import Calibration
from boldlens.training.fits import Fit

_SHARED_NETWORK_SETTINGS = {"epochs", "batch_size", "learning_rate", "patience"}


@dataclass(frozen=True)
class FittedModel:
    """A fitted model, with everything that is needed to apply it to new subjects.

    Attributes
    ----------
    model : NeuralNetwork or ConnectivityModel
    adjustment : Adjustment or None
        The feature preprocessing of a closed-form model. None for a network.
    losses : list of float
        A network's validation loss after each epoch.
    hardware : mapping
        The device, precision and execution path that trained a network.
    """

    fit: Fit
    spec: ModelSpec
    outcome: Outcome
    model: Any
    region_count: int
    calibration: Calibration
    adjustment: Adjustment | None = None
    losses: list[float] = field(default_factory=list)
    hardware: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FitResult:
    """The output of one fit."""

    trained: FittedModel | None  # None if only the predictions were requested
    predictions: pd.DataFrame  # one row per test subject


def get_fixed_settings(
    spec: ModelSpec, settings: FitSettings, overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the explicitly set model settings, which a search must not change.

    In increasing precedence, they come from `settings.training`, `settings.model_settings` and
    `overrides`.
    """
    values = {}
    if spec.is_network:
        values = settings.training.model_dump(include=_SHARED_NETWORK_SETTINGS, exclude_none=True)
    return values | settings.model_settings.get(spec.name, {}) | dict(overrides or {})


def resolve_model_settings(
    spec: ModelSpec, settings: FitSettings, overrides: Mapping[str, Any] | None = None
) -> Any:
    """Merge the fixed settings over the model's tuned or published recipe, and validate them."""
    model_class = spec.load_class()
    recipe = dict(model_class.tuned) if settings.recipes == "tuned" else {}
    values = recipe | get_fixed_settings(spec, settings, overrides)
    validated = validate_section(model_class.Settings, values, f"model_settings.{spec.name}.")
    is_matrix_network = spec.is_network and not spec.has_series_input
    if is_matrix_network and (validated.random_crops or validated.sign_flips):
        raise UserError(
            f"{spec.name} reads matrices, so `random_crops` and `sign_flips` must be false."
        )
    return validated


def create_model(
    spec: ModelSpec, region_count: int, settings: Section, outcome: Outcome, seed: int
) -> Any:
    """Construct an unfitted model. `seed` determines a network's initial weights."""
    if not spec.is_network:
        return spec.load_class()(region_count, settings, outcome)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return spec.load_class()(region_count, settings, outcome.output_count)


def build_prediction_table(fit: Fit, predictions: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """Prepend the key columns of `fit` and the subjects' `labels` to `predictions`."""
    subjects = predictions["subject"]
    subject_columns = {"subject": subjects, "label": labels[subjects].to_numpy()}
    return pd.DataFrame(fit.get_key_columns() | subject_columns | dict(predictions.items()))
