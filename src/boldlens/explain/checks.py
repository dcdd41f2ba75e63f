"""The deletion and randomisation checks of a network's explanation."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import torch

from boldlens.explain.attribution import compute_gradient_x_input
from boldlens.explain.deletions import check_explanation
from boldlens.explain.subjects import ExplainedSubjects
from boldlens.models.base import NeuralNetwork, compute_decision_scores


def check_network_explanation(
    training: ExplainedSubjects, held_out: ExplainedSubjects
) -> pd.DataFrame:
    """Run `check_explanation` on `held_out`, with the top regions of the `training` subjects."""
    rng = np.random.default_rng(training.seed)
    evidence = _sum_magnitudes(training, [training.model, _shuffle_weights(training.model, rng)])
    score_masked = partial(_score_masked, held_out)
    return check_explanation(
        evidence, score_masked, held_out.examples["subject"], held_out.outcome, rng
    )


def _shuffle_weights(model: NeuralNetwork, rng: np.random.Generator) -> NeuralNetwork:
    """Return a copy with the values of each tensor permuted, which preserves their scale."""
    shuffled = copy.deepcopy(model)
    for tensor in shuffled.state_dict().values():
        order = torch.from_numpy(rng.permutation(tensor.numel())).to(tensor.device)
        tensor.copy_(tensor.flatten()[order].view(tensor.shape))
    return shuffled


def _sum_magnitudes(subjects: ExplainedSubjects, models: list[NeuralNetwork]) -> np.ndarray:
    totals = np.zeros((len(models), subjects.region_count))
    for batch in subjects.iter_batches():
        for total, model in zip(totals, models, strict=True):
            attribution = compute_gradient_x_input(
                model,
                batch.x,
                batch.mask,
                subjects.holds_matrices,
                subjects.device,
                include_prototypes=False,
            )
            total += attribution.magnitude.sum(0).cpu().numpy()
    return totals


@torch.no_grad()
def _score_masked(subjects: ExplainedSubjects, region_masks: np.ndarray) -> np.ndarray:
    device_masks = torch.from_numpy(region_masks).to(subjects.device.torch)
    batch_scores = []
    for batch in subjects.iter_batches():
        zero = batch.x.new_zeros(())
        inputs = (subjects.mask_regions(batch.x, mask[None], zero) for mask in device_masks)
        with subjects.device.autocast():
            outputs = (subjects.model(x, batch.mask) for x in inputs)
            batch_scores.append(
                torch.stack([compute_decision_scores(output) for output in outputs])
            )
    return torch.cat(batch_scores, 1).double().cpu().numpy()
