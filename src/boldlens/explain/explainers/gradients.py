"""Gradient-based explainers."""

import torch
from captum.attr import IntegratedGradients, LayerGradCam
from torch import Tensor, nn
from torch.nn import functional

from boldlens.explain.held_out import iter_attributions
from boldlens.explain.subjects import ExplainedSubjects

_INTEGRATION_STEP_COUNT = 32


def score_by_gradient_x_input(subjects: ExplainedSubjects) -> Tensor:
    """Score each region by the mean magnitude of the decision's gradient times input."""
    attributions = iter_attributions(subjects, include_prototypes=False)
    return torch.cat([attribution.magnitude for attribution in attributions]).mean(0)


def score_by_integrated_gradients(subjects: ExplainedSubjects) -> Tensor:
    """Score each region by integrated gradients from the baseline (Sundararajan et al. 2017)."""
    sample = subjects.sample
    values = IntegratedGradients(subjects.score_inputs).attribute(
        sample.x,
        subjects.baseline[None],
        additional_forward_args=sample.mask,
        n_steps=_INTEGRATION_STEP_COUNT,
        internal_batch_size=len(sample.x),
    )
    return subjects.average_region_magnitudes(values)


def score_by_grad_cam(subjects: ExplainedSubjects) -> Tensor:
    """Score each region by Grad-CAM (Selvaraju et al. 2017).

    The predicted class's heatmap at the last convolution is upsampled to the size of the matrix.
    """
    convolutions = [layer for layer in subjects.model.modules() if isinstance(layer, nn.Conv2d)]
    grad_cam = LayerGradCam(subjects.model, convolutions[-1])
    example_scores = []
    for batch in subjects.iter_batches():
        for x in batch.x[:, None].clone():  # singly, since the model may split a batch into chunks
            predicted = int(subjects.model(x).argmax())
            heatmap = grad_cam.attribute(x.requires_grad_(), predicted, relu_attributions=True)
            upsampled = functional.interpolate(heatmap.detach(), x.shape[1:], mode="bilinear")[0]
            example_scores.append(subjects.average_region_magnitudes(upsampled))
    return torch.stack(example_scores).mean(0)
