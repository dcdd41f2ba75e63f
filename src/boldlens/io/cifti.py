"""CIFTI-2 files: the NIfTI-2 header, its XML extension, and rows streamed from the disk.

nibabel 5.5 rejects many real CIFTI files and parses headers slowly, so it is used only to write.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
lazy from nibabel.cifti2 import BrainModelAxis, Cifti2Image, LabelAxis, ScalarAxis

from boldlens.errors import UnusableRunError, UserError, make_truncation_error
from boldlens.io import fslr, limits
from boldlens.io.files import get_input_size, write_atomically

_HEADER_BYTES = 540
_CIFTI_EXTENSION = 32
_DTYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4"}
_DTYPES |= {1024: "i8", 1280: "u8"}
_COLUMNS, _ROWS = "0", "1"  # values of AppliesToMatrixDimension
_CORTEX_STARTS = {"CORTEX_LEFT": 0, "CORTEX_RIGHT": fslr.VERTICES_PER_HEMISPHERE}


@dataclass(frozen=True)
class Grayordinates:
    """The location of each row of a dense file."""

    vertices: np.ndarray  # fsLR vertex, or -1 for a non-cortical row
    structures: Mapping[str, slice]  # rows of each structure, such as THALAMUS_LEFT
    voxels: np.ndarray  # rows x 3 indices, or -1 for a row on a surface
    affine: np.ndarray  # voxel indices to millimetres


@dataclass(frozen=True)
class Cifti:
    """A file's header. A row is a grayordinate or parcel, a column is a frame or map."""

    path: Path
    rows: int
    columns: int
    dtype: np.dtype
    offset: int
    slope: float
    intercept: float
    xml: ElementTree.Element

    def get_tr(self) -> float | None:
        """Return the step of the series axis in seconds, or None if it has another unit."""
        series = self._find_axis("SERIES", _COLUMNS)
        if series.get("SeriesUnit") != "SECOND":
            return None
        with self._translate_errors():
            return float(series.get("SeriesStep", 0)) * 10.0 ** int(series.get("SeriesExponent", 0))

    @property
    def is_series(self) -> bool:
        """Whether one axis is time, as in a ptseries and not in a pconn."""
        return self.xml.find(_format_axis_xpath("SERIES")) is not None

    def list_parcel_names(self) -> list[str]:
        """List the name of each row of a ptseries or pconn."""
        names = [
            parcel.get("Name", "") for parcel in self._find_axis("PARCELS", _ROWS).iter("Parcel")
        ]
        if len(names) != self.rows:
            raise _make_header_error(self.path)
        return names

    def list_label_maps(self) -> list[str]:
        """List the name of each map of a dlabel."""
        maps = self._find_axis("LABELS", _COLUMNS).findall("NamedMap")
        if len(maps) != self.columns:
            raise _make_header_error(self.path)
        return [(named_map.findtext("MapName") or "").strip() for named_map in maps]

    def get_label_names(self, column: int = 0) -> dict[int, str]:
        """Return the label names by key, for the map in `column` of a dlabel."""
        labels = self._find_axis("LABELS", _COLUMNS).findall(
            f"NamedMap[{column + 1}]/LabelTable/Label"
        )
        with self._translate_errors():
            return {int(label.attrib["Key"]): (label.text or "").strip() for label in labels}

    def require_fslr(self) -> None:
        """Raise a `UserError` unless the file is dense and its cortex is fsLR 32k."""
        models = list(self._find_axis("BRAIN_MODELS", _ROWS).iter("BrainModel"))
        with self._translate_errors():
            sizes = {
                int(model.get("SurfaceNumberOfVertices", fslr.VERTICES_PER_HEMISPHERE))
                for model in models
                if _get_structure(model) in _CORTEX_STARTS
            }
            if sum(int(model.attrib["IndexCount"]) for model in models) != self.rows:
                raise _make_header_error(self.path)
        if other_sizes := sizes - {fslr.VERTICES_PER_HEMISPHERE}:
            raise UserError(
                f"the surface has {max(other_sizes):,} vertices per hemisphere, not fsLR 32k's "
                "32,492. Use the 2 mm file: HCP's without '1.6mm' in the name, or den-91k.",
                self.path,
            )

    def parse_grayordinates(self) -> Grayordinates:
        """Parse the vertex or voxel of each row of a dense file."""
        self.require_fslr()
        axis = self._find_axis("BRAIN_MODELS", _ROWS)
        vertices, voxels = np.full(self.rows, -1), np.full((self.rows, 3), -1)
        structures, affine = {}, np.eye(4)
        with self._translate_errors():
            for model in axis.iter("BrainModel"):
                offset, count = int(model.attrib["IndexOffset"]), int(model.attrib["IndexCount"])
                rows = structures[_get_structure(model)] = slice(offset, offset + count)
                if model.get("ModelType") == "CIFTI_MODEL_TYPE_VOXELS":
                    voxels[rows] = _parse_array(model.findtext("VoxelIndicesIJK"), int).reshape(
                        -1, 3
                    )
                elif (start := _CORTEX_STARTS.get(_get_structure(model))) is not None:
                    indices = _parse_array(model.findtext("VertexIndices"), int).reshape(count)
                    if ((indices < 0) | (indices >= fslr.VERTICES_PER_HEMISPHERE)).any():
                        raise _make_header_error(self.path)
                    vertices[rows] = start + indices
            matrix = axis.find("Volume/TransformationMatrixVoxelIndicesIJKtoXYZ")
            if matrix is not None:
                affine = _parse_array(matrix.text, float).reshape(4, 4)
                affine[:3] *= 10.0 ** (int(matrix.get("MeterExponent", -3)) + 3)
        return Grayordinates(vertices, structures, voxels, affine)

    def iter_blocks(self, starts: Sequence[int], size: int) -> Iterator[np.ndarray]:
        """Yield unscaled blocks of up to `size` rows. Each is overwritten by the next."""
        buffer = np.empty((size, self.columns), self.dtype)
        with self.path.open("rb", buffering=0) as file:
            for start in starts:
                block = buffer[: self.rows - start]
                file.seek(self.offset + start * buffer[0].nbytes)
                if file.readinto(block.view(np.uint8).data) != block.nbytes:
                    raise UnusableRunError("the file ended while being read. Check it.", self.path)
                yield block

    def read(self) -> np.ndarray:
        """Read all values, as rows x columns. For atlases and parcel series, which are small."""
        count = self.rows * self.columns
        limits.check_limit(count * self.dtype.itemsize, limits.MAX_TABLE_BYTES, "bytes", self.path)
        stored = np.fromfile(self.path, self.dtype, count, offset=self.offset)
        with np.errstate(invalid="ignore", over="ignore"):
            return stored.reshape(self.rows, -1).astype(float) * self.slope + self.intercept

    def _find_axis(self, kind: str, dimension: str) -> ElementTree.Element:
        axes = self.xml.findall(_format_axis_xpath(kind))
        if not axes:
            raise UnusableRunError(
                f"this CIFTI file has no {kind.lower().replace('_', ' ')} axis. Data must be a "
                "dtseries, ptseries or pconn, and an atlas a dlabel.",
                self.path,
            )
        for axis in axes:
            if dimension in axis.get("AppliesToMatrixDimension", "").split(","):
                return axis
        raise UnusableRunError(
            "the rows and columns are swapped. Transpose them with wb_command -cifti-transpose.",
            self.path,
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except KeyError, ValueError, OverflowError:
            raise _make_header_error(self.path) from None


def open_cifti(path: Path) -> Cifti:
    """Read the header, and check that the file has the size that the header declares."""
    size = get_input_size(path)
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES + 4)
        if header[4:7] != b"n+2":
            raise UnusableRunError(
                "this is not an uncompressed CIFTI-2 file. Check its origin.", path
            )
        if len(header) < _HEADER_BYTES:
            raise make_truncation_error(path)
        byte_order = "<" if struct.unpack_from("<i", header)[0] == _HEADER_BYTES else ">"
        (dtype_code,) = struct.unpack_from(f"{byte_order}h", header, 12)
        columns, rows = struct.unpack_from(f"{byte_order}2q", header, 56)
        offset, slope, intercept = struct.unpack_from(f"{byte_order}q2d", header, 168)
        if dtype_code not in _DTYPES or min(rows, columns, offset - _HEADER_BYTES) < 1:
            raise _make_header_error(path)
        dtype = np.dtype(byte_order + _DTYPES[dtype_code])
        limits.check_limit(columns, limits.MAX_FRAMES, "frames", path)
        limits.check_limit(offset, limits.MAX_HEADER_BYTES, "bytes of header", path)
        if size < offset + rows * columns * dtype.itemsize:
            raise make_truncation_error(path)
        xml = _parse_extension(file.read(offset - len(header)), byte_order, path)
    if slope == 0 or not np.isfinite(slope):  # in NIfTI, this means no scaling
        slope, intercept = 1.0, 0.0
    return Cifti(path, rows, columns, dtype, offset, slope, intercept, xml)


def _parse_extension(extensions: bytes, byte_order: str, path: Path) -> ElementTree.Element:
    offset = 0
    while offset + 8 <= len(extensions):
        size, code = struct.unpack_from(f"{byte_order}2i", extensions, offset)
        if code == _CIFTI_EXTENSION:
            try:
                return ElementTree.fromstring(extensions[offset + 8 : offset + size].rstrip(b"\0"))
            except ElementTree.ParseError, LookupError, ValueError:  # or an unknown encoding
                break
        offset += max(size, 8)
    raise _make_header_error(path)


def _make_header_error(path: Path) -> UnusableRunError:
    return UnusableRunError("the CIFTI header is damaged. Fetch the file again.", path)


def _format_axis_xpath(kind: str) -> str:
    return f"Matrix/MatrixIndicesMap[@IndicesMapToDataType='CIFTI_INDEX_TYPE_{kind}']"


def _get_structure(model: ElementTree.Element) -> str:
    return model.get("BrainStructure", "").removeprefix("CIFTI_STRUCTURE_")


def _parse_array(text: str | None, dtype: type) -> np.ndarray:
    return np.fromstring(text or "", dtype, sep=" ")


def build_surface_axis(vertices: np.ndarray) -> Any:
    """Build a nibabel `BrainModelAxis` from sorted fsLR vertex indices."""
    left, right = np.split(vertices, [np.searchsorted(vertices, fslr.VERTICES_PER_HEMISPHERE)])
    size = fslr.VERTICES_PER_HEMISPHERE
    left_axis = BrainModelAxis.from_surface(left, size, "CortexLeft")
    right_axis = BrainModelAxis.from_surface(right - size, size, "CortexRight")
    return left_axis + right_axis


def write_cifti(path: str | Path, values: np.ndarray, column_axis: Any, row_axis: Any) -> None:
    """Write `values` of shape (columns, rows), with a nibabel axis for each dimension."""
    intents = {"dtseries": "ConnDenseSeries", "dscalar": "ConnDenseScalar"}
    intents |= {"dlabel": "ConnDenseLabel", "ptseries": "ConnParcelSries", "pconn": "ConnParcels"}
    image = Cifti2Image(values, (column_axis, row_axis))
    intent = intents[Path(path).name.split(".")[-2]]
    image.nifti_header.set_intent(intent, name=intent)
    with write_atomically(path) as temporary_path:
        image.to_filename(temporary_path)


def write_dscalar(path: str | Path, maps: Mapping[str, np.ndarray], remark: str = "") -> None:
    """Write named maps, each with a value per fsLR vertex."""
    names = [f"{name} ({remark})" if remark else name for name in maps]
    values = np.array([values[fslr.load_cortex_vertices()] for values in maps.values()], np.float32)
    write_cifti(path, values, ScalarAxis(names), build_surface_axis(fslr.load_cortex_vertices()))


def write_dlabel(path: str | Path, keys: np.ndarray, names: Mapping[int, str]) -> None:
    """Write a parcellation with a key per fsLR vertex."""
    colours = np.random.default_rng(0).random((len(names), 3)).round(3).tolist()
    table: dict[int, tuple] = {0: ("???", (0.0, 0.0, 0.0, 0.0))}
    table |= {key: (names[key], (*rgb, 1.0)) for key, rgb in zip(names, colours, strict=True)}
    values = keys[None, fslr.load_cortex_vertices()].astype(np.float32)
    write_cifti(
        path,
        values,
        LabelAxis(["parcels"], [table]),
        build_surface_axis(fslr.load_cortex_vertices()),
    )
