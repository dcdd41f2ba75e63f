"""Error rates and power of every interval, test and verdict, on 30 regions of ABIDE's series.

Labels and effects are simulated. Each part is also a separate case.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.connection_errors import benchmark_connection_errors
from benchmarks.measure import Result
from benchmarks.score_errors import (
    benchmark_comparison_errors,
    benchmark_iterative_errors,
    benchmark_score_errors,
)
from benchmarks.verdict_errors import benchmark_verdict_errors


def benchmark_error_rates(directory: Path) -> Iterator[Result]:
    yield from benchmark_score_errors(directory)
    yield from benchmark_iterative_errors(directory)
    yield from benchmark_comparison_errors(directory)
    yield from benchmark_verdict_errors(directory)
    yield from benchmark_connection_errors(directory)
