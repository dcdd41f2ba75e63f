"""Explain a connectivity model. A feature contributes its centred value times the model's slope."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from boldlens.explain.deletions import check_explanation
from boldlens.explain.folds import FoldAttribution, average_subject_examples
from boldlens.training.connectivity_dataset import ConnectivityDataset
from boldlens.training.fitted_model import FittedModel
from boldlens.training.scoring import adjust_examples

_APPORTIONING_ITERATION_COUNT = 3
_MIN_RELATIVE_CONTRIBUTION = 0.01  # a region's total is clipped at this fraction of the largest


@dataclass(frozen=True, eq=False)
class Contributions:
    """A fitted connectivity model, with the adjusted features of a set of examples."""

    fitted: FittedModel
    x: np.ndarray  # examples x centred features
    subjects: pd.Series  # of the examples
    slopes: np.ndarray  # features x scores
    region_pairs: tuple[np.ndarray, np.ndarray]  # each feature's two regions
    incidence: sparse.csr_array  # features x regions

    @classmethod
    def from_fitted_model(
        cls, fitted: FittedModel, data: ConnectivityDataset, covariates: pd.DataFrame
    ) -> Contributions:
        """Adjust all examples of `data`, and compute the model's slopes at them."""
        examples = adjust_examples(fitted, data, covariates)
        features = examples.features
        slopes = fitted.model.compute_slopes(examples.x).astype(np.float32)
        return cls(
            fitted, examples.x, examples.subjects, slopes, features.region_pairs, features.incidence
        )

    @property
    def has_prototypes(self) -> bool:
        return "prototype" in self.fitted.spec.levels

    def sum_by_region(self, incidence: sparse.csr_array | None = None) -> pd.DataFrame:
        """Sum the contributions by region, to subjects x (scores x regions).

        `incidence` replaces the default, which divides each edge equally between its regions.
        """
        incidence = self.incidence if incidence is None else incidence
        sums = [self.x @ incidence.multiply(slopes[:, None]).tocsr() for slopes in self.slopes.T]
        return average_subject_examples(np.hstack(sums), self.subjects)

    def sum_magnitudes(self, slopes: np.ndarray) -> np.ndarray:
        """Sum the absolute contributions by region and over the scores, to examples x regions."""
        return np.abs(self.x) @ self.incidence.multiply(np.abs(slopes).sum(1)[:, None]).tocsr()

    def compute_subject_memberships(self) -> pd.DataFrame:
        """Compute subjects x prototypes, which has no columns for a model without prototypes."""
        values = np.empty((len(self.x), 0))
        if self.has_prototypes:
            model = self.fitted.model
            values = model.head.compute_memberships(model.encode_latent(self.x))
        return average_subject_examples(values, self.subjects)


def explain_connectivity_model(
    folds: Sequence[Contributions], targets: pd.DataFrame
) -> list[FoldAttribution]:
    """Attribute each fold's held-out subjects to regions.

    Parameters
    ----------
    folds
        The held-out examples of each fold of one cross-validation.
    targets : subjects x scores
        The outcome, adjusted for the confounds. Edges are apportioned by the covariance of their
        contributions with it.
    """

    def sum_outcome_products(fold: Contributions) -> np.ndarray:
        fold_targets = targets.reindex(fold.subjects, fill_value=0).to_numpy(np.float32)
        return ((fold.x.T @ fold_targets) * fold.slopes).sum(1)

    feature_totals = np.asarray(sum(map(sum_outcome_products, folds)))
    incidence = apportion_features(
        feature_totals, folds[0].region_pairs, folds[0].fitted.region_count
    )
    return [_attribute_fold(fold, incidence) for fold in folds]


def apportion_features(
    contributions: np.ndarray, region_pairs: tuple[np.ndarray, np.ndarray], region_count: int
) -> sparse.csr_array:
    """Divide each feature between its two regions, in proportion to their squared totals.

    An equal division would assign half of an affected region's effect to its unaffected partners.

    Parameters
    ----------
    contributions : per feature
    region_pairs : two arrays of length features

    Returns
    -------
    features x regions, whose rows sum to 1
    """
    first, second = region_pairs
    first_fraction = np.full(len(contributions), 0.5)
    for _ in range(_APPORTIONING_ITERATION_COUNT):
        totals = np.bincount(first, contributions * first_fraction, region_count)
        totals += np.bincount(second, contributions * (1 - first_fraction), region_count)
        weights = totals.clip(max(_MIN_RELATIVE_CONTRIBUTION * totals.max(), 1e-30)) ** 2
        first_fraction = weights[first] / (weights[first] + weights[second])
    indices = np.tile(np.arange(len(contributions)), 2), np.concatenate(region_pairs)
    values = np.append(first_fraction, 1 - first_fraction).astype(np.float32)
    return sparse.csr_array((values, indices), (len(contributions), region_count))


def check_linear_explanation(training: Contributions, held_out: Contributions) -> pd.DataFrame:
    """Run `check_explanation` on `held_out`, with the top regions of the `training` subjects."""
    fitted = training.fitted
    rng = np.random.default_rng(fitted.fit.derive_seed("explanation"))
    shuffled_slopes = rng.permutation(training.slopes)
    evidence = np.array(
        [training.sum_magnitudes(slopes).sum(0) for slopes in (training.slopes, shuffled_slopes)]
    )

    def score_masked(region_masks: np.ndarray) -> np.ndarray:
        first, second = held_out.region_pairs
        feature_masks = region_masks[:, first] * region_masks[:, second]
        return np.array([fitted.model.compute_scores(held_out.x * mask) for mask in feature_masks])

    return check_explanation(evidence, score_masked, held_out.subjects, fitted.outcome, rng)


def compute_haufe_pattern(training: Contributions) -> np.ndarray:
    """Compute each feature's covariance with the standardised scores (Haufe et al. 2014).

    Unlike a weight, it is zero for a suppressor feature, which only cancels noise.

    Returns
    -------
    features x scores
    """
    scores = training.fitted.model.compute_scores(training.x)
    scores = (scores - scores.mean(0)) / scores.std(0).clip(1e-12)
    return training.x.T @ scores.astype(np.float32) / len(scores)


def _attribute_fold(fold: Contributions, incidence: sparse.csr_array) -> FoldAttribution:
    magnitude = average_subject_examples(fold.sum_magnitudes(fold.slopes), fold.subjects)
    evidence = {"decision": magnitude.to_numpy().mean(0, keepdims=True)}
    agreement = np.nan
    if fold.has_prototypes:
        evidence["prototype"] = _attribute_prototypes(fold)
        agreement = _compute_prototype_agreement(fold)
    shape = len(magnitude), -1, fold.fitted.region_count
    return FoldAttribution(
        evidence=evidence,
        subjects=magnitude.index.to_numpy(str),
        magnitude=magnitude.to_numpy(),
        signed=fold.sum_by_region().to_numpy().reshape(shape),
        agreement=agreement,
        apportioned=fold.sum_by_region(incidence).to_numpy().reshape(shape),
    )


def _attribute_prototypes(fold: Contributions) -> np.ndarray:
    """Return |gradient x input| as prototypes x regions, with examples weighted by membership."""
    model = fold.fitted.model
    memberships = model.head.compute_memberships(model.encode_latent(fold.x))
    jacobians = model.compute_membership_jacobians(fold.x).astype(np.float32)
    absolute_x = np.abs(fold.x)
    maps = []
    for index, membership in enumerate(memberships.T):
        weights = (membership / max(membership.sum(), 1e-300)).astype(np.float32)
        products = np.abs(jacobians[..., index] @ model.arrays["encoder"].T) * absolute_x
        maps.append(weights @ products @ fold.incidence)
    return np.array(maps)


def _compute_prototype_agreement(fold: Contributions) -> float:
    model = fold.fitted.model
    z = model.encode_latent(fold.x)
    prototype_classes = model.head.compute_prototype_logits(z, model.settings).argmax(1)
    predicted_classes = model.head.compute_logits(z, model.settings).argmax(1)
    return float((prototype_classes == predicted_classes).mean())
