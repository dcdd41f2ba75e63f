"""A table of the report, and constructors for its types of column."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from boldlens.figures.formatting import format_fixed, format_interval, format_p_value

MAX_ROWS = 2000

Row = Any  # of `DataFrame.itertuples`


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # in smaller type, such as an interval
    sort_key: float = math.nan  # if NaN, the cell sorts by its text
    region: str = ""  # as atlas/model/key/layer, if the brain viewer can display it
    link: str = ""  # a relative URL
    aside: str = ""  # a line in smaller type, which a search ignores


@dataclass(frozen=True)
class Column:
    heading: str
    cells: Sequence[Cell]
    is_number: bool = False
    is_verdict: bool = False  # it stays in view on a narrow screen

    @property
    def css_class(self) -> str:
        return "n" if self.is_number else "verdict" if self.is_verdict else ""


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    note: str
    columns: Sequence[Column]
    file: str = ""  # the path of the full table, without .tsv; by default tables/{name}
    is_sortable: bool = True

    def __len__(self) -> int:
        return len(self.columns[0].cells)

    @property
    def source(self) -> str:
        return self.file or f"tables/{self.name}"

    @property
    def rows(self) -> list[list[tuple[Cell, str]]]:
        """The first `MAX_ROWS` rows, as pairs of a cell and its CSS class."""
        return [
            [(column.cells[index], column.css_class) for column in self.columns]
            for index in range(min(len(self), MAX_ROWS))
        ]


def make_text_column(heading: str, values: Iterable[object]) -> Column:
    """Make a column of text. Missing values are blank."""
    return Column(heading, [Cell("" if pd.isna(value) else str(value)) for value in values])


def make_number_column(heading: str, values: Iterable[float], decimals: int = 2) -> Column:
    """Make a column of rounded numbers, which sorts by the exact values."""
    cells = [Cell(format_fixed(value, decimals), sort_key=value) for value in map(float, values)]
    return Column(heading, cells, is_number=True)


def make_count_column(heading: str, values: Iterable[float]) -> Column:
    """Make a column of integers."""
    return make_number_column(heading, values, decimals=0)


def make_p_value_column(heading: str, values: Iterable[float]) -> Column:
    """Make a column of p-values. Untested rows are blank."""
    cells = [Cell(format_p_value(p), sort_key=p) for p in map(float, values)]
    return Column(heading, cells, is_number=True)


def make_flag_column(heading: str, values: Iterable[object]) -> Column:
    """Make a column of yes and no. Untested rows are blank."""
    cells = [Cell("") if pd.isna(value) else Cell("yes" if value else "no") for value in values]
    return Column(heading, cells, is_verdict=True)


def make_estimate_column(
    heading: str,
    rows: pd.DataFrame,
    value_column: str,
    interval_columns: tuple[str, str] = ("ci_low", "ci_high"),
    decimals: int = 2,
) -> Column:
    """Make a column of estimates, each with its confidence interval."""
    cells = [
        Cell(format_fixed(value, decimals), format_interval(low, high, decimals), sort_key=value)
        for value, low, high in rows[[value_column, *interval_columns]].to_numpy(float).tolist()
    ]
    return Column(heading, cells, is_number=True)


def drop_constant_columns(*columns: Column) -> list[Column]:
    """Drop the columns that have the same text in every row."""
    return [column for column in columns if len({cell.text for cell in column.cells}) > 1]
