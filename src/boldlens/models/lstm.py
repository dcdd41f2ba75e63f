"""A stack of LSTM layers, unidirectional or bidirectional."""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from boldlens.models.base import TUNED_SERIES_RECIPE, NeuralNetwork
from boldlens.models.layers import Dropout, Float32Linear, disable_autocast
from boldlens.models.search_space import SearchRange, SearchSpace
from boldlens.models.sequence import SEQUENCE_SEARCH_SPACE, Readout, SequenceSettings, apply_readout
from boldlens.settings import Count, Nullable, Positive


class LstmSettings(SequenceSettings):
    clip: Nullable[Positive] = 1.0
    readout: Readout = "last"  # for the backward direction, that is the run's first frame
    hidden: Count = 64
    layers: Count = 1
    bidirectional: bool = False


class LstmLayer(nn.LSTM):
    """One layer in one direction. It has no dropout, so its mode does not affect its output."""

    def train(self, mode: bool = True) -> Self:
        """Stay in training mode, since only then does cuDNN compute gradients for attribution."""
        return super().train(True)


class ReverseFrames(torch.autograd.Function):
    """Reverses each run's frames, and keeps its padding at the end.

    That permutation is its own inverse, so the backward pass needs no nondeterministic scatter.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor | None) -> Tensor:
        ctx.mask = mask
        if mask is None:
            return x.flip(1)
        frames = torch.arange(x.shape[1], device=x.device)
        order = torch.where(mask, mask.sum(1, keepdim=True) - 1 - frames, frames)
        return x.gather(1, order[..., None].expand_as(x))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ReverseFrames.apply(gradients[0], ctx.mask), None


class LstmBranch(nn.Module):
    """Maps examples x frames x regions to examples x `width`: the readout of each direction."""

    def __init__(self, region_count: int, settings: LstmSettings) -> None:
        super().__init__()
        self.width = settings.hidden * (1 + settings.bidirectional)
        input_sizes = [region_count] + [self.width] * (settings.layers - 1)

        def build_layers() -> nn.ModuleList:
            return nn.ModuleList(
                LstmLayer(input_size, settings.hidden, batch_first=True)
                for input_size in input_sizes
            )

        self.forwards = build_layers()
        self.backwards = build_layers() if settings.bidirectional else None
        self.dropout = Dropout(settings.dropout)
        self.readout = settings.readout

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        states = [x]  # per direction, each in that direction's frame order
        with disable_autocast(x):  # autocast would use float16 on CUDA, for little speed-up
            for index, layer in enumerate(self.forwards):
                backward_states = [ReverseFrames.apply(state, mask) for state in states[1:]]
                chronological = [states[0], *backward_states]
                x = self.dropout(torch.cat(chronological, 2)) if index > 0 else x.float()
                states = [layer(x)[0]]
                if self.backwards:
                    states.append(self.backwards[index](ReverseFrames.apply(x, mask))[0])
        return torch.cat([apply_readout(state, mask, self.readout) for state in states], 1)


class Lstm(NeuralNetwork):
    Settings = LstmSettings
    tuned: ClassVar[dict[str, Any]] = TUNED_SERIES_RECIPE | {
        "epochs": 8,
        "batch_size": 32,
        "learning_rate": 0.003,
        "readout": "mean",
    }
    search_space: ClassVar[SearchSpace] = {
        **SEQUENCE_SEARCH_SPACE,
        "hidden": SearchRange(32, 256),
        "layers": SearchRange(1, 5),
        "bidirectional": (False, True),
    }

    def __init__(self, region_count: int, settings: LstmSettings, output_count: int = 2) -> None:
        super().__init__(region_count, settings, output_count)
        self.branch = LstmBranch(region_count, settings)
        self.head = nn.Sequential(
            Dropout(settings.dropout), Float32Linear(self.branch.width, output_count)
        )

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.head(self.branch(self.standardiser(x), mask))
