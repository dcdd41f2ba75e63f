"""Arrays in NumPy's and MATLAB's files. Shapes are checked before data are read."""

import math
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
lazy from scipy.io import matlab

from boldlens.errors import UnusableRunError, UserError, format_truncated_list, suggest_closest_name
from boldlens.io import limits
from boldlens.io.files import get_file_signature, get_input_size

type Variables = Mapping[str, np.ndarray]

_CONN_VARIABLES = {"Z", "names", "names2"}


@dataclass(frozen=True)
class NamedArray:
    values: np.ndarray
    names: list[str] | None  # region names; their count equals the length of one axis
    matrix_kind: str = ""  # such as fisher_z; empty unless the format defines it


def read_array(path: Path, variable: str | None, stack_index: int | None = None) -> NamedArray:
    """Read a two-dimensional array of numbers from a .npy, .npz or .mat file.

    Parameters
    ----------
    variable : str, optional
        The array to read, if the file holds several.
    stack_index : int, optional
        The position, from 1, of a matrix in a three-dimensional array.
    """
    limits.check_limit(get_input_size(path), limits.MAX_TABLE_BYTES, "bytes", path)
    if stack_index:
        variables = _read_stack_variables(path, variable, get_file_signature(path))
    else:
        variables = _read_variables(path, variable)
    if variables.keys() >= _CONN_VARIABLES and variable in (None, "Z"):
        return _read_conn_matrix(variables, stack_index, path)
    values = _select_slice(_select_variable(variables, variable, path), stack_index, path)
    with np.errstate(invalid="ignore", over="ignore"):
        return NamedArray(values.astype(float), _find_names(variables, values.shape, path))


def _select_variable(variables: Variables, variable: str | None, path: Path) -> np.ndarray:
    arrays = {
        name: array
        for name, array in variables.items()
        if array.ndim in (2, 3) and array.dtype.kind in "fiu" and array.size
    }
    if not variable and {"data", "names", "xyz"} <= variables.keys():  # CONN's ROI_Subject*.mat
        variable = "data"
    if variable and path.suffix.lower() != ".npy":
        if variable not in arrays:
            raise UserError(
                f"`variable='{variable}'` matches no numeric array in the file. "
                f"{suggest_closest_name(variable, arrays) if arrays else ''}",
                path,
            )
        return arrays[variable]
    if not arrays:
        raise UnusableRunError(
            "the file has no two-dimensional numeric array. Save one run per file, as frames by "
            "regions or as a connectivity matrix.",
            path,
        )
    tables = {name: array for name, array in arrays.items() if array.ndim == 2} or arrays
    if len(tables) > 1:
        raise UserError(
            f"the file has several tables: {format_truncated_list(tables)}. Name one in "
            "`variable`.",
            path,
        )
    return next(iter(tables.values()))


def _select_slice(
    array: np.ndarray, stack_index: int | None, path: Path, axis: int | None = None
) -> np.ndarray:
    if array.ndim == 2 and stack_index in (None, 1):
        return array
    if array.ndim == 3 and axis is None:
        axis = _find_stack_axis(array, path)
    count = array.shape[axis or 0] if array.ndim == 3 else 1
    if not stack_index or stack_index > count:
        raise UserError(
            f"the file has {count} matrices. List it in runs.tsv once per subject, with the "
            f"subject's position in the file, from 1 to {count}, in a column `stack_index`.",
            path,
        )
    return np.moveaxis(array, axis or 0, 0)[stack_index - 1]


def _find_stack_axis(array: np.ndarray, path: Path) -> int:
    """Find the axis across which the slices are square and, if that is not unique, symmetric."""
    first_slices = {0: array[0], 2: array[..., 0]}
    axes = [axis for axis, matrix in first_slices.items() if len(matrix) == matrix.shape[1]]
    if len(axes) == 2:
        axes = [
            axis
            for axis, matrix in first_slices.items()
            if np.allclose(matrix, matrix.T, atol=1e-3, equal_nan=True)
        ]
    if len(axes) != 1:
        raise UnusableRunError(
            f"the array of shape {array.shape} is not a stack of connectivity matrices. "
            "Save each run as a two-dimensional table.",
            path,
        )
    return axes[0]


def _read_conn_matrix(variables: Variables, stack_index: int | None, path: Path) -> NamedArray:
    """Read CONN's sources x targets Fisher z matrix, without targets that are not sources."""
    values = _select_slice(_select_variable(variables, "Z", path), stack_index, path, axis=2)
    sources = [str(name).strip() for name in variables["names"].ravel()]
    targets = [str(name).strip() for name in variables["names2"].ravel()]
    if values.shape != (len(sources), len(targets)) or not set(sources) <= set(targets):
        raise UnusableRunError(
            "`Z` does not connect every region in `names` with every other. Export CONN's "
            "ROI-to-ROI results with all sources as targets.",
            path,
        )
    columns = [targets.index(name) for name in sources]
    return NamedArray(values[:, columns].astype(float), sources, "fisher_z")


def _find_names(variables: Variables, shape: tuple[int, ...], path: Path) -> list[str] | None:
    """Find the string array that labels an axis.

    Arrays without duplicates are preferred, since one with duplicates may hold network names.
    """
    name_lists = {}
    for name, texts in variables.items():
        if texts.ndim != 1 or len(texts) not in shape:
            continue
        if texts[0] is None:
            raise UserError(
                f"the variable '{name}' may name the regions, but holds Python objects, which are "
                "not unpickled. Save it with `.astype(str)`, or omit it.",
                path,
            )
        if all(isinstance(text, str | bytes) for text in texts):
            decoded = (t.decode(errors="replace") if isinstance(t, bytes) else t for t in texts)
            name_lists[name] = [str(text).strip() for text in decoded]
    distinct = list(dict.fromkeys(map(tuple, name_lists.values())))
    candidates = [texts for texts in distinct if len(set(texts)) == len(texts)] or distinct
    if len(candidates) > 1:
        raise UserError(
            "the file has several lists that may name the regions: "
            f"{format_truncated_list(name_lists)}. Keep one.",
            path,
        )
    return list(candidates[0]) if candidates else None


@lru_cache(maxsize=1)  # every subject reads the same file
def _read_stack_variables(path: Path, variable: str | None, _signature: object) -> Variables:
    return _read_variables(path, variable)


def _read_variables(path: Path, variable: str | None) -> Variables:
    suffix = path.suffix.lower()
    writer = {".npy": "numpy.save", ".npz": "numpy.savez", ".mat": "save(..., '-v7')"}[suffix]
    with _translate_errors(path, writer), path.open("rb") as file:
        if suffix == ".mat":
            return _read_mat(file, variable, path)
        if suffix == ".npy":
            return {"": _read_npy(file, path.stat().st_size, True, path)}
        variables = {}
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            limits.check_limit(size, limits.MAX_TABLE_BYTES, "bytes", path)
            for member in members:
                name = member.filename.removesuffix(".npy")
                with archive.open(member) as stream:
                    is_candidate = variable in (None, name)
                    variables[name] = _read_npy(stream, member.file_size, is_candidate, path)
        return variables


def _read_npy(file: IO[bytes], size: int, is_candidate: bool, path: Path) -> np.ndarray:
    """Read a list of strings or a candidate table; any other array is returned empty.

    Objects are never unpickled: an object vector is returned as an equally long array of None.
    """
    npy = np.lib.format
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    extents = [extent for extent in shape if extent != 1]
    is_list = len(extents) == 1 and extents[0] <= limits.MAX_FRAMES
    if dtype.hasobject:
        return np.full(extents if is_list else 0, None)
    if math.prod(shape) * dtype.itemsize > size:
        raise EOFError
    if is_candidate and len(extents) in (2, 3):
        _check_shape(extents, path)
    elif not (is_list and dtype.kind in "SU"):
        return np.empty(0)
    file.seek(0)
    return npy.read_array(file).squeeze()


def _read_mat(file: IO[bytes], variable: str | None, path: Path) -> Variables:
    if matlab.matfile_version(file)[0] == 2:
        raise UnusableRunError("MATLAB's format 7.3 is not read. Use save(..., '-v7').", path)
    shapes = {name: shape for name, shape, _ in matlab.whosmat(file)}
    limits.check_limit(
        8 * sum(map(math.prod, shapes.values())), limits.MAX_TABLE_BYTES, "bytes", path
    )
    for name, shape in shapes.items():
        if variable in (None, name) and min(shape, default=0) > 1:
            _check_shape(list(shape), path)
    return dict(_flatten_struct(matlab.loadmat(file, simplify_cells=True)))


def _check_shape(extents: list[int], path: Path) -> None:
    limits.check_limit(min(extents), limits.MAX_REGIONS, "regions", path)
    if len(extents) == 2:
        limits.check_limit(max(extents), limits.MAX_FRAMES, "frames", path)


def _flatten_struct(
    struct: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in struct.items():
        if isinstance(value, Mapping):
            yield from _flatten_struct(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray):
            yield prefix + name, _stack_cells(value) if name == "data" else value


def _stack_cells(array: np.ndarray) -> np.ndarray:
    """Stack the mean series in CONN's cell array as frames x regions.

    CONN stores one frames x components cell per region, whose first component is the mean.
    """
    is_cell_array = array.dtype == object and array.ndim == 1
    if not (is_cell_array and all(isinstance(cell, np.ndarray) for cell in array)):
        return array
    return np.column_stack([cell.reshape(len(cell), -1)[:, 0] for cell in array])


@contextmanager
def _translate_errors(path: Path, writer: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UserError:
        raise
    except Exception:  # neither library has a single exception type for an invalid file
        raise UnusableRunError(
            f"the file is truncated, or not an array file. Save it again with {writer}.", path
        ) from None
