"""FGVis (Wagner et al. 2019): the minimal deletion of edges that changes a subject's class."""

from collections.abc import Iterator
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from boldlens.explain.subjects import ExplainedSubjects

_STEP_SIZE = 0.1
_MAX_STEP_COUNT = 500
_DELETION_COST = 0.1  # the loss of deleting all edges; changing the class lowers the loss by 1


def score_by_fgvis(subjects: ExplainedSubjects) -> Tensor:
    """Score each region by the mean deletion of its edges in the sampled subjects."""
    masks = [optimise_deletion_masks(subjects, x) for x in subjects.sample.x.split(16)]
    return subjects.average_region_magnitudes(1 - torch.cat(masks))


def optimise_deletion_masks(subjects: ExplainedSubjects, x: Tensor) -> Tensor:
    """Find symmetric masks in [0, 1], shaped as `x`, by normalised gradient descent.

    An example's mask is no longer updated once its predicted class has changed.
    """
    masks = torch.ones_like(x)
    gradient_filter = GradientFilter()
    with ExitStack() as hooks:
        for layer in subjects.model.modules():
            if isinstance(layer, nn.LeakyReLU):
                hooks.enter_context(layer.register_forward_hook(gradient_filter))
        original_scores = subjects.score_inputs(x)
        for _ in range(_MAX_STEP_COUNT):
            gradient_filter.start_masked_pass()
            # The log-odds decrease with the class's probability, and unlike it do not saturate.
            relative_scores = subjects.score_inputs(x * masks.requires_grad_()) / original_scores
            is_unchanged = (relative_scores > 0)[:, None, None]
            if not is_unchanged.any():
                break
            loss = relative_scores.sum() + _DELETION_COST * (1 - masks).mean((1, 2)).sum()
            (gradient,) = torch.autograd.grad(loss, masks)
            gradient = gradient + gradient.mT
            max_gradient = gradient.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
            step = _STEP_SIZE * gradient / max_gradient
            masks = (masks.detach() - step * is_unchanged).clamp(0, 1)
    return masks.detach()


class GradientFilter:
    """A forward hook that blocks the gradient of units outside [0, their original activation].

    That prevents a mask from creating adversarial evidence. The first forward pass records the
    original activations.
    """

    def __init__(self) -> None:
        self._originals: list[Tensor] = []
        self._remaining: Iterator[Tensor] | None = None

    def start_masked_pass(self) -> None:
        """Rewind to the first recorded activation. Call this before each pass of masked input."""
        self._remaining = iter(self._originals)

    def __call__(self, _layer: nn.Module, _inputs: object, activations: Tensor) -> Tensor:
        if self._remaining is None:
            self._originals.append(activations.detach())
            return activations
        original = next(self._remaining)
        is_in_range = (activations >= original.clamp(max=0)) & (
            activations <= original.clamp(min=0)
        )
        return torch.where(is_in_range, activations, activations.detach())
