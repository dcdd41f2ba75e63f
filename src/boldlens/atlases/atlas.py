"""The `Atlas` class and its .npz file format."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from boldlens.atlases.names import normalize_region_name
from boldlens.atlases.structures import read_subcortical_structures
from boldlens.cohort.spaces import is_mni
from boldlens.io import fslr
from boldlens.io.cifti import Grayordinates
from boldlens.io.files import write_atomically


@dataclass(frozen=True, eq=False)
class LabelVolume:
    """An atlas's region key per voxel of one template space."""

    space: str
    keys: np.ndarray  # x by y by z; zero is the background
    affine: np.ndarray  # voxel indices to millimetres


@dataclass(frozen=True, eq=False)
class LabelMesh:
    """An atlas's key per vertex of a surface other than fsLR 32k."""

    space: str  # empty if unknown
    left: np.ndarray
    right: np.ndarray


@dataclass(frozen=True, eq=False)
class Atlas:
    """A parcellation. Regions are sorted by key, here and in every array of series.

    `keys`, `names`, `aliases`, `hemispheres` and `networks` have one entry per region.
    `vertices`, `volume` and `affine` label CIFTI grayordinates: a key per fsLR 32k vertex, and a
    key per MNI voxel at least for the subcortex. `volumes` label NIfTI data, and `mesh` labels
    GIFTI data on another surface. Key 0 is the background.
    """

    name: str
    title: str
    keys: np.ndarray
    names: np.ndarray
    aliases: np.ndarray  # the names in the label file, or the CIFTI name of a structure
    hemispheres: np.ndarray  # L, R, bilateral, or empty if unknown
    networks: np.ndarray
    vertices: np.ndarray = field(default_factory=lambda: np.zeros(fslr.VERTEX_COUNT, np.int32))
    volume: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1), np.int32))
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    by_structure: bool = False  # subcortical regions are the structures of each CIFTI file
    spare_columns: int = 0  # extra regions allowed in a table, as in AAL-116 for AAL-90
    volumes: tuple[LabelVolume, ...] = ()  # maps are written in the first
    mesh: LabelMesh | None = None

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def has_fslr_labels(self) -> bool:
        """Whether any region lies on fsLR."""
        return bool(self.vertices.any())

    @property
    def is_mapped(self) -> bool:
        """Whether brain maps can be drawn, which requires labels on fsLR or in MNI space."""
        return self.has_fslr_labels or bool(self.volume.any())

    def get_region_columns(self) -> dict[str, np.ndarray]:
        """Return the region table as a mapping from column name to values."""
        return {
            "key": self.keys,
            "name": self.names,
            "hemisphere": self.hemispheres,
            "network": self.networks,
        }

    @cached_property
    def index_by_name(self) -> dict[str, int]:
        """The region index of each normalised name and alias. Names take precedence."""
        indices: dict[str, int] = {}
        for names in (self.aliases, self.names):
            indices |= {normalize_region_name(name): index for index, name in enumerate(names)}
        return indices

    def find_region_indices(self, keys: np.ndarray) -> np.ndarray:
        """Return the region index of each of `keys`, or -1 for a key that is not a region."""
        indices = np.searchsorted(self.keys, keys).clip(max=len(self) - 1)
        return np.where(self.keys[indices] == keys, indices, -1)

    def compute_centroids(self) -> np.ndarray:
        """Compute each region's centre of mass.

        Voxels take precedence over vertices, which are those of the S1200 midthickness surface.

        Returns
        -------
        ndarray of shape (regions, 3)
            MNI coordinates in mm; NaN for a region without geometry.
        """
        point_sets = [
            list_labelled_voxels(volume.keys, volume.affine)
            for volume in self.volumes[:1]
            if is_mni(volume.space)
        ]
        point_sets.append(list_labelled_voxels(self.volume, self.affine))
        if self.has_fslr_labels:
            point_sets.append((self.vertices, fslr.load_coordinates("midthickness")))
        centres = np.full((len(self), 3), np.nan)
        for keys, points in reversed(point_sets):
            region_numbers = self.find_region_indices(keys) + 1
            sizes = np.bincount(region_numbers, minlength=len(self) + 1)[1:]
            sums = np.transpose(
                [np.bincount(region_numbers, axis, len(self) + 1)[1:] for axis in points.T]
            )
            centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
        for structure in read_subcortical_structures() if self.by_structure else ():
            centres[self.aliases == structure.cifti] = structure.centre
        return centres

    def assign_grayordinates(self, grayordinates: Grayordinates) -> np.ndarray:
        """Return the region index of each CIFTI row, or -1.

        Surface rows are matched by vertex, and volume rows by their coordinates in mm.
        """
        keys = np.where(grayordinates.vertices >= 0, self.vertices[grayordinates.vertices], 0)
        voxel_rows = np.flatnonzero(grayordinates.voxels[:, 0] >= 0)
        to_atlas_voxels = np.linalg.solve(self.affine, grayordinates.affine)
        coordinates = (
            grayordinates.voxels[voxel_rows] @ to_atlas_voxels[:3, :3].T + to_atlas_voxels[:3, 3]
        )
        voxels = np.floor(coordinates + 0.5).astype(int)
        is_inside = ((voxels >= 0) & (voxels < self.volume.shape)).all(1)
        keys[voxel_rows[is_inside]] = self.volume[tuple(voxels[is_inside].T)]
        if self.by_structure:
            for key, alias in zip(self.keys, self.aliases, strict=True):
                keys[grayordinates.structures.get(alias, slice(0))] = key
        return self.find_region_indices(keys)

    def save(self, path: str | Path) -> None:
        """Write an .npz file for `load_atlas`. Equal atlases produce identical bytes."""
        arrays = {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}
        volumes, mesh = arrays.pop("volumes"), arrays.pop("mesh")
        components = {f"volumes{index}": volume for index, volume in enumerate(volumes)}
        if mesh:
            components["mesh"] = mesh
        for prefix, component in components.items():
            arrays |= {f"{prefix}.{name}": value for name, value in vars(component).items()}
        arrays = {name: _to_canonical_array(value) for name, value in arrays.items()}
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, **arrays)


def load_atlas(path: str | Path) -> Atlas:
    """Load a file that `Atlas.save` wrote, in this or an earlier release."""
    fields_by_prefix: dict[str, dict[str, Any]] = {}
    with np.load(path) as archive:
        for key, array in archive.items():
            prefix, _, name = key.rpartition(".")
            fields_by_prefix.setdefault(prefix, {})[name] = array if array.ndim else array.item()
    atlas_fields = fields_by_prefix.pop("")
    mesh_fields = fields_by_prefix.pop("mesh", None)
    volumes = tuple(LabelVolume(**volume_fields) for volume_fields in fields_by_prefix.values())
    mesh = LabelMesh(**mesh_fields) if mesh_fields else None
    return Atlas(**atlas_fields, volumes=volumes, mesh=mesh)


def list_labelled_voxels(volume: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys of the labelled voxels, and their coordinates (voxels x 3, mm)."""
    return volume[volume > 0], np.argwhere(volume > 0) @ affine[:3, :3].T + affine[:3, 3]


def _to_canonical_array(value: Any) -> np.ndarray:
    """Convert to C order and minimal string width, so that neither affects the saved bytes."""
    array = np.asarray(value, order="C")
    return np.array(array.tolist(), str) if array.dtype.kind == "U" else array
