"""Which connections differ with the outcome: edges, pairs of networks, and components of edges.

Each is a score test in a linear model that adjusts for the confounds. Its variance is estimated
from the independent groups' contributions, and its null distribution comes from flipping their
signs (Hemerik, Goeman and Finos 2020). So neither equal variances nor equal groups are assumed.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from boldlens.io.seeds import derive_seed
from boldlens.stats.design import Design
from boldlens.stats.permutation import compute_p_value

_MAX_BATCH_ENTRIES = 4_000_000  # of an intermediate array

type Graph = tuple[np.ndarray, np.ndarray]  # the two regions of each edge


@dataclass(frozen=True)
class MeasureTests:
    """The results of `test_measures`. Arrays have the shape (measures,) unless stated."""

    effect: np.ndarray  # partial correlation; for several classes, the multiple correlation
    t: np.ndarray  # has the two-sided `p` at the design's residual degrees of freedom
    p: np.ndarray
    p_fwe: np.ndarray  # against the maximum of each sign flip
    largest_components: np.ndarray  # directions x sign flips, in edges
    profile_statistic: np.ndarray  # per region: the mean squared statistic of its edges
    profile_p: np.ndarray  # per region


def standardize_measures(values: np.ndarray, design: Design) -> np.ndarray:
    """Regress the nuisance out of each measure and scale it to unit norm, in place.

    Parameters
    ----------
    values : float32 ndarray of shape (subjects, measures)
        A zero is a missing value, and is replaced by the mean of the other subjects.

    Returns
    -------
    ndarray of shape (subjects, measures)
        `values`. A measure that the nuisance explains entirely is zero.
    """
    span = design.span.astype(np.float32)
    batch_count = -(-values.size // _MAX_BATCH_ENTRIES)
    for batch in np.array_split(values, batch_count, 1):
        has_value = batch != 0
        batch -= batch.sum(0) / has_value.sum(0).clip(1).astype(np.float32)
        batch *= has_value
        centered_norm = np.linalg.norm(batch, axis=0)
        batch -= span @ (span.T @ batch)
        residual_norm = np.linalg.norm(batch, axis=0)
        batch /= np.where(residual_norm > 1e-4 * centered_norm, residual_norm, np.inf)
    return values


def draw_sign_flips(design: Design, count: int, seed: int) -> np.ndarray:
    """Draw random signs, as an array of shape (count, groups)."""
    rng = np.random.default_rng(derive_seed("sign flips", seed))
    shape = count, design.subjects["group"].nunique()
    return rng.integers(2, size=shape, dtype=np.int8) * np.int8(2) - np.int8(1)


def test_measures(
    values: np.ndarray,
    design: Design,
    signs: np.ndarray,
    graph: Graph | None = None,
    threshold: float = np.inf,
) -> MeasureTests:
    """Test each column of `values` against the outcome, by a sign-flip score test.

    Parameters
    ----------
    values : ndarray of shape (subjects, measures)
        As `standardize_measures` returns them.
    signs : ndarray of shape (sign flips, groups)
    graph : pair of ndarrays of shape (measures,), optional
        For edges, their regions. Then components and regions' profiles are tested too.
    threshold : float
        The t beyond which edges form components.

    References
    ----------
    Hemerik, Goeman and Finos (2020).
    """
    width = design.contrast.shape[1]
    degrees_of_freedom = design.degrees_of_freedom
    correlations = design.contrast.T.astype(np.float32) @ values
    effect = (correlations[0] if width == 1 else np.linalg.norm(correlations, axis=0)).astype(float)
    contributions, observed, sample_sizes = _compute_contributions(values, design, correlations)

    # Under sign flips, observed / sample size has the first two moments of this beta distribution.
    p = special.betaincc(
        width / 2, (sample_sizes - width) / 2, (observed / sample_sizes).clip(max=1)
    )
    p = p.clip(max(0.5 ** (signs.shape[1] - 1), 1e-300))
    t = -special.stdtrit(degrees_of_freedom, p / 2) * np.sign(effect)

    incidence = None
    profile, cutoffs = np.empty(0), np.empty(0)
    if graph:
        edges = np.tile(np.arange(len(p)), 2)
        incidence = sparse.csr_array(
            (np.ones(len(edges), np.float32), (np.concatenate(graph), edges))
        )
        profile = incidence @ observed
        threshold_p = 2 * special.stdtr(degrees_of_freedom, -threshold)
        grid = np.geomspace(sample_sizes.min(), sample_sizes.max() + 1e-6, 200)
        quantiles = grid * special.betainccinv(width / 2, (grid - width) / 2, threshold_p)
        cutoffs = np.interp(sample_sizes, grid, quantiles).astype(np.float32)

    maxima, largest = [], []
    profile_counts = np.ones(len(profile))
    batch_size = max(8, _MAX_BATCH_ENTRIES // (values.shape[1] * width))
    for start in range(0, len(signs), batch_size):
        flipped = signs[start : start + batch_size].astype(np.float32) @ contributions
        squares = np.einsum("kpe,kpe->pe", flipped, flipped)
        maxima.append(squares.max(1))
        if graph and incidence is not None:
            profile_counts += (incidence @ squares.T >= profile[:, None] * (1 - 1e-6)).sum(1)
            masks = _split_by_direction(squares > cutoffs, flipped[0], width)
            largest.append([_find_largest_components(mask, graph) for mask in masks])
    return MeasureTests(
        effect=effect,
        t=t,
        p=p,
        p_fwe=compute_p_value(observed * (1 - 1e-6), np.concatenate(maxima)),
        largest_components=np.hstack(largest) if largest else np.empty((0, 0)),
        profile_statistic=profile / max(len(profile) - 1, 1) / width,
        profile_p=profile_counts / (len(signs) + 1),
    )


def find_components(
    tests: MeasureTests, design: Design, graph: Graph, threshold: float
) -> tuple[pd.DataFrame, np.ndarray]:
    """List the components of the network-based statistic (Zalesky et al. 2010), largest first.

    Each direction is a one-sided test.

    Parameters
    ----------
    tests : MeasureTests
        What `test_measures` returned for the same `graph` and `threshold`.

    Returns
    -------
    components : DataFrame with the columns component, direction, edges, regions and p
    numbers : ndarray of shape (edges,)
        Each edge's component, counted from 1. It is 0 for an edge below `threshold`.
    """
    width = design.contrast.shape[1]
    masks = _split_by_direction(np.abs(tests.t) > threshold, tests.t, width)
    directions = ("positive", "negative") if width == 1 else ("any",)
    components = []
    for direction, mask, null in zip(directions, masks, tests.largest_components, strict=True):
        edges = np.flatnonzero(mask)
        labels = _label_components(graph[0][edges], graph[1][edges], graph[0].max() + 1)
        for label in np.unique(labels):
            members = edges[labels == label]
            region_count = len(np.union1d(graph[0][members], graph[1][members]))
            p = compute_p_value(len(members), null)
            components.append((members, direction, len(members), region_count, p))
    components.sort(key=lambda component: -len(component[0]))
    numbers = np.zeros(len(tests.t), int)
    rows = []
    for number, (members, *columns) in enumerate(components, 1):
        numbers[members] = number
        rows.append((number, *columns))
    return pd.DataFrame(rows, columns=["component", "direction", "edges", "regions", "p"]), numbers


def average_network_pairs(
    edges: np.ndarray, graph: Graph, networks: np.ndarray
) -> tuple[np.ndarray, pd.DataFrame]:
    """Average the edges within each pair of networks.

    Parameters
    ----------
    edges : ndarray of shape (subjects, edges)
        A zero is an edge of a dead region, and is replaced by the mean of the other subjects.
    networks : ndarray of shape (regions,)
        Each region's network name. Regions with "" are omitted.

    Returns
    -------
    means : ndarray of shape (subjects, pairs)
    pairs : DataFrame with the columns network_a, network_b and edges
    """
    names, region_networks = np.unique(networks, return_inverse=True)
    low, high = np.sort([region_networks[regions] for regions in graph], 0)
    named_edges = np.flatnonzero((names[low] != "") & (names[high] != ""))
    pair_codes, edge_pairs, edge_counts = np.unique(
        (low * len(names) + high)[named_edges], return_inverse=True, return_counts=True
    )
    weights = sparse.csr_array(
        (1 / edge_counts[edge_pairs], (named_edges, edge_pairs)), (edges.shape[1], len(pair_codes))
    )
    edge_means = edges.sum(0) / np.count_nonzero(edges, axis=0).clip(1)
    batches = np.array_split(edges, -(-edges.size // _MAX_BATCH_ENTRIES))
    means = np.vstack([np.where(batch == 0, edge_means, batch) @ weights for batch in batches])
    first, second = np.divmod(pair_codes, len(names))
    pairs = pd.DataFrame(
        {"network_a": names[first], "network_b": names[second], "edges": edge_counts}
    )
    return means.astype(np.float32), pairs


def _compute_contributions(
    values: np.ndarray, design: Design, correlations: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split each measure's score into the groups' contributions, whitened by their covariance.

    Returns
    -------
    contributions : ndarray of shape (contrasts, groups, measures)
    observed : ndarray of shape (measures,)
        The squared score statistic.
    sample_sizes : ndarray of shape (measures,)
        The number of equal, normal contributions whose sign flips would have the same kurtosis.
    """
    groups = pd.factorize(design.subjects["group"])[0]
    width = design.contrast.shape[1]
    weights = [
        sparse.csr_array((column, (groups, np.arange(len(groups))))) for column in design.contrast.T
    ]
    # Regressing out the nuisance shrinks the residuals. This restores their variance, as HC2 does.
    variances = np.bincount(groups, np.square(design.contrast).sum(1))
    absorbed = sum(np.square(matrix @ design.span).sum(1) for matrix in weights)
    corrections = np.sqrt(variances / (variances - absorbed).clip(0.05 * variances + 1e-30))
    weights = [(matrix * corrections[:, None]).tocsr().astype(np.float32) for matrix in weights]

    contributions = np.empty((width, len(variances), values.shape[1]), np.float32)
    observed, sample_sizes = np.empty((2, values.shape[1]))
    block_size = max(1, _MAX_BATCH_ENTRIES // (4 * len(values) * width))
    for start in range(0, values.shape[1], block_size):
        columns = slice(start, start + block_size)
        block = np.stack([matrix @ values[:, columns] for matrix in weights])
        covariance = np.einsum("kge,lge->ekl", block, block).astype(float) + 1e-20 * np.eye(width)
        covariance += 1e-6 * covariance * np.eye(width)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32)
        block = contributions[..., columns] = np.einsum("ekl,lge->kge", whitening, block)
        score = np.einsum("ekl,le->ek", whitening, correlations[:, columns])
        observed[columns] = np.square(score).sum(1)
        squares = np.einsum("kge,kge->ge", block, block)
        kurtosis = np.einsum("ge,ge->e", squares, squares).clip(1e-9)
        # The largest sign flip in the score's direction. The beta distribution must reach it.
        direction = score / np.sqrt(observed[columns]).clip(1e-15)[:, None]
        bound = np.square(np.abs(np.einsum("ek,kge->ge", direction, block)).sum(0))
        sample_sizes[columns] = np.maximum(width * (width + 2) / kurtosis - 2, 1.1 * bound)
    return contributions, observed, sample_sizes.clip(width + 1)


def _split_by_direction(mask: np.ndarray, signed: np.ndarray, width: int) -> list[np.ndarray]:
    return [mask & (signed > 0), mask & (signed < 0)] if width == 1 else [mask]


def _find_largest_components(mask: np.ndarray, graph: Graph) -> np.ndarray:
    """Count the edges of the largest component in each row of `mask` (sign flips x edges).

    The graphs of all rows are searched as one disjoint union.
    """
    flips, edges = np.divmod(np.flatnonzero(mask), mask.shape[1])
    region_count = graph[0].max() + 1
    first, second = (flips * region_count + regions[edges] for regions in graph)
    labels = _label_components(first, second, len(mask) * region_count)
    largest = np.zeros(len(mask), int)
    np.maximum.at(largest, flips, np.bincount(labels)[labels])
    return largest


def _label_components(first: np.ndarray, second: np.ndarray, node_count: int) -> np.ndarray:
    """Return the connected component of each edge between the nodes `first` and `second`."""
    shape = node_count, node_count
    adjacency = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape)
    return connected_components(adjacency, directed=False)[1][first]
