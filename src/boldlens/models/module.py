"""The wrapper of a user's PyTorch module, constructed as `Net(regions, outputs, **options)`."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, cast

import pydantic
import torch
from torch import Tensor, nn

from boldlens.errors import UserError
from boldlens.models.base import NeuralNetwork, TrainingSettings
from boldlens.models.custom import create_wrapper_subclass, import_user_class
from boldlens.models.layers import StochasticModule, disable_autocast
from boldlens.models.search_space import SearchRange, SearchSpace
from boldlens.models.standardisers import Centring
from boldlens.settings import Count, CustomModel, Nullable, Positive


class ModuleSettings(TrainingSettings):
    """Keys that are not training settings are passed to the module's constructor."""

    model_config = pydantic.ConfigDict(extra="allow")

    learning_rate: Positive = 3e-3
    least_steps: Nullable[Count] = 300
    patience: Nullable[Count] = None


class CustomModule(NeuralNetwork, StochasticModule):
    """Runs a user's module in float32 and without CUDA graphs, so any PyTorch code works."""

    Settings = ModuleSettings
    search_space: ClassVar[SearchSpace] = {"learning_rate": SearchRange(1e-5, 1e-2, log=True)}
    user_class: ClassVar[Any]

    @classmethod
    def wrap_user_class(cls, model: CustomModel) -> type[CustomModule]:
        """Import and validate the class that `model` names, and return its wrapper class."""
        user_class = import_user_class(model)
        if not issubclass(user_class, nn.Module):
            raise UserError(
                f"{model.source} is not a subclass of torch.nn.Module. For a scikit-learn "
                "estimator, set its `input` to tangent, log_covariance or correlation."
            )
        if model.input == "runs" and "mask" not in inspect.signature(user_class.forward).parameters:
            raise UserError(
                f"{model.source} has `input: runs`, which are padded to one length. Add the "
                "parameter `mask` to its `forward`, or set `input: windows`."
            )
        return create_wrapper_subclass(cast(Any, cls), user_class)

    def __init__(self, region_count: int, settings: ModuleSettings, output_count: int = 2) -> None:
        super().__init__(region_count, settings, output_count)
        try:
            self.net = self.user_class(region_count, output_count, **(settings.model_extra or {}))
        except TypeError as error:
            raise UserError(
                f"{error}. The module is constructed as {self.user_class.__name__}(regions, "
                "outputs), with its `model_settings` as keyword arguments."
            ) from None
        self._accepts_mask = "mask" in inspect.signature(self.net.forward).parameters

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self._accepts_mask and mask is None:
            mask = torch.ones(x.shape[:2], dtype=torch.bool, device=x.device)
        options = {"mask": mask} if self._accepts_mask else {}
        # The user's dropout draws from torch's global generator, so seed a fork from the fit's.
        forked_rng = torch.random.fork_rng([x.device] if x.is_cuda else [], enabled=self.training)
        with forked_rng, disable_autocast(x), _allow_input_gradients(x):
            if self.training:
                seed = torch.randint(2**62, (), generator=self.generator, device=x.device)
                _get_global_generator(x).manual_seed(int(seed))
            return self.net(self.standardiser(x.float()), **options)


class CustomMatrixModule(CustomModule):
    Standardiser = Centring


def _get_global_generator(x: Tensor) -> torch.Generator:
    return torch.cuda.default_generators[x.device.index] if x.is_cuda else torch.default_generator


@contextmanager
def _allow_input_gradients(x: Tensor) -> Iterator[None]:
    """Disable cuDNN if `x` requires gradients: its recurrent layers have none in evaluation mode.

    `cudnn.flags` would also reset the other flags, and raises once `fp32_precision` is set.
    """
    was_enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = was_enabled and not x.requires_grad
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled
