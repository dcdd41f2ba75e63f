"""Open a job's inputs. Only the scripts use this."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldlens.cohort.features import Blocks
from boldlens.cohort.outcome import parse_outcome
from boldlens.errors import UserError
from boldlens.io.files import compute_digest, read_json
from boldlens.io.tables import read_by_subject, read_table
from boldlens.models import ModelSpec, get_model_spec
from boldlens.series.connectivity import ConnectivitySource
from boldlens.series.store import CleanedSeries, is_run_selected, load_series
from boldlens.settings import FitSettings
from boldlens.training.connectivity_dataset import (
    ConnectivityDataset,
    build_input_from_vectors,
    concatenate_atlas_features,
)
from boldlens.training.dataset import Dataset, build_series_dataset
from boldlens.training.fitted_model import FittedModel
from boldlens.training.splits import CrossValidation
from boldlens.training.storage import load_arrays, load_fitted_models, save_arrays
from boldlens.workflow.code import hash_file
lazy from boldlens.training.device import Device
lazy from boldlens.training.hardware import acquire_device


class ModelJob:
    """The inputs and params that all rules with the wildcard `model` share."""

    def __init__(self, snakemake: Any) -> None:
        self._snakemake = snakemake
        self.settings = FitSettings.model_validate(snakemake.params.settings)
        self.outcome = parse_outcome(snakemake.params.outcome)
        self.spec: ModelSpec = get_model_spec(
            snakemake.wildcards.model, self.settings.custom_models
        )
        for path, expected in snakemake.params.custom_files.items():
            if hash_file(Path(path)) != expected:
                raise UserError("this file was edited during the run. Run the command again.", path)

    def load_data(self) -> Dataset | ConnectivityDataset:
        """Open the series, or the connectivity of one atlas or of all."""
        inputs = self._snakemake.input
        if not inputs.connectivity:
            return build_series_dataset(load_used_series(inputs.series))
        data = load_connectivity(inputs.connectivity, self.spec.is_network)
        if inputs.series:  # for fits on some of the regions
            return replace(
                data,
                origin=ConnectivitySource(load_used_series(inputs.series), self.spec.input_kind),
            )
        return data

    def load_models(self, paths: Iterable[str]) -> list[FittedModel]:
        return [
            model
            for path in paths
            for model in load_fitted_models(path, self.settings.custom_models)
        ]

    @contextmanager
    def claim_device(self, is_required: bool = False) -> Iterator[Device | None]:
        """Claim a network's device. A closed-form model gets the CPU if one `is_required`."""
        if not (self.spec.is_network or is_required):
            yield None
            return
        requested = self.settings.device if self.spec.is_network else "cpu"
        has_gpu, threads = bool(self._snakemake.resources.gpu), self._snakemake.threads
        is_strict = not self.spec.custom
        with acquire_device(
            requested, has_gpu, self.settings.training, threads, is_strict
        ) as device:
            yield device

    def get_checkpoint_directory(self, device: Device | None = None) -> Path:
        """Another device would resume with other rounding, so each has its own directory."""
        directory = Path(self._snakemake.log[0]).with_name("checkpoints")
        return directory / compute_digest(str(device)) if device else directory


def load_used_series(paths: list[str]) -> CleanedSeries:
    """Map the used runs, given the paths of the series, ..., the used runs and the timing."""
    series, *_, used, timing = paths
    return load_series(Path(series).parent, read_json(timing)).subset_runs(read_table(used))


def load_connectivity(paths: list[str], is_network: bool = False) -> Any:
    """Open what `request_connectivity` lists, for one atlas or several concatenated."""
    parts = [
        load_atlas_connectivity(*group, is_network) for group in batched(paths, 4, strict=True)
    ]
    return parts[0] if len(parts) == 1 else concatenate_atlas_features(parts)


def load_atlas_connectivity(
    vectors_path: str,
    runs_path: str,
    metadata_path: str,
    used_path: str = "",
    is_network: bool = False,
) -> Any:
    """Open the outputs of `compute_connectivity`. With `used_path`, select the runs it lists."""
    metadata, runs = read_json(metadata_path), read_table(runs_path)
    vectors = np.load(vectors_path, "c")
    if used_path and not (is_used := is_run_selected(runs, read_table(used_path))).all():
        vectors, runs = vectors[is_used], runs[is_used].reset_index(drop=True)
    return build_input_from_vectors(
        metadata["measure"], is_network, vectors, runs, metadata["regions"]
    )


def load_blocks(paths: Sequence[str]) -> Blocks:
    """Open an output of `read_features`, if `paths` has one."""
    if not paths:
        return {}
    arrays, contents = load_arrays(paths[0])
    return {
        name: pd.DataFrame(arrays[str(index)], subjects, columns)
        for index, (name, subjects, columns) in enumerate(contents)
    }


def save_blocks(path: str, blocks: Blocks) -> None:
    arrays = {str(index): table.to_numpy(float) for index, table in enumerate(blocks.values())}
    contents = [(name, list(table.index), list(table.columns)) for name, table in blocks.items()]
    save_arrays(path, arrays, contents)


def load_cross_validation(snakemake: Any) -> CrossValidation:
    """Open the folds, and the covariates that models remove."""
    inputs, params = snakemake.input, snakemake.params
    removed = read_by_subject(inputs.removed[0]) if inputs.removed else None
    settings = FitSettings.model_validate(params.settings)
    return CrossValidation(
        parse_outcome(params.outcome), read_table(inputs.folds), settings, removed
    )
