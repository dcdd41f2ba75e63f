"""Spreadsheet exports: tables with any common delimiter, blank rows, titles and extra spaces."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from boldlens.errors import UnusableRunError, UserError, suggest_closest_name
from boldlens.io import limits
from boldlens.io.text import check_table_size, read_text
from boldlens.io.thousands import find_decimal_marks, remove_thousands_separators
from boldlens.io.workbooks import read_workbook

MISSING_TOKENS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>"})
Row = tuple[int, list[str]]  # line number and cells
_MAX_TITLE_ROWS = 30  # above a header
_CACHED_NAME_COUNT = 4096  # a cohort's tables share their header


def is_missing(cell: str) -> bool:
    """Test whether `cell` is a conventional token for a missing value."""
    return cell.casefold() in MISSING_TOKENS or cell == "-9999"


def parse_float(cell: str) -> float | None:
    """Parse a number with a decimal point or comma, including inf and nan, or return None."""
    try:
        return None if "_" in cell else float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def parse_finite_float(cell: str) -> float | None:
    """Parse a finite number with a decimal point or comma, or return None."""
    value = parse_float(cell)
    return value if value is not None and math.isfinite(value) else None


def read_lines(
    path: Path, key_columns: Iterable[str] = (), max_rows: int = limits.MAX_TABLE_ROWS
) -> list[str]:
    """Read the lines of a text file, or of a workbook's first sheet with one of `key_columns`."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".sav", ".dta"):
        raise UnusableRunError("this format is not read. Save the table as .xlsx or CSV.", path)
    if suffix in (".xlsx", ".xlsm"):
        texts = read_workbook(path)
    else:
        check_table_size(path, max_rows)
        texts = [read_text(path)]
    sheets = [io.StringIO(text, newline="").readlines() for text in texts]
    return next((lines for lines in sheets if _find_header_lines(lines, key_columns)), sheets[0])


def detect_delimiter(lines: Sequence[str]) -> str | None:
    """Detect the delimiter that occurs in the majority of `lines`. None means white space.

    A semicolon takes precedence over a comma, which is then the decimal mark.
    """
    unquoted = [re.sub(r'"[^"]*"', "x", line).strip(" ") for line in lines]
    for delimiter in "\t;|,":
        if 2 * sum(delimiter in line for line in unquoted) > len(unquoted):
            return delimiter
    return None


def split_into_cells(lines: Iterable[str], delimiter: str | None, path: Path) -> list[Row]:
    """Split lines into rows of cells, without their quotes and surrounding spaces."""
    if delimiter is None:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter or " ", skipinitialspace=True)
    try:
        return [
            (reader.line_num, [cell.replace("\xa0", " ").strip() for cell in row]) for row in reader
        ]
    except csv.Error as error:
        raise UnusableRunError(
            f"this is not a table ({error}). Save it as CSV or TSV.", path
        ) from None


@lru_cache(_CACHED_NAME_COUNT)
def normalise_column_name(name: str) -> str:
    """Normalise a column name by removing case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


@lru_cache(_CACHED_NAME_COUNT)
def strip_hash_suffix(name: str) -> str:
    """Remove the `_hash-<id>` that XCP-D's multiverse layout appends to each column's name."""
    return re.sub(r"_hash-[0-9A-Za-z+]+$", "", name)


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    rows: list[list[str]]
    line_numbers: list[int]
    delimiter: str | None = None

    def find_column(self, *names: str) -> str | None:
        """Return the header cell that matches the first of `names` to exist, or None."""
        for name in names:
            matches = [
                title
                for title in self.header
                if title and normalise_column_name(title) == normalise_column_name(name)
            ]
            matches = [title for title in matches if title == name] or matches
            if matches:
                indices = [index for index, title in enumerate(self.header) if title in matches]
                if len({tuple(self._get_cells(index)) for index in indices}) > 1:
                    raise UserError(f"two columns are named '{name}'. Rename one.", self.path)
                return matches[0]
        return None

    def get_column(self, name: str) -> list[str]:
        """Return the cells of a required column, without thousands separators if numeric."""
        title = self.find_column(name)
        if title is None:
            raise UserError(
                f"there is no column '{name}'. {suggest_closest_name(name, self.header)}", self.path
            )
        index = self.header.index(title)
        cells = self._get_cells(index)
        marks = self._find_decimal_marks(index)
        if len(marks) > 1 and any("," in cell or "." in cell for cell in cells):
            marks = {self._infer_decimal_mark(index)}
        return [remove_thousands_separators(cell, min(marks)) for cell in cells] if marks else cells

    def get_optional_column(self, name: str) -> list[str]:
        """Return the cells of a column, or empty strings if it does not exist."""
        return self.get_column(name) if self.find_column(name) else [""] * len(self.rows)

    def _find_decimal_marks(self, index: int) -> set[str]:
        return find_decimal_marks(row[index] for row in self.rows if not is_missing(row[index]))

    def _infer_decimal_mark(self, index: int) -> str:
        """Resolve an ambiguous column, such as 1,234, from the other columns or the delimiter."""
        comma_rows = [row for row, cells in enumerate(self.rows) if "," in cells[index]]
        if self.delimiter == "," and not comma_rows:
            return "."
        marks_by_column = map(self._find_decimal_marks, range(len(self.header)))
        unambiguous_marks = {marks.pop() for marks in marks_by_column if len(marks) == 1}
        if len(unambiguous_marks) == 1:
            return unambiguous_marks.pop()
        if comma_rows and self.delimiter != ";":
            raise UserError(
                f"in line {self.line_numbers[comma_rows[0]]}, the comma in '{self.header[index]}' "
                "may mark decimals or thousands. Save the column with a decimal point, and "
                "without thousands separators.",
                self.path,
            )
        return "," if comma_rows else "."

    def _get_cells(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]


def read_sheet(
    path: Path, key_columns: Iterable[str] = (), max_rows: int = limits.MAX_TABLE_ROWS
) -> Sheet:
    """Read a table with a header, from text or .xlsx, with all cells as strings.

    The header is the first row that has one of `key_columns`, or else the first of full width. A
    row with too few or too many cells raises a `UserError`, since its values may be misaligned.
    """
    key_columns = list(key_columns)
    lines = read_lines(path, key_columns, max_rows)
    nonblank_lines = [line for line in lines if line.strip()]
    # Data cells may contain semicolons, so the header takes precedence if it can be identified.
    header_lines = _find_header_lines(nonblank_lines, key_columns)
    delimiter = detect_delimiter(header_lines[:1]) or detect_delimiter(nonblank_lines[-200:])
    rows = [row for row in split_into_cells(lines, delimiter, path) if any(row[1])]
    if len(rows) < 2:
        raise UserError("the table has no rows. It needs a header and data.", path)

    header_index = _find_header_row(
        [cells for _, cells in rows], set(map(normalise_column_name, key_columns))
    )
    header = rows[header_index][1]
    body = [
        (line_number, cells)
        for line_number, cells in rows[header_index + 1 :]
        if cells != header and not _is_comment(cells, header)
    ]
    modal_width = Counter(len(cells) for _, cells in body).most_common(1)[0][0] if body else 0
    if modal_width == len(header) + 1:
        # R writes row names without a heading; other programs end rows with a delimiter.
        has_row_names = any(cells[-1] for _, cells in body if len(cells) == modal_width)
        header = ["", *header] if has_row_names else [*header, ""]
    last_named_column = max(position for position, name in enumerate(header, 1) if name)
    min_width = max(last_named_column, min(modal_width, len(header)))
    for line_number, cells in body:
        _check_row(line_number, cells, min_width, len(header), delimiter, path)
    padded_rows = [(cells + [""] * len(header))[: len(header)] for _, cells in body]
    return Sheet(path, header, padded_rows, [line_number for line_number, _ in body], delimiter)


def _check_row(
    line_number: int,
    cells: list[str],
    min_width: int,
    max_width: int,
    delimiter: str | None,
    path: Path,
) -> None:
    if len(cells) < min_width:
        raise UserError(
            f"line {line_number} has {len(cells)} cells, but the header has {min_width}. Separate "
            "all cells, including blank ones, or delete the line.",
            path,
        )
    if any(cells[max_width:]):
        raise UserError(
            f"line {line_number} has {len(cells)} cells, but the header has {max_width}. "
            "Quote the cells that contain the delimiter.",
            path,
        )
    continuation_lines = [line for cell in cells for line in cell.splitlines()[1:]]
    if delimiter and any(line.count(delimiter) == min_width - 1 for line in continuation_lines):
        raise UserError(
            f"a quote in line {line_number - len(continuation_lines)} is not closed, so the "
            "following rows would be read as one cell. Close or remove it.",
            path,
        )


def _is_comment(cells: list[str], header: list[str]) -> bool:
    return cells[0].startswith("#") and sum(map(bool, cells)) == 1 < len(header)


def _find_header_lines(lines: list[str], key_columns: Iterable[str]) -> list[str]:
    keys = set(map(normalise_column_name, key_columns))
    if not keys:
        return []
    first_lines = lines[:_MAX_TITLE_ROWS]
    return [
        line
        for line in first_lines
        if keys & set(map(normalise_column_name, re.split(r"[\t;|,]", line)))
    ]


def _find_header_row(rows: list[list[str]], keys: set[str]) -> int:
    cell_counts = [sum(map(bool, cells)) for cells in rows]
    modal_count = Counter(cell_counts).most_common(1)[0][0]
    wide_rows = [
        i
        for i, count in enumerate(cell_counts[:_MAX_TITLE_ROWS])
        if count >= min(modal_count, 2) or not rows[i][0]
    ]
    rows_with_key = [
        i for i in wide_rows if keys & {normalise_column_name(cell) for cell in rows[i]}
    ]
    return (rows_with_key or wide_rows or [0])[0]
