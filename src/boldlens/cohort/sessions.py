"""Join the sessions of the imaging data with those of the label."""

from collections import defaultdict
from dataclasses import dataclass, replace

from boldlens.cohort.participants import Observations, Participants
from boldlens.cohort.records import Cohort, SubjectExclusion
from boldlens.cohort.source import Source
from boldlens.cohort.values import normalize_id, normalize_session, normalize_value
from boldlens.errors import UserError, format_truncated_list
from boldlens.settings import Settings


@dataclass(frozen=True)
class SessionJoin:
    """`sources` are named after their observation: a subject, or one of its sessions."""

    observations: Observations
    sources: list[Source]
    excluded: list[SubjectExclusion]


def join_sessions(
    sources: list[Source], participants: Participants, settings: Settings, is_label_fixed: bool
) -> SessionJoin:
    """Exclude the sessions that the label does not describe, and group the rest into observations.

    If the label differs between any subject's sessions, every session is an observation.
    """
    labels = participants.read_by_session(settings.label, "label") if settings.label else {}
    observations = _group_by_subject(sources, settings)
    varying_subjects = [
        subject
        for subject, (key, sessions) in observations.items()
        if len(_list_labels(labels.get(key, {}), sessions)) > 1
    ]
    sessionless = next((source for source in sources if not source.session), None)
    if varying_subjects and sessionless:
        raise UserError(
            f"'{settings.label}' differs between the sessions of {varying_subjects[0]}, but "
            f"run {sessionless.run} of {sessionless.subject} has no session. Specify each run's "
            "session, or select one in `sessions`.",
            participants.get_path(settings.label),
        )

    excluded: dict[str, SubjectExclusion] = {}
    if settings.label and not is_label_fixed:
        listed_sessions = participants.list_sessions(settings.label)
        _require_shared_sessions(observations, listed_sessions, participants, settings)
        selected = []
        for source in sources:
            key, subject_sessions = observations[source.subject]
            labeled = {"", *subject_sessions} & labels.get(key, {}).keys()
            # A session with a blank label stays, and later counts as lost, unless the
            # subject's labeled sessions form its observation.
            described = (
                labeled if labeled and not varying_subjects else listed_sessions.get(key, {""})
            )
            sessions = list_source_sessions(source, settings)
            is_described = not sessions or not described.isdisjoint(["", *sessions])
            if is_described or (settings.trained and not labeled):
                selected.append(source)
            else:
                name = f"{source.subject}_ses-{source.session}" if labeled else source.subject
                reason = f"its '{settings.label}' is of another session"
                excluded[name] = SubjectExclusion(name, reason, lost=False)
        sources = selected

    if not varying_subjects:
        # Scans without a session are assigned to the sessions that have the label.
        observations = {
            subject: (key, sessions or tuple(filter(None, labels.get(key, ()))))
            for subject, (key, sessions) in _group_by_subject(sources, settings).items()
        }
        return SessionJoin(observations, sources, list(excluded.values()))
    renamed = [
        replace(source, subject=f"{source.subject}_ses-{source.session}") for source in sources
    ]
    observations = {
        new.subject: (normalize_id(old.subject), (normalize_session(old.session),))
        for old, new in zip(sources, renamed, strict=True)
    }
    return SessionJoin(observations, renamed, list(excluded.values()))


def list_source_sessions(source: Source, settings: Settings) -> list[str]:
    """List the normalized sessions that a run may belong to. An empty list means any."""
    return list(map(normalize_session, [source.session] if source.session else settings.sessions))


def list_observations(cohort: Cohort, settings: Settings) -> Observations:
    """Identify the participants' rows that belong to each subject of an assembled cohort."""
    by_subject = _group_by_subject(cohort.sources, settings)
    return {
        subject.subject: (
            normalize_id(subject.person),
            by_subject.get(subject.subject, ("", ()))[1],
        )
        for subject in cohort.subjects
    }


def _group_by_subject(sources: list[Source], settings: Settings) -> Observations:
    sessions = defaultdict[str, dict[str, None]](dict)
    for source in sources:
        sessions[source.subject] |= dict.fromkeys(list_source_sessions(source, settings))
    return {subject: (normalize_id(subject), tuple(names)) for subject, names in sessions.items()}


def _list_labels(cells: dict[str, str], sessions: tuple[str, ...]) -> set[str]:
    return {
        normalize_value(cell)
        for session, cell in cells.items()
        if session and (not sessions or session in sessions)
    }


def _require_shared_sessions(
    observations: Observations,
    listed_sessions: dict[str, set[str]],
    participants: Participants,
    settings: Settings,
) -> None:
    data_sessions = {session for _, sessions in observations.values() for session in sessions}
    table_sessions = set[str]().union(*listed_sessions.values())
    is_unset = table_sessions == {""} and not settings.columns.session
    if is_unset and (
        column := participants.find_session_like_column(settings.label, data_sessions)
    ):
        raise UserError(
            f"the column '{column}' seems to identify the session of each row. If it does, set "
            f"`columns: {{session: {column}}}`; if not, set `columns: {{session: none}}`.",
            participants.get_path(column),
        )
    if data_sessions and table_sessions and table_sessions.isdisjoint({"", *data_sessions}):
        raise UserError(
            f"'{settings.label}' has values for the sessions "
            f"{format_truncated_list(sorted(table_sessions))}, but "
            f"the data have {format_truncated_list(sorted(data_sessions))}. Use the same names, "
            "or check "
            "`sessions`. If the table has one row per subject, `columns: {session: none}` ignores "
            "its sessions.",
            participants.get_path(settings.label),
        )
