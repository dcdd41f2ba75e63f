import pytest
import torch
from torch import nn

from benchmarks.reference_models import PlainClcem, copy_weights
from boldlens.models.clcem import EXTRACTORS, SymmetricNoise, compute_concept_loss
from boldlens.training.adam import Adam
from tests.models.factories import build_batch, build_network


def draw_symmetric_matrices(count=6, region_count=14):
    x = torch.randn(count, region_count, region_count, generator=torch.Generator().manual_seed(0))
    return x + x.mT


@pytest.fixture
def model_and_reference():
    """CLCEM, and a literal implementation of the paper with the same weights."""
    model, reference = build_network("clcem", 14), PlainClcem(14)
    copy_weights(
        nn.ModuleList([model.encoder, model.head]),
        nn.ModuleList([reference.encoder, reference.head]),
    )
    with torch.no_grad():
        # `ImageEncoder` flattens the feature maps in channels-last order.
        channels_first_weight = model.encoder.linear.weight.view(256, 4, 16).mT.flatten(1)
        reference.encoder[-2].weight.copy_(channels_first_weight)
        for region, (first, _, second) in enumerate(reference.estimators):
            first.weight.copy_(model.estimators.first[region].T)
            first.bias.copy_(model.estimators.first_bias[region, 0])
            second.weight.copy_(model.estimators.second[region].T)
            second.bias.copy_(model.estimators.second_bias[region, 0])
    return model, reference


def test_batched_estimator_errors_match_loop_over_regions(model_and_reference):
    model, reference = model_and_reference
    x = draw_symmetric_matrices()
    features = model.encoder(x)
    is_valid = torch.tensor([1.0] * 5 + [0])
    actual = model.estimators.compute_errors(x, features, is_valid)
    assert torch.allclose(actual, reference.compute_errors(x[:5], features[:5]), atol=1e-5)


def test_loss_and_gradient_match_reference_implementation(model_and_reference):
    model, reference = model_and_reference
    batch = build_batch(draw_symmetric_matrices(), [0, 1, 1, 0, 1, 0])
    actual = model.loss(batch)
    expected = reference.loss(batch.x, batch.label, torch.ones(2))
    (actual + expected).backward()
    assert actual.item() == pytest.approx(expected.item(), rel=1e-5)
    assert torch.allclose(
        model.encoder.maps[0].weight.grad, reference.encoder[0].weight.grad, atol=1e-5
    )


def test_concept_and_estimator_losses_match_manual_calculation():
    errors = torch.tensor([[1.0, 6], [4, 3], [2, 3]])
    assert compute_concept_loss(errors).item() == (1 / 2 + 3 / 3) / 2
    model = build_network("clcem", 14, features=2, noise=0)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    with torch.no_grad():
        model.encoder.linear.bias.copy_(torch.tensor([1.0, 3]))
        model.estimators.second_bias[:7] = 1
    expected = ((0 + 4) / 2 + (1 + 9) / 2) / 2  # half of the estimators predict 1, and half 0
    batch = build_batch(draw_symmetric_matrices(), [0] * 6)
    assert model.compute_estimator_loss(batch).item() == pytest.approx(expected)


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_contributions_and_bias_sum_to_logits(extractor):
    model = build_network("clcem", 14, extractor=extractor).eval()
    x = draw_symmetric_matrices()
    contributions = model.aggregate_concepts(x, torch.arange(256) % 13)
    assert torch.allclose(contributions.sum(1) + model.head.bias, model(x), atol=1e-5)
    assert not contributions[:, 13].any()


def test_each_phase_updates_only_its_parameters():
    model = build_network("clcem", 14)
    batch = build_batch(draw_symmetric_matrices(), [0, 1] * 3)
    assert [phase.pass_count for phase in model.list_phases()] == [2, 1]
    for phase, expected in zip(
        model.list_phases(), ({"estimators"}, {"encoder", "head"}), strict=True
    ):
        before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        optimiser = Adam(phase, model.settings)
        optimiser.start_epoch(0)
        optimiser.run_step(phase.loss(batch))
        updated_modules = {
            name.split(".")[0]
            for name, tensor in model.state_dict().items()
            if not tensor.equal(before[name])
        }
        assert updated_modules == expected


def test_noise_is_symmetric_with_requested_sd():
    noise = SymmetricNoise()(torch.zeros(200, 14, 14), 8)
    assert noise.equal(noise.mT)
    assert noise[:, ~torch.eye(14, dtype=torch.bool)].std().item() == pytest.approx(8, rel=0.03)
