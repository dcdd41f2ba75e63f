"""A Transformer encoder over frames, with sinusoidal positions (Vaswani et al. 2017)."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from boldlens.models.base import TUNED_SERIES_RECIPE, NeuralNetwork
from boldlens.models.layers import Dropout, Float32Linear
from boldlens.models.search_space import SearchRange, SearchSpace
from boldlens.models.sequence import SEQUENCE_SEARCH_SPACE, Readout, SequenceSettings, apply_readout
from boldlens.settings import Count


class TransformerSettings(SequenceSettings):
    readout: Readout = "first"
    head_size: Annotated[int, Field(ge=2, multiple_of=2)] = 32
    heads: Count = 2
    layers: Count = 2
    positions: bool = True  # add a sinusoidal encoding of the frame index


class EncoderLayer(nn.Module):
    """`nn.TransformerEncoderLayer`, with dropout that draws from the fit's generator."""

    def __init__(self, width: int, settings: TransformerSettings) -> None:
        super().__init__()
        self.head_count = settings.heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.dropout = Dropout(settings.dropout)

    def forward(self, query_frames: Tensor, x: Tensor, mask: Tensor | None) -> Tensor:
        """Update `query_frames`, which attend to all unpadded frames of `x`."""
        query = self.query(query_frames)
        key, value = self.key_value(x).chunk(2, 2)
        query, key, value = map(self._split_heads, (query, key, value))
        attention_mask = None if mask is None else mask[:, None, None]
        attended = functional.scaled_dot_product_attention(query, key, value, attention_mask)
        attended = self.mix(attended.transpose(1, 2).flatten(2))
        hidden = self.norms[0](query_frames + self.dropout(attended))
        return self.norms[1](hidden + self.dropout(self.feed(hidden)))

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.head_count, -1)).transpose(1, 2)


class Transformer(NeuralNetwork):
    Settings = TransformerSettings
    tuned: ClassVar[dict[str, Any]] = TUNED_SERIES_RECIPE | {
        "epochs": 6,
        "learning_rate": 0.003,
        "inner_rate": 0.01,
        "dropout": 0.1,
        "readout": "mean",
        "positions": False,
        "layers": 1,
        "heads": 1,
        "head_size": 64,
    }
    search_space: ClassVar[SearchSpace] = {
        **SEQUENCE_SEARCH_SPACE,
        "head_size": SearchRange(4, 128, step=2),
        "heads": SearchRange(1, 5),
        "layers": SearchRange(1, 5),
    }
    settings: TransformerSettings

    def __init__(
        self, region_count: int, settings: TransformerSettings, output_count: int = 2
    ) -> None:
        super().__init__(region_count, settings, output_count)
        width = settings.heads * settings.head_size
        self.embed = nn.Linear(region_count, width)
        self.encoders = nn.ModuleList(EncoderLayer(width, settings) for _ in range(settings.layers))
        self.head = nn.Sequential(Dropout(settings.dropout), Float32Linear(width, output_count))

    def list_inner_layers(self) -> list[nn.Module]:
        names = "query", "key_value", "mix"  # the projections of the attention
        return [encoder.get_submodule(name) for encoder in self.encoders for name in names]

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.embed(self.standardiser(x))
        if self.settings.positions:
            x = x + encode_positions(x.shape[1], x.shape[2], x.device).to(x.dtype)
        for encoder in self.encoders:
            needs_first_frame_only = (
                self.settings.readout == "first" and encoder is self.encoders[-1]
            )
            x = encoder(x[:, :1] if needs_first_frame_only else x, x, mask)
        return self.head(apply_readout(x, mask, self.settings.readout))


def encode_positions(frame_count: int, width: int, device: torch.device) -> Tensor:
    """Compute the sinusoidal positional encoding, frames x width (Vaswani et al. 2017)."""
    frequencies = 10_000 ** (-torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(frame_count, device=device)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
