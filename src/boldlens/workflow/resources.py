"""Resource requests. Memory and time scale with the input size, and double at each retry."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from boldlens.io.files import read_json
from boldlens.io.threads import count_cpus
from boldlens.workflow.cache import RuleFunction
from boldlens.workflow.exits import exit_on_user_error
from boldlens.workflow.fits import FitInputs
from boldlens.workflow.study import PerOutcome, Study
lazy from boldlens.training.hardware import count_usable_gpus

type Cost = tuple[float, float]  # a fixed amount, and an amount per MB of input

_MAX_THREADS = 8
_CLUSTER_THREADS = 4
_MAX_RUNS_PER_THREAD = 200  # of a study whose jobs are too short to gain from threads
# The `Cost` in MB of memory, and that in seconds.
_NETWORK_COSTS = ((1500, 2.5), (600, 0))
_LINEAR_COSTS = ((2000, 6), (900, 0.5))
# Seconds per fit and MB of input. On a CPU, about what the slowest such model takes on ABIDE.
_LINEAR_RATE, _CPU_RATE, _GPU_RATE = 0.05, 1.5, 0.3
_CUDA_MB = 2500
_FITS_PER_EXPLANATION = 5  # that explaining or applying a model costs


class ResourceEstimator:
    def __init__(self, study: Study, fits: PerOutcome[FitInputs]) -> None:
        self._study, self._fits, self._invocation = study, fits, study.invocation
        self.machine_note = ""

    def estimate(
        self,
        memory_mb: Cost = (2000, 20),
        seconds: Cost = (900, 20),
        size: RuleFunction | None = None,
    ) -> dict[str, Any]:
        """Make the `resources` of a rule. `size` gives the bytes that it reads beside its input."""

        def get_size(wildcards: Any, input: Any) -> float:
            return size(wildcards) / 1e6 if size else _sum_megabytes(input)

        return self._create_functions(lambda _: (memory_mb, seconds), get_size, lambda _: 0)

    def estimate_for_model(self, kind: str = "") -> dict[str, Any]:
        """Make the `resources` of a rule with the wildcard `model`. `kind` is fit, search or ""."""

        def get_costs(wildcards: Any) -> tuple[Cost, Cost]:
            is_network = self._fits[wildcards].get_spec(wildcards.model).is_network
            (base, per_mb), seconds = _NETWORK_COSTS if is_network else _LINEAR_COSTS
            gpu_count = self._count_gpus(wildcards)
            rate = (_GPU_RATE if gpu_count else _CPU_RATE) if is_network else _LINEAR_RATE
            per_mb_seconds = seconds[1] + rate * self._count_fits(wildcards, kind)
            return (base + _CUDA_MB * gpu_count, per_mb), (seconds[0], per_mb_seconds)

        functions = self._create_functions(
            get_costs, lambda _, input: _sum_megabytes(input), self._count_gpus
        )
        return functions | {"gpu": self._count_gpus}

    def count_shared_threads(self, _wildcards: Any = None) -> int:
        """Count the threads of a job that can divide its work, of which each atlas has one."""
        if not self._invocation.is_local:
            return _CLUSTER_THREADS
        if len(self._study.inventory.cohort.sources) <= _MAX_RUNS_PER_THREAD:
            return 1
        return min(-(-self._count_cores() // len(self._study.settings.atlases)), _MAX_THREADS)

    def count_exclusive_threads(self, _wildcards: Any = None) -> int:
        """Count the threads of a job that nothing runs beside."""
        return (
            min(self._count_cores(), _MAX_THREADS)
            if self._invocation.is_local
            else _CLUSTER_THREADS
        )

    def count_explanation_threads(self, wildcards: Any) -> int:
        """Count the threads of an attribution. That of a closed-form model is serial."""
        is_network = self._fits[wildcards].get_spec(wildcards.model).is_network
        return self._study.settings.training.cpu_threads if is_network else 1

    def count_model_threads(self, wildcards: Any) -> int:
        if self._fits[wildcards].get_spec(wildcards.model).is_network:
            return self._study.settings.training.cpu_threads
        is_main = dict(wildcards.items()).get("experiment") == "main"
        return self.count_shared_threads() if is_main or not self._invocation.is_local else 1

    def _create_functions(
        self,
        get_costs: Callable[[Any], tuple[Cost, Cost]],
        get_size: Callable[[Any, Any], float],
        count_gpus: RuleFunction,
    ) -> dict[str, Any]:
        cluster = self._study.declared.cluster

        def estimate_memory(wildcards: Any, input: Any, attempt: int) -> int:
            base, per_mb = get_costs(wildcards)[0]
            return math.ceil((base + per_mb * get_size(wildcards, input)) * 2 ** (attempt - 1))

        def estimate_minutes(wildcards: Any, input: Any, attempt: int) -> int:
            base, per_mb = get_costs(wildcards)[1]
            minutes = (base + per_mb * get_size(wildcards, input)) / 60 * 2 ** (attempt - 1)
            return math.ceil(min(minutes, 60 * cluster.max_hours))

        def get_partition(wildcards: Any) -> str | None:
            return cluster.gpu_partition if count_gpus(wildcards) else cluster.cpu_partition

        return {
            "mem_mb": estimate_memory,
            "runtime": estimate_minutes,
            "slurm_partition": get_partition,
            "slurm_account": lambda _: cluster.account,
        }

    def _count_cores(self) -> int:
        return min(self._invocation.core_count, count_cpus())

    def _count_gpus(self, wildcards: Any) -> int:
        return int(self._fits[wildcards].get_spec(wildcards.model).is_network and self._has_gpus)

    @cached_property
    def _has_gpus(self) -> bool:
        settings = self._study.declared
        if not self._invocation.is_local:
            if settings.device == "cpu" and settings.cluster.gpus:
                self.machine_note = "`device` is cpu. To request no GPU, set `cluster.gpus: false`."
            return settings.cluster.gpus
        with exit_on_user_error():
            count, reason = count_usable_gpus(settings.device)
        gpus = {0: "no GPU", 1: "1 GPU"}.get(count, f"{count} GPUs")
        self.machine_note = (
            f"boldlens uses {self._count_cores()} CPU cores and {gpus}. {reason}".strip()
        )
        return count > 0

    def _count_fits(self, wildcards: Any, kind: str) -> float:
        if kind:
            with suppress(OSError, KeyError):  # the check has not run yet
                check = self._study.cache.resolve(self._study.get_scope(wildcards).check_job)
                counts = read_json(check.outputs["fits"])
                return counts[f"{kind} {self._fits[wildcards].get_job(wildcards)}"]
        return _FITS_PER_EXPLANATION


def _sum_megabytes(paths: Any) -> float:
    """Snakemake evaluates this again once a missing file exists."""
    return sum(Path(path).stat().st_size for path in paths) / 1e6
