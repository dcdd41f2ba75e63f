"""Atlases of spheres around MNI coordinates, such as Power's or Dosenbach's."""

from pathlib import Path

import numpy as np

from boldlens.atlases.atlas import LabelVolume
from boldlens.atlases.labels import LabelData
from boldlens.cohort.spaces import MNI
from boldlens.errors import UserError
from boldlens.io import limits
from boldlens.io.sheets import Sheet, parse_finite_float, read_sheet

_VOXEL_MM = 2
_GRID_SHAPE = (91, 109, 91)
_GRID_ORIGIN = np.array([-90, -126, -72])  # of MNI152's 2 mm grid


def read_spheres(path: Path, radius: float) -> LabelData:
    """Paint a sphere around each row's centre. The keys are the row numbers, from 1.

    A voxel within `radius` mm of several centres belongs to the nearest.
    """
    sheet = read_sheet(path, ["x", "mni_x"], limits.MAX_REGIONS + 1)
    centres = np.column_stack([_read_axis(sheet, axis) for axis in "xyz"])
    keys = np.zeros(_GRID_SHAPE, np.int32)
    nearest_distances = np.full(_GRID_SHAPE, np.inf)
    reach = int(radius // _VOXEL_MM) + 1
    offsets = np.argwhere(np.ones([2 * reach + 1] * 3)) - reach
    for key, centre in enumerate(centres, 1):
        voxels = np.rint((centre - _GRID_ORIGIN) / _VOXEL_MM).astype(int) + offsets
        voxels = voxels[((voxels >= 0) & (voxels < _GRID_SHAPE)).all(1)]
        distances = np.linalg.norm(voxels * _VOXEL_MM + _GRID_ORIGIN - centre, axis=1)
        is_member = (distances <= radius) & (distances < nearest_distances[*voxels.T])
        keys[*voxels[is_member].T] = key
        nearest_distances[*voxels[is_member].T] = distances[is_member]
    if empty_keys := sorted(set(range(1, len(centres) + 1)) - set(np.unique(keys))):
        raise UserError(
            f"the centre on line {sheet.line_numbers[empty_keys[0] - 1]} is outside the brain, or "
            "repeats another. Expected distinct MNI coordinates in mm.",
            path,
        )
    if (centres >= 0).all() and len(centres) > 10:
        raise UserError("no coordinate is negative. Expected MNI mm, not voxel indices.", path)
    affine = np.diag([_VOXEL_MM] * 3 + [1.0])
    affine[:3, 3] = _GRID_ORIGIN
    names = sheet.get_optional_column(sheet.find_column("name", "label") or "name")
    return LabelData(
        {key: name for key, name in enumerate(names, 1) if name},
        volume=keys,
        affine=affine,
        volumes=(LabelVolume(MNI, keys, affine),),
        networks=dict(enumerate(sheet.get_optional_column("network"), 1)),
    )


def _read_axis(sheet: Sheet, axis: str) -> list[float]:
    cells = sheet.get_column(sheet.find_column(axis, f"mni_{axis}", f"{axis}_mni") or axis)
    values = []
    for line_number, cell in zip(sheet.line_numbers, cells, strict=True):
        if (value := parse_finite_float(cell)) is None:
            raise UserError(
                f"{axis} is '{cell:.40}' on line {line_number}. Expected a number, in mm.",
                sheet.path,
            )
        values.append(value)
    return values
