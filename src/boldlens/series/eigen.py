"""Eigendecomposition of symmetric matrices in their own precision."""

from typing import Any

import numpy as np

# `np.linalg.eigh` converts float32 to float64, which doubles the time. SciPy's holds the GIL.
# NumPy's underlying ufunc does neither. It is private, so its absence only costs time.
_eigh: Any = getattr(getattr(np.linalg, "_umath_linalg", None), "eigh_lo", np.linalg.eigh)


def decompose_symmetric(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending eigenvalues and the eigenvectors of ... x n x n, as `np.linalg.eigh`."""
    with np.errstate(invalid="raise"):  # which is how the ufunc reports a failure to converge
        return _eigh(matrices)


def compose_symmetric(eigenvalues: np.ndarray, eigenvectors: np.ndarray) -> np.ndarray:
    """Invert `decompose_symmetric`."""
    return (eigenvectors * eigenvalues[..., None, :]) @ eigenvectors.mT
