"""The deletion and weight-randomisation checks of each model's explanation, averaged over fits."""

import pandas as pd

from boldlens.cohort.outcome import Outcome
from boldlens.stats.metrics import compute_primary_metric

_MODEL = ["atlas", "model"]
_SUFFIX_BY_DELETION = {"none": "", "top": "_without_top", "random": "_without_random"}


def summarize_explanation_checks(checks: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """Score each model with no regions, its top regions and random regions deleted.

    Parameters
    ----------
    checks : DataFrame
        A row per fit, deletion and held-out subject, as `attribute` returns it. Folds that lack a
        class are skipped.

    Returns
    -------
    DataFrame
        A row per atlas and model: the mean AUROC or r of each kind of deletion, and the mean rank
        correlation with the explanation of a model with random weights.
    """
    rows = []
    by_deletion = checks.groupby([*_MODEL, "run", "seed", "fold", "deleted"], sort=False)
    for (atlas, model, *_, deletion), predictions in by_deletion:
        labels = predictions[["label"]].to_numpy()
        scores = predictions[outcome.columns].to_numpy()[:, None]
        if predictions["label"].nunique() >= max(outcome.output_count, 2):
            value = compute_primary_metric(labels, scores, outcome)[0]
            rows.append((atlas, model, deletion.split()[0], value))
    values = pd.DataFrame(rows, columns=[*_MODEL, "deleted", "value"])
    table = checks.groupby(_MODEL, sort=False)[[]].first()
    for deletion, suffix in _SUFFIX_BY_DELETION.items():
        deletion_values = values[values["deleted"] == deletion]
        table[outcome.metric + suffix] = deletion_values.groupby(_MODEL)["value"].mean()
    correlation = checks.groupby(_MODEL, sort=False)["rank_correlation"].mean()
    return table.assign(correlation_with_random_weights=correlation).reset_index()
