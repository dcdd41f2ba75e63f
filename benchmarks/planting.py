"""Effects of known location and size, planted in real series under shuffled labels."""

from collections.abc import Callable

import numpy as np

from boldlens.series.clean import zscore

# From a run, the planted regions, a size and a generator, to those regions' new series.
Effect = Callable[[np.ndarray, np.ndarray, float, np.random.Generator], np.ndarray]


def add_coupling(
    run: np.ndarray, regions: np.ndarray, size: float, rng: np.random.Generator
) -> np.ndarray:
    """Add a shared series: one of the run's regions reversed in time, for a real spectrum."""
    signs = (-1) ** np.arange(len(regions))
    return run[:, regions] + size * signs * run[::-1, [rng.integers(run.shape[1])]]


def reduce_coupling(
    run: np.ndarray, regions: np.ndarray, size: float, rng: np.random.Generator
) -> np.ndarray:
    """Mix each region with a time-shifted copy of itself, which preserves its spectrum."""
    shifts = rng.integers(len(run) // 4, 3 * len(run) // 4, len(regions))
    shifted = np.column_stack(
        [np.roll(run[:, region], shift) for region, shift in zip(regions, shifts, strict=True)]
    )
    return np.sqrt(1 - size**2) * run[:, regions] + size * shifted


def amplify_high_frequencies(
    run: np.ndarray, regions: np.ndarray, size: float, rng: np.random.Generator
) -> np.ndarray:
    """Scale frequencies above 0.04 Hz by 1 + `size`, assuming a TR of 2 s."""
    gain = 1 + size * (np.fft.rfftfreq(len(run), 2.0) > 0.04)[:, None]
    return np.fft.irfft(np.fft.rfft(run[:, regions], axis=0) * gain, len(run), axis=0)


def plant_effect(
    series: list[np.ndarray],
    sizes: np.ndarray,
    regions: np.ndarray,
    effect: Effect,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Plant `effect` in copies of `series`. `sizes` is per subject, or subjects x regions."""
    planted = [run.copy() for run in series]
    for run, size in zip(planted, sizes, strict=True):
        if np.any(size):
            run[:, regions] = zscore(effect(run, regions, size, rng)) * run[:, regions].any(0)
    return planted


def draw_scattered_regions(
    series: list[np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw regions uniformly."""
    return rng.choice(series[0].shape[1], count, replace=False)


def draw_network_regions(
    series: list[np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw a seed region, and return the regions that correlate most strongly with it."""
    seed = rng.integers(series[0].shape[1])
    return np.argsort(sum(run[:, seed] @ run for run in series))[-count:]
