"""Run a job's fits: connectivity models with the solver, and networks with the engine."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.atlases.region_sets import WHOLE_BRAIN
from boldlens.explain.rankings import Ranking
from boldlens.models import ModelSpec
from boldlens.settings import FitSettings
from boldlens.stats.chance import PermutationScheme
from boldlens.stats.permutation import compute_permuted_scores
from boldlens.study.experiments import get_experiment, is_permuted, selection
from boldlens.study.experiments.job import DataSummary, FitJob
from boldlens.study.experiments.plan import find_search_job, list_job_fits
from boldlens.training.connectivity_dataset import ConnectivityDataset
from boldlens.training.dataset import Dataset
from boldlens.training.fits import POOLED, Fit
from boldlens.training.fitted_model import FittedModel
from boldlens.training.progress import Progress
from boldlens.training.solver import ClosedFormResult, Solver, tabulate_results
from boldlens.training.splits import CrossValidation
from boldlens.training.storage import FitScores
from boldlens.training.trials import Trial, apply_trial_settings, build_refit, select_best_trial
lazy from boldlens.training.checkpoints import Checkpoints
lazy from boldlens.training.device import Device
lazy from boldlens.training.engine import Engine
lazy from boldlens.training.hardware import select_device
lazy from boldlens.training.search import search_hyperparameters as search_settings

_MIN_GROUPS_PER_CLASS = 3  # in a subsample of the training subjects
_MAX_PARALLEL_BYTES, _MAX_PARALLEL_EXAMPLES = 1e9, 4000  # with more, fits run sequentially


@dataclass(frozen=True)
class JobResult:
    """The results of a job's fits."""

    models: list[FittedModel]
    predictions: pd.DataFrame
    null: pd.DataFrame  # the primary metric with each permutation of the labels
    scores: FitScores  # of a closed-form model, if a stack may read them


def summarize_data(
    data: Dataset | ConnectivityDataset, atlas: Atlas | None = None, tr: float = 0
) -> DataSummary:
    """Summarise a model's data, for planning its fits."""
    if isinstance(data, ConnectivityDataset):
        return DataSummary.from_runs(atlas, data.features.region_count, data.examples, tr)
    return DataSummary.from_runs(atlas, data.region_count, data.runs, tr)


def select_model_device(model: ModelSpec, settings: FitSettings) -> Device | None:
    """Select the device of a network. Return None for other models, without importing torch."""
    return select_device(settings.device, settings.training) if model.is_network else None


def create_fitter(
    model: ModelSpec,
    data: Dataset | ConnectivityDataset,
    cv: CrossValidation,
    device: Device | None = None,
    threads: int = 1,
    progress: Progress | None = None,
    checkpoints: Checkpoints | None = None,
) -> Engine | Solver:
    """Create the solver or engine that runs the fits of `model`. A network requires `device`."""
    if isinstance(data, ConnectivityDataset):
        x = data.features.x
        is_large = x.nbytes > _MAX_PARALLEL_BYTES or len(x) > _MAX_PARALLEL_EXAMPLES
        return Solver(model, data, cv, 1 if is_large else threads, progress)
    assert device
    return Engine(model, data, cv, device, checkpoints, progress)


def run_searches(runner: Engine | Solver, fits: Sequence[Fit]) -> list[dict[str, Any]]:
    """Search the hyperparameters of each of `fits` within its training subjects.

    Returns
    -------
    list of dict
        Each fit's columns and trials, JSON-serialisable.
    """
    settings = runner.cv.settings
    return [
        {
            "fit": fit.get_key_columns(),
            "trials": list(map(asdict, search_settings(runner, fit, settings.search))),
        }
        for fit in fits
    ]


def fit_models(
    job: FitJob,
    runner: Engine | Solver,
    data_summary: DataSummary,
    searches: Sequence[dict[str, Any]] | None = None,
    rankings: Sequence[Ranking] | None = None,
) -> JobResult:
    """Run a job's fits, and predict the subjects that each holds out.

    Parameters
    ----------
    searches : sequence of dict, optional
        What `run_searches` returned for the job's `find_search_job`.
    rankings : sequence of Ranking, optional
        An explainer's rankings, if the job's experiment selects regions.
    """
    settings = runner.cv.settings
    fits = list_job_fits(job, settings, data_summary)
    if searches is not None:
        fits = apply_best_hyperparameters(fits, searches, find_search_job(job, settings) == job)
    if rankings is not None:
        fits = selection.assign_top_regions(fits, rankings)
    permutes_labels = job.experiment == "main" and is_permuted(
        job.model, runner.cv.outcome, settings
    )
    return run_fits(runner, fits, job.experiment, permutes_labels)


def run_fits(
    runner: Engine | Solver,
    fits: Sequence[Fit],
    experiment_name: str,
    permutes_labels: bool = False,
) -> JobResult:
    """Run `fits`, and predict their held-out subjects.

    With `permutes_labels`, every fit of a closed-form model is repeated on permuted labels. Of a
    fast model's ten repeats, only the first retains its models.
    """
    cv = runner.cv
    settings = cv.settings
    experiment = get_experiment(experiment_name)
    fits = _drop_small_subsamples(fits, cv)
    if isinstance(runner, Solver) and experiment.feeds_stack:
        fits = _drop_rare_runs(fits, runner.data.examples, cv)

    def keep_model(fit: Fit) -> bool:
        return experiment.stores_models and fit.seed in settings.get_repeat_seeds()

    null = pd.DataFrame(columns=["atlas", "model", "value"])
    if not isinstance(runner, Solver):
        results = runner.run(fits, keep_model)
        tables = [result.predictions for result in results] or [pd.DataFrame(columns=["subject"])]
        models = [result.trained for result in results if result.trained]
        return JobResult(models, pd.concat(tables, ignore_index=True), null, {})

    labels = None
    if permutes_labels:
        subjects = cv.subjects[cv.subjects.index.isin(runner.data.examples["subject"])]
        scheme = PermutationScheme(
            settings.statistics.permutations, settings.seed, settings.has_named_folds
        )
        labels = scheme.permute_labels(subjects)
    solutions = runner.run(fits, keep_model, labels)
    if labels is not None and (repeats := _group_permuted_solutions(fits, solutions)):
        label_rows, label_values = labels.index.get_indexer(cv.subjects.index), labels.to_numpy()
        arrays = (_stack_folds(folds, label_rows, label_values) for folds in repeats)
        values = compute_permuted_scores(arrays, cv.outcome)[1:]
        null = pd.DataFrame({"atlas": fits[0].atlas, "model": fits[0].model, "value": values})
    scores = {
        (fit.run, fit.seed, fit.fold): solution.scores
        for fit, solution in zip(fits, solutions, strict=True)
        if experiment.feeds_stack or experiment_name == "main"
    }
    table = tabulate_results(solutions) if solutions else pd.DataFrame(columns=["subject"])
    return JobResult([s.trained for s in solutions if s.trained], table, null, scores)


def _group_permuted_solutions(
    fits: Sequence[Fit], solutions: Sequence[ClosedFormResult]
) -> list[list[ClosedFormResult]]:
    """Group the folds that were refitted on permuted labels by run and seed."""
    repeats: dict[tuple[str, int], list[ClosedFormResult]] = {}
    for fit, solution in zip(fits, solutions, strict=True):
        if solution.permuted_scores is not None:
            repeats.setdefault((fit.run, fit.seed), []).append(solution)
    return list(repeats.values())


def _stack_folds(
    folds: Sequence[ClosedFormResult], label_rows: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one repeat's permuted labels, its scores for each, and each subject's fold."""
    codes = np.concatenate([fold.subject_codes for fold in folds])
    scores = np.concatenate([np.asarray(fold.permuted_scores) for fold in folds])
    fold_numbers = np.repeat(range(len(folds)), [len(fold.subject_codes) for fold in folds])
    return labels[label_rows[codes]], scores, fold_numbers


def _drop_small_subsamples(fits: Sequence[Fit], cv: CrossValidation) -> list[Fit]:
    """Drop a subsample of the training subjects from every fold if it is too small in any."""
    small_parts = {
        fit.part
        for fit in fits
        if fit.part != (0, 1) and not _has_enough_groups(cv.get_training_subjects(fit), cv)
    }
    return [fit for fit in fits if fit.part not in small_parts]


def _drop_rare_runs(fits: Sequence[Fit], examples: pd.DataFrame, cv: CrossValidation) -> list[Fit]:
    """Drop a run from every fold if too few training subjects of any fold have it."""
    rare_runs = set()
    for run in {fit.run for fit in fits}:
        subjects = examples["subject"][(examples["run"] == run) | (run == POOLED)]
        if cv.subjects.index.isin(subjects).mean() < 0.9:
            for training in (cv.get_training_subjects(fit) for fit in fits if fit.run == run):
                if not _has_enough_groups(training[training["subject"].isin(subjects)], cv):
                    rare_runs.add(run)
    return [fit for fit in fits if fit.run not in rare_runs]


def _has_enough_groups(subjects: pd.DataFrame, cv: CrossValidation) -> bool:
    classes = subjects["label"] if cv.outcome.classes else np.zeros(len(subjects))
    group_counts = subjects.groupby(classes)["group"].nunique()
    has_all_classes = len(group_counts) == cv.outcome.output_count
    return has_all_classes and group_counts.min() >= _MIN_GROUPS_PER_CLASS


def apply_best_hyperparameters(
    fits: Sequence[Fit], searches: Sequence[dict[str, Any]], searched_same_fits: bool
) -> list[Fit]:
    """Apply to each fit the best hyperparameters of the search of its run, seed and fold.

    Parameters
    ----------
    searches : sequence of dict
        What `run_searches` returned.
    searched_same_fits : bool
        Whether the searches were run on these same fits. Otherwise they are another experiment's
        searches on the whole brain.
    """

    def get_search_key(columns: dict) -> tuple:
        region_set = columns.get("region_set", WHOLE_BRAIN) if searched_same_fits else WHOLE_BRAIN
        return columns["run"], columns["seed"], columns["fold"], region_set

    best_trials = {
        get_search_key(search["fit"]): select_best_trial(_load_trials(search))
        for search in searches
    }
    apply_trial = build_refit if searched_same_fits else apply_trial_settings
    return [apply_trial(fit, best_trials[get_search_key(fit.get_key_columns())]) for fit in fits]


def build_trial_table(searches: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Tabulate the results of `run_searches`, with a row per trial."""
    rows = []
    for search in searches:
        trials = _load_trials(search)
        for number, trial in enumerate(trials, 1):
            columns = {
                "trial": number,
                "validation_loss": trial.curve[-1],
                "epochs_run": len(trial.curve),
                "pruned": trial.pruned,
                "best": trial is select_best_trial(trials),
            }
            rows.append({**search["fit"], **columns, **trial.settings})
    return pd.DataFrame(rows)


def _load_trials(search: dict[str, Any]) -> list[Trial]:
    return [Trial(**fields) for fields in search["trials"]]
