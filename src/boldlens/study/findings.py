"""The tables of an atlas's connections and regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from scipy.stats import false_discovery_control

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.outcome import Outcome
from boldlens.explain.folds import FoldAttribution, average_fold_maps
from boldlens.explain.rankings import Ranking
from boldlens.explain.regions import build_salience_table
from boldlens.settings import ConnectionInference, Regions
from boldlens.stats import connections
from boldlens.stats.design import Design, build_design
from boldlens.stats.regions import describe_directions, run_region_test
from boldlens.training.connectivity_dataset import ConnectivityDataset

_EDGE_COLUMNS = ["effect", "t", "p", "p_fdr", "p_fwe", "significant"]
HALF_MEAN_COLUMNS = ("mean_z_low", "mean_z_high")
_COMPONENT_COLUMNS = ["component", "direction", "edges", "regions", "p", "significant"]
_LEADING_COLUMNS = ["level", "rank", "key", "name", "hemisphere", "network", "effect", "effect_low"]
_LEADING_COLUMNS += ["effect_high", "p_fdr", "significant", "direction", "partners"]


@dataclass(frozen=True)
class ConnectionTables:
    """The tables of `test_connections`."""

    edges: pd.DataFrame
    networks: pd.DataFrame  # a row per pair of networks
    components: pd.DataFrame
    profiles: pd.DataFrame  # a row per region
    directions: pd.DataFrame  # a row per region


def build_cohort_design(
    subjects: pd.DataFrame, covariates: pd.DataFrame, outcome: Outcome
) -> Design:
    """Build the design of the `subjects` who have a row of `covariates`, and so a usable run."""
    return build_design(subjects.set_index("subject").loc[covariates.index], covariates, outcome)


def test_connections(
    fisher_z: ConnectivityDataset,
    atlas: Atlas,
    design: Design,
    settings: ConnectionInference,
    seed: int,
) -> ConnectionTables:
    """Test every edge, pair of networks, component and region profile against the outcome.

    Parameters
    ----------
    fisher_z : Measured
        Per run, the Fisher z of each edge, then the speed of each region. A subject's runs are
        averaged first.

    Returns
    -------
    Connections
        Without test results if the confounds determine the outcome.
    """
    data = fisher_z.average_runs()
    edge_count = len(atlas) * (len(atlas) - 1) // 2
    values = data.features.x[pd.Index(data.examples["subject"]).get_indexer(design.subjects.index)]
    means = values.sum(0) / np.count_nonzero(values, 0).clip(1)
    graph = data.features.region_pairs[0][:edge_count], data.features.region_pairs[1][:edge_count]
    pair_values, pairs = connections.average_network_pairs(
        values[:, :edge_count], graph, atlas.networks
    )
    edges = pd.DataFrame(
        {
            "region_a": atlas.names[graph[1]],
            "region_b": atlas.names[graph[0]],
            "key_a": atlas.keys[graph[1]],
            "key_b": atlas.keys[graph[0]],
            "mean_z": means[:edge_count],
        }
    )
    has_direction = design.targets.shape[1] == 1
    edge_means = _compute_half_means(values[:, :edge_count], design)
    edges = edges.assign(**dict(zip(HALF_MEAN_COLUMNS, edge_means, strict=True)))
    pair_means = _compute_half_means(pair_values, design)
    pairs = pairs.assign(**dict(zip(HALF_MEAN_COLUMNS, pair_means, strict=True)))
    regions = pd.DataFrame(atlas.get_region_columns())
    if not design.is_testable:
        untested = dict.fromkeys(_EDGE_COLUMNS, np.nan) | {"significant": False}
        return ConnectionTables(
            edges.assign(**untested, component=0),
            pairs.assign(**untested),
            pd.DataFrame(columns=_COMPONENT_COLUMNS),
            regions.assign(statistic=np.nan, p=np.nan, p_fdr=np.nan, significant=False),
            pd.DataFrame("", range(len(atlas)), ["direction", "partners"]),
        )

    signs = connections.draw_sign_flips(design, settings.permutations, seed)
    threshold, alpha = settings.nbs_threshold, settings.alpha
    connections.standardize_measures(values, design)
    edge_tests = connections.test_measures(values[:, :edge_count], design, signs, graph, threshold)
    components, numbers = connections.find_components(edge_tests, design, graph, threshold)
    speed_tests = connections.test_measures(values[:, edge_count:], design, signs)
    networks = pairs.reindex(columns=[*pairs, *_EDGE_COLUMNS])
    if len(pairs):
        connections.standardize_measures(pair_values, design)
        pair_tests = connections.test_measures(pair_values, design, signs)
        networks = pairs.assign(**_build_test_columns(pair_tests, alpha))

    def build_matrix(edge_values: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        matrix = np.diag(diagonal).astype(float)
        matrix[graph] = matrix[graph[::-1]] = edge_values
        return matrix

    mean_matrices = np.array([build_matrix(half, np.zeros(len(atlas))) for half in edge_means])
    directions = describe_directions(
        build_matrix(edge_tests.t, speed_tests.t),
        build_matrix(edge_tests.p, speed_tests.p),
        mean_matrices if has_direction else None,
        atlas.names,
        alpha,
    )
    tail_count = 2 if has_direction else 1
    profile_p_fdr = false_discovery_control(edge_tests.profile_p)
    return ConnectionTables(
        edges.assign(**_build_test_columns(edge_tests, alpha), component=numbers),
        networks,
        components.assign(significant=components["p"] * tail_count <= alpha),
        regions.assign(
            statistic=edge_tests.profile_statistic,
            p=edge_tests.profile_p,
            p_fdr=profile_p_fdr,
            significant=profile_p_fdr < alpha,
        ),
        directions,
    )


def _compute_half_means(values: np.ndarray, design: Design) -> np.ndarray:
    """Average the live `values` in each of two classes, or below and above the median outcome."""
    if design.targets.shape[1] > 1:
        return np.full((2, values.shape[1]), np.nan)
    labels = design.subjects["label"].to_numpy()
    is_high = labels > np.median(labels)
    is_high = is_high if is_high.any() else labels >= np.median(labels)
    weights = np.array([~is_high, is_high], np.float32)
    counts = [np.count_nonzero(values[mask], 0) for mask in (~is_high, is_high)]
    return weights @ values / np.clip(counts, 1, None)


def _build_test_columns(tests: connections.MeasureTests, alpha: float) -> dict[str, np.ndarray]:
    p_fdr = false_discovery_control(tests.p)
    values = tests.effect, tests.t, tests.p, p_fdr, tests.p_fwe, p_fdr < alpha
    return dict(zip(_EDGE_COLUMNS, values, strict=True))


def test_regions(
    folds: Sequence[FoldAttribution],
    subjects: pd.DataFrame,
    covariates: pd.DataFrame,
    outcome: Outcome,
    alpha: float,
) -> pd.DataFrame:
    """Run the region test on one model's held-out attributions, regardless of its score.

    Returns
    -------
    DataFrame
        A row per region, as `run_region_test` describes.
    """
    signed = average_fold_maps(folds, "signed")
    design = build_cohort_design(subjects, covariates.loc[signed.index], outcome)

    def convert_to_array(maps: pd.DataFrame) -> np.ndarray:
        shape = len(design.subjects), outcome.width, -1
        return maps.loc[design.subjects.index].to_numpy().reshape(shape)

    apportioned = None
    if folds[0].apportioned is not None:
        apportioned = convert_to_array(average_fold_maps(folds, "apportioned"))
    return run_region_test(convert_to_array(signed), apportioned, design, alpha)


def tabulate_ranked_regions(
    folds: Sequence[FoldAttribution],
    tests: pd.DataFrame,
    rankings: Mapping[str, Sequence[Ranking]],
    directions: pd.DataFrame,
    atlas: Atlas,
    is_interpretable: bool,
    options: Regions,
) -> pd.DataFrame:
    """Build one model's table of regions. The decision level is ranked by the region test's t.

    Parameters
    ----------
    tests : DataFrame
        The result of `test_regions`.
    rankings : mapping of explainer to its rankings
    directions : DataFrame
        `Connections.directions`. Only significant regions get a direction and partners.
    is_interpretable : bool
        Whether the model is above chance with the confounds ruled out. If not, no region is
        significant.

    Returns
    -------
    DataFrame
        A row per level and region.
    """
    is_significant = tests["significant"] & is_interpretable
    tests = tests.assign(significant=is_significant, level="decision", key=atlas.keys)
    tests = tests.join(directions.where(is_significant, "", axis=0))
    table = build_salience_table(folds, rankings, atlas, options).merge(tests, how="left")
    levels = [
        rows.sort_values("t", ascending=False, kind="stable").assign(rank=range(1, len(rows) + 1))
        for _, rows in table.groupby("level", sort=False)
    ]
    other_columns = [column for column in table if column not in _LEADING_COLUMNS]
    return pd.concat(levels)[[*_LEADING_COLUMNS, *other_columns]]
