"""The tables of all models' regions, and of their overlap between atlases."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.outcome import Outcome
from boldlens.explain.folds import FoldAttribution
from boldlens.explain.rankings import Ranking
from boldlens.explain.regions import tabulate_representative_subject
from boldlens.io.tables import add_label_columns
from boldlens.settings import Regions
from boldlens.stats.performance import select_default_protocol
from boldlens.study import findings
lazy from boldlens.stats.overlap import (
    build_selections,
    run_overlap_tests,
    tabulate_region_overlaps,
)


@dataclass(frozen=True)
class ExplainedModel:
    """One model on one atlas. `directions` and `covariates` are those of that atlas."""

    atlas: Atlas
    name: str
    attributions: Sequence[FoldAttribution]
    rankings: Mapping[str, Sequence[Ranking]]  # by explainer
    directions: pd.DataFrame
    covariates: pd.DataFrame


def tabulate_regions(
    models: Iterable[ExplainedModel],
    predictions: pd.DataFrame,
    subjects: pd.DataFrame,
    interpretable: Collection[tuple[str, str]],
    outcome: Outcome,
    options: Regions,
    alpha: float,
) -> dict[str, pd.DataFrame]:
    """Test and rank the regions of each model.

    Only the `interpretable` (atlas, model) pairs get significant regions.

    Returns
    -------
    dict of pandas.DataFrame
        The tables regions, example_subject and prototype_agreement.
    """
    regions, examples, agreements = [], [], []
    by_model = select_default_protocol(predictions).groupby(["atlas", "model"])
    for model in models:
        folds, atlas = model.attributions, model.atlas
        pair = atlas.name, model.name
        tests = findings.test_regions(folds, subjects, model.covariates, outcome, alpha)
        table = findings.tabulate_ranked_regions(
            folds, tests, model.rankings, model.directions, atlas, pair in interpretable, options
        )
        example = tabulate_representative_subject(folds, by_model.get_group(pair), atlas)
        regions.append(add_label_columns(table, atlas=atlas.name, model=model.name))
        examples.append(add_label_columns(example, atlas=atlas.name, model=model.name))
        agreements.append((*pair, np.mean([fold.agreement for fold in folds])))
    agreement = pd.DataFrame(agreements, columns=["atlas", "model", "agreement"])
    return {
        "regions": pd.concat(regions),
        "example_subject": pd.concat(examples),
        "prototype_agreement": agreement.dropna(),
    }


def test_overlap(
    regions: pd.DataFrame,
    atlases: Sequence[Atlas],
    interpretable: Collection[tuple[str, str]],
    spin_count: int,
    alpha: float,
    seed: int,
) -> tuple[dict[str, pd.DataFrame], dict[str, np.ndarray]]:
    """Test the overlap of the atlases' salient regions, by spin and hypergeometric tests.

    Returns
    -------
    tables : dict of pandas.DataFrame
        overlap, overlap_tests and triple_overlap.
    maps : dict of numpy.ndarray of shape (vertices,)
        For each model and level, the number of atlases that select a vertex.
    """
    parts: dict[str, list] = {"overlap": [], "overlap_tests": [], "triple_overlap": []}
    maps = {}
    for (model, level), rows in regions.groupby(["model", "level"], sort=False):
        interpretable_atlases = {atlas for atlas, name in interpretable if name == model}
        selections = build_selections(atlases, rows, interpretable_atlases)
        totals, triples = run_overlap_tests(selections, spin_count, alpha, seed)
        tables = tabulate_region_overlaps(selections), totals, triples
        for name, table in zip(parts, tables, strict=True):
            parts[name].append(add_label_columns(table, model=model, level=level))
        masks = [selection.vertices > 0 for selection in selections]
        maps[f"{model} {level} atlases"] = np.sum(masks, 0)
    return {name: pd.concat(tables) for name, tables in parts.items()}, maps
