"""The cohorts of a list of outcomes. Each is that of a study of its outcome alone."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from boldlens.cohort.assembly import get_value_names
from boldlens.cohort.layouts import get_layout
from boldlens.cohort.participants import Participants
from boldlens.cohort.records import Cohort
from boldlens.cohort.values import normalize_value
from boldlens.errors import UserError, suggest_closest_name
from boldlens.io.files import compute_digest
from boldlens.io.sheets import normalise_column_name
from boldlens.settings import Settings

_MAX_DIRECTORY_LENGTH = 60


def list_outcome_settings(settings: Settings, participants: Participants) -> list[Settings]:
    """Derive the settings of each listed outcome."""
    labels = [listed.label for listed in settings.listed_outcomes]
    for name in settings.reported_outcomes:
        if name.casefold() not in ("auto", "all", *map(str.casefold, labels)):
            raise UserError(
                f"`reported_outcomes` names '{name}', which is not in `label`. "
                f"{suggest_closest_name(name, labels)}"
            )
    outcome_settings = []
    for listed in settings.listed_outcomes:
        values: dict[str, Any] = dict(listed) | {"listed_outcomes": []}
        if listed.positive is None and _has_positive_class(listed.label, participants, settings):
            values["positive"] = settings.positive
        if listed.outcome == "auto" and values["positive"] is None and not listed.classes:
            values["outcome"] = settings.outcome
        outcome_settings.append(remove_confound(settings.model_copy(update=values), listed.label))
    positives = [derived.positive for derived in outcome_settings]
    if settings.positive is not None and settings.positive not in positives:
        raise UserError(
            f"`positive` is '{settings.positive}', which is a class of no binary outcome in "
            "`label`. Correct it, or set it by label, as {sex: F}."
        )
    return outcome_settings


def remove_confound(settings: Settings, name: str) -> Settings:
    """Remove `name` from the lists of `settings.confounds`, since it is the outcome."""
    lists = {
        key: [
            other for other in names if normalise_column_name(other) != normalise_column_name(name)
        ]
        for key in ("columns", "categorical", "remove")
        if (names := getattr(settings.confounds, key))
    }
    return settings.model_copy(update={"confounds": settings.confounds.model_copy(update=lists)})


def merge_cohorts(cohorts: Sequence[Cohort]) -> tuple[Cohort, list[Cohort]]:
    """Return the union of `cohorts`, whose runs are prepared once, and each with `foreign_runs`."""
    subjects = {s.subject: s for cohort in reversed(cohorts) for s in cohort.subjects}
    largest_first = sorted(cohorts, key=lambda cohort: -len(cohort.sources))
    sources = list(dict.fromkeys(source for cohort in largest_first for source in cohort.sources))
    tasks = {**cohort.tasks for cohort in cohorts}
    union = Cohort(
        cohorts[0].outcome,
        [subjects[name] for name in sorted(subjects)],
        sources,
        grouped_by=cohorts[0].grouped_by,
        tasks=dict(sorted(tasks.items())),
    )
    all_runs = {(source.subject, source.run) for source in sources}
    marked = []
    for cohort in cohorts:
        names = {subject.subject for subject in cohort.subjects}
        others = all_runs - {(source.subject, source.run) for source in cohort.sources}
        marked.append(replace(cohort, foreign_runs=sorted([*r] for r in others if r[0] in names)))
    return union, marked


def is_reported(label: str, is_above_chance: bool, reported_outcomes: Sequence[str]) -> bool:
    """Return whether an outcome gets regions and a report without a request for them."""
    names = {name.casefold() for name in reported_outcomes}
    return bool(names & {"all", label.casefold()}) or (is_above_chance and "auto" in names)


def name_outcome_directory(label: str) -> str:
    """Return `label` if it is a safe file name, and otherwise a safe name with a hash of it."""
    name = re.sub(r"[^\w.+-]|^[.-]", "_", label)[:_MAX_DIRECTORY_LENGTH]
    is_safe = name == label and not re.fullmatch(r"[0-9a-f]{16}", name)
    return name if is_safe else f"{name}-{compute_digest(label)[:6]}"


def _has_positive_class(label: str, participants: Participants, settings: Settings) -> bool:
    if settings.positive is None:
        return False
    cells = participants.read_by_session(label, "label").values()
    values = {normalize_value(cell) for by_session in cells for cell in by_session.values()}
    code_names = get_value_names(get_layout(settings.layout), participants, label)
    names = {normalize_value(code_names.get(value, value)) for value in values}
    return len(values) == 2 and normalize_value(settings.positive) in values | names
