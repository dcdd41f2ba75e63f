"""A graph attention network (Velickovic et al. 2018) on partial correlations."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from boldlens.models.base import TUNED_RECIPE, DropoutRate, NeuralNetwork, TrainingSettings
from boldlens.models.layers import Dropout, Float32Linear
from boldlens.models.standardisers import Centring
from boldlens.settings import Count, Nullable, Positive

# Adam moves all weights equally far, so one step on all edges would fit the batch. The head's input
# is scaled, so that in any atlas a step changes the output as it would with this many edges.
_EFFECTIVE_EDGE_COUNT = 200


class GatSettings(TrainingSettings):
    epochs: Count = 40
    learning_rate: Positive = 5e-4
    patience: Nullable[Count] = 5
    dropout: DropoutRate = 0.5
    neighbours: Count = 10
    heads: Count = 4
    width: Count = 8  # features per head
    reads_rows: bool = False  # add a skip connection from the matrix to the final linear layer


class GraphAttention(nn.Module):
    """A multi-head graph attention layer with a linear skip connection."""

    def __init__(self, input_size: int, head_count: int, head_size: int) -> None:
        super().__init__()
        self.project = nn.Linear(input_size, head_count * head_size, bias=False)
        self.attend = nn.Parameter(nn.init.xavier_uniform_(torch.empty(head_count, head_size, 2)))
        # Without it, averaging over the neighbours dilutes a region's features.
        self.skip = nn.Linear(input_size, head_count * head_size)

    def forward(self, nodes: Tensor, attention_mask: Tensor) -> Tensor:
        """Update `nodes`, examples x regions x features.

        `attention_mask` is added to the attention logits: 0 for neighbours, and -inf elsewhere.
        """
        messages = self.project(nodes).unflatten(2, (len(self.attend), -1)).transpose(1, 2)
        receiver, sender = (messages @ self.attend).unbind(3)
        logits = functional.leaky_relu(receiver[..., None] + sender[..., None, :], 0.2)
        attention = (logits + attention_mask).softmax(3)
        return functional.elu((attention @ messages).transpose(1, 2).flatten(2) + self.skip(nodes))


class GraphEncoder(nn.Module):
    """Two attention layers. Regions are not exchangeable, so they are concatenated, not pooled."""

    def __init__(self, region_count: int, settings: GatSettings) -> None:
        super().__init__()
        self.first = GraphAttention(region_count, settings.heads, settings.width)
        self.second = GraphAttention(settings.heads * settings.width, 1, settings.width)
        self.dropout = Dropout(settings.dropout)
        self.neighbour_count = min(settings.neighbours, region_count - 1)

    def forward(self, x: Tensor, edges: Tensor | None = None) -> Tensor:
        """Encode the node features `x`. Neighbours are the strongest `edges`, by default of `x`."""
        strength = (x if edges is None else edges).detach().abs()
        threshold = strength.topk(self.neighbour_count).values[..., -1:]
        is_self = torch.eye(x.shape[1], dtype=torch.bool, device=x.device)
        is_neighbour = ((strength >= threshold) & (strength > 0)) | is_self
        attention_mask = torch.zeros_like(strength).masked_fill_(~is_neighbour, -torch.inf)[:, None]
        nodes = self.dropout(self.first(x, attention_mask))
        nodes = self.second(nodes, attention_mask)
        return self.dropout(nodes.flatten(1))


class Gat(NeuralNetwork):
    """A region's features are its row of the matrix, and its neighbours are its strongest edges."""

    Settings = GatSettings
    # A few features per region preserve too little of its row, so the head also gets the rows.
    tuned: ClassVar[dict[str, Any]] = TUNED_RECIPE | {
        "epochs": 6,
        "learning_rate": 0.003,
        "inner_rate": 0.1,
        "dropout": 0.0,
        "heads": 1,
        "reads_rows": True,
    }
    Standardiser = Centring
    min_regions = 2
    settings: GatSettings

    def __init__(self, region_count: int, settings: GatSettings, output_count: int = 2) -> None:
        super().__init__(region_count, settings, output_count)
        self.encoder = GraphEncoder(region_count, settings)
        features_per_region = settings.width + (region_count if settings.reads_rows else 0)
        self.head = Float32Linear(region_count * features_per_region, output_count)

    def list_inner_layers(self) -> list[nn.Module]:
        return [self.encoder]

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        nodes = self.standardiser(x)
        if not self.settings.standardise:
            nodes = x * x.shape[1] ** 0.5  # partial correlations shrink with the number of regions
        features = self.encoder(nodes, x)
        if self.settings.reads_rows:
            scale = min(1, _EFFECTIVE_EDGE_COUNT / x.shape[1] ** 2)
            features = scale * torch.cat([features, nodes.flatten(1)], 1)
        return self.head(features)
