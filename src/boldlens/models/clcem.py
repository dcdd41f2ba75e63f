"""CLCEM: a classifier whose features are each bound to one region, which is their concept.

Source: Liu, Wang and Ji, "Concept-level causal explanation method for brain function network
classification". `x` is examples x regions x regions.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from boldlens.models.base import Batch, Phase, compute_supervised_loss
from boldlens.models.connectome_cnn import ConnectomeCnn, ConnectomeSettings, ImageEncoder
from boldlens.models.gat import GatSettings, GraphEncoder
from boldlens.models.layers import StochasticModule, disable_autocast
from boldlens.settings import Count, NonNegative


def _build_mlp_extractor(region_count: int, feature_count: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(region_count**2, feature_count),
        nn.LeakyReLU(0.33),
        nn.Linear(feature_count, feature_count),
    )


def _build_gat_extractor(region_count: int, feature_count: int) -> nn.Module:
    settings = GatSettings(dropout=0)
    return nn.Sequential(
        GraphEncoder(region_count, settings),
        nn.Linear(region_count * settings.width, feature_count),
    )


# An extractor is any module that maps examples x regions x regions to examples x features.
EXTRACTORS: dict[str, Callable[[int, int], nn.Module]] = {
    "cnn": ImageEncoder,
    "mlp": _build_mlp_extractor,
    "gat": _build_gat_extractor,
}


class ClcemSettings(ConnectomeSettings):
    extractor: Literal["cnn", "mlp", "gat"] = "cnn"
    concept_weight: NonNegative = 0.1  # lambda in CLCEM, Eq. 7
    estimator_hidden: Count = 32
    estimator_passes: Count = 2
    # SD of the noise on the matrices while the estimators learn. The released code has 5.66.
    noise: NonNegative = 0.0


class CausalEstimators(nn.Module):
    """One two-layer perceptron per region, which predicts all features from that region's row.

    The perceptrons are evaluated together, as batched matrix products.
    """

    def __init__(self, region_count: int, hidden_size: int, feature_count: int) -> None:
        super().__init__()

        def create_parameter(row_count: int, column_count: int, fan_in: int) -> nn.Parameter:
            """Initialise as `nn.Linear` does."""
            values = torch.empty(region_count, row_count, column_count).uniform_(-1, 1)
            return nn.Parameter(values / fan_in**0.5)

        self.first = create_parameter(region_count, hidden_size, fan_in=region_count)
        self.first_bias = create_parameter(1, hidden_size, fan_in=region_count)
        self.second = create_parameter(hidden_size, feature_count, fan_in=hidden_size)
        self.second_bias = create_parameter(1, feature_count, fan_in=hidden_size)

    def compute_errors(self, x: Tensor, features: Tensor, is_valid: Tensor) -> Tensor:
        """Compute the estimators' mean squared errors (CLCEM, Eq. 1).

        The square is expanded into moments, so no tensor of regions x examples x features is made.

        Parameters
        ----------
        x : examples x regions x regions
        features : examples x features
        is_valid : per example
            1, or 0 to exclude the example from the mean.

        Returns
        -------
        regions x features
        """
        hidden = torch.baddbmm(self.first_bias, x.transpose(0, 1), self.first).relu()
        with disable_autocast(x):
            weights = (is_valid / is_valid.sum())[:, None]
            hidden, features = hidden.float(), features.float()
            hidden_mean = (hidden * weights).sum(1, keepdim=True)
            feature_mean = (features * weights).sum(0)
            hidden, features = hidden - hidden_mean, features - feature_mean
            weighted_hidden = (hidden * weights).mT
            bias = (torch.baddbmm(self.second_bias, hidden_mean, self.second) - feature_mean)[:, 0]
            cross_covariance = (weighted_hidden.flatten(0, 1) @ features).view_as(self.second)
            hidden_covariance = weighted_hidden @ hidden
            # Summed over the hidden units, this is var(estimate) - 2 cov(estimate, feature).
            covariance_terms = self.second * torch.baddbmm(
                cross_covariance, hidden_covariance, self.second, beta=-2
            )
            errors = bias.square() + covariance_terms.sum(1) + (features.square() * weights).sum(0)
            return errors.clamp(min=1e-12)


class SymmetricNoise(StochasticModule):
    def forward(self, x: Tensor, sd: float) -> Tensor:
        """Add Gaussian noise whose upper triangle is mirrored, so that every edge gets `sd`."""
        noise = torch.empty(x.shape, device=x.device).normal_(0, sd, generator=self.generator)
        noise = noise.to(x.dtype).triu_(1)
        return x + noise + noise.mT


class Clcem(ConnectomeCnn):
    """An extractor and a linear head, trained in alternation with `CausalEstimators`."""

    Settings = ClcemSettings
    tuned: ClassVar[dict[str, Any]] = ConnectomeCnn.tuned | {
        "learning_rate": 0.0005,
        "activates_features": False,
    }
    settings: ClcemSettings

    def __init__(self, region_count: int, settings: ClcemSettings, output_count: int = 2) -> None:
        super().__init__(region_count, settings, output_count)
        self.estimators = CausalEstimators(
            region_count, settings.estimator_hidden, settings.features
        )
        self.noise = SymmetricNoise()

    def build_encoder(self, region_count: int) -> nn.Module:
        if self.settings.extractor == "cnn":
            return super().build_encoder(region_count)
        return EXTRACTORS[self.settings.extractor](region_count, self.settings.features)

    def list_phases(self) -> list[Phase]:
        """List the estimators' phase, then the classifier's (CLCEM, Algorithm 1)."""
        estimator_phase = Phase(
            self.compute_estimator_loss,
            list(self.estimators.parameters()),
            pass_count=self.settings.estimator_passes,
            rate_multiplier=2 / 3,
        )
        classifier_phase = Phase(self.loss, [*self.encoder.parameters(), *self.head.parameters()])
        return [estimator_phase, classifier_phase]

    def compute_estimator_loss(self, batch: Batch) -> Tensor:
        """Compute the causal estimator loss, CEL (CLCEM, Eq. 2), as a mean instead of a sum.

        The noise is an intervention, so the extractor's input includes it too.
        """
        with torch.no_grad():
            x = self.noise(batch.x, self.settings.noise) if self.settings.noise else batch.x
            x = self.standardiser(x)
            features = self.encoder(x)
        return self.estimators.compute_errors(x, features, batch.is_valid).mean()

    def loss(self, batch: Batch) -> Tensor:
        """Compute CLCEM's loss for the classifier (Loss_2 in CLCEM, Eq. 7)."""
        x = self.standardiser(batch.x)
        features = self.encoder(x)
        concept_loss = compute_concept_loss(
            self.estimators.compute_errors(x, features, batch.is_valid)
        )
        cross_entropy = compute_supervised_loss(self.head(features), batch)
        return cross_entropy + self.settings.concept_weight * concept_loss

    def compute_estimator_errors(self, batch: Batch) -> Tensor:
        """Compute the estimators' mean squared errors on a batch, regions x features."""
        x = self.standardiser(batch.x)
        return self.estimators.compute_errors(x, self.encoder(x), batch.is_valid)

    def aggregate_concepts(self, x: Tensor, feature_regions: Tensor) -> Tensor:
        """Compute each region's contribution to the logits (alpha in CLCEM, Eq. 15).

        Parameters
        ----------
        x : examples x regions x regions
        feature_regions : per feature
            The index of the region that it is bound to.

        Returns
        -------
        examples x regions x classes
            The sum over the regions is the logits without the head's bias (CLCEM, Eq. 6).
        """
        is_bound = feature_regions[:, None] == torch.arange(x.shape[1], device=x.device)
        features = self.encoder(self.standardiser(x)).float()
        return torch.einsum("ef,cf,fr->erc", features, self.head.weight, is_bound.float())


def compute_concept_loss(errors: Tensor) -> Tensor:
    """Compute the causal concept loss, CCL (CLCEM, Eq. 5, which equals Eq. 4 by Eq. 3).

    `errors` is regions x features. The loss is each feature's lowest error divided by its second
    lowest. It is averaged over the features, as in the released code, where the paper sums.
    """
    is_lowest = torch.arange(len(errors), device=errors.device)[:, None] == errors.argmin(0)
    lowest = errors.amin(0)
    second_lowest = errors.masked_fill(is_lowest, torch.inf).amin(0)
    return (lowest / second_lowest).mean()
