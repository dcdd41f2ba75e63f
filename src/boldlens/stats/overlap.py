"""The cortical overlap of several atlases' salient regions: its hypergeometric test and spin test.

Agreement shows that a result does not depend on the parcellation. It does not show a true
effect, since all atlases are analysed in the same subjects.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from scipy.stats import false_discovery_control, hypergeom

from boldlens.atlases.atlas import Atlas
from boldlens.io import fslr
from boldlens.io.seeds import derive_seed
from boldlens.stats.permutation import compute_p_value
from boldlens.stats.spin import compute_spin_null

_REGION_COLUMNS = ("atlas", "key", "name", "size")
_TRIPLE_COLUMNS = [f"{column}_{number}" for number in (1, 2, 3) for column in _REGION_COLUMNS]
_TRIPLE_COLUMNS += ["overlap", "pair_overlap", "p_hypergeometric", "above_chance"]


@dataclass(frozen=True)
class Selection:
    """The salient regions of one atlas."""

    atlas: Atlas
    keys: Collection[int]
    above_chance: bool = True  # their model is above chance, and no confound explains that

    @property
    def vertices(self) -> np.ndarray:
        """Per vertex, the key of its region if that is selected, or 0."""
        is_selected = np.isin(self.atlas.vertices, list(self.keys)) & fslr.get_cortex_mask()
        return np.where(is_selected, self.atlas.vertices, 0)

    def describe_region(self, key: int) -> tuple[str, int, str, int]:
        """Return a region's atlas, key, name and size in vertices."""
        name = self.atlas.names[self.atlas.find_region_indices(np.array(key))]
        size = ((self.atlas.vertices == key) & fslr.get_cortex_mask()).sum()
        return self.atlas.name, int(key), str(name), int(size)


def build_selections(
    atlases: Sequence[Atlas], regions: pd.DataFrame, interpretable_atlases: Collection[str]
) -> list[Selection]:
    """Build each atlas's selection from `regions`, the rows of one model and level."""
    salient = regions[regions["in_overlap"]]
    selections = []
    for atlas in atlases:
        keys = salient["key"][salient["atlas"] == atlas.name]
        selections.append(Selection(atlas, keys, atlas.name in interpretable_atlases))
    return selections


def partition_overlap(selections: Sequence[Selection]) -> dict[str, np.ndarray]:
    """Partition the vertices that two or more atlases select, by the exact set of those atlases.

    Returns
    -------
    dict of boolean ndarray of shape (vertices,)
        By overlap type, such as "gordon&glasser". A pair's mask excludes that of any triple.
    """
    is_selected = np.array([selection.vertices > 0 for selection in selections])
    patterns = np.unique(is_selected[:, is_selected.sum(0) > 1], axis=1).T.tolist()
    patterns.sort(key=lambda pattern: (sum(pattern), [not is_member for is_member in pattern]))
    masks = {}
    for pattern in patterns:
        members = list(itertools.compress(selections, pattern))
        masks[_format_overlap_type(members)] = (pattern == is_selected.T).all(1)
    return masks


def tabulate_region_overlaps(selections: Sequence[Selection]) -> pd.DataFrame:
    """Count each region's vertices per overlap type, as in Tables 6 and 7 of the FXP-Net paper."""
    masks = partition_overlap(selections)
    rows = []
    for selection, (overlap_type, mask) in itertools.product(selections, masks.items()):
        counts = pd.Series(selection.vertices[mask]).value_counts().drop(0, errors="ignore")
        for key, overlap in counts.items():
            atlas, _, name, size = selection.describe_region(key)
            rows.append((atlas, overlap_type, key, name, overlap, size, 100 * overlap / size))
    columns = ["atlas", "overlap_type", "key", "name", "overlap", "roi_size", "overlap_percent"]
    return pd.DataFrame(rows, columns=columns)


def compute_hypergeometric_p(
    overlap: int, region_size: int, pair_overlap: int, vertex_count: int = 59_412
) -> float:
    """Compute the upper-tail p-value of the hypergeometric test of overlap between three regions.

    The test treats vertices as independent, so nearly any overlap is significant. The spin test
    decides significance instead.

    Parameters
    ----------
    overlap : int
        k, the number of vertices in all three regions.
    region_size : int
        K, the number of vertices in the first region.
    pair_overlap : int
        M, the number of vertices in both the second and the third region.
    vertex_count : int
        N, the number of cortical vertices. The default is fsLR 32k without the medial wall.

    References
    ----------
    The FXP-Net paper, Section 3.3, Eq. 22.
    """
    return float(hypergeom.sf(overlap - 1, vertex_count, pair_overlap, region_size))


def run_overlap_tests(
    selections: Sequence[Selection], spin_count: int, alpha: float, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Test the overlap of the atlases' selections against `spin_count` random rotations.

    Returns
    -------
    totals : DataFrame
        A row per pair and triple of atlases, with the spin test of its total overlap in vertices.
    triples : DataFrame
        A row per triple of overlapping regions, with its hypergeometric test and spin test.
    """
    atlas_pairs = list(itertools.combinations(selections, 2))
    atlas_triples = list(itertools.combinations(selections, 3))
    atlas_sets: list[Sequence[Selection]] = [*atlas_pairs, *atlas_triples]
    nulls = {}
    for members in atlas_sets:
        overlap_type = _format_overlap_type(members)
        maps = [selection.vertices for selection in members]
        nulls[overlap_type] = compute_spin_null(maps, spin_count, derive_seed(overlap_type, seed))
    totals = _test_total_overlaps(atlas_sets, nulls, alpha)
    return totals, _test_region_triples(atlas_triples, nulls, alpha)


def _test_total_overlaps(
    atlas_sets: Sequence[Sequence[Selection]], nulls: Mapping[str, np.ndarray], alpha: float
) -> pd.DataFrame:
    rows = []
    for members in atlas_sets:
        overlap_type = _format_overlap_type(members)
        overlap = int(np.all([selection.vertices for selection in members], 0).sum())
        null = nulls[overlap_type][0]
        p = float(compute_p_value(overlap, null))
        is_above_chance = all(selection.above_chance for selection in members)
        rows.append((overlap_type, overlap, null.mean(), p, is_above_chance))
    table = pd.DataFrame(
        rows, columns=["overlap_type", "overlap", "expected", "p_spin", "above_chance"]
    )
    table["p_spin_fdr"] = _adjust_by_fdr(table["p_spin"])
    return table.assign(significant=table["above_chance"] & (table["p_spin_fdr"] < alpha))


def _test_region_triples(
    atlas_triples: Sequence[Sequence[Selection]], nulls: Mapping[str, np.ndarray], alpha: float
) -> pd.DataFrame:
    """Tabulate the paper's Tables 8 and 9. `p_spin` is against the largest triple of each spin."""
    rows = []
    for members in atlas_triples:
        maps = np.array([selection.vertices for selection in members])
        is_above_chance = all(selection.above_chance for selection in members)
        region_triples, counts = np.unique(maps[:, maps.all(0)], axis=1, return_counts=True)
        for keys, overlap in zip(region_triples.T, counts, strict=True):
            regions = [
                selection.describe_region(key) for selection, key in zip(members, keys, strict=True)
            ]
            *_, first_region_size = regions[0]
            pair_overlap = int((keys[1:] == maps[1:].T).all(1).sum())
            p = compute_hypergeometric_p(int(overlap), first_region_size, pair_overlap)
            rows.append((*itertools.chain(*regions), overlap, pair_overlap, p, is_above_chance))
    table = pd.DataFrame(rows, columns=_TRIPLE_COLUMNS)
    maxima = [nulls[_format_overlap_type(members)][1] for members in atlas_triples]
    null = np.max(maxima or np.zeros((1, 1)), 0)
    table["p_fdr"] = _adjust_by_fdr(table["p_hypergeometric"])
    table["p_spin"] = compute_p_value(table["overlap"].to_numpy(float), null)
    table["above_chance"] = table.pop("above_chance").astype(bool)
    table["significant"] = table["above_chance"] & (table["p_spin"] < alpha)
    return table.sort_values("overlap", ascending=False, kind="stable")


def _adjust_by_fdr(p: pd.Series) -> np.ndarray:
    return false_discovery_control(p.to_numpy(float)) if len(p) else np.empty(0)


def _format_overlap_type(selections: Sequence[Selection]) -> str:
    return "&".join(selection.atlas.name for selection in selections)
