"""Inputs and params of `publish`, which copies a target's cached files to their stable names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from snakemake.io import ancient

from boldlens.errors import UserError
from boldlens.io.files import compute_digest, write_text
from boldlens.results.contents import OutputManifest
from boldlens.results.layout import PRIVATE, split_cache_path
from boldlens.study.inputs import list_input_paths
from boldlens.workflow.cache import CachedJob, JobId
from boldlens.workflow.data import DataInputs
from boldlens.workflow.execution import Execution
from boldlens.workflow.exits import exit_on_user_error
from boldlens.workflow.outcome_list import OutcomeListProducts
from boldlens.workflow.products import Products
from boldlens.workflow.study import Study

RECEIPTS = "work/published"
_CHECKPOINTS = (
    "check_study",
    "check_outcomes",
    "compute_connectivity",
    "run_explainer",
    "score_outcomes",
)
_SLOW_RULES = ("train", "tune", "apply_models", "fit_linear", "score_outcomes")


class Publication:
    def __init__(
        self,
        study: Study,
        data: DataInputs,
        products: Products | OutcomeListProducts,
        execution: Execution,
    ) -> None:
        self._study, self._data, self._products, self._execution = study, data, products, execution
        self.kind = "prediction" if study.declared.trained else "study"
        self.requested_targets: dict[str, None] = {}
        self._is_marker_written = False

    def get_receipt(self, target: str) -> str:
        """Return the output of the job that publishes `target`."""
        return f"{self._study.results}/{RECEIPTS}/{target}.json"

    def list_inputs(self, target: str) -> list[str]:
        """List the cached files of `target`, and the checkpoints that may still change its keys.

        A file that the cache has lost is not rebuilt while its published copy is current.
        """
        study = self._study
        with exit_on_user_error():
            manifest = self._open_results()
            if self._is_download_pending():
                return [study.download_marker, self._get_marker(is_outdated=True)]
            jobs = set(self._products.list_jobs(target))
            files = self._products.files
            manifest.require_usable([], files)
            forced_job = self._force_product(target)
            paths, producers = [], []
            is_complete = True
            for name, (job, output) in files.items():
                if job not in jobs or name.startswith(PRIVATE):
                    continue
                path = study.cache.resolve(job).outputs[output]
                is_published = manifest.is_published(split_cache_path(path)[1])
                is_complete &= is_published
                if Path(path).exists() or not is_published or job == forced_job:
                    paths.append(path)
                    producers.append(study.cache.resolve(job))
            is_current = is_complete and manifest.is_current(self.list_sources())

        self.requested_targets[target] = None
        ancestors = _find_ancestors(producers)
        study.invocation.discard_metadata(_iter_existing_outputs(ancestors))
        prerequisites = [
            next(iter(job.outputs.values())) for job in ancestors if job.rule in _CHECKPOINTS
        ]
        if any(job.rule in _SLOW_RULES and not job.is_complete for job in ancestors):
            # Outdated files are removed before a long fit, and not only after it.
            prerequisites.append(self.get_receipt("check"))
        # None is `ancient`: Snakemake never checks a job whose ancient input is being rebuilt.
        return [*paths, *sorted(set(prerequisites) - set(paths)), self._get_marker(not is_current)]

    def list_sources(self) -> list[str]:
        """List the paths below the cache of all files that the study can publish."""
        if self._is_download_pending():
            return []
        cache = self._study.cache
        outputs = (cache.resolve(job).outputs[name] for job, name in self._products.files.values())
        return [split_cache_path(path)[1] for path in outputs]

    def describe_request(self) -> dict[str, Any]:
        """Return the arguments of `OutputManifest.publish`."""
        with exit_on_user_error():
            sources = self.list_sources()
        return {"sources": sources, "identities": dict(self._study.cache.identities.used)}

    def list_clean_inputs(self) -> list[str]:
        """List the output of `check_study`, after which the keys of the current fits are known."""
        study = self._study
        with exit_on_user_error():
            self._open_results()
            if self._is_download_pending():
                return [study.download_marker]
            return [study.cache.resolve(study.check_job).outputs["plan"]]

    def list_retained_paths(self) -> list[str]:
        """List the paths below the cache that the current settings or the published files need.

        A job at or after a pending checkpoint has no final key yet, so all its outputs stay.
        """
        if self._is_download_pending():
            return []
        with exit_on_user_error():
            if self.requested_targets:
                raise UserError("`clean` would delete what other targets write. Run it separately.")
            manifest = OutputManifest(self._study.declared.results, self.kind)

        is_provisional: dict[CachedJob, bool] = {}

        def visit_job(job: CachedJob) -> bool:
            if job not in is_provisional:
                is_pending = job.rule in _CHECKPOINTS and not job.is_complete
                is_provisional[job] = any([is_pending, *map(visit_job, job.dependencies)])
            return is_provisional[job]

        for identifier, _ in self._products.files.values():
            visit_job(self._study.cache.resolve(identifier))
        paths = [f"parcellate/{batch}/index.json" for batch in self._data.batches]
        for job in is_provisional:
            path = split_cache_path(next(iter(job.outputs.values())))[1]
            directory = path.partition(f"/{job.key}/")[0]
            siblings = Path(self._study.cache.directory, directory).glob("*")
            keys = [sibling.name for sibling in siblings] if is_provisional[job] else [job.key]
            paths += [f"{directory}/{key}/job.log" for key in keys]
        return [*manifest.sources, *paths]

    def _open_results(self) -> OutputManifest:
        """Check and lock the results directory, and refresh the keys once the data are present."""
        study = self._study
        manifest = OutputManifest(study.declared.results, self.kind)
        manifest.require_usable(list_input_paths(study.declared), [])
        self._execution.start()
        if not self._is_download_pending():
            study.create_link()
            study.cache.refresh()
            if not study.invocation.is_local:
                self._data.share_inventory()
        return manifest

    def _force_product(self, target: str) -> JobId | None:
        """Pass `-f` or `-R` for a figure or a published file on to the job that writes it."""
        study = self._study
        if not study.invocation.is_forced(target, f"{study.results}/{target}"):
            return None
        job = self._products.find_producer(target)
        if job:
            study.invocation.force_outputs(study.cache.resolve(job).outputs.values())
        return job

    def _is_download_pending(self) -> bool:
        return bool(self._study.download_marker) and not Path(self._study.download_marker).exists()

    def _get_marker(self, is_outdated: bool) -> str:
        """Return an input that is newer than all outputs if the published files are outdated."""
        marker = Path(".snakemake", "boldlens", f"{compute_digest(self._study.results)}.state")
        if not marker.exists() or (is_outdated and not self._is_marker_written):
            write_text(marker, os.urandom(8).hex())
            self._is_marker_written = True
        return str(marker) if is_outdated else ancient(str(marker))


def _iter_existing_outputs(jobs: Iterable[CachedJob]) -> Iterator[str]:
    for job in jobs:
        if job.is_complete:
            yield from job.outputs.values()


def _find_ancestors(jobs: Iterable[CachedJob]) -> list[CachedJob]:
    """Find the jobs that `jobs` depend on, without the lost ones that nothing has to rebuild."""
    is_required: dict[CachedJob, bool] = {}
    pending = [(job, True) for job in jobs]
    while pending:
        job, required = pending.pop()
        if job not in is_required or required > is_required[job]:
            is_required[job] = required
            must_run = required and not job.is_complete
            pending += [(dependency, must_run) for dependency in job.dependencies]
    return [job for job, required in is_required.items() if required or job.is_complete]
