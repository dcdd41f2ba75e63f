"""The tables that boldlens writes: UTF-8 TSV, safe to open in a spreadsheet."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from boldlens.io.files import write_atomically

# Read back as text, so that subject 007 and a class called NA survive.
_TEXT_COLUMNS = [
    *("subject", "person", "session", "class", "predicted_class", "site", "sex", "age"),
    *("run", "tested_run", "path", "fingerprint", "tr_source", "reason", "note", "models"),
    *("atlas", "name", "network", "hemisphere", "direction", "partners", "region_set"),
    *("region_a", "region_b", "network_a", "network_b", "level", "subgroup", "variable"),
    *("confound", "confounds", "condition", "explained", "other", "other_run"),
    *("family", "class_a", "class_b", "verdict", "source", "versus", "baseline", "outcomes"),
]
# Spreadsheets evaluate such cells as formulas, unless they are escaped by a leading apostrophe.
_FORMULA_START = r"^(?![+-]?[\d.]+$)(?='*[=+@\t\r-])"
_ESCAPE_PREFIX = r"^'(?='*[=+@\t\r-])"


def write_table(path: str | Path, table: pd.DataFrame, remark: str = "") -> None:
    """Write a table. A `remark`, such as that the data are simulated, is its last column."""
    table = table.assign(remark=remark) if remark else table
    escaped = _replace_in_text_cells(table, _FORMULA_START, "'")
    with write_atomically(path) as temporary_path:
        escaped.to_csv(temporary_path, sep="\t", index=False, float_format="%.8g")


def read_table(path: str | Path, text_columns: Sequence[str] = _TEXT_COLUMNS) -> pd.DataFrame:
    """Read a table that `write_table` wrote, with `text_columns` as strings."""
    table = pd.read_csv(
        path,
        sep="\t",
        dtype=dict.fromkeys(text_columns, str),
        keep_default_na=False,
        na_values=[""],
    )
    return _replace_in_text_cells(table.fillna(dict.fromkeys(text_columns, "")), _ESCAPE_PREFIX, "")


def read_published_table(path: Path, has_named_labels: bool) -> pd.DataFrame:
    """Read a table in the results directory.

    With `has_named_labels` (a multiclass outcome), labels are strings, even if they are 0 to 2.
    """
    if path.stem == "outcomes":
        return read_outcome_table(path)
    if not (has_named_labels and path.stem == "predictions"):
        return read_table(path)
    table = read_table(path, [*_TEXT_COLUMNS, "label", "predicted"])
    return table.assign(label=table["label"].mask(table["label"] == ""))


def read_outcome_table(path: str | Path) -> pd.DataFrame:
    """Read outcomes.tsv, whose labels are column names, even if they are numbers."""
    return read_table(path, [*_TEXT_COLUMNS, "label"])


def read_by_subject(path: str | Path) -> pd.DataFrame:
    """Read a numeric table with arbitrary column names, indexed by subject."""
    return read_table(path, text_columns=["subject"]).set_index("subject").astype(float)


def add_label_columns(table: pd.DataFrame, **labels: object) -> pd.DataFrame:
    """Prepend a constant column for each keyword argument."""
    return table.assign(**labels)[[*labels, *table.columns]]


def _replace_in_text_cells(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    changed_columns = {}
    for name in table.select_dtypes(exclude=["number", "bool"]):
        texts = [cell for cell in table[name].unique() if isinstance(cell, str)]
        if any(re.search(pattern, text) for text in texts):
            changed_columns[name] = (
                table[name].astype(object).replace(pattern, replacement, regex=True)
            )
    return table.assign(**changed_columns)
