"""Read region tables as stored in their files, before their orientation is inferred."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from boldlens.errors import UnusableRunError
from boldlens.io.arrays import NamedArray, read_array
from boldlens.io.cifti import open_cifti
from boldlens.io.connectomes import parse_edge_list, parse_netcc
from boldlens.io.numbers import parse_numbers
from boldlens.io.sheets import read_lines
from boldlens.series.axes import INDEX_TITLE, AxisLabels

_UNSUPPORTED_SUFFIXES = (
    *(".gz", ".zip", ".h5", ".hdf5", ".pkl", ".pickle", ".rds", ".rdata", ".img", ".mgz"),
)


@dataclass(frozen=True)
class RegionTable:
    values: np.ndarray
    columns: AxisLabels | None = None
    rows: AxisLabels | None = None
    tr: float | None = None  # seconds, if the file states it
    matrix_kind: str = ""  # if the format states it


def read_region_table(
    path: Path, variable: str | None = None, stack_index: int | None = None
) -> RegionTable:
    """Read the numbers and labels of a region table in any format.

    `variable` selects among the arrays of a .mat or .npz file, and `stack_index` among the matrices
    of a three-dimensional one.
    """
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise UnusableRunError(
            f"the format {suffix} is not supported. Save region tables as text, .xlsx, .npy, .mat, "
            "ptseries or pconn, and dense series as NIfTI, dtseries or GIFTI.",
            path,
        )
    if suffix in (".npy", ".npz", ".mat"):
        return _label_axes(read_array(path, variable, stack_index))
    if (stack_index or 1) > 1:
        raise UnusableRunError("`stack_index` needs a .npy, .npz or .mat file. Remove it.", path)
    if suffix == ".nii":
        cifti = open_cifti(path)
        parcels = AxisLabels(tuple(cifti.list_parcel_names()), "parcel")
        if cifti.is_series:
            return RegionTable(cifti.read().T, parcels, tr=cifti.get_tr())
        return RegionTable(cifti.read(), parcels if cifti.columns == cifti.rows else None, parcels)
    lines = read_lines(path)
    matrix = (
        parse_netcc(lines, path) if suffix == ".netcc" else parse_edge_list(lines, path, variable)
    )
    return _label_axes(matrix) if matrix else _parse_table(lines, path)


def _label_axes(array: NamedArray) -> RegionTable:
    rows, columns = (
        AxisLabels(tuple(array.names)) if array.names and len(array.names) == size else None
        for size in array.values.shape
    )
    return RegionTable(array.values, columns, rows, matrix_kind=array.matrix_kind)


@lru_cache(16)  # a cohort's tables share their header, and so what `AxisLabels` derives from it
def _label_columns(header: tuple[str, ...]) -> AxisLabels:
    return AxisLabels(header)


def _parse_table(lines: list[str], path: Path) -> RegionTable:
    """Separate the index columns, and label the rows by the most informative one."""
    table = parse_numbers(lines, path, INDEX_TITLE)
    index_columns = [AxisLabels(tuple(cells), title) for title, cells in table.indices]
    varying_columns = [column for column in index_columns if len(set(column.names)) > 1]
    if run_titles := [column.title for column in varying_columns if column.is_run_identifier]:
        raise UnusableRunError(
            f"column '{run_titles[0]}' varies, so the table contains several runs. Save each run "
            "as a separate file.",
            path,
        )
    rows = max(
        varying_columns,
        key=lambda column: (abs(column.score_region_evidence(None)), len(set(column.names))),
        default=None,
    )
    return RegionTable(
        table.values, _label_columns(tuple(table.header)) if table.header else None, rows
    )
