"""An explainer's region scores for each fitted model, and the selection of the top regions."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldlens.io.files import read_json, write_json
from boldlens.io.seeds import derive_seed


@dataclass(frozen=True)
class Ranking:
    """A score per region, from the model of one run, seed and fold, on its training subjects."""

    run: str
    seed: int
    fold: int
    scores: list[float]

    def select_top_regions(self, count: int) -> tuple[int, ...]:
        """Return the sorted indices of the `count` highest scores. Ties are broken at random."""
        rng = np.random.default_rng(derive_seed("ties", self.run, self.seed, self.fold))
        tie_breakers = rng.random(len(self.scores))
        order = np.lexsort(np.array([tie_breakers, self.scores]))
        return tuple(sorted(order[-count:].tolist()))


def save_rankings(path: str | Path, rankings: Sequence[Ranking]) -> None:
    """Write rankings as JSON."""
    write_json(path, [vars(ranking) for ranking in rankings])


def load_rankings(path: str | Path) -> list[Ranking]:
    """Read a file that `save_rankings` wrote."""
    return [Ranking(**record) for record in read_json(path)]


def compute_kuncheva_index(selections: Sequence[Sequence[int]], region_count: int) -> float:
    """Compute Kuncheva's stability index of equally large `selections` of region indices.

    It is averaged over all pairs. It is 1 for identical selections, and 0 for chance overlap.
    """
    size = len(selections[0])
    pairs = itertools.combinations(selections, 2)
    mean_overlap = np.mean([len(set(first) & set(second)) for first, second in pairs])
    expected_overlap = size**2 / region_count
    return float((mean_overlap - expected_overlap) / (size - expected_overlap))
