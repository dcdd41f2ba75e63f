"""Error rates and power of the connection tests under unequal variances."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from benchmarks import simulation
from benchmarks.measure import Result, format_fields
from benchmarks.simulation import (
    ALPHA,
    DESIGNS,
    DRAW_COUNTS,
    REGION_COUNT,
    load_background,
    map_cases,
)
from boldlens.stats import connections
from boldlens.stats.design import build_design

POWER_CASES = [
    ("two classes 1:1", 24, 1.5),
    ("two classes 1:1", 60, 0.8),
    ("two classes 1:1", 200, 0.45),
    ("two classes 1:9", 60, 1.5),
    ("two classes 1:9", 200, 0.8),
    ("normal score", 60, 0.45),
]


def benchmark_connection_errors(_: Path) -> Iterator[Result]:
    """Each test of connections, where the last class or higher scores vary more or less."""
    edges = load_background().edges
    cases = list(itertools.product(DESIGNS, DRAW_COUNTS))
    for note in map_cases(partial(_describe_connections, edges), cases):
        yield Result("connection_errors", note=note)
    for design, count, size in POWER_CASES:
        rates = measure_connections(edges, design, count, 1, 200, size).mean()
        fields = {"subjects": count, "effect in SD": size} | rates.map("{:.0%}".format).to_dict()
        yield Result("connection_power", note=format_fields(design, fields))


def _describe_connections(edges: np.ndarray, design: str, count: int) -> str:
    rates = [
        measure_connections(edges, design, count, ratio, 400).mean() for ratio in (0.67, 1, 1.5)
    ]
    fields: dict[str, Any] = {"subjects": count}
    fields |= {name: ", ".join(f"{rate[name]:.1%}" for rate in rates) for name in rates[0].index}
    return format_fields(design, fields)


def measure_connections(
    edges: np.ndarray, design: str, count: int, sd_ratio: float, draw_count: int, size: float = 0
) -> pd.DataFrame:
    """Flag the tests that find anything. An effect of `size` SDs lies in the first 10 edges."""
    outcome, graph, rows = simulation.get_outcome(design), np.tril_indices(REGION_COUNT, -1), []
    networks = (np.arange(REGION_COUNT) // 5).astype(str)
    centered = edges - edges.mean(0)
    for draw in range(draw_count):
        rng = np.random.default_rng([count, draw])
        labels = simulation.draw_labels(design, count, rng)
        is_scaled = labels == labels.max() if outcome.classes else labels > np.median(labels)
        # With replacement: the subjects of one draw must be independent, also at 600 of 1,000.
        values = rng.choice(centered, count) * np.where(is_scaled, sd_ratio, 1)[:, None] + 1
        values[:, :10] += size * np.outer(
            outcome.encode_targets(labels)[:, -1], edges[:, :10].std(0)
        )
        values = values.astype(np.float32)
        subjects = pd.DataFrame({"label": labels, "group": range(count), "person": range(count)})
        model = build_design(subjects, subjects[[]], outcome)
        signs = connections.draw_sign_flips(model, 199, draw)
        means = connections.standardize_measures(
            connections.average_network_pairs(values, graph, networks)[0], model
        )
        tests = connections.test_measures(
            connections.standardize_measures(values, model), model, signs, graph, 3.1
        )
        components, _ = connections.find_components(tests, model, graph, 3.1)
        rows.append(
            {
                "edges by FDR": false_discovery_control(tests.p).min() < ALPHA,
                "edges by max-t": tests.p_fwe.min() <= ALPHA,
                "components": (components["p"] * len(tests.largest_components) <= ALPHA).any(),
                "networks": false_discovery_control(
                    connections.test_measures(means, model, signs).p
                ).min()
                < ALPHA,
                "profiles": false_discovery_control(tests.profile_p).min() < ALPHA,
            }
        )
    return pd.DataFrame(rows)
