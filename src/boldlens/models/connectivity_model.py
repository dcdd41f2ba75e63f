"""The base class of connectivity models, which are fitted without torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from boldlens.cohort.outcome import Outcome
from boldlens.models.connectivity_features import ConnectivityFeatures
from boldlens.models.iterative import KernelProducts
from boldlens.models.kernel import SharedTargets
from boldlens.models.search_space import SearchSpace
from boldlens.models.training_sample import TrainingSample
from boldlens.settings import Section


@dataclass(frozen=True, eq=False)
class Permutations:
    """Permuted labels, examples x permutations. An example outside the cohort has any label."""

    labels: np.ndarray
    outcome: Outcome

    @cached_property
    def targets(self) -> SharedTargets:
        encoded = self.outcome.encode_targets(self.labels.ravel())
        return SharedTargets(encoded.reshape(*self.labels.shape, -1))


class ConnectivityModel:
    """The base class of the models that take one connectivity vector per example.

    A subclass defines `Settings` and `fit`, which fills `arrays`. Only `arrays` is stored. By
    default the model is linear in its centred features, with the arrays "weights" (features x
    scores) and "bias".
    """

    Settings: ClassVar[type[Section]]
    tuned: ClassVar[Mapping[str, Any]] = {}
    search_space: ClassVar[SearchSpace] = {}
    min_frames: ClassVar[int] = 1
    min_regions: ClassVar[int] = 2
    averages_runs: bool = True  # a subject's runs are averaged to one example

    def __init__(self, region_count: int, settings: Any, outcome: Outcome) -> None:
        self.region_count = region_count
        self.settings = settings
        self.outcome = outcome
        self.arrays: dict[str, np.ndarray] = {}

    def fit_embedding(self, features: ConnectivityFeatures, rows: np.ndarray) -> None:
        """Fit the parameters of `embed_features` on the training `rows`, without their labels."""

    def embed_features(self, features: ConnectivityFeatures) -> ConnectivityFeatures:
        """Transform connectivity measures to the model's features. The default is the identity."""
        return features

    def iter_products(self, sample: TrainingSample) -> KernelProducts[None]:
        """Do the part of `fit` that iterates on the kernel, so that fits share its products."""
        yield from ()

    def fit(self, sample: TrainingSample) -> np.ndarray:
        """Fit on `sample`, and return examples x scores, each while its group is held out."""
        raise NotImplementedError

    def compute_scores(self, x: np.ndarray) -> np.ndarray:
        """Compute examples x scores from examples x centred features."""
        return x @ self.arrays["weights"] + self.arrays["bias"]

    def compute_slopes(self, x: np.ndarray) -> np.ndarray:
        """Compute the gradient of the scores, features x scores, averaged over the examples `x`."""
        return self.arrays["weights"]

    def score_test_examples(
        self, sample: TrainingSample, test_rows: np.ndarray, permutations: Permutations | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the scores of `test_rows` after `fit`, and any `predict_permutations`."""
        permuted = None
        if permutations:
            permuted = self.predict_permutations(sample, permutations, test_rows)
        chunks = map(sample.adjust_test_features, sample.features.split_into_chunks(test_rows))
        return np.concatenate(list(map(self.compute_scores, chunks))), permuted

    def predict_permutations(
        self, sample: TrainingSample, permutations: Permutations, test_rows: np.ndarray
    ) -> np.ndarray | None:
        """Refit on each permutation of the labels, and predict `test_rows`.

        Parameters
        ----------
        test_rows : array of int
            Indices in `sample.features`.

        Returns
        -------
        test rows x permutations x scores, or None
            The scores have no intercept. None if the model cannot refit cheaply.
        """
        return None

    def export_state(self) -> dict[str, np.ndarray]:
        return self.arrays

    def restore_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.arrays = dict(state)


def compute_logit_scale(held_out_predictions: np.ndarray, targets: np.ndarray) -> float:
    """Compute the factor that converts least-squares predictions of classes to logits.

    As in linear discriminant analysis, it is the inverse of the residual variance. Both arguments
    are examples x scores, and the predictions have no intercept.
    """
    centred = targets - targets.mean(0)
    total_variance = np.square(centred).mean()
    residual_variance = min(np.square(centred - held_out_predictions).mean(), total_variance)
    return 1 / max(residual_variance, 0.02 * total_variance, 1e-12)


def compute_intercept(labels: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Compute the scores of an intercept-only model of `labels`."""
    return outcome.apply_link(outcome.encode_targets(labels).mean(0, keepdims=True))[0]
