"""The model `stack`: one weighted sum of ridge's scores on every task, atlas and block of features.

Each source is cross-validated by itself first. A fold's weights are then fitted on the scores that
its training subjects got while their group was held out, so no test subject affects them.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from boldlens.cohort.features import align_block
from boldlens.cohort.outcome import Outcome
from boldlens.models import ALL_ATLASES, STACK_SPEC, TABLE_SPEC
from boldlens.models.stack import Stack, StackSettings
from boldlens.stats.jackknife import Jackknife
from boldlens.study.experiments.job import FitJob
from boldlens.study.fitting import JobResult, run_fits
from boldlens.training.calibration import Calibration, fit_class_calibration
from boldlens.training.connectivity_dataset import ConnectivityDataset, build_table_dataset
from boldlens.training.fits import ALL_SUBJECTS, POOLED, Fit
from boldlens.training.fitted_model import FittedModel
from boldlens.training.scoring import compute_subject_scores
from boldlens.training.solver import ClosedFormResult, Solver, tabulate_results
from boldlens.training.splits import CrossValidation
from boldlens.training.storage import FitScores

AVERAGE = "average"  # the source that pools all runs and atlases
_MAX_COMPARED_SOURCES = 20  # with more, each is compared only with the stack and the average
_OMITTED = "not fitted: too few subjects, or too few of one class, have it"

type FoldKey = tuple[int, int]  # a seed and a fold
type SourceScores = dict[str, dict[FoldKey, np.ndarray]]  # by source; the arrays of `FitScores`


@dataclass(frozen=True)
class StackResult:
    models: list[FittedModel]  # each stored fold's sources, followed by its stack
    predictions: pd.DataFrame
    shares: dict[str, float]  # of each source, averaged over the folds


class FoldIndex:
    """The labels and the test subjects of every fold, as arrays in the order of `subjects`."""

    def __init__(self, folds: pd.DataFrame) -> None:
        first_rows = folds.drop_duplicates("subject")
        self.subjects = pd.Index(first_rows["subject"])
        self.labels, self.groups = first_rows["label"].to_numpy(), first_rows["group"].to_numpy()
        table = folds.pivot(index="subject", columns="seed", values="fold").loc[self.subjects]
        self._folds = {seed: column.to_numpy() for seed, column in table.items()}

    def get_test_mask(self, key: FoldKey) -> np.ndarray:
        return self._folds[key[0]] == key[1]

    def list_keys(self) -> list[FoldKey]:
        return [(seed, int(k)) for seed, folds in self._folds.items() for k in np.unique(folds)]


def fit_feature_blocks(blocks: Mapping[str, pd.DataFrame], cv: CrossValidation) -> JobResult:
    """Fit ridge on each block, subjects x columns, in all folds. A fit's run is its block."""
    keys = FoldIndex(cv.folds).list_keys()
    keys += [(seed, ALL_SUBJECTS) for seed in cv.settings.get_repeat_seeds()]
    models = []
    scores: FitScores = {}
    for name, table in blocks.items():
        data = build_table_dataset(table)
        data = replace(data, examples=data.examples.assign(run=name))
        settings = {"columns": list(table.columns)}
        fits = [
            Fit("", TABLE_SPEC.name, fold, seed, name, settings=settings) for seed, fold in keys
        ]
        result = run_fits(Solver(TABLE_SPEC, data, cv), fits, "average")
        models += result.models
        scores |= result.scores
    return JobResult(models, pd.DataFrame(), pd.DataFrame(), scores)


def score_baseline_blocks(
    blocks: Mapping[str, pd.DataFrame], cv: CrossValidation, source_fits: JobResult
) -> FitScores:
    """Score each block as a baseline of added value, from which no confound is removed."""
    if not len(cv.removed_covariates.columns):
        return source_fits.scores
    confounds = cv.settings.confounds.model_copy(update={"remove": [], "harmonise": False})
    settings = cv.settings.model_copy(update={"confounds": confounds})
    return fit_feature_blocks(blocks, replace(cv, settings=settings, covariates=None)).scores


def name_source(atlas: str, run: str, has_several_atlases: bool) -> str:
    """Name the source of a fit on `atlas` and `run`. A block of features has no atlas."""
    if run == POOLED:
        return AVERAGE
    return f"{run} on {atlas}" if atlas and has_several_atlases else run


def collect_sources(
    jobs: Sequence[FitJob], job_scores: Sequence[FitScores], block_scores: FitScores
) -> SourceScores:
    """Group the scores of the fMRI sources' `jobs`, and those of the blocks, by source."""
    has_several_atlases = any(job.atlas == ALL_ATLASES for job in jobs)
    atlases = [*(job.atlas for job in jobs), ""]
    sources: SourceScores = {}
    for atlas, scores in zip(atlases, [*job_scores, block_scores], strict=True):
        for (run, seed, fold), values in scores.items():
            name = name_source(atlas, run, has_several_atlases)
            sources.setdefault(name, {})[seed, fold] = values
    return sources


def list_declared_sources(tasks: Mapping[str, str], blocks: Iterable[str]) -> list[str]:
    """List the tasks, if `tasks` maps the runs to several, and the `blocks`."""
    names = sorted(set(tasks.values()))
    return [*(names if len(names) > 1 else ()), *blocks]


def list_shared_keys(sources: SourceScores) -> list[FoldKey]:
    """List the folds that every source was fitted on."""
    return sorted(set.intersection(*(set(scores) for scores in sources.values())))


def combine_sources(
    sources: SourceScores, key: FoldKey, index: FoldIndex, outcome: Outcome
) -> tuple[Stack, np.ndarray]:
    """Fit one fold's stack. Return it with its scores of all subjects; NaN without any source."""
    scores = np.stack([source[key] for source in sources.values()], 1).astype(float)
    has_source = np.isfinite(scores[..., 0]).any(1)
    is_training = has_source & ~index.get_test_mask(key)
    stack = Stack(len(sources), StackSettings(sources=list(sources)), outcome)
    stack.fit_weights(scores[is_training], index.labels[is_training])
    return stack, np.where(has_source[:, None], stack.compute_scores(scores), np.nan)


def fit_stack(
    sources: SourceScores, source_models: Sequence[FittedModel], atlas: str, cv: CrossValidation
) -> StackResult:
    """Fit and calibrate the stack in every fold, and predict the test subjects.

    Subjects who have features but no usable run are excluded, as they are from every other model.
    """
    index, outcome = FoldIndex(cv.folds), cv.outcome
    models, results, shares, subject_ids = [], [], [], index.subjects.to_numpy()
    for key in list_shared_keys(sources):
        stack, scores = combine_sources(sources, key, index, outcome)
        is_included, is_test = np.isfinite(scores[:, 0]), index.get_test_mask(key)
        calibration = Calibration()
        if outcome.classes:
            is_training = is_included & ~is_test
            labels = index.labels[is_training]
            calibration = fit_class_calibration(
                scores[is_training], labels, labels, outcome, cv.settings.training
            )
        fit = Fit(atlas, STACK_SPEC.name, key[1], key[0])
        if fit.seed in cv.settings.get_repeat_seeds():
            models += [model for model in source_models if _get_key(model) == key]
            models.append(FittedModel(fit, STACK_SPEC, outcome, stack, len(sources), calibration))
        if fit.fold != ALL_SUBJECTS:
            codes = np.flatnonzero(is_included & is_test)
            columns = fit.get_key_columns()
            columns |= {"subject": subject_ids[codes], "label": index.labels[codes]}
            columns |= calibration.compute_columns(scores[codes], outcome)
            results.append(ClosedFormResult(None, columns, scores, codes))
            shares.append(stack.compute_shares())
    mean_shares = dict(zip(sources, np.mean(shares, 0).tolist(), strict=True))
    return StackResult(models, tabulate_results(results), mean_shares)


def predict_with_stack(
    stack: FittedModel,
    models: Sequence[FittedModel],
    datasets: Mapping[str, ConnectivityDataset],
    blocks: Mapping[str, pd.DataFrame],
    subjects: pd.DataFrame,
    covariates: pd.DataFrame,
) -> pd.DataFrame:
    """Apply one fold's `stack`, whose sources are among `models`, to new `subjects`.

    Parameters
    ----------
    datasets : mapping of atlas to ConnectivityDataset
        With runs named by task. A source whose atlas, task or block is absent counts as missing.
    """
    names = stack.model.settings.sources
    scores = np.full((len(subjects), len(names), stack.outcome.width), np.nan)
    for model in models:
        fit = model.fit
        if model.spec.name == STACK_SPEC.name or _get_key(model) != _get_key(stack):
            continue
        if fit.atlas in datasets:
            data = datasets[fit.atlas].select_run(fit.run)
        elif not fit.atlas and fit.run in blocks:
            data = build_table_dataset(align_block(blocks[fit.run], model.model.settings.columns))
        else:
            continue
        column = names.index(name_source(fit.atlas, fit.run, stack.fit.atlas == ALL_ATLASES))
        source_scores = compute_subject_scores(model, data, subjects, covariates)
        scores[:, column] = source_scores.reindex(subjects["subject"])
    combined = pd.DataFrame(stack.model.compute_scores(scores), subjects["subject"].to_numpy())
    has_source = np.isfinite(scores[..., 0]).any(1)
    return stack.calibration.predict_from_scores(combined[has_source], covariates, stack.outcome)


def tabulate_test_scores(
    scores: Mapping[FoldKey, np.ndarray], index: FoldIndex, outcome: Outcome
) -> pd.DataFrame:
    """Build a table of predictions from each fold's uncalibrated `scores` of its test subjects."""
    rows, values, thresholds = [], [], []
    targets = outcome.encode_targets(index.labels)
    for key, fold_scores in scores.items():
        is_scored, is_test = np.isfinite(fold_scores[:, 0]), index.get_test_mask(key)
        rows.append(np.flatnonzero(is_scored & is_test))
        values.append(fold_scores[rows[-1]].astype(float))
        thresholds.append(targets[is_scored & ~is_test].mean(0))
    counts, all_rows = list(map(len, rows)), np.concatenate(rows)
    seeds, folds = np.repeat(list(scores), counts, 0).T
    columns = outcome.build_prediction_columns(
        outcome.apply_inverse_link(np.concatenate(values)), np.repeat(thresholds, counts, 0)
    )
    keys = {"run": POOLED, "protocol": "default", "seed": seeds, "fold": folds}
    subjects = {"subject": index.subjects[all_rows], "label": index.labels[all_rows]}
    return pd.DataFrame(keys | subjects | columns)


def tabulate_sources(
    sources: SourceScores,
    stack: StackResult,
    index: FoldIndex,
    jackknife: Jackknife,
    declared_names: Sequence[str] = (),
) -> dict[str, pd.DataFrame]:
    """Build the tables sources, and source_differences with each pair on its shared subjects.

    Each of the tasks and blocks in `declared_names` that was not fitted gets a row with a note.
    """
    outcome, keys = jackknife.outcome, list_shared_keys(sources)
    predictions = {
        name: tabulate_test_scores({key: scores[key] for key in keys}, index, outcome)
        for name, scores in sources.items()
    }
    rows = []
    for name, table in predictions.items():
        estimate = jackknife.estimate_metrics(table)
        score = estimate.values[0], *jackknife.compute_interval(estimate)[:, 0]
        rows.append((name, outcome.metric, *score, stack.shares[name], table["subject"].nunique()))

    predictions = {STACK_SPEC.name: stack.predictions} | predictions
    differences = [
        (first, second, outcome.metric, *jackknife.compare(predictions[first], predictions[second]))
        for first, second in itertools.combinations(predictions, 2)
        if len(sources) <= _MAX_COMPARED_SOURCES or {first, second} & {STACK_SPEC.name, AVERAGE}
    ]
    limits = ["ci_low", "ci_high"]
    fitted = pd.DataFrame(
        rows, columns=["source", "metric", "value", *limits, "weight", "subjects"]
    )
    omitted = [
        {"source": name, "metric": outcome.metric, "weight": 0.0, "subjects": 0, "note": _OMITTED}
        for name in declared_names
        if not any(source == name or source.startswith(f"{name} on ") for source in sources)
    ]
    return {
        "sources": pd.concat([fitted.assign(note=""), pd.DataFrame(omitted)], ignore_index=True),
        "source_differences": pd.DataFrame(
            differences, columns=["source", "versus", "metric", "difference", *limits, "subjects"]
        ),
    }


def _get_key(model: FittedModel) -> FoldKey:
    return model.fit.seed, model.fit.fold
