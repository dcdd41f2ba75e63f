"""Region means of a dense series, for several atlases in one pass over the file."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldlens.atlases.atlas import Atlas
from boldlens.atlases.resampling import resample_labels, resample_regions
from boldlens.cohort.source import Source
from boldlens.errors import UnusableRunError
from boldlens.io.cifti import Cifti, open_cifti
from boldlens.io.nifti import open_nifti
from boldlens.series import dense

# A block and its centred copy stay in the processor's cache.
_BLOCK_BYTES = 600_000


@dataclass(frozen=True)
class Parcels:
    means: np.ndarray  # frames x regions, over live voxels or vertices; zero where there are none
    coverage: np.ndarray  # per region, the fraction of its voxels or vertices that are live


def parcellate_source(source: Source, atlases: Sequence[Atlas]) -> list[Parcels]:
    """Read a dense run once, and average it within the regions of each atlas.

    A voxel or vertex is live if it varies, is finite in all frames, and lies in the run's brain
    mask, if there is one. Only live voxels and vertices enter a mean.

    Returns
    -------
    list of Parcels
        One per atlas, with means of shape (frames, regions) in the units of the file.
    """
    for atlas in atlases:
        dense.require_same_space(source, atlas)
    if not atlases:
        return []
    if source.format == "cifti":
        return parcellate_cifti(open_cifti(Path(source.path)), atlases)
    if source.format == "nifti":
        return _parcellate_volumes(source, atlases)
    left, right = dense.open_hemispheres(source)
    region_indices = [
        atlas.find_region_indices(dense.get_surface_keys(atlas, left, right)) for atlas in atlases
    ]
    left_frames, right_frames = left.read(), right.read()

    def iter_frames() -> Iterable[np.ndarray]:
        return map(np.concatenate, zip(left_frames, right_frames, strict=True))

    return _average_frames(iter_frames, left.frames, atlases, region_indices)


def parcellate_cifti(cifti: Cifti, atlases: Sequence[Atlas]) -> list[Parcels]:
    """Average a dtseries, which is stored row by row, within the regions of each atlas.

    Each row's first value is subtracted before summation, and added back in float64. Direct
    float32 sums of values near 10,000 would lose the second decimal.
    """
    # The regions of all atlases are numbered consecutively. The background is `region_count`.
    grayordinates = cifti.parse_grayordinates()
    boundaries = np.cumsum([len(atlas) for atlas in atlases])
    region_count = boundaries[-1]
    atlas_regions = []
    for atlas, offset in zip(atlases, [0, *boundaries[:-1]], strict=True):
        indices = atlas.assign_grayordinates(grayordinates)
        atlas_regions.append(np.where(indices < 0, region_count, indices + offset))
    row_regions = np.array(atlas_regions)  # atlases x rows

    block_size = int(np.clip(_BLOCK_BYTES // (4 * cifti.columns), 16, 256))
    labelled_rows = np.flatnonzero((row_regions < region_count).any(0))
    block_starts = (np.unique(labelled_rows // block_size) * block_size).tolist()
    buffer = np.empty((block_size, cifti.columns), np.promote_types(cifti.dtype, np.float32))
    sums = np.zeros((region_count + 1, cifti.columns))
    first_values = np.zeros(cifti.rows)
    is_live = np.zeros(cifti.rows, bool)
    with np.errstate(invalid="ignore", over="ignore"):
        for start, block in zip(
            block_starts, cifti.iter_blocks(block_starts, block_size), strict=True
        ):
            rows = slice(start, start + len(block))
            centred = buffer[: len(block)]
            first_values[rows] = block[:, 0]
            np.subtract(block, block[:, :1], out=centred, dtype=centred.dtype)
            squared_norms = np.vecdot(centred, centred)
            is_live[rows] = (squared_norms > 0) & (squared_norms < np.inf)
            centred[~is_live[rows]] = 0
            # Neighbouring rows share few regions, so a small dense product beats a sparse one.
            block_regions = np.flatnonzero(np.bincount(row_regions[:, rows].ravel())[:region_count])
            membership = (row_regions[:, None, rows] == block_regions[:, None]).any(0)
            sums[block_regions] += membership.astype(centred.dtype) @ centred

    def sum_by_region(values: np.ndarray) -> np.ndarray:
        atlas_sums = [np.bincount(indices, values, region_count + 1) for indices in row_regions]
        return np.sum(atlas_sums, 0)[:region_count]

    live_counts = sum_by_region(is_live)
    totals = sums[:region_count].T + sum_by_region(np.where(is_live, first_values, 0))
    means = (totals / live_counts.clip(1) * cifti.slope + cifti.intercept) * (live_counts > 0)
    coverage = live_counts / sum_by_region(np.ones(cifti.rows)).clip(1)
    return _split_by_atlas(means, coverage, boundaries)


def _parcellate_volumes(source: Source, atlases: Sequence[Atlas]) -> list[Parcels]:
    image = dense.open_volumes(source, atlases)
    in_mask = None
    if source.mask:
        mask = open_nifti(Path(source.mask))
        in_mask = resample_labels(mask.read() > 0, mask.affine, image.shape, image.affine)
        in_mask = in_mask.ravel("F") > 0
        if not in_mask.any():
            raise UnusableRunError(
                "the mask contains no voxel of the series. Check it.", source.mask
            )
    region_indices, fractions_in_view = [], []
    for atlas in atlases:
        volume = dense.select_label_volume(atlas, image, source.space)
        indices, fraction_in_view = resample_regions(atlas, volume, image.shape, image.affine)
        region_indices.append(indices)
        fractions_in_view.append(fraction_in_view)
    results = _average_frames(image.iter_frames, image.frames, atlases, region_indices, in_mask)
    for parcels, fraction_in_view in zip(results, fractions_in_view, strict=True):
        parcels.means[:] *= image.slope
        parcels.means[:] += image.intercept * (parcels.coverage > 0)
        parcels.coverage[:] *= fraction_in_view
    return results


def _average_frames(
    iter_frames: Callable[[], Iterable[np.ndarray]],
    frame_count: int,
    atlases: Sequence[Atlas],
    region_indices: Sequence[np.ndarray],
    in_mask: np.ndarray | None = None,
) -> list[Parcels]:
    """Average streamed frames. `region_indices` holds, per atlas, each point's region or -1.

    A point is a voxel or vertex. Liveness is known only after the last frame, so all points are
    summed, and the constant ones are then subtracted. Only a point that is finite in some frames
    but not in others requires a second pass.
    """
    boundaries = np.cumsum([len(atlas) for atlas in atlases])
    points = np.concatenate([np.flatnonzero(indices >= 0) for indices in region_indices])
    offsets = [0, *boundaries[:-1]]
    point_regions = np.concatenate(
        [
            indices[indices >= 0] + offset
            for indices, offset in zip(region_indices, offsets, strict=True)
        ],
        dtype=int,
    )
    point_counts = np.bincount(point_regions, minlength=boundaries[-1])
    order = np.argsort(point_regions, kind="stable")
    if in_mask is not None:
        order = order[in_mask[points[order]]]
    means = np.zeros((frame_count, boundaries[-1]))
    while True:
        first_values, is_varying, has_nonfinite = _sum_frames(
            iter_frames(), points[order], point_regions[order], means
        )
        is_corrupting = has_nonfinite & (is_varying | (first_values != 0))
        if not is_corrupting.any():
            break
        order = order[~has_nonfinite]
    live_counts = np.bincount(point_regions[order], is_varying, boundaries[-1])
    means -= np.bincount(
        point_regions[order], np.where(is_varying, 0, first_values), boundaries[-1]
    )
    means /= live_counts.clip(1)
    means[:, live_counts == 0] = 0
    coverage = live_counts / point_counts.clip(1)
    return _split_by_atlas(means, coverage, boundaries)


def _split_by_atlas(
    means: np.ndarray, coverage: np.ndarray, boundaries: np.ndarray
) -> list[Parcels]:
    atlas_means = np.split(means, boundaries[:-1], axis=1)
    atlas_coverage = np.split(coverage, boundaries[:-1])
    return list(map(Parcels, atlas_means, atlas_coverage, strict=True))


def _sum_frames(
    frames: Iterable[np.ndarray], points: np.ndarray, point_regions: np.ndarray, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fill `sums` (frames x regions) from `points` sorted by region, counting NaN as zero.

    Return each point's first value, whether it varies, and whether it is ever non-finite. A frame
    without any finite value was censored: its sums are NaN, and it invalidates no point.
    """
    present_regions, starts = np.unique(point_regions, return_index=True)
    is_varying, has_nonfinite = np.zeros((2, len(points)), bool)
    first_values = None
    for frame_index, frame in enumerate(frames):
        values = frame.take(points)
        is_finite = np.isfinite(values)
        if not is_finite.any():
            sums[frame_index] = np.nan
            continue
        if not is_finite.all():
            has_nonfinite |= ~is_finite
            values[~is_finite] = 0
        first_values = values if first_values is None else first_values
        is_varying |= values != first_values
        sums[frame_index, present_regions] = np.add.reduceat(values, starts, dtype=float)
    if first_values is None:
        first_values = np.zeros(len(points))
    return first_values, is_varying, has_nonfinite
