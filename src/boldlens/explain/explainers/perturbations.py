"""Explainers that perturb regions and measure the change of the output."""

import torch
from captum._utils.models.linear_model import SkLearnRidge
from captum.attr import Lime
from torch import Tensor

from boldlens.explain.subjects import ExplainedSubjects

_LIME_SAMPLES_PER_REGION = 4
_LIME_MASKING_PROBABILITY = 0.2  # LIME is local, so most of a subject's regions stay unmasked
_DONOR_COUNT = 3


@torch.no_grad()
def score_by_lime(subjects: ExplainedSubjects) -> Tensor:
    """Score each region by its mean absolute slope in LIME's surrogate (Ribeiro et al. 2016).

    The surrogate is a ridge regression per sampled subject, on random masks of the regions.
    """

    def score_masked(region_masks: Tensor, x: Tensor, frame_mask: Tensor | None) -> Tensor:
        masked = subjects.mask_regions(x[:1], region_masks, subjects.baseline)
        return subjects.score_inputs(masked, frame_mask)

    def draw_mask(region_mask: Tensor, **_: object) -> Tensor:
        is_retained = torch.rand(region_mask.shape) > _LIME_MASKING_PROBABILITY
        return is_retained.long().to(region_mask.device)

    sample = subjects.sample
    lime = Lime(score_masked, SkLearnRidge(), perturb_func=draw_mask)
    full_mask = torch.ones(1, subjects.region_count, device=sample.x.device)
    slopes = []
    for index, x in enumerate(sample.x):
        frame_mask = None if sample.mask is None else sample.mask[index, None]
        subject_slopes = lime.attribute(
            full_mask,
            additional_forward_args=(x[None], frame_mask),
            n_samples=_LIME_SAMPLES_PER_REGION * subjects.region_count,
            perturbations_per_eval=128,
        )
        slopes.append(subject_slopes)
    return torch.cat(slopes).abs().mean(0)


@torch.no_grad()
def score_by_causal_concepts(subjects: ExplainedSubjects) -> Tensor:
    """Score each region by its causal effect on the output.

    The intervention replaces a subject's region by another subject's. The effect is the mean
    absolute change of the probability, or of the predicted value. This follows the idea of CMIC,
    and is not its authors' method.
    """
    x, mask = subjects.sample.x, subjects.sample.mask

    def predict_outcome(inputs: Tensor) -> Tensor:
        scores = subjects.score_inputs(inputs, mask)
        return scores.sigmoid() if subjects.outcome.classes else scores

    original = predict_outcome(x)
    region_masks = 1 - torch.eye(subjects.region_count, device=x.device)
    effects = torch.zeros(subjects.region_count, device=x.device)
    for shift in range(1, _DONOR_COUNT + 1):  # the sample is in random order
        donors = x.roll(shift, 0) if mask is None else x.roll(shift, 0) * mask[..., None]
        for region, region_mask in enumerate(region_masks):
            perturbed = predict_outcome(subjects.mask_regions(x, region_mask[None], donors))
            effects[region] += (perturbed - original).abs().mean() / _DONOR_COUNT
    return effects
