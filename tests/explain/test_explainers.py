from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy import stats

from boldlens.explain.explainers import EXPLAINERS, concepts, fgvis
from boldlens.explain.rankings import Ranking, compute_kuncheva_index
from boldlens.explain.subjects import ExplainedSubjects, compute_explainer_scores
from boldlens.models import MODELS
from boldlens.study.attributing import rank_regions
from boldlens.training.device import Device
from tests.builders import make_settings
from tests.fitting import (
    CONTINUOUS_OUTCOME,
    make_cross_validation,
    make_fit,
    make_fitter,
    make_model_input,
    simulate_planted_series,
)

# This moves the planted regions to the indices 9 to 14, away from the border of the matrix.
REGION_ORDER = np.roll(np.arange(24), 9)
PLANTED_REGIONS = set(range(9, 15))
DEAD_REGION = 20
SERIES, LABELS = simulate_planted_series(
    subjects=120, regions=24, frames=90, effect=1, planted=6, ragged=True
)
SERIES = [run[:, REGION_ORDER] * (np.arange(24) != DEAD_REGION) for run in SERIES]
CV = make_cross_validation(LABELS, 4)
FOLDS = CV.folds


@cache
def fit_first_fold(model):
    engine = make_fitter(model, SERIES, CV)
    return engine.run([make_fit(model)])[0].trained, engine.data


def run_explainer(name, model, device, folds=FOLDS):
    fitted, data = fit_first_fold(model)
    training_subjects = replace(CV, folds=folds).get_training_subjects(fitted.fit)
    return compute_explainer_scores(name, deepcopy(fitted), data, training_subjects, device, 12)


def count_planted(regions):
    return len(PLANTED_REGIONS & set(regions))


EXPLAINER_MODEL_PAIRS = [
    (name, model)
    for name, spec in EXPLAINERS.items()
    for model in ("clcem" if name == "clcem" else "connectome_cnn", "mean_mlp")
    if spec.supports_model(MODELS[model])
]


@pytest.mark.parametrize(("name", "model"), EXPLAINER_MODEL_PAIRS)
def test_planted_regions_are_recovered_and_dead_region_scores_zero(name, model, hardware):
    # FGVis only deletes edges, so it can detect a coupling only in the subjects that have it.
    folds = FOLDS[FOLDS["label"] == 1] if name == "fgvis" else FOLDS
    scores = run_explainer(name, model, hardware(), folds=folds)
    selection = Ranking("all", 0, 1, scores.tolist()).select_top_regions(6)
    assert name == "random" or count_planted(selection) >= 4  # 1.5 by chance
    assert scores[DEAD_REGION] == 0


def test_random_control_recovers_planted_regions_by_chance_only():
    fitted, data = fit_first_fold("connectome_cnn")
    recovered_counts = []
    for fold in range(30):
        reseeded = replace(fitted, fit=replace(fitted.fit, fold=fold))
        scores = compute_explainer_scores("random", reseeded, data, FOLDS[:4], Device(), 4)
        recovered_counts.append(count_planted(scores.argsort()[-6:]))
    assert np.mean(recovered_counts) == pytest.approx(6 * 6 / 23, abs=0.6)  # 3.5 standard errors


@pytest.mark.parametrize(
    ("name", "model"),
    [(name, "clcem" if name == "clcem" else "connectome_cnn") for name in EXPLAINERS]
    + [("lime", "ridge"), ("univariate", "ridge"), ("gradient_x_input", "tangent")],
)
def test_ranking_is_independent_of_test_subjects(name, model):
    fitted, data = fit_first_fold(model)
    is_test = FOLDS["fold"] == 1
    altered_series = [
        9 * run[:, ::-1] if is_altered else run
        for run, is_altered in zip(SERIES, is_test, strict=True)
    ]
    altered_data = make_model_input(altered_series, model)
    altered_cv = replace(CV, folds=FOLDS.assign(label=np.where(is_test, 1 - LABELS, LABELS)))
    expected = rank_regions(name, deepcopy(fitted), data, CV, Device(), 12)
    actual = rank_regions(name, deepcopy(fitted), altered_data, altered_cv, Device(), 12)
    assert actual == expected
    assert name in ("random", "fgvis") or count_planted(expected.select_top_regions(6)) >= 4


def test_causal_effects_scale_with_units_of_continuous_outcome():
    def compute_effects(unit):
        cv = make_cross_validation(unit * LABELS, 4, CONTINUOUS_OUTCOME)
        solver = make_fitter("ridge", SERIES, cv)
        fitted = solver.run([make_fit("ridge")])[0].trained
        return rank_regions("causal_concepts", fitted, solver.data, cv, Device(), 12).scores

    expected = 1000 * np.array(compute_effects(1.0))
    assert compute_effects(1000.0) == pytest.approx(expected, rel=1e-2, abs=1e-3)


def test_published_concept_loss_binds_features_on_held_out_subjects():
    def compute_error_ratio(concept_weight):
        overrides = {"batch_size": 16, "epochs": 15, "learning_rate": 0.003}
        cv = replace(CV, settings=make_settings(recipes="published", training=overrides))
        engine = make_fitter("clcem", SERIES, cv)
        fit = make_fit("clcem", settings={"concept_weight": concept_weight})
        fitted = engine.run([fit])[0].trained
        training = ExplainedSubjects(
            fitted, engine.data, CV.get_training_subjects(fitted.fit), Device("float32")
        )
        held_out = ExplainedSubjects(
            fitted, engine.data, CV.get_test_subjects(fitted.fit), Device("float32")
        )
        return concepts.tabulate_feature_bindings(
            held_out, concepts.assign_feature_regions(training)
        )["error_ratio"].mean()

    assert compute_error_ratio(0.1) < compute_error_ratio(0) - 0.02


def test_univariate_control_matches_scipy_welch_t():
    _, data = fit_first_fold("connectome_cnn")
    is_training = (FOLDS["fold"] != 1).to_numpy()
    partners = [region for region in range(24) if region not in (9, DEAD_REGION)]
    edges = data.rows.reshape(-1, 24, 24)[:, 9, partners]
    negative, positive = edges[is_training & (LABELS == 0)], edges[is_training & (LABELS == 1)]
    t = stats.ttest_ind(negative, positive, equal_var=False).statistic
    actual = run_explainer("univariate", "connectome_cnn", Device())[9]
    assert actual == pytest.approx((t**2).sum() / 23, rel=1e-4)


def test_fgvis_masks_are_symmetric_and_change_class_with_small_deletion():
    fitted, data = fit_first_fold("connectome_cnn")
    subjects = ExplainedSubjects(fitted, data, FOLDS[FOLDS["label"] == 1], Device("float32"), 8)
    x = subjects.sample.x
    masks = fgvis.optimise_deletion_masks(subjects, x)
    assert masks.equal(masks.mT)
    assert (subjects.score_inputs(x) * subjects.score_inputs(x * masks) <= 0).all()
    assert 0.8 < masks.mean() < masks.max() == 1


def test_fgvis_blocks_gradients_outside_original_activation():
    gradient_filter = fgvis.GradientFilter()
    gradient_filter(None, None, torch.tensor([2.0, 2, 2, -2, -2]))
    gradient_filter.start_masked_pass()
    activations = torch.tensor([1.0, 3, -1, -1, 1], requires_grad=True)
    gradient_filter(None, None, activations).sum().backward()
    assert activations.grad.tolist() == [1, 0, 0, 1, 0]


def test_selection_preserves_atlas_order_and_breaks_ties_randomly():
    assert Ranking("all", 0, 1, [3, 0, 9, 5]).select_top_regions(3) == (0, 2, 3)
    assert len({Ranking("all", 0, fold, [0] * 50).select_top_regions(3) for fold in range(5)}) == 5


def test_kuncheva_index_is_one_for_identical_selections_and_zero_for_chance():
    assert compute_kuncheva_index([(1, 2), (1, 2)], 10) == 1
    assert compute_kuncheva_index([(0, 1), (1, 2), (0, 2)], 4) == 0
