"""Peak resident memory, of this process or of its children."""

import resource
import sys
import threading
import time
from contextlib import suppress
from typing import Self

import psutil


def get_peak_mb() -> float:
    """Return this process's peak so far. Cases run boldlens first, to exclude the baseline."""
    units_per_mb = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_per_mb


class MemoryMonitor(threading.Thread):
    """A context in which `peak_mb` tracks the maximum total RSS of all child processes."""

    def __init__(self) -> None:
        super().__init__()
        self.peak_mb = 0.0
        self._is_active = True

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_active = False
        self.join()

    def sample_process(self, process: psutil.Process, megabytes: float) -> None:
        """Receive each child's RSS at each poll."""

    def run(self) -> None:
        while self._is_active:
            with suppress(psutil.Error):
                total_mb = 0.0
                for child in psutil.Process().children(recursive=True):
                    megabytes = child.memory_info().rss / 2**20
                    self.sample_process(child, megabytes)
                    total_mb += megabytes
                self.peak_mb = max(self.peak_mb, total_mb)
            time.sleep(0.2)
