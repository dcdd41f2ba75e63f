"""Ridge regression by conjugate gradients, for cohorts whose kernel is too large to invert.

An iteration is one product with the kernel, so neither time nor memory grows cubically. A fit is a
generator that yields the vectors to multiply, so that one matrix product serves many fits. The
kernel's largest components precondition the iteration (Frangella et al. 2023). They are computed
without labels, and change only how fast it converges.
"""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass

import numpy as np

from boldlens.models.kernel import PenaltyGrid

# Yields all examples x columns, and receives the product of the kernel with that.
type KernelProducts[Result] = Generator[np.ndarray, np.ndarray, Result]
type KernelOperator = Callable[[np.ndarray], np.ndarray]

_INNER_FOLD_COUNT = 5
_PRECONDITIONER_RANK = 384
_TOLERANCE = 1e-4  # of the residuals' norm, relative to the targets'; bounds the predictions' error
_SEARCH_TOLERANCE = 1e-2  # the same, while the penalties are compared
_MAX_ITERATIONS = 1000  # per penalty; stopping early only acts like a higher penalty


@dataclass(frozen=True)
class _Solution:
    duals: np.ndarray  # training examples x (inner folds + 1) x targets; the last holds none out
    held_out_predictions: np.ndarray  # training examples x targets


class IterativeRidge(PenaltyGrid):
    """Ridge regression on the examples `rows`, with the penalty selected on inner folds.

    It has the methods `fit` and `fit_folds` of `GroupRidge`, but holds out a fifth of the groups at
    a time. An instance solves for one set of targets.

    Parameters
    ----------
    multiply_kernel : callable
        Multiplies the kernel of all examples by a matrix.
    factors : all examples x rank
        The result of `factorise_kernel`.
    covariate_basis, groups, sum_of_squares, residual_sum_of_squares
        As in `GroupRidge`.
    seed : int
        Of the inner folds.

    Attributes
    ----------
    folds : list of Boolean masks of the training examples
    """

    def __init__(
        self,
        multiply_kernel: KernelOperator,
        factors: np.ndarray,
        rows: np.ndarray,
        covariate_basis: np.ndarray,
        groups: np.ndarray,
        sum_of_squares: float,
        residual_sum_of_squares: float,
        seed: int,
    ) -> None:
        super().__init__(covariate_basis, sum_of_squares, residual_sum_of_squares)
        self._multiply_kernel, self._factors, self._rows = multiply_kernel, factors, rows
        codes = np.unique(groups, return_inverse=True)[1]
        fold_numbers = np.random.default_rng(seed).permutation(codes.max() + 1)[codes]
        self.folds = [fold_numbers % _INNER_FOLD_COUNT == i for i in range(_INNER_FOLD_COUNT)]
        # Examples x problems x 1. A problem trains without one fold; the last one, on all examples.
        self._is_training = ~np.column_stack([*self.folds, np.zeros(len(rows), bool)])[..., None]
        self._basis = covariate_basis.astype(np.float32)
        bases = [covariate_basis[mask] for mask in self._is_training[..., 0].T]
        grams = np.array([basis.T @ basis for basis in bases])
        self._inverse_grams = np.linalg.pinv(grams, rtol=1e-6, hermitian=True).astype(np.float32)
        self._mean_weights = (self._is_training / self._is_training.sum(0)).astype(np.float32)
        self._solution: _Solution | None = None

    def fit(self, targets: np.ndarray, penalties: list[float]) -> tuple[np.ndarray, np.ndarray]:
        solution = self._get_solution(targets, penalties)
        return solution.duals[:, -1], solution.held_out_predictions

    def fit_folds(
        self, folds: list[np.ndarray], targets: np.ndarray, penalties: list[float]
    ) -> list[np.ndarray]:
        assert folds is self.folds
        return list(self._get_solution(targets, penalties).duals.swapaxes(0, 1))

    def iter_products(self, targets: np.ndarray, penalties: list[float]) -> KernelProducts[None]:
        """Solve for the descending `penalties`, and retain the best solution for `fit`.

        All are tried, since the held-out error can rise before it falls to its minimum.
        """
        centred = (targets - targets.mean(0)).astype(np.float32)
        adjusted = self._remove_covariates(np.stack([centred] * (len(self.folds) + 1), 1))
        duals = predictions = np.zeros_like(adjusted)
        grams = self._compute_factor_grams()
        min_error, best = np.inf, (penalties[0], duals, predictions)
        for penalty in penalties:
            duals, predictions = yield from self._refine_duals(
                adjusted, penalty, duals, predictions, grams, _SEARCH_TOLERANCE
            )
            error = float(np.square((adjusted - predictions) * ~self._is_training).sum(dtype=float))
            if error < min_error:
                min_error, best = error, (penalty, duals, predictions)
        duals, predictions = yield from self._refine_duals(adjusted, *best, grams, _TOLERANCE)
        self._solution = _Solution(duals, (predictions * ~self._is_training).sum(1))

    def _get_solution(self, targets: np.ndarray, penalties: list[float]) -> _Solution:
        if not self._solution:
            run_together([self.iter_products(targets, penalties)], self._multiply_kernel)
        assert self._solution
        return self._solution

    def _refine_duals(
        self,
        targets: np.ndarray,
        penalty: float,
        duals: np.ndarray,
        predictions: np.ndarray,
        factor_grams: np.ndarray,
        tolerance: float,
    ) -> KernelProducts[tuple[np.ndarray, np.ndarray]]:
        """Run conjugate gradients from `duals`, and update their `predictions` too.

        All arrays are training examples x problems x targets.
        """
        shift = (penalty + self.mean_eigenvalue) * np.eye(factor_grams.shape[1])
        inverse_grams = np.linalg.inv(factor_grams + shift).astype(np.float32)
        max_squares = tolerance**2 * _sum_products(targets, targets)
        residuals = (targets - predictions - penalty * duals) * self._is_training
        direction, previous_norms = np.zeros_like(residuals), np.ones_like(max_squares)
        for _ in range(_MAX_ITERATIONS):
            is_active = _sum_products(residuals, residuals) > max_squares
            if not is_active.any():
                break
            gradient = self._precondition(inverse_grams, residuals)
            norms = _sum_products(residuals, gradient)
            direction = gradient + _divide_where(norms, previous_norms, is_active) * direction
            product = (yield self._pad_rows(direction))[self._rows].reshape(direction.shape)
            prediction_change = self._remove_covariates(product)
            residual_change = (prediction_change + penalty * direction) * self._is_training
            step = _divide_where(norms, _sum_products(direction, residual_change), is_active)
            duals = duals + step * direction
            predictions = predictions + step * prediction_change
            residuals = residuals - step * residual_change
            previous_norms = norms
        return duals, predictions

    def _compute_factor_grams(self) -> np.ndarray:
        """Compute each problem's Gram matrix of the factors, without its covariates' effects."""
        factors = self._factors[self._rows]
        folds = [np.hstack([factors[fold], self._basis[fold]]) for fold in self.folds]
        held_out = np.array([fold.T @ fold for fold in folds], float)
        grams = held_out.sum(0) - np.concatenate([held_out, 0 * held_out[:1]])
        rank = factors.shape[1]
        cross = grams[:, :rank, rank:]
        return grams[:, :rank, :rank] - cross @ self._inverse_grams @ cross.mT

    def _precondition(self, inverses: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Multiply by the inverse of the low-rank kernel plus a shift, by Woodbury's identity."""
        sums = (self._factors.T @ self._pad_rows(residuals)).reshape(-1, *residuals.shape[1:])
        coefficients = (inverses @ sums.swapaxes(0, 1)).swapaxes(0, 1)
        explained = np.tensordot(self._factors, coefficients, 1)[self._rows]
        return self._remove_covariates(residuals - explained) * self._is_training

    def _remove_covariates(self, values: np.ndarray) -> np.ndarray:
        """Subtract the least-squares fit of each problem's training examples from all examples."""
        # The mean goes first, so that a category without training examples loses it too.
        values = values - np.einsum("ept,ep->pt", values, self._mean_weights[..., 0])
        sums = np.tensordot(self._basis, values * self._is_training, (0, 0))
        coefficients = np.einsum("pkc,cpt->kpt", self._inverse_grams, sums)
        return values - np.tensordot(self._basis, coefficients, 1)

    def _pad_rows(self, values: np.ndarray) -> np.ndarray:
        """Convert training examples x problems x targets to all examples x columns."""
        padded = np.zeros((len(self._factors), values[0].size), np.float32)
        padded[self._rows] = values.reshape(len(values), -1)
        return padded


def factorise_kernel(multiply_kernel: KernelOperator, example_count: int) -> np.ndarray:
    """Compute examples x rank factors F, for which F @ F.T approximates the centred kernel.

    This is Nystrom's approximation, on a random subspace after one power iteration.
    """

    def multiply_centred(values: np.ndarray) -> np.ndarray:
        product = multiply_kernel(values - values.mean(0))
        return product - product.mean(0)

    shape = example_count, min(_PRECONDITIONER_RANK, example_count // 4)
    subspace = multiply_centred(np.random.default_rng(0).standard_normal(shape, np.float32))
    subspace = subspace @ _compute_whitening(subspace.T.astype(float) @ subspace, 1e-9)
    product = multiply_centred(subspace)
    return product @ _compute_whitening(subspace.T.astype(float) @ product, 1e-5)


def _compute_whitening(gram: np.ndarray, min_relative_eigenvalue: float) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    floor = max(min_relative_eigenvalue * eigenvalues[-1], 1e-30)
    return (eigenvectors / np.sqrt(eigenvalues.clip(floor))).astype(np.float32)


def run_together(fits: Iterable[KernelProducts[None]], multiply_kernel: KernelOperator) -> None:
    """Run `fits` to their ends, with one call of `multiply_kernel` per iteration of all."""
    requests = {fit: next(fit, None) for fit in fits}
    while pending := {fit: vectors for fit, vectors in requests.items() if vectors is not None}:
        product = multiply_kernel(np.hstack(list(pending.values())))
        ends = np.cumsum([vectors.shape[1] for vectors in pending.values()])
        for fit, columns in zip(pending, np.hsplit(product, ends[:-1]), strict=True):
            try:
                requests[fit] = fit.send(columns)
            except StopIteration:
                requests[fit] = None


def _sum_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ept,ept->pt", first, second, dtype=float)


def _divide_where(numerator: np.ndarray, denominator: np.ndarray, mask: np.ndarray) -> np.ndarray:
    quotient = np.divide(numerator, denominator, out=np.zeros_like(numerator), where=mask)
    return quotient.astype(np.float32)
