"""The confound checks: adjusted scores, and each confound verdict.

`test_confounding` decides a single verdict.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from boldlens.cohort.covariates import (
    build_quadratic_design,
    build_rank_design,
    compute_orthonormal_basis,
    list_varying_confounds,
    regress_out_basis,
    select_confound_columns,
)
from boldlens.stats import metrics
from boldlens.stats.confound_verdict import (
    INSEPARABLE,
    ConfoundTest,
    ConfoundVerdict,
    test_confounding,
)
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.performance import select_default_protocol

_INSEPARABLE_SCORE = 0.99  # a baseline score from which the outcome has no variance left to test
_COMPLETE_CASE_P = 0.01  # below this p with the outcome, subjects who lack a confound are excluded
_MAX_UNADJUSTED_VARIANCE = 0.1  # of the outcome, that a confound's missing values may hide
_TEST_COLUMNS = list(ConfoundTest.__dataclass_fields__)


def check_confounds(
    predictions: pd.DataFrame,
    baseline: pd.DataFrame,
    covariates: Mapping[str, pd.DataFrame],
    jackknife: Jackknife,
    within_folds: bool = False,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Compute each model's confound verdict, for all confounds jointly and for each one.

    A single confound is tested in the subjects who have a value for it. Jointly, the confounds are
    ruled out as the sole cause only if each one is.

    Parameters
    ----------
    baseline : DataFrame
        The out-of-fold predictions from the confounds alone, with a column atlas.
    covariates : mapping of atlas to DataFrame of shape (subjects, covariates)
    within_folds : bool
        Whether the folds are sites or user-defined, and so differ in outcome.

    Returns
    -------
    confounds : DataFrame
        A row per atlas and model.
    confound_checks : DataFrame
        A row per atlas, model and confound, in order of association with the outcome.
    """
    outcome = jackknife.outcome
    metric = outcome.metric
    baselines = {
        atlas: jackknife.estimate_metrics(table) for atlas, table in baseline.groupby("atlas")
    }
    mean_covariates = pd.concat([*covariates.values()] or [pd.DataFrame()]).groupby(level=0).mean()
    joint_rows: list[dict[str, Any]] = []
    single_rows: list[dict[str, Any]] = []
    brain_models = select_default_protocol(predictions).query("model != 'confounds'")
    for (atlas, model), table in brain_models.groupby(["atlas", "model"], sort=False):
        labels = table.groupby("subject")["label"].first()
        confounds = covariates.get(atlas, mean_covariates).reindex(labels.index)
        if not list_varying_confounds(confounds):
            continue
        targets = outcome.encode_targets(labels.to_numpy())
        checker = _ConfoundChecker(table, labels, jackknife, within_folds)
        rows: list[dict[str, Any]] = []
        for name in list_varying_confounds(confounds):
            columns = select_confound_columns(confounds, [name])
            has_value = columns.notna().all(axis=1).to_numpy()
            variance, p = _test_association(targets[has_value], columns[has_value])
            test = checker.test_confounds(columns[has_value])
            is_undetermined = test.verdict == ConfoundVerdict.UNDETERMINED and not test.ruled_out
            if is_undetermined and test != INSEPARABLE and not has_value.all():
                test = replace(test, reason=f"it is known for only {has_value.sum():,} subjects")
            row = {"atlas": atlas, "model": model, "confound": name, "subjects": has_value.sum()}
            row |= {"variance_explained": variance, "p": p, "related": p < jackknife.alpha}
            row |= checker.score_residuals(columns[has_value]) | asdict(test)
            rows.append(row | {"explains": test.verdict == ConfoundVerdict.EXPLAINED})
        rows.sort(key=lambda row: (row["p"], -row["variance_explained"]))
        single_rows += rows

        confounds = confounds[find_complete_cases(confounds, targets)]
        baseline_score = baseline_limit = np.nan
        if estimate := baselines.get(atlas) or next(iter(baselines.values()), None):
            baseline_score = estimate.values[0]
            baseline_limit = jackknife.compute_interval(estimate)[0, 0]
        is_baseline_perfect = (
            baseline_score >= _INSEPARABLE_SCORE and baseline_limit > outcome.chance
        )
        test = INSEPARABLE if is_baseline_perfect else checker.test_confounds(confounds)
        has_inseparable_confound = any(row["reason"] == INSEPARABLE.reason for row in rows)
        is_inseparable = test == INSEPARABLE or has_inseparable_confound
        test = _combine_tests(INSEPARABLE if is_inseparable else test, rows, jackknife.alpha)
        tested_predictions = table[table["subject"].isin(confounds.index)]
        row = {"atlas": atlas, "model": model, "subjects": len(confounds)}
        row["confounds"] = ", ".join(single["confound"] for single in rows)
        row[metric] = metrics.compute_metrics(tested_predictions, outcome)[0]
        row[f"{metric}_confounds"] = baseline_score
        row["confounds_predict"] = is_inseparable or baseline_limit > outcome.chance
        row["confounds_explain"] = is_inseparable or test.verdict == ConfoundVerdict.EXPLAINED
        joint_rows.append(row | checker.score_residuals(confounds) | asdict(test))

    adjusted_columns = [f"{metric}_adjusted", "ci_low", "ci_high"]
    joint_columns = ["atlas", "model", "confounds", "subjects", metric, f"{metric}_confounds"]
    joint_columns += ["confounds_predict", *adjusted_columns, "confounds_explain", *_TEST_COLUMNS]
    single_columns = ["atlas", "model", "confound", "variance_explained", "p", "related"]
    single_columns += [*adjusted_columns, "explains", "subjects", *_TEST_COLUMNS]
    return (
        pd.DataFrame(joint_rows, columns=joint_columns),
        pd.DataFrame(single_rows, columns=single_columns),
    )


def find_complete_cases(covariates: pd.DataFrame, targets: np.ndarray) -> np.ndarray:
    """Flag the subjects who have a value for every confound that may be related to the outcome.

    In the other subjects, that confound cannot be adjusted for. A confound is required if it is
    related to the outcome, or has too few values to exclude that, unless requiring it would leave
    no contrast to test.

    Parameters
    ----------
    covariates : DataFrame of shape (subjects, covariates)
    targets : ndarray of shape (subjects, scores)
        The outcome as `Outcome.encode_targets` codes it.

    Returns
    -------
    boolean ndarray of shape (subjects,)
    """
    mask = np.ones(len(covariates), bool)
    for name in list_varying_confounds(covariates):
        columns = select_confound_columns(covariates, [name])
        has_value = columns.notna().all(axis=1).to_numpy()
        if has_value.all() or len(np.unique(targets[mask & has_value], axis=0)) < 2:
            continue
        variance, p = _test_association(targets[has_value], columns[has_value])
        variance_by_chance = columns.shape[1] / has_value.sum()
        correlation = np.sqrt(max(variance - variance_by_chance, 0))
        max_correlation = correlation + 2 / np.sqrt(has_value.sum())  # plus two standard errors
        hidden_variance = max_correlation**2 * (1 - has_value.mean())
        if p < _COMPLETE_CASE_P or hidden_variance > _MAX_UNADJUSTED_VARIANCE:
            mask &= has_value
    return mask


class _ConfoundChecker:
    """One model's out-of-fold predictions, prepared for tests against any set of confounds."""

    def __init__(
        self, predictions: pd.DataFrame, labels: pd.Series, jackknife: Jackknife, within_folds: bool
    ) -> None:
        self._jackknife = jackknife
        self._labels = labels
        outcome = jackknife.outcome
        arrays = metrics.PredictionArrays.from_table(predictions, outcome)
        block_sizes = np.bincount(arrays.blocks)[arrays.blocks]
        scores = {}
        for column, values in zip(outcome.columns, arrays.values.T, strict=True):
            if outcome.classes:
                values = metrics.rank_within(values, arrays.blocks) / block_sizes
            scores[column] = metrics.center_within(values, arrays.blocks)
        self._predictions = predictions.assign(**scores)
        by_subject = self._predictions.groupby("subject")
        self._scores = by_subject[outcome.columns].mean()
        has_fold_intercepts = within_folds and arrays.blocks is not arrays.repeats
        self._folds = by_subject["fold"].first() * has_fold_intercepts  # otherwise all are 0

    def test_confounds(self, confounds: pd.DataFrame) -> ConfoundTest:
        jackknife = self._jackknife
        subjects = confounds.index
        intercepts = pd.get_dummies(self._folds[subjects], dtype=float).to_numpy()
        return test_confounding(
            self._scores.loc[subjects].to_numpy(),
            jackknife.outcome.encode_targets(self._labels[subjects].to_numpy()),
            compute_orthonormal_basis(intercepts),
            compute_orthonormal_basis(np.hstack([intercepts, build_rank_design(confounds)])),
            pd.factorize(jackknife.groups[subjects])[0],
            jackknife.variance_inflation,
            jackknife.alpha,
        )

    def score_residuals(self, confounds: pd.DataFrame) -> dict[str, float]:
        """Regress `confounds` out of the predictions, and of a continuous label, and score them."""
        outcome = self._jackknife.outcome
        design = build_rank_design(confounds)
        table = self._predictions[self._predictions["subject"].isin(confounds.index)]
        indices = confounds.index.get_indexer(table["subject"])
        span = compute_orthonormal_basis(design)
        columns = outcome.columns if outcome.classes else ["predicted", "label"]
        values = table[columns].to_numpy(float, copy=True)
        for rows in table.groupby(["seed", "run"]).indices.values():
            is_complete = len(rows) == len(confounds)
            repeat_span = (
                span[indices[rows]]
                if is_complete
                else compute_orthonormal_basis(design[indices[rows]])
            )
            values[rows] = regress_out_basis(values[rows], repeat_span)
        if outcome.classes:  # without rounding, floating-point noise would break exact ties
            values = values.round(10)
        table = table.assign(**dict(zip(columns, values.T, strict=True)))
        estimate = self._jackknife.estimate_metrics(table)
        low, high = self._jackknife.compute_interval(estimate)[:, 0]
        return {f"{outcome.metric}_adjusted": estimate.values[0], "ci_low": low, "ci_high": high}


def _combine_tests(
    joint: ConfoundTest, singles: list[dict[str, Any]], alpha: float
) -> ConfoundTest:
    """Reconcile the joint test with those of single confounds, which may have fewer subjects."""
    not_ruled_out = [row for row in singles if not row["ruled_out"]]
    if joint == INSEPARABLE or joint.verdict == ConfoundVerdict.EXPLAINED or not not_ruled_out:
        return joint
    is_explained = any(
        row["explains"] and row["p_confounded"] <= alpha / len(singles) for row in singles
    )
    if is_explained:
        return replace(joint, verdict=ConfoundVerdict.EXPLAINED, ruled_out=False, reason="")
    reason = joint.reason
    if joint.ruled_out:
        reason = not_ruled_out[0]["reason"] or "the tests disagree"
    return replace(joint, verdict=ConfoundVerdict.UNDETERMINED, ruled_out=False, reason=reason)


def _test_association(targets: np.ndarray, covariates: pd.DataFrame) -> tuple[float, float]:
    """Return the fraction of the outcome's variance that `covariates` explain, and its F-test."""
    span = compute_orthonormal_basis(build_quadratic_design(covariates))
    total_squares = np.square(targets - targets.mean(0)).sum()
    width = max(targets.shape[1] - 1, 1)
    model_df = width * (span.shape[1] - 1)
    residual_df = width * (len(targets) - span.shape[1])
    if min(model_df, residual_df) < 1 or not total_squares:
        return 0, 1
    unexplained = np.square(regress_out_basis(targets, span)).sum() / total_squares
    f = max(1 - unexplained, 0) / model_df / max(unexplained / residual_df, 1e-300)
    return 1 - unexplained, fdtrc(model_df, residual_df, f)
