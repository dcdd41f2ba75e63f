"""Dense runs (a series per voxel or vertex): headers, and compatibility with an atlas."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldlens.atlases.atlas import Atlas, LabelVolume
from boldlens.cohort.source import Source
from boldlens.cohort.spaces import MNI, TALAIRACH, is_compatible_space, is_mni, is_native
from boldlens.errors import UnusableRunError, UserError, format_truncated_list
from boldlens.io import fslr
from boldlens.io.cifti import open_cifti
from boldlens.io.gifti import Gifti, open_gifti
from boldlens.io.nifti import FormCode, Nifti, open_nifti

_MNI_BOX_CENTRE = (0, -18, 18)  # mm; of the field of view of FSL's, AFNI's and fMRIPrep's grids


@dataclass(frozen=True)
class Header:
    frame_count: int
    tr: float | None  # seconds


def read_header(source: Source, atlas: Atlas) -> Header:
    """Read and validate a dense run's header against `atlas`, without reading its values."""
    require_same_space(source, atlas)
    if source.format == "cifti":
        cifti = open_cifti(Path(source.path))
        cifti.require_fslr()
        return Header(cifti.columns, cifti.get_tr())
    if source.format == "gifti":
        left, right = open_hemispheres(source)
        get_surface_keys(atlas, left, right)
        return Header(left.frames, None)
    image = open_volumes(source, [atlas])
    if source.mask:
        open_nifti(Path(source.mask))
    return Header(image.frames, image.tr)


def require_same_space(source: Source, atlas: Atlas) -> None:
    """Raise a UserError unless `atlas` supports the run's format and space. Opens no file."""
    if is_native(source.space):
        raise UserError(
            f"the series is in native space ({source.space}), which no atlas matches. Use the "
            "series in an MNI space or on fsLR.",
            source.path,
        )
    if source.format == "nifti":
        if not atlas.volumes:
            raise UserError(
                f"the series is a volume, but {atlas.title} has no label volume. Choose a "
                "Schaefer atlas, aal116, ho or cc200 in `atlases`, or use CIFTI files.",
                source.path,
            )
        spaces = [volume.space for volume in atlas.volumes]
    elif source.format == "gifti" and atlas.mesh:
        spaces = [atlas.mesh.space or source.space]
    elif atlas.has_fslr_labels or atlas.volume.any():
        spaces = ["fsLR"]
    else:
        raise UserError(
            f"{atlas.title} has no labels on this file's surface. Choose another in `atlases`.",
            source.path,
        )
    if source.space and not any(is_compatible_space(source.space, space) for space in spaces):
        raise UserError(
            f"the series is in {source.space} space, and {atlas.title} in "
            f"{format_truncated_list(spaces)}. Choose "
            "another `space`, or define an atlas of that space in `custom_atlases`, whose key "
            "`space` overrides the name and header of its file.",
            source.path,
        )


def open_volumes(source: Source, atlases: Sequence[Atlas]) -> Nifti:
    """Open a run's NIfTI file. Without `source.space`, check its header against `atlases`."""
    image = open_nifti(Path(source.path))
    if image.frames < 2:
        raise UnusableRunError("the image is a single volume. Use the 4D file.", source.path)
    for atlas in () if source.space else atlases:
        spaces = [volume.space for volume in atlas.volumes]
        is_talairach = any(is_compatible_space(space, TALAIRACH) for space in spaces)
        match image.form_code:
            case FormCode.SCANNER if not _is_on_mni_grid(image):
                header_space = "the scanner's space"
            case FormCode.TALAIRACH if not is_talairach:
                header_space = "Talairach space"
            case FormCode.MNI if is_talairach:
                header_space = "MNI space"
            case FormCode.OTHER_TEMPLATE if is_talairach or all(map(is_mni, spaces)):
                header_space = "neither MNI nor Talairach space"
            case _:
                continue
        raise UserError(
            f"by its header the series is in {header_space}, and {atlas.title} is in "
            f"{format_truncated_list(spaces)} space. Use series and an atlas of one space. If the "
            "header is wrong, "
            f"set `space`, as in `space: {MNI}`.",
            source.path,
        )
    return image


def select_label_volume(atlas: Atlas, image: Nifti, space: str) -> LabelVolume:
    """Select the atlas's volume in `space`, else one with the image's grid, else the first."""

    def rank_volume(volume: LabelVolume) -> tuple[bool, bool]:
        has_same_space = volume.space.casefold() == space.casefold()
        has_same_grid = is_mni(volume.space) and sorted(volume.keys.shape) == sorted(image.shape)
        return has_same_space, has_same_grid

    return max(atlas.volumes, key=rank_volume)


def open_hemispheres(source: Source) -> tuple[Gifti, Gifti]:
    """Open a run's left and right GIFTI files, which must have equal frame counts."""
    left, right = open_gifti(Path(source.path), "L"), open_gifti(Path(source.right), "R")
    if left.frames != right.frames:
        raise UnusableRunError(
            f"the right hemisphere has {right.frames} frames, and the left hemisphere "
            f"{left.frames}. Use files of one preprocessing run.",
            source.right,
        )
    return left, right


def get_surface_keys(atlas: Atlas, left: Gifti, right: Gifti) -> np.ndarray:
    """Return the atlas key of each vertex of the two files, left hemisphere first."""
    hemisphere_keys = (
        (atlas.mesh.left, atlas.mesh.right) if atlas.mesh else atlas.vertices.reshape(2, -1)
    )
    for file, keys in zip((left, right), hemisphere_keys, strict=True):
        if file.vertices != len(keys):
            mesh = "fsLR 32k" if len(keys) == fslr.VERTICES_PER_HEMISPHERE else "another mesh"
            raise UserError(
                f"the file has {file.vertices:,} vertices, and {atlas.title} is on {mesh}, with "
                f"{len(keys):,}. Define label files of this mesh in `custom_atlases`.",
                file.path,
            )
    return np.concatenate(hemisphere_keys)


def _is_on_mni_grid(image: Nifti) -> bool:
    axes = image.affine[:3, :3]
    centre = axes @ (np.array(image.shape) - 1) / 2 + image.affine[:3, 3]
    return bool((np.abs(axes) > 1e-3).sum() == 3 and np.allclose(centre, _MNI_BOX_CENTRE, atol=5))
