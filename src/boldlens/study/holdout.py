"""The final evaluation: the study's models on the subjects that `holdout` kept from every step.

Nothing here affects a fit. So a holdout subject who is related to a training subject, or resembles
one, is dropped from the holdout, and not from training.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from boldlens.cohort import covariates
from boldlens.cohort.features import Blocks
from boldlens.cohort.records import Cohort
from boldlens.cohort.values import normalize_id
from boldlens.io.tables import add_label_columns
from boldlens.models import ALL_ATLASES
from boldlens.series.duplicates import match_signatures
from boldlens.series.store import CleanedSeries
from boldlens.settings import Settings
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.performance import build_performance_table
from boldlens.study import exclusions, predicting
from boldlens.study.fitting import select_model_device
from boldlens.study.registry import Matches, Signatures
from boldlens.study.subjects import SESSION, group_subjects
from boldlens.training.connectivity_dataset import build_atlas_input, build_model_input
from boldlens.training.fits import ALL_SUBJECTS
from boldlens.training.fitted_model import FittedModel
lazy from boldlens.training.device import Device


@dataclass(frozen=True)
class Holdout:
    """The holdout's subjects, and their runs as cleaned with the study's timing."""

    cohort: Cohort
    runs: Mapping[str, pd.DataFrame]  # by atlas, with the reason for each that is excluded
    series: Mapping[str, CleanedSeries]  # by atlas
    pairs: pd.DataFrame
    signatures: Signatures
    features: Blocks


@dataclass(frozen=True)
class TrainingCohort:
    subjects: pd.DataFrame
    signatures: Signatures
    removed_covariates: pd.DataFrame


def evaluate_holdout(
    models: Mapping[tuple[str, str], Sequence[FittedModel]],
    holdout: Holdout,
    training: TrainingCohort,
    settings: Settings,
) -> pd.DataFrame:
    """Score the stored fits of each atlas and model on the holdout, as `predict` would apply them.

    Returns
    -------
    DataFrame
        The columns of performance.tsv, and `related`: the number of subjects who were dropped.
    """
    outcome = holdout.cohort.outcome
    unshuffled = settings.model_copy(
        update={"shuffle_labels": False, "folds": 2, "fold_file": None}
    )
    grouped = group_subjects(holdout.cohort, holdout.pairs, unshuffled)
    related = find_related_subjects(grouped.subjects, holdout.signatures, training)
    series, used_runs = {}, []
    for atlas, runs in holdout.runs.items():
        runs = exclusions.select_cohort_runs(runs, holdout.cohort)
        used = exclusions.select_used_runs(exclusions.mark_dropped_runs(runs, grouped.dropped))
        used_runs.append(used[~used["subject"].isin(related)])
        if len(used_runs[-1]):
            series[atlas] = holdout.series[atlas].subset_runs(used_runs[-1])

    tables = []
    if len(series) == len(holdout.runs):
        removed = _build_removed_covariates(holdout.cohort, used_runs[0], training, settings)
        for (atlas, model), fits in models.items():
            table = _predict(
                fits, atlas, series, holdout, removed, select_model_device(fits[-1].spec, settings)
            )
            tables.append(add_label_columns(table, atlas=atlas, model=model))
    labels = grouped.subjects.set_index("subject")["label"]
    predictions = pd.concat(tables or [pd.DataFrame(columns=["atlas", "model", "run", "subject"])])
    predictions = predictions.assign(
        label=predictions["subject"].map(labels), protocol="default", seed=0, fold=ALL_SUBJECTS
    )
    jackknife = Jackknife(grouped.subjects, outcome, settings.statistics.alpha, 0)
    return build_performance_table(predictions, jackknife).assign(related=len(related))


def find_related_subjects(
    subjects: pd.DataFrame, signatures: Signatures, training: TrainingCohort
) -> set[str]:
    """Find the holdout `subjects` who share a person, family or look-alike scan with training."""

    def list_persons(table: pd.DataFrame) -> pd.Series:
        return table["person"].str.replace(SESSION, "", regex=True).map(normalize_id)

    is_related = list_persons(subjects).isin(list_persons(training.subjects))
    is_related |= subjects["family"].isin(set(training.subjects["family"]) - {""})
    is_trained = training.signatures.mask_subjects(training.subjects["subject"])
    pairs = match_signatures(
        training.signatures.values[is_trained],
        training.signatures.subjects[is_trained],
        signatures.values,
        signatures.subjects,
    )
    is_related |= subjects["subject"].isin([signatures.subjects[index] for _, index in pairs])
    return set(subjects["subject"][subjects["group"].isin(subjects["group"][is_related])])


def format_holdout_answer(table: pd.DataFrame, primary_model: str) -> str:
    """Format the primary model's score in the holdout as one line."""
    rows = table[(table["model"] == primary_model) & table["metric"].isin(["auroc", "r"])]
    if rows["value"].isna().all():
        return "The holdout has too few usable subjects unrelated to the training cohort."
    row = min(rows.itertuples(), key=lambda row: row.atlas != ALL_ATLASES)
    interval = "" if pd.isna(row.ci_low) else f" ({row.ci_low:.2f} to {row.ci_high:.2f})"
    score = f"{'AUROC' if row.metric == 'auroc' else 'r'} {row.value:.2f}{interval}"
    related = f", without {row.related} related to training subjects" if row.related else ""
    return f"In the holdout of {row.subjects} subjects{related}: {score}."


def _build_removed_covariates(
    cohort: Cohort, runs: pd.DataFrame, training: TrainingCohort, settings: Settings
) -> pd.DataFrame:
    """Encode the confounds as in training, and clip them to its range."""
    trained = training.removed_covariates
    if trained.empty:
        return pd.DataFrame(index=runs["subject"].unique())
    kinds = covariates.list_confound_kinds(trained)
    table = covariates.build_covariates(
        cohort.confounds, runs, settings.confounds.categorical, kinds
    )
    numeric = [name for name in trained if "=" not in name and name in table]
    return table.assign(
        **table[numeric].clip(trained[numeric].min(), trained[numeric].max(), axis=1)
    )


def _predict(
    models: Sequence[FittedModel],
    atlas: str,
    series: Mapping[str, CleanedSeries],
    holdout: Holdout,
    removed: pd.DataFrame,
    device: Device | None,
) -> pd.DataFrame:
    matches = Matches.create_empty({model.fit.seed for model in models})
    names = list(series) if atlas == ALL_ATLASES else [atlas]
    spec = next(model.spec for model in models if model.fit.atlas)
    datasets = {name: build_model_input(spec, series[name]) for name in names}
    if models[-1].spec.name == "stack":
        return predicting.predict_stack(
            models, datasets, holdout.cohort.tasks, holdout.features, matches, removed
        )
    return predicting.predict_scores(models, build_atlas_input(datasets), matches, removed, device)
