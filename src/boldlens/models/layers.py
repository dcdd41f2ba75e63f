"""Layers that several models share.

Temporal convolutions run as 2-D convolutions of height 1 on channels-last tensors. Frames x regions
already has that memory layout, and it is about twice as fast as `Conv1d`.
"""

import torch
from torch import Tensor, nn

from boldlens.models import fourier


def as_image(x: Tensor) -> Tensor:
    """View examples x frames x channels as examples x channels x 1 x frames, without a copy."""
    return x.unsqueeze(1).permute(0, 3, 1, 2)


def as_series(image: Tensor) -> Tensor:
    """Invert `as_image`."""
    return image.permute(0, 2, 3, 1).squeeze(1)


class TimeConv(nn.Conv2d):
    """A convolution over the frames of examples x channels x 1 x frames."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, padding: int = 0
    ) -> None:
        super().__init__(in_channels, out_channels, (1, kernel_size), padding=(0, padding))
        self.to(memory_format=torch.channels_last)

    def forward(self, input: Tensor) -> Tensor:
        x, weight = as_series(input), self.weight[:, :, 0]
        if fourier.is_faster_than_direct(x, weight):
            return as_image(fourier.FourierConvolution.apply(x, weight, self.bias, self.padding[1]))
        return super().forward(input)

    @torch.no_grad()
    def initialise_spatial_filters(self) -> None:
        """Give each filter the same random weights on its central three frames, and zero elsewhere.

        Independent weights per frame would measure mostly lagged covariances, whose noise remains
        in the model after a short training.
        """
        centre = self.kernel_size[1] // 2
        spatial_weights = self.weight[..., centre, None] / 2
        self.weight.zero_()
        self.weight[..., max(centre - 1, 0) : centre + 2] = spatial_weights


def build_pooled_relu(kernel_size: int) -> nn.Module:
    """Build max-pooling with stride 2, then a ReLU. That order halves the ReLU's work."""
    return nn.Sequential(nn.MaxPool2d((1, kernel_size), (1, 2)), nn.ReLU())


def average_frames(x: Tensor, mask: Tensor | None = None) -> Tensor:
    """Average examples x frames x features over the frames where `mask` is true, in float32."""
    if mask is None:
        return x.mean(1).float()
    return (x * mask[..., None].to(x.dtype)).sum(1).float() / mask.sum(1, keepdim=True)


def disable_autocast(x: Tensor) -> torch.autocast:
    """Return a context without autocast on `x`'s device. Logits in bfloat16 would produce ties."""
    return torch.autocast(x.device.type, enabled=False)


class Float32Linear(nn.Linear):
    """A linear layer that stays in float32 under autocast."""

    def forward(self, input: Tensor) -> Tensor:
        with disable_autocast(input):
            return super().forward(input.float())


class StochasticModule(nn.Module):
    """A module that draws from its fit's `generator`, so fits on one device stay independent."""

    generator: torch.Generator | None = None


class Dropout(StochasticModule):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        # Random draws dominate the cost on a CPU, so each 64-bit draw is split among four units.
        bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64, device=x.device)
        draws = bits.random_(-(2**63), None, generator=self.generator).view(torch.int16)
        threshold = round(self.rate * 65_535) - 32_768
        is_retained = draws[: x.numel()].view(x.shape) >= threshold
        return x * is_retained.to(x.dtype).mul_(1 / (1 - self.rate))
