"""Rank regions by the folds' attributions, as in the FXP-Net paper."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.explain.folds import FoldAttribution, average_fold_maps
from boldlens.explain.rankings import Ranking
from boldlens.io.tables import add_label_columns
from boldlens.settings import Regions
from boldlens.training.fits import ALL_SUBJECTS

_MAX_STABILITY = 10  # of a region's mean evidence divided by its SD over the folds
_MAPPED_COLUMNS = ("effect", "evidence", "vote_ratio", "salient", "significant")


def build_salience_table(
    folds: Sequence[FoldAttribution],
    rankings: Mapping[str, Sequence[Ranking]],
    atlas: Atlas,
    settings: Regions,
) -> pd.DataFrame:
    """Concatenate `compute_salience` for each level of one model, and then for each explainer.

    The keys of `rankings` are explainer names, which become values of the column `level`.
    """
    evidence = {level: [fold.evidence[level] for fold in folds] for level in folds[0].evidence}
    for name, fold_rankings in rankings.items():
        evidence[name] = [
            np.array([ranking.scores]) for ranking in fold_rankings if ranking.fold != ALL_SUBJECTS
        ]
    tables = [
        add_label_columns(compute_salience(fold_evidence, atlas, settings), level=level)
        for level, fold_evidence in evidence.items()
    ]
    return pd.concat(tables)


def extract_region_maps(regions: pd.DataFrame) -> dict[str, np.ndarray]:
    """Extract the complete columns of one atlas's table, keyed by "{model} {level} {column}"."""
    maps = {}
    for (model, level), rows in regions.groupby(["model", "level"], sort=False):
        for column in _MAPPED_COLUMNS:
            if rows[column].notna().all():
                maps[f"{model} {level} {column}"] = rows.sort_values("key")[column].to_numpy(float)
    return maps


def compute_salience(
    evidence: Sequence[np.ndarray], atlas: Atlas, settings: Regions
) -> pd.DataFrame:
    """Compute each region's vote ratio and evidence (FXP-Net, section 2.4), and rank the regions.

    Parameters
    ----------
    evidence : targets x regions, for each fold
        A target is the decision, or a prototype.
    settings
        Each target votes for `votes` regions. A `salient` region reaches the `percentile` in both
        vote ratio and evidence, and the first `top` of those are `in_overlap`.

    Returns
    -------
    DataFrame with a row per region, in order of `salience_rank`
    """
    totals = np.array([targets.sum(0) for targets in evidence], float)
    mean, sd = totals.mean(0), totals.std(0)
    vote_ratio = np.mean([_compute_votes(targets, settings.votes) for targets in evidence], 0)
    stability = np.minimum(mean / sd.clip(np.finfo(float).tiny * 1e20), _MAX_STABILITY)
    is_salient = (
        (vote_ratio > 0)
        & (vote_ratio >= np.percentile(vote_ratio, settings.percentile))
        & (mean >= np.percentile(mean, settings.percentile))
    )
    table = pd.DataFrame(atlas.get_region_columns()).assign(
        evidence=mean,
        evidence_sd=sd,
        vote_ratio=vote_ratio,
        score=vote_ratio**0.7 * mean**0.3 * stability,  # the FXP-Net paper's ranking score
        salient=is_salient,
    )
    table = table.sort_values(["salient", "score", "evidence"], ascending=False, ignore_index=True)
    table["salience_rank"] = table.index + 1
    return table.assign(in_overlap=table["salient"] & (table["salience_rank"] <= settings.top))


def _compute_votes(targets: np.ndarray, count: int) -> np.ndarray:
    """Return whether each region is among the top `count` of any target, with positive evidence."""
    thresholds = np.sort(targets, 1)[:, -count:][:, :1]
    return ((targets >= thresholds) & (targets > 0)).max(0)


def tabulate_representative_subject(
    folds: Sequence[FoldAttribution], predictions: pd.DataFrame, atlas: Atlas
) -> pd.DataFrame:
    """Tabulate the evidence per region of a representative subject (FXP-Net, Figure 7).

    Among the quarter of the subjects with the lowest prediction error, that subject's map has the
    highest correlation with the mean map.
    """
    maps = average_fold_maps(folds, "magnitude")
    similarity = maps.corrwith(maps.mean(), axis=1).fillna(-1)
    errors = (predictions["label"] - predictions["predicted"]).abs()
    errors = errors.groupby(predictions["subject"]).max()
    best_predicted = errors.index[errors <= errors.quantile(0.25)]
    # A bonus of 2 spans the range of a correlation, so the best predicted subjects rank first.
    subject = (similarity + 2 * similarity.index.isin(best_predicted)).idxmax()
    table = pd.DataFrame(
        {"subject": subject, **atlas.get_region_columns(), "evidence": maps.loc[subject]}
    )
    return table.sort_values("evidence", ascending=False)
