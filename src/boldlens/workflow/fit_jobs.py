"""Code shared by the scripts of `tune`, `train` and `fit_linear`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from boldlens.atlases.atlas import load_atlas
from boldlens.explain.rankings import load_rankings
from boldlens.io.files import read_json
from boldlens.io.tables import write_table
from boldlens.study import fitting
from boldlens.study.experiments.job import DataSummary, FitJob
from boldlens.training.connectivity_dataset import ConnectivityDataset
from boldlens.training.progress import Progress
from boldlens.training.solver import Solver
from boldlens.training.storage import save_fitted_models, save_scores
from boldlens.workflow.job import create_progress_reporter
from boldlens.workflow.loading import ModelJob, load_cross_validation
lazy from boldlens.training.checkpoints import Checkpoints


@contextmanager
def open_fitter(
    snakemake: Any, is_search: bool = False
) -> Iterator[tuple[FitJob, Any, DataSummary]]:
    """Yield a job of fits, its fitter on a claimed device, and the facts of its data."""
    wildcards, inputs = snakemake.wildcards, snakemake.input
    model = ModelJob(snakemake)
    settings = model.settings
    job = FitJob(
        wildcards.experiment, wildcards.atlas, wildcards.model, tuple(snakemake.params.folds)
    )
    data = model.load_data()
    if isinstance(data, ConnectivityDataset) and snakemake.params.tasks:
        data = data.name_runs_by_task(snakemake.params.tasks)
    atlas = load_atlas(inputs.atlas[0]) if inputs.atlas else None
    tr = read_json(inputs.series[-1])["tr"] if inputs.series else 0
    facts = fitting.summarize_data(data, atlas, tr)
    fit_count = len(fitting.list_job_fits(job, settings, facts))
    if is_search:
        fit_count *= settings.search.fit_count
    progress = Progress(fit_count, create_progress_reporter(snakemake))
    with model.claim_device() as device:
        directory = model.get_checkpoint_directory(device)
        interval_seconds = settings.training.checkpoint_seconds
        checkpoints = Checkpoints(directory, interval_seconds) if device else None
        cv = load_cross_validation(snakemake)
        fitter = fitting.create_fitter(
            model.spec, data, cv, device, snakemake.threads, progress, checkpoints
        )
        yield job, fitter, facts
    shutil.rmtree(model.get_checkpoint_directory(), ignore_errors=True)


def run_fit_job(snakemake: Any) -> None:
    """Fit a job's models, and write them with their predictions."""
    inputs, outputs = snakemake.input, snakemake.output
    searches = read_json(inputs.searches[0]) if inputs.searches else None
    rankings = load_rankings(inputs.rankings[0]) if inputs.rankings else None
    with open_fitter(snakemake) as (job, fitter, facts):
        fitted = fitting.fit_models(job, fitter, facts, searches, rankings)
        write_table(outputs.predictions, fitted.predictions)
        write_table(outputs.null, fitted.null)
        save_fitted_models(outputs.models, fitted.models)
        if isinstance(fitter, Solver):
            save_scores(outputs.scores, fitted.scores)
