"""The jobs of a study's experiments, and the fits of each job."""

import itertools
from dataclasses import replace

from boldlens.models import ALL_ATLASES, get_model_spec, is_searched
from boldlens.settings import FitSettings, Settings
from boldlens.study.experiments import get_experiment, is_fast_model, list_experiments
from boldlens.study.experiments.job import DataSummary, FitJob
from boldlens.training.fits import ALL_SUBJECTS, POOLED, Fit

_ALL_ATLAS_EXPERIMENTS = ("main", "whole", "learning_curve")


def list_fit_jobs(settings: Settings, fold_count: int, task_count: int) -> list[FitJob]:
    """List the jobs of all experiments of a study."""
    study_jobs = []
    for name in list_experiments(settings):
        definition = get_experiment(name)
        is_cross_validated = definition.is_cross_validated
        folds = tuple(range(1, fold_count + 1)) if is_cross_validated else (ALL_SUBJECTS,)
        folds = (*folds, ALL_SUBJECTS) if definition.feeds_stack else folds
        for model in definition.list_models(settings):
            spec = get_model_spec(model, settings.custom_models)
            atlases = list(settings.atlases)
            if spec.combines_atlases and len(atlases) > 1 and name in _ALL_ATLAS_EXPERIMENTS:
                atlases.append(ALL_ATLASES)
            if name == "average":
                atlases = [get_combined_atlas(settings)]
            if name == "tasks" and task_count * len(atlases) < 2:
                atlases = []
            batches = [(fold,) for fold in folds] if spec.is_network else [folds]
            study_jobs += [
                FitJob(name, atlas, model, batch) for atlas in atlases for batch in batches
            ]
    return study_jobs


def get_combined_atlas(settings: Settings) -> str:
    """Return the atlas name of a model that reads all of the study's atlases."""
    return ALL_ATLASES if len(settings.atlases) > 1 else settings.atlases[0]


def list_brain_jobs(jobs: list[FitJob], settings: Settings) -> list[FitJob]:
    """Select the jobs whose scores stand for the brain in the test of added value.

    That test needs a held-out score for every training subject, which a network does not have.
    """
    primary = settings.brain_models[0]
    if get_model_spec(primary, settings.custom_models).is_network:
        return [job for job in jobs if job.experiment == "average"]
    if primary == "stack":
        return list_source_jobs(jobs)
    main_jobs = [job for job in jobs if (job.experiment, job.model) == ("main", primary)]
    return [job for job in main_jobs if job.atlas == ALL_ATLASES] or main_jobs[:1]


def list_source_jobs(jobs: list[FitJob]) -> list[FitJob]:
    """Select the jobs that fit the stack's fMRI sources."""
    return [job for job in jobs if get_experiment(job.experiment).feeds_stack]


def list_job_fits(job: FitJob, settings: FitSettings, data_summary: DataSummary) -> list[Fit]:
    """List a job's fits. Those of one run are consecutive, so that it is copied to a GPU once."""
    definition = get_experiment(job.experiment)
    seeds = settings.get_repeat_seeds()
    if is_fast_model(job.model, settings, data_summary) and not settings.has_named_folds:
        seeds = settings.get_repeat_seeds(is_fast_model=True)[
            : max(definition.fast_repeat_count, len(seeds))
        ]
    runs = data_summary.run_names if settings.per_run and not definition.feeds_stack else [POOLED]
    fits: list[Fit] = []
    for run, seed, fold in itertools.product(runs, seeds, job.folds):
        fit = Fit(job.atlas, job.model, fold, seed, run)
        fits += definition.iter_variants(fit, settings, data_summary)
    return sorted(fits, key=lambda fit: fit.run) if definition.feeds_stack else fits


def find_search_job(job: FitJob, settings: FitSettings) -> FitJob | None:
    """Return the job whose search provides the hyperparameters of `job`, on the same folds."""
    if not is_searched(job.model, settings) or get_experiment(job.experiment).feeds_stack:
        return None
    if job.experiment in ("networks", "random_sets") and settings.search.each_region_set:
        return job
    is_cross_validated = get_experiment(job.experiment).is_cross_validated
    return replace(job, experiment="main" if is_cross_validated else "whole")
