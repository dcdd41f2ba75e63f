"""The input of a closed-form model: one connectivity vector per run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from boldlens.io.progress import Execution
from boldlens.models import ModelSpec
from boldlens.models.connectivity_features import ConnectivityFeatures
from boldlens.models.table_ridge import create_table_features
from boldlens.series.connectivity import MEASURES, ConnectivitySource, iter_connectivity_vectors
from boldlens.series.store import CleanedSeries
from boldlens.training.dataset import Dataset, build_matrix_dataset, build_series_dataset
from boldlens.training.fits import POOLED

_MAX_CACHED_BYTES = 2.5e8


@dataclass(frozen=True, eq=False)
class ConnectivityDataset:
    """Connectivity features, and the run that each row belongs to.

    Attributes
    ----------
    features : ConnectivityFeatures
    examples : DataFrame with the columns subject, run and frames
        One row per row of `features.x`.
    origin : ConnectivitySource or None
        The series and the measure from which the features were computed.
    """

    features: ConnectivityFeatures
    examples: pd.DataFrame
    origin: ConnectivitySource | None = None

    def __reduce__(self) -> tuple:
        """Pickle the data without the cached kernels, which hold locks and closures."""
        return ConnectivityDataset, (replace(self.features), self.examples, self.origin)

    def select_run(self, run: str) -> ConnectivityDataset:
        """Select the run named `run` of each subject."""
        return self if run == POOLED else self.select_examples(self.examples["run"] == run)

    @cached_property
    def select_input(self) -> Callable[[str, tuple[int, ...] | None, bool], ConnectivityDataset]:
        """A function of a run, regions and whether to average runs, which selects a fit's input.

        It is cached, so that fits share the selection's kernel, also across outcomes.
        """

        @lru_cache(16 if self.features.x.nbytes < _MAX_CACHED_BYTES else 2)
        def select_cached(run: str, regions: tuple | None, averages: bool) -> ConnectivityDataset:
            data = self.select_run(run).select_regions(regions)
            return data.average_runs() if averages else data

        return select_cached

    def name_runs_by_task(self, tasks: Mapping[str, str]) -> ConnectivityDataset:
        """Rename each run to its task, so that `select_run` selects all runs of a task."""
        examples = self.examples.assign(run=self.examples["run"].map(tasks))
        return ConnectivityDataset(self.features, examples)

    def select_subjects(self, subjects: Sequence[str]) -> ConnectivityDataset:
        """Select the examples of `subjects`, without reordering them."""
        return self.select_examples(self.examples["subject"].isin(subjects))

    def select_regions(self, regions: Sequence[int] | None) -> ConnectivityDataset:
        """Recompute the connectivity from the series of `regions` only, which are renumbered."""
        if regions is None:
            return self
        assert self.origin
        x = self.origin.compute_for_regions(regions, self.examples)
        region_pairs = MEASURES[self.origin.measure].list_region_pairs(len(regions))
        return ConnectivityDataset(
            ConnectivityFeatures(x, region_pairs, len(regions)), self.examples
        )

    def average_runs(self) -> ConnectivityDataset:
        """Average each subject's runs, weighted by frame count, skipping dead (zero) features."""
        subject_codes, subjects = pd.factorize(self.examples["subject"])
        if len(subjects) == len(subject_codes):
            return self
        x = self.features.x
        frame_counts = self.examples["frames"].to_numpy(np.float32)
        means = np.empty((len(subjects), x.shape[1]), np.float32)
        rows_by_subject = self.examples.groupby(subject_codes).indices.values()
        for mean, rows in zip(means, rows_by_subject, strict=True):
            live_frame_counts = frame_counts[rows] @ (x[rows] != 0)
            mean[:] = frame_counts[rows] @ x[rows] / live_frame_counts.clip(1)
        total_frames = np.bincount(subject_codes, frame_counts)
        examples = pd.DataFrame({"subject": subjects, "run": POOLED, "frames": total_frames})
        return ConnectivityDataset(
            ConnectivityFeatures(means, self.features.region_pairs, self.features.region_count),
            examples,
        )

    def select_examples(self, mask: pd.Series | np.ndarray) -> ConnectivityDataset:
        """Select the examples where `mask` is true. If that is all of them, nothing is copied."""
        if mask.all():
            return self
        x = self.features.x[np.asarray(mask)]
        features = ConnectivityFeatures(x, self.features.region_pairs, self.features.region_count)
        return ConnectivityDataset(
            features, self.examples[mask].reset_index(drop=True), self.origin
        )


def build_model_input(
    spec: ModelSpec, series: CleanedSeries, thread_count: int = 1
) -> Dataset | ConnectivityDataset:
    """Build the input of the model `spec`: time series, or a connectivity measure."""
    if spec.has_series_input:
        return build_series_dataset(series)
    connectivity = compute_connectivity_dataset(series, spec.input_kind, thread_count)
    if spec.is_network:
        return build_matrix_dataset(connectivity.features.x, series.runs, connectivity.origin)
    return connectivity


def compute_connectivity_dataset(
    series: CleanedSeries, measure: str, thread_count: int = 1, shows_progress: bool = False
) -> ConnectivityDataset:
    """Compute the connectivity of each run. `measure` is a key of `MEASURES`."""
    region_count = series.rows.shape[1]
    region_pairs = MEASURES[measure].list_region_pairs(region_count)
    x = np.empty((len(series.runs), len(region_pairs[0])), np.float32)
    vectors = iter_connectivity_vectors(series, measure, thread_count)
    vectors = Execution(thread_count, shows_progress).track_items(vectors, len(x), "Connectivity")
    for row, vector in zip(x, vectors, strict=True):
        row[:] = vector
    return ConnectivityDataset(
        ConnectivityFeatures(x, region_pairs, region_count),
        series.runs,
        ConnectivitySource(series, measure),
    )


def build_input_from_vectors(
    measure: str, is_network: bool, vectors: np.ndarray, runs: pd.DataFrame, region_count: int
) -> Dataset | ConnectivityDataset:
    """Build a model's input from precomputed connectivity `vectors` of shape (runs, features)."""
    if is_network:
        return build_matrix_dataset(vectors, runs)
    region_pairs = MEASURES[measure].list_region_pairs(region_count)
    return ConnectivityDataset(
        ConnectivityFeatures(np.asarray(vectors), region_pairs, region_count), runs
    )


def build_table_dataset(table: pd.DataFrame) -> ConnectivityDataset:
    """Build the input of `TableRidge` from subjects x columns. Drop subjects without any value."""
    table = table.dropna(how="all")
    examples = pd.DataFrame({"subject": table.index, "run": POOLED, "frames": 1})
    return ConnectivityDataset(create_table_features(table.to_numpy(float)), examples)


def build_atlas_input(datasets: Mapping[str, Any]) -> Dataset | ConnectivityDataset:
    """Return the only one of `datasets`, which are by atlas, or their concatenation."""
    parts = list(datasets.values())
    return concatenate_atlas_features(parts) if len(parts) > 1 else parts[0]


def concatenate_atlas_features(datasets: Sequence[ConnectivityDataset]) -> ConnectivityDataset:
    """Concatenate the features of several atlases, for the runs that all `datasets` contain.

    Each atlas's kernel is weighted by its fraction of all regions. Regions are numbered
    consecutively across the atlases.
    """
    run_indexes = [pd.MultiIndex.from_frame(data.examples[["subject", "run"]]) for data in datasets]
    is_common = np.all([run_indexes[0].isin(run_index) for run_index in run_indexes], 0)
    common_runs = run_indexes[0][is_common]
    region_counts = np.array([data.features.region_count for data in datasets])
    scales = np.sqrt(region_counts / region_counts.sum()).astype(np.float32)
    x = np.hstack(
        [
            data.features.x[run_index.get_indexer(common_runs)] * scale
            for data, run_index, scale in zip(datasets, run_indexes, scales, strict=True)
        ]
    )
    region_offsets = region_counts.cumsum() - region_counts
    first_regions, second_regions = np.hstack(
        [
            np.add(data.features.region_pairs, offset)
            for data, offset in zip(datasets, region_offsets, strict=True)
        ]
    )
    features = ConnectivityFeatures(x, (first_regions, second_regions), int(region_counts.sum()))
    examples = datasets[0].examples[run_indexes[0].isin(common_runs)].reset_index(drop=True)
    return ConnectivityDataset(features, examples)
