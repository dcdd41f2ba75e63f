"""The input of connectivity models, with the matrices that their fits share."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from boldlens.io.threads import map_threaded
from boldlens.models import MAX_INVERTED_EXAMPLES
from boldlens.models.inverses import KernelInverses
from boldlens.models.iterative import factorise_kernel

_MAX_PRIMAL_FEATURES = 1000  # above `MAX_INVERTED_EXAMPLES`; with more, iterating is faster
_MAX_CHUNK_ENTRIES = 500_000  # so that the temporary arrays stay in the processor's cache
_BLOCK_SIZE = 1024  # rows or columns of one thread's matrix product


@dataclass(frozen=True, eq=False)
class ConnectivityFeatures:
    """The features of training and test subjects, with cached matrices that all fits share.

    Attributes
    ----------
    x : examples x features
        A feature of a dead region is exactly zero, except in the tangent space.
    region_pairs : two arrays of length features
        The indices of each feature's two regions. They are equal for a local measure.
    region_count : int
    """

    x: np.ndarray
    region_pairs: tuple[np.ndarray, np.ndarray]
    region_count: int

    @cached_property
    def kernel(self) -> np.ndarray:
        """The linear kernel, examples x examples. An entry depends only on its two examples."""
        return self.x @ self.x.T

    @cached_property
    def inverses(self) -> KernelInverses:
        return KernelInverses(self.kernel)

    @cached_property
    def kernel_factors(self) -> np.ndarray:
        return factorise_kernel(self.multiply_kernel, len(self.x))

    @cached_property
    def squared_norms(self) -> np.ndarray:
        return np.vecdot(self.x, self.x)

    @cached_property
    def dead_mask(self) -> sparse.csr_array:
        """Examples x features: 1 where a feature is zero."""
        columns = [np.flatnonzero(row == 0).astype(np.int32) for row in self.x]
        row_starts = np.cumsum([0, *map(len, columns)])
        ones = np.ones(row_starts[-1], np.float32)
        return sparse.csr_array((ones, np.concatenate(columns), row_starts), self.x.shape)

    def needs_iteration(self, example_count: int) -> bool:
        """Return whether a cohort with `example_count` of the examples needs `IterativeRidge`."""
        return example_count > MAX_INVERTED_EXAMPLES and self.x.shape[1] > _MAX_PRIMAL_FEATURES

    def multiply_kernel(self, values: np.ndarray, thread_count: int = 1) -> np.ndarray:
        """Compute `kernel @ values`, without forming a kernel that is larger than `x`."""

        def multiply_blocks(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            blocks = np.split(left, range(_BLOCK_SIZE, len(left), _BLOCK_SIZE))
            return np.vstack(list(map_threaded(lambda block: block @ right, blocks, thread_count)))

        if len(self.x) <= self.x.shape[1]:
            return multiply_blocks(self.kernel, values)
        return multiply_blocks(self.x, multiply_blocks(self.x.T, values))

    def split_into_chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split row indices into chunks whose features are small enough to copy cheaply."""
        size = max(16, _MAX_CHUNK_ENTRIES // self.x.shape[1])
        return np.split(rows, range(size, len(rows), size))

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """Features x regions: 0.5 for each region of an edge, and 1 for that of a local measure."""
        feature_count = len(self.region_pairs[0])
        indices = np.tile(np.arange(feature_count), 2), np.concatenate(self.region_pairs)
        values = np.full(2 * feature_count, 0.5, np.float32)
        return sparse.csr_array((values, indices), (feature_count, self.region_count))


def subtract_expected(x: np.ndarray, *terms: np.ndarray) -> np.ndarray:
    """Subtract each of `terms` from examples x features. A dead feature is zero, and stays zero."""
    return reduce(np.subtract, terms, x) * (x != 0)
