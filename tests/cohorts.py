"""Simulated cohorts with individual connectomes and planted effects."""

import numpy as np
from scipy.signal import lfilter

FAST_SETTINGS = {"seeds": 1, "folds": 3, "statistics": {"permutations": 39}}


def simulate_subjects(count, regions=16, frames=120, seed=0, individual=0.4):
    """Simulate autocorrelated series with a shared and an individual connectome."""
    rng = np.random.default_rng(seed)
    shared = np.eye(regions) + 0.3 * np.random.default_rng(0).standard_normal((regions, regions))
    mixes = shared + individual * rng.standard_normal((count, regions, regions)) / regions**0.5
    return list(lfilter([1], [1, -0.5], rng.standard_normal((count, frames, regions)), 1) @ mixes)


def with_coupling(series, amounts, regions=slice(4), seed=0):
    """Add a shared series to `regions`, scaled by each subject's value in `amounts`."""
    rng, changed = np.random.default_rng([seed, 1]), [run.copy() for run in series]
    for run, amount in zip(changed, amounts, strict=True):
        run[:, regions] += amount * run.std() * rng.standard_normal((len(run), 1))
    return changed


def derive_outcome(latent, kind):
    """Derive two classes, three classes or a score from a latent variable."""
    if kind == "score":
        return latent
    names = np.array(["a", "b", "c"][: 2 if kind == "two" else 3])
    return names[np.argsort(np.argsort(latent)) * len(names) // len(latent)]


def compute_margin_over_chance(result, model=None):
    """Return the primary metric minus its chance level."""
    rows = result.chance if model is None else result.chance[result.chance["model"] == model]
    return rows[result.outcome.metric].mean() - result.outcome.chance
