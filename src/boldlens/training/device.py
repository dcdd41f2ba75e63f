"""The device interface of the engine, implemented for the CPU. `cuda` overrides what differs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from boldlens.training.dataset import Dataset

type StepFunction = Callable[[], None]


class FastPathError(RuntimeError):
    """A step could not be captured as a CUDA graph, or the graph disagrees with eager execution."""


class ExecutionStream:
    """The work queue of one fit. This base class executes steps eagerly and synchronously."""

    has_graphs = False

    def make_current(self) -> AbstractContextManager[Any]:
        """Return a context manager within which work is queued on this stream."""
        return nullcontext()

    def capture_step(
        self, step: StepFunction, reset_cursor: StepFunction, generator: torch.Generator
    ) -> StepFunction:
        """Return a function that repeats `step`.

        Capturing may execute `step`, so the caller must restore the state that it modifies.
        """
        return step

    def is_busy(self) -> bool:
        """Return whether queued work is still running."""
        return False


class Device:
    """The hardware and precision in which networks run. Constructing one has no side effects."""

    scoring_batch_frames = 4096  # so that a batch fits in a CPU's cache

    def __init__(self, precision: str = "auto", name: str = "cpu") -> None:
        self.torch = torch.device(name)
        uses_bfloat16 = precision == "bfloat16" or (precision == "auto" and self.has_bfloat16())
        self.dtype = torch.bfloat16 if uses_bfloat16 else torch.float32

    def __str__(self) -> str:
        return f"{self.name} in {self.precision}"

    @property
    def name(self) -> str:
        """The GPU's model name, or "CPU"."""
        return "CPU"

    @property
    def precision(self) -> str:
        """Either "float32" or "bfloat16"."""
        return str(self.dtype).removeprefix("torch.")

    def describe_hardware(self, stream: ExecutionStream) -> dict[str, str]:
        """Return the `hardware` field of a model that was trained on `stream`."""
        path = "graphs" if stream.has_graphs else "plain"  # "plain" is eager execution
        return {"device": self.name, "precision": self.precision, "path": path}

    def has_bfloat16(self) -> bool:
        """Return whether bfloat16 is native. Emulated bfloat16 is slower than float32."""
        has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
        return has_avx512 and torch.cpu._is_avx512_bf16_supported()

    def autocast(self) -> torch.autocast:
        """Return a context manager that runs forward passes in the device's precision."""
        is_enabled = self.dtype == torch.bfloat16
        return torch.autocast(self.torch.type, torch.bfloat16, is_enabled, cache_enabled=False)

    def enable_determinism(self, strict: bool = True) -> AbstractContextManager[Any]:
        """Return a context manager that enables deterministic kernels, then restores the settings.

        An operation without a deterministic kernel raises if `strict`, and otherwise warns.
        """
        return nullcontext()

    def upload_dataset(self, data: Dataset) -> tuple[Tensor, Dataset]:
        """Return the rows, on the device if they fit, and a dataset whose tables index them."""
        return torch.from_numpy(data.rows), data

    def should_stream_batches(self, rows: Tensor) -> bool:
        """Return whether each batch of `rows` must be copied from the host."""
        return rows.device != self.torch

    def create_stream(self) -> ExecutionStream:
        """Create the stream for a new fit."""
        return ExecutionStream()

    def has_capacity(self, running_count: int) -> bool:
        """Return whether another fit may start. On a CPU, other jobs occupy the other cores."""
        return running_count == 0

    def run_with_fallbacks[T](self, function: Callable[[], T]) -> T:
        """Call `function`, and retry in a slower mode after each failure that the device causes."""
        return function()
