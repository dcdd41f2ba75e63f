"""The NumPy head and its analytic gradient, against the torch head and autograd."""

import numpy as np
import pytest
import torch

from boldlens.models.base import Batch
from boldlens.models.fuzzy import NumpyFuzzyHead
from boldlens.models.head_settings import HeadSettings
from boldlens.models.prototypes import FuzzyHead
from tests.builders import draw_noise


@pytest.mark.parametrize("class_count", [2, 3])
def test_numpy_loss_and_gradient_match_autograd(class_count):
    loss_weights = dict.fromkeys(("clustering", "separation", "diversity", "sparsity"), 0.3)
    settings = HeadSettings(latent=3, prototypes_per_class=2, **loss_weights)
    torch_head = FuzzyHead(settings, class_count).double()
    parameters = [
        torch_head.prototypes,
        torch_head.log_widths,
        torch_head.raw_weights,
        torch_head.linear.weight,
        torch_head.linear.bias,
    ]
    for seed, parameter in enumerate(parameters):
        parameter.data = torch.tensor(0.5 * draw_noise(*parameter.shape, seed=seed))
    z = draw_noise(12, 3, seed=9)
    labels = np.arange(12) % class_count
    weights = np.linspace(0.5, 1.5, 12)
    batch = Batch(None, None, torch.tensor(labels), torch.ones(12), torch.tensor(weights))
    expected_loss = torch_head.compute_fxpnet_loss(torch.tensor(z), batch)
    expected_loss.backward()
    expected_gradient = np.concatenate([parameter.grad.ravel() for parameter in parameters])

    numpy_head = NumpyFuzzyHead(*(parameter.detach().numpy() for parameter in parameters))
    loss, gradient = numpy_head.compute_loss_and_gradient(z, labels, weights, settings)
    assert loss == pytest.approx(expected_loss.item())
    assert gradient == pytest.approx(expected_gradient)
