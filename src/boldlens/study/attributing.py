"""Attributions of each fold's model on its held-out subjects, for all kinds of model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.outcome import Outcome
from boldlens.explain import linear
from boldlens.explain.folds import FoldAttribution
from boldlens.explain.linear import Contributions
from boldlens.explain.rankings import Ranking
from boldlens.io.tables import add_label_columns
from boldlens.stats.design import Design
from boldlens.training.connectivity_dataset import ConnectivityDataset
from boldlens.training.dataset import Dataset
from boldlens.training.fitted_model import FittedModel
from boldlens.training.splits import CrossValidation
lazy from boldlens.explain.checks import check_network_explanation
lazy from boldlens.explain.held_out import explain_network
lazy from boldlens.explain.linear_network import convert_to_linear_network
lazy from boldlens.explain.subjects import (
    ExplainedSubjects,
    compute_explainer_scores,
    sample_explained_subjects,
)
lazy from boldlens.training.device import Device

_TRAINING_SAMPLE_SIZE = 64  # examples from which the checks select their top regions


def compute_fold_attributions(
    models: Sequence[FittedModel],
    data: Dataset | ConnectivityDataset,
    cv: CrossValidation,
    design: Design | None,
    device: Device | None = None,
) -> tuple[list[FoldAttribution], pd.DataFrame]:
    """Compute each model's attributions on its held-out subjects.

    Parameters
    ----------
    design : Design or None
        The design of the region test. Connectivity models require it.
    device : Device, optional
        Neural networks require it.

    Returns
    -------
    attributions : list of FoldAttribution
    checks : DataFrame
        The held-out scores that `explanation_checks` summarises.
    """
    if isinstance(data, ConnectivityDataset):
        assert design
        attributions, checks = _attribute_connectivity_models(models, data, cv, design)
    else:
        assert device
        attributions, checks = _attribute_networks(models, data, cv, device)
    table = pd.concat(checks)
    return attributions, table.assign(label=table["subject"].map(cv.subjects["label"]))


def rank_regions(
    explainer: str,
    trained: FittedModel,
    data: Dataset | ConnectivityDataset,
    cv: CrossValidation,
    device: Device,
    sample_size: int,
) -> Ranking:
    """Rank regions by `explainer` on a fit's training subjects, so that no test subject leaks."""
    fit = trained.fit
    subjects = cv.get_training_subjects(fit)
    if isinstance(data, ConnectivityDataset):
        trained, data = convert_to_linear_network(
            _compute_contributions(trained, data, subjects["subject"], cv)
        )
    scores = compute_explainer_scores(explainer, trained, data, subjects, device, sample_size)
    return Ranking(fit.run, fit.seed, fit.fold, scores.tolist())


def tabulate_patterns(
    full_models: Sequence[FittedModel],
    half_models: Sequence[FittedModel],
    data: ConnectivityDataset,
    cv: CrossValidation,
    atlas: Atlas,
) -> dict[str, pd.DataFrame]:
    """Tabulate a linear model's Haufe pattern, and the pattern's split-half reliability.

    Parameters
    ----------
    full_models : sequence of FittedModel
        The fits on all subjects.
    half_models : sequence of FittedModel
        The fits on two disjoint halves of the subjects. A small cohort has none.

    Returns
    -------
    dict of DataFrame
        The tables patterns, with a row per edge, and pattern_reliability.
    """

    def average_by_part(models: Sequence[FittedModel]) -> list[np.ndarray]:
        patterns: dict[tuple, list[np.ndarray]] = {}
        for trained in models:
            pattern = _compute_edge_pattern(trained, data, cv)
            patterns.setdefault(trained.fit.part, []).append(pattern)
        return [np.mean(members, 0) for members in patterns.values()]

    return {
        "patterns": _tabulate_edge_pattern(average_by_part(full_models)[0], atlas, cv.outcome),
        "pattern_reliability": _compute_split_half_reliability(average_by_part(half_models)),
    }


def _compute_edge_pattern(
    trained: FittedModel, data: ConnectivityDataset, cv: CrossValidation
) -> np.ndarray:
    """Compute the Haufe pattern on the model's training subjects, as edges x scores."""
    subjects = cv.get_training_subjects(trained.fit)["subject"]
    contributions = _compute_contributions(trained, data, subjects, cv)
    is_edge = contributions.region_pairs[0] != contributions.region_pairs[1]
    return linear.compute_haufe_pattern(contributions)[is_edge]


def _tabulate_edge_pattern(pattern: np.ndarray, atlas: Atlas, outcome: Outcome) -> pd.DataFrame:
    second, first = np.tril_indices(len(atlas), -1)
    names = ["pattern"] if outcome.width == 1 else [f"pattern_{name}" for name in outcome.classes]
    columns = {"region_a": atlas.names[first], "region_b": atlas.names[second]}
    columns |= {"key_a": atlas.keys[first], "key_b": atlas.keys[second]}
    return pd.DataFrame(columns | dict(zip(names, pattern.T, strict=True)))


def _compute_split_half_reliability(patterns: Sequence[np.ndarray]) -> pd.DataFrame:
    """Correlate the halves' patterns, and extrapolate to the full cohort by Spearman-Brown."""
    r = np.nan
    if len(patterns) == 2 and all(pattern.std() > 0 for pattern in patterns):
        r = np.corrcoef(patterns[0].ravel(), patterns[1].ravel())[0, 1]
    return pd.DataFrame({"split_half_r": [r], "spearman_brown": [2 * max(r, 0) / (1 + max(r, 0))]})


def _compute_contributions(
    trained: FittedModel, data: ConnectivityDataset, subjects: pd.Series, cv: CrossValidation
) -> Contributions:
    subset = data.select_subjects(subjects).select_run(trained.fit.run)
    return Contributions.from_fitted_model(trained, subset, cv.removed_covariates)


def _attribute_connectivity_models(
    models: Sequence[FittedModel], data: ConnectivityDataset, cv: CrossValidation, design: Design
) -> tuple[list[FoldAttribution], list[pd.DataFrame]]:
    targets = pd.DataFrame(design.targets, design.subjects.index)
    repeats: dict[tuple[str, int], list[FittedModel]] = {}
    for trained in models:
        repeats.setdefault((trained.fit.run, trained.fit.seed), []).append(trained)
    attributions, checks = [], []
    for (run, _), repeat_models in repeats.items():
        run_subjects = data.select_run(run).examples["subject"]
        test_contributions = []
        for trained in repeat_models:
            fit = trained.fit
            training, test = (
                cv.get_training_subjects(fit)["subject"],
                cv.get_test_subjects(fit)["subject"],
            )
            training, test = training[training.isin(run_subjects)], test[test.isin(run_subjects)]
            if test.empty:
                continue
            shuffled = training.sample(frac=1, random_state=fit.derive_seed("sample"))
            held_out = _compute_contributions(trained, data, test, cv)
            sample = _compute_contributions(trained, data, shuffled[:_TRAINING_SAMPLE_SIZE], cv)
            test_contributions.append(held_out)
            checks.append(
                add_label_columns(
                    linear.check_linear_explanation(sample, held_out), **fit.get_key_columns()
                )
            )
        attributions += linear.explain_connectivity_model(test_contributions, targets)
    return attributions, checks


def _attribute_networks(
    models: Sequence[FittedModel], data: Dataset, cv: CrossValidation, device: Device
) -> tuple[list[FoldAttribution], list[pd.DataFrame]]:
    attributions, checks = [], []
    for trained in models:
        fit = trained.fit
        held_out = ExplainedSubjects(trained, data, cv.get_test_subjects(fit), device)
        if len(held_out.examples):
            sample = sample_explained_subjects(
                trained, data, cv.get_training_subjects(fit), device, _TRAINING_SAMPLE_SIZE
            )
            attributions.append(explain_network(held_out))
            checks.append(
                add_label_columns(
                    check_network_explanation(sample, held_out), **fit.get_key_columns()
                )
            )
    return attributions, checks
