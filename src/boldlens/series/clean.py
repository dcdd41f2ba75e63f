"""Cleaning and resampling of one run. Arrays are frames by regions.

nilearn.signal.clean is similar, but takes several times as long and returns no amplitudes.
"""

from functools import lru_cache

import numpy as np
from scipy import signal
from scipy.interpolate import CubicSpline

from boldlens.series.recording import Recording
from boldlens.series.screen import count_resampled_frames
from boldlens.series.store import CleanedRun
from boldlens.settings import Cleaning


def clean_signals(
    values: np.ndarray,
    tr: float,
    cleaning: Cleaning,
    confounds: np.ndarray | None = None,
    frames: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Remove drifts, band-pass filter, regress out confounds, and z-score, in that order.

    The confounds are detrended and filtered too. Otherwise regressing them out would reintroduce
    the frequencies that the filter removed (Lindquist et al. 2019).

    Parameters
    ----------
    values : ndarray of shape (frames, regions)
    tr : float
        Repetition time in seconds.
    cleaning : Cleaning
        Its `detrend`, `harmonics` and `band` (Hz) are applied.
    confounds : ndarray of shape (frames, confounds), optional
    frames : ndarray of shape (frames,), optional
        Each row's frame index, if frames were censored. The gaps are interpolated linearly for
        the filter only.

    Returns
    -------
    cleaned : ndarray of shape (frames, regions)
        Z-scored series. A region with no variance left is zero.
    amplitude : ndarray of shape (regions,)
        Each region's standard deviation before z-scoring, in the units of `values`.
    """
    region_count = values.shape[1]
    frames = np.arange(len(values)) if frames is None else frames - frames[0]
    signals = values if confounds is None else np.hstack([values, confounds])
    signals = signals - signals.mean(0)
    initial_std = _compute_rms(signals)
    if cleaning.detrend or cleaning.harmonics:
        signals = _regress_out(signals, _build_drift_regressors(frames, cleaning))
    if cleaning.band:
        signals = _filter_across_gaps(signals, frames, _design_band_pass(cleaning.band, tr))
    amplitude = _compute_rms(signals[:, :region_count])
    signals = zscore(signals, min_std=1e-9 * initial_std)
    if signals.shape[1] > region_count:
        signals = _regress_out(signals[:, :region_count], signals[:, region_count:])
        amplitude = amplitude * _compute_rms(signals)
        signals = zscore(signals, min_std=1e-6)
    return signals, amplitude * signals.any(0)


def zscore(values: np.ndarray, min_std: np.ndarray | float = 0.0) -> np.ndarray:
    """Z-score each column. A column with a standard deviation up to `min_std` becomes zero."""
    centred = values - values.mean(0)
    std = _compute_rms(centred)
    centred *= np.divide(1, std, out=np.zeros_like(std), where=std > min_std)
    return centred


def resample_series(
    values: np.ndarray, tr: float, target_tr: float, band_limit: float | None
) -> np.ndarray:
    """Resample by cubic splines, after an anti-aliasing low-pass filter if one is needed.

    Parameters
    ----------
    values : ndarray of shape (frames, regions)
    tr, target_tr : float
        The current and the new repetition time, in seconds.
    band_limit : float or None
        The highest frequency in `values` in Hz, if they were low-pass filtered.

    Returns
    -------
    ndarray of shape (resampled frames, regions)
    """
    if tr == target_tr or len(values) < 2:
        return values
    nyquist = 0.5 / target_tr
    if target_tr > tr and (band_limit is None or band_limit > nyquist):
        values = _filter_zero_phase(_design_low_pass(0.9 * nyquist, tr), values)
    times = np.arange(count_resampled_frames(len(values), tr, target_tr)) * target_tr
    return CubicSpline(np.arange(len(values)) * tr, values)(times)


def clean_recording(recording: Recording, is_filtered: bool, cleaning: Cleaning) -> CleanedRun:
    """Clean a recording at its original TR. Skip the band-pass filter if it `is_filtered`."""
    if recording.matrix is not None:
        return CleanedRun([recording.matrix], np.zeros(len(recording.matrix)), is_matrix=True)
    assert recording.values is not None
    cleaning = cleaning.model_copy(update={"band": None}) if is_filtered else cleaning
    cleaned, amplitude = clean_signals(
        recording.values, recording.tr, cleaning, recording.regressors, recording.frames
    )
    return CleanedRun([cleaned[rows].astype(np.float32) for rows in recording.segments], amplitude)


def resample_run(
    run: CleanedRun, tr: float, target_tr: float, is_filtered: bool, cleaning: Cleaning
) -> CleanedRun:
    """Resample each segment of a cleaned run to `target_tr` (seconds), and z-score the run."""
    if run.is_matrix or tr == target_tr:
        return run
    band_limit = cleaning.band[1] if cleaning.band and not is_filtered else None
    segments = [
        resample_series(segment.astype(float), tr, target_tr, band_limit)
        for segment in run.segments
    ]
    boundaries = np.cumsum([len(segment) for segment in segments])[:-1]
    return CleanedRun(np.split(zscore(np.vstack(segments)), boundaries), run.amplitude)


def _compute_rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("fr,fr->r", values, values) / len(values))


def _build_drift_regressors(frames: np.ndarray, cleaning: Cleaning) -> np.ndarray:
    """Build an intercept, a trend, and sines and cosines of 1, 2, ... cycles per run."""
    time = frames[:, None] / (frames[-1] + 1)
    angles = 2 * np.pi * time * np.arange(1, cleaning.harmonics + 1)
    trend = [time] if cleaning.detrend else []
    return np.hstack([np.ones_like(time), *trend, np.sin(angles), np.cos(angles)])


def _regress_out(values: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    basis, singular_values, _ = np.linalg.svd(regressors, full_matrices=False)
    basis = basis[:, singular_values > 1e-8 * singular_values[0]]
    return values - basis @ (basis.T @ values)


@lru_cache
def _design_band_pass(band: tuple[float, float | None], tr: float) -> np.ndarray:
    if band[1] is None or band[1] >= 0.5 / tr:  # no upper cutoff below the Nyquist frequency
        return signal.butter(2, band[0], "highpass", fs=1 / tr, output="sos")
    return signal.butter(2, band, "bandpass", fs=1 / tr, output="sos")


@lru_cache
def _design_low_pass(cutoff_hz: float, tr: float) -> np.ndarray:
    return signal.butter(4, cutoff_hz, fs=1 / tr, output="sos")


def _filter_across_gaps(values: np.ndarray, frames: np.ndarray, sections: np.ndarray) -> np.ndarray:
    if frames[-1] + 1 == len(frames):
        return _filter_zero_phase(sections, values)
    all_frames = np.arange(frames[-1] + 1)
    interpolated = np.column_stack([np.interp(all_frames, frames, column) for column in values.T])
    return _filter_zero_phase(sections, interpolated)[frames]


def _filter_zero_phase(sections: np.ndarray, values: np.ndarray) -> np.ndarray:
    padding = min(3 * (2 * len(sections) + 1), len(values) - 1)  # SciPy's default, if it fits
    return signal.sosfiltfilt(sections, values, axis=0, padlen=padding)
