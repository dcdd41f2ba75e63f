"""Multithreading whose results do not depend on the thread count."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

lazy from threadpoolctl import threadpool_limits

_BUFFERED_ITEMS_PER_THREAD = 8


def count_cpus() -> int:
    """Count the cores available to this process, within its affinity mask and cgroup quota."""
    count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, max(1, quota // period))
    return count


def map_threaded[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Map `function` over `items` in order. One BLAS thread per call fixes the order of sums."""
    with threadpool_limits(1):
        if threads == 1:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(function, items, buffersize=_BUFFERED_ITEMS_PER_THREAD * threads)
