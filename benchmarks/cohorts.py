"""The real cohorts, as arrays for the Python interface."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import get_data_directory, run_command
from boldlens.api import arrays
from boldlens.api.subjects import create_position_ids
from boldlens.atlases.build import build_atlas
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.cohort.discovery import find_sources
from boldlens.cohort.layouts import abide
from boldlens.errors import UnusableRunError
from boldlens.io import PROJECT_ROOT
from boldlens.series.recording import read_recording
from boldlens.series.screen import choose_window
from boldlens.series.store import CleanedSeries
from boldlens.settings import load_settings

# Two are copies of other subjects' scans, and the third's copy has the other diagnosis.
_DUPLICATES = ["50286", "50578", "50602"]
NO_CLEANING = {"cleaning": {"detrend": False, "band": None}}


@dataclass(frozen=True)
class Cohort:
    """`subjects` has one row per element of `series`, with at least the column tr."""

    series: list[Any]
    subjects: pd.DataFrame

    def __len__(self) -> int:
        return len(self.series)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of `cross_validate` that describe the acquisition."""
        return {"tr": self.subjects["tr"].to_numpy(), "quality": {"max_motion": None}}

    def select_subjects(self, mask: Any) -> Cohort:
        indices = np.flatnonzero(mask)
        return Cohort([self.series[index] for index in indices], self.subjects.iloc[indices])

    def with_series(self, series: list[np.ndarray]) -> Cohort:
        return replace(self, series=series)

    def build_series_store(self, filtered: bool = False) -> CleanedSeries:
        """Clean the series with the default settings, which resample them to a common TR."""
        settings = arrays.build_array_settings("ridge", {"quality": {"max_motion": None}})
        cleaned = arrays.clean_arrays(
            arrays.parse_subject_runs(self.series),
            self.arguments["tr"],
            arrays.build_confound_table(None, create_position_ids(len(self))),
            settings,
            filtered=filtered,
        )
        arrays.require_usable_runs(cleaned.runs)
        timing = choose_window(cleaned.series.timing, cleaned.runs, settings.windows)
        return replace(cleaned.series, timing=timing)

    def clean_series(self) -> Cohort:
        store = self.build_series_store()
        return Cohort([run.values for run in store], self.subjects.assign(tr=store.timing.tr))


def unpack_cohorts(*names: str) -> Path:
    """Unpack the default cohorts or those in `names` once, and return their directory."""
    script = get_data_directory() / "unpack"
    directory = PROJECT_ROOT / "results" / "-".join(["cohorts", *names])
    if not directory.exists():
        run_command(sys.executable, script, directory.with_suffix(".partial"), *names)
        directory.with_suffix(".partial").rename(directory)
    return directory


def build_abide_settings(**overrides: Any) -> dict[str, Any]:
    """Build the settings of a study of autism in ABIDE I."""
    return {
        "study": "b",
        "layout": "abide",
        "label": "DX_GROUP",
        "positive": "autism",
        "data_dir": str(unpack_cohorts() / "abide"),
        "atlas_dir": str(get_data_directory() / "atlases"),
    } | overrides


def load_abide(atlas_name: str = "cc200") -> Cohort:
    """Load ABIDE I, without its duplicates and the scans in which most regions are dead.

    The columns of `subjects` are site, age, motion, iq, tr, autism and sex.
    """
    settings = load_settings(build_abide_settings(atlases=atlas_name))
    atlas = build_atlas(get_atlas_definition(atlas_name, settings))
    series, repetition_times = {}, []
    for source in find_sources(settings):
        if not source.is_usable_for_atlas(atlas_name) or source.subject in _DUPLICATES:
            continue
        try:
            run = read_recording(source, atlas, settings, None)
        except UnusableRunError:
            continue
        if run.dead.mean() < 0.5:
            series[source.subject] = run.values.astype(np.float32)
            repetition_times.append(run.tr)
    table = pd.read_csv(unpack_cohorts() / "abide" / abide.PHENOTYPES_FILE, na_values=[-9999])
    table = table.set_index(table["SUB_ID"].astype(str)).loc[list(series)]
    names = {"SITE_ID": "site", "AGE_AT_SCAN": "age", "func_mean_fd": "motion", "FIQ": "iq"}
    subjects = table[list(names)].rename(columns=names).assign(tr=repetition_times)
    subjects = subjects.assign(autism=2 - table["DX_GROUP"], sex=table["SEX"] - 1)
    return Cohort(list(series.values()), subjects)


def load_pixar() -> Cohort:
    """Load the correlation matrices and ages of the Pixar cohort (Richardson et al. 2018)."""
    directory = get_data_directory() / "pixar"
    archive = np.load(directory / "basc64_edges.npz")
    matrices = np.zeros((len(archive["edges"]), 64, 64))
    matrices[:, *np.tril_indices(64, -1)] = archive["edges"]
    table = pd.read_csv(directory / "participants.tsv", sep="\t", index_col=0)
    subjects = pd.DataFrame({"age": table.loc[archive["participant_id"], "Age"], "tr": 2.0})
    return Cohort(list(matrices + matrices.mT + np.eye(64)), subjects)


def load_hcp7t(run: str) -> Cohort:
    """Load one run of the HCP 7T cohort on Shen-268. A subject without it has the series None."""
    directory = unpack_cohorts("hcp7t") / "hcp7t"
    subjects = pd.read_csv(directory / "participants.csv", index_col="Subject").assign(tr=1.0)
    paths = [directory / f"{subject}_{run}.npy" for subject in subjects.index]
    return Cohort([np.load(path) if path.exists() else None for path in paths], subjects)


def center_within_sites(values: pd.Series, sites: pd.Series) -> pd.Series:
    return values - values.groupby(sites).transform("mean")
