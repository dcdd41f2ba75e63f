"""The CUDA device: one stream per fit, steps replayed as CUDA graphs, and memory fallbacks."""

import gc
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary, finalize

import torch
from torch import Tensor

from boldlens.errors import UserError
from boldlens.training.dataset import Dataset
from boldlens.training.device import Device, ExecutionStream, FastPathError, StepFunction

_MAX_DATA_FRACTION = 0.6  # of the free GPU memory; the remainder is reserved for the fits
_WORKSPACE_VARIABLE = "CUBLAS_WORKSPACE_CONFIG"


class FallbackWarning(UserWarning):
    """Training continues in a slower mode, with the same result."""


class CudaExecutionStream(ExecutionStream):
    """A CUDA stream that belongs to one fit. Each step on it is one CUDA graph."""

    has_graphs = True

    def __init__(self, cuda_stream: torch.cuda.Stream) -> None:
        self._cuda_stream = cuda_stream

    def make_current(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._cuda_stream)

    def capture_step(
        self, step: StepFunction, reset_cursor: StepFunction, generator: torch.Generator
    ) -> StepFunction:
        for _ in range(3):  # warm-up: cuDNN and cuBLAS must be initialised before the capture
            reset_cursor()
            step()
        reset_cursor()
        graph = torch.cuda.CUDAGraph()
        if torch.__version__ < "2.16":  # later versions register generators during the capture
            graph.register_generator_state(generator)
        try:
            # Capture on this fit's stream: graphs that are captured on one stream share a cuBLAS
            # workspace. Freeing one graph frees it, so a fit's graphs must be freed together.
            with torch.cuda.graph(graph, stream=self._cuda_stream):
                step()
        except RuntimeError as error:  # the step has just run eagerly, so the capture is the cause
            if _is_out_of_memory(error):
                raise
            raise FastPathError(
                f"a step could not be captured as a CUDA graph ({error})"
            ) from error
        return graph.replay

    def is_busy(self) -> bool:
        return not self._cuda_stream.query()


class Cuda(Device):
    """One GPU. If `fast_path` is false, it trains one fit at a time, without CUDA graphs."""

    scoring_batch_frames = 32_768

    def __init__(
        self,
        precision: str = "auto",
        index: int = 0,
        max_concurrent_fits: int = 10,
        fast_path: bool = True,
    ) -> None:
        super().__init__(precision, f"cuda:{index}")
        self.max_concurrent_fits = max_concurrent_fits
        self.fast_path = fast_path
        self._running_count = 1  # when `has_capacity` last admitted a fit
        self._uploads_datasets = True
        self._uploaded_rows: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self._idle_streams: list[torch.cuda.Stream] = []

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.torch)

    def has_bfloat16(self) -> bool:
        return torch.cuda.get_device_capability(self.torch)[0] >= 8

    @contextmanager
    def enable_determinism(self, strict: bool = True) -> Iterator[None]:
        backends = get_float32_backends()
        previous_precisions = [backend.fp32_precision for backend in backends]
        deterministic: Any = torch.utils.deterministic
        was_deterministic = torch.are_deterministic_algorithms_enabled()
        was_warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        was_filling_memory = deterministic.fill_uninitialized_memory
        had_workspace_variable = _WORKSPACE_VARIABLE in os.environ
        os.environ.setdefault(_WORKSPACE_VARIABLE, ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=not strict)
        deterministic.fill_uninitialized_memory = False
        for backend in backends:
            backend.fp32_precision = "ieee"  # disables TF32
        try:
            with torch.cuda.device(self.torch):
                yield
        finally:
            torch.use_deterministic_algorithms(was_deterministic, warn_only=was_warn_only)
            deterministic.fill_uninitialized_memory = was_filling_memory
            for backend, precision in zip(backends, previous_precisions, strict=True):
                backend.fp32_precision = precision
            if not had_workspace_variable:
                del os.environ[_WORKSPACE_VARIABLE]

    def upload_dataset(self, data: Dataset) -> tuple[Tensor, Dataset]:
        frame_counts = data.runs["frames"]
        row_count = int(frame_counts.sum())
        byte_count = row_count * data.region_count * self.dtype.itemsize
        if not self._uploads_datasets or byte_count > _MAX_DATA_FRACTION * self._get_free_bytes():
            return super().upload_dataset(data)
        host_rows = torch.from_numpy(data.rows)
        rows = torch.empty(row_count, data.region_count, dtype=self.dtype, device=self.torch)
        for run, start in zip(rows.split(frame_counts.tolist()), data.runs["start"], strict=True):
            run.copy_(host_rows[start : start + len(run)].to(self.torch))
        torch.cuda.current_stream().synchronize()  # other fits read the rows from other streams
        self._uploaded_rows[id(rows)] = rows
        return rows, data.with_rows(data.rows, frame_counts)

    def create_stream(self) -> ExecutionStream:
        if not self.fast_path:
            return ExecutionStream()
        # torch assigns its 32 streams round-robin, so a new request could return one in use.
        if self._idle_streams:
            cuda_stream = self._idle_streams.pop()
        else:
            cuda_stream = torch.cuda.Stream(self.torch)
        stream = CudaExecutionStream(cuda_stream)
        finalize(stream, self._idle_streams.append, cuda_stream)
        return stream

    def has_capacity(self, running_count: int) -> bool:
        """Return whether memory suffices for a new dataset and one more fit of average size."""
        if not self.fast_path or running_count >= self.max_concurrent_fits:
            return running_count == 0
        torch.cuda.empty_cache()  # otherwise the memory of completed fits counts as reserved
        if running_count:
            data_bytes = sum(rows.nbytes for rows in self._uploaded_rows.values())
            bytes_per_fit = (torch.cuda.memory_reserved(self.torch) - data_bytes) / running_count
            if (1 - _MAX_DATA_FRACTION) * self._get_free_bytes() <= 1.2 * bytes_per_fit:
                return False
        self._running_count = running_count + 1
        return True

    def run_with_fallbacks[T](self, function: Callable[[], T]) -> T:
        while True:
            try:
                return function()
            except FastPathError as error:
                self.fast_path = False
                message = f"On {self.name}, {error}. Training continues without CUDA graphs."
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
                fallback = self._reduce_memory_use()
                message = f"{self.name} ran out of memory. Training continues {fallback}."
            warnings.warn(message, FallbackWarning, stacklevel=1)
            torch.cuda.synchronize(self.torch)
            gc.collect()  # the traceback referenced the failed fits
            with suppress(RuntimeError):  # some torch versions raise after a failed capture
                torch.cuda.empty_cache()

    def _reduce_memory_use(self) -> str:
        """Switch to the next fallback, and return its description."""
        concurrent_fits = min(self._running_count, self.max_concurrent_fits)
        if self.fast_path and concurrent_fits > 1:
            self.max_concurrent_fits = concurrent_fits // 2
            return f"with at most {self.max_concurrent_fits} concurrent fits"
        if self.fast_path:
            self.fast_path = False
            return "without CUDA graphs"
        if self._uploads_datasets:
            self._uploads_datasets = False
            return "with the data in host memory"
        raise UserError(
            f"{self.name} has too little free memory for a single fit. Lower "
            "`training.batch_size`, stop other processes on that GPU, or set `device: cpu`."
        ) from None

    def _get_free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.torch)[0]


def get_float32_backends() -> list[Any]:
    """Return the torch backends whose `fp32_precision` can enable TF32."""
    cudnn: Any = torch.backends.cudnn
    return [cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul]


def _is_out_of_memory(error: BaseException | None) -> bool:
    """Also match the messages of cuBLAS and cuDNN, and the error behind an aborted capture."""
    if error is None:
        return False
    matches_message = any(text in str(error) for text in ("out of memory", "ALLOC_FAILED"))
    return (
        isinstance(error, torch.OutOfMemoryError)
        or matches_message
        or _is_out_of_memory(error.__context__)
    )
