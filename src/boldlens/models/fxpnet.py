"""FXP-Net's temporal encoder. Its prototype head and its loss are in `prototypes`.

Source: Pakravan, "A multi-level fuzzy explainable prototype network for sex classification across
brain atlases", section 2.2.2.
"""

from typing import Any, ClassVar

from torch import Tensor, nn

from boldlens.models.base import Batch, DropoutRate
from boldlens.models.convnet import (
    TUNED_BACKBONE_RECIPE,
    BackboneSettings,
    initialise_backbone,
)
from boldlens.models.head_settings import HeadSettings
from boldlens.models.layers import (
    Dropout,
    Float32Linear,
    TimeConv,
    as_image,
    as_series,
    average_frames,
    build_pooled_relu,
)
from boldlens.models.prototypes import FuzzyHead, PrototypeNetwork


class FxpSettings(HeadSettings, BackboneSettings):
    dropout: DropoutRate = 0.2


class FxpNet(PrototypeNetwork):
    """The fuzzy explainable prototype network, on windows of examples x frames x regions."""

    Settings = FxpSettings
    # At the paper's weight, the clustering loss collapses all embeddings before they separate.
    tuned: ClassVar[dict[str, Any]] = TUNED_BACKBONE_RECIPE | {
        "epochs": 8,
        "learning_rate": 2e-3,
        "inner_rate": 0.003,
        "clustering": 1e-4,
        "separation": 1e-3,
    }
    min_frames = 64

    def __init__(self, region_count: int, settings: FxpSettings, output_count: int = 2) -> None:
        super().__init__(region_count, settings, output_count)
        self.backbone = nn.Sequential(
            TimeConv(region_count, 128, settings.first_kernel, padding=settings.first_kernel // 2),
            nn.BatchNorm2d(128),
            build_pooled_relu(2),
            TimeConv(128, 128, 7),
            build_pooled_relu(4),
            TimeConv(128, 256, 5),
            nn.ReLU(),
            TimeConv(256, 256, 5),
            build_pooled_relu(4),
        )
        self.bottleneck = nn.Sequential(
            Dropout(settings.dropout),
            Float32Linear(256, 256),
            Float32Linear(256, settings.latent),
            nn.ReLU(),
        )
        self.head = FuzzyHead(settings, output_count)
        initialise_backbone(self.backbone, settings)

    def list_inner_layers(self) -> list[nn.Module]:
        return [self.backbone[3:], self.bottleneck]

    def encode_latent(self, x: Tensor) -> Tensor:
        """Encode examples x frames x regions as examples x latent (FXP-Net, Eq. 2 and Eq. 3)."""
        feature_maps = self.backbone(as_image(self.standardiser(x)))
        return self.bottleneck(average_frames(as_series(feature_maps)))

    def loss(self, batch: Batch) -> Tensor:
        return self.head.compute_fxpnet_loss(self.encode_latent(batch.x), batch)
