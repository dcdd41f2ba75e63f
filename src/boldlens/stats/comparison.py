"""The FXP-Net paper's tests of model and atlas: two-way ANOVA, a mixed model, and Tukey's HSD.

Their units share subjects, so their p-values are too small. They are computed as in the paper;
`compute_paired_differences` is the valid comparison of models.
"""

import itertools
import re
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
lazy from scipy import stats
lazy from statsmodels.formula.api import mixedlm, ols
lazy from statsmodels.stats.anova import anova_lm

from boldlens.models import ALL_ATLASES, DERIVED_MODELS

_LENIENT_NOTE = (
    "too lenient: it treats {} as independent, but they share subjects, and it ignores that other "
    "subjects would score differently. Only differences.tsv tests whether a model is better"
)
_UNIT_SCORES = "the scores of folds or runs"
_UNIT_DIFFERENCES = "the differences within folds or runs"  # so its p-value is the smallest


class _UntestableDesignError(Exception):
    """The design cannot be fitted. The message is the reason."""


def average_by_unit(folds: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Average `metrics` per atlas, model and unit, over the repeats that all models share.

    The units are runs, or folds if there is one run. `folds` has a row per fit, from `by_fold`.
    """
    folds = folds[(folds["protocol"] == "default") & ~folds["model"].isin(list(DERIVED_MODELS))]
    is_shared_repeat = folds["seed"] <= folds.groupby("model")["seed"].max().min()
    folds = folds[is_shared_repeat & (folds["atlas"] != ALL_ATLASES)]
    unit = "run" if folds["run"].nunique() > 1 else "fold"
    by_unit = folds.groupby(["atlas", "model", unit], sort=False, as_index=False)
    return by_unit[list(metrics)].mean().rename(columns={unit: "unit"}).assign(unit_kind=unit)


def run_anova(unit_scores: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Test model, atlas and their interaction by a two-way ANOVA with type II sums of squares.

    Parameters
    ----------
    unit_scores : DataFrame with the columns atlas, model, unit and `metrics`

    Returns
    -------
    DataFrame
        A row per metric and term. For an untestable metric, one row with the reason in `note`.
    """

    def test_terms(data: pd.DataFrame) -> list[tuple]:
        table = anova_lm(ols(_build_formula(data), data).fit(), typ=2)
        residual_df = table["df"].iloc[-1]
        return [
            (term, row["df"], residual_df, row["F"], row["PR(>F)"])
            for term, row in table[:-1].iterrows()
        ]

    columns = ["term", "df", "df_residual", "F", "p"]
    return _test_metrics(unit_scores, metrics, test_terms, columns, _UNIT_SCORES)


def fit_mixed_model(unit_scores: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Fit a linear mixed model of model, atlas and their interaction, with an intercept per unit.

    The reference levels are the alphabetically first model and atlas. The parameters and the rows
    are as for `anova`.
    """

    def test_terms(data: pd.DataFrame) -> list[tuple]:
        # The optimiser's tolerances are too coarse for unscaled fractions.
        scale = data["value"].std()
        data = data.assign(value=data["value"] / scale)
        try:
            with warnings.catch_warnings(action="ignore"):  # a zero variance is valid here
                fit = mixedlm(_build_formula(data), data, groups=data["unit"]).fit(method="powell")
                errors = fit.bse_fe * scale
                p_values = fit.pvalues
        except np.linalg.LinAlgError:
            raise _UntestableDesignError("too few units to fit the mixed model") from None
        rows = [
            (re.sub(r"\[T\.(.*?)\]", r"=\1", term), value * scale, errors[term], p_values[term])
            for term, value in fit.fe_params.items()
        ]
        return [*rows, ("variance between units", fit.cov_re.iloc[0, 0] * scale**2, None, None)]

    columns = ["term", "estimate", "standard_error", "p"]
    return _test_metrics(unit_scores, metrics, test_terms, columns, _UNIT_DIFFERENCES)


def run_tukey_hsd(unit_scores: pd.DataFrame, alpha: float, metrics: Sequence[str]) -> pd.DataFrame:
    """Compare each pair of models, and of atlases, by Tukey's honest significant difference.

    Parameters
    ----------
    unit_scores : DataFrame with the columns atlas, model, unit and `metrics`

    Returns
    -------
    DataFrame
        A row per metric and pair: `level` minus `versus`, with its 1 - `alpha` interval.
    """

    def test_pairs(data: pd.DataFrame) -> list[tuple]:
        rows = []
        for factor in _list_factors(data):
            levels = dict(list(data.groupby(factor)["value"]))
            result = stats.tukey_hsd(*levels.values())
            interval = result.confidence_interval(1 - alpha)
            matrices = (result.statistic, interval.low, interval.high, result.pvalue)
            for (i, first), (j, second) in itertools.combinations(enumerate(levels), 2):
                rows.append((factor, second, first, *(matrix[j, i] for matrix in matrices)))
        return rows

    columns = ["factor", "level", "versus", "difference", "ci_low", "ci_high", "p_adjusted"]
    return _test_metrics(unit_scores, metrics, test_pairs, columns, _UNIT_SCORES)


def _test_metrics(
    unit_scores: pd.DataFrame,
    metrics: Sequence[str],
    run_test: Callable[[pd.DataFrame], list[tuple]],
    columns: list[str],
    assumed_independent: str,
) -> pd.DataFrame:
    note = _LENIENT_NOTE.format(assumed_independent)
    rows: list[tuple] = []
    for metric in metrics:
        data = unit_scores[["atlas", "model", "unit"]].assign(value=unit_scores[metric]).dropna()
        try:
            _require_testable_design(data)
            rows += [(metric, *row, note) for row in run_test(data)]
        except _UntestableDesignError as reason:
            rows.append((metric, *[None] * len(columns), f"not tested: {reason}"))
    return pd.DataFrame(rows, columns=["metric", *columns, "note"])


def _require_testable_design(data: pd.DataFrame) -> None:
    cells = data.groupby(["atlas", "model"])["value"]
    if not _list_factors(data):
        raise _UntestableDesignError("there is one model on one atlas, so nothing to compare")
    if cells.size().min() < 2:
        raise _UntestableDesignError("each model and atlas needs at least two runs or folds")
    if cells.std().max() < 1e-9:
        raise _UntestableDesignError("the scores do not vary between runs or folds")


def _list_factors(data: pd.DataFrame) -> list[str]:
    return [factor for factor in ("model", "atlas") if data[factor].nunique() > 1]


def _build_formula(data: pd.DataFrame) -> str:
    return "value ~ " + " * ".join(_list_factors(data))
