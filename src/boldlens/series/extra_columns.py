"""Columns of a region table that are not regions, such as the global signal."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from boldlens.errors import UserError, format_truncated_list
from boldlens.io.sheets import normalise_column_name
from boldlens.series.axes import AxisLabels
from boldlens.series.region_tables import RegionTable
from boldlens.settings import ReadingSettings

_NUISANCE_NAME = re.compile(
    r"(mean)?glob(al)?(sig(nal)?|mean)?|gsr?|csf|wm|whitematter|gr[ae]ymatter|effectof.+|csfwm"
    r"|fd|framewisedisplacement|(std)?dvars|(trans|rot)[xyz]"
)


def drop_columns(table: RegionTable, settings: ReadingSettings) -> RegionTable:
    """Remove the regions that `drop_columns` names, or numbers from 1 in an unlabeled table."""
    patterns = [pattern.casefold() for pattern in settings.drop_columns or ()]
    if not patterns:
        return table
    values, rows, columns = table.values, table.rows, table.columns
    is_matrix = len(values) == values.shape[1] and np.allclose(
        values, values.T, atol=0.02, equal_nan=True
    )

    def is_dropped(name: str) -> bool:
        return any(
            normalise_column_name(name) == normalise_column_name(pattern)
            or fnmatchcase(name.casefold(), pattern)
            for pattern in patterns
        )

    def find_matches(labels: AxisLabels | None, size: int) -> np.ndarray:
        names = labels.names if labels else map(str, range(1, size + 1))
        return np.array([is_dropped(name) for name in names])

    row_mask, column_mask = np.zeros(len(values), bool), np.zeros(values.shape[1], bool)
    if is_matrix:
        row_mask = column_mask = find_matches(columns or rows, len(values))
    elif settings.orientation == "regions_by_frames" or (
        rows and rows.score_region_evidence(None) > 1
    ):
        row_mask = find_matches(rows, len(values))
    else:
        column_mask = find_matches(columns, values.shape[1])
    return replace(
        table,
        values=values[~row_mask][:, ~column_mask],
        rows=_remove_labels(rows, row_mask),
        columns=_remove_labels(columns, column_mask),
    )


def check_nuisance_columns(names: list[str], settings: ReadingSettings, path: Path) -> None:
    """Raise a UserError if any of `names` is a nuisance signal and `drop_columns` is not []."""
    nuisance = [name for name in names if _NUISANCE_NAME.fullmatch(normalise_column_name(name))]
    if nuisance and settings.drop_columns != []:
        suggestion = ", ".join([*(settings.drop_columns or ()), *nuisance])
        raise UserError(
            "the table has columns that appear to be nuisance signals: "
            f"{format_truncated_list(nuisance)}. Set "
            f"`drop_columns: [{suggestion}]`, or `drop_columns: []` if they are regions.",
            path,
        )


def _remove_labels(labels: AxisLabels | None, mask: np.ndarray) -> AxisLabels | None:
    if labels is None:
        return None
    return AxisLabels(tuple(np.array(labels.names, object)[~mask]), labels.title)
