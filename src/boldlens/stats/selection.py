"""The performance of models on the regions that explainers select, and selection stability."""

import itertools
from collections.abc import Mapping, Sequence

import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.explain.rankings import Ranking, compute_kuncheva_index
from boldlens.io.tables import add_label_columns
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.performance import ANALYSIS_COLUMNS, build_performance_table
from boldlens.training.fits import ALL_SUBJECTS

_KEYS = ["explainer", "explained", *ANALYSIS_COLUMNS, "region_set"]
Rankings = Mapping[tuple[Atlas, str, str], Sequence[Ranking]]  # by atlas, explainer and model


def compare_selections(
    main: pd.DataFrame, retrained: pd.DataFrame, jackknife: Jackknife
) -> pd.DataFrame:
    """Score each selection, with its paired gain over the same model on all regions.

    Parameters
    ----------
    main : DataFrame
        The predictions of the main experiment, which are the default baseline.
    retrained : DataFrame
        The predictions of the retrained models. Rows whose explainer is "none" replace the baseline
        of their model.

    Returns
    -------
    DataFrame
        The rows of `performance`, with the columns gain, gain_low and gain_high.
    """
    is_control = retrained["explainer"] == "none"
    controls, retrained = retrained[is_control], retrained[~is_control]
    models_without_control = set(retrained["model"]) - set(controls["model"])
    main = main[main["seed"].isin(retrained["seed"]) & main["atlas"].isin(retrained["atlas"])]
    main = main[(main["protocol"] == "default") & main["model"].isin(models_without_control)]
    baseline = pd.concat([main, controls])
    baseline_keys = ["atlas", "model", "run"]
    baseline_estimates = {
        key: jackknife.estimate_metrics(subset) for key, subset in baseline.groupby(baseline_keys)
    }
    baseline = baseline.assign(explainer="none", explained="", region_set="all")
    tables = [build_performance_table(baseline, jackknife, _KEYS)]
    for _, subset in retrained.groupby(_KEYS, sort=False):
        gain, low, high = jackknife.compute_difference(
            jackknife.estimate_metrics(subset),
            baseline_estimates[tuple(subset.iloc[0][baseline_keys])],
        )
        table = build_performance_table(subset, jackknife, _KEYS)
        tables.append(table.assign(gain=gain, gain_low=low, gain_high=high))
    return pd.concat(tables)


def tabulate_stability(
    rankings: Rankings, top_counts: Sequence[int], retrained_model: str | None
) -> pd.DataFrame:
    """Compute the stability of the top regions between the folds of a repeat, averaged over seeds.

    The folds' training subjects overlap, so the stability is optimistic.
    """
    rows = []
    for (atlas, explainer, explained), fit_rankings in rankings.items():
        fold_rankings = [ranking for ranking in fit_rankings if ranking.fold != ALL_SUBJECTS]
        by_repeat = pd.DataFrame(
            [(ranking.run, ranking.seed, ranking) for ranking in fold_rankings],
            columns=["run", "seed", "ranking"],
        ).groupby(["run", "seed"])["ranking"]
        model = retrained_model or explained
        for count in top_counts:
            for (run, _), repeat in by_repeat:
                value = compute_kuncheva_index(
                    [ranking.select_top_regions(count) for ranking in repeat], len(atlas)
                )
                key = explainer, explained, atlas.name, model, run, "default", f"top {count}"
                rows.append((*key, "stability", value))
    table = pd.DataFrame(rows, columns=[*_KEYS, "metric", "value"])
    return table.groupby([*_KEYS, "metric"], sort=False, as_index=False).mean()


def tabulate_selections(rankings: Rankings, top_counts: Sequence[int]) -> pd.DataFrame:
    """List the regions that were selected for each fit, with their scores."""
    tables = []
    for (atlas, explainer, explained), fit_rankings in rankings.items():
        for ranking, count in itertools.product(fit_rankings, top_counts):
            regions = pd.DataFrame(atlas.get_region_columns()).assign(score=ranking.scores)
            table = add_label_columns(
                regions.iloc[list(ranking.select_top_regions(count))],
                explainer=explainer,
                explained=explained,
                atlas=atlas.name,
                run=ranking.run,
                protocol="published" if ranking.fold == ALL_SUBJECTS else "default",
                seed=ranking.seed,
                fold=ranking.fold or None,
                region_set=f"top {count}",
            )
            tables.append(table)
    return pd.concat(tables)
