"""Convert a connectivity model to a linear network on matrices, which the explainers accept."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from boldlens.explain.linear import Contributions
from boldlens.models.base import NeuralNetwork, TrainingSettings
from boldlens.training.dataset import Dataset, build_matrix_dataset
from boldlens.training.fitted_model import FittedModel


class _LinearNetwork(NeuralNetwork):
    weights: Tensor

    def __init__(self, weights: np.ndarray) -> None:
        super().__init__(len(weights), TrainingSettings(), output_count=1)
        self.register_buffer("weights", torch.from_numpy(weights))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return (x * self.weights).sum((1, 2))[:, None]


def convert_to_linear_network(contributions: Contributions) -> tuple[FittedModel, Dataset]:
    """Return a linear network and its input, whose score equals the model's up to a constant.

    The features become symmetric matrices. A region's local measures become its diagonal entry,
    which is their projection on their slopes.
    """
    fitted, features = contributions.fitted, contributions.x
    slopes = contributions.slopes[:, 0]
    is_edge = contributions.region_pairs[0] != contributions.region_pairs[1]
    first, second = (regions[is_edge] for regions in contributions.region_pairs)
    local_incidence = contributions.incidence[np.flatnonzero(~is_edge)]
    local_slopes = local_incidence.multiply(slopes[~is_edge, None]).toarray()
    local_norms = np.linalg.norm(local_slopes, axis=0)

    diagonal = np.arange(fitted.region_count)
    matrices = np.zeros((len(features), fitted.region_count, fitted.region_count), np.float32)
    matrices[:, first, second] = matrices[:, second, first] = features[:, is_edge]
    matrices[:, diagonal, diagonal] = features[:, ~is_edge] @ local_slopes / local_norms.clip(1e-30)
    weights = np.diag(local_norms)
    weights[first, second] = weights[second, first] = slopes[is_edge] / 2

    runs = contributions.subjects.to_frame("subject").assign(run=fitted.fit.run)
    data = build_matrix_dataset(matrices.reshape(len(matrices), -1), runs)
    return replace(fitted, model=_LinearNetwork(weights)), data
