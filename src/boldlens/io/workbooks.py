"""Excel workbooks, as the tab-separated text that Excel would save."""

import csv
import io
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy from openpyxl import load_workbook
lazy from openpyxl.utils import get_column_letter

from boldlens.errors import UnusableRunError, UserError
from boldlens.io import limits
from boldlens.io.files import get_input_size

_CHUNK_BYTES = 1 << 20


def read_workbook(path: Path) -> list[str]:
    """Read each visible worksheet that has cells. A formula is read as its cached value."""
    get_input_size(path)
    try:
        _check_size(path)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            workbook = load_workbook(file, read_only=True, data_only=True)
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            texts = [_format_sheet(sheet, path) for sheet in sheets]
    except UserError:
        raise
    except Exception:  # openpyxl has no single exception type for an invalid file
        raise UnusableRunError(
            "this is not a readable .xlsx workbook. Save it again, without a password, or as CSV.",
            path,
        ) from None
    return [text for text in texts if text.strip()] or [""]


def _check_size(path: Path) -> None:
    """Count closing XML tags, which is a hundred times faster than parsing the cells."""
    with zipfile.ZipFile(path) as archive:
        unpacked_size = sum(member.file_size for member in archive.infolist())
        limits.check_limit(unpacked_size, limits.MAX_TABLE_BYTES, "unpacked bytes", path)
        cell_count = 0
        for name in archive.namelist():
            row_count = 0
            with archive.open(name) as file:
                while "worksheets/" in name and (chunk := file.read(_CHUNK_BYTES)):
                    row_count += chunk.count(b"row>")
                    cell_count += chunk.count(b"c>")
                    limits.check_partial_count(row_count, limits.MAX_WORKBOOK_ROWS, "rows", path)
                    limits.check_partial_count(cell_count, limits.MAX_WORKBOOK_CELLS, "cells", path)


def _format_sheet(sheet: Any, path: Path) -> str:
    sheet.reset_dimensions()  # many programs state them wrongly
    rows, width = [], 0
    for values in sheet.iter_rows(values_only=True):
        rows.append(_format_cells(values))
        width = max(width, len(rows[-1]))
        if width > limits.MAX_WORKBOOK_COLUMNS:
            raise UserError(
                f"cell {get_column_letter(width)}{len(rows)} lies beyond the limit of "
                f"{limits.MAX_WORKBOOK_COLUMNS:,} columns. Delete it, or save the table as CSV.",
                path,
            )
    limits.check_limit(width * sum(map(bool, rows)), limits.MAX_TABLE_CELLS, "cells", path)
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(row + [""] * (width - len(row)) if row else row for row in rows)
    return text.getvalue()


def _format_cells(values: Sequence[object]) -> list[str]:
    cells = ["" if value is None else " ".join(str(value).splitlines()) for value in values]
    while cells and not cells[-1]:
        cells.pop()
    return cells
