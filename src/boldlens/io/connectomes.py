"""Connectivity matrices in text formats other than a square table."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from boldlens.errors import UnusableRunError, UserError
from boldlens.io import limits
from boldlens.io.arrays import NamedArray
from boldlens.io.sheets import (
    MISSING_TOKENS,
    detect_delimiter,
    normalise_column_name,
    parse_float,
    split_into_cells,
)

_MAX_COLUMNS, _MAX_HEADER_ROWS, _SAMPLE_ROWS = 8, 10, 3
_VALUE_TITLES = ("r", "correlation", "corr", "weight", "value", "z")


def parse_edge_list(lines: list[str], path: Path, variable: str | None) -> NamedArray | None:
    """Parse rows of two regions and a value into a matrix. Return None for any other table.

    Regions are names, keys or numbers from 0 or 1. Of several columns of values, `variable` or a
    conventional title selects one.
    """
    lines = [line for line in lines if line.strip(' \t\r\n,;"') and not line.startswith("#")]
    delimiter = detect_delimiter(lines[-_SAMPLE_ROWS:])
    sample = [cells for _, cells in split_into_cells(lines[-_SAMPLE_ROWS:], delimiter, path)]
    width = min(map(len, sample), default=0)
    if not 3 <= width <= _MAX_COLUMNS:
        return None
    region_columns = [i for i in range(width) if all(_is_region(row[i]) for row in sample)]
    if len(region_columns) < 2:
        return None
    rows = [cells for _, cells in split_into_cells(lines, delimiter, path)]
    full_rows = [row for row in rows if len(row) >= width]
    value_columns = [i for i in range(width) if any(_is_fractional(row[i]) for row in full_rows)]
    header_count = _count_header_rows(rows, width, region_columns, value_columns)
    headers, rows = rows[:header_count], rows[header_count:]
    if not value_columns or any(len(row) < width for row in rows):
        return None
    columns = [[row[index] for row in rows] for index in range(width)]
    for source_column, target_column in pairwise(region_columns):
        sources, targets = columns[source_column], columns[target_column]
        if _are_endpoints(sources, targets):
            break
    else:
        return None
    values = columns[_select_value_column(value_columns, headers, variable, path)]
    if invalid_cells := [cell for cell in values if not _is_value(cell)]:
        raise UnusableRunError(
            f"the edge list has '{invalid_cells[0]:.40}', which is not a number. Correct it.", path
        )
    return _assemble_matrix(sources, targets, values, path)


def parse_netcc(lines: list[str], path: Path) -> NamedArray:
    """Parse the correlations (block CC) in the output of AFNI's 3dNetCorr."""
    lines = [line.strip() for line in lines if line.strip()]
    start = next((index for index, line in enumerate(lines) if line.split() == ["#", "CC"]), 0)
    keys = lines[start - 1].split() if start else []
    try:
        matrix = np.array([line.split() for line in lines[start + 1 :][: len(keys)]], float)
    except ValueError:
        matrix = np.empty((0, 0))
    if not keys or matrix.shape != (len(keys), len(keys)):
        raise UnusableRunError("the file has no complete block `# CC`. Run 3dNetCorr again.", path)
    names = lines[start - 2].split()
    has_names = any("WITH_ROI_LABELS" in line for line in lines[:start]) and len(names) == len(keys)
    return NamedArray(matrix, names if has_names else keys, "correlation")


def _count_header_rows(
    rows: list[list[str]], width: int, region_columns: list[int], value_columns: list[int]
) -> int:
    for index, row in enumerate(rows[:_MAX_HEADER_ROWS]):
        if len(row) < width:
            continue
        has_values = all(_is_value(row[i]) and row[i] for i in value_columns)
        if has_values and sum(_is_region(row[i]) for i in region_columns) > 1:
            return index
    return 0


def _are_endpoints(sources: list[str], targets: list[str]) -> bool:
    """Test whether two columns are edge endpoints: regions repeat, and most occur in both."""
    sizes = len(set(sources)), len(set(targets))
    shared_count = len(set(sources) & set(targets))
    if not all(map(_is_region, {*sources, *targets})):
        return False
    is_unique = 2 * len(set(zip(sources, targets, strict=True))) > len(sources)
    return is_unique and 1 < min(sizes) <= 2 * shared_count and max(sizes) < len(sources)


def _select_value_column(
    indices: list[int], headers: list[list[str]], variable: str | None, path: Path
) -> int:
    full_headers = [row for row in headers if len(row) > indices[-1]]
    index_by_title = {normalise_column_name(row[i]): i for row in full_headers for i in indices}
    titles = map(normalise_column_name, [variable] if variable else _VALUE_TITLES)
    matches = [index_by_title[title] for title in titles if title in index_by_title]
    if not matches and len(indices) > 1:
        raise UserError(
            "this edge list has several columns of values. Add a header, and name the "
            "connectivity column in `variable`.",
            path,
        )
    return (matches or indices)[0]


def _assemble_matrix(
    sources: list[str], targets: list[str], values: list[str], path: Path
) -> NamedArray:
    is_lower_triangle = targets[0] not in sources
    labels = list(dict.fromkeys(targets + sources if is_lower_triangle else sources + targets))
    limits.check_limit(len(labels), limits.MAX_REGIONS, "regions", path)
    indices = {label: index for index, label in enumerate(labels)}
    rows = np.array([indices[label] for label in sources])
    columns = np.array([indices[label] for label in targets])
    counts = np.zeros((len(labels), len(labels)), np.int32)
    np.add.at(counts, (rows, columns), 1)
    if counts.max() > 1 or not (counts + counts.T + np.eye(len(labels), dtype=np.int32)).all():
        raise UnusableRunError(
            f"this edge list of {len(labels)} regions does not list each pair once. "
            "Save all edges of one run, without a threshold.",
            path,
        )
    matrix = np.full(counts.shape, np.nan)
    matrix[rows, columns] = np.array(list(map(parse_float, values)), float)
    return NamedArray(np.where(counts > 0, matrix, matrix.T), labels)


def _is_value(cell: str) -> bool:
    return parse_float(cell) is not None or cell.lower() in MISSING_TOKENS


def _is_fractional(cell: str) -> bool:
    return bool((parse_float(cell) or 0) % 1)


def _is_region(cell: str) -> bool:
    value = parse_float(cell)
    if value is None:
        return re.search(r"[^\W\d_]", cell) is not None and cell.lower() not in MISSING_TOKENS
    return value >= 0 and value % 1 == 0
