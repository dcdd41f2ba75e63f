import numpy as np
import pytest
import torch
from torch.nn import functional

from boldlens.models import MODELS, fourier
from boldlens.models.layers import TimeConv, as_image
from boldlens.models.standardisers import Centring, Whitening
from boldlens.training.adam import Adam
from boldlens.training.fitted_model import resolve_model_settings
from tests.builders import make_settings
from tests.fitting import (
    NETWORKS,
    make_cross_validation,
    make_fit,
    make_fitter,
    simulate_planted_series,
)
from tests.models.factories import build_batch, build_network

requires_onednn = pytest.mark.skipif(not fourier._has_onednn(), reason="requires an x86 processor")


@requires_onednn
@pytest.mark.parametrize(
    ("kernel_size", "padding", "frame_count"),
    [(7, 3, 64), (7, 0, 61), (8, 4, 51), (5, 2, 60), (5, 0, 49)],
)
def test_fourier_convolution_and_gradients_match_conv2d(kernel_size, padding, frame_count):
    layer = TimeConv(130, 128, kernel_size, padding)
    x = torch.randn(64, frame_count, 130, requires_grad=True)
    assert fourier.is_faster_than_direct(x, layer.weight[:, :, 0])
    fourier_output = layer(as_image(x))
    direct_output = functional.conv2d(as_image(x), layer.weight, layer.bias, padding=(0, padding))
    output_gradient = torch.randn(direct_output.shape)

    def append_gradients(output):
        return [output, *torch.autograd.grad(output, [x, *layer.parameters()], output_gradient)]

    pairs = zip(append_gradients(fourier_output), append_gradients(direct_output), strict=True)
    for actual, expected in pairs:
        assert (actual - expected).abs().max() < 1e-4 * expected.std()


def test_whitening_is_inverse_square_root_of_shrunk_covariance():
    x = torch.randn(6, 50, 4) @ torch.randn(4, 4)
    whitening = Whitening(4)
    whitening.fit(x.split(4))
    covariance = x.flatten(0, 1).T @ x.flatten(0, 1)
    shrunk = 0.7 * covariance / covariance.diagonal().mean() + 0.3 * torch.eye(4)
    assert torch.allclose(whitening(whitening(shrunk).T), torch.eye(4), atol=1e-4)


def test_centring_excludes_dead_regions():
    x = 0.5 + 0.1 * torch.randn(40, 3, 3)
    x[:10, 0] = x[:10, :, 0] = 0
    centring = Centring(3)
    centring.fit(x.split(16))
    centred = centring(x)
    assert not centred[:10, 0].any()
    assert centred.sum(0).abs().max() < 1e-3
    assert centred[x != 0].square().mean().item() == pytest.approx(1, rel=1e-3)


def test_inner_rate_scales_learning_rate_of_inner_layers():
    model = build_network("fxpnet", 3, inner_rate=0.1, learning_rate=0.01)
    layers = model.backbone[0], model.backbone[3], model.bottleneck[1]
    initial_weights = [layer.weight.clone() for layer in layers]
    optimiser = Adam(model.list_phases()[0], model.settings)
    optimiser.start_epoch(0)
    optimiser.run_step(model.loss(build_batch(torch.randn(4, 64, 3), [0, 1, 0, 1])))
    steps = [
        (layer.weight - initial).abs().max().item()
        for layer, initial in zip(layers, initial_weights, strict=True)
    ]
    assert steps == pytest.approx([0.01, 0.001, 0.001], rel=0.01)  # Adam's first step is its rate


@pytest.mark.parametrize("name", NETWORKS)
def test_published_recipe_excludes_tuned_settings(name):
    published = resolve_model_settings(MODELS[name], make_settings(recipes="published"))
    assert (
        published
        == MODELS[name].load_class().Settings()
        != resolve_model_settings(MODELS[name], make_settings())
    )
    assert (published.standardise, published.restore_best) == (False, True)
    assert (published.inner_rate, published.least_steps) == (1, None)


def test_minimum_step_count_raises_epochs_unless_study_sets_epochs():
    series, labels = simulate_planted_series(subjects=40, frames=64)
    fit = make_fit("mean_mlp", settings={"least_steps": 60, "batch_size": 9})

    def count_epochs_and_steps(**training):
        engine = make_fitter("mean_mlp", series, make_cross_validation(labels, training=training))
        steps_per_epoch = np.ceil(len(engine.cv.split_subjects(fit).training) / 9)
        return len(engine.run([fit])[0].trained.losses), steps_per_epoch

    assert count_epochs_and_steps() == (30, 2)
    assert count_epochs_and_steps(epochs=3) == (3, 2)


@pytest.mark.parametrize("name", ["fxpnet", "convnet", "cnn"])
def test_spatial_initialisation_gives_first_filters_of_rank_one(name):
    def compute_ranks(**settings):
        layers = build_network(name, 6, **settings).modules()
        first_layer = next(layer for layer in layers if isinstance(layer, TimeConv))
        return set(torch.linalg.matrix_rank(first_layer.weight[:, :, 0]).tolist())

    assert compute_ranks(start_as_spatial=True) == {1}
    assert min(compute_ranks(start_as_spatial=False)) > 1
