"""Three temporal convolutions, each with squeeze-and-excitation (Karim et al. 2019)."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from boldlens.models.base import TUNED_SERIES_RECIPE, NeuralNetwork
from boldlens.models.layers import (
    Dropout,
    Float32Linear,
    TimeConv,
    as_image,
    as_series,
    average_frames,
)
from boldlens.models.search_space import SearchSpace
from boldlens.models.sequence import SEQUENCE_SEARCH_SPACE, SequenceSettings, apply_readout
from boldlens.settings import Count

_KERNEL_SIZES = (8, 5, 3)
_SQUEEZE_RATIO = 16


class CnnSettings(SequenceSettings):
    filters: tuple[Count, Count, Count] = (128, 256, 128)
    pool: bool = False  # halve the frames after each block
    start_as_spatial: bool = False  # see `TimeConv.initialise_spatial_filters`


class MaskedBatchNorm(nn.BatchNorm2d):
    """Batch norm over examples x frames x features whose statistics exclude the padding."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None or not self.training:
            return as_series(super().forward(as_image(x)))
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        is_valid = mask[..., None].to(x.dtype)
        frame_count = mask.sum()
        mean = (x * is_valid).sum(1).float().sum(0) / frame_count
        centred = (x - mean.to(x.dtype)) * is_valid
        variance = (centred * centred).sum(1).float().sum(0) / frame_count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * frame_count / (frame_count - 1), self.momentum)
        scale = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias.to(x.dtype), centred, scale.to(x.dtype))


class ConvBlock(nn.Module):
    """A convolution, batch norm, a ReLU, and squeeze-and-excitation."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        squeezed_channels = max(1, out_channels // _SQUEEZE_RATIO)
        self.conv = TimeConv(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
        self.norm = MaskedBatchNorm(out_channels)
        self.excite = nn.Sequential(
            Float32Linear(out_channels, squeezed_channels),
            nn.ReLU(),
            Float32Linear(squeezed_channels, out_channels),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Apply the block. Padded frames stay zero, so they do not affect the output."""
        convolved = as_series(self.conv(as_image(x)))
        if convolved.shape[1] > x.shape[1]:  # an even kernel size adds one frame
            convolved = convolved[:, 1:].contiguous()
        x = self.norm(convolved, mask).relu()
        if mask is not None:
            x = x * mask[..., None].to(x.dtype)
        return x * self.excite(average_frames(x, mask))[:, None].to(x.dtype)


class CnnBranch(nn.Module):
    """The three blocks. Returns examples x frames x channels, and the mask after any pooling."""

    def __init__(self, region_count: int, settings: CnnSettings) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        in_channels = region_count
        for out_channels, kernel_size in zip(settings.filters, _KERNEL_SIZES, strict=True):
            block = ConvBlock(in_channels, out_channels, kernel_size)
            if settings.start_as_spatial and not self.blocks:
                block.conv.initialise_spatial_filters()
            self.blocks.append(block)
            in_channels = out_channels
        self.pool = settings.pool

    def forward(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        for block in self.blocks:
            x = block(x, mask)
            if self.pool:
                x = as_series(functional.max_pool2d(as_image(x), (1, 2), ceil_mode=True))
                mask = None if mask is None else mask[:, ::2]
        return x, mask


class Cnn(NeuralNetwork):
    Settings = CnnSettings
    tuned: ClassVar[dict[str, Any]] = TUNED_SERIES_RECIPE | {
        "epochs": 4,
        "pool": True,
        "start_as_spatial": True,
    }
    search_space: ClassVar[SearchSpace] = {**SEQUENCE_SEARCH_SPACE, "pool": (False, True)}
    settings: CnnSettings

    def __init__(self, region_count: int, settings: CnnSettings, output_count: int = 2) -> None:
        super().__init__(region_count, settings, output_count)
        self.branch = CnnBranch(region_count, settings)
        self.head = nn.Sequential(
            Dropout(settings.dropout), Float32Linear(settings.filters[-1], output_count)
        )

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x, mask = self.branch(self.standardiser(x), mask)
        return self.head(apply_readout(x, mask, self.settings.readout))
