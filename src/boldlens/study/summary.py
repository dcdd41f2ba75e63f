"""The text of the plan that the target `check` prints."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.covariates import (
    get_confound_name,
    list_varying_confounds,
    select_confound_columns,
)
from boldlens.cohort.features import Blocks
from boldlens.cohort.outcome import Outcome
from boldlens.cohort.records import Cohort
from boldlens.errors import UserError, format_truncated_list
from boldlens.models import ALL_ATLASES
from boldlens.series.store import Timing
from boldlens.settings import Settings
from boldlens.study import exclusions
from boldlens.study.exclusion_causes import get_exclusion_cause, is_eligible
from boldlens.study.experiments.architectures import list_reused_models
from boldlens.study.experiments.job import DataSummary
from boldlens.study.experiments.plan import find_search_job, list_fit_jobs, list_job_fits
from boldlens.study.inputs import list_windowed_models

_MAX_CAUSE_COUNT = 4
_LINE_WIDTH = 87
_OPTIONAL_EXPERIMENTS = ("learning_curve", "halves")  # these may have no fits


@dataclass(frozen=True)
class CheckedStudy:
    """What the plan describes: a study after quality control."""

    cohort: Cohort
    subjects: pd.DataFrame
    folds: pd.DataFrame | None  # a cohort to predict has none
    duplicates: pd.DataFrame
    runs: pd.DataFrame  # of all atlases, with the reason for each that is excluded
    short_runs: pd.DataFrame  # the runs that the windowed models exclude
    timings: Mapping[Atlas, Timing]
    covariates: Mapping[str, pd.DataFrame]
    fit_counts: Mapping[str, int]  # the count of each job
    notes: Sequence[str]
    features: Blocks


def count_fits(
    settings: Settings,
    cohort: Cohort,
    folds: pd.DataFrame,
    data_summaries: Mapping[str, DataSummary],
) -> dict[str, int]:
    """Count each job's fits. A search counts all its inner fits, though most will be pruned."""
    region_count = sum(summary.region_count for summary in data_summaries.values())
    combined = replace(next(iter(data_summaries.values())), region_count=region_count)
    data_summaries = {**data_summaries, ALL_ATLASES: combined}
    counts = {}
    for job in list_fit_jobs(settings, int(folds["fold"].max()), cohort.task_count):
        summary = data_summaries[job.atlas]
        if job.experiment == "tasks":
            summary = replace(summary, run_names=sorted(set(cohort.tasks.values())))
        count = counts[f"fit {job}"] = len(list_job_fits(job, settings, summary))
        if not count and job.experiment not in {
            *_OPTIONAL_EXPERIMENTS,
            *list_reused_models(settings),
        }:
            raise UserError(
                f"The experiment {job.experiment} has nothing to fit on {job.atlas}. Check its "
                "region sets and durations in `architectures`, or remove it from "
                "`architectures.experiments`."
            )
        if find_search_job(job, settings) == job:
            counts[f"search {job}"] = count * settings.search.fit_count
    return counts


def format_exclusion_count(study: CheckedStudy) -> str:
    """Format the number of subjects who are excluded from all models, and from windowed models."""
    eligible_count = exclusions.count_eligible_subjects(study.cohort)
    used = exclusions.select_used_runs(study.runs)
    used_count = used["subject"].nunique()
    text = f"{eligible_count - used_count} of {eligible_count} subjects were excluded"
    if len(study.short_runs):
        windowed = exclusions.select_used_runs(exclusions.mark_dropped_runs(used, study.short_runs))
        if additional_count := used_count - windowed["subject"].nunique():
            text += f", and {additional_count} more for {study.short_runs['models'].iloc[0]}"
    return text


def format_study_plan(study: CheckedStudy, settings: Settings) -> str:
    """Format the plan: a title, then labelled lines on the subjects, atlases, models and fits."""
    used = exclusions.select_used_runs(study.runs)
    run_names = used.drop_duplicates(["subject", "run"])["run"]
    rows = [
        ("Subjects", f"{used['subject'].nunique()}; {format_exclusion_count(study)}"),
        *_describe_exclusions(study),
        ("Runs", f"{len(run_names)} ({format_truncated_list(sorted(set(run_names)), 4)})"),
    ]
    for atlas, timing in study.timings.items():
        rows.append(("Atlas", _describe_atlas(atlas, timing, used, settings)))
    rows.append(("Models", ", ".join(dict.fromkeys([*settings.brain_models, *settings.models]))))
    if study.cohort.task_count > 1:
        rows.append(("Tasks", format_truncated_list(sorted(set(study.cohort.tasks.values())))))
    rows += describe_blocks(study.features)
    if absent := [name for name in settings.features if name not in study.features]:
        rows.append(("Features", f"absent, and left out: {format_truncated_list(absent)}"))
    if study.folds is None:
        rows.append(("Trained", str(settings.trained)))
    else:
        rows += _describe_training(study, study.folds, used, settings)
    rows += [("Note", note) for note in _list_notes(study, used)]
    return format_plan_rows(rows, settings)


def format_plan_rows(rows: Sequence[tuple[str, str]], settings: Settings) -> str:
    """Format the study's title, and a line for each label and text in `rows`."""
    title = f"Study {settings.study}" + (f" ({settings.remark})" if settings.remark else "")
    return "\n".join([title, *(f"  {name and name + ':':11}{text}" for name, text in rows), ""])


def describe_blocks(blocks: Blocks) -> list[tuple[str, str]]:
    """Describe each block of features, as rows of the plan."""
    rows = []
    for name, table in blocks.items():
        columns = format_truncated_list(dict.fromkeys(map(get_confound_name, table)), 4)
        subject_count = table.notna().any(axis=1).sum()
        rows.append(("Features", f"{name}: {columns}; known for {subject_count} subjects"))
    return rows


def _list_notes(study: CheckedStudy, used: pd.DataFrame) -> list[str]:
    notes = list(study.notes)
    if used["motion"].isna().all():
        notes.insert(0, "Head motion is not measured, so it cannot be ruled out as a cause.")
    elif unmeasured_count := used["subject"][used["motion"].isna()].nunique():
        notes.insert(0, f"Head motion is not measured in {unmeasured_count} of the subjects.")
    # A column that is the label is not among the confounds.
    missing = [
        name
        for name, cells in study.cohort.confounds.items()
        if name in ("site", "sex", "age") and not any(cells.values())
    ]
    if missing:
        notes.append(
            f"Not known: {format_truncated_list(missing)}. If your table has such a column, set "
            "`columns`."
        )
    return notes


def _describe_exclusions(study: CheckedStudy) -> list[tuple[str, str]]:
    table = exclusions.build_exclusion_table(study.cohort, study.runs, study.short_runs)
    table = table.drop_duplicates(["subject", "run", "reason"])
    eligible = table[is_eligible(table)]
    ineligible_counts = table["reason"][~is_eligible(table)].map(get_exclusion_cause).value_counts()
    reasons = list(zip(eligible["subject"], eligible["reason"], strict=True))
    text = exclusions.format_exclusions(reasons, _MAX_CAUSE_COUNT)
    lines = [line.strip() for line in text.splitlines()]
    lines += [f"{count} not eligible: {cause}" for cause, count in ineligible_counts.items()]
    rows = [("", textwrap.shorten(line, _LINE_WIDTH, placeholder=" ...")) for line in lines]
    return [("Excluded", "all are in cohort/excluded.tsv"), *rows] if rows else []


def _describe_atlas(atlas: Atlas, timing: Timing, used: pd.DataFrame, settings: Settings) -> str:
    parts = [atlas.title, f"{len(atlas)} regions", f"{(used['atlas'] == atlas.name).sum()} runs"]
    if timing.matrices:
        kinds = " and ".join(sorted(set(used["matrix_kind"][used["atlas"] == atlas.name])))
        inferred = " (inferred)" if settings.matrix_kind == "auto" else ""
        parts[-1] += f" as connectivity matrices of the kind {kinds}{inferred}"
    else:
        parts[-1] += f" at TR {timing.tr:g} s"
    if list_windowed_models(settings):
        parts.append(f"windows of {timing.window} frames")
    return ", ".join(parts) + ("" if atlas.is_mapped else " (no brain map)")


def _describe_training(
    study: CheckedStudy, folds: pd.DataFrame, used: pd.DataFrame, settings: Settings
) -> list[tuple[str, str]]:
    subjects = study.subjects[study.subjects["subject"].isin(used["subject"])]
    default_unit = "person" if subjects["person"].duplicated().any() else "subject"
    fold_unit = "site" if settings.folds == "site" else study.cohort.grouped_by or default_unit
    fit_counts = f"{sum(study.fit_counts.values()):,}"
    search_count = sum(count for job, count in study.fit_counts.items() if job.startswith("search"))
    if search_count:
        fit_counts += f" ({search_count:,} in searches)"
    return [
        describe_outcome(study.cohort.outcome, subjects["label"]),
        *_describe_confounds(study.covariates, settings),
        ("Folds", f"{folds['fold'].max()}, by {fold_unit}"),
        *_describe_duplicates(study.duplicates),
        ("Fits", fit_counts),
    ]


def describe_outcome(outcome: Outcome, labels: pd.Series) -> tuple[str, str]:
    counts = [f"{(labels == label).sum()} {name}" for label, name in enumerate(outcome.classes)]
    if len(counts) == 2:
        return "Classes", f"{counts[1]} (positive) and {counts[0]}"
    if counts:
        return "Classes", format_truncated_list(counts)
    return "Outcome", f"{outcome.name}, from {labels.min():g} to {labels.max():g}"


def _describe_confounds(
    covariates: Mapping[str, pd.DataFrame], settings: Settings
) -> list[tuple[str, str]]:
    text = "no confound"
    if tables := [table for table in covariates.values() if list_varying_confounds(table)]:
        text = ", ".join(
            _describe_confound(tables[0], name) for name in list_varying_confounds(tables[0])
        )
    wrapped = textwrap.wrap(f"against {text}", _LINE_WIDTH)
    lines = [line.replace("\N{NO-BREAK SPACE}", " ") for line in wrapped]
    if settings.confounds.remove:
        lines.append(f"removed: {format_truncated_list(settings.confounds.remove)}")
    return [("Checked", lines[0]), *(("", line) for line in lines[1:])]


def _describe_confound(covariates: pd.DataFrame, name: str) -> str:
    """Format a confound's type and number of values, with no-break spaces against wrapping."""
    columns = select_confound_columns(covariates, [name])
    is_categorical = "=" in columns.columns[0]
    kind = f"{columns.shape[1]} categories" if is_categorical else "number"
    value_count = columns.notna().all(axis=1).sum()
    return f"{name} ({kind}; {value_count} known)".replace(" ", "\N{NO-BREAK SPACE}")


def _describe_duplicates(duplicates: pd.DataFrame) -> list[tuple[str, str]]:
    """Name the copies of a scan. Look-alike subjects may be twins, so they are only counted."""
    pairs = duplicates.drop_duplicates(["subject", "other", "kind"])
    copies = pairs[pairs["kind"] == "one scan"]
    lines = []
    if len(copies):
        names = format_truncated_list(
            (f"{pair.subject} and {pair.other}" for pair in copies.itertuples()), 2
        )
        lines.append(f"{names} share a scan, which counts once, or not at all if labels differ")
    if count := len(pairs) - len(copies):
        noun = "pair" if count == 1 else "pairs"
        lines.append(
            f"{count} look-alike {noun} of subjects, kept in one fold; see work/duplicates.tsv"
        )
    return [("Duplicate", line) for line in lines]
