"""CLCEM's explanation: the region that each feature is bound to, and each region's contribution."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from boldlens.atlases.atlas import Atlas
from boldlens.explain.subjects import ExplainedSubjects
from boldlens.io.tables import add_label_columns
from boldlens.models.clcem import Clcem
from boldlens.training.dataset import Dataset
from boldlens.training.device import Device
from boldlens.training.fitted_model import FittedModel
from boldlens.training.splits import CrossValidation

_QUANTILES = {"min": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "max": 1}


def score_by_clcem(subjects: ExplainedSubjects) -> Tensor:
    """Average the absolute difference of a region's two class contributions (CLCEM, Eq. 16)."""
    negative, positive = compute_contributions(subjects, assign_feature_regions(subjects)).unbind(2)
    return (negative - positive).abs().mean(0)


def assign_feature_regions(subjects: ExplainedSubjects) -> Tensor:
    """Return, per feature, the index of the live region whose row predicts it best."""
    errors = average_estimator_errors(subjects)
    return errors.masked_fill(~subjects.has_signal[:, None], torch.inf).argmin(0)


def compute_contributions(subjects: ExplainedSubjects, feature_regions: Tensor) -> Tensor:
    """Run `Clcem.aggregate_concepts` on all examples, to examples x regions x classes."""
    model = _get_clcem(subjects)
    batches = subjects.iter_batches()
    return torch.cat([model.aggregate_concepts(batch.x, feature_regions) for batch in batches])


def average_estimator_errors(subjects: ExplainedSubjects) -> Tensor:
    """Average the estimators' squared errors over all examples, to regions x features."""
    model = _get_clcem(subjects)
    batches = subjects.iter_batches()
    sums = [model.compute_estimator_errors(batch) * len(batch.x) for batch in batches]
    return torch.stack(sums).sum(0) / len(subjects.examples)


def compute_causal_metric(errors: np.ndarray, example_count: int) -> np.ndarray:
    """Compute M_cl of single variables from their mean squared `errors` (CLCEM, Eq. 9, Eq. 10).

    A lower value indicates a stronger causal relationship.
    """
    return example_count * np.log(errors)


def scale_causal_metric(metric: np.ndarray) -> np.ndarray:
    """Scale M_cl to the range from 0 to 1 (CLCEM, Eq. 14)."""
    return (metric - metric.min()) / np.ptp(metric)


def tabulate_feature_bindings(held_out: ExplainedSubjects, feature_regions: Tensor) -> pd.DataFrame:
    """Tabulate how strongly each feature is bound to its region, on held-out subjects.

    Parameters
    ----------
    feature_regions : per feature
        The index of its region, as assigned on the training subjects.

    Returns
    -------
    DataFrame with a row per feature
        `causal_metric` is M_cl of the feature's region, and `own` is its scaled value. The columns
        `others_*` are quantiles of the other regions' scaled values. `error_ratio` is the error of
        the feature's region divided by the lowest other error; below 1, the binding generalises.
    """
    regions = feature_regions.cpu().numpy()
    errors = average_estimator_errors(held_out).cpu().double().numpy()
    features = np.arange(len(regions))
    is_bound = np.arange(len(errors))[:, None] == regions
    metric = compute_causal_metric(errors, len(held_out.examples))
    scaled = scale_causal_metric(metric)
    columns = {
        "feature": features + 1,
        "region": regions,
        "causal_metric": metric[regions, features],
        "error_ratio": errors[regions, features] / np.where(is_bound, np.inf, errors).min(0),
        "own": scaled[regions, features],
    }
    quantiles = np.nanquantile(np.where(is_bound, np.nan, scaled), [*_QUANTILES.values()], axis=0)
    for name, values in zip(_QUANTILES, quantiles, strict=True):
        columns[f"others_{name}"] = values
    return pd.DataFrame(columns)


def build_concept_tables(
    fitted: FittedModel, data: Dataset, cv: CrossValidation, atlas: Atlas
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Bind the features on a fit's training subjects, and evaluate them on its held-out subjects.

    Returns
    -------
    bindings : DataFrame with a row per feature
    contributions : DataFrame with a row per held-out subject and region
        Its contribution to the `negative` and the `positive` logit. Both tables are empty if the
        fit holds out no examples.
    """
    fit, device = fitted.fit, Device("float32")
    feature_regions = assign_feature_regions(
        ExplainedSubjects(fitted, data, cv.get_training_subjects(fit), device)
    )
    held_out = ExplainedSubjects(fitted, data, cv.get_test_subjects(fit), device)
    if held_out.examples.empty:
        return pd.DataFrame(), pd.DataFrame()
    bindings = tabulate_feature_bindings(held_out, feature_regions)
    regions = bindings.pop("region")
    bindings = add_label_columns(bindings, key=atlas.keys[regions], name=atlas.names[regions])
    index = pd.MultiIndex.from_product(
        [held_out.examples["subject"], atlas.keys], names=["subject", "key"]
    )
    values = compute_contributions(held_out, feature_regions).flatten(0, 1).numpy()
    contributions = pd.DataFrame(values, index, ["negative", "positive"])
    contributions = contributions.groupby(index.names, sort=False).mean().reset_index()
    return add_label_columns(bindings, **fit.get_key_columns()), add_label_columns(
        contributions, **fit.get_key_columns()
    )


def _get_clcem(subjects: ExplainedSubjects) -> Clcem:
    assert isinstance(subjects.model, Clcem)
    return subjects.model
