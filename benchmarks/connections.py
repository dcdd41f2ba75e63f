"""Speed, error rate and power of the connection tests and of the permutation p-value."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

import boldlens
from benchmarks import peers, planting
from benchmarks.cohorts import load_abide
from benchmarks.measure import Result, Skipped, format_values, get_data_directory, time_call
from boldlens.api.results import CrossValidationResult
from boldlens.cohort.outcome import create_outcome
from boldlens.stats import connections
from boldlens.stats.design import build_design

_NULL_DRAW_COUNT = 200
_FAMILY_COUNT = 80


def benchmark_connections(_: Path) -> Iterator[Result]:
    """Time 1,000 permutations of 500 subjects on CC200. bctpy's time is extrapolated from 10."""
    from nilearn.mass_univariate import permuted_ols

    try:
        import bct
    except ImportError:
        raise Skipped("needs bctpy: pip install bctpy") from None
    cohort = load_abide()
    cohort = cohort.select_subjects(np.arange(len(cohort)) < 500)
    z = np.arctanh(peers.compute_edges(cohort.series).clip(-0.999, 0.999)) + np.float32(1e-6)
    y = cohort.subjects["autism"].to_numpy()
    region_pairs = np.tril_indices(200, -1)
    subjects = pd.DataFrame({"label": y, "group": range(500), "person": range(500), "site": ""})

    def run_tests() -> connections.MeasureTests:
        design = build_design(subjects, subjects[[]], create_outcome("y", ("a", "b")))
        values = connections.standardize_measures(z.copy(), design)
        signs = connections.draw_sign_flips(design, 1000, 0)
        tests = connections.test_measures(values, design, signs, region_pairs, 3.1)
        connections.find_components(tests, design, region_pairs, 3.1)
        return tests

    matrices = np.zeros((200, 200, 500))
    matrices[region_pairs] = matrices[region_pairs[::-1]] = z.T
    with threadpool_limits(1):
        seconds, tests = time_call(run_tests, 3)
        nilearn_seconds, expected = time_call(
            lambda: permuted_ols(y[:, None], z, n_perm=1000, random_state=0)
        )
        groups = matrices[..., y == 1], matrices[..., y == 0]
        bct_seconds, _ = time_call(lambda: bct.nbs_bct(*groups, 3.1, k=10, seed=0))
    correlation = np.corrcoef(tests.t, expected["t"][0])[0, 1]
    note = f"max-t, NBS and profiles together; the two t correlate at {correlation:.4f}"
    yield Result("connections", "1 CPU thread", seconds, "permuted_ols", nilearn_seconds, note=note)
    note = "the same; bctpy's time is 100 times that of 10 permutations"
    yield Result("connections", "1 CPU thread", seconds, "bctpy", 100 * bct_seconds, note=note)


def benchmark_connections_validity(_: Path) -> Iterator[Result]:
    """Use halves of ABIDE's scans as relatives, and 100 of CC200's regions as Schaefer's."""
    cohort = load_abide()
    cohort = cohort.select_subjects(cohort.subjects["site"].isin(["NYU", "USM", "UM_1"]))
    series = [run[:, ::2] for run in cohort.clean_series().series]
    sites = pd.factorize(cohort.subjects["site"])[0]
    for note in (*_describe_null(series, sites), *_describe_power(series, sites)):
        yield Result("connections_validity", note=note)


def _describe_null(series: list[np.ndarray], sites: np.ndarray) -> Iterator[str]:
    rows = []
    for draw in range(_NULL_DRAW_COUNT):
        rng = np.random.default_rng(draw)
        indices = rng.choice(len(series), _FAMILY_COUNT, replace=False)
        halves = [half for index in indices for half in np.array_split(series[index], 2)]
        family, site = np.repeat(np.arange(_FAMILY_COUNT), 2), np.repeat(sites[indices], 2)
        family_effect = rng.standard_normal(_FAMILY_COUNT)[family]
        latent = site + family_effect + 0.5 * rng.standard_normal(len(site))
        y = 1 * (latent > np.median(latent)) if draw % 2 else latent
        result = _run_study(
            halves, y, groups=family, confounds={"site": site.astype(str)}, seed=draw
        )
        rows.append(_flag_findings(result) | {"p": result.chance["p"].item()})
    table = pd.DataFrame(rows)
    p = table.pop("p")
    title = f"{_NULL_DRAW_COUNT} null draws in which sites and families differ in outcome"
    yield (
        f"{title}; ridge's permutation p: {np.mean(p <= 0.05):.1%} are at most 0.05, "
        f"mean {p.mean():.2f}, Kolmogorov-Smirnov p {stats.kstest(p, 'uniform').pvalue:.2f}"
    )
    yield f"{title}; errors: {format_values(table.mean(), '.1%')}"


def _describe_power(series: list[np.ndarray], sites: np.ndarray) -> Iterator[str]:
    regions = _run_study(series, sites % 2).regions
    network = regions["key"][regions["network"] == regions["network"].mode()[0]].to_numpy() - 1
    for name, planted, size in (("one network", network, 0.2), ("one edge", network[:2], 0.4)):
        rows = []
        for draw in range(20):
            rng = np.random.default_rng(draw)
            y = rng.permutation(np.arange(len(series)) % 2)
            runs = planting.plant_effect(series, size * y, planted, _add_shared_series, rng)
            result = _run_study(runs, y, confounds={"site": sites.astype(str)})
            rows.append(_flag_findings(result, planted + 1))
        title = f"Coupling of {size} in {name} ({len(planted)} regions), {len(series)} subjects"
        yield f"{title}; power: {format_values(pd.DataFrame(rows).mean(), '.1%')}"


def _run_study(series: list[np.ndarray], y: np.ndarray, **options: object) -> CrossValidationResult:
    options |= {"atlas": "schaefer100", "atlas_dir": get_data_directory() / "atlases"}
    options |= {"seeds": 1, "statistics": {"permutations": 199}, "tr": 2.0}
    return boldlens.cross_validate(series, y, **options)


def _add_shared_series(
    run: np.ndarray, regions: np.ndarray, size: float, rng: np.random.Generator
) -> np.ndarray:
    return run[:, regions] + size * run[::-1, [rng.integers(run.shape[1])]]


def _flag_findings(
    result: CrossValidationResult, planted_keys: np.ndarray | None = None
) -> dict[str, bool]:
    """Flag each test that has a finding: among `planted_keys` if they are passed."""
    edges, networks, components = result.edges, result.networks, result.components
    if planted_keys is not None:
        edges = edges[edges["key_a"].isin(planted_keys) & edges["key_b"].isin(planted_keys)]
        name = result.regions.set_index("key")["network"][planted_keys[0]]
        networks = networks[(networks["network_a"] == name) & (networks["network_b"] == name)]
        components = components[components["component"].isin(edges["component"])]
    return {
        "network pairs by FDR": networks["significant"].any(),
        "edges by FDR": edges["significant"].any(),
        "edges by max-t": (edges["p_fwe"] <= 0.05).any(),
        "NBS": components["significant"].any(),
    }
