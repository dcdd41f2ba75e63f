"""Detect one person, or one scan, under several IDs. Either would leak between folds.

Individuals are identified by their connectivity (Finn et al. 2015). Different subjects with high
motion or the same dead regions are also similar, so each similarity is standardised against the
other similarities of its two runs.
"""

from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from boldlens.io.threads import map_threaded
from boldlens.series.connectivity import compute_log_covariance, compute_log_edges, extract_edges
from boldlens.series.recording import Recording
from boldlens.series.store import CleanedRun

_MAX_REGIONS, _MAX_EDGES = 200, 6000  # sufficient to identify an individual
_DRIFT_HZ = 0.008
_MARGIN_SD = 1.5  # above the largest similarity expected by chance
_BLOCK_SIZE = 512  # runs per matrix product
_MAX_REFERENCE_RUNS = 2000  # runs that a similarity is standardised against
_MIN_COPY_CORRELATION = (
    0.8  # frame by frame; subjects who watch the same film reach about half of this
)
_MIN_CANDIDATE_SIMILARITY = 0.5  # above this, a run is compared with its nearest neighbour
_MIN_RUNS_TO_CENTER = 10
_MAX_FRAME_SHIFT = 20  # frames that one pipeline may have dropped and another retained


def compute_run_signature(recording: Recording) -> np.ndarray:
    """Compute the connectivity signature that identifies the subject of a recording.

    Returns
    -------
    ndarray of shape (edges,)
        Up to 6,000 evenly spaced log-covariance edges among up to 200 evenly spaced regions.
    """
    if recording.matrix is not None:
        region_indices = _select_evenly_spaced(len(recording.matrix), _MAX_REGIONS)
        matrix = recording.matrix[np.ix_(region_indices, region_indices)]
        run = CleanedRun([matrix], np.zeros(0), is_matrix=True)
        edge_values = compute_log_covariance(run, 0)[: len(extract_edges(matrix))]
    else:
        values = _regress_out_nuisance(recording)
        region_indices = _select_evenly_spaced(values.shape[1], _MAX_REGIONS)
        edge_values = compute_log_edges(values[:, region_indices].astype(np.float32))
    return edge_values[_select_evenly_spaced(len(edge_values), _MAX_EDGES)].astype(np.float32)


def find_similar_pairs(
    signatures: np.ndarray,
    subject_codes: np.ndarray,
    row_count: int | None = None,
    thread_count: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Find pairs of runs from one person, and pairs that may be copies of one scan.

    A run's cosine similarities are z-scored against its similarities to other subjects' runs.

    Parameters
    ----------
    signatures : ndarray of shape (runs, edges)
    subject_codes : ndarray of shape (runs,)
        An integer per subject ID.
    row_count : int, optional
        Search only the pairs that include one of the first `row_count` runs.

    Returns
    -------
    same_person_pairs : ndarray of shape (pairs, 2)
        Run indices, the smaller first.
    copy_candidates : ndarray of shape (candidates, 2)
        Those pairs, and each run with its nearest neighbour if the two are similar enough.
    """
    x = _center_signatures(signatures)
    x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12)
    thresholds = _compute_similarity_thresholds(x, subject_codes)

    def search_block(start: int) -> tuple[np.ndarray, np.ndarray]:
        similarities = x[start : start + _BLOCK_SIZE] @ x.T
        np.fill_diagonal(similarities[:, start:], -1)
        close_rows = np.flatnonzero(similarities.max(1) > _MIN_CANDIDATE_SIMILARITY)
        nearest = np.column_stack([close_rows + start, similarities[close_rows].argmax(1)])
        pair_thresholds = np.maximum(thresholds[start : start + _BLOCK_SIZE, None], thresholds)
        rows, columns = np.nonzero(similarities > pair_thresholds)
        return np.column_stack([rows + start, columns])[rows + start < columns], nearest

    starts = range(0, len(x) if row_count is None else row_count, _BLOCK_SIZE)
    pairs, nearest_pairs = zip(*map_threaded(search_block, starts, thread_count), strict=True)
    copy_candidates = np.unique(np.sort(np.vstack([*pairs, *nearest_pairs]), 1), axis=0)
    return np.vstack(pairs), copy_candidates


def _compute_similarity_thresholds(x: np.ndarray, subject_codes: np.ndarray) -> np.ndarray:
    """Compute, per unit-norm signature, a similarity that other subjects do not reach by chance."""
    reference = _select_evenly_spaced(len(x), _MAX_REFERENCE_RUNS)
    is_same_subject = subject_codes[:, None] == subject_codes[reference]
    null_similarities = np.where(is_same_subject, np.nan, x @ x[reference].T)
    last_ranks = np.isfinite(null_similarities).sum(1, keepdims=True) - 1
    quantile_ranks = np.rint(last_ranks.clip(0) * [0.5, 0.9]).astype(int)
    median, upper_decile = np.take_along_axis(np.sort(null_similarities, 1), quantile_ranks, 1).T
    std = (upper_decile - median) / NormalDist().inv_cdf(0.9)
    std = np.maximum(std, max(np.median(std), x.shape[1] ** -0.5))
    max_chance_z = -NormalDist().inv_cdf(1 / (len(x) ** 2 + 1))
    return median + std * (_MARGIN_SD + max_chance_z)


def match_signatures(
    stored: np.ndarray, stored_subjects: np.ndarray, new: np.ndarray, new_subjects: np.ndarray
) -> list[tuple[int, int]]:
    """List the (stored, new) index pairs of runs that appear to be from one person.

    Each cohort is centred on its own mean, which removes most of a difference in preprocessing.

    Parameters
    ----------
    stored, new : ndarray of shape (runs, edges)
        The signatures of the two cohorts.
    stored_subjects, new_subjects : ndarray of shape (runs,)
        The subject ID of each signature.
    """
    if len(stored) < 3 or not len(new) or stored.shape[1] != new.shape[1] or new.shape[1] < 2:
        return []
    cohorts = [new.astype(np.float32), stored.astype(np.float32)]
    if len(new) >= _MIN_RUNS_TO_CENTER:
        cohorts = [_center_signatures(cohort) for cohort in cohorts]
    _, new_codes = np.unique(new_subjects, return_inverse=True)
    _, stored_codes = np.unique(stored_subjects, return_inverse=True)
    subject_codes = np.concatenate([new_codes, len(new) + stored_codes])
    pairs, _ = find_similar_pairs(np.vstack(cohorts), subject_codes, len(new))
    return [
        (second - len(new), first) for first, second in pairs.tolist() if first < len(new) <= second
    ]


def select_duplicate_scans(
    candidates: Sequence[tuple[int, int]], read_recording: Callable[[int], Recording]
) -> list[tuple[int, int]]:
    """Select the pairs of run indices that are one scan, even if preprocessed differently."""
    flags = map_threaded(lambda pair: _is_copy(*map(read_recording, pair)), candidates, 1)
    return [pair for pair, is_copy in zip(candidates, flags, strict=True) if is_copy]


def _is_copy(first: Recording, second: Recording) -> bool:
    if first.matrix is not None and second.matrix is not None:
        return bool(np.allclose(first.matrix, second.matrix, atol=1e-4))
    if first.tr != second.tr:
        return False
    region_indices = _select_evenly_spaced(len(first.dead), 40)  # type: ignore[arg-type]
    first_series = _standardize_with_gaps(first, region_indices)
    second_series = _standardize_with_gaps(second, region_indices)
    max_shift = min(_MAX_FRAME_SHIFT, min(len(first_series), len(second_series)) // 4)
    for shift in range(-max_shift, max_shift + 1):
        a, b = first_series[max(shift, 0) :], second_series[max(-shift, 0) :]
        a, b = a[: len(b)], b[: len(a)]
        if np.vdot(a, b) > _MIN_COPY_CORRELATION * np.sqrt(np.vdot(a, a) * np.vdot(b, b)):
            return True
    return False


def _standardize_with_gaps(recording: Recording, region_indices: np.ndarray) -> np.ndarray:
    """Return denoised series of unit variance, with zeros in the censored frames."""
    values = _regress_out_nuisance(recording, region_indices)
    frames = recording.frames - recording.frames[0]
    series = np.zeros((frames[-1] + 1, len(region_indices)))
    series[frames] = values / values.std(0).clip(1e-30)
    return series


def _center_signatures(signatures: np.ndarray) -> np.ndarray:
    is_live = signatures != 0
    return (signatures - signatures.sum(0) / is_live.sum(0).clip(1).astype(np.float32)) * is_live


def _regress_out_nuisance(
    recording: Recording, regions: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Regress out slow cosines and the run's confounds, regardless of the `cleaning` settings."""
    assert recording.values is not None
    frames = recording.frames - recording.frames[0]
    length = frames[-1] + 1
    cosine_count = min(max(2, int(2 * length * recording.tr * _DRIFT_HZ) + 1), len(frames) // 2)
    drifts = np.cos(np.pi * np.outer(frames + 0.5, np.arange(cosine_count)) / length)
    nuisance = recording.regressors[:, : len(frames) // 4]
    basis = np.linalg.qr(np.hstack([drifts, nuisance]))[0]
    values = recording.values[:, regions]
    return values - basis @ (basis.T @ values)


def _select_evenly_spaced(count: int, max_count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)
