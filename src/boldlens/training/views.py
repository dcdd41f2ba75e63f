"""Input transformations for ablations: region subsets, crops, shuffles and transposition."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from boldlens.io.seeds import derive_seed

Shuffle = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _shuffle_regions(run: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return run[:, rng.permutation(run.shape[1])]


def _shuffle_frames(run: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sort by random keys, so that runs of different lengths can share one order."""
    return run[rng.random(len(run)).argsort()]


# Each shuffle, and whether all subjects share its seed. The paper calls them channelwise-same,
# channelwise, channelwise-independent, temporal-same, temporal and temporal-independent.
SHUFFLES: dict[str, tuple[Shuffle, bool]] = {
    "regions_alike": (_shuffle_regions, True),
    "regions_per_subject": (_shuffle_regions, False),
    "regions_per_frame": (lambda run, rng: rng.permuted(run, axis=1), False),
    "frames_alike": (_shuffle_frames, True),
    "frames_per_subject": (_shuffle_frames, False),
    "frames_per_region": (lambda run, rng: rng.permuted(run, axis=0), False),
}


@dataclass(frozen=True)
class View:
    """A transformation of a fit's input. The default is the identity. Fields apply in order.

    Attributes
    ----------
    regions : tuple of int or None
        The indices of the atlas regions to select.
    frames : int or None
        The length of a crop at a random offset. Shorter runs are not cropped.
    average : bool
        Whether to average the regions into one series.
    shuffle : str
        A key of `SHUFFLES`, or "" for none.
    across_regions : bool
        Whether to transpose frames and regions. All runs must then have the same length.
    """

    regions: tuple[int, ...] | None = None
    frames: int | None = None
    average: bool = False
    shuffle: str = ""
    across_regions: bool = False

    def transform_run(self, run: np.ndarray, seed: int, subject: str) -> np.ndarray:
        """Transform `run` (frames x regions). Random draws depend only on `seed` and `subject`."""
        if self.regions is not None:
            run = run[:, self.regions]
        if self.frames and self.frames < len(run):
            offset = _create_rng("crop", seed, subject).integers(len(run) - self.frames + 1)
            run = run[offset : offset + self.frames]
        if self.average:
            run = run.mean(1, keepdims=True)
        if self.shuffle:
            shuffle, shares_seed = SHUFFLES[self.shuffle]
            run = shuffle(run, _create_rng(self.shuffle, seed, None if shares_seed else subject))
        return run.T if self.across_regions else run


def _create_rng(*seed_parts: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*seed_parts))
