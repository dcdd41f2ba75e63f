"""Fused Adam with all its state preallocated in tensors, as CUDA graphs and checkpoints require.

`torch.optim.Adam` allocates its state at the first step, and imports torch's compiler, which
costs one second per job.
"""

import math

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from boldlens.models.base import Phase, TrainingSettings


class Adam:
    """Adam or AdamW for the parameters of one training phase.

    Attributes
    ----------
    first_moments : list of Tensor
        The exponential moving average of each parameter's gradient.
    """

    def __init__(self, phase: Phase, settings: TrainingSettings) -> None:
        self._phase = phase
        self._settings = settings
        parameters = phase.parameters
        self._learning_rate = torch.zeros((), device=parameters[0].device)
        self._indices_by_rate_factor: dict[float, list[int]] = {}
        for index, parameter in enumerate(parameters):
            rate_factor = phase.parameter_rate_multipliers.get(parameter, 1.0)
            self._indices_by_rate_factor.setdefault(rate_factor, []).append(index)
        self.first_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self._second_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self._step_counts = [torch.zeros_like(self._learning_rate) for _ in parameters]

    def list_state_tensors(self) -> list[Tensor]:
        """List the optimiser's tensors that a step modifies."""
        return [*self.first_moments, *self._second_moments, *self._step_counts]

    def start_epoch(self, epoch: int) -> None:
        """Set the scheduled learning rate in place, since a CUDA graph reads a fixed address."""
        schedule_factor = {
            "constant": 1.0,
            "step": 0.1 ** (epoch // 10),
            "cosine": (1 + math.cos(math.pi * epoch / self._settings.epochs)) / 2,
        }[self._settings.schedule]
        self._learning_rate.fill_(
            self._settings.learning_rate * self._phase.rate_multiplier * schedule_factor
        )

    def run_step(self, loss: Tensor) -> None:
        """Backpropagate `loss`, update the parameters once, and clear their gradients."""
        parameters = self._phase.parameters
        loss.backward(inputs=parameters)
        if self._settings.clip:
            nn.utils.clip_grad_norm_(parameters, self._settings.clip, foreach=True)
        for rate_factor, indices in self._indices_by_rate_factor.items():
            with_gradient = [index for index in indices if parameters[index].grad is not None]
            if with_gradient:
                self._update_parameters(with_gradient, rate_factor)
        for parameter in parameters:
            parameter.grad = None

    @torch.no_grad()
    def _update_parameters(self, indices: list[int], rate_factor: float) -> None:
        parameters = [self._phase.parameters[index] for index in indices]
        adam(
            parameters,  # type: ignore[arg-type]
            [parameter.grad for parameter in parameters],  # type: ignore[misc]
            [self.first_moments[index] for index in indices],
            [self._second_moments[index] for index in indices],
            [],
            [self._step_counts[index] for index in indices],
            fused=True,
            decoupled_weight_decay=self._settings.optimizer == "adamw",
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._learning_rate * rate_factor,
            weight_decay=self._settings.weight_decay * self._phase.rate_multiplier,
            eps=1e-8,
            maximize=False,
        )
