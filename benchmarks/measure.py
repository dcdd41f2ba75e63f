"""Timers, and the result of a benchmark case."""

import multiprocessing
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class Skipped(Exception):
    """The case cannot run on this machine. The message names the missing requirement."""


@dataclass(frozen=True)
class Result:
    case: str
    device: str = ""
    seconds: float | None = None
    baseline: str = ""
    baseline_seconds: float | None = None
    peak_mb: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float | None:
        if not (self.baseline_seconds and self.seconds):
            return None
        return self.baseline_seconds / self.seconds

    def __str__(self) -> str:
        parts = [
            self.device,
            self.seconds and f"{self.seconds:.3g} s",
            self.ratio and f"{self.ratio:.2f}x {self.baseline} ({self.baseline_seconds:.3g} s)",
            self.peak_mb and f"{self.peak_mb:.0f} MB",
            self.note,
        ]
        return f"{self.case}: " + "; ".join(str(part) for part in parts if part)


def time_call[T](function: Callable[[], T], repeat_count: int = 1) -> tuple[float, T]:
    """Return the median wall time in seconds, and the last return value."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations), result


def run_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` in a new process, which inherits no cache or torch or allocator setting."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_command(*arguments: str | Path, cwd: Path | None = None) -> str:
    """Run a command, and return its stdout and stderr."""
    process = subprocess.run(arguments, cwd=cwd, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stdout[-2000:] + process.stderr[-4000:])
    return process.stderr + process.stdout


def get_data_directory() -> Path:
    if directory := os.environ.get("BOLDLENS_TEST_DATA"):
        return Path(directory).resolve()
    raise Skipped("needs real data: set BOLDLENS_TEST_DATA")


def format_range(values: Sequence[float]) -> str:
    """Format the mean, the minimum and the maximum."""
    return f"{statistics.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def format_values(values: Mapping[str, float], number_format: str = ".3f") -> str:
    return ", ".join(f"{name} {value:{number_format}}" for name, value in values.items())


def format_fields(case: str, fields: Mapping[str, Any]) -> str:
    """Format a note that `benchmarks.page` renders as a table row."""
    return "; ".join([case, *(f"{name}: {value}" for name, value in fields.items())])
