"""Ridge regression in its dual form, with the penalty selected by leaving out each group.

A group's held-out residuals are its dual weights times the inverse of its block of the `Precision`
matrix (Rifkin and Lippert 2007). So no group is ever refitted, for any number of targets.
"""

from collections.abc import Iterator

import numpy as np

from boldlens.models.inverses import KernelInverses, Precision, invert_cholesky_factor

# The penalties are powers of sqrt(10), so that folds share them. These exponents are relative to
# the power that is nearest to the training kernel's mean eigenvalue.
PENALTY_STEPS = range(-3, 4)
_MIN_RELATIVE_PENALTY = 1e-4  # of the kernel's diagonal; a lower one is below float32's rounding
_JITTER = 1e-4  # relative to the diagonal of P


class SharedTargets:
    """Targets of all examples, examples x problems x targets, whose products all folds share."""

    def __init__(self, values: np.ndarray) -> None:
        self.shape = values.shape
        self.values = (values - values.mean(0)).reshape(len(values), -1).astype(np.float32)
        self._products: dict[float, np.ndarray] = {}

    def multiply_inverse(self, inverses: KernelInverses, penalty: float) -> np.ndarray:
        """Compute G @ values, once per penalty. `inverses` must be the same in every call."""
        if penalty not in self._products:
            self._products[penalty] = inverses.get_inverse(penalty) @ self.values
        return self._products[penalty]


class PenaltyGrid:
    """The penalties that suit the scale of the training features. See `GroupRidge`."""

    def __init__(
        self, covariate_basis: np.ndarray, sum_of_squares: float, residual_sum_of_squares: float
    ) -> None:
        example_count, covariate_count = covariate_basis.shape
        self._min_penalty = max(_MIN_RELATIVE_PENALTY * sum_of_squares / example_count, 1e-12)
        self.mean_eigenvalue = max(
            residual_sum_of_squares / max(example_count - covariate_count, 1), self._min_penalty
        )

    def list_penalties(self, relative: float | None, steps: range = PENALTY_STEPS) -> list[float]:
        """List the grid in descending order, or only `relative` times the mean eigenvalue."""
        if relative is not None:
            return [max(relative * self.mean_eigenvalue, self._min_penalty)]
        centre = round(2 * np.log10(self.mean_eigenvalue))
        return [max(10 ** ((centre + step) / 2), self._min_penalty) for step in reversed(steps)]


class GroupRidge(PenaltyGrid):
    """Ridge regression with unpenalised covariates. A subclass provides the `Precision`.

    Parameters
    ----------
    covariate_basis : training examples x covariates
        An orthonormal basis of the covariates, including the intercept.
    groups : array with a value per training example
        Examples with equal values are held out together.
    sum_of_squares, residual_sum_of_squares : float
        Of the training features, before and after the covariates are regressed out.
    """

    def __init__(
        self,
        covariate_basis: np.ndarray,
        groups: np.ndarray,
        sum_of_squares: float,
        residual_sum_of_squares: float,
    ) -> None:
        super().__init__(covariate_basis, sum_of_squares, residual_sum_of_squares)
        self._basis = covariate_basis
        self._group_rows = _index_groups_by_size(groups)

    def fit(self, targets: np.ndarray, penalties: list[float]) -> tuple[np.ndarray, np.ndarray]:
        """Solve with the first of `penalties` that has the lowest held-out error.

        Returns
        -------
        dual : examples x targets, like `targets`
        held_out_predictions : examples x targets
            Each example's prediction while its group is held out, without the covariates' part.
        """
        targets = self._centre_targets(targets)
        _, dual, residuals = self._select_solution(targets, penalties)
        # An infinite penalty leaves only the covariates.
        covariates_only = Precision(1.0, np.arange(len(targets)), self._basis.T)
        baseline = self._compute_residuals(covariates_only, covariates_only.multiply(targets))
        return dual, baseline - residuals

    def fit_folds(
        self, folds: list[np.ndarray], targets: np.ndarray, penalties: list[float]
    ) -> list[np.ndarray]:
        """Solve without each fold in turn, and then with all examples, under one penalty.

        Parameters
        ----------
        folds : Boolean masks of the held-out examples
        targets : examples x targets

        Returns
        -------
        list of dual weights, each examples x targets
            One per fold, followed by that of all examples.
        """
        precision, dual, _ = self._select_solution(self._centre_targets(targets), penalties)
        jitter = _JITTER * precision.compute_diagonal().mean()
        fold_duals = []
        for held_out in folds:
            (block,) = precision.compute_blocks(np.flatnonzero(held_out)[None])
            residuals = np.zeros_like(dual)
            block[np.diag_indices(len(block))] += jitter
            residuals[held_out] = np.linalg.solve(block, dual[held_out])
            fold_duals.append(dual - precision.multiply(residuals))
        return [*fold_duals, dual]

    def fit_problems(
        self, targets: SharedTargets, rows: np.ndarray, penalties: list[float]
    ) -> np.ndarray:
        """Solve independent problems, each with its best penalty. Return their dual weights.

        `rows` are the training examples among `targets`. The result is examples x (problems x
        targets).
        """
        width = targets.shape[2]
        best_duals = np.zeros((len(rows), targets.values.shape[1]), np.float32)
        min_errors = np.full(targets.shape[1], np.inf)
        for precision, dual in self._iter_solutions(targets, rows, penalties):
            residuals = self._compute_residuals(precision, dual)
            errors = np.einsum("ec,ec->c", residuals, residuals).reshape(-1, width).sum(1)
            np.copyto(best_duals, dual, where=np.repeat(errors < min_errors, width))
            min_errors = np.minimum(errors, min_errors)
        return best_duals

    def _get_precision(self, penalty: float) -> Precision:
        raise NotImplementedError

    def _iter_solutions(
        self, targets: SharedTargets, rows: np.ndarray, penalties: list[float]
    ) -> Iterator[tuple[Precision, np.ndarray]]:
        values = targets.values[rows]
        for precision in map(self._get_precision, penalties):
            yield precision, precision.multiply(values)

    def _centre_targets(self, targets: np.ndarray) -> np.ndarray:
        return (targets - targets.mean(0)).astype(self._basis.dtype)

    def _select_solution(
        self, targets: np.ndarray, penalties: list[float]
    ) -> tuple[Precision, np.ndarray, np.ndarray]:
        def solve_dual(penalty: float) -> tuple[Precision, np.ndarray, np.ndarray]:
            precision = self._get_precision(penalty)
            dual = precision.multiply(targets)
            return precision, dual, self._compute_residuals(precision, dual)

        return min(map(solve_dual, penalties), key=lambda solution: np.square(solution[2]).sum())

    def _compute_residuals(self, precision: Precision, dual: np.ndarray) -> np.ndarray:
        """Compute each example's residuals while its group is held out.

        A group's block is singular if a covariate isolates it, such as a site with one subject.
        """
        diagonal = precision.compute_diagonal()
        jitter = _JITTER * diagonal.mean() + 1e-20
        residuals = dual / diagonal.clip(10 * jitter)[:, None]
        for indices in self._group_rows:
            blocks = precision.compute_blocks(indices)
            blocks += jitter * np.eye(indices.shape[1], dtype=blocks.dtype)
            residuals[indices] = np.linalg.inv(blocks) @ dual[indices]
        return residuals


class KernelRidge(GroupRidge):
    """Ridge regression on the examples `rows` of the kernel of `inverses`."""

    def __init__(
        self,
        inverses: KernelInverses,
        rows: np.ndarray,
        covariate_basis: np.ndarray,
        groups: np.ndarray,
    ) -> None:
        kernel = inverses.kernel
        basis = covariate_basis.astype(kernel.dtype)
        total = float(kernel.diagonal()[rows].sum(dtype=float))
        explained = np.vdot(basis, Precision(kernel, rows, basis[:0]).multiply_base(basis))
        super().__init__(basis, groups, total, total - float(explained))
        self._inverses, self._rows = inverses, rows
        self._other_rows = np.setdiff1d(np.arange(len(kernel)), rows, assume_unique=True)
        self._factorisations: dict[float, tuple[Precision, np.ndarray]] = {}

    def _get_precision(self, penalty: float) -> Precision:
        return self._factorise(penalty)[0]

    def _factorise(self, penalty: float) -> tuple[Precision, np.ndarray]:
        """Return the precision, and inv(L) for the Cholesky factor L of G_hh."""
        if penalty not in self._factorisations:
            inverse = self._inverses.get_inverse(penalty)
            other_rows = inverse[self._other_rows]
            whitening = invert_cholesky_factor(other_rows[:, self._other_rows])
            removal = whitening @ other_rows.take(self._rows, 1)
            weighted_basis = Precision(inverse, self._rows, removal).multiply(self._basis)
            covariates = invert_cholesky_factor(self._basis.T @ weighted_basis) @ weighted_basis.T
            precision = Precision(inverse, self._rows, np.vstack([removal, covariates]))
            self._factorisations[penalty] = precision, whitening
        return self._factorisations[penalty]

    def _iter_solutions(
        self, targets: SharedTargets, rows: np.ndarray, penalties: list[float]
    ) -> Iterator[tuple[Precision, np.ndarray]]:
        """Start from G @ targets of all examples, in which the others' targets cancel."""
        if not len(self._other_rows):
            yield from super()._iter_solutions(targets, rows, penalties)
            return
        values = targets.values[rows]
        for penalty in penalties:
            precision, whitening = self._factorise(penalty)
            product = targets.multiply_inverse(self._inverses, penalty)
            covariate_factors = precision.factors[len(whitening) :]
            coefficients = [whitening @ product[self._other_rows], covariate_factors @ values]
            dual = product[rows]
            dual -= precision.factors.T @ np.vstack(coefficients)
            yield precision, dual


class PrimalRidge(GroupRidge):
    """Ridge regression on `x`, training examples x features, where features are few."""

    def __init__(self, x: np.ndarray, covariate_basis: np.ndarray, groups: np.ndarray) -> None:
        residuals = covariate_basis @ (covariate_basis.T @ x)
        np.subtract(x, residuals, out=residuals)
        gram = residuals.T @ residuals
        sum_of_squares = float(np.einsum("ef,ef->", x, x, dtype=float))
        super().__init__(covariate_basis, groups, sum_of_squares, float(gram.trace()))
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        self._eigenvalues = eigenvalues.clip(0)
        # The principal components, and then the covariates. All penalties share them.
        self._factors = np.empty((x.shape[1] + covariate_basis.shape[1], len(x)))
        np.matmul(eigenvectors.T, residuals.T, out=self._factors[: x.shape[1]])
        self._factors[x.shape[1] :] = covariate_basis.T

    def _get_precision(self, penalty: float) -> Precision:
        weights = np.append(1 / (self._eigenvalues + penalty), np.ones(self._basis.shape[1]))
        return Precision(1 / penalty, np.arange(len(self._basis)), self._factors, weights / penalty)


def _index_groups_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """Return row indices as groups x members, with one array per group size above 1."""
    order = np.argsort(groups, kind="stable")
    sizes = np.unique(groups, return_counts=True)[1]
    size_by_row = np.repeat(sizes, sizes)
    return [order[size_by_row == size].reshape(-1, size) for size in np.unique(sizes[sizes > 1])]
