"""The tuned recipes on sex in HCP 7T, and the stability of their region maps.

The recipes were designed on the film run, and the rest run is only scored. `cross_validate` keeps
look-alike subjects in one fold, since twins in different folds inflate the score.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import boldlens
from benchmarks.cohorts import load_hcp7t
from benchmarks.measure import Result, format_range

_SEEDS = (1, 2, 3)
_MAPPED_MODELS = ["ridge", "fxpnet"]
_MODELS_BY_RUN = {"REST1": [*_MAPPED_MODELS, "tangent", "cnn"], "MOVIE2": _MAPPED_MODELS}


def benchmark_recipes_hcp(_: Path) -> Iterator[Result]:
    """Each seed has its own five folds and initial weights."""
    maps: dict[tuple[str, str, int], pd.DataFrame] = {}
    for run, models in _MODELS_BY_RUN.items():
        cohort = load_hcp7t(run)
        cohort = cohort.select_subjects([series is not None for series in cohort.series])
        labels = cohort.subjects["Gender"]
        for model in models:
            scores = []
            for seed in _SEEDS:
                result = boldlens.cross_validate(
                    cohort.series,
                    labels,
                    model=model,
                    seed=seed,
                    seeds=1,
                    progress=False,
                    **cohort.arguments,
                )
                scores.append(result.performance.query("metric == 'auroc'").iloc[0])
                if model in _MAPPED_MODELS:
                    regions = result.regions.query("level == 'decision'")
                    maps[model, run, seed] = regions.set_index("key")
            table = pd.DataFrame(scores)
            low, high = table[["ci_low", "ci_high"]].mean()
            note = f"{model} on {run}; AUROC (seeds' range): {format_range(table['value'])}; "
            yield Result("recipes_hcp", note=f"{note}mean 95% interval: {low:.2f} to {high:.2f}")
    yield from _compare_maps(maps)


def _compare_maps(maps: dict[tuple[str, str, int], pd.DataFrame]) -> Iterator[Result]:
    """Correlate the regions' ranks. Every pair of maps has two different seeds."""
    pairs = {
        "between seeds at rest": [
            (("REST1", a), ("REST1", b)) for a, b in itertools.combinations(_SEEDS, 2)
        ],
        "between rest and film": [
            (("REST1", a), ("MOVIE2", b)) for a, b in itertools.permutations(_SEEDS, 2)
        ],
    }
    for model, column in itertools.product(_MAPPED_MODELS, ("salience_rank", "rank")):
        fields = [f"{model}, `{column}`"]
        for name, keys in pairs.items():
            correlations = [
                maps[model, *a][column].corr(maps[model, *b][column], "spearman") for a, b in keys
            ]
            fields.append(f"{name}: {format_range(np.array(correlations))}")
        yield Result("map_stability", note="; ".join(fields))
