"""Inverses of a penalised kernel, from which ridge's weights and held-out errors follow.

With G the inverse for all examples, t the training examples and h the others, the inverse for t
alone is G_tt - G_th inv(G_hh) G_ht. So one G per penalty serves every fold of every repeat. The
examples h cancel from that expression, up to rounding.
"""

import threading
from dataclasses import dataclass

import numpy as np
from scipy import linalg

_MAX_CACHED_BYTES = 4e9


class KernelInverses:
    """A kernel, examples x examples, with a cache of inv(kernel + penalty * I) by penalty.

    The kernel is centred first. That changes no model with an intercept, and removes the large
    eigenvalue of the examples' mean, which would cost float32 two digits.
    """

    def __init__(self, kernel: np.ndarray) -> None:
        self.kernel = kernel
        self._means = kernel.mean(0, dtype=float).astype(kernel.dtype)
        self._inverses: dict[float, np.ndarray] = {}
        self._lock = threading.Lock()

    def get_inverse(self, penalty: float) -> np.ndarray:
        with self._lock:
            if (inverse := self._inverses.pop(penalty, None)) is None:
                while self._inverses and (
                    (len(self._inverses) + 1) * self.kernel.nbytes > _MAX_CACHED_BYTES
                    or len(self._inverses) > 16
                ):
                    del self._inverses[next(iter(self._inverses))]  # the least recently used
                inverse = self._invert(penalty)
            self._inverses[penalty] = inverse
        return inverse

    def _invert(self, penalty: float) -> np.ndarray:
        matrix = self.kernel - self._means
        matrix -= (self._means - self._means.mean())[:, None]
        # Any positive eigenvalue suits the intercept's direction, which centring set to zero.
        matrix += matrix.trace() / len(matrix) ** 2
        matrix[np.diag_indices(len(matrix))] += penalty
        return linalg.inv(matrix.T, overwrite_a=True, check_finite=False, assume_a="pos").T


@dataclass(frozen=True, eq=False)
class Precision:
    """The matrix P of the training examples for which ridge's dual weights are P @ targets.

    P is `base[rows][:, rows] - factors.T @ factors`, and is never formed. A scalar `base` stands
    for that multiple of the identity. `weights` multiply the squares of the factors, so that
    several matrices can share `factors`.
    """

    base: np.ndarray | float
    rows: np.ndarray
    factors: np.ndarray  # rank x training examples
    weights: np.ndarray | None = None  # per factor

    def multiply(self, targets: np.ndarray) -> np.ndarray:
        """Compute P @ `targets`."""
        coefficients = self._apply_weights((self.factors @ targets).T).T
        return self.multiply_base(targets) - self.factors.T @ coefficients

    def multiply_base(self, targets: np.ndarray) -> np.ndarray:
        if not isinstance(self.base, np.ndarray):
            return self.base * targets
        padded = np.zeros((len(self.base), targets.shape[1]), targets.dtype)
        padded[self.rows] = targets
        return (self.base @ padded)[self.rows]

    def compute_diagonal(self) -> np.ndarray:
        base = self.base.diagonal()[self.rows] if isinstance(self.base, np.ndarray) else self.base
        if self.weights is None:
            return base - np.einsum("re,re->e", self.factors, self.factors)
        return base - np.einsum("r,re,re->e", self.weights, self.factors, self.factors)

    def compute_blocks(self, indices: np.ndarray) -> np.ndarray:
        """Compute the diagonal block of each row of `indices`, as groups x members x members."""
        factors = self.factors.T[indices]
        if isinstance(self.base, np.ndarray):
            rows = self.rows[indices]
            base = self.base[rows[:, :, None], rows[:, None, :]]
        else:
            base = self.base * np.eye(indices.shape[1], dtype=factors.dtype)
        return base - self._apply_weights(factors) @ factors.mT

    def _apply_weights(self, values: np.ndarray) -> np.ndarray:
        """Multiply the last axis of `values`, which has an entry per factor, by `weights`."""
        return values if self.weights is None else values * self.weights


def invert_cholesky_factor(matrix: np.ndarray) -> np.ndarray:
    """Return inv(L), where the lower triangular L @ L.T is the positive definite `matrix`."""
    if not matrix.size:
        return matrix
    factor = linalg.cholesky(matrix, lower=True, check_finite=False)
    (invert_triangle,) = linalg.get_lapack_funcs(["trtri"], [factor])
    return invert_triangle(factor, lower=True, overwrite_c=True)[0]
