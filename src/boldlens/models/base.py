"""The base class of the neural networks, with their training settings and supervised loss."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from boldlens.models.search_space import SearchRange, SearchSpace
from boldlens.models.standardisers import Standardiser, Whitening
from boldlens.settings import Count, NonNegative, Nullable, Positive, Section

BatchSize = Annotated[int, Field(ge=2)]
Optimizer = Literal["adam", "adamw"]
Schedule = Literal["constant", "step", "cosine"]  # step: divide the rate by 10 every 10 epochs
DropoutRate = Annotated[float, Field(ge=0, lt=1)]

# The settings common to all tuned recipes. Early stopping on a few dozen validation subjects is
# unreliable, so each recipe runs a short schedule to its end.
TUNED_RECIPE: dict[str, Any] = {
    "standardise": True,
    "optimizer": "adamw",
    "weight_decay": 0.05,
    "schedule": "cosine",
    "patience": None,
    "restore_best": False,
    "least_steps": 150,
}
TUNED_SERIES_RECIPE = TUNED_RECIPE | {"random_crops": True, "sign_flips": True, "batch_size": 64}


class TrainingSettings(Section):
    """The training settings of a network. The defaults are Table 2 of the FXP-Net paper."""

    epochs: Count = 20
    least_steps: Nullable[Count] = None  # minimum optimiser steps, unless the study sets `epochs`
    batch_size: BatchSize = 32
    learning_rate: Positive = 1e-4
    inner_rate: Positive = 1.0  # multiplies the learning rate of `list_inner_layers`
    weight_decay: NonNegative = 1e-4
    optimizer: Optimizer = "adam"
    schedule: Schedule = "constant"
    clip: Nullable[Positive] = None  # maximum norm of the gradient
    patience: Nullable[Count] = 5  # stop after this many epochs without a lower validation loss
    least_gain: NonNegative = 0.0  # minimum decrease of the loss that resets `patience`
    random_crops: bool = False  # train on windows at random offsets, redrawn each epoch
    sign_flips: bool = False  # negate half of the training series
    standardise: bool = False  # whiten series, or centre matrices, as fitted on training subjects
    restore_best: bool = True  # keep the weights of the epoch with the lowest validation loss

    def with_enough_epochs(self, example_count: int) -> Self:
        """Return a copy with enough `epochs` for `least_steps` on `example_count` examples."""
        steps_per_epoch = math.ceil(example_count / self.batch_size)
        min_epochs = math.ceil((self.least_steps or 0) / steps_per_epoch)
        return self.model_copy(update={"epochs": max(self.epochs, min_epochs)})


@dataclass(frozen=True)
class Batch:
    """A mini-batch. All batches of a fit have one shape, so that one CUDA graph serves them."""

    x: Tensor  # examples x frames x regions, or examples x regions x regions
    mask: Tensor | None  # examples x frames, false for padding; None if no run is padded
    label: Tensor  # a class index, or a continuous outcome in standard deviations
    is_valid: Tensor  # per example: 1, or 0 if it only pads the last batch
    weight: Tensor  # per example: its class weight, or 0 if it only pads the last batch

    def average_examples(self, values: Tensor) -> Tensor:
        """Average `values` along the last axis, excluding the examples that pad the batch."""
        return (values * self.is_valid).sum(-1) / self.is_valid.sum()


@dataclass(frozen=True)
class Phase:
    """The passes over the training data, within each epoch, that share a loss and an optimiser."""

    loss: Callable[[Batch], Tensor]
    parameters: list[nn.Parameter]
    pass_count: int = 1
    rate_multiplier: float = 1.0  # multiplies the learning rate and the weight decay
    # By parameter: a further multiplier of the learning rate.
    parameter_rate_multipliers: Mapping[Tensor, float] = field(default_factory=dict)


class NeuralNetwork(nn.Module):
    """The base class of the models that are trained by gradient descent.

    A subclass defines `Settings` and `forward(x, mask)`, which takes the `x` and `mask` of a
    `Batch` and returns examples x outputs.

    Parameters
    ----------
    region_count : int
    settings : an instance of `Settings`
    output_count : int
        The number of classes, each with a logit, or 1 for a continuous outcome.
    """

    Settings: ClassVar[type[TrainingSettings]]
    tuned: ClassVar[dict[str, Any]] = {}  # overrides the defaults of `Settings` in `recipes: tuned`
    Standardiser: ClassVar[type[Standardiser]] = Whitening
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": SearchRange(1e-5, 3e-3, log=True),
        "dropout": SearchRange(0.0, 0.7),
    }
    min_frames: ClassVar[int] = 1
    min_regions: ClassVar[int] = 1
    settings: TrainingSettings

    def __init__(self, region_count: int, settings: Any, output_count: int = 2) -> None:
        super().__init__()
        self.settings = settings
        self.output_count = output_count
        standardiser_class = self.Standardiser if settings.standardise else Standardiser
        self.standardiser = standardiser_class(region_count)

    def loss(self, batch: Batch) -> Tensor:
        """Compute the loss of a batch, in training and in validation."""
        return compute_supervised_loss(self(batch.x, batch.mask), batch)

    def list_phases(self) -> list[Phase]:
        """List the phases of an epoch, in order."""
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        multipliers: dict[Tensor, float] = {}
        for layer in self.list_inner_layers():
            multipliers |= dict.fromkeys(layer.parameters(), self.settings.inner_rate)
        return [Phase(self.loss, trainable, parameter_rate_multipliers=multipliers)]

    def list_inner_layers(self) -> list[nn.Module]:
        """List the layers whose learning rate is multiplied by `inner_rate`."""
        return []

    def compute_attribution_targets(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Compute examples x targets: the decision scores, then any prototype memberships."""
        return compute_decision_scores(self(x, mask))

    def export_state(self) -> dict[str, np.ndarray]:
        """Copy the weights to the host, for storage."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def restore_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Load stored weights, and switch to evaluation mode."""
        self.load_state_dict({name: torch.from_numpy(state[name]) for name in self.state_dict()})
        self.eval()


def compute_decision_scores(outputs: Tensor) -> Tensor:
    """Compute the decision function (FXP-Net, Eq. 20) from examples x outputs.

    Returns
    -------
    examples x scores
        The difference of two logits, the centred logits of more classes, or a continuous output
        unchanged.
    """
    if outputs.shape[1] == 2:
        return outputs[:, 1:] - outputs[:, :1]
    return outputs if outputs.shape[1] == 1 else outputs - outputs.mean(1, keepdim=True)


def compute_supervised_loss(outputs: Tensor, batch: Batch) -> Tensor:
    """Compute the class-weighted cross-entropy loss (FXP-Net, Eq. 11) of examples x outputs.

    With one output, which is a continuous outcome, compute the mean squared error.
    """
    if outputs.shape[1] == 1:
        losses = (outputs[:, 0] - batch.label).square()
    elif outputs.shape[1] == 2:
        losses = functional.softplus(compute_decision_scores(outputs)[:, 0] * (1 - 2 * batch.label))
    else:
        is_true_class = encode_one_hot(batch.label, outputs.shape[1])
        losses = outputs.logsumexp(1) - (outputs * is_true_class).sum(1)
    return (losses * batch.weight).sum() / batch.weight.sum()


def encode_one_hot(labels: Tensor, class_count: int) -> Tensor:
    """Return a Boolean mask of examples x classes.

    Multiplying by it replaces `gather`, whose gradient is a sum in nondeterministic order.
    """
    return labels[:, None] == torch.arange(class_count, device=labels.device)
