"""FXP-Net's fuzzy prototype head in NumPy, for a fixed latent space.

`prototypes` has the same head in torch, with a function per equation, and a test asserts that the
two agree. This version avoids importing torch for a model that is fitted in a second.

`z` is the latent embedding, examples x latent.
"""

from dataclasses import dataclass, fields

import numpy as np
from scipy.special import expit, log_softmax, softmax

from boldlens.models.head_settings import HeadSettings


@dataclass(frozen=True)
class NumpyFuzzyHead:
    """The parameters of a `FuzzyHead`. Prototypes are ordered by class."""

    prototypes: np.ndarray  # prototypes x latent
    log_widths: np.ndarray  # per prototype
    raw_weights: np.ndarray  # per prototype
    weight: np.ndarray  # classes x latent, of the linear branch
    bias: np.ndarray  # per class

    def to_vector(self) -> np.ndarray:
        """Flatten and concatenate the parameters."""
        return np.concatenate([getattr(self, field.name).ravel() for field in fields(self)])

    def with_parameters(self, vector: np.ndarray) -> NumpyFuzzyHead:
        """Return a head of the same shapes, with the parameters that `to_vector` flattened."""
        shapes = [getattr(self, field.name).shape for field in fields(self)]
        offsets = np.cumsum([np.prod(shape) for shape in shapes])[:-1]
        parts = np.split(vector, offsets)
        arrays = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        return NumpyFuzzyHead(*arrays)

    def compute_memberships(self, z: np.ndarray) -> np.ndarray:
        """Compute the fuzzy memberships, examples x prototypes (FXP-Net, Eq. 4)."""
        return np.exp(-self._compute_squared_distances(z) / (2 * np.exp(2 * self.log_widths)))

    def compute_prototype_logits(self, z: np.ndarray, settings: HeadSettings) -> np.ndarray:
        """Sum the weighted memberships, to examples x classes (FXP-Net, Eq. 5, Eq. 6 and Eq. 7)."""
        evidence = np.logaddexp(0, self.raw_weights) * self.compute_memberships(z)
        return evidence.reshape(len(z), len(self.bias), -1).sum(2) / settings.temperature

    def compute_logits(self, z: np.ndarray, settings: HeadSettings) -> np.ndarray:
        """Mix the linear and the prototype logits (FXP-Net, Eq. 8 and Eq. 9)."""
        linear_logits = z @ self.weight.T + self.bias
        prototype_logits = self.compute_prototype_logits(z, settings)
        return linear_logits + settings.mixing * (prototype_logits - linear_logits)

    def compute_loss_and_gradient(
        self, z: np.ndarray, labels: np.ndarray, weights: np.ndarray, settings: HeadSettings
    ) -> tuple[float, np.ndarray]:
        """Compute the loss of `FuzzyHead.compute_fxpnet_loss`, and its analytic gradient.

        Parameters
        ----------
        z : examples x latent
        labels : array of int
            The class of each example.
        weights : per example
            Of the cross-entropy, with a mean of 1.

        Returns
        -------
        loss : float
        gradient : array
            In the order of `to_vector`.
        """
        example_count, prototype_count, class_count = len(z), len(self.prototypes), len(self.bias)
        rows = np.arange(example_count)
        prototype_classes = np.arange(prototype_count) * class_count // prototype_count

        distances = self._compute_squared_distances(z)
        precision = 0.5 * np.exp(-2 * self.log_widths)
        log_memberships = -distances * precision
        memberships = np.exp(log_memberships)
        log_probabilities = log_softmax(self.compute_logits(z, settings), 1)

        is_same_class = prototype_classes == labels[:, None]
        nearest_same = np.where(is_same_class, distances, np.inf).argmin(1)
        nearest_other = np.where(is_same_class, np.inf, distances).argmin(1)
        separation = np.exp(-distances[rows, nearest_other])

        norms = np.linalg.norm(self.prototypes, axis=1, keepdims=True).clip(1e-12)
        directions = self.prototypes / norms
        cosines = directions @ directions.T
        pair_count = prototype_count * (prototype_count - 1)

        normalised = softmax(log_memberships, 1)
        sparsity = np.square(normalised).sum(1, keepdims=True)

        loss = (
            -weights @ log_probabilities[rows, labels] / example_count
            + settings.clustering * distances[rows, nearest_same].mean()
            + settings.separation * separation.mean()
            + settings.diversity * (np.square(cosines).sum() - prototype_count) / pair_count
            - settings.sparsity * sparsity.mean()
        )

        # Backpropagation: each `d_x` is the gradient of the loss with respect to x.
        errors = np.exp(log_probabilities) - np.eye(class_count)[labels]
        d_logits = errors * weights[:, None] / example_count
        # With respect to softplus(raw_weights), for each example.
        d_prototype_weights = (
            d_logits[:, prototype_classes] * memberships * settings.mixing / settings.temperature
        )
        d_log_memberships = d_prototype_weights * np.logaddexp(0, self.raw_weights)
        d_log_memberships -= (
            2 * settings.sparsity * normalised * (normalised - sparsity) / example_count
        )
        d_distances = -d_log_memberships * precision
        d_distances[rows, nearest_same] += settings.clustering / example_count
        d_distances[rows, nearest_other] -= settings.separation * separation / example_count
        d_directions = 4 * settings.diversity * cosines @ directions / pair_count
        d_directions -= directions * (d_directions * directions).sum(1, keepdims=True)
        d_prototypes = 2 * (d_distances.sum(0)[:, None] * self.prototypes - d_distances.T @ z)
        gradient = NumpyFuzzyHead(
            prototypes=d_prototypes + d_directions / norms,
            log_widths=-2 * (d_log_memberships * log_memberships).sum(0),
            raw_weights=d_prototype_weights.sum(0) * expit(self.raw_weights),
            weight=(1 - settings.mixing) * d_logits.T @ z,
            bias=(1 - settings.mixing) * d_logits.sum(0),
        )
        return float(loss), gradient.to_vector()

    def _compute_squared_distances(self, z: np.ndarray) -> np.ndarray:
        squared_norms = np.square(z).sum(1)[:, None] + np.square(self.prototypes).sum(1)
        return squared_norms - 2 * z @ self.prototypes.T
