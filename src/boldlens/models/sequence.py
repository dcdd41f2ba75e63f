"""The settings and the readout that the models of entire runs share.

The defaults follow Khodabandehloo and Rajimehr, "Deep learning inductive biases for fMRI time
series classification during resting-state and movie-watching".
"""

from typing import Literal

import torch
from torch import Tensor

from boldlens.models.base import BatchSize, DropoutRate, Schedule, TrainingSettings
from boldlens.models.layers import average_frames
from boldlens.models.search_space import SearchRange, SearchSpace
from boldlens.settings import Count, NonNegative, Nullable, Positive

Readout = Literal["mean", "first", "last"]

SEQUENCE_SEARCH_SPACE: SearchSpace = {
    "learning_rate": SearchRange(1e-5, 1e-3, log=True),
    "dropout": SearchRange(0.1, 0.9),
}


class SequenceSettings(TrainingSettings):
    epochs: Count = 100
    batch_size: BatchSize = 16
    learning_rate: Positive = 1e-3
    schedule: Schedule = "step"
    # The schedule divides the rate by 1000 by epoch 30, so stop early once the loss plateaus.
    patience: Nullable[Count] = 10
    least_gain: NonNegative = 1e-3
    dropout: DropoutRate = 0.3
    readout: Readout = "mean"


def apply_readout(x: Tensor, mask: Tensor | None, readout: Readout) -> Tensor:
    """Reduce examples x frames x features to examples x features in float32, ignoring padding."""
    if readout == "mean":
        return average_frames(x, mask)
    if readout == "first":
        return x[:, 0].float()
    if mask is None:
        return x[:, -1].float()
    is_last_frame = torch.arange(x.shape[1], device=x.device) == mask.sum(1, keepdim=True) - 1
    return average_frames(x, is_last_frame)
