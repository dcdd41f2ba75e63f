"""Numeric text tables, with an optional title, header and index columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldlens.errors import UnusableRunError
from boldlens.io import limits
from boldlens.io.sheets import (
    MISSING_TOKENS,
    detect_delimiter,
    normalise_column_name,
    parse_float,
    split_into_cells,
    strip_hash_suffix,
)

Line = tuple[int, str]  # line number (from 1) and text
_MAX_HEADER_ROWS = 100
_MIN_TIME_LABELS = 8  # fewer non-integer values can be evenly spaced by chance
_BLANK_CHARACTERS = ' \t,;"'
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # Excel's error values begin with # too


@dataclass(frozen=True)
class NumericTable:
    values: np.ndarray  # rows x data columns; NaN where missing
    header: list[str] | None  # one title per column of `values`
    indices: list[tuple[str, list[str]]]  # the title and the cells of each index column


def parse_numbers(text_lines: list[str], path: Path, index_title: re.Pattern[str]) -> NumericTable:
    """Parse the lines of the table at `path`, and separate its index columns from its data.

    An index column is a text column, one whose normalised title matches `index_title`, or a first
    column that holds a counter or has a blank title. Blank, untitled columns at either edge are
    dropped. In a table without an index, an interior row of blank cells becomes a row of NaN.
    """
    row_count = sum(bool(line.strip(_BLANK_CHARACTERS + "\r\n")) for line in text_lines)
    limits.check_limit(row_count - _MAX_HEADER_ROWS, limits.MAX_FRAMES, "frames", path)
    all_lines = [(number, text.rstrip("\r\n")) for number, text in enumerate(text_lines, 1)]
    lines = [(number, text) for number, text in all_lines if text.strip(_BLANK_CHARACTERS)]
    last_lines = [line for line in lines if not _COMMENT.match(line[1])][-4:]
    if len(last_lines) < 3:
        raise UnusableRunError(
            "the table has fewer than three rows. Check that it is complete.", path
        )
    delimiter = detect_delimiter([text for _, text in last_lines])
    sample_rows = [_split_line(line, delimiter, path) for line in last_lines]
    width = Counter(map(len, sample_rows)).most_common(1)[0][0]  # the last line may be truncated
    sample_rows = [row for row in sample_rows if len(row) == width][-3:]
    header, body = _split_header(lines, sample_rows[-1], delimiter, path)

    titles = header or [""] * width
    sample_columns = list(zip(*sample_rows, strict=True))
    is_index = [
        _are_labels(sample_columns[column][-2:], column == 0)
        or index_title.fullmatch(normalise_column_name(title)) is not None
        for column, title in enumerate(titles)
    ]
    shorter, longer = sorted((len(body), is_index.count(False) - 1))  # the first may be an index
    limits.check_limit(shorter, limits.MAX_REGIONS, "regions", path)
    limits.check_limit(longer, limits.MAX_FRAMES, "frames", path)
    values, index_columns = _parse_body(body, delimiter, is_index, path)
    # A region's name, such as TP, can match `index_title`.
    signal_columns = [column for column, cells in index_columns.items() if _is_signal(cells)]
    for column in signal_columns:
        values[:, column] = list(map(parse_float, index_columns.pop(column)))

    body_line_numbers = np.array([number for number, _ in body])
    blank_line_numbers = [
        number
        for number, text in all_lines
        if not text.strip(_BLANK_CHARACTERS) and delimiter and delimiter in text
    ]
    data_columns = [column for column in range(width) if column not in index_columns]
    matrix = _restore_square_matrix(values[:, data_columns], body_line_numbers, blank_line_numbers)
    if matrix is not None:
        return _build_table(matrix, header, data_columns, index_columns)

    nonblank_columns = [
        column
        for column in range(width)
        if titles[column] or any(sample_columns[column]) or not np.isnan(values[:, column]).all()
    ]
    data_columns = [
        column
        for column in data_columns
        if nonblank_columns and nonblank_columns[0] <= column <= nonblank_columns[-1]
    ]
    if data_columns:
        first, last = data_columns[0], data_columns[-1]
        if (header and not titles[first]) or _is_counter(values[:, first], values[:, last]):
            data_columns.pop(0)
            index_columns[first] = [f"{value:.10g}" for value in values[:, first]]
    if len(data_columns) < 2:
        raise UnusableRunError(
            "the table has fewer than two columns of numbers. Save one column per region, "
            "separated by tabs or commas.",
            path,
        )
    missing_line_numbers = [
        number
        for number in blank_line_numbers
        if not index_columns and body_line_numbers[0] < number < body_line_numbers[-1]
    ]
    limits.check_limit(len(body) + len(missing_line_numbers), limits.MAX_FRAMES, "frames", path)
    missing_rows = np.searchsorted(body_line_numbers, missing_line_numbers)
    values = np.insert(values[:, data_columns], missing_rows, np.nan, 0)
    return _build_table(values, header, data_columns, index_columns)


def _build_table(
    values: np.ndarray,
    header: list[str] | None,
    data_columns: list[int],
    index_columns: dict[int, list[str]],
) -> NumericTable:
    titles = [header[column] for column in data_columns] if header else None
    indices = [
        (header[column] if header else "", cells) for column, cells in sorted(index_columns.items())
    ]
    return NumericTable(values, titles, indices)


def _restore_square_matrix(
    values: np.ndarray, body_line_numbers: np.ndarray, blank_line_numbers: list[int]
) -> np.ndarray | None:
    """Reinsert the blank rows of a matrix with dead regions, or with only one triangle.

    Return None if `values` is no such matrix.
    """
    size = values.shape[1]
    line_numbers = {*body_line_numbers.tolist(), *blank_line_numbers}
    for start in range(body_line_numbers[0], body_line_numbers[-1] - size, -1):
        if start not in line_numbers:
            break
        if line_numbers.issuperset(range(start, start + size)):
            matrix = np.full((size, size), np.nan)
            matrix[body_line_numbers - start] = values
            has_value = ~np.isnan(matrix)
            is_triangle = not (np.triu(has_value).any() and np.tril(has_value).any())
            if is_triangle or np.array_equal(has_value.any(0), has_value.any(1)):
                return None if has_value.any(0).all() else matrix
    return None


def _is_signal(cells: list[str]) -> bool:
    """Test for non-integer values that often decrease, unlike times and IDs."""
    values = np.array(list(map(parse_float, cells)), float)
    return bool(
        np.isfinite(values).all() and (values % 1).any() and (np.diff(values) < 0).mean() > 0.25
    )


def _split_header(
    lines: list[Line], sample_row: list[str], delimiter: str | None, path: Path
) -> tuple[list[str] | None, list[Line]]:
    """Return the header and the body.

    The header is the full-width row above the data that has the most distinct cells.
    """
    header, width_error = None, None
    width, body_start = len(sample_row), 0
    numeric_columns = [column for column, cell in enumerate(sample_row) if not _is_text(cell)]
    for body_start, (line_number, text) in enumerate(lines):  # noqa: B007
        is_comment = _COMMENT.match(text)
        row = _split_line((line_number, text.lstrip("# ") if is_comment else text), delimiter, path)
        cell_count = sum(map(bool, row))
        if len(row) == width - 1:  # R writes no title for row names; rows may end in a delimiter
            row = [*row, ""] if sample_row[0] and not sample_row[-1] else ["", *row]
        is_full_row = len(row) >= width and not any(row[width:]) and cell_count > 1
        if is_full_row and _is_header([row[i] for i in numeric_columns], sample_row):
            names = [strip_hash_suffix(cell.lstrip("#")) for cell in row[:width]]
            header = names if len(set(names)) >= len(set(header or ())) else header
        elif is_comment:
            continue
        elif not any(
            _is_text(cell) for i, cell in enumerate(row) if cell_count == 1 or i in numeric_columns
        ):
            break
        elif is_full_row:
            break  # a data row with an invalid cell, which `_parse_body` reports
        elif cell_count > max(2, width / 2):
            width_error = _make_width_error(line_number, cell_count, width, path)
    if width_error and not header:
        raise width_error
    return header, [line for line in lines[body_start:] if not _COMMENT.match(line[1])]


def _is_header(cells: list[str], sample_row: list[str]) -> bool:
    """Test whether `cells` are names, keys or times. The first may be the title of an index."""
    if 2 * sum(map(_is_text, cells)) >= sum(map(bool, cells)) > 0:
        return True
    labels = np.array([parse_float(cell) for cell in cells[1:] if cell], float)
    data = np.array([parse_float(cell) for cell in sample_row[1:] if cell], float)
    if not (np.isfinite(labels) & (labels >= 0)).all():
        return False
    return (len(labels) >= _MIN_TIME_LABELS or not (labels % 1).any()) and _is_counter(labels, data)


def _is_counter(values: np.ndarray, data: np.ndarray) -> bool:
    """Test whether `values` are frame numbers, times or keys, and not measurements like `data`."""
    data = data[np.isfinite(data)]
    if len(values) < 3 or not (np.abs(values) < 1e15).all():
        return False
    steps = np.diff(values)
    is_integer = (values % 1 == 0).all()
    if is_integer and len(set(values)) == len(values) and (data % 1 != 0).any():
        return True
    if not (steps > 0).all():
        return False
    step_ratios = steps / steps.min()  # integers, even where censored frames were removed
    if np.allclose(steps, steps[0], rtol=0.02):
        return True
    is_regular = is_integer or (
        len(steps) > 8 and np.allclose(step_ratios, np.rint(step_ratios), atol=0.2)
    )
    return bool(is_regular and (len(data) < 2 or (data[1:] <= data[:-1]).any()))


def _parse_body(
    body: list[Line], delimiter: str | None, is_index: list[bool], path: Path
) -> tuple[np.ndarray, dict[int, list[str]]]:
    """Return all columns as floats (NaN in index columns), and each index column's cells."""
    if not any(is_index):
        try:
            texts = [text for _, text in body]
            values = np.loadtxt(texts, delimiter=delimiter, comments=None, ndmin=2)
            if values.shape[1] == len(is_index):
                return values, {}
        except ValueError:
            pass  # the slower loop reads missing values and decimal commas, and locates errors
    width = len(is_index)
    values = np.full((len(body), width), np.nan)
    index_columns: dict[int, list[str]] = {i: [] for i in range(width) if is_index[i]}
    numeric_columns = [i for i in range(width) if not is_index[i]]
    for row, line in zip(values, body, strict=True):
        cells = _split_line(line, delimiter, path)
        if len(cells) < width or any(cells[width:]):
            raise _make_width_error(line[0], len(cells), width, path)
        numbers = [
            np.nan if cells[i].lower() in MISSING_TOKENS else parse_float(cells[i])
            for i in numeric_columns
        ]
        if None in numbers:
            invalid_cell = cells[numeric_columns[numbers.index(None)]]
            raise UnusableRunError(
                f"line {line[0]} has '{invalid_cell:.40}', which is not a number. Correct it.", path
            )
        row[numeric_columns] = numbers
        for column, index_cells in index_columns.items():
            index_cells.append(cells[column])
    return values, index_columns


def _split_line(line: Line, delimiter: str | None, path: Path) -> list[str]:
    return split_into_cells([line[1]], delimiter, path)[0][1]


def _are_labels(cells: Sequence[str], is_first_column: bool) -> bool:
    """After the first column, cells such as #NUM! or (0.3) are invalid numbers, not labels."""
    return all(
        _is_text(cell) and (is_first_column or re.match(r"[^#]*[^\W\d]", cell)) for cell in cells
    )


def _is_text(cell: str) -> bool:
    return parse_float(cell) is None and cell.lower() not in MISSING_TOKENS


def _make_width_error(
    line_number: int, cell_count: int, width: int, path: Path
) -> UnusableRunError:
    return UnusableRunError(
        f"line {line_number} has {cell_count} values; expected {width}. If the file is truncated, "
        "fetch it again; otherwise save the same number of values in every line.",
        path,
    )
