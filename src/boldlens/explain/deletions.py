"""Two checks of an explanation: randomising the model's weights, and deleting regions."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from boldlens.cohort.outcome import Outcome
from boldlens.io.tables import add_label_columns
from boldlens.training.calibration import pool_scores_by_subject

DELETED_REGION_FRACTION = 0.1
_RANDOM_DELETION_COUNT = 4


def check_explanation(
    evidence: np.ndarray,
    score_masked: Callable[[np.ndarray], np.ndarray],
    subjects: pd.Series,
    outcome: Outcome,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Score held-out subjects with no regions, the top regions, or random regions deleted.

    Parameters
    ----------
    evidence : 2 x regions
        Two maps from the training subjects: the model's, and that of the model with shuffled
        weights (Adebayo et al. 2018).
    score_masked : callable
        Maps deletions x regions, with 0 for a deleted region and 1 elsewhere, to deletions x
        examples x scores.
    subjects : Series
        The subject of each held-out example.

    Returns
    -------
    DataFrame with a row per deletion and subject
        The columns are `deleted`, `subject`, the scores, and the `rank_correlation` of the two
        maps. If that is near 1, the map reflects only the input.
    """
    region_count = evidence.shape[1]
    deleted_count = max(1, round(DELETED_REGION_FRACTION * region_count))
    deletions = {"none": np.empty(0, int), "top": np.argsort(evidence[0])[-deleted_count:]}
    for draw in range(_RANDOM_DELETION_COUNT):
        deletions[f"random {draw + 1}"] = rng.choice(region_count, deleted_count, replace=False)
    region_masks = np.ones((len(deletions), region_count), np.float32)
    for mask, deleted_regions in zip(region_masks, deletions.values(), strict=True):
        mask[deleted_regions] = 0
    tables = []
    for name, scores in zip(deletions, score_masked(region_masks), strict=True):
        means = pool_scores_by_subject(subjects, scores, outcome).set_axis(outcome.columns, axis=1)
        tables.append(add_label_columns(means.rename_axis("subject").reset_index(), deleted=name))
    correlation = pd.DataFrame(evidence.T).corr("spearman").iloc[0, 1]
    return pd.concat(tables).assign(rank_correlation=correlation)
