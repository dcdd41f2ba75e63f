"""The connectivity models, against scikit-learn, nilearn and their published protocols."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nilearn.connectome import ConnectivityMeasure
from scipy import linalg, stats
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from boldlens.explain import linear
from boldlens.explain.linear import Contributions
from boldlens.explain.linear_network import convert_to_linear_network
from boldlens.models import get_model_spec
from boldlens.models.harmonisation import fit_harmonisation
from boldlens.models.inverses import KernelInverses
from boldlens.models.kernel import KernelRidge, PrimalRidge, SharedTargets
from boldlens.series.clean import zscore
from boldlens.series.connectivity import SHRINKAGE, compute_log_edges, extract_edges
from boldlens.stats.permutation import permute_labels
from boldlens.training.connectivity_dataset import concatenate_atlas_features
from boldlens.training.fits import Fit
from boldlens.training.solver import ClosedFormResult, Solver
from boldlens.training.splits import CrossValidation
from boldlens.training.storage import pack_models, unpack_models
from tests.builders import draw_noise
from tests.fitting import (
    BINARY_OUTCOME,
    CONTINUOUS_OUTCOME,
    MULTICLASS_OUTCOME,
    make_cross_validation,
    make_model_input,
    simulate_planted_series,
)

CONNECTIVITY_MODELS = ["ridge", "filter_prototypes", "tangent", "cpm"]
MODEL_OUTCOME_PAIRS = [
    (name, outcome)
    for name in CONNECTIVITY_MODELS
    for outcome in (BINARY_OUTCOME, MULTICLASS_OUTCOME, CONTINUOUS_OUTCOME)
    if outcome.kind in get_model_spec(name).outcomes
]


def fit_first_fold(
    model, series, labels, outcome=BINARY_OUTCOME, covariates=None, overrides=None, **settings
) -> tuple[ClosedFormResult, Solver, np.ndarray]:
    """Return the first fold's solution, the solver, and the mask of its training subjects."""
    cv = make_cross_validation(labels, 2, outcome, covariates, **settings)
    solver = Solver(get_model_spec(model), make_model_input(series, model), cv)
    (solution,) = solver.run([Fit("toy", model, 1, 2025, settings=overrides or {})])
    return solution, solver, (cv.folds["fold"] != 1).to_numpy()


def compute_test_contributions(solution: ClosedFormResult, solver: Solver) -> Contributions:
    held_out = solver.data.select_subjects(solution.predictions["subject"])
    return Contributions.from_fitted_model(solution.trained, held_out, solver.cv.removed_covariates)


def make_labels(outcome, count):
    return np.arange(count) % len(outcome.classes) if outcome.classes else draw_noise(count, seed=7)


def create_ridge(x, groups, form):
    """Create a ridge regression on the first 24 rows of `x`."""
    basis = np.full((24, 1), 24**-0.5)
    if form == "primal":
        return PrimalRidge(x[:24], basis, groups)
    x = x if form == "shared" else x[:24]
    return KernelRidge(KernelInverses(x @ x.T), np.arange(24), basis, groups)


@pytest.mark.parametrize("form", ["own", "shared", "primal"])
@given(st.integers(0, 999), st.sampled_from([1, 3]))
def test_held_out_predictions_match_refitted_sklearn_ridge(form, seed, group_size):
    all_x, y = 1 + draw_noise(30, 40, seed=seed), draw_noise(24, seed=seed + 1)
    x, groups = all_x[:24], np.arange(24) // group_size
    ridge = create_ridge(all_x, groups, form)
    dual, held_out = map(np.ravel, ridge.fit(y[:, None], ridge.list_penalties(0.5)))
    reference = Ridge(0.5 * np.square(x - x.mean(0)).sum() / 23)
    assert dual @ x == pytest.approx(reference.fit(x, y).coef_, abs=1e-6)
    for group in (0, 5):
        is_training = groups != group
        reference.fit(x[is_training], y[is_training])
        expected = reference.predict(x[~is_training]) - y[is_training].mean()
        assert held_out[~is_training] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("form", ["own", "shared", "primal"])
def test_each_problem_gets_the_penalty_that_sklearn_selects(form):
    x = draw_noise(30, 12)
    targets = x[:, :1] * np.linspace(0, 3, 20) + draw_noise(30, 20, seed=1)
    ridge = create_ridge(x.astype(np.float32), np.arange(24), form)
    penalties = ridge.list_penalties(None)
    duals = ridge.fit_problems(SharedTargets(targets[..., None]), np.arange(24), penalties)
    reference = RidgeCV(penalties, alpha_per_target=True).fit(x[:24], targets[:24])
    assert len(set(reference.alpha_)) > 3
    assert duals.T @ x[:24] == pytest.approx(reference.coef_, abs=1e-4)


@pytest.mark.parametrize("model", ["ridge", "filter_prototypes"])
def test_test_subjects_cancel_from_the_shared_inverse(model):
    series, labels = simulate_planted_series(48, 12, 64, 0.5)
    expected, _, is_training = fit_first_fold(model, series, labels)
    other_series, _ = simulate_planted_series(48, 12, 64, 3, seed=9)
    mixed = [
        pair[index] for *pair, index in zip(other_series, series, 1 * is_training, strict=True)
    ]
    actual, _, _ = fit_first_fold(model, mixed, labels)
    assert actual.scores[is_training] == pytest.approx(expected.scores[is_training], abs=2e-3)


@pytest.mark.parametrize("frame_count", [8, 60])
def test_log_edges_match_scipy_matrix_logarithm(frame_count):
    run = zscore(draw_noise(frame_count, 12))
    shrunk = (1 - SHRINKAGE) * np.corrcoef(run.T) + SHRINKAGE * np.eye(12)
    expected = extract_edges(linalg.logm(shrunk).real)
    assert compute_log_edges(run) == pytest.approx(expected / np.linalg.norm(expected), abs=1e-5)


@pytest.mark.parametrize("removes_age", [False, True])
def test_tangent_matches_nilearn_with_sklearn_logistic_regression(removes_age):
    series, labels = simulate_planted_series(120, 6, 64, 0.3)
    age = pd.DataFrame(
        {"age": 30 + draw_noise(120) + labels}, [f"s{index}" for index in range(120)]
    )
    confounds = {"remove": ["age"] if removes_age else []}
    solution, _, is_training = fit_first_fold(
        "tangent", series, labels, covariates=age, confounds=confounds
    )
    measure = ConnectivityMeasure(kind="tangent", vectorize=True, standardize=False)
    x = measure.fit([series[index] for index in np.flatnonzero(is_training)]).transform(series)
    if removes_age:
        x = x - LinearRegression().fit(age[is_training], x[is_training]).predict(age)
    reference = LogisticRegression().fit(x[is_training], labels[is_training])
    expected = reference.decision_function(x[~is_training])
    actual = BINARY_OUTCOME.apply_link(solution.predictions["probability"].to_numpy())
    assert np.corrcoef(actual, expected)[0, 1] > 0.9999


def test_cpm_matches_published_protocol():
    series, labels = simulate_planted_series(80, 10, 64, 0.4)
    y = labels + 0.5 * draw_noise(80)
    solution, _, is_training = fit_first_fold(
        "cpm", series, y, CONTINUOUS_OUTCOME, overrides={"threshold": 0.1}
    )
    x = np.arctanh([extract_edges(np.corrcoef(run.T)) for run in series])
    r, p = stats.pearsonr(x[is_training], y[is_training, None])
    strengths = np.column_stack([x[:, (p < 0.1) & (sign * r > 0)].sum(1) for sign in (1, -1)])
    reference = LinearRegression().fit(strengths[is_training], y[is_training])
    expected = reference.predict(strengths[~is_training])
    assert solution.predictions["predicted"].to_numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "outcome"), MODEL_OUTCOME_PAIRS, ids=lambda value: getattr(value, "kind", value)
)
def test_model_is_independent_of_test_subjects_and_survives_serialisation(model, outcome):
    series, _ = simulate_planted_series(48, 6, 64)
    labels = make_labels(outcome, 48)
    subjects = [f"s{index}" for index in range(48)]
    covariates = pd.DataFrame(
        {"age": draw_noise(48), "site=a": np.arange(48) // 24}, subjects, dtype=float
    )
    covariates["site=b"] = 1 - covariates["site=a"]
    confounds = {"remove": "age", "harmonise": True}
    cv = make_cross_validation(labels, 2, outcome, covariates, confounds=confounds)
    is_test = (cv.folds["fold"] == 1).to_numpy()

    def fit_and_pack(series, cv):
        solver = Solver(get_model_spec(model), make_model_input(series, model), cv)
        (solution,) = solver.run([Fit("toy", model, 1, 2025)])
        return pack_models([solution.trained])

    altered_series = [
        zscore(draw_noise(64, 6, seed=index)) if is_test[index] else run
        for index, run in enumerate(series)
    ]
    altered_folds = cv.folds.assign(label=np.where(is_test, labels[::-1], labels))
    altered_covariates = covariates.assign(age=covariates["age"] + 50 * is_test)
    altered_cv = CrossValidation(outcome, altered_folds, cv.settings, altered_covariates)
    expected_arrays, expected_metadata = fit_and_pack(series, cv)
    refitted = fit_and_pack(altered_series, altered_cv)
    round_tripped = pack_models(unpack_models(expected_arrays, expected_metadata))
    for arrays, metadata in (refitted, round_tripped):
        assert metadata == expected_metadata
        for name, expected in expected_arrays.items():
            assert np.allclose(arrays[name], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "outcome"),
    [
        ("ridge", BINARY_OUTCOME),
        ("ridge", MULTICLASS_OUTCOME),
        ("ridge", CONTINUOUS_OUTCOME),
        ("cpm", CONTINUOUS_OUTCOME),
    ],
)
def test_permutation_scores_match_refit_on_permuted_labels(model, outcome):
    series, _ = simulate_planted_series(60, 10, 64)
    cv = make_cross_validation(make_labels(outcome, 60), 2, outcome)
    data = make_model_input(series, model)
    permutations = permute_labels(cv.subjects, 2, 0)
    fit = Fit("toy", model, 1, 2025, settings={"threshold": 0.3} if model == "cpm" else {})
    (batched,) = Solver(get_model_spec(model), data, cv).run([fit], permuted_labels=permutations)

    permuted_folds = cv.folds.assign(label=permutations[2].to_numpy())
    solver = Solver(
        get_model_spec(model), data, CrossValidation(outcome, permuted_folds, cv.settings)
    )
    (refitted,) = solver.run([fit])
    contributions = compute_test_contributions(refitted, solver)
    expected = contributions.fitted.model.compute_scores(contributions.x)[:, -1]
    actual = batched.permuted_scores[:, -1, -1]
    assert np.corrcoef(actual, expected)[0, 1] > 0.9999


def test_harmonisation_equalises_sites_and_skips_unseen_site():
    sites = np.repeat(["a", "b"], 300)
    is_site_b = (sites == "b")[:, None]
    x = (draw_noise(600, 40) * np.where(is_site_b, 2, 1) + 3 * is_site_b).astype(np.float32)
    harmonisation = fit_harmonisation(x[::2], sites[::2])
    site_a, site_b = np.split(harmonisation.apply(x[1::2], sites[1::2]), 2)
    assert site_a.mean() == pytest.approx(site_b.mean(), abs=0.1)
    assert site_a.std() == pytest.approx(site_b.std(), rel=0.05)
    assert harmonisation.apply(x[:1], np.array(["new"])) == pytest.approx(x[:1])


@pytest.mark.parametrize("model", ["ridge", "tangent", "cpm"])
def test_contributions_and_equivalent_network_reproduce_scores(model):
    series, labels = simulate_planted_series(48, 6, 64)
    solution, solver, _ = fit_first_fold(model, series, labels)
    contributions = compute_test_contributions(solution, solver)
    fitted = contributions.fitted
    expected = fitted.model.compute_scores(contributions.x)[:, 0] - fitted.model.arrays["bias"]
    assert contributions.sum_by_region().sum(axis=1).to_numpy() == pytest.approx(expected, abs=1e-3)
    network, data = convert_to_linear_network(contributions)
    outputs = network.model(torch.tensor(data.rows).view(-1, 6, 6))
    assert outputs[:, 0].numpy() == pytest.approx(expected, abs=1e-3)


def test_haufe_pattern_is_zero_for_suppressor_feature():
    series, labels = simulate_planted_series(400, 3, 64)
    solution, solver, _ = fit_first_fold("ridge", series, labels)
    contributions = compute_test_contributions(solution, solver)
    signal, shared_noise = draw_noise(2, len(contributions.x))
    contributions.x[:] = 0
    contributions.x[:, 0] = signal + shared_noise
    contributions.x[:, 1] = shared_noise
    weights = contributions.fitted.model.arrays["weights"]
    weights[:, 0] = 0
    weights[:2, 0] = [1, -1]
    assert linear.compute_haufe_pattern(contributions)[:2, 0] == pytest.approx([1, 0], abs=0.2)


def test_joint_kernel_is_mean_weighted_by_region_count():
    small, large = (
        make_model_input(simulate_planted_series(10, count)[0], "ridge") for count in (4, 12)
    )
    expected = (small.features.kernel + 3 * large.features.kernel) / 4
    assert concatenate_atlas_features([small, large]).features.kernel == pytest.approx(
        expected, abs=1e-5
    )


def test_prototypes_separate_two_subtypes_within_a_class():
    series, labels = simulate_planted_series(subjects=160, regions=12, planted=3)
    subtypes = np.arange(160) % 4 == 1
    series = [np.roll(run, 6 * subtype, 1) for run, subtype in zip(series, subtypes, strict=True)]
    solution, solver, is_training = fit_first_fold(
        "filter_prototypes", series, labels, overrides={"prototypes_per_class": 2}
    )
    contributions = compute_test_contributions(solution, solver)
    nearest_prototypes = contributions.compute_subject_memberships().idxmax(axis=1)
    is_positive = labels[~is_training] == 1
    expected = subtypes[~is_training][is_positive]
    assert adjusted_rand_score(expected, nearest_prototypes[is_positive]) > 0.9


@pytest.mark.parametrize("model", ["ridge", "filter_prototypes"])
def test_spectral_effect_without_coupling_is_detected(model):
    series, labels = simulate_planted_series(subjects=60, effect=0)
    for run, label in zip(series, labels, strict=True):
        run[:, :2] = zscore(run[:, :2] + 0.6 * label * np.roll(run[:, :2], 1, 0))
    predictions = fit_first_fold(model, series, labels)[0].predictions
    assert roc_auc_score(predictions["label"], predictions["probability"]) > 0.9


@pytest.mark.parametrize("model", CONNECTIVITY_MODELS)
def test_minimal_cohort_and_atlas_yield_valid_probabilities(model):
    series, labels = simulate_planted_series(subjects=8, regions=2, planted=2)
    solution, _, _ = fit_first_fold(model, series, labels)
    assert solution.predictions["probability"].between(0, 1).all()
