"""The tables that score the papers' experiments."""

from collections.abc import Mapping, Sequence

import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.source import parse_task_name
from boldlens.explain.rankings import Ranking
from boldlens.io.tables import add_label_columns
from boldlens.stats import performance, selection
from boldlens.stats.jackknife import Jackknife


def score_architectures(
    main: pd.DataFrame,
    ablated: pd.DataFrame,
    reused_models: Mapping[str, Sequence[str]],
    atlases: Mapping[str, Atlas],
    jackknife: Jackknife,
) -> pd.DataFrame:
    """Score the predictions of the architecture paper's experiments, beside the `main` ones.

    `reused_models` is the result of `architectures.list_reused_models`.
    """
    main = add_label_columns(main, experiment="main", region_set="whole_brain", condition="intact")
    main["regions"] = main["atlas"].map({name: len(atlas) for name, atlas in atlases.items()})
    is_reusable = main["protocol"] == "default"
    reused = [
        main[is_reusable & main["model"].isin(models)].assign(experiment=experiment)
        for experiment, models in reused_models.items()
    ]
    predictions = pd.concat([main, *reused, ablated])
    predictions["task"] = predictions["run"].map(parse_task_name)
    keys = [
        "experiment",
        *performance.ANALYSIS_COLUMNS,
        "task",
        "region_set",
        "regions",
        "condition",
    ]
    return performance.build_performance_table(predictions, jackknife, keys)


def score_explainers(
    main: pd.DataFrame,
    retrained: pd.DataFrame,
    rankings: Mapping[tuple[Atlas, str, str], Sequence[Ranking]],
    jackknife: Jackknife,
    top_counts: Sequence[int],
    retrained_model: str | None,
) -> dict[str, pd.DataFrame]:
    """Score the models that were retrained on each explainer's top regions.

    `rankings` is keyed by atlas, explainer and explained model.
    """
    scores = selection.compare_selections(main, retrained, jackknife)
    stabilities = selection.tabulate_stability(rankings, top_counts, retrained_model)
    return {
        "explainers": pd.concat([scores, stabilities]),
        "selections": selection.tabulate_selections(rankings, top_counts),
    }
