"""Read the region key of each vertex or voxel from a dlabel, a volume or two surface files."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from boldlens.atlases.atlas import LabelMesh, LabelVolume
from boldlens.atlases.names import normalize_region_name, parse_hemisphere
from boldlens.cohort.spaces import is_mni
from boldlens.errors import UserError, format_truncated_list
from boldlens.io import fslr, limits
from boldlens.io.cifti import open_cifti
from boldlens.io.gifti import read_labels
from boldlens.io.nifti import open_nifti

_BACKGROUND_NAMES = ("unknown", "medial_wall", "medialwall", "corpuscallosum", "background")


@dataclass(frozen=True)
class LabelData:
    """The contents of one label file or pair: names by key, and geometry as in `Atlas`."""

    names: dict[int, str] = field(default_factory=dict)
    vertices: np.ndarray = field(default_factory=lambda: np.zeros(fslr.VERTEX_COUNT, np.int32))
    volume: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1), np.int32))
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    volumes: tuple[LabelVolume, ...] = ()
    mesh: LabelMesh | None = None
    networks: dict[int, str] = field(default_factory=dict)


def read_dlabel(path: Path, map_name: str = "") -> LabelData:
    """Read one map of a dlabel. `map_name` selects among several, by name or 1-based number."""
    cifti = open_cifti(path)
    map_names = cifti.list_label_maps()
    grayordinates = cifti.parse_grayordinates()
    map_indices = [
        index for index, name in enumerate(map_names) if map_name in ("", name, str(index + 1))
    ]
    if len(map_indices) != 1:
        choices = format_truncated_list(
            f"{index} ({name})" for index, name in enumerate(map_names, 1)
        )
        raise UserError(
            f"the file contains the maps {choices}. Set `map` in `custom_atlases` to the number or "
            "name of one.",
            path,
        )
    keys = _to_integer_keys(cifti.read()[:, map_indices[0]], path)
    vertices = np.zeros(fslr.VERTEX_COUNT, np.int32)
    is_vertex = grayordinates.vertices >= 0
    vertices[grayordinates.vertices[is_vertex]] = keys[is_vertex]
    is_voxel = grayordinates.voxels[:, 0] >= 0
    shape = grayordinates.voxels.max(0).clip(0) + 1
    limits.check_limit(int(shape.prod(dtype=float)), limits.MAX_VOXELS, "voxels", path)
    volume = np.zeros(shape, np.int32)
    volume[tuple(grayordinates.voxels[is_voxel].T)] = keys[is_voxel]
    return LabelData(cifti.get_label_names(map_indices[0]), vertices, volume, grayordinates.affine)


def read_label_volume(path: Path, space: str) -> LabelData:
    """Read a NIfTI label image. One in an MNI space also labels the voxels of CIFTI files."""
    image = open_nifti(path)
    volume = LabelVolume(space, _to_integer_keys(image.read(), path), image.affine)
    if is_mni(space):
        return LabelData(volume=volume.keys, affine=volume.affine, volumes=(volume,))
    return LabelData(volumes=(volume,))


def read_hemisphere_pair(left: Path, right: Path, space: str) -> LabelData:
    """Read a label file per hemisphere. If their keys overlap, offset the right hemisphere's."""
    hemisphere_keys, names = [], {}
    for hemisphere, path in (("L", left), ("R", right)):
        keys, label_table = read_labels(path, hemisphere)
        background_keys = [key for key, name in label_table.items() if _is_background(name)]
        keys = np.where(np.isin(keys, background_keys) | (keys < 0), 0, keys)
        hemisphere_keys.append(keys)
        overlaps_left = hemisphere == "R" and np.intersect1d(hemisphere_keys[0], keys).any()
        offset = int(hemisphere_keys[0].max()) if overlaps_left else 0
        for key in set(keys.tolist()) & label_table.keys() - {0}:
            name = label_table[key]
            names[key + offset] = name if parse_hemisphere(name) else f"{hemisphere}_{name}"
        keys[keys > 0] += offset
    if all(len(keys) == fslr.VERTICES_PER_HEMISPHERE for keys in hemisphere_keys):
        return LabelData(names, np.concatenate(hemisphere_keys))
    return LabelData(names, mesh=LabelMesh(space, *hemisphere_keys))


def _is_background(name: str) -> bool:
    return any(fragment in normalize_region_name(name) for fragment in _BACKGROUND_NAMES)


def _to_integer_keys(values: np.ndarray, path: Path) -> np.ndarray:
    values = np.nan_to_num(values)  # SPM's background is NaN
    if np.abs(values).max() >= 2**31 or not np.allclose(values, np.rint(values), atol=1e-3):
        raise UserError("an atlas must be one volume of integer keys. Use its label image.", path)
    return np.rint(values).clip(0).astype(np.int32, order="C")
