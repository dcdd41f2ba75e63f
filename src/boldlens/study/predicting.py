"""Apply stored models to a new cohort: each subject's prediction, prototypes and top regions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldlens.cohort.folds import assign_stratified_group_folds
from boldlens.cohort.outcome import Outcome
from boldlens.errors import UserError
from boldlens.explain.linear import Contributions
from boldlens.io.files import compute_checksum
from boldlens.io.tables import add_label_columns
from boldlens.models import ALL_ATLASES
from boldlens.settings import CustomModel, ScoreSettings
from boldlens.stats.chance import PermutationScheme
from boldlens.stats.ensemble import compute_ensemble_predictions, pool_predictions
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.score_reference import References
from boldlens.study import scoring, trust
from boldlens.study.registry import Matches, describe_matches
from boldlens.study.stacking import predict_with_stack
from boldlens.study.verdict import format_verdict, read_verdict
from boldlens.training.connectivity_dataset import ConnectivityDataset, concatenate_atlas_features
from boldlens.training.dataset import Dataset
from boldlens.training.fits import ALL_SUBJECTS, POOLED
from boldlens.training.fitted_model import FittedModel
from boldlens.training.scoring import predict_subjects
from boldlens.training.splits import CrossValidation
from boldlens.training.storage import load_fitted_models
lazy from boldlens.explain.held_out import attribute_network_by_subject
lazy from boldlens.explain.subjects import ExplainedSubjects
lazy from boldlens.training.device import Device

_TOP_REGION_COUNT = 5
_NEAREST_PROTOTYPE_COUNT = 3
_BASELINE_FOLD_COUNT = 5  # of the confounds-only baseline, which needs as many groups per class


def load_stored_models(
    results_directory: Path,
    checksums: Mapping[str, str],
    outcome: Outcome,
    custom_models: Mapping[str, CustomModel],
) -> list[FittedModel]:
    """Load and verify a study's model files. `checksums` is keyed by the path below models/."""
    models = []
    for name, expected in checksums.items():
        path = results_directory / "models" / name
        _verify_file(path, expected)
        models += [
            replace(model, outcome=outcome) for model in load_fitted_models(path, custom_models)
        ]
    return models


def verify_stored_files(results_directory: Path, manifest: Mapping[str, Any]) -> None:
    """Verify the files beside the models, such as the atlases."""
    for name, expected in manifest.get("files", {}).items():
        _verify_file(results_directory / "models" / name, expected)


def _verify_file(path: Path, expected_checksum: str) -> None:
    if not path.is_file() or compute_checksum(path) != expected_checksum:
        raise UserError(
            "this file of the model is missing, or has changed since models/study.json was "
            "written. Run its study again, or copy the entire models/ directory.",
            path,
        )


def predict_new_cohort(
    models: Sequence[FittedModel],
    data: Dataset | ConnectivityDataset,
    matches: Matches,
    covariates: pd.DataFrame,
    region_names: np.ndarray,
    device: Device | None = None,
    centering: References | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Predict a new cohort with the stored fits of one model on one atlas.

    A subject who matches a training subject is predicted by the fits that held out that subject.
    Any other subject is predicted by the fit on all subjects if there is one, and otherwise by the
    mean of the folds' fits.

    Parameters
    ----------
    covariates : DataFrame of shape (subjects, covariates)
    region_names : ndarray of shape (regions,)
    centering : mapping, optional
        The stored references, if the cohort's scores are to be centred on them.

    Returns
    -------
    predictions : DataFrame
        A row per training run and subject.
    prototypes : DataFrame
        The three nearest prototypes per fit and subject, except for subjects with private folds.
    """
    outcome = models[0].outcome
    runs = data.examples if isinstance(data, ConnectivityDataset) else data.runs
    table = predict_scores(models, data, matches, covariates, device)
    table = _adapt_scores(table, models[0], centering)
    maps, memberships = [], []
    for trained, subjects in _assign_subjects(models, runs["subject"], matches):
        fit = trained.fit
        run_data = data.select_run(fit.run if fit.run in set(runs["run"]) else POOLED)
        if _has_examples(trained, run_data, subjects):
            signed, membership = _explain_subjects(trained, run_data, subjects, covariates, device)
            maps.append(signed.assign(run=fit.run).set_index("run", append=True))
            ranked = _rank_prototypes(membership, outcome)
            memberships.append(add_label_columns(ranked, run=fit.run, seed=fit.seed, fold=fit.fold))

    keys = ["run", "subject"]
    prototypes = pd.concat(memberships)
    of_predicted_class = prototypes.merge(table[[*keys, "predicted"]]).query("label == predicted")
    nearest_prototype = of_predicted_class.drop_duplicates(keys).set_index(keys)["prototype"]
    table = table.join(nearest_prototype.rename("nearest_prototype"), on=keys)

    mean_maps = pd.concat(maps).groupby(level=["subject", "run"]).mean()
    if centering is not None:
        mean_maps -= mean_maps.groupby(level="run").transform("mean")
    signed = mean_maps.loc[pd.MultiIndex.from_frame(table[["subject", "run"]])].to_numpy()
    order = np.argsort(-_compute_support(signed, table, outcome), axis=1)
    table["top_regions"] = ["; ".join(top) for top in region_names[order[:, :_TOP_REGION_COUNT]]]

    by_fit = prototypes.groupby(["run", "seed", "fold", "subject"])
    nearest = by_fit.head(_NEAREST_PROTOTYPE_COUNT).drop(columns="label")
    return table, nearest[~nearest["subject"].isin(matches.private_subjects)]


def predict_scores(
    models: Sequence[FittedModel],
    data: Dataset | ConnectivityDataset,
    matches: Matches,
    covariates: pd.DataFrame,
    device: Device | None = None,
) -> pd.DataFrame:
    """Predict as `predict_new_cohort` does, without prototypes or top regions."""
    runs = data.examples if isinstance(data, ConnectivityDataset) else data.runs
    tables = []
    for trained, subjects in _assign_subjects(models, runs["subject"], matches):
        run = trained.fit.run
        run_data = data.select_run(run if run in set(runs["run"]) else POOLED)
        if _has_examples(trained, run_data, subjects):
            table = predict_subjects(trained, run_data, subjects, covariates, device)
            tables.append(table.assign(run=run))
    return _pool_fits(tables, matches, models[0].outcome)


def predict_stack(
    models: Sequence[FittedModel],
    datasets: Mapping[str, Any],
    tasks: Mapping[str, str],
    blocks: Mapping[str, pd.DataFrame],
    matches: Matches,
    covariates: pd.DataFrame,
    centering: References | None = None,
) -> pd.DataFrame:
    """Predict a new cohort with a stored stack, from each atlas's connectivity in `datasets`.

    `tasks` maps run names to tasks. The other parameters are those of `predict_new_cohort`.
    """
    stacks = [model for model in models if model.fit.model == "stack"]
    subject_ids = pd.concat(data.examples["subject"] for data in datasets.values())
    trained_atlases = {model.fit.atlas for model in models} - {"", ALL_ATLASES}
    if len(datasets) > 1 and set(datasets) == trained_atlases:
        datasets = {**datasets, ALL_ATLASES: concatenate_atlas_features([*datasets.values()])}
    datasets = {atlas: data.name_runs_by_task(tasks) for atlas, data in datasets.items()}
    tables = [
        predict_with_stack(stack, models, datasets, blocks, subjects, covariates).assign(run=POOLED)
        for stack, subjects in _assign_subjects(stacks, subject_ids, matches)
        if len(subjects)
    ]
    table = _adapt_scores(_pool_fits(tables, matches, stacks[0].outcome), stacks[0], centering)
    return table.assign(nearest_prototype=np.nan, top_regions="")


def get_centering(manifest: Mapping[str, Any], adaptation: str) -> References | None:
    """Return the argument `centering` for the setting `adaptation`."""
    return manifest.get("references", {}) if adaptation == "center" else None


def _adapt_scores(
    table: pd.DataFrame, model: FittedModel, centering: References | None
) -> pd.DataFrame:
    if centering is None:
        return table
    fit = model.fit
    return trust.center_predictions(table, centering, fit.atlas, fit.model, model.outcome)


def _assign_subjects(
    models: Sequence[FittedModel], subject_ids: pd.Series, matches: Matches
) -> Iterator[tuple[FittedModel, pd.DataFrame]]:
    """Yield each of `models` with the table of subjects whom it predicts."""
    subjects = pd.DataFrame({"subject": subject_ids.unique(), "label": 0, "group": 0})
    has_full_fit = any(model.fit.fold == ALL_SUBJECTS for model in models)
    for model in models:
        folds = subjects["subject"].map(matches.folds[model.fit.seed])
        predicts_unmatched = (model.fit.fold == ALL_SUBJECTS) == has_full_fit
        yield model, subjects[(folds == model.fit.fold) | (folds.isna() & predicts_unmatched)]


def _has_examples(
    model: FittedModel, data: Dataset | ConnectivityDataset, subjects: pd.DataFrame
) -> bool:
    if isinstance(data, ConnectivityDataset):
        return bool(data.examples["subject"].isin(subjects["subject"]).any())
    return len(data.list_examples(subjects, windowed=model.spec.input_kind == "windows")) > 0


def _pool_fits(tables: list[pd.DataFrame], matches: Matches, outcome: Outcome) -> pd.DataFrame:
    """Average the fits' predictions by run and subject, and flag the study's own subjects."""
    keys = ["run", "subject"]
    table = pool_predictions(pd.concat(tables), keys, outcome).sort_values(keys, ignore_index=True)
    table = _equalize_thresholds(table, table["subject"].isin(matches.private_subjects), outcome)
    is_identified = matches.evidence.isin(["series", "id"])
    return table.assign(seen=table["subject"].isin(matches.folds.index[is_identified]))


def predict_across_runs(
    models: Sequence[FittedModel],
    data: Dataset | ConnectivityDataset,
    cv: CrossValidation,
    device: Device | None,
) -> pd.DataFrame:
    """Apply each run's models to every run of the subjects that they held out."""
    runs = data.examples if isinstance(data, ConnectivityDataset) else data.runs
    tables = []
    for trained in models:
        held_out = cv.get_test_subjects(trained.fit)
        for run in runs["run"].unique():
            table = predict_subjects(
                trained, data.select_run(run), held_out, cv.removed_covariates, device
            )
            table["label"] = table["subject"].map(cv.subjects["label"])
            tables.append(add_label_columns(table, **trained.fit.get_key_columns(), tested_run=run))
    return pd.concat(tables)


def tabulate_new_predictions(
    predictions: pd.DataFrame, subjects: pd.DataFrame, outcome: Outcome, settings: ScoreSettings
) -> pd.DataFrame:
    """Build a new cohort's table of predictions: add any labels, and the ensemble if requested."""
    if "ensemble" in settings.models:
        seen = predictions.groupby("subject")["seen"].any()
        predictions = pd.concat(
            [
                predictions,
                compute_ensemble_predictions(predictions, outcome).join(seen, on="subject"),
            ]
        )
    labels = predictions["subject"].map(subjects.set_index("subject")["label"])
    table = predictions.assign(label=labels.astype("Int64") if outcome.classes else labels)
    columns = ["atlas", "model", "run", "subject", "label", *outcome.columns, *outcome.thresholds]
    if outcome.classes:
        table["predicted_class"] = np.array(outcome.classes)[table["predicted"]]
        columns += ["predicted", "predicted_class"]
    return table[[*columns, "seen", "nearest_prototype", "top_regions"]]


def score_new_cohort(
    predictions: pd.DataFrame,
    subjects: pd.DataFrame,
    covariates: scoring.Covariates,
    study_folds: pd.Series,
    outcome: Outcome,
    settings: ScoreSettings,
) -> dict[str, pd.DataFrame]:
    """Score the subjects who have a label. Without any, the tables have no rows.

    `study_folds` holds the fold of each matched subject, whose prediction is cross-validated.
    """
    label_type = int if outcome.classes else float
    scored = predictions.dropna(subset="label").astype({"label": label_type})
    scored = scored.assign(seed=settings.seed, protocol="default")
    scored["fold"] = scored["subject"].map(study_folds).fillna(ALL_SUBJECTS).astype(int)
    scored_subjects = subjects[subjects["subject"].isin(scored["subject"])]
    scored_subjects = scored_subjects.astype({"label": label_type})
    strata = scored_subjects["label"] if outcome.classes else np.zeros(len(scored_subjects))
    group_counts = scored_subjects.groupby(strata)["group"].nunique()
    baseline = scored[:0]
    if len(group_counts) != outcome.output_count:
        covariates = {}
    elif group_counts.min() >= _BASELINE_FOLD_COUNT:
        fold_numbers = assign_stratified_group_folds(
            scored_subjects, outcome, _BASELINE_FOLD_COUNT, settings.seed
        )
        folds = scored_subjects.assign(seed=settings.seed, fold=fold_numbers + 1)
        baseline = scoring.predict_confound_baseline(covariates, folds, outcome)
    matched_fraction = float((scored["fold"] != ALL_SUBJECTS).mean()) if len(scored) else 0.0
    jackknife = Jackknife(
        scored_subjects if len(scored_subjects) else subjects,
        outcome,
        settings.statistics.alpha,
        matched_fraction,
    )
    scheme = PermutationScheme(settings.statistics.permutations, settings.seed)
    return scoring.build_score_tables(
        scored,
        baseline,
        None,
        scored_subjects,
        covariates,
        jackknife,
        scheme,
        settings.brain_models[0],
    )


def format_prediction_answer(
    tables: Mapping[str, pd.DataFrame], outcome: Outcome, settings: ScoreSettings
) -> str:
    """Format the final terminal output of `predict`, from its scores, matches and shifts."""
    lines = [f"{tables['predictions']['subject'].nunique()} subjects were predicted."]
    if tables["chance"][outcome.metric].notna().any():
        verdict = read_verdict(tables, settings.brain_models[0], outcome)
        lines = [format_verdict(verdict, outcome, settings.statistics.alpha)]
    row = trust.select_primary_row(tables["trust"], settings.brain_models[0])
    notes = trust.describe_trust(row, outcome)
    lines = [*notes, *lines] if row["withheld"] else [*lines, *notes]
    lines.append(describe_matches(tables["known_subjects"]))
    shifts = tables["shift"]
    measures = list(dict.fromkeys(shifts["measure"][shifts["differs"].astype(bool)]))
    if measures:
        lines.append(f"This cohort differs from the training one in: {', '.join(measures)}.")
    return "\n".join(filter(None, lines))


def _equalize_thresholds(
    table: pd.DataFrame, is_private: pd.Series, outcome: Outcome
) -> pd.DataFrame:
    """Set the private rows' threshold to the other rows', since it would reveal their fold.

    Their probabilities are shifted equally, so no decision changes.
    """
    if not outcome.classes or not is_private.any():
        return table
    thresholds = table[outcome.thresholds].to_numpy(float)
    common = thresholds.mean(0) if is_private.all() else thresholds[~is_private][0]
    shifts = outcome.apply_link(common[None]) - outcome.apply_link(thresholds[is_private])
    scores = outcome.apply_link(table.loc[is_private, outcome.columns].to_numpy(float)) + shifts
    table = table.copy()
    table.loc[is_private, outcome.columns] = outcome.apply_inverse_link(scores)
    table.loc[is_private, outcome.thresholds] = common
    return table


def _explain_subjects(
    trained: FittedModel,
    data: Dataset | ConnectivityDataset,
    subjects: pd.DataFrame,
    covariates: pd.DataFrame,
    device: Device | None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each subject's signed attributions (scores x regions) and prototype memberships."""
    if isinstance(data, ConnectivityDataset):
        contributions = Contributions.from_fitted_model(
            trained, data.select_subjects(subjects["subject"]), covariates
        )
        return contributions.sum_by_region(), contributions.compute_subject_memberships()
    assert device
    on_all_runs = replace(trained, fit=replace(trained.fit, run=POOLED))
    return attribute_network_by_subject(ExplainedSubjects(on_all_runs, data, subjects, device))


def _compute_support(signed: np.ndarray, table: pd.DataFrame, outcome: Outcome) -> np.ndarray:
    """Compute each region's attribution towards the prediction, as subjects x regions."""
    by_score = signed.reshape(len(table), outcome.width, -1)
    if outcome.width > 1:
        return by_score[np.arange(len(table)), table["predicted"]]
    sign = 2 * table["predicted"].to_numpy() - 1 if outcome.classes else np.sign(signed.sum(1))
    return by_score[:, 0] * sign[:, None]


def _rank_prototypes(memberships: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """List each subject's prototypes, if the model has any, nearest first, with their labels."""
    prototypes_per_class = memberships.shape[1] // outcome.output_count
    labels = {
        f"{name} {number}": label
        for label, name in enumerate(outcome.classes)
        for number in range(1, prototypes_per_class + 1)
    }
    table = memberships.set_axis(list(labels), axis=1).reset_index()
    table = table.melt("subject", var_name="prototype", value_name="membership")
    table = table.sort_values(["subject", "membership"], ascending=[True, False])
    return table.assign(label=table["prototype"].map(labels))
