import math

import numpy as np
import pytest
import torch

from benchmarks.reference_models import PlainFxpNet, copy_weights
from boldlens.models import MODELS, prototypes
from boldlens.models.base import NeuralNetwork, compute_supervised_loss
from boldlens.models.layers import Dropout
from tests.models.factories import build_batch, build_network


@pytest.mark.parametrize(("name", "count"), [("fxpnet", 902_274), ("convnet", 1_557_506)])
def test_parameter_count_on_brainnetome(name, count):
    assert sum(parameter.numel() for parameter in build_network(name, 246).parameters()) == count


@pytest.mark.parametrize("name", ["fxpnet", "convnet"])
def test_declared_minimum_window_length_is_exact(name):
    model = build_network(name, 3).eval()
    frame_count = MODELS[name].load_class().min_frames
    assert model(torch.randn(2, frame_count, 3)).shape == (2, 2)
    with pytest.raises(RuntimeError):
        model(torch.randn(2, frame_count - 1, 3))


def test_logits_and_loss_terms_match_manual_calculation():
    head = build_network("fxpnet", 3, latent=2, prototypes_per_class=1, temperature=2).head
    with torch.no_grad():
        head.prototypes.copy_(torch.tensor([[1.0, 0], [1, 1]]))
        head.log_widths.copy_(torch.tensor([1.0, 2]).log())
        head.linear.weight.zero_()
        head.linear.bias.copy_(torch.tensor([1.0, -1]))
    z = torch.tensor([[0.0, 0], [9, 9]])
    batch = build_batch(None, [1, 0], is_valid=[1.0, 0])
    distances = head.compute_squared_distances(z)  # 1 and 2 for the valid example
    log_memberships = head.compute_log_memberships(distances)
    logits = head.compute_logits(z, log_memberships.exp())
    same_class, other_class = prototypes.compute_nearest_distances(distances, batch.label, 2)
    actual = [
        *logits[0],
        compute_supervised_loss(logits, batch),
        prototypes.compute_clustering_loss(same_class, batch),
        prototypes.compute_separation_loss(other_class, batch),
        prototypes.compute_diversity_loss(head.prototypes),
        prototypes.compute_sparsity_loss(log_memberships, batch),
    ]

    near, far = math.exp(-1 / 2), math.exp(-2 / 8)  # the memberships
    expected_logits = [0.7 * math.log(2) * near / 2 + 0.3, 0.7 * math.log(2) * far / 2 - 0.3]
    cross_entropy = np.logaddexp(*expected_logits) - expected_logits[1]
    sparsity = (near**2 + far**2) / (near + far) ** 2
    expected = [*expected_logits, cross_entropy, 2, math.exp(-1), 0.5, sparsity]
    assert [value.item() for value in actual] == pytest.approx(expected, rel=1e-5)


def test_total_loss_matches_reference_implementation():
    model, reference = build_network("fxpnet", 7, dropout=0), PlainFxpNet(7, dropout=0)
    copy_weights(model, reference)
    batch = build_batch(torch.randn(6, 80, 7), [0, 1, 1, 0, 1, 1])
    expected = reference.loss(batch.x.transpose(1, 2), batch.label, torch.ones(2))
    assert model.loss(batch).item() == pytest.approx(expected.item(), rel=1e-5)


def test_gradients_are_finite_far_from_every_prototype():
    model = build_network("fxpnet", 3)
    torch.nn.init.constant_(model.head.prototypes, 50)
    model.loss(build_batch(torch.randn(2, 64, 3), [0, 1])).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_dropout_zeroes_its_rate_and_preserves_the_mean():
    dropped = Dropout(0.2)(torch.ones(1001, 201))
    assert (dropped == 0).float().mean().item() == pytest.approx(0.2, abs=0.005)
    assert dropped.mean().item() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("name", MODELS)
def test_is_network_tag_matches_model_class(name):
    assert issubclass(MODELS[name].load_class(), NeuralNetwork) == MODELS[name].is_network
