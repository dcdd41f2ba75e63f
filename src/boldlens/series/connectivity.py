"""Connectivity measures of one run. Each is a vector; a matrix is flattened row by row.

Every entry that involves a dead region (one that is zero in all frames) is zero.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from sklearn.covariance import ledoit_wolf_shrinkage

from boldlens.io.threads import map_threaded
from boldlens.series.eigen import decompose_symmetric
from boldlens.series.store import CleanedRun, CleanedSeries, Timing

# Of the log-covariance. Ledoit-Wolf assumes independent frames, and therefore shrinks too little.
SHRINKAGE = 0.25
# The squared norm of the local measures; that of the edges is 1. Below the reference region count
# it grows, up to 1, since fewer edges are noisier and would dominate the local measures.
_LOCAL_SQUARED_NORM = 0.05
_REFERENCE_REGION_COUNT = 200
_MATRIX_SHRINKAGE = 0.1  # for matrix inputs, which have no frames to estimate it from
_LAGGED_SHRINKAGE = 0.03


@dataclass(frozen=True)
class MeasureSpec:
    """A connectivity measure and the layout of its vector.

    `compute` returns a run's edges followed by `local_count` measures per region or, if
    `local_count` is None, a full matrix.
    """

    compute: Callable[[CleanedRun, Timing], np.ndarray]
    local_count: int | None = None

    def list_region_pairs(self, region_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the two region indices of each entry. They are equal for a local measure."""
        if self.local_count is None:
            return np.divmod(np.arange(region_count**2), region_count)
        local_regions = np.tile(np.arange(region_count), self.local_count)
        rows, columns = np.tril_indices(region_count, -1)
        return np.append(rows, local_regions), np.append(columns, local_regions)


@dataclass(frozen=True)
class ConnectivitySource:
    """The series that connectivity was computed from, and the name of the measure."""

    series: CleanedSeries
    measure: str

    def compute_for_regions(self, regions: Sequence[int], runs: pd.DataFrame) -> np.ndarray:
        """Recompute the measure of `runs` on the region indices `regions`, as runs x entries.

        Slicing the full atlas's measure would differ: a matrix logarithm or inverse mixes all
        regions.
        """
        measure = MEASURES[self.measure]
        vectors = np.zeros((len(runs), len(measure.list_region_pairs(len(regions))[0])), np.float32)
        for vector, run in zip(vectors, self.series.subset_runs(runs), strict=True):
            subset = run.select_regions(regions)
            if subset.values.any():  # all of its regions may be dead
                vector[:] = measure.compute(subset, self.series.timing).ravel()
        return vectors


def iter_connectivity_vectors(
    series: CleanedSeries, name: str, threads: int = 1
) -> Iterator[np.ndarray]:
    """Yield the vector of the measure `name` for each run of `series`, in order."""
    return map_threaded(
        lambda run: MEASURES[name].compute(run, series.timing).ravel(), series, threads
    )


def extract_edges(matrix: np.ndarray) -> np.ndarray:
    """Return the entries below the diagonal, in the order of `numpy.tril_indices`."""
    return matrix[np.tri(len(matrix), k=-1, dtype=bool)]


def compute_correlation_matrix(run: CleanedRun) -> np.ndarray:
    """Compute Pearson's correlation matrix, of shape (regions, regions)."""
    return run.values if run.is_matrix else _scale_to_unit_diagonal(run.values.T @ run.values)


def compute_shrunk_covariance(run: CleanedRun) -> np.ndarray:
    """Estimate the covariance with shrinkage towards a scaled identity (Ledoit and Wolf 2004).

    A run that is a correlation matrix gets a fixed shrinkage.

    Returns
    -------
    ndarray of shape (regions, regions)
    """
    is_live = run.values.any(0)
    sample_covariance, shrinkage = run.values, _MATRIX_SHRINKAGE
    if not run.is_matrix:
        sample_covariance = (run.values.T @ run.values / len(run.values)).astype(float)
        shrinkage = max(ledoit_wolf_shrinkage(run.values[:, is_live], assume_centered=True), 1e-4)
    shrunk_target = np.diag(shrinkage * is_live * np.trace(sample_covariance) / is_live.sum())
    return (1 - shrinkage) * sample_covariance + shrunk_target


def compute_partial_correlation(run: CleanedRun) -> np.ndarray:
    """Compute partial correlations from the shrunk covariance, with a zero diagonal."""
    is_dead = ~run.values.any(0)
    precision = np.linalg.inv(compute_shrunk_covariance(run) + np.diag(is_dead))
    partial = -_scale_to_unit_diagonal(precision)
    np.fill_diagonal(partial, 0)
    return partial


def compute_fisher_z(run: CleanedRun) -> np.ndarray:
    """Compute the Fisher z of each edge, followed by one local measure.

    The local measure is each region's speed, sqrt(1 - lag-1 autocorrelation), divided by the median
    over regions. It is zero for a run that is a correlation matrix.

    Returns
    -------
    ndarray of shape (edges + regions,)
    """
    speed = np.zeros(run.values.shape[1])
    if not run.is_matrix:
        speed = np.sqrt(np.clip(1 - _compute_autocorrelation(run, 1), 0, None)) * run.values.any(0)
        speed /= max(np.median(speed), 1e-12)
    return np.append(
        np.arctanh(extract_edges(compute_correlation_matrix(run)).clip(-0.9999, 0.9999)), speed
    )


def compute_log_covariance(run: CleanedRun, reference_frame_count: int) -> np.ndarray:
    """Compute the edges of the shrunk correlation matrix's logarithm, and three local measures.

    The logarithm is biased by the number of frames, so a model could infer a run's length from it.
    The bias is estimated within the run, from equal chunks, and shifted to that of a reference
    length. The local measures are each region's log amplitude and its autocorrelation at lags 1
    and 2, each z-scored over regions. They are zero for a run that is a correlation matrix.

    Parameters
    ----------
    reference_frame_count : int
        The run length whose bias the result has. Ignored for a correlation matrix.

    Returns
    -------
    ndarray of shape (edges + 3 * regions,)
    """
    values = run.values
    if run.is_matrix:
        eigenvalues, eigenvectors = np.linalg.eigh(values)
        square_root = (eigenvectors * np.sqrt(eigenvalues.clip(0))).T * values.any(0)
        return np.append(compute_log_edges(square_root), np.zeros(3 * len(values)))
    frame_count, region_count = values.shape
    run_edges = compute_log_edges(values)
    if frame_count != reference_frame_count and frame_count >= 4:
        length_ratio = frame_count / reference_frame_count
        chunk_count = max(2, math.ceil(length_ratio))
        chunk_edges = sum(map(compute_log_edges, np.array_split(values, chunk_count))) / chunk_count
        run_edges += math.log(length_ratio, chunk_count) * (chunk_edges - run_edges)

    is_live = values.any(0)
    log_amplitude = np.log(np.where(is_live, run.amplitude, 1).clip(1e-30))
    local = np.array(
        [log_amplitude, _compute_autocorrelation(run, 1), _compute_autocorrelation(run, 2)]
    )
    local -= local.mean(1, keepdims=True, where=is_live)
    local /= local.std(1, keepdims=True, where=is_live).clip(1e-3)
    squared_norm = min(_LOCAL_SQUARED_NORM * max(_REFERENCE_REGION_COUNT / region_count, 1), 1)
    return np.append(run_edges, local * is_live * math.sqrt(squared_norm / local.size))


def compute_log_edges(values: np.ndarray) -> np.ndarray:
    """Compute the edges of logm((1 - SHRINKAGE) * correlation + SHRINKAGE * I), at unit norm.

    With fewer frames than regions, the smaller frames x frames Gram matrix is decomposed, which has
    the same nonzero eigenvalues.

    Parameters
    ----------
    values : ndarray of shape (frames, regions)
        Series with zero mean.

    Returns
    -------
    ndarray of shape (edges,)
    """
    x = values / np.linalg.norm(values, axis=0).clip(1e-12)
    eigenvalue_scale = (1 - SHRINKAGE) / SHRINKAGE
    if len(x) < x.shape[1]:
        eigenvalues, eigenvectors = decompose_symmetric(x @ x.T)
        eigenvalues = eigenvalues.clip(1e-6)
        factor = (x.T @ eigenvectors) * np.sqrt(
            np.log1p(eigenvalue_scale * eigenvalues) / eigenvalues
        )
    else:
        eigenvalues, eigenvectors = decompose_symmetric(x.T @ x)
        factor = (
            eigenvectors
            * np.sqrt(np.log1p(eigenvalue_scale * eigenvalues.clip(0)))
            * x.any(0)[:, None]
        )
    edge_values = extract_edges(factor @ factor.T)
    return edge_values / max(np.linalg.norm(edge_values), 1e-12)


def compute_lagged_connectivity(run: CleanedRun) -> np.ndarray:
    """Compute the input of `filter_prototypes` models stored in format 1.

    This is the matrix logarithm of the covariance of level + i * slope, where level and slope are
    the sum and the difference of consecutive frames. It reveals a run's length, so no new model is
    trained on it.

    Returns
    -------
    ndarray of shape (regions, regions)
        The real part plus the imaginary part.
    """
    level = np.concatenate([segment[1:] + segment[:-1] for segment in run.segments])
    slope = np.concatenate([segment[1:] - segment[:-1] for segment in run.segments])
    is_live = np.asarray(level.any(0) | slope.any(0))
    level = level[:, is_live] / level[:, is_live].std(0).clip(1e-12)
    slope = slope[:, is_live] / max(slope[:, is_live].std(), 1e-12)
    complex_series = (level + 1j * slope).astype(np.complex64)
    complex_covariance = complex_series.conj().T @ complex_series / (2 * len(complex_series))
    eigenvalues, eigenvectors = np.linalg.eigh(complex_covariance)
    shrunk = (1 - _LAGGED_SHRINKAGE) * eigenvalues + _LAGGED_SHRINKAGE
    logarithm = (eigenvectors * np.log(shrunk)) @ eigenvectors.conj().T
    matrix = np.zeros((len(is_live), len(is_live)), np.float32)
    matrix[np.ix_(is_live, is_live)] = logarithm.real + logarithm.imag
    return matrix


def _compute_autocorrelation(run: CleanedRun, lag: int) -> np.ndarray:
    """Compute each region's autocorrelation over pairs of frames within one segment."""
    later = np.concatenate([segment[lag:] for segment in run.segments])
    earlier = np.concatenate([segment[:-lag] for segment in run.segments])
    return 2 * (later * earlier).sum(0) / (later**2 + earlier**2).sum(0).clip(1e-12)


def _scale_to_unit_diagonal(matrix: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.diag(matrix)).clip(1e-12)
    return matrix / scale / scale[:, None]


MEASURES = {
    "correlation": MeasureSpec(lambda run, _: compute_correlation_matrix(run)),
    "covariance": MeasureSpec(lambda run, _: compute_shrunk_covariance(run)),
    "partial_correlation": MeasureSpec(lambda run, _: compute_partial_correlation(run)),
    "fisher_z": MeasureSpec(lambda run, _: compute_fisher_z(run), local_count=1),
    "log_covariance": MeasureSpec(
        lambda run, timing: compute_log_covariance(run, timing.frames), local_count=3
    ),
    "lagged": MeasureSpec(lambda run, _: compute_lagged_connectivity(run)),
}
