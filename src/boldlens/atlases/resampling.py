"""Resample labels and masks to the grid of the data. The data are never resampled."""

import warnings
from functools import lru_cache

import numpy as np
lazy from nibabel import Nifti1Image
lazy from nilearn.image import resample_img
lazy from nilearn.image.resampling import BoundingBoxError

from boldlens.atlases.atlas import Atlas, LabelVolume

Shape = tuple[int, int, int]


def resample_labels(
    labels: np.ndarray, affine: np.ndarray, target_shape: Shape, target_affine: np.ndarray
) -> np.ndarray:
    """Resample by nearest neighbour. Voxels outside the grid of `labels` become zero."""
    if labels.shape == target_shape and np.allclose(affine, target_affine, rtol=0, atol=1e-4):
        return labels

    image = Nifti1Image(labels.astype(np.int32), affine)
    try:
        with warnings.catch_warnings(action="ignore"):
            resampled = resample_img(
                image, target_affine, target_shape, "nearest", force_resample=True
            )
    except BoundingBoxError:
        return np.zeros(target_shape, np.int32)
    return np.asarray(resampled.dataobj)


def resample_regions(
    atlas: Atlas, volume: LabelVolume, shape: Shape, affine: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Resample one of the atlas's volumes to the grid with this `shape` and `affine`.

    Returns
    -------
    region_indices : ndarray of shape (voxels,)
        Each voxel's region index or -1, in Fortran order (x varies fastest).
    fraction_in_view : ndarray of shape (regions,)
        The fraction of each region that lies within the grid's field of view.
    """
    return _resample_regions_cached(atlas, volume, shape, tuple(affine.ravel().tolist()))


@lru_cache(maxsize=8)  # a cohort's runs share their grid
def _resample_regions_cached(
    atlas: Atlas, volume: LabelVolume, shape: Shape, flat_affine: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    affine = np.reshape(flat_affine, (4, 4))
    keys = resample_labels(volume.keys, volume.affine, shape, affine)
    to_grid = np.linalg.solve(affine, volume.affine)
    voxels = np.argwhere(volume.keys > 0) @ to_grid[:3, :3].T + to_grid[:3, 3]
    is_inside = ((voxels >= -0.5) & (voxels <= np.subtract(shape, 0.5))).all(1)
    region_indices = atlas.find_region_indices(volume.keys[volume.keys > 0])
    voxel_counts = np.bincount(region_indices, minlength=len(atlas)).clip(1)
    fraction_in_view = np.bincount(region_indices, is_inside, len(atlas)) / voxel_counts
    return atlas.find_region_indices(keys.ravel("F")).astype(np.int16), fraction_in_view
