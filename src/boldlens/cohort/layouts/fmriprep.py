"""fMRIPrep's CIFTI, volume or GIFTI series, which are neither denoised nor filtered."""

from dataclasses import replace
from pathlib import Path

from boldlens.cohort.layouts import bids
from boldlens.cohort.layouts.dense import is_dense_series, select_dense_series
from boldlens.cohort.layouts.layout import Layout
from boldlens.cohort.source import Source
from boldlens.settings import Settings


def scan_fmriprep(data_directory: Path, settings: Settings) -> list[Source]:
    """List each run's series in the selected space, with its table of confounds."""
    files = bids.list_functional_files(data_directory, settings)
    cleaning = settings.cleaning
    confound_tables = bids.CompanionIndex(
        files, "timeseries.tsv", "regressors.tsv", desc="confounds"
    )
    sources = []
    for file, source in select_dense_series(files, ("preproc", ""), settings, data_directory):
        confounds = confound_tables.find_path(file)
        if not confounds and (cleaning.confounds or cleaning.strategy):
            # The expected name goes into the reason for exclusion.
            name = "_".join((*file.acquisition, "desc-confounds_timeseries.tsv"))
            confounds = str(Path(file.path).with_name(name))
        needs_json = cleaning.strategy in ("compcor", "compcor+gsr")
        sidecar = str(Path(confounds).with_suffix(".json")) if needs_json else ""
        sources.append(replace(source, confounds=confounds, confounds_sidecar=sidecar))
    sources += bids.list_unread_runs(files, is_dense_series, sources, settings)
    return bids.select_runs(sources, settings)


LAYOUT = Layout(scan_fmriprep, bids.PARTICIPANTS)
