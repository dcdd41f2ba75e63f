"""Brain views as index images: the vertex or region of each pixel. A map is a table look-up."""

from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
lazy from nibabel.nifti1 import Nifti1Image

from boldlens.atlases.anatomy import is_deep
from boldlens.atlases.atlas import Atlas, LabelVolume, list_labelled_voxels
from boldlens.cohort.spaces import MNI, is_mni
from boldlens.io import fslr
from boldlens.io.cifti import open_cifti

# Hemispheres, the direction to the camera, and the up vector. Prefrontal regions lie on the
# rim of the first four views, hence the last two.
_VIEWS = {
    "Left lateral": ("L", (-1, 0, 0), (0, 0, 1)),
    "Left medial": ("L", (1, 0, 0), (0, 0, 1)),
    "Right medial": ("R", (-1, 0, 0), (0, 0, 1)),
    "Right lateral": ("R", (1, 0, 0), (0, 0, 1)),
    "R   Anterior   L": ("LR", (0, 1, 0), (0, 0, 1)),
    "L   Dorsal   R": ("LR", (0, 0, 1), (0, 1, 0)),
}
_PIXELS_PER_MM = 2
_VIEW_GAP = 24  # pixels between views
_SPLAT_RADIUS = 4  # pixels; discs of this radius around the vertices leave no hole in the surface
_MAX_SLICES = 7
_SLICE_X = np.arange(-74, 74, 1 / _PIXELS_PER_MM) + 0.25  # left is on the left
_SLICE_Y = np.arange(76, -108, -1 / _PIXELS_PER_MM) - 0.25
_SPHERE_RADIUS_MM = 7  # for a structure of which only the centre is available
_TEMPLATE_PATH = "datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"


@dataclass(frozen=True, eq=False)
class ViewStrip:
    """A horizontal row of views. Each array has shape (height, width) in pixels."""

    indices: np.ndarray  # of a vertex or a region; -1 for neither
    background: np.ndarray  # grey level of uncoloured pixels, from 0 to 255
    shading: np.ndarray  # brightness factor, from 0 to 1
    captions: dict[str, float]  # each view's caption, with the x coordinate of its centre


@cache
def render_cortex() -> ViewStrip:
    """Render six views of the inflated cortex. The `indices` are fsLR vertices."""
    points, normals = _load_inflated_surface()
    vertex_views, shading_views = {}, {}
    for name, (hemispheres, to_camera, up) in _VIEWS.items():
        vertex_views[name], shading_views[name] = _render_view(
            points, normals, hemispheres, to_camera, up
        )
    vertices, captions = _concatenate_views(vertex_views, -1)
    shading = _concatenate_views(shading_views, 1)[0]
    sulcal_depth = open_cifti(
        fslr.get_hcp_data_path("S1200.sulc_MSMAll.32k_fs_LR.dscalar.nii")
    ).read()[:, 0]
    grey = np.append(200 + 16 * np.tanh(2 * fslr.expand_to_vertices(sulcal_depth)), 255)
    return ViewStrip(vertices, (grey[vertices] * shading).astype(np.uint8), shading, captions)


@lru_cache(8)
def render_slices(atlas: Atlas) -> ViewStrip | None:
    """Render axial slices of the subcortical regions, or return None if none has voxels."""
    subcortical_keys = atlas.keys[is_deep(atlas)]
    volume = _get_mni_volume(atlas)
    keys, points = list_labelled_voxels(volume.keys, volume.affine)
    is_subcortical = np.isin(keys, subcortical_keys)
    if not is_subcortical.any():
        return None
    brain, affine = load_template()
    regions, greys = {}, {}
    for z in _select_slice_levels(keys[is_subcortical], points[is_subcortical, 2]):
        caption = f"L   z = {z:.0f}   R".replace("-", "\N{MINUS SIGN}")
        slice_keys = _sample_slice(volume.keys, volume.affine, z)
        anatomy = _sample_slice(brain, affine, z)
        regions[caption] = atlas.find_region_indices(
            slice_keys * np.isin(slice_keys, subcortical_keys)
        )
        grey = np.where(anatomy > 0.2, 150 + 3 * np.round(30 * anatomy), 255)
        greys[caption] = grey.astype(np.uint8)
    indices, captions = _concatenate_views(regions, -1, 0)
    background = _concatenate_views(greys, 255, 0)[0]
    return ViewStrip(indices, background, np.ones(indices.shape, np.float32), captions)


@cache
def load_template() -> tuple[np.ndarray, np.ndarray]:
    """Read the MNI152 brain, scaled from 0 to 1, and its affine.

    It is nilearn's copy. That package is not imported, which would take a second.
    """
    spec = find_spec("nilearn")
    assert spec and spec.origin, "nilearn is not installed"
    image = Nifti1Image.from_filename(Path(spec.origin).parent / _TEMPLATE_PATH)
    brain = np.asarray(image.dataobj.get_unscaled())  # type: ignore[attr-defined]
    return brain / np.float32(brain.max()), image.affine


def _get_mni_volume(atlas: Atlas) -> LabelVolume:
    """Return the atlas's voxels in MNI space. Spheres represent structures defined per file."""
    if not atlas.by_structure:
        mni_volumes = (volume for volume in atlas.volumes if is_mni(volume.space))
        return next(mni_volumes, LabelVolume(MNI, atlas.volume, atlas.affine))
    keys = np.zeros((90, 110, 90), np.int32)
    affine = np.eye(4)
    affine[:3, 3] = -45, -80, -55
    grid = np.ogrid[:90, :110, :90]
    is_subcortical = ~np.isin(atlas.keys, atlas.vertices)
    centres = atlas.compute_centroids()[is_subcortical] - affine[:3, 3]
    for key, centre in zip(atlas.keys[is_subcortical], centres, strict=True):
        squared_distances = sum((axis - x) ** 2 for axis, x in zip(grid, centre, strict=True))
        keys[squared_distances < _SPHERE_RADIUS_MM**2] = key
    return LabelVolume(MNI, keys, affine)


def _select_slice_levels(keys: np.ndarray, z_coordinates: np.ndarray) -> list[float]:
    """Greedily select the z coordinates that add the most to the regions' visibility."""
    levels, level_indices = np.unique(z_coordinates.round(1), return_inverse=True)
    regions, region_indices = np.unique(keys, return_inverse=True)
    areas = np.zeros((len(levels), len(regions)))
    np.add.at(areas, (level_indices, region_indices), 1)
    visibility = (areas / areas.max(0)) ** 0.2
    best_visibility = np.zeros(len(regions))
    selected: list[float] = []
    while (
        len(selected) < _MAX_SLICES
        and (gains := (visibility - best_visibility).clip(0).sum(1)).max() > 0.1
    ):
        selected.append(levels[gains.argmax()])
        best_visibility = np.maximum(best_visibility, visibility[gains.argmax()])
    return sorted(selected)


def _sample_slice(volume: np.ndarray, affine: np.ndarray, z: float) -> np.ndarray:
    """Sample an axial slice by nearest neighbour, with zero outside the volume."""
    voxels = [
        np.floor(row[0] * _SLICE_X + row[1] * _SLICE_Y[:, None] + row[2] * z + row[3] + 0.5)
        for row in np.linalg.inv(affine)[:3]
    ]
    flat_indices = np.ravel_multi_index(
        [indices.astype(int) for indices in voxels], volume.shape, mode="clip"
    )
    is_inside = np.all(
        [
            (indices >= 0) & (indices < size)
            for indices, size in zip(voxels, volume.shape, strict=True)
        ],
        0,
    )
    return volume[np.unravel_index(flat_indices, volume.shape)] * is_inside


def _concatenate_views(
    views: dict[str, np.ndarray], fill_value: float, gap: int = _VIEW_GAP
) -> tuple[np.ndarray, dict[str, float]]:
    height = max(map(len, views.values()))
    padded = []
    for view in views.values():
        top_margin = (height - len(view)) // 2
        margins = (top_margin, height - len(view) - top_margin), (gap // 2, gap // 2)
        padded.append(np.pad(view, margins, constant_values=fill_value))
    widths = np.array([view.shape[1] for view in padded])
    return np.hstack(padded), dict(zip(views, widths.cumsum() - widths / 2, strict=True))


def _render_view(
    points: np.ndarray, normals: np.ndarray, hemispheres: str, to_camera: tuple, up: tuple
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertex index and the shading of each pixel.

    Each vertex is splatted into a z-buffer as a small paraboloid that points at the camera. That
    takes a few array operations, whereas triangles would be rasterised one by one.
    """
    facing = normals @ np.array(to_camera, np.float32)
    is_in_view = np.repeat(
        [hemisphere in hemispheres for hemisphere in "LR"], fslr.VERTICES_PER_HEMISPHERE
    )
    vertices = np.flatnonzero(is_in_view & (facing > 0))
    camera_axes = np.array([np.cross(up, to_camera), np.negative(up), to_camera])
    projected = points[vertices] @ camera_axes.T
    x, y, depth = np.rint((projected - projected.min(0)) * _PIXELS_PER_MM).astype(np.int64).T
    width, height = x.max() + 2 * _SPLAT_RADIUS + 1, y.max() + 2 * _SPLAT_RADIUS + 1
    centres = (y + _SPLAT_RADIUS) * width + x + _SPLAT_RADIUS
    z_buffer = np.full(width * height, -1)
    for dy, dx in np.argwhere(np.ones((2 * _SPLAT_RADIUS + 1,) * 2)) - _SPLAT_RADIUS:
        if (bump := _SPLAT_RADIUS**2 - dy**2 - dx**2) >= 0:
            ranks = (depth + bump) * fslr.VERTEX_COUNT + vertices
            np.maximum.at(z_buffer, centres + dy * width + dx, ranks)
    vertex_image = np.where(z_buffer < 0, -1, z_buffer % fslr.VERTEX_COUNT).reshape(height, width)
    shading = 0.68 + np.round(32 * facing) / 100  # quantised, for smaller files and faster saving
    return vertex_image, np.append(shading, np.float32(1))[vertex_image]


def _load_inflated_surface() -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices of both hemispheres, shifted apart, and their unit normals."""
    points, normals = [], []
    for hemisphere, outward in (("L", -1), ("R", 1)):
        coordinates, triangles = fslr.load_mesh("inflated", hemisphere)
        corners = coordinates[triangles]
        face_normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        sums = np.transpose([np.bincount(triangles.ravel(), x.repeat(3)) for x in face_normals.T])
        normals.append(sums / np.linalg.norm(sums, axis=1, keepdims=True))
        x_shift = outward * (3 - (outward * coordinates[:, 0]).min())
        points.append(coordinates + np.array([x_shift, 0, 0]))
    return np.vstack(points), np.vstack(normals).astype(np.float32)
