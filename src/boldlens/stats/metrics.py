"""Subject-level metrics as functions of sums over subjects, so that a jackknife is a subtraction.

AUROC and r compare only subjects whom one model predicted together. Pooling the folds would bias
them below chance, because a fit's intercept runs against the outcome of its test subjects.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from boldlens.cohort.outcome import Outcome

_MIN_SUBJECTS_PER_FOLD = 3  # on average, for r within folds


@dataclass(frozen=True)
class PredictionArrays:
    """A table of predictions, with a row per subject and repeat."""

    labels: np.ndarray
    values: np.ndarray  # rows x the outcome's columns
    predicted: np.ndarray
    repeats: np.ndarray  # integer codes of seed and run
    blocks: np.ndarray  # integer codes; AUROC and r compare rows within a block

    @classmethod
    def from_table(cls, predictions: pd.DataFrame, outcome: Outcome) -> PredictionArrays:
        """Use the folds as blocks, or the repeats if no fold allows a comparison."""
        labels = predictions["label"].to_numpy()
        repeats = combine_codes(predictions["seed"], predictions["run"])
        blocks = combine_codes(repeats, predictions["fold"])
        if not has_comparisons(labels, blocks, outcome):
            blocks = repeats
        values = np.column_stack([predictions[column] for column in outcome.columns])
        return cls(labels, values, predictions["predicted"].to_numpy(), repeats, blocks)


def combine_codes(first: np.ndarray | pd.Series, second: np.ndarray | pd.Series) -> np.ndarray:
    """Number the distinct pairs of values from 0."""
    first_codes = pd.factorize(first, use_na_sentinel=False)[0]
    second_codes, second_values = pd.factorize(second, use_na_sentinel=False)
    return pd.factorize(first_codes * len(second_values) + second_codes)[0]


def has_comparisons(labels: np.ndarray, blocks: np.ndarray, outcome: Outcome) -> bool:
    """Return whether AUROC or r is defined within the integer `blocks`, for every class."""
    if not outcome.classes:
        return len(labels) >= _MIN_SUBJECTS_PER_FOLD * len(np.unique(blocks))
    block_sizes = np.bincount(blocks)[blocks]
    strata = combine_codes(blocks, labels)
    is_compared = np.bincount(strata)[strata] < block_sizes
    return len(np.unique(labels[is_compared])) == len(np.unique(labels))


def compute_metrics(predictions: pd.DataFrame, outcome: Outcome) -> np.ndarray:
    """Compute `outcome.metrics` of a table of predictions. An undefined metric is NaN."""
    arrays = PredictionArrays.from_table(predictions, outcome)
    row_sums, pair_sums = (terms.sum(0, keepdims=True) for terms in compute_terms(arrays, outcome))
    return compute_metrics_from_sums(row_sums, pair_sums, outcome)[0]


def compute_terms(arrays: PredictionArrays, outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """Compute each row's terms of the sums that `compute_metrics_from_sums` takes.

    Returns
    -------
    row_terms : ndarray of shape (rows, terms)
    pair_terms : ndarray of shape (rows, terms)
        Sums over the pairs that the row is part of. A continuous outcome has none.
    """
    if not outcome.classes:
        return _compute_regression_terms(arrays), np.empty((len(arrays.labels), 0))
    classes = np.arange(outcome.output_count)
    is_member = arrays.labels[:, None] == classes
    is_predicted = arrays.predicted[:, None] == classes
    row_terms = np.hstack([is_member & is_predicted, is_member, is_predicted]).astype(float)
    return row_terms, count_pairs(arrays, arrays.blocks, outcome)


def count_pairs(arrays: PredictionArrays, blocks: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Count each row's concordant pairs within `blocks` for each score, then all of its pairs.

    A pair is a member of the score's class and a non-member. A tie counts as half concordant.
    """
    concordant, totals = [], []
    block_sizes = np.bincount(blocks)[blocks]
    memberships = outcome.encode_targets(arrays.labels).T > 0
    for is_member, values in zip(memberships, arrays.values.T, strict=True):
        strata = 2 * blocks + is_member
        opposite_count = block_sizes - np.bincount(strata)[strata]
        opposite_below = rank_within(values, blocks) - rank_within(values, strata)
        concordant.append(np.where(is_member, opposite_below, opposite_count - opposite_below))
        totals.append(opposite_count)
    return np.column_stack([*concordant, *totals])


def compute_metrics_from_sums(
    row_sums: np.ndarray, pair_sums: np.ndarray, outcome: Outcome
) -> np.ndarray:
    """Compute replicates x `outcome.metrics` from replicates x sums of `compute_terms`.

    With several classes, all metrics but accuracy are means of one class against the rest.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        if outcome.classes:
            return _compute_classification_metrics(row_sums, pair_sums, outcome)
        return _compute_regression_metrics(row_sums)


def compute_primary_metric(
    labels: np.ndarray, scores: np.ndarray, outcome: Outcome, folds: np.ndarray | None = None
) -> np.ndarray:
    """Compute the AUROC or r of many problems at once, within `folds` if they are given.

    Parameters
    ----------
    labels : ndarray of shape (subjects, problems)
    scores : ndarray of shape (subjects, problems, scores), or (subjects, 1, scores) if shared
    folds : ndarray of shape (subjects,), optional

    Returns
    -------
    ndarray of shape (problems,)
    """
    numerator, denominator = sum_primary_metric(labels, scores, outcome, folds)
    return (numerator / denominator.clip(1e-300)).mean(1)


def sum_primary_metric(
    labels: np.ndarray, scores: np.ndarray, outcome: Outcome, folds: np.ndarray | None = None
) -> np.ndarray:
    """Compute the numerator and denominator of `compute_primary_metric` for one repeat.

    Both have the shape (problems, scores), and add up over repeats.
    """
    folds = np.zeros(len(labels), int) if folds is None else folds
    fold_rows = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    if not outcome.classes:
        sums = np.zeros((2, labels.shape[1]))
        for rows in fold_rows:
            x, y = (values - values.mean(0) for values in (scores[rows, :, 0], labels[rows]))
            label_squares = (y * y).sum(0)
            r = (x * y).sum(0) / np.sqrt((x * x).sum(0) * label_squares).clip(1e-300)
            sums += [r * label_squares, label_squares]
        return sums[..., None]
    concordant, pairs = np.zeros((2, labels.shape[1], outcome.width))
    reported_classes = np.arange(outcome.output_count)[-outcome.width :]
    for rows in fold_rows:
        is_member = labels[rows, :, None] == reported_classes
        member_count = is_member.sum(0)
        concordant += (_rank_columns(scores[rows]) * is_member).sum(0)
        concordant -= member_count * (member_count + 1) / 2
        pairs += member_count * (len(rows) - member_count)
    return np.array([concordant, pairs])


def rank_within(values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Rank `values` from 1 within each of the integer `blocks`. Ties share their mean rank."""
    order = np.lexsort((values, blocks))
    is_new = np.ones(len(values), bool)
    is_new[1:] = (np.diff(values[order]) != 0) | (np.diff(blocks[order]) != 0)
    ties = is_new.cumsum() - 1
    block_sizes = np.bincount(blocks)
    ranks = np.empty(len(values))
    ranks[order] = (np.flatnonzero(is_new) + (np.bincount(ties) + 1) / 2)[ties]
    return ranks - (block_sizes.cumsum() - block_sizes)[blocks]


def center_within(values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Subtract the mean of each of the integer `blocks`."""
    return values - (np.bincount(blocks, values) / np.bincount(blocks).clip(1))[blocks]


def _rank_columns(values: np.ndarray) -> np.ndarray:
    """Rank along the first axis. Only columns with ties take the slower path."""
    columns = np.ascontiguousarray(values.reshape(len(values), -1).T)
    order = columns.argsort(1)
    ranks = np.empty(columns.shape)
    np.put_along_axis(ranks, order, np.arange(1, len(values) + 1), 1)
    has_ties = (np.diff(np.take_along_axis(columns, order, 1)) == 0).any(1)
    if has_ties.any():
        blocks = np.repeat(np.arange(has_ties.sum()), len(values))
        ranks[has_ties] = rank_within(columns[has_ties].ravel(), blocks).reshape(-1, len(values))
    return ranks.T.reshape(values.shape)


def _compute_classification_metrics(
    row_sums: np.ndarray, pair_sums: np.ndarray, outcome: Outcome
) -> np.ndarray:
    true_positives, members, predicted = np.hsplit(row_sums, 3)
    concordant, pairs = np.hsplit(pair_sums, 2)
    recall = true_positives / members
    precision = np.nan_to_num(true_positives / predicted)
    f1 = np.nan_to_num(2 * true_positives / (members + predicted))
    reported = slice(-outcome.width, None)  # the positive class, or all classes
    metrics = {
        "auroc": (concordant / pairs).mean(1),
        "balanced_accuracy": recall.mean(1),
        "accuracy": true_positives.sum(1) / members.sum(1),
        "f1": f1[:, reported].mean(1),
        "precision": precision[:, reported].mean(1),
        "recall": recall[:, reported].mean(1),
        "specificity": recall[:, 0],
    }
    return np.column_stack([metrics[name] for name in outcome.metrics])


def _compute_regression_terms(arrays: PredictionArrays) -> np.ndarray:
    label = center_within(arrays.labels, arrays.blocks)
    predicted = center_within(arrays.predicted, arrays.blocks)
    label_squares = np.bincount(arrays.blocks, label**2)
    predicted_squares = np.bincount(arrays.blocks, predicted**2)
    # With each block's predictions at its labels' scale, the pooled r is the blocks' weighted mean.
    # Otherwise the fit with the smallest penalty would dominate, and it is the one that overfits.
    is_constant = predicted_squares <= 1e-20 * label_squares
    scale = np.sqrt(label_squares / np.where(is_constant, np.inf, predicted_squares))
    predicted *= scale[arrays.blocks]
    deviation = arrays.labels - arrays.labels.mean()
    error = arrays.labels - arrays.predicted
    # Constant predictions count as uncorrelated, with the labels' variance.
    predicted_square = np.where(is_constant[arrays.blocks], label, predicted) ** 2
    correlation_terms = [label**2, predicted_square, label * predicted]
    error_terms = [deviation, deviation**2, error**2, np.abs(error)]
    return np.column_stack([np.ones(len(label)), *correlation_terms, *error_terms])


def _compute_regression_metrics(row_sums: np.ndarray) -> np.ndarray:
    means = row_sums[:, 1:] / row_sums[:, :1]
    label_variance, predicted_variance, covariance, mean, mean_square, mse, mae = means.T
    r = covariance / np.sqrt(label_variance * predicted_variance.clip(1e-100))
    r2 = np.where(label_variance > 0, 1 - mse / (mean_square - mean**2), np.nan)
    return np.column_stack([r, r2, mae])
