"""Select dense series among the spaces in which fMRIPrep and XCP-D write each run."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from boldlens.cohort.layouts import bids
from boldlens.cohort.layouts.bids import BidsFile
from boldlens.cohort.source import Source, infer_file_format
from boldlens.cohort.spaces import (
    MNI,
    format_space,
    get_right_hemisphere_path,
    is_compatible_space,
    is_mni,
    parse_space,
)
from boldlens.errors import UserError, format_truncated_list
from boldlens.settings import Settings

_SUFFIXES = ("bold.dtseries.nii", "bold.nii.gz", "bold.nii", "bold.func.gii")
_GRID_ENTITIES = ("space", "cohort", "res")


class _Variant(NamedTuple):
    """The properties that all series of a study share. Volumes may differ in resolution."""

    format: str
    space: str
    density: str


def is_dense_series(file: BidsFile) -> bool:
    """Return whether `file` is a series per voxel or vertex; of a GIFTI pair, the left one."""
    return file.suffix in _SUFFIXES and file.entities.get("hemi", "L") == "L"


def select_dense_series(
    files: list[BidsFile], descriptions: tuple[str, ...], settings: Settings, data_directory: Path
) -> list[tuple[BidsFile, Source]]:
    """Select one series per acquisition, all in one space.

    Each source has its sidecar, mask and other hemisphere, and counts as not denoised or filtered.
    The `desc` entity must be one of `descriptions`, unless `entities` names another.
    """
    series = bids.select_acquisitions(list(filter(is_dense_series, files)), settings)
    series = bids.select_processing(series, settings)
    by_variant = defaultdict[_Variant, list[BidsFile]](list)
    for file in series:
        if "desc" in settings.entities or file.entities.get("desc", "") in descriptions:
            by_variant[_get_variant(file)].append(file)
    if not (candidates := _select_variant(by_variant, settings)):
        raise _create_space_error(list(by_variant), files[0], settings, data_directory)
    bids.require_one_processing(candidates, settings)

    by_acquisition: dict[bids.Acquisition, BidsFile] = {}
    for file in sorted(candidates, key=_rank_resolution):
        by_acquisition.setdefault(file.acquisition, file)
    paths = {file.path for file in files}
    masks = bids.CompanionIndex(files, "mask.nii.gz", "mask.nii", desc="brain")
    selected = []
    for (subject, run), file in by_acquisition.items():
        # Echoes are separate runs only where they were not combined.
        combined = subject, bids.remove_entities(run, "echo")
        if "echo" not in file.entities or combined not in by_acquisition:
            mask = masks.find_path(file, _GRID_ENTITIES)
            selected.append((file, _create_source(file, paths, mask)))
    return selected


def is_in_space(file: BidsFile, space: str | None) -> bool:
    """Return whether `file` matches the setting `space`, such as MNI152NLin6Asym:res-2."""
    requested = parse_space(space or "")
    actual = {"space": "native"} | file.entities
    if requested.get("space", "").upper() == MNI and is_mni(format_space(actual)):
        del requested["space"]
    return all(
        actual.get(key, "").casefold().lstrip("0") == value.casefold().lstrip("0")
        for key, value in requested.items()
    )


def _get_variant(file: BidsFile) -> _Variant:
    return _Variant(
        infer_file_format(file.path), format_space(file.entities), file.entities.get("den", "")
    )


def _is_standard(variant: _Variant) -> bool:
    if variant.format == "nifti":
        return is_mni(variant.space)
    is_fslr = is_compatible_space(variant.space or "fsLR", "fsLR")
    return is_fslr and variant.density in ("", "91k", "32k")


def _select_variant(
    by_variant: dict[_Variant, list[BidsFile]], settings: Settings
) -> list[BidsFile]:
    """Prefer CIFTI, then an MNI volume, then GIFTI on fsLR 32k; then the most frequent variant."""
    is_requested = settings.space or "space" in settings.entities
    matching = {
        variant: [file for file in files if is_in_space(file, settings.space)]
        for variant, files in by_variant.items()
        if is_requested or _is_standard(variant)
    }

    def rank_variant(variant: _Variant) -> tuple:
        format_rank = ["cifti", "nifti", "gifti"].index(variant.format)
        run_count = len({file.acquisition for file in matching[variant]})
        has_atlases = variant.space == "MNI152NLin6Asym"  # the space of all built-in volume atlases
        return (
            not run_count,
            not _is_standard(variant),
            format_rank,
            -run_count,
            not has_atlases,
            variant,
        )

    return matching[min(matching, key=rank_variant)] if matching else []


def _rank_resolution(file: BidsFile) -> tuple[bool, str]:
    """Sort resolution 2 first, since most built-in volume atlases have it."""
    resolution = file.entities.get("res", "").lstrip("0")
    return resolution != "2", resolution


def _create_space_error(
    variants: list[_Variant], example: BidsFile, settings: Settings, data_directory: Path
) -> UserError:
    names = {
        (variant.space or "native") + (f":den-{variant.density}" if variant.density else "")
        for variant in variants
    }
    present = (
        f"Spaces found: {format_truncated_list(sorted(names))}."
        if names
        else f"One file is {Path(example.path).name}."
    )
    requested = (
        f"in the `space` {settings.space}" if settings.space else "in an MNI space or on fsLR"
    )
    return UserError(
        f"the directory has no series {requested}. {present} Run fMRIPrep with --output-spaces "
        "MNI152NLin6Asym or --cifti-output 91k, or choose a `space` for which `custom_atlases` "
        "has an atlas.",
        data_directory,
    )


def _create_source(file: BidsFile, paths: set[str], mask: str) -> Source:
    file_format = infer_file_format(file.path)
    stem = file.path.removesuffix(file.suffix)
    sidecars = (f"{stem}bold.json", f"{stem}bold.dtseries.json", f"{stem}bold.func.json")
    return Source(
        *file.acquisition,
        atlas="",
        path=file.path,
        denoised=False,
        filtered=False,
        sidecar=next((path for path in sidecars if path in paths), ""),
        session=file.session,
        space="" if file_format == "cifti" else format_space(file.entities) or "native",
        mask=mask if file_format == "nifti" else "",
        right=get_right_hemisphere_path(file.path) if file_format == "gifti" else "",
    )
