"""One outcome's fits within one process, for the Python interface and for lists of outcomes.

The workflow runs the same steps as separate rules.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.covariates import select_removed_covariates
from boldlens.cohort.features import Blocks, select_predictors
from boldlens.cohort.records import Cohort
from boldlens.errors import ErrorCollector
from boldlens.io.progress import Execution
from boldlens.models import ALL_ATLASES, ModelSpec, get_model_spec, is_searched
from boldlens.series.store import CleanedSeries, Timing, is_run_selected
from boldlens.settings import Settings
from boldlens.stats.jackknife import Jackknife
from boldlens.study import exclusions, fitting, scoring, stacking, validation
from boldlens.study.experiments import plan
from boldlens.study.experiments.job import DataSummary, FitJob
from boldlens.study.subjects import group_subjects
from boldlens.training.connectivity_dataset import (
    ConnectivityDataset,
    build_model_input,
    concatenate_atlas_features,
)
from boldlens.training.dataset import Dataset
from boldlens.training.fitted_model import FittedModel
from boldlens.training.progress import Progress
from boldlens.training.splits import CrossValidation


@dataclass(frozen=True, eq=False)
class PreparedData:
    """A study's cleaned data, which no outcome affects. Outcomes share its kernels.

    Attributes
    ----------
    screened : mapping of atlas to its table of runs and their timing
    pairs : DataFrame
        The runs that are of one person, or copies of one scan.
    measure_connectivity : callable
        Maps an atlas's name and a measure to the connectivity of all usable runs.
    series : mapping of an atlas's name to CleanedSeries
        Only neural networks need it.
    """

    screened: dict[Atlas, tuple[pd.DataFrame, Timing]]
    pairs: pd.DataFrame
    features: Blocks
    measure_connectivity: Callable[[str, str], ConnectivityDataset]
    series: dict[str, CleanedSeries] = field(default_factory=dict)
    execution: Execution = field(default_factory=Execution)
    datasets: dict[tuple, ConnectivityDataset] = field(default_factory=dict)  # a cache


class Analysis:
    """Validates one outcome's cohort on construction, and runs each job when it is first needed."""

    def __init__(self, cohort: Cohort, data: PreparedData, settings: Settings) -> None:
        self.cohort, self.data, self.settings = cohort, data, settings
        self.outcome = cohort.outcome
        self.atlases = {atlas.name: atlas for atlas in data.screened}
        self.grouped = group_subjects(cohort, data.pairs, settings)
        self.validated = validation.validate_runs(
            cohort, self.grouped, data.screened, settings, ErrorCollector()
        )
        assert self.validated.folds is not None
        self.folds = self.validated.folds
        self.used_runs = exclusions.select_used_runs(self.validated.runs)
        self.jackknife = Jackknife(self.grouped.subjects, self.outcome, settings.statistics.alpha)
        self._results: dict[FitJob, fitting.JobResult] = {}

    @cached_property
    def jobs(self) -> list[FitJob]:
        """The jobs of all experiments. Unlike in the workflow, a network's folds are one job."""
        folds: dict[FitJob, tuple[int, ...]] = {}
        fold_count = int(self.folds["fold"].max())
        for job in plan.list_fit_jobs(self.settings, fold_count, self.cohort.task_count):
            key = replace(job, folds=())
            folds[key] = folds.get(key, ()) + job.folds
        return [replace(job, folds=numbers) for job, numbers in folds.items()]

    def list_jobs(self, *experiments: str) -> list[FitJob]:
        return [job for job in self.jobs if job.experiment in experiments]

    def get_spec(self, model: str) -> ModelSpec:
        return get_model_spec(model, self.settings.custom_models)

    def build_cv(self, atlas: str) -> CrossValidation:
        """Build the folds with the covariates that fits on `atlas` remove."""
        covariates = self.validated.covariates[self._list_atlases(atlas)[0]]
        removed = select_removed_covariates(covariates, self.settings.confounds)
        return CrossValidation(self.outcome, self.folds, self.settings, removed)

    def get_connectivity(
        self, atlas: str, measure: str, by_task: bool = False, is_shared: bool = False
    ) -> ConnectivityDataset:
        """Return the connectivity of the used runs, on one atlas or on `ALL_ATLASES`.

        If `is_shared`, it also has the subjects of other outcomes, and so their kernel.
        """
        masks, parts = [], []
        for name in self._list_atlases(atlas):
            parts.append(self.data.measure_connectivity(name, measure))
            examples = parts[-1].examples
            is_used = is_run_selected(examples, self.used_runs[self.used_runs["atlas"] == name])
            is_foreign = ~examples["subject"].isin(self.grouped.subjects["subject"]).to_numpy()
            masks.append(is_used | (is_foreign & is_shared))
        key = atlas, measure, by_task, np.concatenate(masks).tobytes()
        if key not in self.data.datasets:
            parts = [part.select_examples(mask) for part, mask in zip(parts, masks, strict=True)]
            data = parts[0] if len(parts) == 1 else concatenate_atlas_features(parts)
            self.data.datasets[key] = data.name_runs_by_task(self.cohort.tasks) if by_task else data
        return self.data.datasets[key]

    def get_input(self, job: FitJob, is_shared: bool = False) -> Dataset | ConnectivityDataset:
        """Return the data that `job` fits its model to."""
        spec = self.get_spec(job.model)
        if not spec.is_network:
            by_task = job.experiment == "tasks"
            return self.get_connectivity(job.atlas, spec.input_kind, by_task, is_shared)
        timing = self.validated.atlases[self.atlases[job.atlas]]
        series = replace(self.data.series[job.atlas], timing=timing)
        series = series.subset_runs(self.used_runs[self.used_runs["atlas"] == job.atlas])
        return build_model_input(spec, series, self.data.execution.thread_count)

    def run_job(self, job: FitJob) -> fitting.JobResult:
        if job in self._results:
            return self._results[job]
        data, cv = self.get_input(job, is_shared=True), self.build_cv(job.atlas)
        spec = self.get_spec(job.model)
        device = fitting.select_model_device(spec, self.settings)
        fitter = fitting.create_fitter(spec, data, cv, device, self.data.execution.thread_count)
        summary = fitting.summarize_data(data)
        if isinstance(data, ConnectivityDataset):
            examples = data.examples[data.examples["subject"].isin(self.folds["subject"])]
            summary = DataSummary.from_runs(None, summary.region_count, examples, 0)
        fits, searches = plan.list_job_fits(job, self.settings, summary), None
        if is_searched(job.model, self.settings) and plan.find_search_job(job, self.settings):
            searches = fitting.run_searches(fitter, fits)
        with self.data.execution.track_progress(f"Fitting {job.model}") as report:
            fitter.progress = Progress(len(fits), report)
            self._results[job] = fitting.fit_models(job, fitter, summary, searches)
        return self._results[job]

    @cached_property
    def blocks(self) -> Blocks:
        return select_predictors(self.data.features, self.settings.label, self.used_runs["subject"])

    @cached_property
    def feature_fits(self) -> fitting.JobResult:
        return stacking.fit_feature_blocks(self.blocks, self.build_cv(ALL_ATLASES))

    @cached_property
    def sources(self) -> stacking.SourceScores:
        jobs = plan.list_source_jobs(self.jobs)
        scores = [self.run_job(job).scores for job in jobs]
        return stacking.collect_sources(jobs, scores, self.feature_fits.scores)

    @cached_property
    def stack(self) -> stacking.StackResult:
        results = [*map(self.run_job, plan.list_source_jobs(self.jobs)), self.feature_fits]
        models = [*result.models for result in results]
        atlas = plan.get_combined_atlas(self.settings)
        return stacking.fit_stack(self.sources, models, atlas, self.build_cv(atlas))

    def list_stored_models(self) -> dict[tuple[str, str], list[FittedModel]]:
        """List the fits that `predict` applies, by atlas and model."""
        models: dict[tuple[str, str], list[FittedModel]] = {}
        for job in self.list_jobs("main", "whole"):
            models.setdefault((job.atlas, job.model), []).extend(self.run_job(job).models)
        if "stack" in self.settings.models:
            models[plan.get_combined_atlas(self.settings), "stack"] = self.stack.models
        return models

    def score_models(self) -> scoring.ScoringResult:
        """Fit every model, and build the tables of scores."""
        results = list(map(self.run_job, self.list_jobs("main")))
        predictions = [result.predictions for result in results]
        source_tables = {}
        if "stack" in self.settings.models:
            predictions.append(self.stack.predictions)
            index = stacking.FoldIndex(self.folds)
            names = stacking.list_declared_sources(self.cohort.tasks, self.settings.features)
            source_tables = stacking.tabulate_sources(
                self.sources, self.stack, index, self.jackknife, names
            )
        brain_jobs = plan.list_brain_jobs(self.jobs, self.settings)
        brain_scores = [self.run_job(job).scores for job in brain_jobs]
        cv = self.build_cv(ALL_ATLASES)
        baselines = stacking.score_baseline_blocks(self.blocks, cv, self.feature_fits)
        scores = scoring.score_models(
            pd.concat(predictions),
            pd.concat([result.null for result in results]),
            self.folds,
            self.grouped.subjects,
            self.validated.covariates,
            scoring.AddedValueSources.from_jobs(brain_jobs, brain_scores, baselines),
            self.outcome,
            self.settings,
        )
        return replace(scores, tables=scores.tables | source_tables)

    def _list_atlases(self, atlas: str) -> list[str]:
        return list(self.atlases) if atlas == ALL_ATLASES else [atlas]
