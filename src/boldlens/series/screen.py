"""Quality control of runs, and the choice of a common TR and window length."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from boldlens.errors import UserError
from boldlens.series.recording import Recording
from boldlens.series.store import Timing
from boldlens.settings import ReadingSettings, Windows

_WINDOW_LENGTHS = (256, 128, 64)
_NUMERIC_COLUMNS = ("frames", "tr", "motion", "coverage", "dead_regions")
_COLUMNS = ["subject", "run", "frames", "tr", "tr_source", "motion", "coverage", "dead_regions"]
_COLUMNS += ["fingerprint", "path", "reason", "segments", "matrix_kind"]

Row = dict[str, Any]


def count_resampled_frames(frame_count: Any, tr: float, target_tr: float) -> Any:
    """Count the frames at the target TR that fit between the first frame and the last."""
    return np.floor((frame_count - 1) * tr / target_tr + 1e-6) + 1


def compute_quality_metrics(recording: Recording) -> Row:
    """Return the quality control metrics of a recording, as a row of the run table."""
    data = recording.values if recording.matrix is None else recording.matrix
    row: Row = {"motion": recording.motion, "reason": "", "segments": [], "fingerprint": ""}
    row["matrix_kind"] = recording.matrix_kind
    if recording.matrix is None:
        row |= {
            "frames": len(recording.frames),
            "tr": recording.tr,
            "tr_source": recording.tr_source,
        }
        row["segments"] = [len(rows) for rows in recording.segments]
    if data is not None:  # `predict` uses the fingerprint to detect training subjects
        row["fingerprint"] = hashlib.sha256(data.astype("<f4").tobytes()).hexdigest()[:16]
    row["coverage"] = None if recording.coverage is None else float(recording.coverage.mean())
    return row | {"dead_regions": None if recording.dead is None else int(recording.dead.sum())}


def screen_runs(rows: Iterable[Row], region_count: int, settings: ReadingSettings) -> pd.DataFrame:
    """Build the run table, with a `reason` for each run that violates a `quality` threshold."""
    runs = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_NUMERIC_COLUMNS, float))
    quality = settings.quality

    def exclude_runs(values: pd.Series, is_excluded: pd.Series, template: str) -> None:
        is_excluded = is_excluded & (runs["reason"] == "")
        runs.loc[is_excluded, "reason"] = [template.format(value) for value in values[is_excluded]]

    dead_counts = runs["dead_regions"]
    max_dead_fraction = 1 if quality.max_dead is None else quality.max_dead
    template = f"dead regions: {{:.0f}} of {region_count}, more than `quality.max_dead` allows"
    exceeds_max_dead = dead_counts > max_dead_fraction * region_count
    exclude_runs(dead_counts, exceeds_max_dead | (dead_counts == region_count), template)
    if quality.max_motion is not None:
        template = f"motion: {{:.4g}} mm, above `quality.max_motion` ({quality.max_motion:g} mm)"
        exclude_runs(runs["motion"], runs["motion"] > quality.max_motion, template)
    seconds = runs["frames"] * runs["tr"]
    if quality.min_length is not None and seconds[runs["reason"] == ""].notna().any():
        min_seconds = quality.min_length * seconds[runs["reason"] == ""].median()
        template = f"too short: {{:.0f}} s, below `quality.min_length` ({min_seconds:.0f} s)"
        exclude_runs(seconds, seconds < min_seconds, template)
    return runs


def choose_common_timing(usable_runs: pd.DataFrame) -> Timing:
    """Choose the most frequent TR of `usable_runs`, and the median frame count at that TR."""
    is_matrix = usable_runs["frames"].isna()
    if is_matrix.all():
        return Timing(tr=0, window=0, step=0, frames=0, matrices=True)
    if is_matrix.any():
        raise UserError(
            "this run is a connectivity matrix, but other runs are time series. Use one kind.",
            usable_runs["path"][is_matrix].iloc[0],
        )
    modal_tr = Counter(sorted(usable_runs["tr"])).most_common(1)[0][0]
    timing = Timing(tr=float(modal_tr), window=0, step=0, frames=0)
    return replace(timing, frames=int(np.median(count_usable_frames(usable_runs, timing))))


def choose_window(timing: Timing, usable_runs: pd.DataFrame, windows: Windows) -> Timing:
    """Set the window to `windows.length`, or else the longest that fits 99% of the runs."""
    if timing.matrices or timing.window:  # a trained model has a stored window
        return timing
    frame_counts = count_usable_frames(usable_runs, timing)
    fitting_lengths = (
        length for length in _WINDOW_LENGTHS if (frame_counts >= length).mean() >= 0.99
    )
    window = windows.length or next(fitting_lengths, _WINDOW_LENGTHS[-1])
    return replace(timing, window=window, step=windows.step or window // 2)


def count_usable_frames(usable_runs: pd.DataFrame, timing: Timing) -> np.ndarray:
    """Count each run's frames at the common TR that are available to one window."""
    combine = np.add.reduce if timing.spans_gaps else np.maximum.reduce
    return np.array(
        [
            combine(count_resampled_frames(np.array(segments), tr, timing.tr)) if segments else 0
            for segments, tr in zip(usable_runs["segments"], usable_runs["tr"], strict=True)
        ],
        int,
    )
