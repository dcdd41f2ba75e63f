"""Stacking (Wolpert 1992; Breiman 1996): non-negative weights on several models' scores."""

from typing import ClassVar

import numpy as np
from scipy import linalg
lazy from scipy.optimize import nnls

from boldlens.models.connectivity_model import ConnectivityModel, compute_intercept
from boldlens.settings import Positive, Section


class StackSettings(Section):
    sources: list[str]
    # Of each weight, around equal weights. Without this prior, small cohorts overfit them.
    prior_sd: Positive = 0.5


class Stack(ConnectivityModel):
    """A weighted sum of the sources' scores, which are subjects x sources x scores.

    NaN marks a source that a subject lacks. The model stores the normal equations, and solves them
    for each subject's available sources.
    """

    Settings: ClassVar[type[Section]] = StackSettings

    def fit_weights(self, scores: np.ndarray, labels: np.ndarray) -> None:
        """Fit on the scores that training subjects got while their group was held out."""
        source_count = scores.shape[1]
        targets = self.outcome.encode_targets(labels)
        targets = targets - targets.mean(0)
        if self.outcome.classes:  # to the scale of logits, on which the weights are near 1
            targets /= np.square(targets).mean()
        is_known = np.isfinite(scores)
        self.arrays["centres"] = scores.sum(0, where=is_known) / is_known.sum(0).clip(1)
        x = self._centre_scores(scores).swapaxes(1, 2).reshape(-1, source_count)
        variance = max(np.square(targets).mean(), 1e-300)
        self.arrays["gram"] = x.T @ x / variance
        self.arrays["moments"] = x.T @ targets.ravel() / variance
        self.arrays["bias"] = compute_intercept(labels, self.outcome)

    def compute_weights(self, is_available: np.ndarray) -> np.ndarray:
        """Solve for the weights, with 0 for each source that is not available."""
        weights = np.zeros(len(is_available))
        if count := is_available.sum():
            precision = self.settings.prior_sd**-2
            gram = self.arrays["gram"][np.ix_(is_available, is_available)]
            factor = np.linalg.cholesky(gram + precision * np.eye(count))
            moments = self.arrays["moments"][is_available] + precision / count
            targets = linalg.solve_triangular(factor, moments, lower=True)
            weights[is_available] = nnls(factor.T, targets)[0]
        return weights

    def compute_shares(self) -> np.ndarray:
        """Compute each source's weight times the SD of its scores, normalised to a sum of 1."""
        sds = np.sqrt(self.arrays["gram"].diagonal())
        contributions = self.compute_weights(sds > 0) * sds
        return contributions / max(contributions.sum(), 1e-300)

    def compute_scores(self, x: np.ndarray) -> np.ndarray:
        is_available = np.isfinite(x[..., 0])
        patterns, indices = is_available[:1], np.zeros(len(x), int)
        if not is_available.all():
            patterns, indices = np.unique(is_available, axis=0, return_inverse=True)
        weights = np.array(list(map(self.compute_weights, patterns))).reshape(patterns.shape)
        combined = np.einsum("es,esw->ew", weights[indices], self._centre_scores(x))
        return combined + self.arrays["bias"]

    def _centre_scores(self, scores: np.ndarray) -> np.ndarray:
        return np.nan_to_num(scores - self.arrays["centres"])
