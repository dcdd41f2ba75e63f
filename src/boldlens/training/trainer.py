"""The training loop."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from boldlens.io.seeds import derive_seed
from boldlens.models.base import NeuralNetwork, Phase
from boldlens.models.layers import StochasticModule
from boldlens.training.adam import Adam
from boldlens.training.batches import Batches
from boldlens.training.device import Device, ExecutionStream, FastPathError, StepFunction
from boldlens.training.scheduler import CooperativeTask

_VERIFICATION_STEP_COUNT = 3  # per pass, when CUDA graphs are compared with eager execution
_VERIFICATION_TOLERANCE = 0.01  # relative; both use the same deterministic kernels


class Trainer:
    """Trains one network with early stopping. Construct and advance it with `stream` active.

    All random numbers of an epoch derive from `seed` and the epoch number, so a fit that resumes
    from `get_state` is identical to an uninterrupted one.

    Attributes
    ----------
    losses : list of float
        The validation loss after each completed epoch, or zeros without validation batches.
    """

    def __init__(
        self,
        model: NeuralNetwork,
        training_batches: Batches,
        validation_batches: Batches | None,
        max_epochs: int,
        seed: int,
        device: Device,
        stream: ExecutionStream,
    ) -> None:
        self.model = model
        self.settings = model.settings
        self.max_epochs = max_epochs
        self.losses: list[float] = []
        self._training_batches = training_batches
        self._validation_batches = validation_batches
        self._seed = seed
        self._device = device
        self._stream = stream
        self._generator = torch.Generator(device.torch)
        for module in model.modules():
            if isinstance(module, StochasticModule):
                module.generator = self._generator
        model.standardiser.fit(batch.x for batch in training_batches.iter_unpadded())
        self._phases = [(phase, Adam(phase, self.settings)) for phase in model.list_phases()]
        self._validation_totals = torch.zeros(2, device=device.torch)  # weighted loss, and weight
        self._best_state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        self._graph_steps: list[StepFunction] = []

    def capture_cuda_graphs(self) -> CooperativeTask[None]:
        """Capture the steps as CUDA graphs if the stream supports them, and verify the graphs.

        The eager reference runs without yielding. The graphs run interleaved with other fits, as
        they will in training. Afterwards the training state is restored.

        Raises
        ------
        FastPathError
            If a capture fails, or the graphs disagree with eager execution.
        """
        if not self._stream.has_graphs:
            return
        initial_state = {name: tensor.clone() for name, tensor in self.get_state().items()}
        self._plan_training_pass(np.random.default_rng(0))
        graph_steps = []
        for index, step in enumerate(self._create_eager_steps()):
            is_training_step = index < len(self._phases)
            self.model.train(is_training_step)
            batches = self._training_batches if is_training_step else self._validation_batches
            assert batches
            batches.upload_batch(0)
            graph_steps.append(
                self._stream.capture_step(step, batches.reset_cursor, self._generator)
            )

        _copy_tensors(initial_state, self.get_state())
        for _ in self._queue_epoch(self._create_eager_steps(), 0, _VERIFICATION_STEP_COUNT):
            pass
        eager_changes = self._measure_changes(initial_state)

        _copy_tensors(initial_state, self.get_state())
        yield from self._queue_epoch(graph_steps, 0, _VERIFICATION_STEP_COUNT)
        _require_agreement(eager_changes, self._measure_changes(initial_state))

        _copy_tensors(initial_state, self.get_state())
        self._graph_steps = graph_steps

    @property
    def best_epoch(self) -> int:
        """The 1-based epoch whose weights are kept: the latest, unless validation selects one."""
        selects_epoch = self._validation_batches and self.settings.restore_best
        return int(np.argmin(self.losses)) + 1 if selects_epoch else len(self.losses)

    @property
    def is_done(self) -> bool:
        """Whether `max_epochs` is reached, or the early stopping criterion is met."""
        best_loss, stalled_epochs = math.inf, 0
        for loss in self.losses:
            if loss < best_loss - self.settings.least_gain:
                best_loss, stalled_epochs = loss, 0
            else:
                stalled_epochs += 1
        patience = self.settings.patience or math.inf
        stops_early = self._validation_batches is not None and stalled_epochs >= patience
        return stops_early or len(self.losses) >= self.max_epochs

    def get_loss_after(self, epoch_count: int) -> float:
        """Return the validation loss of the weights that would be kept after `epoch_count`."""
        losses = self.losses[:epoch_count]
        return min(losses) if self.settings.restore_best else losses[-1]

    def run_epoch(self) -> Iterator[None]:
        """Run one epoch, yielding after each queued step so that other fits can queue theirs."""
        steps = self._graph_steps or self._create_eager_steps()
        yield from self._queue_epoch(steps, len(self.losses))
        while self._stream.is_busy():
            yield
        total, weight = self._validation_totals.tolist()  # the only device read of the epoch
        loss = total / weight if self._validation_batches else 0.0
        self.losses.append(loss if math.isfinite(loss) else math.inf)
        if self.best_epoch == len(self.losses):
            _copy_tensors(self.model.state_dict(), self._best_state)

    def restore_best_model(self) -> NeuralNetwork:
        """Load the weights of `best_epoch`, and return the network in evaluation mode."""
        _copy_tensors(self._best_state, self.model.state_dict())
        return self.model.eval()

    def get_state(self) -> dict[str, Tensor]:
        """Return every tensor that training modifies, by name. They are not copies."""
        state = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        state |= {f"best.{name}": tensor for name, tensor in self._best_state.items()}
        optimiser_tensors = []
        for _, optimiser in self._phases:
            optimiser_tensors += optimiser.list_state_tensors()
        return state | {f"adam.{index}": tensor for index, tensor in enumerate(optimiser_tensors)}

    def restore_state(self, state: Mapping[str, Tensor], losses: list[float]) -> None:
        """Resume from a copy of `get_state` and the validation `losses` of the completed epochs."""
        _copy_tensors(state, self.get_state())
        self.losses = list(losses)

    def _create_eager_steps(self) -> list[StepFunction]:
        """Return one step per phase, then the validation step.

        They are not cached, since the reference cycle would delay freeing the fit's memory.
        """
        steps: list[StepFunction] = [
            partial(self._run_training_step, phase, optimiser) for phase, optimiser in self._phases
        ]
        if self._validation_batches:
            steps.append(partial(self._run_validation_step, self._validation_batches))
        return steps

    def _queue_epoch(
        self, steps: list[StepFunction], epoch: int, max_steps: float = math.inf
    ) -> Iterator[None]:
        seed = derive_seed(self._seed, epoch)
        rng = np.random.default_rng(seed)
        self._generator.manual_seed(seed)
        self.model.train()
        for (phase, optimiser), step in zip(self._phases, steps, strict=False):
            optimiser.start_epoch(epoch)
            for _ in range(phase.pass_count):
                self._plan_training_pass(rng)
                yield from _queue_pass(step, self._training_batches, max_steps)
        self.model.eval()
        if self._validation_batches:
            self._validation_totals.zero_()
            yield from _queue_pass(steps[-1], self._validation_batches, max_steps)

    def _measure_changes(self, initial_state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the effect of the steps since `initial_state`, as one vector per quantity."""
        weight_updates = [
            parameter - initial_state[f"model.{name}"]
            for name, parameter in self.model.named_parameters()
        ]
        moments = [moment for _, optimiser in self._phases for moment in optimiser.first_moments]
        buffers = [buffer for buffer in self.model.buffers() if buffer.is_floating_point()]
        quantities = {
            "weights": weight_updates,
            "gradients": moments,
            "running statistics": buffers,
            "validation losses": [self._validation_totals[:1]],
        }
        return {
            quantity: torch.cat([tensor.detach().flatten() for tensor in tensors]).cpu()
            for quantity, tensors in quantities.items()
            if tensors
        }

    def _plan_training_pass(self, rng: np.random.Generator) -> None:
        self._training_batches.plan_pass(rng, self.settings.random_crops, self.settings.sign_flips)

    def _run_training_step(self, phase: Phase, optimiser: Adam) -> None:
        with self._device.autocast():
            loss = phase.loss(self._training_batches.gather_next_batch())
        optimiser.run_step(loss)

    @torch.no_grad()
    def _run_validation_step(self, batches: Batches) -> None:
        batch = batches.gather_next_batch()
        with self._device.autocast():
            loss = self.model.loss(batch)
        self._validation_totals += torch.stack([loss, torch.ones_like(loss)]) * batch.weight.sum()


def _require_agreement(
    eager_changes: Mapping[str, Tensor], graph_changes: Mapping[str, Tensor]
) -> None:
    """Skip non-finite eager results: the engine reports the divergence later."""
    for quantity, expected in eager_changes.items():
        norm = expected.norm()
        error = (graph_changes[quantity] - expected).norm()
        if norm.isfinite() and not error <= _VERIFICATION_TOLERANCE * norm:
            raise FastPathError(
                f"a CUDA graph's {quantity} differ from eager execution by {error / norm:.1%}"
            )


def _queue_pass(step: StepFunction, batches: Batches, max_steps: float) -> Iterator[None]:
    batches.reset_cursor()
    for index in range(int(min(batches.step_count, max_steps))):
        batches.upload_batch(index)
        step()
        yield


def _copy_tensors(source: Mapping[str, Tensor], target: Mapping[str, Tensor]) -> None:
    """Copy in place, since a captured CUDA graph reads and writes fixed addresses."""
    for name, tensor in target.items():
        tensor.copy_(source[name])
