"""Inputs and params of the rules that lead from the user's files to checked series."""

import os
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from boldlens.atlases.catalog import AtlasDefinition, get_atlas_definition
from boldlens.cohort.discovery import list_participants_files
from boldlens.cohort.sessions import list_observations
from boldlens.cohort.source import Source
from boldlens.cohort.spaces import describe_template_mismatch
from boldlens.errors import format_truncated_list
from boldlens.io.files import compute_checksum, compute_digest, get_input_size, read_json
from boldlens.io.threads import count_cpus
from boldlens.settings import ReadingSettings
from boldlens.workflow.cache import make_job_id
from boldlens.workflow.code import hash_script
from boldlens.workflow.exits import exit_on_user_error
from boldlens.workflow.study import Study, encode_json

_MAX_RUNS_PER_BATCH = 128

# The runs of a job of `parcellate`: each one's index among the sources, and its parcel ID by atlas.
type Batch = list[tuple[int, dict[str, str]]]


class DataInputs:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._runs_json: dict[tuple[str, bool], str] = {}
        self._cohort_json: dict[str, str] = {}
        self._is_shared = False

    def get_definition(self, atlas: str) -> AtlasDefinition:
        with exit_on_user_error():
            return get_atlas_definition(atlas, self._study.settings)

    def describe_atlas(self, atlas: str) -> dict[str, Any]:
        """Return the arguments of `build_atlas`: its definition, and a sample of its runs."""
        study, sources = self._study, self._study.inventory.list_sources(atlas)
        if self.get_definition(atlas).has_geometry:
            first_by_kind = {(s.format, s.space): s for s in reversed(sources) if s.is_dense}
            sources = list(first_by_kind.values())
        return {
            "definition": TypeAdapter(AtlasDefinition)
            .dump_json(self.get_definition(atlas))
            .decode(),
            "sources": encode_json(list(map(vars, sources))),
            "settings": study.select(ReadingSettings)({}),
            "trained": study.settings.trained and str(study.settings.trained),
            "custom_names": list(study.settings.custom_atlases),
        }

    def identify_atlas(self, atlas: str) -> str:
        """Hash what an atlas is built from, without the location of any file."""
        study = self._study
        atlas_definition = self.get_definition(atlas)
        sources = study.inventory.list_sources(atlas)
        with exit_on_user_error():
            if study.settings.trained:
                return _hash_file(study.settings.trained / "models" / "atlases" / f"{atlas}.npz")
            if not atlas_definition.has_geometry:  # it is inferred from its first region tables
                return compute_digest(self.describe_runs(atlas), study.select(ReadingSettings)({}))
            is_simulated = (
                study.settings.simulated and atlas in study.settings.simulation.parcellations
            )
            files = []
            for file in atlas_definition.files:
                if file.url:
                    files.append(file.sha256)
                else:
                    files.append("" if is_simulated else _hash_file(file.path))
        fields = {
            k: v
            for k, v in vars(atlas_definition).items()
            if isinstance(v, str | float | int | None)
        }
        kinds = sorted({(source.format, source.space) for source in sources if source.is_dense})
        simulation = is_simulated and study.cache.resolve(make_job_id("simulate")).key
        return compute_digest(fields, atlas_definition.rename, files, kinds, simulation)

    def describe_runs(self, atlas: str, is_holdout: bool = False) -> str:
        """List the runs of an atlas as JSON, with the signatures of their files."""
        if (atlas, is_holdout) not in self._runs_json:
            inventory = self._study.inventory
            sources = inventory.list_sources(atlas, is_holdout)
            self._runs_json[atlas, is_holdout] = encode_json(
                [*map(inventory.describe_source, sources)]
            )
        return self._runs_json[atlas, is_holdout]

    def describe_cohort(self, wildcards: Any) -> str:
        """Encode the cohort of a job's outcome as JSON."""
        scope = self._study.get_scope(wildcards)
        if scope.outcome not in self._cohort_json:
            self._cohort_json[scope.outcome] = encode_json(scope.inventory.cohort.as_json())
        return self._cohort_json[scope.outcome]

    @cached_property
    def study_json(self) -> str:
        """The cohorts of all outcomes, without their holdouts."""
        study = self._study.inventory.study
        outcomes = {
            label: replace(listed, holdout=None) for label, listed in study.outcomes.items()
        }
        return encode_json(replace(study, holdout=None, outcomes=outcomes).as_json())

    @cached_property
    def has_features(self) -> bool:
        """Whether blocks of features are read. A prediction needs them only for a stack."""
        settings = self._study.settings
        is_used = "stack" in settings.models or not settings.trained
        return is_used and any(settings.features.values())

    @cached_property
    def feature_request(self) -> str:
        """The JSON of all that determines the blocks of features, in both cohorts."""
        inventory, settings = self._study.inventory, self._study.settings
        keys = {"features", "missing_values", "columns", "simulation", "seed"}
        paths = [*list_participants_files(settings), *settings.feature_files.values()]
        cohorts = filter(None, [inventory.cohort, inventory.study.holdout])
        request = {
            "settings": settings.model_dump(mode="json", include=keys),
            "signatures": [inventory.signatures[str(path)] for path in paths],
            "observations": [list_observations(cohort, settings) for cohort in cohorts],
            "tasks": sorted(set(inventory.cohort.tasks.values())),
            "grouped_by": inventory.cohort.grouped_by,
        }
        return encode_json(request)

    def list_parcel_ids(self, atlas: str, is_holdout: bool = False) -> list[str]:
        """List the ID of each run's parcels on `atlas`. That of a region table is empty."""
        id_by_index = {
            index: ids[atlas]
            for batch in self.batches.values()
            for index, ids in batch
            if atlas in ids
        }
        inventory = self._study.inventory
        return [
            id_by_index.get(index, "")
            for index, source in enumerate(inventory.sources)
            if source.is_usable_for_atlas(atlas)
            and (index >= len(inventory.cohort.sources)) == is_holdout
        ]

    def describe_batch(self, batch: str) -> list[tuple[dict[str, Any], dict[str, str]]]:
        """Return each run of a batch, with its parcel ID by atlas."""
        sources = self._study.inventory.sources
        return [(vars(sources[index]), ids) for index, ids in self.batches[batch]]

    def list_batch_atlases(self, batch: str) -> list[str]:
        return list(dict.fromkeys(atlas for _, ids in self.batches[batch] for atlas in ids))

    @cached_property
    def batches(self) -> dict[str, Batch]:
        """The jobs of `parcellate`, by name. Those in the cache keep their runs."""
        if stored := self._study.stored_inventory:
            return stored["batches"]
        cached: dict[str, str] = {}
        for path in sorted(Path(self._study.cache.directory, "parcellate").glob("*/index.json")):
            cached |= dict.fromkeys(read_json(path), path.parent.name)
        batches: dict[str, Batch] = {}
        uncached = []
        for index, ids in self._list_parcel_ids():
            by_batch: dict[str, dict[str, str]] = {}
            for atlas, parcel_id in ids.items():
                by_batch.setdefault(cached.get(parcel_id, ""), {})[atlas] = parcel_id
            if new_ids := by_batch.pop("", None):
                uncached.append((index, new_ids))
            for name, batch_ids in by_batch.items():
                batches.setdefault(name, []).append((index, batch_ids))
        size = max(min(-(-len(uncached) // count_cpus()), _MAX_RUNS_PER_BATCH), 1)
        for start in range(0, len(uncached), size):
            batch = uncached[start : start + size]
            batches[compute_digest([ids for _, ids in batch])] = batch
        return batches

    def share_inventory(self) -> None:
        """Spare the cluster jobs of this invocation a scan, which could also give other batches."""
        if not self._is_shared:
            self._study.share_inventory(self._study.inventory.to_json() | {"batches": self.batches})
            self._is_shared = True

    def list_batches(self, atlas: str) -> list[str]:
        """Name the jobs of `parcellate` that hold runs on `atlas`."""
        return [
            name for name, batch in self.batches.items() if any(atlas in ids for _, ids in batch)
        ]

    def is_parcellated(self, batch: str) -> bool:
        return Path(self._study.cache.directory, "parcellate", batch, "parcels.npz").exists()

    def list_dense_files(self, batch: str) -> list[str]:
        """List the existing images of a batch. Snakemake would read braces as wildcards."""
        inventory = self._study.inventory
        sources = [inventory.sources[index] for index, _ in self.batches[batch]]
        if inventory.settings.simulated:
            return []
        paths = [path for source in sources for path in _list_images(source)]
        return [
            os.path.normpath(path)
            for path in paths
            if inventory.signatures[path] and not re.search("[{}<>]", path)
        ]

    def count_bytes(self, atlas: str) -> int:
        """Estimate the size of an atlas's series: its tables, or 2 MB per dense run."""
        inventory = self._study.inventory
        return sum(
            2_000_000 if source.is_dense else (inventory.signatures[source.path] or [0])[0]
            for source in inventory.list_sources(atlas)
        )

    @cached_property
    def has_relative_rms(self) -> bool:
        """Whether head motion is HCP's relative RMS in any run."""
        return any("RelativeRMS" in s.confounds for s in self._study.inventory.cohort.sources)

    @cached_property
    def notes(self) -> list[str]:
        """The plan's notes that follow from the settings and the files' names."""
        settings, cohort = self._study.settings, self._study.inventory.cohort
        notes = list(self._study.inventory.notes)
        for atlas_definition in map(self.get_definition, settings.atlases):
            if "non-commercial" in atlas_definition.terms:
                notes.append(f"{atlas_definition.title}: {atlas_definition.terms}")
            spaces = {
                source.space
                for source in cohort.sources
                if source.is_usable_for_atlas(atlas_definition.name)
            }
            if mismatch := describe_template_mismatch(
                atlas_definition.title, atlas_definition.volume_spaces, spaces
            ):
                notes.append(mismatch)
        denoised_count = sum(source.denoised and not source.fault for source in cohort.sources)
        if settings.cleaning.strategy and denoised_count:
            notes.append(
                f"`cleaning.strategy` skips {denoised_count} runs that are denoised already."
            )
        custom = {
            name: model for name, model in settings.custom_models.items() if name in settings.fitted
        }
        estimators = [name for name, model in custom.items() if not model.is_module]
        if estimators and not settings.trained:
            notes.append(
                f"models/ stores the fitted {format_truncated_list(estimators)}. An SVM or k-NN "
                "contains subjects' "
                "data: do not share it."
            )
        if self.has_relative_rms:
            notes.append(
                "Motion is HCP's relative RMS, which is about half the framewise displacement."
            )
        if any(subject.session for subject in cohort.subjects):
            notes.append("The outcome differs between sessions, so each is a separate subject.")
        return notes

    def _list_parcel_ids(self) -> Batch:
        inventory, cache = self._study.inventory, self._study.cache
        atlas_keys = {
            atlas: cache.resolve(make_job_id("build_atlas", atlas=atlas)).key
            for atlas in inventory.settings.atlases
        }
        runs = []
        for index, source in enumerate(inventory.sources):
            if source.is_dense:
                signatures = [inventory.signatures[path] for path in _list_images(source)]
                # Simulated files share one signature.
                name = inventory.settings.simulated and inventory.get_relative_path(source.path)
                run_hash = compute_digest(hash_script("parcellate"), signatures, source.space, name)
                atlases = filter(source.is_usable_for_atlas, atlas_keys)
                runs.append(
                    (index, {atlas: f"{run_hash}-{atlas_keys[atlas]}" for atlas in atlases})
                )
        return runs


def _list_images(source: Source) -> list[str]:
    return [path for path in (source.path, source.right, source.mask) if path]


def _hash_file(path: Path) -> str:
    get_input_size(path)
    return compute_checksum(path)
