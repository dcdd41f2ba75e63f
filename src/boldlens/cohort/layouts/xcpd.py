"""XCP-D's denoised region series, or its dense series for an atlas that it did not apply."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

from boldlens.cohort.layouts import bids
from boldlens.cohort.layouts.bids import BidsFile
from boldlens.cohort.layouts.dense import is_dense_series, is_in_space, select_dense_series
from boldlens.cohort.layouts.layout import Layout, normalize_atlas_name
from boldlens.cohort.source import Source
from boldlens.io.text import read_sidecar_or_empty
from boldlens.settings import Settings
from boldlens.settings.inputs import AUTO

_BUILT_IN_NAMES = {f"schaefer{size}17": f"schaefer{size}00" for size in (1, 2, 4, 10)}
_SUFFIXES = ("timeseries.tsv", "timeseries.ptseries.nii")


def scan_xcpd(data_directory: Path, settings: Settings) -> list[Source]:
    """List each acquisition once per atlas, with its motion and its flags of censored frames."""
    files = bids.list_functional_files(data_directory, settings)
    selected = _select_tables(files, settings)
    present = {source.atlas for _, source in selected}
    absent = [name for name in settings.atlases if name not in present and name != AUTO]
    if not selected or (absent and any(map(is_dense_series, files))):
        dense = select_dense_series(files, ("denoised",), settings, data_directory)
        if present.isdisjoint(settings.atlases):
            selected = dense
        else:
            for file, source in dense:
                selected += [(file, replace(source, atlas=name)) for name in absent]

    motion = bids.CompanionIndex(files, "motion.tsv")
    outliers = bids.CompanionIndex(files, "outliers.tsv")
    concatenations = bids.list_concatenations({file.acquisition for file, _ in selected})
    is_filtered = cache(_is_band_passed)
    sources = [
        replace(
            source,
            denoised=True,
            filtered=is_filtered(source.sidecar),
            confounds=motion.find_path(file),
            outliers=outliers.find_path(file),
        )
        for file, source in selected
        if file.acquisition not in concatenations
    ]
    unread = bids.list_unread_runs(
        files, lambda file: _is_region_series(file) or is_dense_series(file), sources, settings
    )
    return bids.select_runs(sources + unread, settings)


def _select_tables(files: list[BidsFile], settings: Settings) -> list[tuple[BidsFile, Source]]:
    """Select one file per acquisition and atlas, among TSV and ptseries in several spaces."""
    sidecars = bids.CompanionIndex(files, "bold.json", "bold.dtseries.json", desc="denoised")
    tables = bids.select_acquisitions(list(filter(_is_region_series, files)), settings)
    tables = [file for file in tables if is_in_space(file, settings.space)]
    tables = bids.select_processing(tables, settings)
    bids.require_one_processing(tables, settings)
    copies = defaultdict(list)
    for file in sorted(tables, key=_rank_table):
        name = normalize_atlas_name(_get_atlas_entity(file), settings)
        copies[file.acquisition, _BUILT_IN_NAMES.get(name, name)].append(file)
    selected = []
    for (acquisition, atlas), candidates in copies.items():
        # A TSV has no TR. Without a sidecar, use the ptseries, whose header has one.
        sidecar = sidecars.find_path(candidates[0])
        file = candidates[0] if sidecar else max(candidates, key=_is_cifti)
        source = Source(
            *acquisition,
            atlas=atlas,
            path=file.path,
            denoised=True,
            filtered=True,
            sidecar=sidecar,
            session=file.session,
            orientation="frames_by_regions",
        )
        selected.append((file, source))
    return selected


def _rank_table(file: BidsFile) -> tuple[bool, bool]:
    """Sort fsLR before other spaces, and TSV before ptseries."""
    return file.entities.get("space") != "fsLR", _is_cifti(file)


def _is_band_passed(sidecar: str) -> bool:
    """Read the filter from `sidecar`. Versions that do not record it applied it by default."""
    fields = read_sidecar_or_empty(sidecar)
    if not fields.keys() & {"SoftwareFilters", "NuisanceParameters"}:
        return True
    filters = fields.get("SoftwareFilters")
    return isinstance(filters, dict) and "Bandpass filter" in filters


def _get_atlas_entity(file: BidsFile) -> str:
    """The entity is `seg` in versions 0.7 to 0.14, and `atlas` before and after."""
    return file.entities.get("atlas", file.entities.get("seg", ""))


def _is_region_series(file: BidsFile) -> bool:
    is_mean = file.entities.get("stat", "mean") == "mean"
    return file.suffix in _SUFFIXES and is_mean and bool(_get_atlas_entity(file))


def _is_cifti(file: BidsFile) -> bool:
    return file.suffix.endswith(".nii")


LAYOUT = Layout(scan_xcpd, bids.PARTICIPANTS)
