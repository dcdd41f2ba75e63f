"""The solver of large cohorts, against scikit-learn and against the solver of small ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge

from boldlens.models import connectivity_features, tangent, training_sample
from boldlens.models.connectivity_features import ConnectivityFeatures
from boldlens.models.iterative import IterativeRidge, factorise_kernel
from boldlens.models.training_sample import TrainingSample
from boldlens.stats.permutation import permute_labels
from tests.builders import draw_noise
from tests.fitting import (
    BINARY_OUTCOME,
    CONTINUOUS_OUTCOME,
    MULTICLASS_OUTCOME,
    make_cross_validation,
    make_fit,
    make_fitter,
    simulate_planted_series,
)


def lower_size_limits(monkeypatch):
    for module in (connectivity_features, training_sample, tangent):
        monkeypatch.setattr(module, "MAX_INVERTED_EXAMPLES", 20)
    monkeypatch.setattr(connectivity_features, "_MAX_PRIMAL_FEATURES", 20)
    monkeypatch.setattr(connectivity_features, "_BLOCK_SIZE", 32)


def predict_with_sklearn(x, y, covariates, is_training, penalty):
    """Predict all examples from features and targets without the training covariates' effects."""
    x, y = (
        values
        - LinearRegression().fit(covariates[is_training], values[is_training]).predict(covariates)
        for values in (x, y)
    )
    model = Ridge(penalty, fit_intercept=False).fit(x[is_training], y[is_training])
    return model.predict(x), y


@pytest.mark.parametrize("seed", range(3))
def test_iterative_ridge_equals_nested_sklearn_with_groups_and_covariates(seed):
    x = 3 + draw_noise(130, 80, seed=seed).astype(float) / np.arange(1, 81) ** 0.5
    covariates = np.column_stack([draw_noise(120, seed=9), np.arange(120) == 0])  # a site of one
    y = x[:120, 5:25].reshape(120, 2, -1).sum(2) + draw_noise(120, 2, seed=8) + covariates[:, :1]
    basis = np.linalg.qr(np.column_stack([np.ones(120), covariates]))[0]
    groups, kernel = np.arange(120) // 2, (x @ x.T).astype(np.float32)
    factors = factorise_kernel(kernel.__matmul__, 130)
    ridge = IterativeRidge(kernel.__matmul__, factors, np.arange(120), basis, groups, 1, 1, seed)
    penalties = [100, 30, 10, 3, 1, 0.3]
    dual, held_out_predictions = ridge.fit(y, penalties)

    solutions = {}
    for penalty in penalties:
        predictions, targets = np.zeros((2, 120, 2))
        for fold in ridge.folds:
            assert not set(groups[fold]) & set(groups[~fold])
            predicted, adjusted = predict_with_sklearn(x[:120], y, covariates, ~fold, penalty)
            predictions[fold], targets[fold] = predicted[fold], adjusted[fold]
        solutions[np.square(targets - predictions).sum()] = penalty, predictions
    penalty, expected = solutions[min(solutions)]
    assert penalties[-1] < penalty < penalties[0]
    assert held_out_predictions[1:] == pytest.approx(expected[1:], abs=2e-3)
    fitted = kernel[:120, :120] @ dual
    expected, _ = predict_with_sklearn(x[:120], y, covariates, np.ones(120, bool), penalty)
    assert fitted - basis @ (basis.T @ fitted) == pytest.approx(expected, abs=2e-3)


def test_penalty_search_passes_a_local_minimum_of_the_error():
    rng = np.random.default_rng(0)
    nuisance = 0.3 * rng.standard_normal((500, 150)) @ rng.standard_normal((150, 1100))
    y = rng.standard_normal((500, 1))
    x = nuisance + 0.05 * rng.standard_normal((500, 1100)) + 0.03 * y * rng.standard_normal(1100)
    features = ConnectivityFeatures(x.astype(np.float32), (np.zeros(1100, int),) * 2, 1)
    rows, test_rows = np.arange(400), np.arange(400, 500)
    correlations = []
    for is_iterative in (False, True):
        sample = TrainingSample.with_intercept(features, rows, y[rows, 0], rows)
        sample = replace(sample, is_iterative=is_iterative)
        dual, _ = sample.ridge.fit(y[rows], sample.ridge.list_penalties(None))
        predicted = sample.compute_test_kernel(test_rows) @ dual
        correlations.append(np.corrcoef(predicted[:, 0], y[test_rows, 0])[0, 1])
    assert correlations[0] > 0.5
    assert correlations[1] == pytest.approx(correlations[0], abs=0.01)


@pytest.mark.parametrize("region_count", [8, 24])  # fewer and more features than subjects
@pytest.mark.parametrize(
    ("model", "outcome"),
    [
        ("ridge", CONTINUOUS_OUTCOME),
        ("ridge", MULTICLASS_OUTCOME),
        ("tangent", CONTINUOUS_OUTCOME),
        ("tangent", BINARY_OUTCOME),
    ],
)
def test_large_cohort_solver_gives_the_same_weights(model, outcome, region_count, monkeypatch):
    levels = len(outcome.classes) or 4
    series, labels = simulate_planted_series(120, region_count, effect=0.3, levels=levels)
    covariates = pd.DataFrame({"age": draw_noise(120)}, [f"s{index}" for index in range(120)])
    cv = make_cross_validation(labels, 3, outcome, covariates, confounds={"remove": "age"})
    fits = [make_fit(model, fold, settings={"penalty": 0.5}) for fold in (1, 2, 3)]

    def compute_directions():
        results = make_fitter(model, series, cv).run(fits)
        weights = [result.trained.model.arrays["weights"].ravel() for result in results]
        return np.array(weights) / np.linalg.norm(weights, axis=1, keepdims=True)

    expected = compute_directions()
    lower_size_limits(monkeypatch)
    assert np.linalg.norm(compute_directions() - expected, axis=1).max() < 5e-3


@pytest.mark.parametrize("model", ["ridge", "filter_prototypes"])
def test_batched_fits_ignore_test_labels_and_thread_count(model, monkeypatch):
    lower_size_limits(monkeypatch)
    series, labels = simulate_planted_series(100, effect=0.5)
    cv, fits = make_cross_validation(labels), [make_fit(model, fold) for fold in (1, 2)]
    permuted_labels = permute_labels(cv.subjects, 5, 0)
    first, second = make_fitter(model, series, cv).run(fits, permuted_labels=permuted_labels)
    assert first.permuted_scores is None
    assert (first.predictions["predicted"] == first.predictions["label"]).mean() > 0.8

    threaded = make_fitter(model, series, cv)
    threaded.thread_count = 2
    assert threaded.run(fits)[1].predictions.equals(second.predictions)

    flipped = make_fitter(model, series, cv)
    flipped._labels = np.where(cv.folds["fold"] == 1, 1 - labels, labels)
    probabilities = flipped.run(fits)[0].predictions["probability"].to_numpy()
    assert probabilities == pytest.approx(first.predictions["probability"].to_numpy(), abs=1e-4)
