"""Small cohorts with a planted effect, as inputs for `Engine` and `Solver`.

BOLDLENS_TEST_SEED changes the cohorts, folds and initial weights. Tests must pass for any value.
"""

import os

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from boldlens.cohort.covariates import select_removed_covariates
from boldlens.cohort.folds import assign_stratified_group_folds
from boldlens.cohort.outcome import create_outcome
from boldlens.models import MODELS, get_model_spec
from boldlens.series.clean import zscore
from boldlens.series.store import CleanedRun, Timing, collect_series
from boldlens.training.connectivity_dataset import build_model_input
from boldlens.training.device import Device
from boldlens.training.engine import Engine
from boldlens.training.fits import Fit
from boldlens.training.solver import Solver
from boldlens.training.splits import CrossValidation
from tests.builders import make_settings

SEED = int(os.environ.get("BOLDLENS_TEST_SEED", 0))
NETWORKS = [name for name, spec in MODELS.items() if spec.is_network]
BINARY_OUTCOME = create_outcome("y", ("a", "b"))
MULTICLASS_OUTCOME = create_outcome("y", ("a", "b", "c"))
CONTINUOUS_OUTCOME = create_outcome("y", ())


def simulate_planted_series(
    subjects=48, regions=12, frames=128, effect=1.5, planted=4, ragged=False, levels=2, seed=SEED
):
    """Return series and labels. The first `planted` regions share a signal of SD label * effect."""
    rng = np.random.default_rng(seed)
    labels = np.arange(subjects) % levels
    series = []
    for label in labels:
        frame_count = rng.integers(64, frames) if ragged else frames
        values = rng.standard_normal((frame_count, regions))
        values[:, :planted] += label * effect * rng.standard_normal((frame_count, 1))
        series.append(zscore(values).astype(np.float32))
    return series, labels


def make_series_store(series, window=64):
    runs = [
        (f"s{index}", "rest", CleanedRun([values], np.ones(values.shape[1])))
        for index, values in enumerate(series)
    ]
    median_frames = int(np.median([len(values) for values in series]))
    return collect_series(runs, Timing(2, window, window // 2, median_frames))


def make_model_input(series, model, window=64):
    return build_model_input(get_model_spec(model), make_series_store(series, window))


def make_fold_table(labels, folds=2, seed=2025, outcome=BINARY_OUTCOME):
    names = [f"s{index}" for index in range(len(labels))]
    table = pd.DataFrame({"subject": names, "person": names, "label": labels})
    table = table.assign(group=table.index, site="", seed=seed)
    return table.assign(fold=assign_stratified_group_folds(table, outcome, folds, SEED) + 1)


def make_cross_validation(labels, folds=2, outcome=BINARY_OUTCOME, covariates=None, **overrides):
    table = make_fold_table(labels, folds, outcome=outcome)
    settings = make_settings(**overrides)
    covariates = (
        None if covariates is None else select_removed_covariates(covariates, settings.confounds)
    )
    return CrossValidation(outcome, table, settings, covariates)


def make_fit(model="fxpnet", fold=1, **fields):
    """The atlas name contains SEED, since the initial weights and batch order derive from it."""
    return Fit(f"toy{SEED or ''}", model, fold, 2025, **fields)


def make_fitter(model, series, cv, device=None, checkpoints=None):
    """Return an `Engine` for a network, and a `Solver` for any other model."""
    spec, data = get_model_spec(model), make_model_input(series, model)
    if not spec.is_network:
        return Solver(spec, data, cv)
    return Engine(spec, data, cv, device or Device("float32"), checkpoints)


def has_same_weights(result, reference):
    actual, expected = result.trained.model.export_state(), reference.trained.model.export_state()
    return all(np.array_equal(actual[name], expected[name]) for name in actual)


def compute_fit_auroc(result):
    return roc_auc_score(result.predictions["label"], result.predictions["probability"])


def compute_auroc_within_folds(predictions):
    """Average scikit-learn's AUROC over the folds, weighted by their numbers of pairs."""
    folds = [fold for _, fold in predictions.groupby(["seed", "fold"])]
    scores = [roc_auc_score(fold["label"], fold["probability"]) for fold in folds]
    return np.average(scores, weights=[fold["label"].value_counts().prod() for fold in folds])
