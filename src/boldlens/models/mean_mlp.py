"""A perceptron that is applied to each frame, and averaged over time (Popov et al. 2024)."""

from typing import Any, ClassVar

from torch import Tensor, nn

from boldlens.models.base import (
    TUNED_SERIES_RECIPE,
    BatchSize,
    DropoutRate,
    NeuralNetwork,
    Optimizer,
    Schedule,
)
from boldlens.models.layers import Dropout, Float32Linear
from boldlens.models.search_space import SearchRange, SearchSpace
from boldlens.models.sequence import SEQUENCE_SEARCH_SPACE, SequenceSettings, apply_readout
from boldlens.settings import Count, NonNegative, Nullable


class MeanMlpSettings(SequenceSettings):
    epochs: Count = 15
    batch_size: BatchSize = 64
    optimizer: Optimizer = "adamw"
    weight_decay: NonNegative = 0.05
    schedule: Schedule = "cosine"
    patience: Nullable[Count] = None
    random_crops: bool = True
    sign_flips: bool = True
    dropout: DropoutRate = 0.49
    hidden: Count = 160


class MeanMlp(NeuralNetwork):
    Settings = MeanMlpSettings
    tuned: ClassVar[dict[str, Any]] = TUNED_SERIES_RECIPE | {"epochs": 8, "learning_rate": 0.003}
    search_space: ClassVar[SearchSpace] = {**SEQUENCE_SEARCH_SPACE, "hidden": SearchRange(32, 256)}
    settings: MeanMlpSettings

    def __init__(self, region_count: int, settings: MeanMlpSettings, output_count: int = 2) -> None:
        super().__init__(region_count, settings, output_count)
        self.frame = nn.Sequential(
            nn.Linear(region_count, settings.hidden),
            nn.LayerNorm(settings.hidden),
            nn.ReLU(),
            Dropout(settings.dropout),
        )
        self.head = Float32Linear(settings.hidden, output_count)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Average the frames before the head. It is linear, so the order does not matter."""
        frames = self.frame(self.standardiser(x))
        return self.head(apply_readout(frames, mask, self.settings.readout))
