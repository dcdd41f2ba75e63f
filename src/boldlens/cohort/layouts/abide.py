"""ABIDE I from the Preprocessed Connectomes Project, as downloaded or in nilearn's cache."""

import os
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from boldlens.cohort.layouts.layout import Layout, describe_directory
from boldlens.cohort.source import Source
from boldlens.errors import UserError, format_truncated_list, suggest_closest_name
from boldlens.io import PROJECT_ROOT
from boldlens.io.downloads import RemoteFileMissingError, fetch_file
from boldlens.io.sheets import read_sheet
from boldlens.settings import Settings
from boldlens.settings.inputs import AUTO

PHENOTYPES_FILE = "Phenotypic_V1_0b_preprocessed1.csv"
DOWNLOAD_MARKER_DIRECTORY = (
    "downloads"  # the directory of the files that mark a download as complete
)
DEFAULT_ATLAS = "cc200"  # of a download
_PHENOTYPE_DIRECTORIES = ("", "*/", "../", "../../", "../../../")
_SERIES_NAME = re.compile(r"(?P<id>[^.].*_\d+)_rois_(?P<atlas>\w+)\.1D")
_STRATEGY = re.compile(r"[^/]+/(no)?filt_(no)?global")


def scan_abide(data_directory: Path, settings: Settings) -> list[Source]:
    """List each subject's file per atlas. A subject with one atlas is expected to have all."""
    file_ids = set()
    directories_by_atlas = defaultdict[str, set[str]](set)
    for parent, _, names in os.walk(data_directory, followlinks=True):
        for match in filter(None, map(_SERIES_NAME.fullmatch, names)):
            file_ids.add(match["id"])
            directories_by_atlas[match["atlas"]].add(parent)
    site_trs = _list_site_trs(settings)
    for site in settings.abide.site_tr:
        if file_ids and not any(_is_from_site(file_id, site) for file_id in file_ids):
            sites = sorted({file_id.rsplit("_", 1)[0] for file_id in file_ids})
            raise UserError(
                f"`abide.site_tr` names '{site}', which no file has. "
                f"{suggest_closest_name(site, sites)}"
            )
    atlases = settings.atlases
    if atlases == [AUTO]:
        preferred = (DEFAULT_ATLAS, "aal", "ho", *sorted(directories_by_atlas))
        first = next((name for name in preferred if name in directories_by_atlas), DEFAULT_ATLAS)
        atlases = ["aal116" if first == "aal" else first]
    sources = []
    for atlas in atlases:
        directory = _find_atlas_directory(atlas, directories_by_atlas, settings, data_directory)
        sources += [
            Source(
                subject=str(int(file_id.rsplit("_", 1)[1])),
                run="rest",
                atlas=atlas,
                path=f"{directory}/{file_id}_rois_{_get_abide_atlas_name(atlas)}.1D",
                denoised=True,
                orientation="frames_by_regions",
                filtered="/filt_" in parse_abide_pipeline(directory),
                usual_tr=next((tr for site, tr in site_trs if _is_from_site(file_id, site)), None),
            )
            for file_id in file_ids
        ]
    return sources


def download_abide_series(data_directory: Path, atlas: str, settings: Settings) -> None:
    """Download the phenotypes and the series of `atlas`, skipping files that exist."""
    base_url = settings.abide.url.rstrip("/")
    name = _get_abide_atlas_name(atlas)
    phenotypes = read_sheet(
        fetch_file(f"{base_url}/{PHENOTYPES_FILE}", data_directory / PHENOTYPES_FILE)
    )
    subdirectory = f"Outputs/{_select_pipeline(atlas, settings)}/rois_{name}"
    file_ids = [file_id for file_id in phenotypes.get_column("FILE_ID") if file_id != "no_filename"]

    def fetch_run(file_id: str) -> None:
        relative_path = f"{subdirectory}/{Path(file_id).name}_rois_{name}.1D"
        with suppress(RemoteFileMissingError):  # reported later, with the other unusable runs
            fetch_file(f"{base_url}/{relative_path}", data_directory / relative_path)

    (data_directory / subdirectory).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch_run, file_ids))


def _is_from_site(file_id: str, site: str) -> bool:
    return file_id.lower().startswith(site.lower())


def _get_abide_atlas_name(atlas: str) -> str:
    return "aal" if atlas in ("aal90", "aal116") else atlas


def _select_pipeline(atlas: str, settings: Settings) -> str | None:
    pipelines = settings.abide.pipelines
    if requested := pipelines.get(atlas) or pipelines.get(_get_abide_atlas_name(atlas)):
        return requested
    if settings.data_dir:
        return None
    return "dparsf/filt_global" if _get_abide_atlas_name(atlas) == "aal" else "cpac/nofilt_noglobal"


def parse_abide_pipeline(path: str) -> str:
    """Return the pipeline and strategy in `path`, such as cpac/filt_global, or ""."""
    match = _STRATEGY.search(str(Path(path).absolute()))
    return match[0] if match else ""


def _find_atlas_directory(
    atlas: str, directories_by_atlas: dict[str, set[str]], settings: Settings, data_directory: Path
) -> str:
    """Return the only directory with the files of `atlas`, or raise a UserError."""
    name = _get_abide_atlas_name(atlas)
    pipeline = _select_pipeline(atlas, settings)
    candidates = directories_by_atlas.get(name, ())
    matches = sorted(path for path in candidates if pipeline in (None, parse_abide_pipeline(path)))
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UserError(
            f"the {name} series are in several directories: {format_truncated_list(matches)}. "
            "Choose one, as in "
            f"`abide: {{pipelines: {{{name}: {parse_abide_pipeline(matches[0])}}}}}`, or narrow "
            "`data_dir`.",
            data_directory,
        )
    if directories_by_atlas:
        details = f"Atlases found: {format_truncated_list(sorted(directories_by_atlas))}."
    else:
        details = describe_directory(data_directory)
    origin = f" from {pipeline}" if pipeline else ""
    raise UserError(
        f"the directory has no files named *_rois_{name}.1D{origin}. {details} Check `data_dir` "
        "and `atlases`.",
        data_directory,
    )


def _list_site_trs(settings: Settings) -> list[tuple[str, float]]:
    """List (file ID prefix, TR in seconds) pairs, with those of `abide.site_tr` first."""
    table = read_sheet(PROJECT_ROOT / "resources" / "abide_tr.tsv")
    defaults = zip(table.get_column("prefix"), map(float, table.get_column("tr")), strict=True)
    return [*settings.abide.site_tr.items(), *defaults]


LAYOUT = Layout(
    scan_abide,
    participants=(tuple(prefix + PHENOTYPES_FILE for prefix in _PHENOTYPE_DIRECTORIES),),
    value_names={"DX_GROUP": {"1": "autism", "2": "control"}, "SEX": {"1": "male", "2": "female"}},
)
