"""The standard baseline: a linear model of tangent-space connectivity (Varoquaux et al. 2010).

nilearn's ConnectivityMeasure computes the same features, more slowly.
"""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy import linalg
lazy from sklearn.linear_model import LogisticRegression

from boldlens.models import MAX_INVERTED_EXAMPLES
from boldlens.models.connectivity_features import ConnectivityFeatures
from boldlens.models.connectivity_model import ConnectivityModel, Permutations
from boldlens.models.ridge import Ridge, RidgeSettings
from boldlens.models.search_space import SearchRange, SearchSpace
from boldlens.models.training_sample import TrainingSample
from boldlens.series.eigen import compose_symmetric, decompose_symmetric
from boldlens.settings import Section
lazy from boldlens.cohort.covariates import regress_out_basis

_MAX_CHUNK_ENTRIES = 200_000  # matrices x regions x regions, to stay in the processor's cache
_MIN_EIGENVALUE = 1e-7  # rounding can make a tiny one negative


class ReferenceSettings(Section):
    # Newton steps from the arithmetic towards the geometric mean of the covariances.
    reference_steps: Annotated[int, Field(ge=0)] = 1


class TangentSettings(ReferenceSettings, RidgeSettings):
    """For classes, `penalty` is `alpha` of scikit-learn's logistic regression, and 1 unless set."""


class TangentSpace(ConnectivityModel):
    """Embeds a covariance C as logm(W C W), where W whitens the training subjects' mean."""

    averages_runs = False

    def fit_embedding(self, features: ConnectivityFeatures, rows: np.ndarray) -> None:
        chunks = _iter_matrix_chunks(features, rows)
        reference = sum((chunk.sum(0) for chunk in chunks), np.zeros(())) / len(rows)
        self._set_reference(reference)
        for _ in range(self.settings.reference_steps):
            root = _transform_eigenvalues(reference, np.sqrt)
            step = self._compute_newton_step(features, rows)
            reference = root @ _transform_eigenvalues(step, np.exp, -np.inf) @ root
            self._set_reference(reference)

    def _compute_newton_step(self, features: ConnectivityFeatures, rows: np.ndarray) -> np.ndarray:
        """Compute the mean tangent matrix, divided by the curvature of the squared distances.

        The curvature is 1 along the identity. In other directions it is on average the mean of
        x / tanh(x), over half the differences x of the log eigenvalues (Bini and Iannazzo 2013).
        """
        identity = np.eye(features.region_count)
        mean_tangent, curvature = np.zeros_like(identity), 0.0
        for chunk in _iter_matrix_chunks(features, rows):
            logarithms, eigenvectors = self._decompose_whitened(chunk)
            mean_tangent += compose_symmetric(logarithms, eigenvectors).sum(0) / len(rows)
            x = np.abs(logarithms[:, :, None] - logarithms[:, None]).clip(1e-4) / 2
            curvature += float((x / np.tanh(x)).mean((1, 2)).sum()) / len(rows)
        isotropic = identity * mean_tangent.diagonal().mean()
        return isotropic + (mean_tangent - isotropic) / curvature

    def embed_features(self, features: ConnectivityFeatures) -> ConnectivityFeatures:
        """Return the lower triangles of the tangent matrices, scaled as nilearn scales them."""
        rows, columns = np.tril_indices(features.region_count)
        scale = compute_triangle_scale(features.region_count)
        triangles = [
            compose_symmetric(*self._decompose_whitened(chunk))[:, rows, columns] * scale
            for chunk in _iter_matrix_chunks(features, np.arange(len(features.x)))
        ]
        return ConnectivityFeatures(
            np.concatenate(triangles), (rows, columns), features.region_count
        )

    def _set_reference(self, reference: np.ndarray) -> None:
        whitening = _transform_eigenvalues(reference, lambda values: values**-0.5)
        self.arrays["whitening"] = whitening.astype(np.float32)

    def _decompose_whitened(self, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the eigenvalues and eigenvectors of the tangent matrices."""
        whitening = self.arrays["whitening"]
        eigenvalues, eigenvectors = decompose_symmetric(whitening @ covariances @ whitening)
        return np.log(eigenvalues.clip(_MIN_EIGENVALUE)), eigenvectors


class Tangent(TangentSpace, Ridge):
    """Logistic regression for classes, and ridge regression for a continuous outcome."""

    Settings = TangentSettings
    search_space: ClassVar[SearchSpace] = {"penalty": SearchRange(1e-3, 1e3, log=True)}

    def fit(self, sample: TrainingSample) -> np.ndarray:
        if not self.outcome.classes:
            return super().fit(sample)
        # The weights lie in the span of the examples, which has far fewer dimensions than edges.
        coordinates, to_weights = _compute_coordinates(sample)
        labels = sample.labels.astype(int)
        penalty = self.settings.penalty or 1.0

        def fit_logistic_regression(sample_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            model = LogisticRegression(alpha=penalty, max_iter=1000)
            model.fit(coordinates, labels, sample_weight=sample_weight)
            return model.coef_.T, model.intercept_

        held_out_scores = np.zeros((len(labels), self.outcome.width))
        for held_out in sample.split_inner_folds(self.outcome):
            # Held-out examples get a negligible weight, so that no class is ever absent.
            slopes, bias = fit_logistic_regression(np.where(held_out, 1e-9, 1))
            held_out_scores[held_out] = coordinates[held_out] @ slopes + bias
        slopes, bias = fit_logistic_regression(np.ones(len(labels)))
        self.arrays |= {"weights": to_weights(slopes), "bias": bias}
        return held_out_scores

    def predict_permutations(
        self, sample: TrainingSample, permutations: Permutations, test_rows: np.ndarray
    ) -> np.ndarray | None:
        return (
            None
            if self.outcome.classes
            else super().predict_permutations(sample, permutations, test_rows)
        )


def compute_triangle_scale(region_count: int) -> np.ndarray:
    """Return weights that scale a lower triangle to the matrix's Frobenius norm over sqrt(2)."""
    rows, columns = np.tril_indices(region_count)
    return np.where(rows == columns, 0.5**0.5, 1).astype(np.float32)


def _compute_coordinates(
    sample: TrainingSample,
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Express the residualised training examples in an orthonormal basis of their span.

    Returns
    -------
    coordinates : examples x components
        The features themselves, if the kernel is too large to decompose.
    to_weights : callable
        Maps components x scores to features x scores.
    """
    if len(sample.features.x) > MAX_INVERTED_EXAMPLES:
        return sample.residualise_features(), lambda slopes: slopes
    kernel = sample.features.kernel[np.ix_(sample.rows, sample.rows)]
    kernel = regress_out_basis(
        regress_out_basis(kernel, sample.covariate_basis).T, sample.covariate_basis
    )
    eigenvalues, eigenvectors = linalg.eigh(kernel, check_finite=False, driver="evd")
    is_nonzero = eigenvalues > max(1e-4 * eigenvalues.mean(), 1e-6 * eigenvalues[-1], 1e-12)
    eigenvectors, singular_values = eigenvectors[:, is_nonzero], np.sqrt(eigenvalues[is_nonzero])
    coordinates, to_dual = eigenvectors * singular_values, eigenvectors / singular_values
    return coordinates.astype(float), lambda slopes: sample.combine_examples(to_dual @ slopes).T


def _iter_matrix_chunks(features: ConnectivityFeatures, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Dead regions get unit variance, because a singular matrix has no logarithm."""
    diagonal = np.arange(features.region_count)
    chunk_size = math.ceil(_MAX_CHUNK_ENTRIES / features.x.shape[1])
    for chunk in np.split(rows, range(chunk_size, len(rows), chunk_size)):
        matrices = features.x[chunk].reshape(
            len(chunk), features.region_count, features.region_count
        )
        matrices[:, diagonal, diagonal] += matrices[:, diagonal, diagonal] == 0
        yield matrices


def _transform_eigenvalues(
    matrix: np.ndarray,
    function: Callable[[np.ndarray], np.ndarray],
    minimum: float = _MIN_EIGENVALUE,
) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return compose_symmetric(function(eigenvalues.clip(minimum)), eigenvectors)
