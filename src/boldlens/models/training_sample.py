"""The training examples of one fit of a connectivity model, and the choice of its solver."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy import pandas as pd

from boldlens.cohort.outcome import Outcome
from boldlens.models import MAX_INVERTED_EXAMPLES
from boldlens.models.connectivity_features import ConnectivityFeatures, subtract_expected
from boldlens.models.inverses import KernelInverses
from boldlens.models.iterative import IterativeRidge
from boldlens.models.kernel import GroupRidge, KernelRidge, PrimalRidge
lazy from boldlens.cohort.folds import assign_stratified_group_folds

_MIN_SHARED_FRACTION = 0.45  # of the examples; for fewer, their own inverse is cheaper
_MIN_EXAMPLES_PER_FEATURE = 4  # for the primal form


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """The training examples of one fit.

    The covariates, which are an intercept and any confounds to remove, are regressed out of them.

    Attributes
    ----------
    features
        Of all examples, including the test examples.
    rows : array of int
        The indices of the training examples in `features`.
    labels, groups : arrays with a value per training example
        The examples of a group are held out together.
    compute_basis : callable
        Maps any row indices to rows x covariates, in a basis that is orthonormal on `rows`.
    seed : int
        Of the inner folds.
    shares_features : bool
        Whether other fits have the same `features`, so that their kernel's inverses are reused.
    is_stored : bool
        If false, the model is needed only for `score_test_examples`, and may omit its `arrays`.
    is_iterative : bool
        The result of `features.needs_iteration`, which is the same in all folds of a cohort.
    """

    features: ConnectivityFeatures
    rows: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    compute_basis: Callable[[np.ndarray], np.ndarray]
    seed: int
    shares_features: bool = False
    is_stored: bool = True
    is_iterative: bool = False

    @classmethod
    def with_intercept(
        cls,
        features: ConnectivityFeatures,
        rows: np.ndarray,
        labels: np.ndarray,
        groups: np.ndarray,
    ) -> TrainingSample:
        """Create a sample whose only covariate is the intercept."""

        def compute_basis(basis_rows: np.ndarray) -> np.ndarray:
            return np.full((len(basis_rows), 1), len(rows) ** -0.5)

        return cls(features, rows, labels, groups, compute_basis, 0)

    @cached_property
    def covariate_basis(self) -> np.ndarray:
        """Training examples x covariates, with orthonormal columns."""
        return self.compute_basis(self.rows)

    @property
    def is_primal(self) -> bool:
        """Whether the features are so few that their Gram matrix replaces the kernel."""
        return len(self.rows) >= _MIN_EXAMPLES_PER_FEATURE * self.features.x.shape[1]

    @property
    def has_kernel(self) -> bool:
        """Whether test examples are predicted from the kernel, and not from their features."""
        return not self.is_primal and len(self.features.x) <= MAX_INVERTED_EXAMPLES

    @cached_property
    def ridge(self) -> GroupRidge | IterativeRidge:
        features, rows = self.features, self.rows
        if self.is_iterative:
            total = float(features.squared_norms[rows].sum(dtype=float))
            sums = total, total - float(np.square(self.projection).sum(dtype=float))
            operator = features.multiply_kernel, features.kernel_factors
            return IterativeRidge(
                *operator, rows, self.covariate_basis, self.groups, *sums, self.seed
            )
        if self.is_primal:
            return PrimalRidge(features.x[rows], self.covariate_basis, self.groups)
        if not self.has_kernel:
            x = features.x[rows]
            inverses = KernelInverses(x @ x.T)
        elif self.shares_features and len(rows) >= _MIN_SHARED_FRACTION * len(features.x):
            return KernelRidge(features.inverses, rows, self.covariate_basis, self.groups)
        else:
            inverses = KernelInverses(features.kernel[np.ix_(rows, rows)])
        return KernelRidge(inverses, np.arange(len(rows)), self.covariate_basis, self.groups)

    @cached_property
    def projection(self) -> np.ndarray:
        """The coefficients of the features on `covariate_basis`, covariates x features."""
        return self.combine_examples(self.covariate_basis)

    @cached_property
    def live_offset(self) -> np.ndarray:
        """Per feature: its mean over the examples where it is not dead, minus its overall mean."""
        if not self.features.dead_mask.nnz:
            return np.zeros(self.features.x.shape[1], np.float32)
        example_count = len(self.rows)
        dead_counts = self._pad_weights(np.ones((example_count, 1)))[0] @ self.features.dead_mask
        mean = self.covariate_basis.mean(0).astype(np.float32) @ self.projection
        return mean * (dead_counts / (example_count - dead_counts).clip(1)).astype(np.float32)

    def residualise_features(self, selection: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the selected training examples x features, with the covariates regressed out."""
        x = self.features.x[self.rows[selection]]
        x -= self.covariate_basis[selection].astype(np.float32) @ self.projection
        return x

    def combine_examples(self, weights: np.ndarray) -> np.ndarray:
        """Compute weighted sums of the training examples, whose covariates are not regressed out.

        `weights` is training examples x sums. The result is sums x features.
        """
        return self._pad_weights(weights) @ self.features.x

    def adjust_test_features(self, test_rows: np.ndarray) -> np.ndarray:
        """Return `test_rows` x features, minus their expected values. Dead features stay zero."""
        x = self.features.x[test_rows]
        expected = (
            self.compute_basis(test_rows).astype(np.float32) @ self.projection + self.live_offset
        )
        return subtract_expected(x, expected)

    def compute_test_kernel(self, test_rows: np.ndarray) -> np.ndarray:
        """Compute the kernel of the adjusted `test_rows` x the training examples.

        Only rows with dead features need new products. The others follow from the shared kernel.
        """
        if self._test_kernels.get("rows") is not test_rows:
            self._test_kernels.update(rows=test_rows, kernel=self._compute_test_kernel(test_rows))
        return self._test_kernels["kernel"]

    @cached_property
    def _test_kernels(self) -> dict[str, np.ndarray]:
        return {}

    def _compute_test_kernel(self, test_rows: np.ndarray) -> np.ndarray:
        features = self.features
        coefficients = (self._pad_weights(self.covariate_basis) @ features.kernel)[:, self.rows]
        kernel = features.kernel[test_rows][:, self.rows]
        kernel -= self.compute_basis(test_rows).astype(np.float32) @ coefficients
        if features.dead_mask.nnz:
            kernel -= (features.x @ self.live_offset)[self.rows]
            has_dead = features.dead_mask[test_rows].sum(1) > 0
            adjusted_x = self.adjust_test_features(test_rows[has_dead])
            kernel[has_dead] = (adjusted_x @ features.x.T)[:, self.rows]
        return kernel

    def _pad_weights(self, weights: np.ndarray) -> np.ndarray:
        """Convert training examples x sums to sums x all examples, which avoids copying rows."""
        padded = np.zeros((weights.shape[1], len(self.features.x)), np.float32)
        padded[:, self.rows] = weights.T
        return padded

    def split_inner_folds(self, outcome: Outcome, fold_count: int = 5) -> list[np.ndarray]:
        """Return a Boolean mask of the held-out examples for each stratified group fold."""
        if self.is_iterative and isinstance(self.ridge, IterativeRidge):
            return self.ridge.folds
        table = pd.DataFrame({"label": self.labels, "group": self.groups})
        folds = assign_stratified_group_folds(table, outcome, fold_count, self.seed)
        return [folds == fold for fold in np.unique(folds)]
