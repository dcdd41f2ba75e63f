"""How Snakemake was invoked. Only this module reads the Snakefile's `workflow` object."""

from collections.abc import Iterable
from typing import Any

from snakemake.io import IOFile
from snakemake.settings.enums import RerunTrigger


class Invocation:
    """All but `is_main_process` are known only once Snakemake builds its graph."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.is_main_process: bool = workflow.is_main_process

    @property
    def is_local(self) -> bool:
        return self._workflow.local_exec

    @property
    def core_count(self) -> int:
        return self._workflow.cores

    @property
    def is_touching(self) -> bool:
        return self._workflow.touch

    @property
    def is_executing(self) -> bool:
        """Whether jobs will run, as opposed to a dry run, a graph or a report."""
        return self._workflow.executor_plugin is not None and not self._workflow.dryrun

    @property
    def is_partial(self) -> bool:
        """Whether `--until` or `--omit-from` is given."""
        settings = self._workflow.dag_settings
        return bool(settings.until or settings.omit_from)

    @property
    def has_forced_jobs(self) -> bool:
        settings = self._workflow.dag_settings
        return bool(settings.forceall or settings.forcetargets or settings.forcerun)

    def is_forced(self, *targets: str) -> bool:
        """Return whether `-f` or `-R` applies to one of these rule names or paths."""
        settings = self._workflow.dag_settings
        forced = [*settings.forcerun, *(settings.targets if settings.forcetargets else ())]
        return not set(targets).isdisjoint(map(str, forced))

    def has_target_containing(self, text: str) -> bool:
        return any(text in str(target) for target in self._workflow.dag_settings.targets)

    def force_outputs(self, paths: Iterable[str]) -> None:
        self._workflow.dag.forcefiles.update(paths)

    def disable_checkpoints(self) -> None:
        """With `is_partial`, Snakemake 9.27 would drop every job that follows a checkpoint."""
        for rule in self._workflow.rules:
            rule.is_checkpoint = False

    def discard_metadata(self, paths: Iterable[str]) -> None:
        """Keep Snakemake from rerunning these outputs for a change of unkeyed params or inputs.

        The profiles switch those triggers off, but do not apply to a `module`.
        """
        if set(self._workflow.dag_settings.rerun_triggers) - {RerunTrigger.MTIME}:
            for path in paths:
                self._workflow.persistence.cleanup_metadata(IOFile(path))
