"""Distinguish connectivity matrices from time series, and convert them to correlations."""

from pathlib import Path

import numpy as np

from boldlens.errors import UnusableRunError, UserError
from boldlens.series.axes import AxisLabels
from boldlens.series.region_tables import RegionTable

_ROUNDING_TOLERANCE = 0.011  # of a correlation that was saved with two decimals
_CLIPPED_Z = 2.5  # tools replace the infinite z of r = 1 by that of 0.99 or more
_MAX_Z = 20  # of any correlation below 1 in double precision
_SATURATED_R, _MAX_SATURATED_FRACTION = 0.98, 0.05  # of the edges


def parse_symmetric_matrix(table: RegionTable, path: Path) -> np.ndarray | None:
    """Return the table as a symmetric matrix in column order, or None if it is a time series.

    One triangle may be blank or zero. A table that is nearly a matrix raises an UnusableRun, so
    that it is not mistaken for a time series.
    """
    size = min(table.values.shape)
    block = table.values[:size, :size]
    is_square = table.values.shape == (size, size)
    if table.rows and table.columns and _has_same_names(table.rows, table.columns):
        block = block[[table.rows.names.index(name) for name in table.columns.names]]
    finite = np.where(np.abs(block) < 1e100, block, 0)
    upper, lower = finite[np.triu_indices(size, 1)], finite.T[np.triu_indices(size, 1)]
    if upper.any() and np.abs(upper - lower).max() <= 0.1 * upper.std():
        if is_square:
            return block
        if size > 3 and upper.std() > 0:
            raise UnusableRunError(
                f"the table begins as a connectivity matrix, but has {len(table.values)} rows and "
                f"{table.values.shape[1]} columns. Check that it is complete.",
                path,
            )
    if not is_square:
        return None
    for triangle, opposite, filled in ((upper, lower, block), (lower, upper, block.T)):
        if not opposite.any() and 2 * np.count_nonzero(triangle) > len(triangle):
            return np.where(np.tri(size, dtype=bool), filled.T, filled)
    both_named = all(
        labels and labels.score_region_evidence(None) > 1 for labels in (table.columns, table.rows)
    )
    if both_named or np.ptp(np.diag(finite)) <= 1e-6 * np.abs(finite).max():
        raise UnusableRunError(
            "the table resembles a connectivity matrix, but is not symmetric or has no values. "
            "Provide correlations, Fisher's z or covariances, with rows and columns in one order.",
            path,
        )
    return None


def convert_to_correlation(
    matrix: np.ndarray, kind: str, path: Path
) -> tuple[np.ndarray, np.ndarray, str]:
    """Convert a symmetric matrix of this `matrix_kind` to Pearson correlations.

    Returns
    -------
    correlation : ndarray of shape (regions, regions)
        The diagonal is 1, but a dead region's row, column and diagonal are 0.
    is_dead : ndarray of shape (regions,)
        Whether all of a region's connections are missing or zero.
    kind : str
        `kind`, or the kind inferred from the diagonal if that is "auto".
    """
    off_diagonal = ~np.eye(len(matrix), dtype=bool)
    is_live = (np.isfinite(matrix) & (matrix != 0) & off_diagonal).any(1)
    edges = matrix[np.ix_(is_live, is_live)]
    diagonal = np.diag(edges).copy()
    np.fill_diagonal(edges, 0)
    if not is_live.any() or not (np.abs(edges) < 1e100).all():
        raise UnusableRunError(
            "some connections are missing or infinite, in regions that have valid ones. "
            "Compute the complete matrix.",
            path,
        )
    edges = (edges + edges.T) / 2
    possible_kinds = _list_possible_kinds(diagonal, edges)
    if kind == "auto" and possible_kinds:
        kind = _infer_kind(diagonal, possible_kinds, path)
    if kind not in possible_kinds:
        expected = "correlation, Fisher z or covariance" if kind == "auto" else kind
        raise UnusableRunError(
            f"the table is symmetric, but its values and diagonal do not fit a {expected} matrix. "
            "Check `matrix_kind`; tangent, distance and streamline matrices cannot be used.",
            path,
        )
    if kind == "fisher_z":
        edges = np.tanh(edges)
    elif kind == "covariance":
        edges = edges / np.outer(np.sqrt(diagonal), np.sqrt(diagonal))
    saturated_count = int((np.abs(edges) > _SATURATED_R).sum()) // 2
    edge_count = len(edges) * (len(edges) - 1) // 2
    if saturated_count > max(1, _MAX_SATURATED_FRACTION * edge_count):
        raise UnusableRunError(
            f"read as {kind}, {saturated_count} of {edge_count} correlations exceed "
            f"{_SATURATED_R}, which is implausible. The matrix may hold z-scores, such as AFNI's "
            "zval, or a binary graph. Use the correlations.",
            path,
        )
    correlation = np.zeros(matrix.shape)
    correlation[np.ix_(is_live, is_live)] = edges.clip(-1, 1) + np.eye(len(edges))
    return correlation, ~is_live, kind


def _has_same_names(rows: AxisLabels, columns: AxisLabels) -> bool:
    """Return whether both axes name the same regions once each, in any order."""
    is_named = rows.score_region_evidence(None) > 1
    return is_named and sorted(set(rows.names)) == sorted(rows.names) == sorted(columns.names)


def _list_possible_kinds(diagonal: np.ndarray, edges: np.ndarray) -> list[str]:
    """Only a covariance matrix constrains the diagonal; tools overwrite that of the others."""
    largest, is_covariance = np.abs(edges).max(), False
    if ((diagonal > 0) & (diagonal < 1e100)).all():
        deviations = np.sqrt(diagonal)
        is_covariance = (
            np.abs(edges) <= (1 + _ROUNDING_TOLERANCE) * np.outer(deviations, deviations)
        ).all()
    is_possible = {
        "correlation": largest <= 1 + _ROUNDING_TOLERANCE,
        "fisher_z": largest < _MAX_Z,
        "covariance": is_covariance,
    }
    return [kind for kind in is_possible if is_possible[kind]]


def _infer_kind(diagonal: np.ndarray, possible_kinds: list[str], path: Path) -> str:
    """Infer the kind from the diagonal, or raise a UserError if that is ambiguous."""
    if (np.isnan(diagonal) | (diagonal == 0)).all():
        if possible_kinds == ["fisher_z"]:
            return "fisher_z"
    elif np.allclose(diagonal[~np.isnan(diagonal)], 1, rtol=0, atol=1e-4):
        if "correlation" in possible_kinds:
            return "correlation"
    elif "fisher_z" in possible_kinds and _is_fisher_z_diagonal(diagonal):
        return "fisher_z"
    elif "covariance" in possible_kinds:
        # Some tools put each region's mean correlation between its voxels on the diagonal.
        may_be_correlations = diagonal.max() <= 1 and np.median(diagonal) > 0.1
        if not may_be_correlations or np.ptp(diagonal) < 1e-3:
            return "covariance"
    raise UserError(
        "cannot infer the kind of matrix from its diagonal. Set `matrix_kind` to "
        f"{' or '.join(possible_kinds)}. Tangent, distance and streamline matrices cannot be used.",
        path,
    )


def _is_fisher_z_diagonal(diagonal: np.ndarray) -> bool:
    """Return whether `diagonal` is the Fisher z of r = 1: infinite, or a few large values."""
    finite = diagonal[np.isfinite(diagonal)]
    if not ((finite > _CLIPPED_Z) & (finite < _MAX_Z)).all():
        return False
    return len(finite) < len(diagonal) or 2 * len(np.unique(finite)) <= min(len(finite), 12)
