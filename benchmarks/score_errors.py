"""Coverage of the intervals, and error rates of the chance test and of model comparisons."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import simulation
from benchmarks.measure import Result, format_fields
from benchmarks.simulation import (
    ALPHA,
    DESIGNS,
    DRAW_COUNTS,
    format_rate,
    load_background,
    map_cases,
)
from boldlens.stats.chance import PermutationScheme, simulate_null
from boldlens.stats.permutation import compute_p_value

_REPEAT_COUNTS = {200: 4, 600: 2}  # by subject count; otherwise the default of 10
_TRUE_AUROC, _TRUE_R = 0.72, 0.4


def benchmark_score_errors(_: Path) -> Iterator[Result]:
    """Intervals and the test against chance."""
    features = load_background().features
    cases = [
        (design, count, draw_count)
        for count, draw_count in DRAW_COUNTS.items()
        for design in DESIGNS
    ]
    for note in map_cases(partial(_describe_scores, features), cases):
        yield Result("score_errors", note=note)
    size = find_effect_size(features, "two classes 1:1", 100, 0.69)
    rows = measure_scores(features, "two classes 1:1", 100, size, 400, permutation_count=199)
    note = (
        f"power; subjects: 100; draws: 400; true score: {rows['truth'].mean():.2f}; "
        f"found by refits: {rows['above_chance'].mean():.1%}; "
        f"found with fixed predictions: {rows['above_chance_fixed'].mean():.1%}"
    )
    yield Result("score_power", note=note)


def _describe_scores(features: np.ndarray, design: str, count: int, draw_count: int) -> str:
    null = measure_scores(features, design, count, 0, draw_count, permutation_count=39)
    size = find_effect_size(features, design, count, _TRUE_AUROC if DESIGNS[design] else _TRUE_R)
    effect = measure_scores(features, design, count, size, draw_count)
    fields = {
        "subjects": count,
        "draws": draw_count,
        "null mean": f"{null['value'].mean():.3f}",
        "null coverage": format_rate(null["is_covered"]),
        "false above chance": format_rate(null["above_chance"]),
        "with fixed predictions": format_rate(null["above_chance_fixed"]),
        "true score": f"{effect['truth'].mean():.2f}",
        "mean score": f"{effect['value'].mean():.2f}",
        "coverage": format_rate(effect["is_covered"]),
    }
    return format_fields(design, fields)


def benchmark_iterative_errors(_: Path) -> Iterator[Result]:
    """Intervals and the test with fixed predictions, after the solver of large cohorts."""
    cases = [(design,) for design in ("two classes 1:1", "two classes 1:9", "normal score")]
    for note in map_cases(partial(_describe_iterative_scores, load_background().features), cases):
        yield Result("iterative_errors", note=note)


def _describe_iterative_scores(features: np.ndarray, design: str) -> str:
    count, draw_count = 600, 200
    size = find_effect_size(features, design, count, 0.62 if DESIGNS[design] else 0.2)
    null = measure_scores(features, design, count, 0, draw_count, 39, is_iterative=True)
    effect = measure_scores(features, design, count, size, draw_count // 2, 39, is_iterative=True)
    fields = {
        "null coverage": format_rate(null["is_covered"]),
        "false above chance": format_rate(null["above_chance_fixed"]),
        "true score": f"{effect['truth'].mean():.2f}",
        "mean score": f"{effect['value'].mean():.2f}",
        "coverage": format_rate(effect["is_covered"]),
        "power": format_rate(effect["above_chance_fixed"]),
    }
    return format_fields(design, fields)


def find_effect_size(features: np.ndarray, design: str, count: int, score: float) -> float:
    """Bisect for the effect that gives this true score."""
    low, high = np.log([0.005, 2])
    for _ in range(8):
        middle = (low + high) / 2
        is_weak = (
            simulation.estimate_true_score(features, design, count, np.exp(middle), 16) < score
        )
        low, high = (middle, high) if is_weak else (low, middle)
    return float(np.exp((low + high) / 2))


def measure_scores(
    features: np.ndarray,
    design: str,
    count: int,
    size: float,
    draw_count: int,
    permutation_count: int = 0,
    *,
    is_iterative: bool = False,
) -> pd.DataFrame:
    """Cross-validate on `count` subjects with an effect of `size`."""
    outcome, rows = simulation.get_outcome(design), []
    truth = outcome.chance
    if size:
        truth = simulation.estimate_true_score(features, design, count, size, 200, seed=1)
    for draw in range(draw_count):
        rng = np.random.default_rng([count, draw])
        labels = simulation.draw_labels(design, count, rng)
        x = simulation.plant_effect(rng.permutation(features)[:count], labels, outcome, size)
        folds = simulation.draw_folds(labels, outcome, draw, _REPEAT_COUNTS.get(count, 10))
        scheme = PermutationScheme(permutation_count, draw) if permutation_count else None
        if is_iterative:
            study = simulation.simulate_iterative_study(x, folds, outcome)
        else:
            study = simulation.simulate_study(x, folds, outcome, scheme)
        estimate = study.jackknife.estimate_metrics(study.predictions)
        value, (low, high) = estimate.values[0], study.jackknife.compute_interval(estimate)[:, 0]
        row = {"value": value, "truth": truth, "low": low, "high": high}
        row["is_covered"] = float(low <= truth <= high) if estimate.has_interval else np.nan
        if scheme:
            fixed_null = simulate_null(
                study.predictions, study.jackknife, PermutationScheme(199, draw)
            )
            row["above_chance"] = compute_p_value(value - 1e-9, study.null) <= ALPHA
            row["above_chance_fixed"] = compute_p_value(value - 1e-9, fixed_null) <= ALPHA
        rows.append(row)
    return pd.DataFrame(rows)


def benchmark_comparison_errors(_: Path) -> Iterator[Result]:
    """How often one of two equally good models is called better, and an inferior one worse."""
    cases = [
        (design, count, draw_count)
        for count, draw_count in DRAW_COUNTS.items()
        for design in DESIGNS
    ]
    for note in map_cases(partial(_describe_comparisons, load_background().features), cases):
        yield Result("comparison_errors", note=note)


def _describe_comparisons(features: np.ndarray, design: str, count: int, draw_count: int) -> str:
    size = find_effect_size(features, design, count, _TRUE_AUROC if DESIGNS[design] else _TRUE_R)
    fields = {
        "subjects": count,
        "draws": draw_count,
        "false winners": format_rate(
            measure_comparisons(features, design, count, (size, size), draw_count)
        ),
        "power against a model at chance": format_rate(
            measure_comparisons(features, design, count, (size, 0), draw_count // 4)
        ),
    }
    return format_fields(design, fields)


def measure_comparisons(
    features: np.ndarray, design: str, count: int, sizes: tuple[float, float], draw_count: int
) -> pd.Series:
    """Flag the draws in which two models differ, whose features hold effects of these `sizes`.

    Each model's noise is the mix of a shared scan and one of its own, so equal sizes make the
    models exchangeable.
    """
    outcome, flags = simulation.get_outcome(design), []
    centered = features - features.mean(0)
    for draw in range(draw_count):
        rng = np.random.default_rng([count, draw])
        labels = simulation.draw_labels(design, count, rng)
        folds = simulation.draw_folds(labels, outcome, draw, _REPEAT_COUNTS.get(count, 10))
        shared, estimates = rng.permutation(centered)[:count], []
        for size in sizes:
            noise = (shared + rng.permutation(centered)[:count]) / 2**0.5
            x = simulation.plant_effect(noise, labels, outcome, size)
            study = simulation.simulate_study(x, folds, outcome, None)
            estimates.append(study.jackknife.estimate_metrics(study.predictions))
        _, low, high = study.jackknife.compute_difference(*estimates)[:, 0]
        flags.append(np.nan if np.isnan(low) else float(not low <= 0 <= high))
    return pd.Series(flags)
