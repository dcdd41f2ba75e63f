"""Precision and recall of the region test, with effects planted in ABIDE under shuffled labels.

The region test is evaluated alone, without the requirement that the model is above chance.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import boldlens
from benchmarks import planting
from benchmarks.cohorts import NO_CLEANING, Cohort, load_abide
from benchmarks.controls import FAST_SETTINGS
from benchmarks.measure import Result
from boldlens.io.seeds import derive_seed

_SUBJECT_COUNT = 600
_REGION_SAMPLERS = (planting.draw_scattered_regions, planting.draw_network_regions)
_EFFECTS = {
    "added_coupling": planting.add_coupling,
    "lost_coupling": planting.reduce_coupling,
    "faster": planting.amplify_high_frequencies,
}
# The effect, its size, the number of regions, whether their sizes are unequal, and the draws.
_CASES = [
    ("added_coupling", 0.0, 10, False, 10),
    *(("added_coupling", 0.25, count, False, 4) for count in (10, 30, 60)),
    *(("lost_coupling", 0.45, count, False, 4) for count in (10, 30, 60)),
    ("added_coupling", 0.25, 30, True, 4),
    ("lost_coupling", 0.45, 30, True, 4),
    ("faster", 0.4, 10, False, 4),
]


def benchmark_regions(_: Path) -> Iterator[Result]:
    """On CC200. Unequal sizes range from 1/3 to 5/3 of the nominal size."""
    background = load_abide().clean_series()
    for effect, size, count, is_unequal, draw_count in _CASES:
        rows = []
        for draw in range(draw_count):
            rng = np.random.default_rng(derive_seed(effect, size, count, is_unequal, draw))
            cohort = background.select_subjects(rng.permutation(len(background)) < _SUBJECT_COUNT)
            labels = rng.permutation(np.arange(len(cohort)) % 2)
            regions = _REGION_SAMPLERS[draw % 2](cohort.series, count, rng)
            sizes = size * (np.linspace(1 / 3, 5 / 3, count) if is_unequal else np.ones(count))
            series = planting.plant_effect(
                cohort.series, np.outer(labels, sizes), regions, _EFFECTS[effect], rng
            )
            planted_regions = regions if size else regions[:0]
            rows += _score_findings(cohort.with_series(series), labels, planted_regions)
        name = f"{effect.replace('_', ' ')} of {size} in {count} regions" if size else "no effect"
        if is_unequal:
            name += ", unequal"
        for model, draws in pd.DataFrame(rows).groupby("model", sort=False):
            note = (
                f"{model}, {name}: AUROC {draws['auroc'].mean():.2f}; "
                f"{draws['has_finding'].sum()} of {draw_count} draws flag a region; "
                f"{draws['false_fraction'].mean():.1%} of findings false"
            )
            if size:
                note += f"; power {draws['power'].mean():.0%}"
            yield Result("regions", note=note)


def _score_findings(cohort: Cohort, labels: np.ndarray, planted: np.ndarray) -> Iterator[dict]:
    result = boldlens.cross_validate(
        cohort.series,
        labels,
        confounds=cohort.subjects[["site", "age", "sex", "motion"]],
        model=["ridge", "filter_prototypes"],
        **cohort.arguments | FAST_SETTINGS | NO_CLEANING,
    )
    for model, regions in result.regions.query("level == 'decision'").groupby("model"):
        significant = regions["key"][regions["p_fdr"] < 0.05].to_numpy() - 1
        true_count = np.isin(significant, planted).sum()
        yield {
            "model": model,
            "auroc": result.chance.set_index("model")["auroc"][model],
            "has_finding": len(significant) > 0,
            "false_fraction": (len(significant) - true_count) / max(len(significant), 1),
            "power": true_count / max(len(planted), 1),
        }
