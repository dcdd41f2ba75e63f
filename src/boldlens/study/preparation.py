"""Read, screen and clean an atlas's runs. Each is read once, and few are in memory at a time."""

import multiprocessing
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.source import Source
from boldlens.errors import ErrorCollector, UnusableRunError, UserError
from boldlens.io.progress import Execution
from boldlens.io.threads import map_threaded
from boldlens.series import duplicates
from boldlens.series.clean import clean_recording, resample_run
from boldlens.series.parcellate import Parcels
from boldlens.series.recording import Recording, read_recording
from boldlens.series.screen import choose_common_timing, compute_quality_metrics, screen_runs
from boldlens.series.store import CleanedRun, Timing
from boldlens.settings import ReadingSettings

PAIR_COLUMNS = ["subject", "run", "other", "other_run", "kind"]
_MIN_SCANS_PER_WORKER = 50
_SCANS_PER_BATCH = 256


@dataclass(frozen=True)
class Scan:
    """A run that has not been read yet."""

    subject: str
    run: str
    path: str  # as written in tables
    filtered: bool
    read: Callable[[], Recording]


@dataclass(frozen=True)
class PreparedRuns:
    """The screened and cleaned runs of one atlas."""

    runs: pd.DataFrame  # a row per scan, with the reason if it is excluded
    timing: Timing
    pairs: pd.DataFrame  # pairs of runs that are of one person, or copies of one scan
    cleaned: Iterator[tuple[str, str, CleanedRun]]  # (subject, run name, run); single pass
    signatures: np.ndarray  # runs x edges, if duplicates were searched for
    signature_subjects: np.ndarray


def create_scan(
    source: Source,
    atlas: Atlas,
    settings: ReadingSettings,
    display_path: str,
    read_parcels: Callable[[], Parcels | None] = lambda: None,
) -> Scan:
    """Create the scan of a file. Without `read_parcels`, only a dense run's header is read."""

    def read_source() -> Recording:
        return read_recording(source, atlas, settings, read_parcels())

    return Scan(source.subject, source.run, display_path, source.filtered, read_source)


@contextmanager
def prepare_runs(
    scans: Sequence[Scan],
    region_count: int,
    settings: ReadingSettings,
    trained_timing: Timing | None = None,
    finds_duplicates: bool = False,
    worker_count: int = 1,
    scratch_directory: Path | None = None,
    execution: Execution | None = None,
) -> Iterator[PreparedRuns]:
    """Read, screen and clean `scans`, and resample them to a common TR.

    Parameters
    ----------
    trained_timing : Timing, optional
        For a cohort to predict, the timing of the trained models. By default it is derived from
        the usable runs.
    scratch_directory : Path, optional
        The common TR is determined only after all scans are read, so cleaned runs are spooled to a
        temporary file in this directory.
    execution : Execution, optional
        For scans in memory, which its threads process in place of `worker_count` processes.

    Yields
    ------
    PreparedRuns
        Its iterator `cleaned` is valid only within the context.
    """
    with tempfile.TemporaryFile(dir=scratch_directory) as spool:
        problems = ErrorCollector()
        rows, signatures = [], []
        process_scan = partial(_process_scan, settings=settings, finds_duplicates=finds_duplicates)
        processed = _map_in_processes(process_scan, scans, worker_count)
        if execution:
            processed = map_threaded(process_scan, scans, execution.thread_count)
            processed = execution.track_items(processed, len(scans), "Cleaning")
        for row, cleaned, signature in processed:
            if "error" in row:
                cause, path = row["error"]
                problems.add(cause, path)
            pickle.dump(cleaned, spool)
            rows.append(row)
            signatures.append(signature)
        problems.raise_any()
        runs = screen_runs(rows, region_count, settings)
        used = runs[runs["reason"] == ""]
        cohort_timing = choose_common_timing(used)
        if trained_timing and len(used) and trained_timing.matrices != cohort_timing.matrices:
            kind = "connectivity matrices" if trained_timing.matrices else "time series"
            raise UserError(f"The trained models take {kind}. Provide the new runs as {kind}.")
        timing = trained_timing or cohort_timing
        indices = [index for index in used.index if signatures[index] is not None]
        compared_scans = [scans[index] for index in indices]
        signatures = [signatures[index] for index in indices]
        yield PreparedRuns(
            runs,
            timing,
            _find_duplicate_pairs(compared_scans, signatures, worker_count),
            _iter_resampled_runs(spool, scans, runs, timing, settings),
            np.array(signatures, np.float16),
            np.array([scan.subject for scan in compared_scans], str),
        )


def _process_scan(
    scan: Scan, settings: ReadingSettings, finds_duplicates: bool
) -> tuple[dict[str, Any], CleanedRun | None, np.ndarray | None]:
    """Return the run's row, cleaned series and signature.

    An error that must stop the study is returned as the row's "error".
    """
    row: dict[str, Any] = {"subject": scan.subject, "run": scan.run, "path": scan.path}
    try:
        recording = scan.read()
    except UnusableRunError as error:
        reason = f"{Path(error.path).name}: {error.cause}"
        return row | {"reason": reason, "segments": []}, None, None
    except UserError as error:
        return row | {"error": (error.cause, error.path)}, None, None
    band = settings.cleaning.band
    nyquist = 0.5 / recording.tr
    if band and not scan.filtered and band[0] >= nyquist:
        cause = (
            f"a TR of {recording.tr:g} s has a Nyquist frequency of {nyquist:.3g} Hz, but "
            f"`cleaning.band` starts at {band[0]:g} Hz. Lower `cleaning.band`."
        )
        return row | {"error": (cause, scan.path)}, None, None
    if recording.values is None and recording.matrix is None:
        return row | compute_quality_metrics(recording), None, None
    signature = duplicates.compute_run_signature(recording) if finds_duplicates else None
    cleaned = clean_recording(recording, scan.filtered, settings.cleaning)
    return row | compute_quality_metrics(recording), cleaned, signature


def _find_duplicate_pairs(
    scans: Sequence[Scan], signatures: Sequence[np.ndarray], thread_count: int
) -> pd.DataFrame:
    owners, subjects = pd.factorize(np.array([scan.subject for scan in scans], object))
    kinds: dict[tuple[int, int], str] = {}
    if len(subjects) > 2 and len(signatures[0]) > 1:
        similar, candidates = duplicates.find_similar_pairs(
            np.array(signatures), owners, thread_count=thread_count
        )
        kinds = {(a, b): "one person" for a, b in similar.tolist() if owners[a] != owners[b]}
        candidate_pairs = list(map(tuple, candidates.tolist()))
        copied_pairs = duplicates.select_duplicate_scans(
            candidate_pairs, lambda index: scans[index].read()
        )
        kinds |= dict.fromkeys(copied_pairs, "one scan")
    rows = [
        (scans[a].subject, scans[a].run, scans[b].subject, scans[b].run, kind)
        for (a, b), kind in sorted(kinds.items())
    ]
    return pd.DataFrame(rows, columns=PAIR_COLUMNS)


def _iter_resampled_runs(
    spool: IO[bytes],
    scans: Sequence[Scan],
    runs: pd.DataFrame,
    timing: Timing,
    settings: ReadingSettings,
) -> Iterator[tuple[str, str, CleanedRun]]:
    spool.seek(0)
    for scan, tr, reason in zip(scans, runs["tr"], runs["reason"], strict=True):
        run = pickle.load(spool)  # safe: this process wrote it, to an anonymous file
        if not reason:
            resampled = resample_run(run, tr, timing.tr, scan.filtered, settings.cleaning)
            yield scan.subject, scan.run, resampled


# In a worker: the function and the scans. A fork inherits them, so they need not be picklable.
_worker_state: list[Any] = []


def _map_in_processes(
    function: Callable[[Scan], Any], scans: Sequence[Scan], worker_count: int
) -> Iterator[Any]:
    """Map in forked processes. Parsing text holds the GIL, so threads would not help."""
    worker_count = min(worker_count, len(scans) // _MIN_SCANS_PER_WORKER)
    if worker_count < 2:
        yield from map(function, scans)
        return
    with ProcessPoolExecutor(
        worker_count,
        multiprocessing.get_context("fork"),
        initializer=_worker_state.extend,
        initargs=([function, scans],),
    ) as pool:
        for start in range(0, len(scans), _SCANS_PER_BATCH):
            indices = range(len(scans))[start : start + _SCANS_PER_BATCH]
            yield from pool.map(_call_in_worker, indices, chunksize=8)


def _call_in_worker(index: int) -> Any:
    function, scans = _worker_state
    return function(scans[index])
