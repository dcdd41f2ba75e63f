from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from benchmarks.reference_models import PlainFxpNet, copy_weights, run_plain_epoch
from boldlens.errors import UserError
from boldlens.io.seeds import derive_seed
from boldlens.models import MODELS
from boldlens.study.experiments import get_experiment
from boldlens.training.batches import Batches
from boldlens.training.calibration import fit_class_calibration
from boldlens.training.checkpoints import Checkpoints
from boldlens.training.device import Device
from boldlens.training.scoring import predict_subjects
from boldlens.training.splits import Split
from boldlens.training.storage import load_fitted_models, save_fitted_models
from boldlens.training.trainer import Trainer
from tests.builders import make_settings
from tests.fitting import (
    BINARY_OUTCOME,
    CONTINUOUS_OUTCOME,
    MULTICLASS_OUTCOME,
    NETWORKS,
    SEED,
    compute_fit_auroc,
    has_same_weights,
    make_cross_validation,
    make_fit,
    make_fitter,
    make_fold_table,
    make_model_input,
    simulate_planted_series,
)

SERIES, LABELS = simulate_planted_series(subjects=32, frames=100, ragged=True)
FOLDS = make_fold_table(LABELS)
FAST_TRAINING = {"epochs": 10, "batch_size": 8, "learning_rate": 2e-3}


def make_engine(model, device=None, series=SERIES, checkpoints=None, recipes="tuned", **training):
    training = {"epochs": 2, "batch_size": 8} | training
    cv = make_cross_validation(np.arange(len(series)) % 2, training=training, recipes=recipes)
    return make_fitter(model, series, cv, device, checkpoints)


def test_float32_training_matches_a_reference_pytorch_loop(hardware):
    device = hardware("float32")
    series, labels = simulate_planted_series()
    fit = make_fit(settings={"dropout": 0})
    folds = make_fold_table(labels)
    engine = make_engine("fxpnet", device, series, recipes="published")
    split = Split(folds[:16], folds[16:24], folds[24:])  # 48 windows: 6 full batches
    stream = device.create_stream()
    reference = PlainFxpNet(12, dropout=0)
    with device.enable_determinism(), stream.make_current():
        trainer = engine.create_trainer(fit, split, stream)
        copy_weights(trainer.model, reference)
        list(trainer.capture_cuda_graphs())
        while not trainer.is_done:
            list(trainer.run_epoch())

    windows = torch.tensor(np.array(series)).unfold(1, 64, 32).flatten(0, 1)
    classes = torch.tensor(labels).repeat_interleave(3)
    weights = torch.ones(2)
    optimiser = torch.optim.Adam(reference.parameters(), 1e-4, weight_decay=1e-4)
    losses = []
    for epoch in range(2):
        order = np.random.default_rng(derive_seed(fit.derive_seed("epochs"), epoch)).permutation(48)
        batches = [(windows[indices], classes[indices]) for indices in order.reshape(6, 8)]
        run_plain_epoch(reference, batches, weights, optimiser)
        losses.append(run_plain_epoch(reference, [(windows[48:72], classes[48:72])], weights))
    assert trainer.losses == pytest.approx(losses, rel=1e-4)
    pairs = zip(trainer.model.parameters(), reference.parameters(), strict=True)
    errors = torch.cat([actual.cpu().flatten() - expected.flatten() for actual, expected in pairs])
    assert errors.abs().quantile(0.999) < 2e-5  # a step moves a weight by 1e-4


@pytest.mark.parametrize("model", NETWORKS)
def test_test_subjects_do_not_affect_weights_or_calibration(model):
    is_test = (FOLDS["fold"] == 1).to_numpy()
    ages = pd.DataFrame({"age": np.arange(len(LABELS)) % 7.0}, FOLDS["subject"])
    settings = {"training": {"epochs": 1, "batch_size": 8}, "confounds": {"remove": "age"}}
    cv = make_cross_validation(LABELS, covariates=ages, **settings)
    changed_cv = replace(
        cv,
        folds=FOLDS.assign(label=np.where(is_test, 1 - LABELS, LABELS)),
        covariates=ages + 9 * is_test[:, None],
    )
    pairs = zip(SERIES, is_test, strict=True)
    changed_series = [np.tile(-run[:, ::-1], (2, 1)) if in_test else run for run, in_test in pairs]
    (first,) = make_fitter(model, SERIES, cv).run([make_fit(model)])
    (second,) = make_fitter(model, changed_series, changed_cv).run([make_fit(model)])
    assert has_same_weights(first, second)
    assert first.trained.calibration == second.trained.calibration
    assert "age" in first.trained.calibration.removal
    assert set(first.predictions["subject"]) == set(FOLDS["subject"][is_test])
    assert not np.allclose(first.predictions["probability"], second.predictions["probability"])


@pytest.mark.parametrize("model", NETWORKS)
def test_planted_effect_is_learnt_and_predictions_survive_storage(model, tmp_path):
    series, labels = simulate_planted_series(
        subjects=96, frames=80, effect=2, planted=6, ragged=True
    )
    cv = make_cross_validation(labels, 4, training=FAST_TRAINING)
    device = Device()
    engine = make_fitter(model, series, cv, device)
    (result,) = engine.run([make_fit(model)])
    assert compute_fit_auroc(result) > 0.85

    save_fitted_models(tmp_path / "models.safetensors", [result.trained])
    (stored,) = load_fitted_models(tmp_path / "models.safetensors")
    predictions = predict_subjects(
        stored, engine.data, cv.get_test_subjects(stored.fit), cv.removed_covariates, device
    )
    assert stored.fit == make_fit(model)
    assert predictions["probability"].tolist() == result.predictions["probability"].tolist()
    assert stored.hardware == {"device": "CPU", "precision": device.precision, "path": "plain"}


@pytest.mark.parametrize("model", ["fxpnet", "mean_mlp", "connectome_cnn"])
def test_several_classes_are_learnt(model):
    series, labels = simulate_planted_series(subjects=120, frames=64, effect=0, levels=3)
    for run, label in zip(series, labels, strict=True):  # each class couples four regions
        coupled = slice(4 * label, 4 * label + 4)
        run[:, coupled] = 0.4 * run[:, coupled] + run[:, [coupled.start]]
    cv = make_cross_validation(labels, 4, MULTICLASS_OUTCOME, training=FAST_TRAINING)
    (result,) = make_fitter(model, series, cv).run([make_fit(model)])
    table = result.predictions
    assert roc_auc_score(table["label"], table[MULTICLASS_OUTCOME.columns], multi_class="ovr") > 0.9
    assert balanced_accuracy_score(table["label"], table["predicted"]) > 0.7


@pytest.mark.parametrize("model", ["cnn", "mean_mlp", "gat"])
def test_continuous_outcome_is_predicted_in_original_units(model):
    series, levels = simulate_planted_series(
        subjects=160, frames=96, effect=0.2, planted=8, levels=8
    )
    for run in series:  # in white noise, partial correlations are shrunk to zero, as if dead
        run[:, -1] = 0.6 * run[:, -1] + 0.8 * run[:, -2]
    ages = 300 + 10.5 * levels
    cv = make_cross_validation(ages, 4, CONTINUOUS_OUTCOME, training=FAST_TRAINING)
    (result,) = make_fitter(model, series, cv).run([make_fit(model)])
    errors = result.predictions["predicted"] - result.predictions["label"]
    assert np.square(errors).mean() < 0.5 * ages.var()


@pytest.mark.parametrize(
    ("model", "outcome"),
    [
        (name, outcome)
        for name in NETWORKS
        for outcome in (MULTICLASS_OUTCOME, CONTINUOUS_OUTCOME)
        if outcome.kind in MODELS[name].outcomes
    ],
    ids=lambda value: getattr(value, "kind", value),
)
def test_each_network_supports_its_declared_outcomes(model, outcome, gpu):
    labels = np.arange(len(SERIES)) % 3 + (0.5 if outcome is CONTINUOUS_OUTCOME else 0)
    cv = make_cross_validation(labels, 2, outcome, training={"epochs": 1, "validation_share": 0.3})
    (result,) = make_fitter(model, SERIES, cv, gpu()).run([make_fit(model)])
    assert np.isfinite(result.predictions[outcome.columns]).all(axis=None)
    assert len(result.predictions) == len(cv.get_test_subjects(result.trained.fit))


def test_confound_removal_decorrelates_predictions_from_the_confound():
    """The series encode only the confound, and the label is a noisy function of it."""
    series, level = simulate_planted_series(
        subjects=400, frames=64, effect=0.25, planted=6, levels=8
    )
    labels = (level + 2 * np.random.default_rng(SEED).standard_normal(400) > 3.5).astype(int)
    motion = pd.DataFrame({"motion": level / 10}, make_fold_table(labels)["subject"])

    def compute_correlation(removed):
        settings = {"training": FAST_TRAINING | {"epochs": 3, "validation_share": 0.3}}
        cv = make_cross_validation(
            labels, covariates=motion, confounds={"remove": removed}, **settings
        )
        table = make_fitter("mean_mlp", series, cv).run([make_fit("mean_mlp")])[0].predictions
        return np.corrcoef(table["probability"], motion["motion"][table["subject"]])[0, 1]

    assert abs(compute_correlation("motion")) < 0.4 < 0.8 < compute_correlation([])


def test_fit_is_deterministic_and_independent_of_interleaving(hardware):
    device = hardware()
    if device.torch.type == "cpu":
        device.has_capacity = lambda running_count: running_count < 3  # interleave, as on a GPU
    fits = [
        make_fit(fold=2, settings={"epochs": 1}),
        make_fit(),
        make_fit(settings={"dropout": 0.1}),
    ]
    interleaved = make_engine("fxpnet", device).run(fits)
    for _ in range(2):
        (isolated,) = make_engine("fxpnet", device).run([make_fit()])
        assert has_same_weights(isolated, interleaved[1])
        assert isolated.predictions.equals(interleaved[1].predictions)
    assert [len(result.trained.losses) for result in interleaved] == [1, 2, 2]


def test_streamed_batches_match_device_resident_data(gpu):
    (resident,) = make_engine("fxpnet", gpu()).run([make_fit()])
    device = gpu()
    device.upload_dataset = lambda data: (torch.from_numpy(data.rows), data)
    assert has_same_weights(resident, make_engine("fxpnet", device).run([make_fit()])[0])


def test_with_rows_preserves_window_contents():
    data = make_model_input(SERIES, "fxpnet")
    subset = replace(
        data,
        runs=data.runs[1::2],
        windows=data.windows[data.windows["subject"].isin(data.runs["subject"][1::2])],
    )
    packed = subset.with_rows(np.concatenate(SERIES[1::2]), subset.runs["frames"])
    for before, after in zip(subset.windows["last"], packed.windows["last"], strict=True):
        assert np.array_equal(data.rows[before : before + 64], packed.rows[after : after + 64])


def test_early_stopping_returns_the_best_epoch(hardware):
    noise, _ = simulate_planted_series(frames=64, effect=0)

    def run_fit(epochs, **settings):
        options = {"learning_rate": 3e-3, "patience": 2, "recipes": "published"}
        fit = make_fit("cnn", settings={"filters": (16, 16, 16), "least_gain": 0} | settings)
        return make_engine("cnn", hardware(), noise, epochs=epochs, **options).run([fit])[0]

    stopped = run_fit(60, schedule="constant")
    best_epoch = int(np.argmin(stopped.trained.losses)) + 1
    assert len(stopped.trained.losses) == best_epoch + 2
    assert has_same_weights(stopped, run_fit(best_epoch, schedule="constant"))
    assert not has_same_weights(stopped, run_fit(60, schedule="constant", restore_best=False))


def test_an_interrupted_fit_resumes_exactly(hardware, tmp_path, monkeypatch):
    def run_fit():
        checkpoints = Checkpoints(tmp_path, interval_seconds=0)
        return make_engine("fxpnet", hardware(), SERIES, checkpoints, epochs=4).run([make_fit()])[0]

    (uninterrupted,) = make_engine("fxpnet", hardware(), epochs=4).run([make_fit()])
    original_epoch = Trainer.run_epoch
    started_epochs = []

    def interrupt_third_epoch(trainer):
        started_epochs.append(len(trainer.losses))
        if len(started_epochs) == 3:
            raise KeyboardInterrupt
        return original_epoch(trainer)

    monkeypatch.setattr(Trainer, "run_epoch", interrupt_third_epoch)
    with pytest.raises(KeyboardInterrupt):
        run_fit()
    assert has_same_weights(run_fit(), uninterrupted)
    assert run_fit().predictions.equals(uninterrupted.predictions)
    assert started_epochs == [0, 1, 2, 2, 3]


def test_pass_yields_each_example_once_and_crops_stay_within_their_run():
    series, labels = simulate_planted_series(subjects=100, ragged=True)
    data = make_model_input(series, "fxpnet")
    rows = torch.arange(len(data.rows), dtype=torch.float32)[:, None] + 1
    examples = data.list_examples(make_fold_table(labels), windowed=True)
    batches = Batches(rows, examples, 16, Device("float32"))
    for crops in (False, True):
        batches.plan_pass(np.random.default_rng(SEED), crops, sign_flips=True)
        row_numbers = torch.cat([batch.x[batch.is_valid > 0, :, 0] for batch in batches])
        first, last = (row_numbers[:, frame].abs().long().numpy() - 1 for frame in (0, -1))
        runs = [np.searchsorted(data.runs["start"], indices, "right") for indices in (first, last)]
        assert np.array_equal(*runs)
        assert (sorted(first) == examples["start"].tolist()) != crops
        assert 0.3 < (row_numbers[:, 0] < 0).float().mean() < 0.7


def test_published_protocol_restores_best_epoch_with_a_tuned_recipe():
    cv = make_cross_validation(LABELS, training={"epochs": 2})
    fits = get_experiment("published").iter_variants(make_fit("mean_mlp"), cv.settings, None)
    (result,) = make_fitter("mean_mlp", SERIES, cv).run(fits)
    assert result.trained.model.settings.restore_best


def test_published_protocol_validates_on_the_test_subjects():
    split = make_cross_validation(LABELS).split_subjects(make_fit(protocol="published"))
    assert split.validation.equals(split.test)
    assert len(split.training) + len(split.test) == len(FOLDS)


def test_divergence_raises_user_error(hardware):
    with pytest.raises(UserError, match="diverged"):
        make_engine("fxpnet", hardware(), learning_rate=1e30).run([make_fit()])


@pytest.mark.parametrize("calibrated", [True, False])
def test_threshold_maximises_balanced_accuracy_with_imbalanced_classes(calibrated):
    rng = np.random.default_rng(SEED)
    labels = (rng.random(20_000) < 0.15).astype(int)
    scores = 3 * (rng.standard_normal((20_000, 1)) + 1.2 * labels[:, None] - 2.5)
    settings = make_settings(training={"calibrate": calibrated}).training
    calibration = fit_class_calibration(
        scores[:5000], labels[:5000], labels[:5000], BINARY_OUTCOME, settings
    )
    table = calibration.predict_from_scores(
        pd.DataFrame(scores[5000:]), pd.DataFrame(), BINARY_OUTCOME
    )
    bayes_accuracy = 0.726  # the normal CDF at 1.2 / 2
    assert balanced_accuracy_score(labels[5000:], table["predicted"]) > bayes_accuracy - 0.03
    assert not calibrated or table["probability"].mean() == pytest.approx(0.15, abs=0.02)
