"""Connectome-based predictive modelling (Finn et al. 2015; Shen et al. 2017)."""

import math
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy.special import expit, stdtrit

from boldlens.models.connectivity_features import ConnectivityFeatures
from boldlens.models.connectivity_model import ConnectivityModel, Permutations
from boldlens.models.search_space import SearchRange, SearchSpace
from boldlens.models.training_sample import TrainingSample
from boldlens.settings import Section

_MAX_CHUNK_ENTRIES = 5_000_000  # edges x permutations
_NEWTON_STEP_COUNT = 30


class CpmSettings(Section):
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.01  # two-sided p-value of an edge


class Cpm(ConnectivityModel):
    """Linear or logistic regression on the strengths of the positive and the negative network.

    A network holds the edges whose correlation with the outcome has that sign and a p-value below
    `threshold`. Its strength is the sum of those edges.
    """

    Settings = CpmSettings
    search_space: ClassVar[SearchSpace] = {"threshold": SearchRange(1e-4, 0.2, log=True)}

    def fit(self, sample: TrainingSample) -> np.ndarray:
        x, labels = _residualise_edges(sample), sample.labels
        covariate_count = sample.covariate_basis.shape[1]
        held_out_scores = np.zeros((len(x), 1))
        for held_out in sample.split_inner_folds(self.outcome):
            weights, bias = self._fit_weights(x[~held_out], labels[~held_out], covariate_count)
            held_out_scores[held_out] = x[held_out] @ weights + bias
        weights, bias = self._fit_weights(x, labels, covariate_count)
        local_measure_count = sample.features.x.shape[1] - len(weights)
        self.arrays |= {
            "weights": np.pad(weights, ((0, local_measure_count), (0, 0))),
            "bias": bias,
        }
        return held_out_scores

    def predict_permutations(
        self, sample: TrainingSample, permutations: Permutations, test_rows: np.ndarray
    ) -> np.ndarray | None:
        """Refit by least squares, also for classes, where it ranks almost as the logits do."""
        labels = permutations.labels[sample.rows]
        x = _residualise_edges(sample)
        training_count, edge_count = x.shape
        covariate_count = sample.covariate_basis.shape[1]
        stacked_x = np.vstack([x, sample.adjust_test_features(test_rows)[:, :edge_count]])
        centred_labels = (labels - labels.mean(0)).astype(np.float32)
        chunk_count = math.ceil(labels.shape[1] * edge_count / _MAX_CHUNK_ENTRIES)
        predictions = []
        for chunk in np.array_split(centred_labels, chunk_count, 1):
            masks = self._select_edges(x, chunk, covariate_count)
            # Permutations x examples x 2.
            strengths = np.array([stacked_x @ mask for mask in masks]).T
            slopes = np.linalg.pinv(strengths[:, :training_count]) @ chunk.T[..., None]
            predictions.append(strengths[:, training_count:] @ slopes)
        return np.concatenate(predictions).swapaxes(0, 1)

    def _select_edges(
        self, x: np.ndarray, centred_labels: np.ndarray, covariate_count: int
    ) -> list[np.ndarray]:
        """Return the masks of the positive and the negative network, each edges x label columns."""
        degrees_of_freedom = max(len(x) - covariate_count - 1, 1)
        critical_t = stdtrit(degrees_of_freedom, 1 - self.settings.threshold / 2)
        critical_r = critical_t / np.sqrt(critical_t**2 + degrees_of_freedom)
        edge_norms = np.sqrt((np.einsum("se,se->e", x, x) - len(x) * x.mean(0) ** 2).clip(1e-12))
        label_norms = np.linalg.norm(centred_labels, axis=0).clip(1e-12)
        r = (x.T @ centred_labels) / edge_norms[:, None] / label_norms
        return [(r > critical_r).astype(np.float32), (r < -critical_r).astype(np.float32)]

    def _fit_weights(
        self, x: np.ndarray, y: np.ndarray, covariate_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, edges x 1, and the bias."""
        centred_labels = (y - y.mean()).astype(np.float32)[:, None]
        masks = np.hstack(self._select_edges(x, centred_labels, covariate_count))
        design = np.column_stack([x @ masks, np.ones(len(x))])
        if self.outcome.classes:
            coefficients = _fit_logistic_regression(design, y)
        else:
            coefficients = np.linalg.lstsq(design, y)[0]
        return (masks @ coefficients[:2, None]).astype(np.float32), coefficients[2:]


def _residualise_edges(sample: TrainingSample) -> np.ndarray:
    return sample.residualise_features()[:, : count_edge_features(sample.features)]


def count_edge_features(features: ConnectivityFeatures) -> int:
    """Count the features that are edges. They precede the local measures."""
    return int((features.region_pairs[0] != features.region_pairs[1]).sum())


def _fit_logistic_regression(design: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Use Newton's method. A small penalty keeps the solution finite for separable classes."""
    coefficients = np.zeros(design.shape[1])
    penalty = 1e-6 * np.diag(design.var(0) + 1e-6)
    for _ in range(_NEWTON_STEP_COUNT):
        p = expit(design @ coefficients)
        hessian = (design.T * (p * (1 - p))) @ design + penalty
        gradient = design.T @ (y - p) - penalty @ coefficients
        coefficients += np.linalg.solve(hessian, gradient)
    return coefficients
