"""The temporal ConvNet, which is the baseline of the FXP-Net paper (section 2.2.1)."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from boldlens.models.base import TUNED_SERIES_RECIPE, DropoutRate, NeuralNetwork, TrainingSettings
from boldlens.models.layers import (
    Dropout,
    Float32Linear,
    TimeConv,
    as_image,
    as_series,
    average_frames,
    build_pooled_relu,
)
from boldlens.settings import Count

# On a thousand subjects, the later layers mostly memorise subject identity. So they are initialised
# to pass on the first layer's rectified filters, whose power measures coupling, and learn slowly.
TUNED_BACKBONE_RECIPE = TUNED_SERIES_RECIPE | {
    "epochs": 5,
    "learning_rate": 4e-3,
    "inner_rate": 0.01,
    "first_kernel": 3,
    "start_as_spatial": True,
    "start_as_averages": True,
    "dropout": 0.0,
}


class BackboneSettings(TrainingSettings):
    first_kernel: Count = 7  # frames
    start_as_spatial: bool = False  # see `TimeConv.initialise_spatial_filters`
    start_as_averages: bool = False  # initialise the later convolutions as moving averages


class ConvNetSettings(BackboneSettings):
    dropout: DropoutRate = 0.5


class ConvNet(NeuralNetwork):
    """Three temporal convolutions and a linear head, on windows of examples x frames x regions."""

    Settings = ConvNetSettings
    tuned: ClassVar[dict[str, Any]] = TUNED_BACKBONE_RECIPE
    min_frames = 48

    def __init__(self, region_count: int, settings: ConvNetSettings, output_count: int = 2) -> None:
        super().__init__(region_count, settings, output_count)
        self.backbone = nn.Sequential(
            TimeConv(region_count, 256, settings.first_kernel, padding=settings.first_kernel // 2),
            nn.BatchNorm2d(256),
            build_pooled_relu(2),
            TimeConv(256, 256, 7),
            build_pooled_relu(4),
            TimeConv(256, 512, 5),
            build_pooled_relu(4),
        )
        self.head = nn.Sequential(Dropout(settings.dropout), Float32Linear(512, output_count))
        initialise_backbone(self.backbone, settings)

    def list_inner_layers(self) -> list[nn.Module]:
        return [self.backbone[3:]]

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        feature_maps = self.backbone(as_image(self.standardiser(x)))
        return self.head(average_frames(as_series(feature_maps)))


@torch.no_grad()
def initialise_backbone(backbone: nn.Sequential, settings: BackboneSettings) -> None:
    """Apply `start_as_spatial` to the first convolution, and `start_as_averages` to the others.

    Each filter of the latter is the moving average of one channel, plus 0.1 x its random weights.
    """
    first_layer, *later_layers = (layer for layer in backbone if isinstance(layer, TimeConv))
    if settings.start_as_spatial:
        first_layer.initialise_spatial_filters()
    if settings.start_as_averages:
        for layer in later_layers:
            out_channels, in_channels, _, kernel_size = layer.weight.shape
            channels = torch.arange(out_channels)
            layer.weight.mul_(0.1)
            layer.weight[channels, channels % in_channels] += 1 / kernel_size
