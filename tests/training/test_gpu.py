"""The CUDA classes, on the fake GPU. Tests with the `gpu` fixture also run on a real one."""

import os
import weakref
from functools import cache, partial

import numpy as np
import pytest
import torch

from boldlens.errors import UserError
from boldlens.models.fxpnet import FxpNet
from boldlens.training.adam import Adam
from boldlens.training.cuda import FallbackWarning, get_float32_backends
from boldlens.training.scoring import predict_subjects
from boldlens.training.search import search_hyperparameters
from boldlens.training.storage import load_fitted_models, save_fitted_models
from tests.fake_cuda import FAKE_GPU_NAME, FakeGraph
from tests.fitting import (
    NETWORKS,
    make_cross_validation,
    make_fit,
    make_fitter,
    simulate_planted_series,
)

SERIES, LABELS = simulate_planted_series(subjects=24, frames=80, ragged=True)
TRAINING = {"epochs": 2, "batch_size": 6, "validation_share": 0.3}
CV = make_cross_validation(LABELS, training=TRAINING, search={"trials": 2, "inner_folds": 2})


def run_fits(device, model="mean_mlp", folds=(1,), **settings):
    fits = [make_fit(model, fold, settings=settings) for fold in folds]
    return make_fitter(model, SERIES, CV, device).run(fits)


@cache
def run_on_cpu(model="mean_mlp", folds=(1,), **settings):
    return run_fits(None, model, folds, **settings)


def assert_results_close(results, expected_results, path):
    for actual, expected in zip(results, expected_results, strict=True):
        assert actual.trained.hardware["path"] == path
        assert actual.trained.losses == pytest.approx(expected.trained.losses, rel=1e-4)
        probabilities = (result.predictions["probability"] for result in (actual, expected))
        assert np.allclose(*probabilities, atol=1e-4)


@pytest.mark.parametrize("model", NETWORKS)
def test_graphs_match_eager_execution_and_the_stored_model(model, gpu, tmp_path):
    results = run_fits(gpu("float32"), model)
    # A real GPU draws different dropout masks than the CPU, so it is its own reference.
    is_real_gpu = results[0].trained.hardware["device"] != FAKE_GPU_NAME
    reference_device = gpu("float32", fast_path=False) if is_real_gpu else None
    assert_results_close(results, run_fits(reference_device, model), "graphs")

    save_fitted_models(tmp_path / "models.safetensors", [results[0].trained])
    (stored,) = load_fitted_models(tmp_path / "models.safetensors")
    data = make_fitter(model, SERIES, CV).data
    test_subjects = CV.get_test_subjects(stored.fit)
    predictions = predict_subjects(
        stored, data, test_subjects, CV.removed_covariates, gpu("float32")
    )
    assert np.allclose(predictions["probability"], results[0].predictions["probability"], atol=1e-5)
    assert stored.hardware == results[0].trained.hardware


@pytest.mark.parametrize("model", ["fxpnet", "lstm_cnn", "clcem"])
def test_published_recipes_run_as_graphs_in_bfloat16(model, gpu):
    cv = make_cross_validation(LABELS, training=TRAINING | {"epochs": 1}, recipes="published")
    (result,) = make_fitter(model, SERIES, cv, gpu("bfloat16")).run([make_fit(model)])
    assert [result.trained.hardware[key] for key in ("precision", "path")] == ["bfloat16", "graphs"]
    assert result.predictions["probability"].between(0, 1).all()


def test_fast_path_can_be_disabled(fake_gpu, monkeypatch):
    monkeypatch.delattr(torch.cuda, "CUDAGraph")
    results = run_fits(fake_gpu("float32", fast_path=False), folds=(1, 2))
    assert_results_close(results, run_on_cpu(folds=(1, 2)), "plain")
    assert results[0].trained.hardware["device"] == FAKE_GPU_NAME


def test_training_restores_global_state(gpu):
    def get_process_state():
        return (
            torch.are_deterministic_algorithms_enabled(),
            [backend.fp32_precision for backend in get_float32_backends()],
            dict(os.environ),
            torch.get_rng_state().tolist(),
        )

    run_fits(gpu("float32"))  # torch sets environment variables when it first imports its compiler
    before = get_process_state()
    with gpu().enable_determinism():
        assert get_process_state()[:2] == (True, ["ieee"] * 3)
    run_fits(gpu("float32"))
    assert get_process_state() == before
    assert (before[0], before[1][0]) == (False, "tf32")


def test_training_preserves_user_set_fp32_precision(gpu, request):
    convolutions = torch.backends.cudnn.conv
    request.addfinalizer(
        partial(setattr, convolutions, "fp32_precision", convolutions.fp32_precision)
    )
    convolutions.fp32_precision = "ieee"  # reading `cudnn.allow_tf32` now raises
    assert run_fits(gpu("float32"))[0].trained.hardware["path"] == "graphs"
    assert torch.backends.cudnn.conv.fp32_precision == "ieee"


def inject_capture_failure(monkeypatch):
    def raise_capture_error(*_, **__):
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")

    monkeypatch.setattr(torch.cuda, "graph", raise_capture_error)


def inject_incorrect_replay(monkeypatch):
    """Drop the ReLU operations from each replay."""
    replay = FakeGraph.replay

    def replay_without_relu(graph):
        graph.tape = [call for call in graph.tape if "relu" not in str(call[0])]
        replay(graph)

    monkeypatch.setattr(FakeGraph, "replay", replay_without_relu)


@pytest.mark.parametrize(
    ("inject", "message"),
    [(inject_capture_failure, "not be captured"), (inject_incorrect_replay, "differ from eager")],
)
def test_fast_path_failure_falls_back_to_eager_execution(inject, message, fake_gpu, monkeypatch):
    inject(monkeypatch)
    with pytest.warns(FallbackWarning, match=message):
        results = run_fits(fake_gpu("float32"), folds=(1, 2))
    assert_results_close(results, run_on_cpu(folds=(1, 2)), "plain")


def test_interference_between_concurrent_fits_is_detected(fake_gpu, monkeypatch):
    replay = FakeGraph.replay
    replayed_streams = []

    def replay_with_shared_workspace(graph):
        """Skip a replay that directly follows another fit's replay."""
        replayed_streams.append(graph.stream)
        if len(set(replayed_streams[-2:])) == 1:
            replay(graph)

    monkeypatch.setattr(FakeGraph, "replay", replay_with_shared_workspace)
    assert_results_close(
        run_fits(fake_gpu("float32", max_concurrent_fits=1)), run_on_cpu(), "graphs"
    )
    replayed_streams.clear()
    with pytest.warns(FallbackWarning, match="differ from eager"):
        results = run_fits(fake_gpu("float32"), folds=(1, 2))
    assert_results_close(results, run_on_cpu(folds=(1, 2)), "plain")


def limit_gpu_memory(max_fits, monkeypatch):
    """Raise in replays while more than `max_fits` fits have graphs. Each fit has two."""
    graphs = weakref.WeakSet()
    replay = FakeGraph.replay

    def replay_with_limit(graph):
        graphs.add(graph)
        if len(graphs) > 2 * max_fits:
            raise torch.OutOfMemoryError("CUDA out of memory")
        replay(graph)

    monkeypatch.setattr(FakeGraph, "replay", replay_with_limit)


@pytest.mark.parametrize(("max_fits", "path"), [(2, "graphs"), (0, "plain")])
def test_out_of_memory_reduces_concurrent_fits(max_fits, path, fake_gpu, monkeypatch):
    limit_gpu_memory(max_fits, monkeypatch)
    device, folds = fake_gpu("float32"), (1, 2, 1, 2)
    with pytest.warns(FallbackWarning, match="out of memory"):
        results = run_fits(device, folds=folds)
    assert_results_close(results, run_on_cpu(folds=folds), path)
    assert not max_fits or device.max_concurrent_fits <= max_fits


def test_insufficient_memory_for_one_fit_raises_user_error(fake_gpu, monkeypatch):
    def raise_allocation_error(*_):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate")

    monkeypatch.setattr(Adam, "run_step", raise_allocation_error)
    with pytest.warns(FallbackWarning), pytest.raises(UserError, match="too little free memory"):
        run_fits(fake_gpu("float32"))


@pytest.mark.parametrize(
    "inject", [None, inject_incorrect_replay, lambda patch: limit_gpu_memory(1, patch)]
)
def test_search_matches_cpu_after_any_fallback(inject, fake_gpu, monkeypatch, recwarn):
    def run_search(device):
        engine = make_fitter("mean_mlp", SERIES, CV, device)
        return search_hyperparameters(engine, make_fit("mean_mlp"), CV.settings.search)

    if inject:
        inject(monkeypatch)
    for actual, expected in zip(run_search(fake_gpu("float32")), run_search(None), strict=True):
        assert (actual.settings, actual.epochs) == (expected.settings, expected.epochs)
        assert actual.curve == pytest.approx(expected.curve, rel=1e-4)
    assert any(warning.category is FallbackWarning for warning in recwarn) == bool(inject)


def make_loss_injector(transform):
    def patch_loss(monkeypatch):
        loss = FxpNet.loss
        monkeypatch.setattr(FxpNet, "loss", lambda model, batch: transform(loss(model, batch)))

    return patch_loss


def inject_rebound_learning_rate(monkeypatch):
    start_epoch = Adam.start_epoch

    def rebind_and_start_epoch(optimiser, epoch):
        optimiser._learning_rate = optimiser._learning_rate.clone()
        start_epoch(optimiser, epoch)

    monkeypatch.setattr(Adam, "start_epoch", rebind_and_start_epoch)


INJECTED_BUGS = {
    "no device": (make_loss_injector(lambda loss: (loss * torch.ones(1)).sum()), "on two devices"),
    "host read": (
        make_loss_injector(lambda loss: loss * (loss.item() < 1e9)),
        "a host read is not",
    ),
    "upload": (
        make_loss_injector(lambda loss: loss * torch.tensor(1.0, device=loss.device)),
        "an upload is not",
    ),
    "rebound learning rate": (inject_rebound_learning_rate, "weights differ"),
}


@pytest.mark.parametrize("bug", INJECTED_BUGS)
def test_fake_gpu_detects_bugs_that_pass_on_cpu(bug, request, monkeypatch):
    inject, message = INJECTED_BUGS[bug]
    expected = run_on_cpu("fxpnet", epochs=1)
    inject(monkeypatch)
    assert_results_close(run_fits(None, "fxpnet", epochs=1), expected, "plain")
    device = request.getfixturevalue("fake_gpu")("float32")
    with pytest.raises((RuntimeError, FallbackWarning), match=message):
        run_fits(device, "fxpnet", epochs=1)
