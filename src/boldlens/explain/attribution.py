"""Gradient x input for a network's decision and for its prototypes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from boldlens.models.base import NeuralNetwork
from boldlens.training.device import Device


@dataclass(frozen=True)
class Attribution:
    """Gradient x input of a batch, averaged over frames. A magnitude averages absolute values."""

    scores: Tensor  # examples x scores
    signed: Tensor  # examples x scores x regions
    magnitude: Tensor  # examples x regions, summed over the scores
    memberships: Tensor  # examples x prototypes
    prototype_magnitude: Tensor  # examples x attributed prototypes x regions


def compute_gradient_x_input(
    model: NeuralNetwork,
    x: Tensor,
    mask: Tensor | None,
    holds_matrices: bool,
    device: Device,
    include_prototypes: bool = True,
) -> Attribution:
    """Attribute the decision (FXP-Net, Eq. 21) and each prototype's membership (FXP-Net, Eq. 19).

    Parameters
    ----------
    model
        In evaluation mode, in which the examples of a batch are independent.
    x : examples x frames x regions, or examples x regions x regions if `holds_matrices`
    mask : examples x frames, or None
        False for padding.
    include_prototypes : bool
        If false, attribute only the decision scores. Each prototype costs a backward pass.
    """
    x = x.detach().requires_grad_()
    score_count = model.output_count if model.output_count > 2 else 1  # two logits yield one score
    with device.autocast():
        targets = model.compute_attribution_targets(x, mask)
    signed_sums, magnitude_sums = [], []
    for index in range(targets.shape[1] if include_prototypes else score_count):
        (product,) = torch.autograd.grad(targets[:, index].sum(), x, retain_graph=True)
        product.mul_(x.detach())
        if holds_matrices:
            product = product + product.mT  # each edge occurs twice in a matrix
        if index < score_count:
            signed_sums.append(product.sum(1))
        magnitude_sums.append(product.abs_().sum(1))
    frame_counts = x.shape[1] if mask is None else mask.sum(1)[:, None, None]
    magnitudes = torch.stack(magnitude_sums, 1).float() / frame_counts
    targets = targets.detach()
    return Attribution(
        scores=targets[:, :score_count],
        signed=torch.stack(signed_sums, 1).float() / frame_counts,
        magnitude=magnitudes[:, :score_count].sum(1),
        memberships=targets[:, score_count:],
        prototype_magnitude=magnitudes[:, score_count:],
    )
