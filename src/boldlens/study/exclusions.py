"""The subjects and runs that quality control excludes, and the checks that enough remain.

A table of runs has a `reason`, which is blank if the run is used. `lost` marks an exclusion that
counts towards `quality.max_loss`; a dropped copy of a scan, for example, does not.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from boldlens.cohort.folds import check_folds, check_site_folds
from boldlens.cohort.outcome import Outcome
from boldlens.cohort.records import Cohort
from boldlens.errors import ErrorCollector, UserError
from boldlens.series.screen import count_usable_frames
from boldlens.series.store import Timing
from boldlens.settings import InclusionSettings

EXCLUDED_COLUMNS = ["subject", "run", "atlas", "reason", "path", "models", "lost"]
_MIN_SUBJECTS_PER_FOLD = 5
# What differs between reasons of one cause: a file name, numbers, and other subjects' IDs.
_REASON_DETAILS = re.compile(r"^[^:]*\.\w+: |[\d.]+|(?<=copy of ).*|(?<=that of ).*")


def mark_dropped_runs(runs: pd.DataFrame, dropped: pd.DataFrame) -> pd.DataFrame:
    """Copy `reason` and `lost` from `dropped` to the matching `runs` that have no reason yet.

    A blank run in `dropped` matches all runs of its subject.
    """
    runs = runs.assign(lost=runs.get("lost", runs["reason"] != ""))
    for row in dropped.itertuples():
        mask = (runs["subject"] == row.subject) & ((runs["run"] == row.run) | (row.run == ""))
        runs.loc[mask & (runs["reason"] == ""), ["reason", "lost"]] = row.reason, row.lost
    return runs


def select_cohort_runs(runs: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """Select the `runs` of `cohort`, or its pairs of runs. Others serve a list's other outcomes."""
    mask = np.ones(len(runs), bool)
    names = [subject.subject for subject in cohort.subjects]
    foreign_runs = list(map(tuple, cohort.foreign_runs))
    for columns in (["subject", "run"], ["other", "other_run"])[: 1 + ("other" in runs)]:
        mask &= runs[columns[0]].isin(names).to_numpy()
        if cohort.foreign_runs:
            mask &= ~pd.MultiIndex.from_frame(runs[columns]).isin(foreign_runs)
    return runs[mask]


def select_used_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Select the runs that have no exclusion reason."""
    return runs[runs["reason"] == ""]


def find_runs_shorter_than_window(runs: pd.DataFrame, timing: Timing) -> pd.DataFrame:
    """List the used runs that are shorter than `timing.window`, each with its reason."""
    used = select_used_runs(runs)
    frame_counts = np.zeros(0) if timing.matrices else count_usable_frames(used, timing)
    reason = f"too short: {{}} frames, for a window of {timing.window} (`windows.length`)"
    reasons = [reason.format(count) if count < timing.window else "" for count in frame_counts]
    table = used.assign(reason=reasons or "", lost=True)
    return table[table["reason"] != ""]


def label_short_runs(short_runs: pd.DataFrame, models: Sequence[str]) -> pd.DataFrame:
    """Add the windowed `models` that exclude `short_runs`. Without any, return no rows."""
    return short_runs.assign(models=", ".join(models)) if models else short_runs[:0]


def build_exclusion_table(
    cohort: Cohort, runs: pd.DataFrame, short_runs: pd.DataFrame
) -> pd.DataFrame:
    """Tabulate the excluded runs, then `short_runs`, then the excluded subjects, with reasons."""
    subjects = pd.DataFrame(map(vars, cohort.left_out), columns=["subject", "reason", "lost"])
    table = pd.concat([runs[runs["reason"] != ""], short_runs, subjects], ignore_index=True)
    table = table.reindex(columns=EXCLUDED_COLUMNS).astype(object)
    return table.fillna(dict.fromkeys(EXCLUDED_COLUMNS[:-1], "")).astype({"lost": bool})


def count_eligible_subjects(cohort: Cohort) -> int:
    """Count the subjects who meet the inclusion criteria, before quality control."""
    return len(cohort.subjects) + sum(exclusion.lost for exclusion in cohort.left_out)


def _list_lost_subjects(cohort: Cohort, runs: pd.DataFrame) -> list[tuple[str, str]]:
    """List (subject, first reason) for the eligible subjects without a usable run in `runs`."""
    lost = [(row.subject, row.reason) for row in cohort.left_out if row.lost]
    retained = set(runs["subject"][(runs["reason"] == "") | ~runs["lost"]])
    first_reasons = dict(zip(runs["subject"][::-1], runs["reason"][::-1], strict=True))
    return lost + [
        (record.subject, first_reasons.get(record.subject, "has no run on this atlas"))
        for record in cohort.subjects
        if record.subject not in retained
    ]


def require_loss_within_limit(cohort: Cohort, runs: pd.DataFrame, max_loss: float | None) -> None:
    """Raise if one atlas's `runs` exclude all subjects, or more than the fraction `max_loss`."""
    lost = _list_lost_subjects(cohort, runs)
    eligible_count = count_eligible_subjects(cohort)
    if select_used_runs(runs).empty and max_loss is None:
        raise UserError(f"No subject has a usable run.\n{format_exclusions(lost)}")
    if max_loss is not None and (
        len(lost) > max_loss * eligible_count or select_used_runs(runs).empty
    ):
        raise UserError(
            f"{len(lost)} of {eligible_count} subjects would be excluded, more than "
            f"`quality.max_loss` ({max_loss:g}) allows. Fix the cause, or increase "
            f"`quality.max_loss`.\n{format_exclusions(lost)}"
        )


def require_enough_subjects(
    cohort: Cohort, runs: pd.DataFrame, folds: pd.DataFrame, settings: InclusionSettings
) -> None:
    """Require a small loss on one atlas, and valid folds before and after its exclusions."""
    problems = ErrorCollector()
    with problems.collect():
        _require_valid_folds(folds, folds, cohort.outcome, settings, "")
    has_invalid_folds = bool(problems)
    with problems.collect():
        require_loss_within_limit(cohort, runs, settings.quality.max_loss)
        if not has_invalid_folds:
            remaining = folds[folds["subject"].isin(select_used_runs(runs)["subject"])]
            _require_valid_folds(remaining, folds, cohort.outcome, settings, " after exclusions")
    problems.raise_any()


def _require_valid_folds(
    remaining: pd.DataFrame,
    folds: pd.DataFrame,
    outcome: Outcome,
    settings: InclusionSettings,
    message_suffix: str,
) -> None:
    fold_count = int(folds["fold"].max() if settings.has_named_folds else settings.folds)
    median_size = remaining.groupby(["seed", "fold"]).size().median()
    if settings.has_named_folds and not outcome.classes and median_size < _MIN_SUBJECTS_PER_FOLD:
        raise UserError(
            f"Pearson's r is computed within folds, but their median size{message_suffix} is "
            f"{median_size:g}. Use folds of at least {_MIN_SUBJECTS_PER_FOLD} subjects, or set "
            "`folds` to a number."
        )
    if settings.has_named_folds and not settings.fold_file:
        check_site_folds(remaining, outcome, fold_count, message_suffix)
    else:
        check_folds(remaining, outcome, fold_count, message_suffix)


def tabulate_exclusion_counts(runs: pd.DataFrame, subjects: pd.DataFrame) -> pd.DataFrame:
    """Count the excluded subjects and runs, and dead regions, per atlas: by class, and by site."""
    subjects = subjects.assign(cohort="all")
    variables = "class" if (subjects["class"] != "").any() else "cohort", "site"
    rows = []
    for atlas, atlas_runs in runs.groupby("atlas", sort=False):
        for variable in variables:
            for level, members in subjects[subjects[variable] != ""].groupby(variable):
                member_runs = atlas_runs[atlas_runs["subject"].isin(members["subject"])]
                used = select_used_runs(member_runs)
                row = {
                    "atlas": atlas,
                    "by": variable,
                    "name": level,
                    "subjects": len(members),
                    "subjects_lost": len(members) - used["subject"].nunique(),
                    "runs": len(member_runs),
                    "runs_excluded": len(member_runs) - len(used),
                    "runs_with_dead_regions": (used["dead_regions"] > 0).sum(),
                    "dead_regions": used["dead_regions"].mean(),
                    "motion": used["motion"].mean(),
                }
                rows.append(row)
    return pd.DataFrame(rows)


def tabulate_used_subjects(runs: pd.DataFrame, subjects: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the subjects with a used run on any atlas: mean motion (mm), runs, duration (s)."""
    used = select_used_runs(runs).drop_duplicates(["subject", "run"])
    by_subject = used.assign(duration=used["frames"] * used["tr"]).groupby("subject")
    measures = by_subject[["motion"]].mean()
    measures["runs"] = by_subject.size()
    measures["duration"] = by_subject["duration"].sum(min_count=1)
    attributes = subjects[["subject", "label", "class", "site", "sex", "age"]]
    return attributes.merge(measures.reset_index(), on="subject")


def format_exclusions(exclusions: Sequence[tuple[str, str]], max_cause_count: int = 6) -> str:
    """Format (subject, reason) pairs as a line per cause with one example, most frequent first."""
    by_cause: dict[str, list[tuple[str, str]]] = {}
    for subject, reason in exclusions:
        by_cause.setdefault(_REASON_DETAILS.sub("", reason), []).append((subject, reason))
    groups = sorted(by_cause.values(), key=len, reverse=True)
    lines = []
    for group in groups[:max_cause_count]:
        subject, reason = group[0]
        lines.append(f"    {len(group)} (e.g. {subject}): {reason}")
    if other_count := sum(map(len, groups[max_cause_count:])):
        lines.append(f"    {other_count} for other reasons")
    return "\n".join(lines)


def list_short_runs(
    short_runs: Sequence[pd.DataFrame], runs: pd.DataFrame, models: Sequence[str]
) -> pd.DataFrame:
    """List the used `runs` that are shorter than their atlas's window, which `models` exclude."""
    table = pd.concat(short_runs).merge(select_used_runs(runs)[["atlas", "subject", "run"]])
    return label_short_runs(table, models)
