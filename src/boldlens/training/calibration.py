"""Calibration: the map from a model's scores to predictions, estimated without test subjects.

In this module a data frame of scores is indexed by subject, and has one column per score.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
lazy from scipy.optimize import minimize

from boldlens.cohort.covariates import (
    center_category_weights,
    center_covariates,
    compute_covariate_means,
    get_confound_name,
)
from boldlens.cohort.outcome import Outcome
from boldlens.settings import Training

# With few validation subjects, these priors keep the calibration close to the model's scale.
_SLOPE_PRIOR_SD = 0.5
_OFFSET_PRIOR_SD = 1.0

# Maps a covariate to its mean, followed by its regression weight on each score.
ConfoundWeights = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Calibration:
    """The map `inverse_link(slope * (scores - confound effects) + offset)`.

    Attributes
    ----------
    offset, threshold : float, or one float per score
        `threshold` is the decision threshold on the probability scale.
    removal : ConfoundWeights
        Defines the confound effects. It is empty if none are subtracted.
    """

    slope: float = 1.0
    offset: Sequence[float] | float = 0.0
    threshold: Sequence[float] | float = 0.5
    removal: ConfoundWeights = field(default_factory=dict)

    def predict_from_scores(
        self, scores: pd.DataFrame, covariates: pd.DataFrame, outcome: Outcome
    ) -> pd.DataFrame:
        """Return one row of the prediction table per subject, without the label column."""
        residuals = subtract_confound_effects(scores, covariates, self.removal).to_numpy()
        return pd.DataFrame({"subject": scores.index, **self.compute_columns(residuals, outcome)})

    def compute_columns(self, scores: np.ndarray, outcome: Outcome) -> dict[str, np.ndarray]:
        """Compute the columns of predictions from `scores` without confound effects."""
        values = outcome.apply_inverse_link(self.slope * scores + self.offset)
        return outcome.build_prediction_columns(values, np.array(self.threshold))


def pool_scores_by_subject(
    subjects: Sequence[str], scores: np.ndarray, outcome: Outcome
) -> pd.DataFrame:
    """Pool the scores of each subject's windows and runs, by averaging their probabilities.

    Parameters
    ----------
    subjects : sequence of str
        The subject of each example.
    scores : ndarray of shape (examples, scores)

    Returns
    -------
    DataFrame of shape (subjects, scores)
        The scores of the mean probabilities. For a continuous outcome, the mean scores.
    """
    codes, names = pd.factorize(np.asarray(subjects))
    return pd.DataFrame(pool_scores(codes, scores, outcome)[1], names)


def pool_scores(
    subject_codes: np.ndarray, scores: np.ndarray, outcome: Outcome
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `subject_codes` in ascending order, and each one's pooled scores."""
    codes, values = average_by_code(subject_codes, outcome.apply_inverse_link(scores.astype(float)))
    return codes, outcome.apply_link(values)


def average_by_code(codes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `codes` in ascending order, and the mean row of `values` for each."""
    order = np.argsort(codes, kind="stable")
    distinct, starts, counts = np.unique(codes[order], return_index=True, return_counts=True)
    if len(distinct) == len(codes):
        return distinct, values[order]
    return distinct, np.add.reduceat(values[order], starts) / counts[:, None].astype(values.dtype)


def fit_class_calibration(
    scores: np.ndarray,
    labels: np.ndarray,
    training_labels: np.ndarray,
    outcome: Outcome,
    settings: Training,
) -> Calibration:
    """Fit Platt scaling to held-out scores, with a positive slope, which preserves their order.

    For calibrated probabilities, the threshold that maximises balanced accuracy is the
    prevalence, so no threshold is searched for.

    Parameters
    ----------
    scores : ndarray of shape (held-out subjects, scores)
        Logits.
    labels : ndarray of shape (held-out subjects,)
        Class indices.
    training_labels : ndarray of shape (training subjects,)
        The class indices of all training subjects, which define the prevalence.
    settings : Training
        If `settings.calibrate` is false, the scores stay unscaled, and the threshold is mapped
        back to their scale.
    """
    prevalence = outcome.encode_targets(training_labels).mean(0)
    slope, offset = _fit_platt_scaling(scores, labels.astype(int), prevalence, outcome)
    auto_threshold = prevalence
    if not settings.calibrate:
        auto_threshold = outcome.apply_inverse_link(
            (outcome.apply_link(prevalence[None]) - offset) / slope
        )[0]
        slope, offset = 1.0, np.zeros(1)
    threshold = auto_threshold.tolist() if settings.threshold == "auto" else settings.threshold
    return Calibration(slope, offset.tolist(), threshold)


def fit_continuous_calibration(
    scores: np.ndarray, labels: np.ndarray, training_labels: np.ndarray, fit_slope: bool
) -> Calibration:
    """Map a network's scores from standard deviations to the units of a continuous outcome.

    Parameters
    ----------
    scores : ndarray of shape (held-out subjects, 1)
    labels : ndarray of shape (held-out subjects,)
    training_labels : ndarray of shape (training subjects,)
        Their mean and standard deviation define the scale of `scores`.
    fit_slope : bool
        If true, regress `labels` on `scores`, with a normal prior around a slope of 1.
        If false, only invert the standardisation.
    """
    mean, sd = float(training_labels.mean()), float(training_labels.std())
    if not fit_slope:
        return Calibration(sd, mean)
    x = scores[:, 0] - scores.mean()
    y = (labels - labels.mean()) / sd
    prior_precision = _SLOPE_PRIOR_SD**-2
    slope = sd * max((x @ y + prior_precision) / (x @ x + prior_precision), 0.05)
    return Calibration(float(slope), float(mean - slope * scores.mean()))


def estimate_confound_weights(
    scores: pd.DataFrame, labels: pd.Series, covariates: pd.DataFrame, outcome: Outcome
) -> ConfoundWeights:
    """Estimate the regression of a network's held-out scores on the covariates.

    Ordinary least squares on a few validation subjects would add its noise to every prediction,
    so the regression is decomposed. The part that the label mediates is the slope of the scores
    on the label, times the regression of the label on the covariates, which is estimated on all
    training subjects. The direct part is shrunk by empirical Bayes, separately for each confound.

    Parameters
    ----------
    scores : DataFrame of shape (held-out subjects, scores)
    labels : Series
        The labels of all training subjects, including the held-out ones, indexed by subject.
    covariates : DataFrame of shape (subjects, covariates)

    Returns
    -------
    ConfoundWeights
        Empty if no covariate varies among the training subjects.
    """
    means = compute_covariate_means(covariates.loc[labels.index])
    if not means:
        return {}
    centred_covariates = center_covariates(covariates.loc[labels.index], means)
    scale = np.abs(centred_covariates).max(0).clip(1e-12)
    scaled_covariates = centred_covariates / scale
    targets = outcome.encode_targets(labels.to_numpy())
    label_weights = np.linalg.lstsq(scaled_covariates, targets - targets.mean(0), rcond=1e-8)[0]

    held_out_rows = labels.index.get_indexer(scores.index)
    design = np.hstack([targets[held_out_rows], scaled_covariates[held_out_rows]])
    blocks = np.array([""] * outcome.width + [get_confound_name(column) for column in means])
    coefficients = _fit_empirical_bayes_regression(
        design - design.mean(0), (scores - scores.mean()).to_numpy(), blocks
    )
    label_slopes = coefficients[: outcome.width]
    direct_weights = coefficients[outcome.width :]
    total_weights = direct_weights + label_weights @ label_slopes
    weight_rows = center_category_weights(total_weights / scale[:, None], means).tolist()
    return {
        column: [means[column], *weights]
        for column, weights in zip(means, weight_rows, strict=True)
    }


def subtract_confound_effects(
    scores: pd.DataFrame, covariates: pd.DataFrame, confound_weights: ConfoundWeights
) -> pd.DataFrame:
    """Subtract the part of `scores` that `covariates` predict."""
    if not confound_weights:
        return scores
    means = {column: row[0] for column, row in confound_weights.items()}
    weights = np.array([row[1:] for row in confound_weights.values()])
    return scores - center_covariates(covariates.loc[scores.index], means) @ weights


def _fit_empirical_bayes_regression(x: np.ndarray, y: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Regress `y` on `x` with one normal prior per block of columns, by MacKay's (1992) updates."""
    membership = blocks[:, None] == np.unique(blocks)
    noise_variance = max(y.var(), 1e-12)
    prior_precision = 1e-2 * x.var(0).clip(1e-6) / noise_variance
    for _ in range(50):
        posterior_covariance = np.linalg.inv(x.T @ x / noise_variance + np.diag(prior_precision))
        weights = posterior_covariance @ x.T @ y / noise_variance
        effective_parameters = (1 - prior_precision * posterior_covariance.diagonal()).clip(1e-9)
        squared_norms = (np.square(weights).mean(1) @ membership).clip(1e-12 * noise_variance)
        prior_precision = membership @ (effective_parameters @ membership / squared_norms)
        degrees_of_freedom = max(len(x) - 1 - effective_parameters.sum(), 1)
        squared_error = np.square(y - x @ weights).mean(1).sum()
        noise_variance = max(squared_error / degrees_of_freedom, 1e-6 * y.var(), 1e-12)
    return weights


def _fit_platt_scaling(
    scores: np.ndarray, labels: np.ndarray, prevalence: np.ndarray, outcome: Outcome
) -> tuple[float, np.ndarray]:
    """Return the maximum a posteriori slope and offsets.

    Subjects are weighted to `prevalence`. The class fractions of a small sample deviate from it,
    which would shift all predictions of a fold.
    """
    targets = outcome.encode_targets(labels)
    class_fractions = np.append(1 - prevalence, prevalence) if outcome.width == 1 else prevalence
    weights = len(labels) * class_fractions[labels] / np.bincount(labels)[labels]
    # The parameters are the logarithm of the slope, followed by one offset per score.
    prior_means = np.append(0, outcome.apply_link(prevalence[None])[0])
    prior_sds = np.append(_SLOPE_PRIOR_SD, np.full(outcome.width, _OFFSET_PRIOR_SD))

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled_scores = np.exp(parameters[0]) * scores
        logits = scaled_scores + parameters[1:]
        class_logits = np.column_stack([0 * logits, logits]) if outcome.width == 1 else logits
        losses = np.logaddexp.reduce(class_logits, axis=1) - (logits * targets).sum(1)
        logit_gradients = weights[:, None] * (outcome.apply_inverse_link(logits) - targets)
        data_gradient = np.append((logit_gradients * scaled_scores).sum(), logit_gradients.sum(0))
        prior_z = (parameters - prior_means) / prior_sds
        return weights @ losses + prior_z @ prior_z / 2, data_gradient + prior_z / prior_sds

    bounds = [(-8, 8), *[(None, None)] * outcome.width]
    optimum = minimize(compute_loss_and_gradient, prior_means.copy(), jac=True, bounds=bounds)
    log_slope, *offset = optimum.x
    return float(np.exp(log_slope)), np.array(offset)
