"""Permutations of the outcome that keep dependent subjects together."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy import special

from boldlens.cohort.outcome import Outcome
from boldlens.io.seeds import derive_seed
from boldlens.stats.metrics import has_comparisons, sum_primary_metric

_MAX_CLASSES = 30  # more distinct labels are treated as a continuous outcome
_SAMPLED_COLUMNS = 21  # of labels, from which the effect of stratification is estimated


def permute_labels(
    subjects: pd.DataFrame, count: int, seed: int, strata: pd.Series | None = None
) -> pd.DataFrame:
    """Permute the column label of `subjects`, respecting the column group.

    Groups of any size exchange their most common label, and each group's members are shuffled. A
    score that varies within groups has no such label, so only groups of one size are exchanged
    (Winkler et al. 2015).

    Parameters
    ----------
    strata : Series, optional
        Labels move only within a stratum. No group may span two.

    Returns
    -------
    DataFrame of shape (subjects, 1 + count)
        The first column holds the observed labels.
    """
    rng = np.random.default_rng(derive_seed("permutations", seed))
    labels = subjects["label"].to_numpy()
    groups = pd.factorize(subjects["group"])[0]
    stratum_codes = np.zeros(len(labels), int) if strata is None else pd.factorize(strata)[0]
    table = pd.DataFrame({"group": groups, "label": labels})
    label_counts = table.groupby(["group", "label"])["label"].transform("size")
    is_modal = label_counts == label_counts.groupby(groups).transform("max")
    has_mode = (table["label"].where(is_modal).groupby(groups).transform("nunique") == 1).to_numpy()
    is_pure = label_counts == np.bincount(groups)[groups]
    rows = np.arange(len(labels))
    indices = np.repeat(rows[:, None], count + 1, 1)

    def exchange_groups(selected_rows: np.ndarray) -> None:
        for members in _iter_exchangeable_groups(selected_rows, groups, stratum_codes):
            exchanged = members[rng.random((count, len(members))).argsort(1)]
            indices[members.ravel(), 1:] = rng.permuted(exchanged, axis=2).reshape(count, -1).T

    if not is_pure.all() and table["label"].nunique() > _MAX_CLASSES:
        exchange_groups(rows)
        return pd.DataFrame(labels[indices], subjects.index)

    representatives = is_modal.groupby(groups).idxmax().to_numpy()
    exchange_groups(np.sort(representatives[has_mode[representatives]]))
    old_modes = labels[representatives][groups, None]
    new_modes = labels[indices[representatives][groups]]
    observed = labels[:, None]
    permuted = np.where(observed == new_modes, old_modes, observed)
    permuted = np.where(observed == old_modes, new_modes, permuted)
    for members in table[~is_pure].groupby("group").groups.values():
        permuted[members, 1:] = rng.permuted(permuted[members, 1:], axis=0)
    return pd.DataFrame(permuted, subjects.index)


def widen_null(null: np.ndarray, factor: float, outcome: Outcome) -> np.ndarray:
    """Multiply the deviations of AUROC or r from chance by `factor`, on an unbounded scale."""
    with np.errstate(divide="ignore"):
        if outcome.classes:
            return special.ndtr(factor * special.ndtri(null.clip(0, 1)))
        return np.tanh(factor * np.arctanh(null.clip(-1, 1)))


def compute_permuted_scores(
    repeats: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]], outcome: Outcome
) -> np.ndarray:
    """Compute the AUROC or r of each permutation over all repeats, as `metrics` defines it.

    Only the observed labels are stratified over the folds, which increases the variance of their
    score in small classes. The permutations' deviations from chance are scaled to match.

    Parameters
    ----------
    repeats : iterable of (labels, scores, folds)
        The arguments of `compute_primary_metric`. The first column of labels is the observed one.

    Returns
    -------
    ndarray of shape (1 + permutations,)
        The observed score, then the null scores.
    """
    sums = np.zeros(())
    split_fractions = []
    for labels, scores, folds in repeats:
        blocks = folds if has_comparisons(labels[:, 0], folds, outcome) else None
        sums = sums + sum_primary_metric(labels, scores, outcome, blocks)
        if outcome.classes:
            split_fractions.append(_compute_split_fraction(labels[:, :_SAMPLED_COLUMNS], folds))
    numerator, denominator = sums
    ratios = np.where(denominator > 0, numerator / denominator.clip(1e-300), outcome.chance)
    scores = ratios.mean(1)
    if split_fractions and len(scores) > 1:
        observed, *permuted = np.mean(split_fractions, axis=0)
        variance_ratio = max(observed / max(np.mean(permuted), 1e-9), 1)
        scores[1:] = widen_null(scores[1:], np.sqrt(variance_ratio), outcome)
    return scores


def compute_p_value(observed: np.ndarray | float, null: np.ndarray) -> np.ndarray:
    """Compute upper-tail p-values. The observed data count as one draw of the `null`."""
    return (1 + len(null) - np.searchsorted(np.sort(null), observed)) / (1 + len(null))


def _compute_split_fraction(labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Compute, per column, the fraction of same-class pairs that lie in different folds.

    A score's null variance is proportional to it, since only such pairs train each other's model.
    Small classes dominate that variance, and so this average.
    """
    is_member = (labels[..., None] == np.unique(labels)).astype(float)
    by_fold = np.einsum("sf,spc->fpc", folds[:, None] == np.unique(folds), is_member)
    sizes = is_member.sum(0).clip(2)
    fractions = 1 - (by_fold * (by_fold - 1)).sum(0) / (sizes * (sizes - 1))
    return np.average(fractions, axis=1, weights=1 / sizes)


def _iter_exchangeable_groups(
    rows: np.ndarray, groups: np.ndarray, strata: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield `rows` as an array of groups x members, for each stratum and group size."""
    rows = rows[np.argsort(groups[rows], kind="stable")]
    sizes = np.bincount(groups[rows])[groups[rows]]
    for stratum, size in np.unique(np.column_stack([strata[rows], sizes]), axis=0):
        yield rows[(strata[rows] == stratum) & (sizes == size)].reshape(-1, size)
