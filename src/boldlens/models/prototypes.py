"""FXP-Net's fuzzy prototype head and its loss (Pakravan, section 2.2.2).

`z` is the latent embedding, examples x latent. Prototypes are ordered by class.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from boldlens.models.base import (
    Batch,
    NeuralNetwork,
    compute_decision_scores,
    compute_supervised_loss,
    encode_one_hot,
)
from boldlens.models.head_settings import HeadSettings
from boldlens.models.layers import disable_autocast


class FuzzyHead(nn.Module):
    """Computes logits from `z`, by a mixture of Gaussian prototype memberships and a linear layer.

    Attributes
    ----------
    prototypes : prototypes x latent
    log_widths : per prototype
        The logarithm of the paper's sigma.
    raw_weights : per prototype
        The paper's alpha, whose softplus weights the prototype's membership.
    """

    def __init__(self, settings: HeadSettings, class_count: int = 2) -> None:
        super().__init__()
        self.settings = settings
        self.class_count = class_count
        prototype_count = class_count * settings.prototypes_per_class
        log_width = math.log(settings.initial_width)
        self.prototypes = nn.Parameter(0.1 * torch.randn(prototype_count, settings.latent))
        self.log_widths = nn.Parameter(torch.full((prototype_count,), log_width))
        self.raw_weights = nn.Parameter(torch.zeros(prototype_count))
        self.linear = nn.Linear(settings.latent, class_count)

    def compute_squared_distances(self, z: Tensor) -> Tensor:
        """Compute the squared Euclidean distances, examples x prototypes."""
        return (z[:, None] - self.prototypes).square().sum(2)

    def compute_log_memberships(self, squared_distances: Tensor) -> Tensor:
        """Compute the logarithm of FXP-Net, Eq. 4, which does not underflow at large distances."""
        return -squared_distances / (2 * (2 * self.log_widths).exp())

    def compute_memberships(self, z: Tensor) -> Tensor:
        """Compute the fuzzy memberships, examples x prototypes (FXP-Net, Eq. 4)."""
        return self.compute_log_memberships(self.compute_squared_distances(z)).exp()

    def compute_prototype_logits(self, memberships: Tensor) -> Tensor:
        """Sum the weighted memberships, to examples x classes (FXP-Net, Eq. 5, Eq. 6 and Eq. 7)."""
        evidence = functional.softplus(self.raw_weights) * memberships
        return evidence.unflatten(1, (self.class_count, -1)).sum(2) / self.settings.temperature

    def compute_logits(self, z: Tensor, memberships: Tensor) -> Tensor:
        """Mix the linear and the prototype logits (FXP-Net, Eq. 8 and Eq. 9)."""
        with disable_autocast(z):
            linear_logits = self.linear(z)
            prototype_logits = self.compute_prototype_logits(memberships)
            return linear_logits.lerp(prototype_logits, self.settings.mixing)

    def forward(self, z: Tensor) -> Tensor:
        return self.compute_logits(z, self.compute_memberships(z))

    def compute_fxpnet_loss(self, z: Tensor, batch: Batch) -> Tensor:
        """Compute FXP-Net's loss (FXP-Net, Eq. 10): the cross-entropy and four regularisers."""
        settings = self.settings
        squared_distances = self.compute_squared_distances(z)
        log_memberships = self.compute_log_memberships(squared_distances)
        same_class, other_class = compute_nearest_distances(
            squared_distances, batch.label, self.class_count
        )
        return (
            compute_supervised_loss(self.compute_logits(z, log_memberships.exp()), batch)
            + settings.clustering * compute_clustering_loss(same_class, batch)
            + settings.separation * compute_separation_loss(other_class, batch)
            + settings.diversity * compute_diversity_loss(self.prototypes)
            # Subtracted, since this term is largest if one prototype has all the membership.
            - settings.sparsity * compute_sparsity_loss(log_memberships, batch)
        )


class PrototypeNetwork(NeuralNetwork):
    """The base class of a network with any encoder, followed by a `FuzzyHead`."""

    head: FuzzyHead

    def encode_latent(self, x: Tensor) -> Tensor:
        """Encode the input as examples x latent."""
        raise NotImplementedError

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.head(self.encode_latent(x))

    def compute_attribution_targets(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Compute the decision scores (FXP-Net, Eq. 20), then the memberships (for Eq. 19)."""
        z = self.encode_latent(x)
        memberships = self.head.compute_memberships(z)
        return torch.column_stack(
            [compute_decision_scores(self.head.compute_logits(z, memberships)), memberships]
        )


def compute_nearest_distances(
    squared_distances: Tensor, labels: Tensor, class_count: int
) -> tuple[Tensor, Tensor]:
    """Reduce examples x prototypes to the squared distances to the nearest prototypes.

    Returns
    -------
    same_class, other_class : per example
        To the nearest prototype of the example's class, and to the nearest of any other class.
    """
    nearest = squared_distances.unflatten(1, (class_count, -1)).amin(2)
    is_same_class = encode_one_hot(labels, class_count)
    return (nearest * is_same_class).sum(1), nearest.masked_fill(is_same_class, torch.inf).amin(1)


def compute_clustering_loss(same_class_distances: Tensor, batch: Batch) -> Tensor:
    """Average the squared distance to the nearest same-class prototype (FXP-Net, Eq. 12)."""
    return batch.average_examples(same_class_distances)


def compute_separation_loss(other_class_distances: Tensor, batch: Batch) -> Tensor:
    """Average exp(-squared distance) to the nearest other-class prototype (FXP-Net, Eq. 13)."""
    return batch.average_examples((-other_class_distances).exp())


def compute_diversity_loss(prototypes: Tensor) -> Tensor:
    """Average the squared cosine similarity of distinct prototypes (FXP-Net, Eq. 14)."""
    count = len(prototypes)
    directions = functional.normalize(prototypes, dim=1)
    with disable_autocast(prototypes):
        return ((directions @ directions.T).square().sum() - count) / (count * (count - 1))


def compute_sparsity_loss(log_memberships: Tensor, batch: Batch) -> Tensor:
    """Average the sum of the squared normalised memberships (FXP-Net, Eq. 15 and Eq. 16)."""
    normalised_memberships = log_memberships.softmax(1)
    return batch.average_examples(normalised_memberships.square().sum(1))
