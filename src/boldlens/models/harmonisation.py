"""ComBat (Johnson et al. 2007; Fortin et al. 2017): remove each site's location and scale.

It is fitted on training subjects only, and without covariates. With the outcome as a covariate,
ComBat would leak it into the test subjects' features.
"""

from dataclasses import dataclass

import numpy as np

_MIN_SITE_SIZE = 3  # a site with fewer examples is left unchanged, as is an unseen site
_POSTERIOR_ITERATION_COUNT = 10


@dataclass(frozen=True)
class Harmonisation:
    """A feature at a site becomes `gains` x feature + `shifts`. Both are sites x features."""

    sites: list[str]
    gains: np.ndarray
    shifts: np.ndarray

    def apply(self, x: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Harmonise a copy of examples x features. The features of dead regions stay zero."""
        x = np.array(x)
        for site, gain, shift in zip(self.sites, self.gains, self.shifts, strict=True):
            site_x = x[sites == site]
            x[sites == site] = (gain * site_x + shift) * (site_x != 0)
        return x


def fit_harmonisation(x: np.ndarray, sites: np.ndarray) -> Harmonisation:
    """Estimate ComBat's site effects by parametric empirical Bayes (Johnson et al. 2007).

    Parameters
    ----------
    x : training examples x features
    sites : array of str
        The site of each example, or "" if it is missing.
    """
    names, counts = np.unique(sites[sites != ""], return_counts=True)
    is_large_enough = counts >= _MIN_SITE_SIZE
    names, counts = names[is_large_enough], counts[is_large_enough, None]
    if not len(names):
        return Harmonisation([], x[:0], x[:0])
    means = np.array([x[sites == name].mean(0) for name in names])
    variances = np.array([x[sites == name].var(0, ddof=1) for name in names])
    grand_mean = (counts * means).sum(0) / counts.sum()
    pooled_sd = np.sqrt(((counts - 1) * variances).sum(0) / counts.sum())
    is_varying = pooled_sd > 1e-12
    location, scale = np.zeros(means.shape), np.ones(means.shape)
    location[:, is_varying], scale[:, is_varying] = _estimate_posterior(
        (means - grand_mean)[:, is_varying] / pooled_sd[is_varying],
        (variances / pooled_sd.clip(1e-12) ** 2)[:, is_varying],
        counts,
    )
    gains = scale**-0.5
    shifts = grand_mean - gains * (grand_mean + location * pooled_sd)
    return Harmonisation(names.tolist(), gains.astype(np.float32), shifts.astype(np.float32))


def _estimate_posterior(
    location: np.ndarray, scale: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Shrink the standardised means and variances, each sites x features, towards their priors.

    Each site has a normal and an inverse gamma prior, fitted by moments over the features.
    """
    prior_mean = location.mean(1, keepdims=True)
    prior_variance = location.var(1, ddof=1, keepdims=True)
    scale_mean = scale.mean(1, keepdims=True)
    scale_variance = scale.var(1, ddof=1, keepdims=True).clip(1e-12)
    prior_shape = 2 + scale_mean**2 / scale_variance
    prior_rate = scale_mean + scale_mean**3 / scale_variance
    posterior_location, posterior_scale = location, scale.clip(1e-12)
    for _ in range(_POSTERIOR_ITERATION_COUNT):
        weighted_sum = counts * prior_variance * location + posterior_scale * prior_mean
        posterior_location = weighted_sum / (counts * prior_variance + posterior_scale)
        squared_errors = (counts - 1) * scale + counts * (location - posterior_location) ** 2
        posterior_rate = prior_rate + squared_errors / 2
        posterior_scale = (posterior_rate / (counts / 2 + prior_shape - 1)).clip(1e-12)
    return posterior_location, posterior_scale
