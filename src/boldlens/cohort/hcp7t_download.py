"""Download the HCP 7T region series that Finn and Bandettini (2021) published, on Shen-268."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from boldlens.errors import UserError, format_truncated_list
from boldlens.io.downloads import RemoteFileMissingError, fetch_file
from boldlens.io.sheets import parse_finite_float, read_sheet
from boldlens.io.tables import write_table
from boldlens.settings import Settings

TERMS_URL = (
    "https://www.humanconnectome.org/study/hcp-young-adult/document/"
    "wu-minn-hcp-consortium-open-access-data-use-terms"
)
# Below `hcp.shen_url`, each pinned to a commit.
PARTICIPANTS_PATH = "11494c28b353bf23f4e77789d5714c0d8195cb5c/data/unrestricted_behav_1200subs.csv"
SERIES_PATH = "d330d49163f41b32c53f51131f9a98194d7c3dda/data/all_shen_roi_ts"
_PHASE_ENCODINGS = {
    **{"REST1": "PA", "REST2": "AP", "REST3": "PA", "REST4": "AP"},
    **{"MOVIE1": "AP", "MOVIE2": "PA", "MOVIE3": "PA", "MOVIE4": "AP"},
}


def _list_requested_runs(settings: Settings) -> list[str]:
    """List the runs to download. Raise a UserError unless the user has accepted HCP's terms."""
    if not settings.hcp.accept_terms:
        raise UserError(
            f"These data are under HCP's Open Access Data Use Terms: {TERMS_URL}. Once you have "
            "read and accepted them, add --config 'hcp={accept_terms: true}'. Or set `data_dir`."
        )
    runs = [run.upper() for run in settings.runs] or list(_PHASE_ENCODINGS)
    if not set(runs) <= _PHASE_ENCODINGS.keys():
        raise UserError(f"`runs` must be among {format_truncated_list(_PHASE_ENCODINGS, 8)}.")
    return runs


def download_hcp7t_series(data_directory: Path, settings: Settings) -> None:
    """Download the series of `settings.runs`, and write the tables of the layout `table`."""
    base_url = settings.hcp.shen_url.rstrip("/")
    runs = _list_requested_runs(settings)
    sheet = read_sheet(
        fetch_file(f"{base_url}/{PARTICIPANTS_PATH}", data_directory / "participants.csv")
    )
    counts = map(parse_finite_float, sheet.get_column("7T_RS-fMRI_Count"))
    subjects = [
        subject
        for subject, count in zip(sheet.get_column("Subject"), counts, strict=True)
        if count and subject.isdigit()
    ]

    def name_file(subject: str, run: str) -> str:
        return f"{subject}_{run}_7T_{_PHASE_ENCODINGS[run]}_shen268_roi_ts_gsr.txt"

    def fetch_run(name: str) -> bool:
        try:
            fetch_file(f"{base_url}/{SERIES_PATH}/{name}", data_directory / name)
        except RemoteFileMissingError:  # a few subjects lack a run
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        for run in runs:
            if not sum(pool.map(fetch_run, [name_file(subject, run) for subject in subjects])):
                raise UserError(f"the server has no series of {run}. Check `runs`.", base_url)
    rows = [
        (subject, run, "shen268", name_file(subject, run), 1.0)
        for subject in subjects
        for run in _PHASE_ENCODINGS
        if (data_directory / name_file(subject, run)).exists()
    ]
    columns = ["subject", "run", "atlas", "path", "tr"]
    write_table(data_directory / "runs.tsv", pd.DataFrame(rows, columns=columns))
