"""FXP-Net's fuzzy prototype head on ridge regression, through one filter per region."""

from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy import sparse
from scipy.cluster.vq import kmeans
from scipy.optimize import minimize

from boldlens.models.connectivity_model import Permutations
from boldlens.models.fuzzy import NumpyFuzzyHead
from boldlens.models.head_settings import HeadSettings
from boldlens.models.ridge import Ridge, RidgeSettings
from boldlens.models.training_sample import TrainingSample
from boldlens.settings import Count, NonNegative, Positive, Section

_COMPONENT_SD = 0.5  # of a principal component's latent unit, relative to that of the scores
_FINITE_DIFFERENCE_STEP = 1e-4  # in the latent space


class FilterSettings(HeadSettings, RidgeSettings):
    latent: Annotated[int, Field(ge=2)] = 3  # with several classes, one more for each further score
    prototypes_per_class: Count = 3
    initial_width: Positive = 1.5
    anchoring: NonNegative = 10.0  # L2 penalty towards the initial head, in units of examples


class FilterPrototypes(Ridge):
    """A fuzzy prototype head on a linear encoding of the regions' filter responses.

    A region's filter is the ridge weights of its edges and local measures. The filters fit their
    training examples almost perfectly, so the head is fitted on each example's held-out responses.
    The first latent units are the sums of the responses, which are ridge's scores. The others are
    their principal components. The array "encoder", features x latent, computes all of them.
    """

    Settings: ClassVar[type[Section]] = FilterSettings

    @property
    def head(self) -> NumpyFuzzyHead:
        names = [field.name for field in fields(NumpyFuzzyHead)]
        return NumpyFuzzyHead(**{name: self.arrays[f"head.{name}"] for name in names})

    def fit(self, sample: TrainingSample) -> np.ndarray:
        labels, features = sample.labels.astype(int), sample.features
        folds = sample.split_inner_folds(self.outcome)
        targets = self.outcome.encode_targets(labels)
        duals = sample.ridge.fit_folds(folds, targets, self.list_penalties(sample))
        filters = sample.combine_examples(np.hstack(duals))
        filters = filters.reshape(len(duals), self.outcome.width, -1)
        responses = np.zeros((len(labels), self.outcome.width, features.region_count))
        for held_out, fold_filters in zip(folds, filters[:-1], strict=True):
            for chunk in features.split_into_chunks(np.flatnonzero(held_out)):
                x = sample.residualise_features(chunk)
                for score_index, weights in enumerate(fold_filters):
                    responses[chunk, score_index] = (x * weights) @ features.incidence

        loadings = compute_latent_loadings(responses, self.settings.latent - 1)
        self.arrays["encoder"] = build_encoder(filters[-1], features.incidence, loadings)
        z = np.tensordot(responses, loadings, 2)
        head = self._optimise_head(self._initialise_head(z, labels), z, labels)
        self.arrays |= {f"head.{name}": array for name, array in vars(head).items()}
        return self._score_latent(z)

    def encode_latent(self, x: np.ndarray) -> np.ndarray:
        """Encode examples x centred features as examples x latent."""
        return (x @ self.arrays["encoder"]).astype(float)

    def compute_scores(self, x: np.ndarray) -> np.ndarray:
        return self._score_latent(self.encode_latent(x))

    def compute_slopes(self, x: np.ndarray) -> np.ndarray:
        return self.arrays["encoder"] @ self._compute_jacobians(self._score_latent, x).mean(0)

    def compute_membership_jacobians(self, x: np.ndarray) -> np.ndarray:
        """Differentiate the memberships by the latent units, as examples x latent x prototypes."""
        return self._compute_jacobians(self.head.compute_memberships, x)

    def predict_permutations(
        self, sample: TrainingSample, permutations: Permutations, test_rows: np.ndarray
    ) -> None:
        return None

    def _score_latent(self, z: np.ndarray) -> np.ndarray:
        logits = self.head.compute_logits(z, self.settings)
        return np.diff(logits) if logits.shape[1] == 2 else logits - logits.mean(1, keepdims=True)

    def _compute_jacobians(
        self, function: Callable[[np.ndarray], np.ndarray], x: np.ndarray
    ) -> np.ndarray:
        """Differentiate a `function` of the latent units, by central differences."""
        z = self.encode_latent(x)
        steps = _FINITE_DIFFERENCE_STEP * np.eye(z.shape[1])
        differences = [function(z + step) - function(z - step) for step in steps]
        return np.stack(differences, 1) / (2 * _FINITE_DIFFERENCE_STEP)

    def _initialise_head(self, z: np.ndarray, labels: np.ndarray) -> NumpyFuzzyHead:
        """Put the prototypes at each class's k-means centres. The linear branch uses the scores."""
        score_count, class_count = self.outcome.width, self.outcome.output_count
        per_class = self.settings.prototypes_per_class
        prototypes = np.zeros((class_count, per_class, z.shape[1]))
        for label, class_prototypes in enumerate(prototypes):
            members = z[labels == label] if label in labels else z
            cluster_count = min(per_class, len(members))
            centres, _ = kmeans(members[:, score_count:], cluster_count, iter=3, rng=0)
            class_prototypes[:, :score_count] = members[:, :score_count].mean(0)
            class_prototypes[:, score_count:] = np.resize(centres, (per_class, centres.shape[1]))
        weight = np.zeros((class_count, z.shape[1]))
        weight[:, :score_count] = [[-1], [1]] if score_count == 1 else 2 * np.eye(class_count)
        prototype_count = class_count * per_class
        return NumpyFuzzyHead(
            prototypes=prototypes.reshape(prototype_count, -1),
            log_widths=np.full(prototype_count, np.log(self.settings.initial_width)),
            raw_weights=np.zeros(prototype_count),
            weight=weight,
            bias=np.zeros(class_count),
        )

    def _optimise_head(
        self, head: NumpyFuzzyHead, z: np.ndarray, labels: np.ndarray
    ) -> NumpyFuzzyHead:
        """Minimise FXP-Net's loss plus the `anchoring` penalty, by L-BFGS on all examples."""
        initial = head.to_vector()
        weights = self.outcome.compute_example_weights(labels)
        anchoring = self.settings.anchoring / len(z)

        def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            candidate = head.with_parameters(parameters)
            loss, gradient = candidate.compute_loss_and_gradient(z, labels, weights, self.settings)
            offset = parameters - initial
            return loss + anchoring * offset @ offset / 2, gradient + anchoring * offset

        solution = minimize(
            compute_objective, initial, jac=True, method="L-BFGS-B", options={"ftol": 1e-6}
        )
        return head.with_parameters(solution.x)


def build_encoder(
    filters: np.ndarray, incidence: sparse.csr_array, loadings: np.ndarray
) -> np.ndarray:
    """Compose the filters and the loadings into one linear map, features x latent.

    Parameters
    ----------
    filters : scores x features
    incidence : features x regions
    loadings : scores x regions x latent
    """
    terms = (
        score_filter[:, None] * (incidence @ score_loadings)
        for score_filter, score_loadings in zip(filters, loadings, strict=True)
    )
    return np.asarray(sum(terms), np.float32)


def compute_latent_loadings(responses: np.ndarray, component_count: int) -> np.ndarray:
    """Compute the linear map from the filter responses to the latent units.

    Parameters
    ----------
    responses : examples x scores x regions

    Returns
    -------
    scores x regions x (scores + `component_count`)
        First each score's sum over the regions. Then the principal components of the responses,
        after those sums are regressed out, or zeros if there are too few regions.
    """
    example_count, score_count, region_count = responses.shape
    centred = (responses - responses.mean(0)).reshape(example_count, -1)
    sum_loadings = np.repeat(np.eye(score_count), region_count, 0)
    sums = centred @ sum_loadings
    coefficients = np.linalg.lstsq(sums, centred, rcond=1e-4)[0]
    residuals = centred - sums @ coefficients
    _, eigenvectors = np.linalg.eigh(residuals.T @ residuals)
    components = eigenvectors[:, ::-1][:, :component_count]
    # An eigenvector's sign is arbitrary, so make its largest entry positive.
    components *= np.sign(components[np.abs(components).argmax(0), range(components.shape[1])])
    components -= sum_loadings @ (coefficients @ components)
    sum_sd = max(sums.std(), 1e-30)
    components *= _COMPONENT_SD / (centred @ components).std(0).clip(1e-4 * sum_sd)
    loadings = np.hstack([sum_loadings / sum_sd, components])
    missing_count = score_count + component_count - loadings.shape[1]
    return np.pad(loadings, ((0, 0), (0, missing_count))).reshape(score_count, region_count, -1)
