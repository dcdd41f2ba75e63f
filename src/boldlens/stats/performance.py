"""Tables of out-of-fold performance."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from boldlens.cohort.outcome import Outcome
from boldlens.io.tables import add_label_columns
from boldlens.models import ALL_ATLASES
from boldlens.stats import metrics
from boldlens.stats.demographics import parse_numeric_cells
from boldlens.stats.jackknife import TOO_FEW_NOTE, Estimate, Jackknife

ANALYSIS_COLUMNS = ["atlas", "model", "run", "protocol"]
INTERVAL_COLUMNS = ["metric", "value", "ci_low", "ci_high", "subjects", "note"]
_MODEL = ["atlas", "model"]
_MIN_SUBJECTS_PER_BIN = 20


def build_performance_table(
    predictions: pd.DataFrame, jackknife: Jackknife, keys: Sequence[str] = ANALYSIS_COLUMNS
) -> pd.DataFrame:
    """Estimate every metric, with its confidence interval, for each combination of `keys`.

    Returns
    -------
    DataFrame
        A row per combination and metric. `fold_mean` and `fold_sd` are the mean and SD over the
        fits, which the papers report.
    """
    tables = []
    for key, subset in predictions.groupby(list(keys), sort=False, dropna=False):
        fold_scores = score_folds(subset, jackknife.outcome, ["run", "seed", "fold"])
        fold_scores = fold_scores[list(jackknife.outcome.metrics)]
        columns = dict(zip(keys, key, strict=True))
        table = tabulate_estimate(jackknife.estimate_metrics(subset), subset, jackknife, columns)
        table.insert(len(keys) + 4, "fold_mean", fold_scores.mean().to_numpy())
        table.insert(len(keys) + 5, "fold_sd", fold_scores.std().to_numpy())
        table.insert(len(keys) + 7, "repeats", subset["seed"].nunique())
        tables.append(table)
    if not tables:
        return pd.DataFrame(columns=[*keys, *INTERVAL_COLUMNS])
    return pd.concat(tables, ignore_index=True)


def score_folds(
    predictions: pd.DataFrame,
    outcome: Outcome,
    keys: Sequence[str] = (*ANALYSIS_COLUMNS, "seed", "fold"),
) -> pd.DataFrame:
    """Score each fit, which `keys` identify. Return a row per fit and a column per metric."""
    fits = predictions.groupby(list(keys), sort=False).ngroup().to_numpy()
    labels, predicted = predictions["label"].to_numpy(), predictions["predicted"].to_numpy()
    values = predictions[outcome.columns].to_numpy(float)
    terms = metrics.compute_terms(
        metrics.PredictionArrays(labels, values, predicted, fits, fits), outcome
    )
    row_sums, pair_sums = (pd.DataFrame(part).groupby(fits).sum().to_numpy() for part in terms)
    scores = metrics.compute_metrics_from_sums(row_sums, pair_sums, outcome)
    table = predictions[list(keys)].drop_duplicates(ignore_index=True)
    return table.join(pd.DataFrame(scores, columns=list(outcome.metrics)))


def compute_paired_differences(predictions: pd.DataFrame, jackknife: Jackknife) -> pd.DataFrame:
    """Subtract one model's primary metric from another's, on the subjects that they share.

    Pairs are within an atlas. A model of all atlases is compared with the models of each.

    Returns
    -------
    DataFrame
        A row per pair: `model` minus `versus`, with its paired jackknife interval.
    """
    tables = dict(iter(select_default_protocol(predictions).groupby(_MODEL, sort=False)))
    subjects = {key: frozenset(table["subject"]) for key, table in tables.items()}
    estimates: dict[tuple, Estimate] = {}
    rows = []
    for first, second in itertools.combinations(tables, 2):
        (model_atlas, model), (versus_atlas, versus) = first, second
        if len({model_atlas, versus_atlas} - {ALL_ATLASES}) > 1:
            continue
        shared = subjects[first] & subjects[second]
        for key in (first, second):
            if (key, shared) not in estimates:
                table = tables[key][tables[key]["subject"].isin(shared)]
                estimates[key, shared] = jackknife.estimate_metrics(table)
        difference, low, high = jackknife.compute_difference(
            estimates[first, shared], estimates[second, shared]
        )[:, 0]
        repeat_count = min(tables[key]["seed"].nunique() for key in (first, second))
        atlas = versus_atlas if model_atlas == ALL_ATLASES else model_atlas
        rows.append(
            (atlas, model, versus, difference, low, high, repeat_count, model_atlas, versus_atlas)
        )
    columns = [*_MODEL, "versus", f"{jackknife.outcome.metric}_difference", "ci_low", "ci_high"]
    return pd.DataFrame(rows, columns=[*columns, "repeats", "model_atlas", "versus_atlas"])


def estimate_optimism(predictions: pd.DataFrame, jackknife: Jackknife) -> pd.DataFrame:
    """Subtract each metric under the default protocol from that under the published protocol."""
    rows = []
    for key, table in predictions.groupby(_MODEL, sort=False):
        published_rows = table[table["protocol"] == "published"]
        if published_rows.empty:
            continue
        published = jackknife.estimate_metrics(published_rows)
        unbiased = jackknife.estimate_metrics(select_default_protocol(table))
        differences = jackknife.compute_difference(published, unbiased)
        columns = jackknife.outcome.metrics, unbiased.values, published.values, *differences
        rows += [(*key, *row) for row in zip(*columns, strict=True)]
    names = [*_MODEL, "metric", "default", "published", "optimism", "ci_low", "ci_high"]
    return pd.DataFrame(rows, columns=names)


def score_strata(
    predictions: pd.DataFrame, strata: pd.Series, jackknife: Jackknife
) -> pd.DataFrame:
    """Score each model within each stratum of the subjects, such as a site.

    Parameters
    ----------
    strata : Series indexed by subject
        Each subject's stratum, or "" for none. The name of the series is that of the output column.

    Returns
    -------
    DataFrame
        A row per stratum, atlas, model and metric. A stratum with one class has no AUROC.
    """
    predictions = select_default_protocol(predictions)
    row_strata = predictions["subject"].map(strata[strata != ""]).to_numpy()
    tables = []
    for stratum, subset in predictions.groupby(row_strata):
        fraction = subset["subject"].nunique() / len(jackknife.groups)
        for (atlas, model), table in subset.groupby(_MODEL, sort=False):
            columns = {"atlas": atlas, "model": model, strata.name: stratum}
            estimate = jackknife.estimate_metrics(table, fraction)
            tables.append(tabulate_estimate(estimate, table, jackknife, columns))
    if not tables:
        return pd.DataFrame(columns=[*_MODEL, strata.name, *INTERVAL_COLUMNS])
    return pd.concat(tables)


def score_subgroups(
    predictions: pd.DataFrame, subjects: pd.DataFrame, jackknife: Jackknife
) -> pd.DataFrame:
    """Score each sex and age group. Numeric ages are split into tertiles; age bands are kept."""
    subjects = subjects.set_index("subject")
    age_groups = subjects["age"]
    years = parse_numeric_cells(age_groups)
    if years.nunique() > 3:
        by_tertile = years.groupby(pd.qcut(years, 3, duplicates="drop"), observed=True)
        low = by_tertile.transform("min").dropna().map("{:.3g}".format)
        high = by_tertile.transform("max").dropna().map("{:.3g}".format)
        age_groups = low + " to " + high
    tables = []
    for variable, strata in {"sex": subjects["sex"], "age": age_groups}.items():
        table = score_strata(predictions, strata.rename("subgroup"), jackknife)
        leading_digits = table["subgroup"].astype(str).str.extract(r"^([\d.]+)")[0]
        lower_bounds = pd.to_numeric(leading_digits, "coerce").to_numpy()
        table = table.iloc[np.argsort(lower_bounds, kind="stable")]
        tables.append(
            add_label_columns(table, by=variable)[[*_MODEL, "by", "subgroup", *INTERVAL_COLUMNS]]
        )
    return pd.concat(tables, ignore_index=True)


def score_training_fractions(predictions: pd.DataFrame, jackknife: Jackknife) -> pd.DataFrame:
    """Score the models that were trained on each fraction of the training subjects.

    Parameters
    ----------
    predictions : DataFrame
        The column share holds the fraction, and must include 1. trained_on is the subject count.

    Returns
    -------
    DataFrame
        A row per atlas, model and fraction. `gain` is the score at 1 minus that at the fraction.
    """
    metric = jackknife.outcome.metric
    rows = []
    for key, table in predictions.groupby(_MODEL, sort=False):
        by_fraction = table.groupby("share")
        estimates = {
            fraction: jackknife.estimate_metrics(subset) for fraction, subset in by_fraction
        }
        sizes = by_fraction["trained_on"].mean().round().astype(int)
        for fraction, estimate in estimates.items():
            limits = jackknife.compute_interval(estimate)[:, 0]
            gain = jackknife.compute_difference(estimates[1], estimate)[:, 0]
            rows.append(
                (*key, fraction, sizes[fraction], metric, estimate.values[0], *limits, *gain)
            )
    columns = [*_MODEL, "share", "training_subjects", *INTERVAL_COLUMNS[:4]]
    return pd.DataFrame(rows, columns=[*columns, "gain", "gain_low", "gain_high"])


def tabulate_calibration(
    predictions: pd.DataFrame, outcome: Outcome, max_bin_count: int = 10
) -> pd.DataFrame:
    """Compare predicted and observed means, in quantile bins of at least 20 subjects.

    Returns
    -------
    DataFrame
        A row per atlas, model and bin. With more than two classes, each class is binned separately.
        For classes, `brier` is the Brier score over all bins.
    """
    predicted, observed = (
        ("probability", "share_positive") if outcome.classes else ("predicted", "observed")
    )
    tables = []
    for (atlas, model), subset in select_default_protocol(predictions).groupby(_MODEL, sort=False):
        subject_count = subset["subject"].nunique()
        repeat_count = len(subset) / subject_count
        bin_count = max(1, min(max_bin_count, subject_count // _MIN_SUBJECTS_PER_BIN))
        targets = outcome.encode_targets(subset["label"].to_numpy())
        for index, column in enumerate(outcome.columns):
            pairs = pd.DataFrame(
                {predicted: subset[column].to_numpy(), observed: targets[:, index]}
            )
            ranks = pairs[predicted].rank(method="first") - 1
            by_bin = pairs.groupby(ranks * bin_count // len(subset))
            bin_sizes = (by_bin.size() / repeat_count).round().astype(int)
            table = by_bin.mean().assign(subjects=bin_sizes)
            if outcome.classes:
                table["brier"] = np.square(pairs[predicted] - pairs[observed]).mean()
                table["class"] = outcome.classes[index - outcome.width]
            tables.append(add_label_columns(table, atlas=atlas, model=model))
    if not tables:
        return pd.DataFrame(columns=[*_MODEL, predicted, observed, "subjects"])
    return pd.concat(tables)


def select_default_protocol(predictions: pd.DataFrame) -> pd.DataFrame:
    """Select the predictions of the default protocol."""
    return predictions[predictions["protocol"] == "default"]


def tabulate_estimate(
    estimate: Estimate, predictions: pd.DataFrame, jackknife: Jackknife, keys: Mapping
) -> pd.DataFrame:
    """Tabulate the `estimate` of `predictions`: a row per metric, with `keys` as constants."""
    note = "" if estimate.has_interval else TOO_FEW_NOTE
    low, high = jackknife.compute_interval(estimate)
    subject_count = predictions["subject"].nunique()
    columns = jackknife.outcome.metrics, estimate.values, low, high, subject_count, note
    return pd.DataFrame({**keys, **dict(zip(INTERVAL_COLUMNS, columns, strict=True))})
