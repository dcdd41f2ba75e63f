"""The spin test's null: maps rotated at random on the sphere (Alexander-Bloch et al. 2018)."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from boldlens.io import fslr

_CELLS_PER_EDGE = 256  # of the cube map: about 12 cells per vertex


def compute_spin_null(maps: Sequence[np.ndarray], spin_count: int, seed: int) -> np.ndarray:
    """Count the vertices that randomly rotated maps share.

    Only relative rotations matter, so the first map is fixed and only its nonzero vertices are
    evaluated. Those that fall on another map's medial wall are masked, and the counts are scaled
    up to compensate; otherwise the null would be too low.

    Parameters
    ----------
    maps : sequence of ndarray of shape (vertices,)
        Per fsLR vertex, the key of a selected region, or 0.

    Returns
    -------
    ndarray of shape (2, spin_count)
        The total overlap of all maps, then the largest overlap of one region from each map.
    """
    vertices = np.flatnonzero(maps[0])
    # fsLR's right sphere mirrors the left, so rotating the left's points mirrors the rotation.
    points = _load_unit_sphere()[vertices % fslr.VERTICES_PER_HEMISPHERE]
    hemisphere_offsets = vertices - vertices % fslr.VERTICES_PER_HEMISPHERE
    rng = np.random.default_rng(seed)
    rotations = Rotation.random(spin_count * (len(maps) - 1), rng).as_matrix()
    maps = [np.searchsorted(np.union1d(keys, [0]), keys) for keys in maps]  # keys may be huge
    code_counts = [int(codes.max()) + 1 for codes in maps]
    null = np.zeros((2, spin_count))
    for spin, matrices in enumerate(rotations.astype(np.float32).reshape(spin_count, -1, 3, 3)):
        targets = [
            hemisphere_offsets + find_nearest_vertices(points @ matrix) for matrix in matrices
        ]
        rotated = [codes[indices] for codes, indices in zip(maps[1:], targets, strict=True)]
        regions = np.array([maps[0][vertices], *rotated])
        region_sets = np.ravel_multi_index(tuple(regions[:, regions.all(0)]), code_counts)
        counts = np.unique(region_sets, return_counts=True)[1]
        if len(counts):
            unmasked_fraction = fslr.get_cortex_mask()[np.array(targets)].all(0).mean()
            null[:, spin] = counts.sum() / unmasked_fraction, counts.max() / unmasked_fraction
    return null


def find_nearest_vertices(points: np.ndarray) -> np.ndarray:
    """Find the left sphere's vertex nearest to each of `points` (points x 3), in a cube map."""
    rows = np.arange(len(points))
    axis = np.abs(points).argmax(1)
    depth = points[rows, axis]

    def find_cells(axis_offset: int) -> np.ndarray:
        coordinates = points[rows, (axis + axis_offset) % 3] / np.abs(depth)
        return ((coordinates + 1) * (_CELLS_PER_EDGE / 2)).astype(int).clip(max=_CELLS_PER_EDGE - 1)

    return _build_cube_map()[axis, (depth > 0).astype(int), find_cells(1), find_cells(2)]


def _load_unit_sphere() -> np.ndarray:
    return fslr.load_mesh("sphere", "L")[0] / 100


@cache
def _build_cube_map() -> np.ndarray:
    """Return the nearest vertex of each cell, as axes x signs x cells x cells."""
    centers = (np.arange(_CELLS_PER_EDGE) + 0.5) / (_CELLS_PER_EDGE / 2) - 1
    face = np.stack(np.meshgrid([-1, 1], centers, centers, indexing="ij"), -1)
    points = np.array([np.roll(face, axis, -1) for axis in range(3)])
    directions = points / np.linalg.norm(points, axis=-1, keepdims=True)
    return KDTree(_load_unit_sphere()).query(directions)[1]
