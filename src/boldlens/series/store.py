"""An atlas's cleaned runs: one array of all frames, and a table that indexes it."""

import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldlens.io.files import write_atomically
from boldlens.io.tables import read_table, write_table


@dataclass(frozen=True)
class Timing:
    """The TR and windowing common to an atlas's runs. They do not depend on the outcome."""

    tr: float  # seconds
    window: int  # frames
    step: int  # frames between window starts
    frames: int  # of the median run; the reference length for connectivity
    spans_gaps: bool = True  # windows join the frames on both sides of censored ones
    matrices: bool = False  # the runs are connectivity matrices, and have no TR


@dataclass(frozen=True)
class CleanedRun:
    """Z-scored frames x regions of each contiguous segment, or else one correlation matrix."""

    segments: list[np.ndarray]
    amplitude: np.ndarray  # each region's standard deviation before it was z-scored
    is_matrix: bool = False

    @cached_property
    def values(self) -> np.ndarray:
        """The concatenated segments."""
        return np.concatenate(self.segments)

    def select_regions(self, regions: Sequence[int]) -> CleanedRun:
        """Select the regions with these indices."""
        indices = list(regions)
        rows = indices if self.is_matrix else slice(None)
        return CleanedRun(
            [segment[rows][:, indices] for segment in self.segments],
            self.amplitude[indices],
            self.is_matrix,
        )


@dataclass(frozen=True, eq=False)
class CleanedSeries:
    """Cleaned runs. `segments` (subject, run, start, frames) indexes `rows` (frames x regions)."""

    rows: np.ndarray
    segments: pd.DataFrame
    amplitudes: np.ndarray  # runs x regions
    timing: Timing

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row per run. The segments of a run are adjacent in `rows`."""
        runs = self.segments.groupby(["subject", "run"], sort=False, as_index=False)
        return runs.agg(start=("start", "min"), frames=("frames", "sum"))

    def subset_runs(self, runs: pd.DataFrame) -> CleanedSeries:
        """Select runs by subject and run name, without copying `rows`."""
        segments = self.segments.merge(runs[["subject", "run"]])
        return CleanedSeries(
            self.rows, segments, self.amplitudes[is_run_selected(self.runs, runs)], self.timing
        )

    def __iter__(self) -> Iterator[CleanedRun]:
        runs = itertools.groupby(self.segments.itertuples(), lambda row: (row.subject, row.run))
        for (_, spans), amplitude in zip(runs, self.amplitudes, strict=True):
            segments = [
                np.array(self.rows[span.start : span.start + span.frames]) for span in spans
            ]
            yield CleanedRun(segments, amplitude, self.timing.matrices)


def is_run_selected(runs: pd.DataFrame, selection: pd.DataFrame) -> np.ndarray:
    run_keys = pd.MultiIndex.from_frame(runs[["subject", "run"]])
    return run_keys.isin(pd.MultiIndex.from_frame(selection[["subject", "run"]]))


def collect_series(runs: Iterable[tuple[str, str, CleanedRun]], timing: Timing) -> CleanedSeries:
    """Collect (subject, run name, run) tuples in memory."""
    buffer = io.BytesIO()
    segments, amplitudes = _append_runs(_RowWriter(buffer), runs)
    buffer.seek(0)
    return CleanedSeries(np.load(buffer), segments, amplitudes, timing)


def write_series(directory: Path, runs: Iterable[tuple[str, str, CleanedRun]]) -> None:
    """Write (subject, run name, run) tuples for `load_series`, one in memory at a time."""
    with (
        write_atomically(directory / "series.npy") as temporary_path,
        temporary_path.open("wb") as file,
    ):
        segments, amplitudes = _append_runs(_RowWriter(file), runs)
    write_table(directory / "segments.tsv", segments)
    np.save(directory / "amplitudes.npy", amplitudes)


def load_series(directory: Path, timing: Mapping[str, Any]) -> CleanedSeries:
    """Memory-map the runs that `write_series` wrote."""
    # Copy-on-write only because torch requires a writable array. Nothing writes to it.
    rows = np.load(directory / "series.npy", "c")
    amplitudes = np.load(directory / "amplitudes.npy")
    return CleanedSeries(rows, read_table(directory / "segments.tsv"), amplitudes, Timing(**timing))


def write_rows(path: Path, rows: Iterable[np.ndarray]) -> None:
    """Store vectors of one length as a float32 array, with one in memory at a time."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        writer = _RowWriter(file)
        for row in rows:
            writer.append_rows(row[None])
        writer.write_header()


def build_window_index(spans: pd.DataFrame, length: int, step: int) -> pd.DataFrame:
    """Split each span of frames into sliding windows.

    Parameters
    ----------
    spans : DataFrame with the columns start and frames
    length, step : int
        The window length and the distance between window starts, in frames.

    Returns
    -------
    DataFrame
        One row per window, with the columns of `spans`. The added columns first and last are the
        lowest and highest start at which a window fits in its span.
    """
    counts = ((spans["frames"] - length) // step + 1).clip(lower=0)
    rows = spans.loc[spans.index.repeat(counts)]
    return rows.assign(
        start=rows["start"] + rows.groupby(level=0).cumcount() * step,
        frames=length,
        first=rows["start"],
        last=rows["start"] + rows["frames"] - length,
    ).reset_index(drop=True)


class _RowWriter:
    """Appends rows to a float32 .npy file."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._column_count = 0
        self.row_count = 0

    def append_rows(self, values: np.ndarray) -> None:
        if not self.row_count:
            self._column_count = values.shape[1]
            self.write_header()
        self._file.write(np.ascontiguousarray(values, "<f4").data)
        self.row_count += len(values)

    def write_header(self) -> None:
        """Write the header, which numpy pads so that the first dimension can grow in place."""
        self._file.seek(0)
        shape = (self.row_count, self._column_count)
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self._file, header)


def _append_runs(
    writer: _RowWriter, runs: Iterable[tuple[str, str, CleanedRun]]
) -> tuple[pd.DataFrame, np.ndarray]:
    index, amplitudes = [], []
    for subject, name, run in runs:
        amplitudes.append(run.amplitude)
        for segment in run.segments:
            index.append((subject, name, writer.row_count, len(segment)))
            writer.append_rows(segment)
    writer.write_header()
    segments = pd.DataFrame(index, columns=["subject", "run", "start", "frames"])
    return segments, np.array(amplitudes, np.float32)
