"""Inference with a fitted model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy import torch

from boldlens.models.connectivity_features import ConnectivityFeatures
from boldlens.training.calibration import pool_scores_by_subject
from boldlens.training.connectivity_dataset import ConnectivityDataset
from boldlens.training.dataset import Dataset
from boldlens.training.fitted_model import FittedModel
lazy from boldlens.training.batches import compute_network_scores
lazy from boldlens.training.device import Device


@dataclass(frozen=True, eq=False)
class AdjustedExamples:
    """The input of a closed-form model, after its `Adjustment`."""

    x: np.ndarray  # examples x centred features
    subjects: pd.Series  # one per example
    features: ConnectivityFeatures  # before the adjustment


def adjust_examples(
    fitted_model: FittedModel, data: ConnectivityDataset, covariates: pd.DataFrame
) -> AdjustedExamples:
    """Embed and adjust the examples of `data`, as the closed-form model did in training."""
    assert fitted_model.adjustment
    data = data.average_runs() if fitted_model.model.averages_runs else data
    features = fitted_model.model.embed_features(data.features)
    subjects = data.examples["subject"]
    x = fitted_model.adjustment.transform_features(features.x, covariates.reindex(subjects))
    return AdjustedExamples(x, subjects, features)


def predict_subjects(
    fitted_model: FittedModel,
    data: Dataset | ConnectivityDataset,
    subjects: pd.DataFrame,
    covariates: pd.DataFrame,
    device: Device | None = None,
) -> pd.DataFrame:
    """Compute calibrated predictions for those `subjects` that have an example in `data`.

    Parameters
    ----------
    subjects : DataFrame with the columns subject, label and group
    covariates : DataFrame
        The covariates that the model regresses out, indexed by subject.
    device : Device, optional
        Required for a neural network.

    Returns
    -------
    DataFrame
        One row of the prediction table per subject, without the label column.
    """
    outcome = fitted_model.outcome
    scores = compute_subject_scores(fitted_model, data, subjects, covariates, device)
    return fitted_model.calibration.predict_from_scores(scores, covariates, outcome)


def compute_subject_scores(
    fitted_model: FittedModel,
    data: Dataset | ConnectivityDataset,
    subjects: pd.DataFrame,
    covariates: pd.DataFrame,
    device: Device | None = None,
) -> pd.DataFrame:
    """Compute uncalibrated scores, indexed by subject. The parameters are `predict_subjects`'s."""
    outcome = fitted_model.outcome
    if isinstance(data, ConnectivityDataset):
        data = data.select_subjects(subjects["subject"])
        example_subjects = data.examples["subject"]
        scores = np.empty((0, outcome.width))
        if len(example_subjects):
            adjusted_examples = adjust_examples(fitted_model, data, covariates)
            example_subjects = adjusted_examples.subjects
            scores = fitted_model.model.compute_scores(adjusted_examples.x)
    else:
        assert device
        examples = data.list_examples(subjects, windowed=fitted_model.spec.input_kind == "windows")
        example_subjects = examples["subject"]
        network = fitted_model.model.to(device.torch)
        scores = compute_network_scores(network, torch.from_numpy(data.rows), examples, device)
    return pool_scores_by_subject(example_subjects, scores, outcome)
