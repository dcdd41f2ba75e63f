"""The input transforms of networks, which are fitted on the training subjects.

Gradient descent first fits the directions of highest variance, which in fMRI are common to all
subjects. Standardising lets it reach the small differences between subjects before overfitting.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_SHRINKAGE = 0.3  # of the covariance towards the identity


class Standardiser(nn.Module):
    """The base class, which is the identity, as in the papers."""

    def __init__(self, region_count: int) -> None:
        super().__init__()

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Estimate the transform from the training examples."""

    def forward(self, x: Tensor) -> Tensor:
        return x


class Whitening(Standardiser):
    """Multiplies examples x frames x regions by the inverse square root of a shrunk covariance."""

    matrix: Tensor

    def __init__(self, region_count: int) -> None:
        super().__init__(region_count)
        self.register_buffer("matrix", torch.eye(region_count))

    def fit(self, batches: Iterable[Tensor]) -> None:
        scatter = torch.zeros_like(self.matrix)
        for x in batches:
            frames = x.flatten(0, 1).float()
            scatter.addmm_(frames.T, frames)
        eigenvalues, eigenvectors = torch.linalg.eigh(scatter.cpu().double())
        eigenvalues = eigenvalues / eigenvalues.mean().clamp(min=1e-12)
        shrunk = (1 - _SHRINKAGE) * eigenvalues + _SHRINKAGE
        self.matrix.copy_(eigenvectors * shrunk.rsqrt() @ eigenvectors.T)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.matrix


class Centring(Standardiser):
    """Centres each edge of examples x regions x regions, and scales to a pooled variance of 1.

    The edges of a dead region are zero and stay zero, which imputes their mean.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, region_count: int) -> None:
        super().__init__(region_count)
        self.register_buffer("mean", torch.zeros(region_count, region_count))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, batches: Iterable[Tensor]) -> None:
        counts, sums, sums_of_squares = (torch.zeros_like(self.mean) for _ in range(3))
        for x in batches:
            counts += (x != 0).sum(0)
            sums += x.float().sum(0)
            sums_of_squares += x.float().square().sum(0)
        self.mean.copy_(sums / counts.clamp(min=1))
        variance = (sums_of_squares - sums * self.mean).sum() / counts.sum().clamp(min=1)
        self.scale.copy_(variance.clamp(min=1e-8).rsqrt())

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * self.scale * (x != 0)).to(x.dtype)
