"""Added value: whether covariates and the brain together predict better than the covariates alone.

The covariates and the brain are sources of a stack, whose weights no test subject affects.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from boldlens.cohort.covariates import build_missingness_indicators, list_varying_confounds
from boldlens.cohort.outcome import Outcome
from boldlens.models.table_ridge import TableRidge, TableSettings, create_table_features
from boldlens.models.training_sample import TrainingSample
from boldlens.stats.jackknife import Jackknife
from boldlens.study.stacking import (
    FoldIndex,
    FoldKey,
    SourceScores,
    combine_sources,
    list_shared_keys,
    tabulate_test_scores,
)

CONFOUNDS, ALL_BASELINES = "confounds", "all"
ADDED_VALUE_COLUMNS = [
    *("baseline", "model", "metric", "baseline_value", "brain_value", "combined_value"),
    *("difference", "ci_low", "ci_high", "subjects", "adds_value"),
]


def cross_validate_confounds(
    covariates: pd.DataFrame, index: FoldIndex, outcome: Outcome
) -> dict[FoldKey, np.ndarray]:
    """Predict the outcome from `covariates` alone, by `TableRidge`, in every fold.

    Whether a confound is missing is a predictor too. Without confounds, predictions are constant.

    Returns
    -------
    dict
        One source of `SourceScores`. A subject who is not in `covariates` has NaN.
    """
    is_included = index.subjects.isin(covariates.index)
    table = covariates.reindex(index.subjects)
    values = [np.zeros((len(table), 1)), table.to_numpy(float), build_missingness_indicators(table)]
    features = create_table_features(np.hstack(values))
    scores = {}
    for key in index.list_keys():
        rows = np.flatnonzero(is_included & ~index.get_test_mask(key))
        model = TableRidge(features.region_count, TableSettings(), outcome)
        model.fit_embedding(features, rows)
        embedded = model.embed_features(features)
        sample = TrainingSample.with_intercept(
            embedded, rows, index.labels[rows], index.groups[rows]
        )
        held_out_scores = model.fit(sample)
        scores[key] = model.compute_scores(embedded.x - embedded.x[rows].mean(0))
        scores[key][rows] = held_out_scores
        scores[key][~is_included] = np.nan
    return scores


def list_baselines(
    covariates: pd.DataFrame, confound_scores: dict[FoldKey, np.ndarray], blocks: SourceScores
) -> dict[str, SourceScores]:
    """List the known confounds, each block of features, and all of them together."""
    sources = {CONFOUNDS: confound_scores} if list_varying_confounds(covariates) else {}
    sources |= blocks
    baselines = {name: {name: scores} for name, scores in sources.items()}
    return baselines | ({ALL_BASELINES: sources} if len(sources) > 1 else {})


def tabulate_added_value(
    brain: SourceScores,
    brain_model: str,
    baselines: Mapping[str, SourceScores],
    index: FoldIndex,
    jackknife: Jackknife,
) -> pd.DataFrame:
    """Score each baseline, the brain and both, on the subjects who have both.

    `adds_value` is true if the paired interval of the gain over the baseline lies above 0.
    """
    outcome, rows = jackknife.outcome, []

    def predict_test_subjects(sources: SourceScores, keys: list[FoldKey]) -> pd.DataFrame:
        if len(sources) == 1:
            (source,) = sources.values()
            scores = {key: source[key] for key in keys}
        else:
            scores = {key: combine_sources(sources, key, index, outcome)[1] for key in keys}
        return tabulate_test_scores(scores, index, outcome)

    for name, baseline in baselines.items():
        both = baseline | {f"brain: {source}": scores for source, scores in brain.items()}
        keys = list_shared_keys(both)
        tables = [predict_test_subjects(sources, keys) for sources in (baseline, brain, both)]
        subjects = set(tables[0]["subject"]) & set(tables[1]["subject"])
        estimates = [jackknife.estimate_metrics(t[t["subject"].isin(subjects)]) for t in tables]
        difference, low, high = jackknife.compute_difference(estimates[2], estimates[0])[:, 0]
        values = [estimate.values[0] for estimate in estimates]
        gain = difference, low, high, len(subjects), low > 0
        rows.append((name, brain_model, outcome.metric, *values, *gain))
    return pd.DataFrame(rows, columns=ADDED_VALUE_COLUMNS)
