"""The CLCEM paper's CNN, which treats a correlation matrix as an image."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from boldlens.models.base import TUNED_RECIPE, BatchSize, NeuralNetwork, Optimizer, TrainingSettings
from boldlens.models.layers import Float32Linear
from boldlens.models.search_space import SearchRange, SearchSpace
from boldlens.models.standardisers import Centring
from boldlens.settings import Count, NonNegative, Nullable, Positive

_CPU_CHUNK_PIXELS = 130_000  # of the input, so that a chunk's feature maps fit in the cache


class ConnectomeSettings(TrainingSettings):
    batch_size: BatchSize = 256
    learning_rate: Positive = 9e-4
    weight_decay: NonNegative = 3e-5
    optimizer: Optimizer = "adamw"
    patience: Nullable[Count] = None
    features: Count = 256
    activates_features: bool = True  # false in the models of releases before 0.3.0


class MaxPool2x2(nn.Module):
    """Max-pooling that skips the indices if no gradient is required, which is far faster."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return functional.max_pool2d(x, 2)
        rows = torch.maximum(x[:, :, :-1:2], x[:, :, 1::2])
        return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


class ImageEncoder(nn.Module):
    """Maps examples x regions x regions to examples x features, by two 3 x 3 convolutions.

    Pooling precedes the leaky ReLU, which yields the same values with a quarter of the activations.
    """

    def __init__(self, region_count: int, feature_count: int, activates: bool = True) -> None:
        super().__init__()
        map_size = ((region_count - 2) // 2 - 2) // 2
        self.maps = nn.Sequential(
            nn.Conv2d(1, 8, 3),
            MaxPool2x2(),
            nn.LeakyReLU(0.33),
            nn.Conv2d(8, 16, 3),
            MaxPool2x2(),
            nn.LeakyReLU(0.33),
        ).to(memory_format=torch.channels_last)
        self.linear = nn.Linear(16 * map_size * map_size, feature_count)
        self.activation = nn.LeakyReLU(0.33) if activates else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        chunk_size = len(x) if x.is_cuda else max(1, _CPU_CHUNK_PIXELS // x[0].numel())
        maps = [self.maps(chunk[..., None].permute(0, 3, 1, 2)) for chunk in x.split(chunk_size)]
        flattened = torch.cat([chunk.permute(0, 2, 3, 1).flatten(1) for chunk in maps])
        return self.activation(self.linear(flattened))


class ConnectomeCnn(NeuralNetwork):
    """An `ImageEncoder` and a linear head."""

    Settings = ConnectomeSettings
    tuned: ClassVar[dict[str, Any]] = TUNED_RECIPE | {
        "epochs": 8,
        "batch_size": 32,
        "learning_rate": 0.0001,
    }
    Standardiser = Centring
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": SearchRange(1e-4, 3e-3, log=True),
        "weight_decay": SearchRange(1e-5, 1.0, log=True),
    }
    min_regions = 10
    settings: ConnectomeSettings

    def __init__(
        self, region_count: int, settings: ConnectomeSettings, output_count: int = 2
    ) -> None:
        super().__init__(region_count, settings, output_count)
        self.encoder = self.build_encoder(region_count)
        self.head = Float32Linear(settings.features, output_count)

    def build_encoder(self, region_count: int) -> nn.Module:
        """Build the module that maps matrices to features."""
        return ImageEncoder(region_count, self.settings.features, self.settings.activates_features)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.head(self.encoder(self.standardiser(x)))
