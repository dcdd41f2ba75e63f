"""One hemisphere's series, labels or maps on a surface mesh: GIFTI, and FreeSurfer's .annot."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
lazy from nibabel.freesurfer import read_annot
lazy from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiMetaData

from boldlens.errors import UnusableRunError, UserError
from boldlens.io import limits
from boldlens.io.files import get_input_size, write_atomically

_STRUCTURE_KEY = "AnatomicalStructurePrimary"
_STRUCTURES = {"L": "CortexLeft", "R": "CortexRight"}


@dataclass(frozen=True)
class Gifti:
    """A file's header."""

    path: Path
    vertices: int
    frames: int

    def read(self) -> np.ndarray:
        """Read all values, as frames x vertices."""
        arrays = [array.data for array in _load_image(self.path).darrays]
        if any(array is None or array.shape[:1] != (self.vertices,) for array in arrays):
            raise _make_format_error(self.path)
        values = np.vstack([array.T for array in arrays])
        if values.shape != (self.frames, self.vertices):
            raise _make_format_error(self.path)
        return values


def open_gifti(path: Path, hemisphere: str) -> Gifti:
    """Parse the XML up to the first array's data, and check its `hemisphere` (L or R)."""
    get_input_size(path)
    try:
        with path.open("rb") as file:
            elements = (element for _, element in ElementTree.iterparse(file, ["start"]))
            root = next(elements)
            next(element for element in elements if element.tag == "Data")
        attributes = root.findall("DataArray")[0].attrib
        vertices = int(attributes["Dim0"])
        frames = int(root.attrib["NumberOfDataArrays"]) * int(attributes.get("Dim1", 1))
    except ElementTree.ParseError, StopIteration, LookupError, ValueError:
        raise _make_format_error(path) from None
    if min(vertices, frames) < 1:
        raise _make_format_error(path)
    if attributes.get("Intent") == "NIFTI_INTENT_POINTSET" or attributes.get("ExternalFileName"):
        raise UnusableRunError(
            "the file has no embedded vertex values. Use the .func.gii or .label.gii.", path
        )
    limits.check_limit(frames, limits.MAX_FRAMES, "frames", path)
    limits.check_limit(vertices * frames, limits.MAX_SURFACE_VALUES, "values", path)
    declared_structures = {
        entry.findtext("Value")
        for entry in root.iter("MD")
        if entry.findtext("Name") == _STRUCTURE_KEY
    }
    opposite_structures = set(_STRUCTURES.values()) - {_STRUCTURES[hemisphere]}
    if declared_structures & opposite_structures:
        raise UserError(
            f"the file is listed as {_STRUCTURES[hemisphere]}, but its header names the other "
            "hemisphere. Swap the two files.",
            path,
        )
    return Gifti(path, vertices, frames)


def read_labels(path: Path, hemisphere: str) -> tuple[np.ndarray, dict[int, str]]:
    """Read a key per vertex and the names by key, from a .label.gii or an .annot."""
    if path.suffix == ".annot":
        return _read_annot(path)
    maps = open_gifti(path, hemisphere).read()
    if len(maps) > 1 or (maps % 1 != 0).any():
        raise UserError("an atlas must be one map of integers. Use its label file.", path)
    labels = _load_image(path).labeltable.labels
    names = {label.key: getattr(label, "label", "") or "" for label in labels}
    return maps[0].astype(np.int32), names


def write_gifti(path: Path, maps: Mapping[str, np.ndarray], hemisphere: str) -> None:
    """Write named maps, each with a value per vertex of one hemisphere (L or R)."""
    arrays = [
        GiftiDataArray(values.astype(np.float32), meta=GiftiMetaData(Name=name))
        for name, values in maps.items()
    ]
    image = GiftiImage(
        meta=GiftiMetaData({_STRUCTURE_KEY: _STRUCTURES[hemisphere]}), darrays=arrays
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(image.to_bytes())


def _load_image(path: Path) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return GiftiImage.from_bytes(path.read_bytes())
    except Exception:  # nibabel has no single exception type for an invalid file
        raise _make_format_error(path) from None


def _read_annot(path: Path) -> tuple[np.ndarray, dict[int, str]]:
    limits.check_limit(get_input_size(path), limits.MAX_TABLE_BYTES, "bytes", path)
    try:
        with warnings.catch_warnings(action="error"):
            keys, _, names = read_annot(path)
        return keys.clip(0).astype(np.int32), {key: name.decode() for key, name in enumerate(names)}
    except Exception:  # nibabel has no single exception type for an invalid file
        raise UserError("this is not a readable annotation. Fetch it again.", path) from None


def _make_format_error(path: Path) -> UnusableRunError:
    return UnusableRunError("the file is truncated, or not a GIFTI file. Fetch it again.", path)
