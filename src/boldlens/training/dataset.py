"""The input of a neural network: a memory-mapped array, and tables that index examples in it."""

import math
import mmap
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from boldlens.series import store
from boldlens.series.connectivity import ConnectivitySource
from boldlens.series.store import CleanedSeries
from boldlens.training.fits import POOLED
from boldlens.training.views import View


@dataclass(frozen=True, eq=False)
class Dataset:
    """Time series or connectivity matrices, each stored as a span of consecutive rows.

    Attributes
    ----------
    rows : ndarray of shape (frames, regions)
        All runs, concatenated. A connectivity matrix occupies one row per region.
    runs, windows : DataFrame with the columns subject, run, start and frames
        `windows` is None for matrices.
    origin : ConnectivitySource or None
        The series and the measure from which the matrices were computed.
    """

    rows: np.ndarray
    runs: pd.DataFrame
    windows: pd.DataFrame | None
    origin: ConnectivitySource | None = None

    @property
    def region_count(self) -> int:
        return self.rows.shape[1]

    @property
    def has_matrices(self) -> bool:
        return self.windows is None

    def release_pages(self) -> None:
        """Release the mapped pages, so that a pass over `rows` needs little resident memory."""
        if isinstance(self.rows.base, mmap.mmap):
            self.rows.base.madvise(mmap.MADV_DONTNEED)

    def select_run(self, run: str) -> Dataset:
        """Select the run named `run` of each subject, without copying `rows`."""
        if run == POOLED:
            return self
        windows = None if self.windows is None else self.windows[self.windows["run"] == run]
        return replace(self, runs=self.runs[self.runs["run"] == run], windows=windows)

    def list_examples(self, subjects: pd.DataFrame, windowed: bool) -> pd.DataFrame:
        """List the windows or runs of `subjects`, each with its label and group."""
        spans = self.windows if windowed and self.windows is not None else self.runs
        return spans.merge(subjects[["subject", "label", "group"]], on="subject")

    def apply_view(self, view: View, seed: int) -> Dataset:
        """Return a copy that `view` has transformed, or this dataset for the identity view."""
        if view == View():
            return self
        if self.has_matrices:  # on matrices, a view can only select regions
            assert self.origin
            assert view.regions
            return build_matrix_dataset(
                self.origin.compute_for_regions(view.regions, self.runs), self.runs
            )
        transformed_runs = [
            view.transform_run(self.rows[run.start : run.start + run.frames], seed, run.subject)
            for run in self.runs.itertuples()
        ]
        rows = np.ascontiguousarray(np.concatenate(transformed_runs))
        return self.with_rows(rows, pd.Series(map(len, transformed_runs), self.runs.index))

    def with_rows(self, rows: np.ndarray, frame_counts: pd.Series) -> Dataset:
        """Re-index the same runs into `rows`, where they are contiguous with `frame_counts`."""
        runs = self.runs.assign(start=frame_counts.cumsum() - frame_counts, frames=frame_counts)
        windows = self.windows
        if windows is not None and (frame_counts != self.runs["frames"]).any():
            window_length = min(windows["frames"].max(), frame_counts.min())
            windows = store.build_window_index(runs, window_length, max(1, window_length // 2))
        elif windows is not None:
            run_shifts = runs[["subject", "run"]].assign(shift=runs["start"] - self.runs["start"])
            windows = windows.merge(run_shifts, on=["subject", "run"])
            window_shifts = windows.pop("shift")
            for column in ("start", "first", "last"):
                windows[column] = windows[column] + window_shifts
        return Dataset(rows, runs, windows)


def build_series_dataset(series: CleanedSeries) -> Dataset:
    """Split `series` into windows. If no run is long enough, use the median run length."""
    timing = series.timing
    spans = series.runs if timing.spans_gaps else series.segments
    window_length = timing.window if (spans["frames"] >= timing.window).any() else timing.frames
    return Dataset(
        series.rows, series.runs, store.build_window_index(spans, window_length, timing.step)
    )


def build_matrix_dataset(
    vectors: np.ndarray, runs: pd.DataFrame, origin: ConnectivitySource | None = None
) -> Dataset:
    """Wrap flattened matrices of shape (runs, regions * regions) as a dataset."""
    region_count = math.isqrt(vectors.shape[1])
    spans = runs.assign(start=np.arange(len(runs)) * region_count, frames=region_count)
    return Dataset(vectors.reshape(-1, region_count), spans, None, origin)
