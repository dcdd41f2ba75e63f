"""The LSTM and the CNN in parallel, with a common head (Karim et al. 2019)."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from boldlens.models.base import NeuralNetwork
from boldlens.models.cnn import Cnn, CnnBranch, CnnSettings
from boldlens.models.layers import Dropout, Float32Linear, average_frames
from boldlens.models.lstm import Lstm, LstmBranch, LstmSettings
from boldlens.models.search_space import SearchSpace


class LstmCnnSettings(LstmSettings, CnnSettings):
    """`readout` applies to the LSTM. The CNN always averages over the frames."""


class LstmCnn(NeuralNetwork):
    Settings = LstmCnnSettings
    tuned: ClassVar[dict[str, Any]] = Cnn.tuned | {"readout": "mean"}
    search_space: ClassVar[SearchSpace] = {**Lstm.search_space, **Cnn.search_space}

    def __init__(self, region_count: int, settings: LstmCnnSettings, output_count: int = 2) -> None:
        super().__init__(region_count, settings, output_count)
        self.lstm = LstmBranch(region_count, settings)
        self.cnn = CnnBranch(region_count, settings)
        width = self.lstm.width + settings.filters[-1]
        self.head = nn.Sequential(Dropout(settings.dropout), Float32Linear(width, output_count))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.standardiser(x)
        lstm_features = self.lstm(x, mask)
        feature_maps, pooled_mask = self.cnn(x, mask)
        return self.head(torch.cat([lstm_features, average_frames(feature_maps, pooled_mask)], 1))
