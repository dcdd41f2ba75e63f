"""HALFpipe's denoised region series, or its correlation matrices if it saved no series."""

from pathlib import Path
from typing import Any

from boldlens.cohort.layouts import bids
from boldlens.cohort.layouts.layout import Layout, normalize_atlas_name
from boldlens.cohort.source import Source
from boldlens.errors import UserError, format_truncated_list
from boldlens.io.sheets import parse_finite_float
from boldlens.io.text import read_sidecar_or_empty
from boldlens.settings import Settings


def scan_halfpipe(data_directory: Path, settings: Settings) -> list[Source]:
    """List each run's table per atlas, for one feature.

    `data_directory` may also be HALFpipe's working directory.
    """
    candidates = (data_directory / "derivatives" / "halfpipe", data_directory / "halfpipe")
    root = next((path for path in candidates if path.is_dir()), data_directory)
    files = bids.list_functional_files(root, settings, "func/task-*")
    atlas_files = [file for file in files if {"atlas", "feature"} <= file.entities.keys()]
    tables = [file for file in atlas_files if file.suffix == "timeseries.tsv"] or [
        file
        for file in atlas_files
        if file.suffix == "matrix.tsv" and file.entities.get("desc") == "correlation"
    ]
    paths = {file.path for file in files}
    sources = []
    tables = bids.select_processing(bids.select_acquisitions(tables, settings), settings)
    tables = _select_feature(tables, settings.halfpipe.feature, root)
    bids.require_one_processing(tables, settings)
    for file in tables:
        stem = file.path.removesuffix(file.suffix).removesuffix("desc-correlation_")
        sidecar = f"{stem}timeseries.json" if f"{stem}timeseries.json" in paths else ""
        fields = read_sidecar_or_empty(sidecar)
        source = Source(
            *file.acquisition,
            atlas=normalize_atlas_name(file.entities["atlas"], settings),
            path=file.path,
            denoised=True,
            filtered=_is_band_passed(fields),
            sidecar=sidecar,
            motion=parse_finite_float(str(fields.get("FDMean"))),
            session=file.session,
            orientation="frames_by_regions",
        )
        sources.append(source)
    sources += bids.list_unread_runs(
        files, lambda file: "atlas" in file.entities, sources, settings
    )
    return bids.select_runs(sources, settings)


def _select_feature(
    tables: list[bids.BidsFile], requested: str | None, data_directory: Path
) -> list[bids.BidsFile]:
    """Select the tables of one feature. Features are the same scans, denoised differently."""
    present = sorted({file.entities["feature"] for file in tables})
    matches = [name for name in present if (requested or name).casefold() == name.casefold()]
    if present and len(matches) != 1:
        raise UserError(
            f"the available features are {format_truncated_list(present)}. Choose one, as in "
            f"`halfpipe: {{feature: {present[0]}}}`.",
            data_directory,
        )
    return [file for file in tables if file.entities["feature"] in matches]


def _is_band_passed(fields: dict[str, Any]) -> bool:
    """Check for a low-pass cutoff, since HALFpipe's Gaussian filter defaults to high-pass only."""
    setting = fields.get("Setting")
    band = setting.get("BandpassFilter") if isinstance(setting, dict) else None
    return isinstance(band, dict) and bool(band.get("LowPassWidth") or band.get("High"))


LAYOUT = Layout(scan_halfpipe, bids.PARTICIPANTS)
