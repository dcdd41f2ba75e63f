"""One run, read from any kind of source, with the metadata for screening and cleaning."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.source import Source
from boldlens.errors import UnusableRunError, UserError
from boldlens.io.text import read_sidecar_or_empty
from boldlens.series.align import align_region_table
from boldlens.series.confounds import Confounds, read_censoring_mask, read_confounds
from boldlens.series.dense import read_header
from boldlens.series.matrices import convert_to_correlation
from boldlens.series.motion import Motion, read_displacement
from boldlens.series.parcellate import Parcels
from boldlens.series.region_tables import read_region_table
from boldlens.series.tr import find_tr
from boldlens.settings import Cleaning, ReadingSettings

_MAX_MAGNITUDE = 1e18  # its square is still a float32; larger values mark missing ones
_MIN_DEGREES_OF_FREEDOM = 5  # that filtering and nuisance regression must leave


@dataclass(frozen=True)
class Recording:
    """One run in the regions of an atlas, after censoring and before cleaning."""

    frames: np.ndarray  # the scanner's index of each frame; censoring leaves gaps
    tr: float  # seconds; NaN for a matrix
    tr_source: str
    regressors: np.ndarray  # frames x confounds to regress out
    motion: float | None  # mean framewise displacement, mm
    values: np.ndarray | None = None  # frames x regions; None for a matrix, or before parcellation
    coverage: np.ndarray | None = None  # per region; known from parcellation and from HALFpipe
    dead: np.ndarray | None = None  # per region
    matrix: np.ndarray | None = None  # regions x regions correlations, instead of a series
    matrix_kind: str = ""  # of the file

    @property
    def segments(self) -> list[np.ndarray]:
        """The rows of each contiguous sequence of frames."""
        return np.split(np.arange(len(self.frames)), np.flatnonzero(np.diff(self.frames) > 1) + 1)


def read_recording(
    source: Source, atlas: Atlas, settings: ReadingSettings, parcels: Parcels | None
) -> Recording:
    """Read a run in the atlas's regions, without its censored frames. A dead region is zero.

    A dense run's values come from `parcels`; without them, only its header is read and checked.
    """
    path = Path(source.path)
    if source.fault:
        raise UnusableRunError(source.fault, path)
    if source.is_dense:
        header = read_header(source, atlas)
        frames, header_tr = np.arange(header.frame_count), header.tr
        values, coverage = (parcels.means, parcels.coverage) if parcels else (None, None)
    else:
        raw_table = read_region_table(path, settings.variable, source.stack_index)
        table = align_region_table(raw_table, atlas, settings, path, source.orientation)
        if table.frames is None:
            confounds = _read_confounds(replace(source, denoised=True), None, settings.cleaning)
            kind = raw_table.matrix_kind or settings.matrix_kind
            return _convert_matrix(table.values, kind, confounds.mean_motion, settings, path)
        values, frames, header_tr = table.values, table.frames, raw_table.tr
        coverage = _read_coverage(source, len(atlas))
    tr, tr_source = find_tr(source, header_tr, settings)

    is_retained = np.ones(len(frames), bool)
    scanned_count = int(frames[-1]) + 1
    if source.outliers:
        frames, is_retained, scanned_count = _apply_outlier_flags(source, len(frames))
    confounds = _read_confounds(source, len(frames), settings.cleaning)
    if confounds.is_retained is not None:
        is_retained &= confounds.is_retained
    if threshold := settings.cleaning.max_displacement:
        displacements = _get_displacements(confounds.motion, frames, scanned_count, path)
        is_retained &= displacements <= threshold
    regressors = (
        np.empty((len(frames), 0)) if confounds.regressors is None else confounds.regressors
    )
    recording = Recording(
        frames, tr, tr_source, regressors, confounds.mean_motion, values, coverage
    )
    recording = _censor_frames(recording, is_retained, settings, path)
    _require_degrees_of_freedom(recording, settings.cleaning, source.filtered, path)
    return recording


def convert_array(
    values: np.ndarray, tr: float | None, motion: float | None, settings: ReadingSettings, name: str
) -> Recording:
    """Convert frames x regions, or a symmetric matrix, as `read_recording` does a file's."""
    path = Path(name)
    if len(values) == values.shape[1] and np.allclose(values, values.T, atol=1e-4, equal_nan=True):
        return _convert_matrix(values, settings.matrix_kind, motion, settings, path)
    if settings.matrix_kind != "auto":
        raise UserError(f"`matrix_kind` is set, but {name} is not a symmetric matrix.")
    if tr is None or not 0 < tr < math.inf:
        raise UserError(f"`tr` is {tr}. Time series require a positive `tr`, in seconds.")
    _reject_denoising(settings, "an array", path)
    frames, regressors = np.arange(len(values)), np.empty((len(values), 0))
    recording = Recording(frames, tr, "given", regressors, motion, values)
    return _censor_frames(recording, np.ones(len(values), bool), settings, path)


def _censor_frames(
    recording: Recording, is_retained: np.ndarray, settings: ReadingSettings, path: Path
) -> Recording:
    """Remove censored and empty frames, and set dead regions to zero."""
    values, dead = recording.values, None
    if values is not None:
        values = np.where(np.abs(values) < _MAX_MAGNITUDE, values, np.nan).astype(float)
        is_retained = is_retained & _has_signal(values)
    if is_retained.sum() < 2:
        raise UnusableRunError(
            f"no usable frames remain: {(~is_retained).sum()} of {len(is_retained)} are censored "
            "or empty.",
            path,
        )
    if values is not None:
        values = values[is_retained]
        dead = np.isnan(values).any(0) | (values == values[0]).all(0)
        if recording.coverage is not None:
            dead |= recording.coverage < (settings.quality.min_coverage or 0)
        values[:, dead] = 0
    frames, regressors = recording.frames[is_retained], recording.regressors[is_retained]
    return replace(recording, values=values, frames=frames, regressors=regressors, dead=dead)


def _convert_matrix(
    values: np.ndarray, kind: str, motion: float | None, settings: ReadingSettings, path: Path
) -> Recording:
    _reject_denoising(settings, "a connectivity matrix", path)
    matrix, dead, kind = convert_to_correlation(values, kind, path)
    frames, regressors = np.arange(0), np.empty((0, 0))
    return Recording(
        frames, math.nan, "", regressors, motion, dead=dead, matrix=matrix, matrix_kind=kind
    )


def _reject_denoising(settings: ReadingSettings, input_kind: str, path: Path) -> None:
    for name in ("strategy", "max_displacement"):
        if getattr(settings.cleaning, name):
            raise UserError(f"`cleaning.{name}` cannot apply to {input_kind}. Remove it.", path)


def _has_signal(values: np.ndarray) -> np.ndarray:
    """Return a mask of non-empty frames. Tools write a censored frame as n/a or (AFNI) zero."""
    magnitudes = np.nan_to_num(np.abs(values))
    return (magnitudes > 1e-6 * magnitudes.max(0)).any(1)  # a mean of zeros may have rounding error


def _read_coverage(source: Source, region_count: int) -> np.ndarray | None:
    fractions = read_sidecar_or_empty(source.sidecar).get("Coverage")
    if isinstance(fractions, list) and len(fractions) == region_count:
        return np.nan_to_num(
            [value if isinstance(value, int | float) else 0.0 for value in fractions]
        )
    return None


def _apply_outlier_flags(source: Source, row_count: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each row's frame, whether the row is a measurement, and the scan's length."""
    is_censored = read_censoring_mask(Path(source.outliers))
    retained_frames = np.flatnonzero(~is_censored)
    if len(retained_frames) == row_count:  # the flagged frames were removed
        return retained_frames, np.ones(row_count, bool), len(is_censored)
    if len(is_censored) != row_count:
        raise _create_length_error(source.outliers, len(retained_frames), row_count)
    return np.arange(row_count), ~is_censored, row_count  # they were interpolated


def _read_confounds(source: Source, row_count: int | None, cleaning: Cleaning) -> Confounds:
    """Take motion from the displacement file, else the confounds, else the listed mean."""
    confounds = read_confounds(source, cleaning) if source.confounds else Confounds()
    if row_count and confounds.frame_count:
        # Denoising may have removed frames since motion was measured, but cannot have added any.
        surplus = confounds.frame_count - row_count
        if surplus < 0 or (surplus > 0 and not source.denoised):
            raise _create_length_error(source.confounds, confounds.frame_count, row_count)
    if source.displacement:
        return replace(confounds, motion=read_displacement(Path(source.displacement), row_count))
    if confounds.motion is None and source.motion is not None:
        return replace(confounds, motion=Motion(source.motion))
    return confounds


def _get_displacements(
    motion: Motion | None, frames: np.ndarray, scanned_count: int, path: Path
) -> np.ndarray:
    if motion is None or motion.steps is None:
        raise UserError(
            "`cleaning.max_displacement` needs each frame's displacement. Name its file in the "
            "column `displacement` of runs.tsv or in `displacement_pattern`, or set it to null.",
            path,
        )
    displacements = np.concatenate([[0], motion.steps])
    if len(displacements) == len(frames):
        return displacements
    if len(displacements) == scanned_count:
        return displacements[frames]
    raise UnusableRunError(
        f"the series has {len(frames)} frames, but {len(displacements)} displacements, so it "
        "cannot be scrubbed. Use files of one preprocessing run.",
        path,
    )


def _require_degrees_of_freedom(
    recording: Recording, cleaning: Cleaning, is_filtered: bool, path: Path
) -> None:
    """Raise an UnusableRun if filtering and confound regression leave too few.

    A filter retains degrees of freedom in proportion to its band's fraction of the spectrum.
    """
    frame_count, regressor_count = recording.regressors.shape
    nyquist = 0.5 / recording.tr
    available = float(frame_count - 1)
    stage = ""
    if cleaning.band and not is_filtered and cleaning.band[0] < nyquist:
        low, high = cleaning.band
        available *= (min(high or nyquist, nyquist) - low) / nyquist
        stage = " after `cleaning.band`"
    if regressor_count and available - regressor_count < _MIN_DEGREES_OF_FREEDOM:
        raise UnusableRunError(
            f"{frame_count} usable frames have {available:.0f} degrees of freedom{stage}, so "
            f"{regressor_count} confounds would leave no signal. Choose fewer confounds or a wider "
            "band in `cleaning`.",
            path,
        )


def _create_length_error(path: str, frame_count: int, row_count: int) -> UnusableRunError:
    return UnusableRunError(
        f"the file describes {frame_count} frames, but the series has {row_count}. Use files of "
        "one preprocessing run.",
        path,
    )
