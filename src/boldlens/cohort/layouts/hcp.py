"""The Human Connectome Project: {subject}/MNINonLinear/Results/{run}/{run}{suffix}."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from boldlens.cohort.layouts.layout import Layout, describe_directory
from boldlens.cohort.layouts.run_filter import filter_runs
from boldlens.cohort.source import Source
from boldlens.errors import UserError, format_truncated_list
from boldlens.settings import Settings

SUFFIXES = {
    "s1200": "_Atlas_MSMAll_hp2000_clean.dtseries.nii",
    "2025": "_Atlas_MSMAll_hp2000_clean_rclean_tclean.dtseries.nii",
}
MOVEMENT_FILE = "Movement_Regressors.txt"
# The FIX-Denoised packages have only the relative RMS.
_MOTION_FILES = (MOVEMENT_FILE, "Movement_RelativeRMS.txt", "Movement_RelativeRMS_mean.txt")
# Run names and TR by task. The 2025 release's concatenated runs match none of them.
_TASKS = {
    "rest": (re.compile(r"rfMRI_REST\d_(LR|RL)"), 0.72),
    "rest7t": (re.compile(r"rfMRI_REST\d_7T_(PA|AP)"), 1.0),
    "movie7t": (re.compile(r"tfMRI_MOVIE\d_7T_(PA|AP)"), 1.0),
}


class _RunDirectory(NamedTuple):
    subject: str
    path: Path

    @property
    def name(self) -> str:
        return self.path.name


def _find_task(run: str) -> str | None:
    """Return the task of an HCP run name, or None if the run is not supported."""
    return next((task for task, (pattern, _) in _TASKS.items() if pattern.fullmatch(run)), None)


def scan_hcp(data_directory: Path, settings: Settings) -> list[Source]:
    """List each subject's runs of the selected tasks, in one release."""
    return _list_sources(
        data_directory, list(_iter_run_directories(data_directory)), os.listdir, settings
    )


def list_simulated_runs(directory: Path, settings: Settings) -> list[Source]:
    """List the runs that the simulator writes, whether or not it has run yet."""
    simulation = settings.simulation
    if invalid := [run for run in simulation.runs if _find_task(run) is None]:
        raise UserError(f"`simulation.runs` cannot contain '{invalid[0]}'. Use HCP's run names.")
    runs = [
        _RunDirectory(subject, directory / subject / "MNINonLinear" / "Results" / run)
        for subject in simulation.subject_ids
        for run in dict.fromkeys(simulation.runs)
    ]
    return _list_sources(
        directory, runs, lambda path: [path.name + SUFFIXES["s1200"], MOVEMENT_FILE], settings
    )


def _list_sources(
    data_directory: Path,
    all_runs: list[_RunDirectory],
    list_files: Callable[[Path], list[str]],
    settings: Settings,
) -> list[Source]:
    runs = [run for run in all_runs if _find_task(run.name)]
    tasks = _select_tasks(settings, {_find_task(run.name) for run in runs})
    runs = filter_runs(runs, "tasks", tasks, lambda run: [str(_find_task(run.name))])
    runs = filter_runs(
        runs, "sessions", settings.sessions, lambda run: _list_session_names(run.name)
    )
    runs = filter_runs(
        runs, "runs", settings.runs, lambda run: [run.name, run.name.partition("_")[2]]
    )
    listings = [(run, set(list_files(run.path))) for run in runs]
    if not listings:
        run_names = sorted({run.name for run in all_runs})
        details = (
            f"Its runs are {format_truncated_list(run_names)}."
            if run_names
            else describe_directory(data_directory)
        )
        raise UserError(
            "no run was found. Expected subdirectories such as "
            f"100307/MNINonLinear/Results/rfMRI_REST1_LR. {details} Check `data_dir`.",
            data_directory,
        )
    present_suffixes = {name.removeprefix(run.name) for run, names in listings for name in names}
    suffix = _select_suffix(settings, present_suffixes, data_directory)
    # Many subjects lack a run, which is skipped. A subject who lacks all runs counts as lost.
    subjects_with_series = {run.subject for run, names in listings if run.name + suffix in names}
    return [
        Source(
            run.subject,
            run.name,
            atlas="",
            path=f"{run.path}/{run.name}{suffix}",
            denoised=True,
            filtered=False,
            usual_tr=_TASKS[str(_find_task(run.name))][1],
            confounds=next((f"{run.path}/{name}" for name in _MOTION_FILES if name in names), ""),
            session=_list_session_names(run.name)[1],
        )
        for run, names in listings
        if run.name + suffix in names or run.subject not in subjects_with_series
    ]


def _iter_run_directories(data_directory: Path) -> Iterator[_RunDirectory]:
    # The 2025 packages unpack one level deeper, as {subject}_Rest3TRecommended/{subject}.
    for depth in ("*", "*/*"):
        for results in data_directory.glob(f"{depth}/MNINonLinear/Results"):
            subject = results.parents[1].name
            yield from (_RunDirectory(subject, path) for path in results.iterdir() if path.is_dir())


def _select_tasks(settings: Settings, present: set[str | None]) -> list[str]:
    if settings.tasks or settings.runs or settings.simulated:
        return settings.tasks
    return [task for task in _TASKS if task in present][:1]


def _list_session_names(run: str) -> list[str]:
    """Return REST1 and 1 for rfMRI_REST1_LR."""
    session = run.split("_")[1]
    return [session, session[-1]]


def _select_suffix(settings: Settings, present_suffixes: set[str], data_directory: Path) -> str:
    requested = settings.hcp.suffix or SUFFIXES.get(settings.hcp.release)
    expected = [requested] if requested else list(SUFFIXES.values())
    matches = [suffix for suffix in expected if suffix in present_suffixes]
    if len(matches) > 1:
        raise UserError(
            "the directory contains both the S1200 and the 2025 release, which were cleaned "
            "differently and must not be mixed. Set `hcp: {release: s1200}` or "
            "`hcp: {release: 2025}`.",
            data_directory,
        )
    if not matches:
        alternatives = sorted(name for name in present_suffixes if name.endswith(".dtseries.nii"))
        raise UserError(
            f"no run has a file that ends in {' or '.join(expected)}. That is the denoised 2 mm "
            f"series of HCP's FIX-Denoised packages, so download those. Found: "
            f"{format_truncated_list(alternatives, 3) or 'no dtseries'}. If one of these is "
            "denoised too, name it "
            "in `hcp: {suffix: ...}`.",
            data_directory,
        )
    return matches[0]


LAYOUT = Layout(
    scan_hcp,
    participants=(
        ("participants.tsv", "participants.csv", "unrestricted*.csv", "HCP_YA_subjects*.csv"),
        ("RESTRICTED*.csv", "restricted*.csv"),
    ),
    has_families=True,
)
SIMULATED = replace(LAYOUT, scan=list_simulated_runs, has_families=False)
