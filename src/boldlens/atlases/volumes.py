"""Project MNI volume atlases to the cortical surface, and derive names for their regions."""

import re

import numpy as np
lazy from scipy.spatial import KDTree

from boldlens.atlases.atlas import Atlas, list_labelled_voxels
from boldlens.io import fslr

_MAX_DISTANCE_MM = 5.0
# Cortex has about 50. A region with far fewer, such as the cerebellum, only borders the surface.
_MIN_VERTICES_PER_ML = 10


def project_to_surface(atlas: Atlas) -> np.ndarray:
    """Label each fsLR vertex with the key of the nearest voxel within 5 mm.

    Voxels of the opposite hemisphere are ignored. The medial wall and non-cortical regions get
    key 0.
    """
    keys, points = list_labelled_voxels(atlas.volume, atlas.affine)
    hemispheres = atlas.hemispheres[atlas.find_region_indices(keys)]
    hemisphere_keys = []
    for hemisphere, opposite in ("LR", "RL"):
        is_eligible = hemispheres != opposite
        vertex_points = fslr.load_mesh("midthickness", hemisphere)[0]
        hemisphere_keys.append(
            _find_nearest_keys(keys[is_eligible], points[is_eligible], vertex_points)
        )
    vertices = np.concatenate(hemisphere_keys) * fslr.get_cortex_mask()
    vertex_counts = np.bincount(
        atlas.find_region_indices(vertices[vertices > 0]), minlength=len(atlas)
    )
    millilitres = (
        np.bincount(atlas.find_region_indices(keys)) * abs(np.linalg.det(atlas.affine)) / 1000
    )
    noncortical_keys = atlas.keys[vertex_counts < _MIN_VERTICES_PER_ML * millilitres]
    return np.where(np.isin(vertices, noncortical_keys), 0, vertices).astype(np.int32)


def derive_names_from_overlap(atlas: Atlas, reference: Atlas) -> np.ndarray:
    """Name each region by the `reference` region it overlaps most, its key and hemisphere."""
    keys, points = list_labelled_voxels(atlas.volume, atlas.affine)
    reference_keys, reference_points = list_labelled_voxels(reference.volume, reference.affine)
    nearest_keys = _find_nearest_keys(reference_keys, reference_points, points)
    reference_names = np.array(
        ["Outside_AAL", *(re.sub(r"_[LR]$", "", name) for name in reference.names)]
    )
    names = []
    for key, hemisphere in zip(atlas.keys, atlas.hemispheres, strict=True):
        reference_indices = reference.find_region_indices(nearest_keys[keys == key])
        overlapping_names, counts = np.unique(
            reference_names[reference_indices + 1], return_counts=True
        )
        suffix = "" if hemisphere == "bilateral" else f"_{hemisphere}"
        names.append(f"{overlapping_names[counts.argmax()]}_{key}{suffix}")
    return np.array(names)


def _find_nearest_keys(keys: np.ndarray, points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the key of the point nearest to each target, or 0 beyond `_MAX_DISTANCE_MM`."""
    _, indices = KDTree(points).query(targets, distance_upper_bound=_MAX_DISTANCE_MM)
    return np.pad(keys, (0, 1))[indices]
