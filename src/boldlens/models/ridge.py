"""Ridge regression on log-covariance, for every kind of outcome."""

from typing import ClassVar

import numpy as np

from boldlens.models.connectivity_model import (
    ConnectivityModel,
    Permutations,
    compute_intercept,
    compute_logit_scale,
)
from boldlens.models.iterative import IterativeRidge, KernelProducts
from boldlens.models.kernel import PENALTY_STEPS
from boldlens.models.search_space import SearchRange, SearchSpace
from boldlens.models.training_sample import TrainingSample
from boldlens.settings import Nullable, Positive, Section


class RidgeSettings(Section):
    # In units of an example's mean squared norm. None selects it within the training subjects.
    penalty: Nullable[Positive] = None


class Ridge(ConnectivityModel):
    """Ridge regression in dual form. Its predictions of classes are rescaled to logits."""

    Settings: ClassVar[type[Section]] = RidgeSettings
    search_space: ClassVar[SearchSpace] = {"penalty": SearchRange(1e-2, 1e2, log=True)}
    penalty_steps: ClassVar[range] = PENALTY_STEPS
    _dual: np.ndarray | None = None

    def list_penalties(self, sample: TrainingSample) -> list[float]:
        return sample.ridge.list_penalties(self.settings.penalty, self.penalty_steps)

    def iter_products(self, sample: TrainingSample) -> KernelProducts[None]:
        if isinstance(sample.ridge, IterativeRidge):
            targets = self.outcome.encode_targets(sample.labels)
            yield from sample.ridge.iter_products(targets, self.list_penalties(sample))

    def fit(self, sample: TrainingSample) -> np.ndarray:
        targets = self.outcome.encode_targets(sample.labels)
        dual, held_out_predictions = sample.ridge.fit(targets, self.list_penalties(sample))
        scale = compute_logit_scale(held_out_predictions, targets) if self.outcome.classes else 1
        bias = compute_intercept(sample.labels, self.outcome)
        self.arrays["bias"] = bias
        if sample.is_stored or not sample.has_kernel:
            self.arrays["weights"] = sample.combine_examples(scale * dual).T
        else:  # the kernel then spares each fit several passes over all features
            self._dual = scale * dual
        return scale * held_out_predictions + bias

    def score_test_examples(
        self, sample: TrainingSample, test_rows: np.ndarray, permutations: Permutations | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if self._dual is None:
            return super().score_test_examples(sample, test_rows, permutations)
        permuted = None
        if permutations:
            permuted = self.predict_permutations(sample, permutations, test_rows)
        return sample.compute_test_kernel(test_rows) @ self._dual + self.arrays["bias"], permuted

    def predict_permutations(
        self, sample: TrainingSample, permutations: Permutations, test_rows: np.ndarray
    ) -> np.ndarray | None:
        if isinstance(sample.ridge, IterativeRidge):
            return None
        targets = permutations.targets
        duals = sample.ridge.fit_problems(targets, sample.rows, self.list_penalties(sample))
        if sample.has_kernel:
            scores = sample.compute_test_kernel(test_rows) @ duals
        else:
            scores = sample.adjust_test_features(test_rows) @ sample.combine_examples(duals).T
        return scores.reshape(len(test_rows), *targets.shape[1:])
