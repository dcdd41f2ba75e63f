from copy import deepcopy
from functools import cache

import numpy as np
import pytest
import torch
from captum.attr import InputXGradient

from boldlens.explain.attribution import compute_gradient_x_input
from boldlens.explain.checks import check_network_explanation
from boldlens.explain.folds import load_attributions, save_attributions
from boldlens.explain.held_out import explain_network
from boldlens.explain.regions import build_salience_table, compute_salience
from boldlens.explain.subjects import ExplainedSubjects, sample_explained_subjects
from boldlens.io.tables import add_label_columns
from boldlens.models import MODELS
from boldlens.stats.checks import summarize_explanation_checks
from boldlens.training.device import Device
from boldlens.training.fitted_model import create_model, resolve_model_settings
from tests.builders import build_toy_atlas, make_settings
from tests.fitting import (
    BINARY_OUTCOME,
    CONTINUOUS_OUTCOME,
    MULTICLASS_OUTCOME,
    NETWORKS,
    SEED,
    compute_fit_auroc,
    make_cross_validation,
    make_fit,
    make_fitter,
    simulate_planted_series,
)

CASES = [(name, BINARY_OUTCOME) for name in NETWORKS] + [
    ("fxpnet", MULTICLASS_OUTCOME),
    ("mean_mlp", CONTINUOUS_OUTCOME),
]


@cache
def fit_planted_cohort(name):
    """Fit three folds. In one class four regions share a signal, and the eighth region is dead."""
    series, labels = simulate_planted_series(subjects=160, frames=64, effect=1.5)
    for run in series:
        run[:, 7] = 0
    engine = make_fitter(name, series, make_cross_validation(labels, 3))
    # In so few steps, only a high rate raises the planted weights well above their initial values.
    settings = {"least_steps": 40, "batch_size": 16, "learning_rate": 0.02}
    fits = [make_fit(name, fold, settings=settings) for fold in (1, 2, 3)]
    return engine, engine.run(fits)


def explain_fold(engine, result, device):
    held_out = engine.cv.get_test_subjects(result.trained.fit)
    return explain_network(
        ExplainedSubjects(deepcopy(result.trained), engine.data, held_out, device)
    )


@pytest.mark.parametrize(
    ("name", "outcome"), CASES, ids=lambda value: getattr(value, "kind", value)
)
def test_attribution_of_every_target_matches_captum(name, outcome, hardware):
    device = hardware("float32")
    holds_matrices = not MODELS[name].has_series_input
    settings = resolve_model_settings(MODELS[name], make_settings())
    model = create_model(MODELS[name], 12, settings, outcome, SEED).to(device.torch).eval()
    x = torch.randn(3, 12 if holds_matrices else 64, 12)
    x = (x + x.mT if holds_matrices else x).to(device.torch)
    actual = compute_gradient_x_input(model, x, None, holds_matrices, device)

    prototype_count = 8 * outcome.output_count if name == "fxpnet" else 0
    reference = InputXGradient(model.compute_attribution_targets)
    products = []
    for target in range(outcome.width + prototype_count):
        with torch.backends.cudnn.flags(enabled=False), device.enable_determinism():
            product = reference.attribute(x.clone().requires_grad_(), target)
        products.append(product + product.mT if holds_matrices else product)
    decision, prototypes = torch.stack(products, 1).split([outcome.width, prototype_count], 1)
    assert torch.allclose(actual.magnitude, decision.abs().mean(2).sum(1), 1e-3, 1e-9)
    assert torch.allclose(actual.prototype_magnitude, prototypes.abs().mean(2), 1e-3, 1e-9)
    assert torch.allclose(actual.signed, decision.mean(2), 1e-3, 1e-8)


def test_bfloat16_evidence_matches_float32(hardware):
    engine, results = fit_planted_cohort("fxpnet")
    actual = explain_fold(engine, results[0], hardware("bfloat16"))
    expected = explain_fold(engine, results[0], hardware("float32"))
    for level, evidence in expected.evidence.items():
        assert np.allclose(actual.evidence[level].sum(0), evidence.sum(0), rtol=0.05, atol=0)


@pytest.mark.parametrize("name", ["fxpnet", "mean_mlp"])
def test_planted_regions_rank_first_and_dead_region_last(name, tmp_path):
    engine, results = fit_planted_cohort(name)
    folds = [explain_fold(engine, result, Device("float32")) for result in results]
    save_attributions(tmp_path / "folds.npz", folds)
    settings = make_settings(regions={"votes": 4}).regions
    table = build_salience_table(
        load_attributions(tmp_path / "folds.npz"), {}, build_toy_atlas(12), settings
    )
    assert tuple(table["level"].unique()) == MODELS[name].levels
    for _, rows in table.groupby("level"):
        assert sorted(rows["key"][:4]) == [1, 2, 3, 4]
        assert rows.iloc[-1][["key", "evidence", "vote_ratio"]].tolist() == [8, 0, 0]


def test_votes_salience_and_rank_match_manual_calculation():
    evidence = [np.array([[4.0, 3, 0, 1], [0, 1, 2, 0]]), np.array([[6.0, 1, 0, 1], [2, 1, 0, 0]])]
    settings = make_settings(regions={"votes": 1, "percentile": 50, "top": 1}).regions
    table = compute_salience(evidence, build_toy_atlas(4), settings).set_index("key")
    assert table["evidence"].to_dict() == {1: 6, 2: 3, 3: 1, 4: 1}
    assert table["vote_ratio"].to_dict() == {1: 1, 2: 0, 3: 0.5, 4: 0}
    assert table["score"].tolist()[:2] == pytest.approx([6**0.3 * 6 / 2, 0.5**0.7])
    assert table.index[table["salient"]].tolist() == [1]
    assert table.index[table["in_overlap"]].tolist() == [1]


def test_deleting_top_regions_lowers_auroc_and_shuffled_weights_change_map(hardware):
    series, labels = simulate_planted_series(
        subjects=256, regions=60, frames=64, planted=6, effect=1
    )
    cv, device = make_cross_validation(labels), hardware("float32")
    engine, fit = make_fitter("mean_mlp", series, cv), make_fit("mean_mlp")
    (result,) = engine.run([fit])
    training = sample_explained_subjects(
        result.trained, engine.data, cv.get_training_subjects(fit), device, 128
    )
    held_out = sample_explained_subjects(
        result.trained, engine.data, cv.get_test_subjects(fit), device, 128
    )
    deletion_scores = add_label_columns(
        check_network_explanation(training, held_out), **fit.get_key_columns()
    )
    deletion_scores["label"] = deletion_scores["subject"].map(cv.subjects["label"])
    summary = summarize_explanation_checks(deletion_scores, BINARY_OUTCOME).iloc[0]
    assert summary["auroc"] == pytest.approx(compute_fit_auroc(result), abs=0.02)
    assert summary["auroc_without_top"] < 0.75 < 0.85 < summary["auroc_without_random"]
    assert abs(summary["correlation_with_random_weights"]) < 0.6
