"""The test against chance: a one-sided permutation test of the score that the tables report."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from boldlens.cohort.outcome import Outcome, create_outcome
from boldlens.models import ALL_ATLASES
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.performance import INTERVAL_COLUMNS, select_default_protocol, tabulate_estimate
from boldlens.stats.permutation import (
    compute_p_value,
    compute_permuted_scores,
    permute_labels,
    widen_null,
)

_MODEL = ["atlas", "model"]
_MAX_PERMUTED_LABELS = 2_000_000  # subjects x permutations per batch


@dataclass(frozen=True)
class PermutationScheme:
    """The number and seed of label permutations.

    With `within_folds`, labels are permuted within each fold. This is for folds that are sites or
    user-defined.
    """

    count: int
    seed: int
    within_folds: bool = False

    def permute_labels(self, subjects: pd.DataFrame) -> pd.DataFrame:
        """Permute the labels of `subjects`, a table with the columns label, group and fold."""
        strata = subjects["fold"] if self.within_folds else None
        return permute_labels(subjects, self.count, self.seed, strata)


def test_against_chance(
    predictions: pd.DataFrame,
    refitted_nulls: Mapping[tuple[str, str], np.ndarray],
    primary_model: str,
    jackknife: Jackknife,
    scheme: PermutationScheme,
) -> pd.DataFrame:
    """Test whether each model on each atlas scores above chance.

    The primary analysis is prespecified, so its p-value is not adjusted. The others
    are adjusted by Holm's procedure over all analyses of brain data. The model
    `confounds` has no brain data, and belongs to no family of tests.

    Parameters
    ----------
    refitted_nulls : mapping of (atlas, model) to ndarray of shape (permutations,)
        Scores of the whole cross-validation, refitted on permuted labels. A model without them
        is tested with its predictions held fixed.

    Returns
    -------
    DataFrame
        The table chance, with a row per atlas and model.
    """
    outcome = jackknife.outcome
    rows = []
    for key, table in select_default_protocol(predictions).groupby(_MODEL, sort=False):
        estimate = jackknife.estimate_metrics(table)
        is_refitted = key in refitted_nulls
        null = refitted_nulls[key] if is_refitted else simulate_null(table, jackknife, scheme)
        limits = jackknife.compute_interval(estimate)[:, 0]
        p_values = _compute_p_values(estimate.values[0], null)
        is_exact = is_refitted or not jackknife.cross_validated_fraction
        test = "permutation" if is_exact else "approximate permutation"
        rows.append((*key, estimate.values[0], *limits, *p_values, test))
    columns = [*_MODEL, outcome.metric, "ci_low", "ci_high", "p", "tail_p", "test"]
    result = pd.DataFrame(rows, columns=columns)

    has_brain_data = result["model"] != "confounds"
    adjusted = adjust_by_holm(result.pop("tail_p")[has_brain_data]).reindex(result.index)
    adjusted = np.fmax(adjusted, result["p"]).astype(float)
    candidates = result[result["model"] == primary_model]
    primary = candidates.sort_values("atlas", key=lambda atlas: atlas != ALL_ATLASES, kind="stable")
    adjusted = adjusted.mask(result.index.isin(primary.index[:1]), result["p"])
    is_above = (adjusted <= jackknife.alpha) & (result[outcome.metric] > outcome.chance)
    result.insert(5, "above_chance", is_above)
    result.insert(7, "p_adjusted", adjusted)
    return result


def simulate_null(
    predictions: pd.DataFrame, jackknife: Jackknife, scheme: PermutationScheme
) -> np.ndarray:
    """Score fixed predictions against permuted labels.

    For a new cohort this is an exact test. In cross-validation the null distribution is widened
    by `jackknife.variance_inflation`.

    Returns
    -------
    ndarray of shape (scheme.count,)
        The AUROC or r of each permutation.
    """
    outcome = jackknife.outcome
    subjects = predictions.drop_duplicates("subject").set_index("subject")
    labels = scheme.permute_labels(subjects.assign(group=jackknife.groups)).to_numpy()
    rows = subjects.index.get_indexer(predictions["subject"])
    scores = predictions[outcome.columns].to_numpy(float)[:, None]
    folds = predictions["fold"].to_numpy()
    repeats = predictions.groupby(["seed", "run"]).indices.values()
    batch_count = -(-labels.size // _MAX_PERMUTED_LABELS)
    null = []
    for batch in np.array_split(labels[:, 1:], batch_count, axis=1):
        batch_labels = np.hstack([labels[:, :1], batch])  # the observed labels come first
        arrays = ((batch_labels[rows[index]], scores[index], folds[index]) for index in repeats)
        null.append(compute_permuted_scores(arrays, outcome)[1:])
    return widen_null(np.concatenate(null), np.sqrt(jackknife.variance_inflation), outcome)


def test_class_pairs(
    predictions: pd.DataFrame, jackknife: Jackknife, scheme: PermutationScheme
) -> pd.DataFrame:
    """Test each pair of classes against chance on its subjects, by their ratio of probabilities.

    `above_chance` is adjusted by Holm's procedure over a model's pairs. The table is empty unless
    the outcome has more than two classes.
    """
    outcome = jackknife.outcome
    keys = [*_MODEL, "class_a", "class_b"]
    if outcome.width == 1 or predictions.empty:
        return pd.DataFrame(columns=[*keys, *INTERVAL_COLUMNS, "p", "p_adjusted", "above_chance"])
    subjects = jackknife.groups.rename("group").rename_axis("subject").reset_index()
    binary = Jackknife(
        subjects,
        create_outcome("", ("a", "b")),
        jackknife.alpha,
        jackknife.cross_validated_fraction,
    )
    tables = []
    for key, table in select_default_protocol(predictions).groupby(_MODEL, sort=False):
        for first, second in itertools.combinations(range(outcome.output_count), 2):
            pair = _select_class_pair(table, first, second, outcome)
            if pair["label"].nunique() < 2:
                continue
            estimate = binary.estimate_metrics(pair)
            p, tail_p = _compute_p_values(estimate.values[0], simulate_null(pair, binary, scheme))
            names = *key, outcome.classes[first], outcome.classes[second]
            row = tabulate_estimate(estimate, pair, binary, dict(zip(keys, names, strict=True)))
            tables.append(row[:1].assign(p=p, p_adjusted=tail_p))
    if not tables:
        return test_class_pairs(predictions[:0], jackknife, scheme)
    result = pd.concat(tables, ignore_index=True)
    adjusted = result.groupby(_MODEL)["p_adjusted"].transform(adjust_by_holm).clip(result["p"])
    is_above = (adjusted <= jackknife.alpha) & (result["value"] > outcome.chance)
    return result.assign(p_adjusted=adjusted, above_chance=is_above)


def adjust_by_max_statistic(observed: np.ndarray, nulls: np.ndarray) -> np.ndarray:
    """Adjust for the family-wise error rate by step-down max-T (Westfall and Young 1993).

    Each score is standardised by its null distribution, so that AUROC and r are comparable.

    Parameters
    ----------
    observed : ndarray of shape (tests,)
    nulls : ndarray of shape (tests, permutations)
        Tests whose labels were permuted alike correlate here too, which makes the adjustment
        milder. Independent permutations make it conservative.
    """
    scores = np.column_stack([observed, nulls])
    z = np.nan_to_num((scores - scores.mean(1)[:, None]) / scores.std(1)[:, None].clip(1e-12))
    order = np.argsort(z[:, 0])
    maxima = np.maximum.accumulate(z[order], axis=0)  # over the tests that are no stronger
    p = (maxima >= z[order, :1] - 1e-9).mean(1)
    adjusted = np.empty(len(observed))
    adjusted[order] = np.maximum.accumulate(p[::-1])[::-1]
    return adjusted


def adjust_by_holm(p: pd.Series) -> pd.Series:
    """Adjust p-values for the family-wise error rate (Holm 1979)."""
    ascending = p.dropna().sort_values()
    return (ascending * np.arange(len(ascending), 0, -1)).cummax().clip(upper=1).reindex(p.index)


def _compute_p_values(observed: float, null: np.ndarray) -> tuple[float, float]:
    """Compute the permutation p-value, without and with a t tail beyond the null's maximum.

    Without that tail, no p could pass an adjustment for more tests than alpha x permutations.
    """
    if np.isnan(observed):
        return np.nan, np.nan
    p = float(compute_p_value(observed - 1e-9, null))
    if observed <= null.max() + 1e-9 or not null.std():
        return p, p
    return p, min(p, special.stdtr(len(null) - 1, (null.mean() - observed) / null.std()))


def _select_class_pair(
    predictions: pd.DataFrame, first: int, second: int, outcome: Outcome
) -> pd.DataFrame:
    pair = predictions[predictions["label"].isin([first, second])]
    logits = outcome.apply_link(pair[outcome.columns].to_numpy(float))
    contrast = logits[:, second] - logits[:, first]
    return pair.assign(
        label=(pair["label"] == second).astype(int),
        probability=special.expit(contrast),
        predicted=(contrast > 0).astype(int),
    )
