"""Join a layout's runs with the participants tables. No series is opened here."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from boldlens.cohort.attributes import Cells, SubjectAttributes, is_label_fixed, read_attributes
from boldlens.cohort.discovery import list_participants_files, list_session_files
from boldlens.cohort.labels import LabelColumn, Labels, encode_new_labels, read_outcome
from boldlens.cohort.layouts import get_layout
from boldlens.cohort.layouts.layout import Layout
from boldlens.cohort.outcome import Outcome
from boldlens.cohort.participants import Participants
from boldlens.cohort.records import Cohort, Subject, SubjectExclusion
from boldlens.cohort.sessions import SessionJoin, join_sessions, list_source_sessions
from boldlens.cohort.source import Source, parse_task_name
from boldlens.cohort.values import normalize_id, normalize_value
from boldlens.errors import ErrorCollector, UserError, format_truncated_list, suggest_closest_name
from boldlens.io.files import compute_digest
from boldlens.io.sheets import Sheet, parse_finite_float
from boldlens.settings import Settings
lazy from boldlens.cohort.simulated_subjects import simulate_participants


def open_participants(settings: Settings, subject_ids: Iterable[str]) -> Participants:
    """Open the study's participants tables. `subject_ids` are those of the imaging data."""
    return Participants(
        list_participants_files(settings) or _simulate_sheets(settings),
        settings.columns.subject,
        settings.columns.session,
        settings.missing_values,
        list_session_files(settings),
        set(map(normalize_id, subject_ids)),
    )


def split_holdout(
    sources: list[Source], participants: Participants, settings: Settings
) -> tuple[list[Source], list[Source]]:
    """Split `sources` into those of the study, and those that `holdout` selects."""
    if not settings.holdout:
        return sources, []
    held_out, _ = _apply_selection(sources, participants, "holdout", settings)
    held_out_set = set(held_out)
    remaining = [source for source in sources if source not in held_out_set]
    if not (held_out and remaining):
        amount = "every" if held_out else "no"
        raise UserError(f"`holdout` selects {amount} subject with data. Check its values.")
    return remaining, held_out


def assemble_cohort(
    settings: Settings,
    sources: list[Source] | None,
    participants: Participants,
    trained_outcome: Outcome | None = None,
    held_out: Sequence[Source] = (),
    is_listed: bool = False,
) -> Cohort:
    """Select the subjects to study, and attach their labels, groups and confounds.

    Parameters
    ----------
    sources : list of Source or None
        The result of `find_sources`. With None, only the participants tables are validated.
    trained_outcome : Outcome, optional
        The outcome of the trained models, for a cohort to predict. Labels are then optional.
    held_out : sequence of Source
        The runs that `split_holdout` removed from `sources`.
    is_listed : bool
        Whether the outcome is one of several. A missing label is then no loss to quality control.
    """
    layout = get_layout(settings.layout)
    # Both map normalized IDs to their spelling: in the tables, and in the data.
    table_ids = participants.list_subjects(settings.label)
    data_ids = table_ids
    if sources is not None:
        # A file that only resembles a run is evidence of a subject only if a table lists the ID.
        readable = {source.subject for source in sources if not source.fault}
        sources = [
            source
            for source in sources
            if source.subject in readable or normalize_id(source.subject) in table_ids
        ]
        data_ids = {normalize_id(source.subject): source.subject for source in sources}
    if participants.sheets and not data_ids.keys() & table_ids.keys():
        raise UserError(
            f"no ID in the table ({format_truncated_list(table_ids.values(), 3)}) matches an ID "
            "in the data "
            f"({format_truncated_list(data_ids.values(), 3)}). Check the table, or `columns: "
            f"{{subject: ...}}`.",
            participants.sheets[0].path,
        )

    problems = ErrorCollector()
    unselected: list[SubjectExclusion] = []
    with problems.collect():
        sources, unselected = _apply_selection(sources or [], participants, "select", settings)
    is_fixed = is_label_fixed(participants, settings)
    joined = SessionJoin({subject: (key, ()) for key, subject in data_ids.items()}, [], [])
    with problems.collect():
        if sources or unselected:
            joined = join_sessions(sources or [], participants, settings, is_fixed)
    observations = joined.observations
    attributes = read_attributes(participants, observations, layout, settings, problems)
    with problems.collect():
        cells, path = {}, Path()
        if settings.label:
            cells = participants.read_column(settings.label, "label", observations, is_fixed)
            path = participants.get_path(settings.label)
        value_names = get_value_names(layout, participants, settings.label)
        column = LabelColumn(settings.label, list(filter(None, cells.values())), value_names, path)
        if trained_outcome is None:
            outcome, labels = read_outcome(column, settings)
        else:
            outcome = trained_outcome
            labels = encode_new_labels(trained_outcome, column, settings)
    problems.raise_any()

    required = {f"no value for '{settings.label}'": cells} | attributes.list_requirements(settings)
    excluded = unselected + joined.excluded
    persons: dict[str, str] = {}  # the person's ID for each included observation
    for name, (key, _) in observations.items():
        unmet = [reason for reason, values in required.items() if not values.get(name)]
        if trained_outcome:
            persons[name] = data_ids[key]
        elif key not in table_ids:
            reason = "has data, but no row in the participants table"
            excluded.append(SubjectExclusion(name, reason, lost=True))
        elif cells[name] and normalize_value(cells[name]) not in labels:
            excluded.append(SubjectExclusion(name, "in none of the classes", lost=False))
        elif unmet:
            excluded.append(SubjectExclusion(name, unmet[0], bool(cells[name]) or not is_listed))
        else:
            persons[name] = data_ids[key]
    if not persons:
        reasons = Counter(exclusion.reason for exclusion in excluded).most_common()
        summary = format_truncated_list(f"{reason} ({count})" for reason, count in reasons)
        raise UserError(f"All subjects are excluded: {summary}. Check the participants table.")
    reasons_by_key = {normalize_id(source.subject): "held out (`holdout`)" for source in held_out}
    no_data = "is in the participants table, but has no data"
    excluded += [
        SubjectExclusion(subject, reasons_by_key.get(key, no_data), lost=False)
        for key, subject in table_ids.items()
        if key not in data_ids
    ]
    confounds = {
        confound: {name: values.get(name, "") for name in persons}
        for confound, values in attributes.confounds.items()
    }
    selected_sources = _select_sources(joined.sources, persons, attributes.motion, settings)
    tasks = {s.run: s.task or parse_task_name(s.run) for s in selected_sources if not s.fault}
    return Cohort(
        outcome,
        _build_subjects(persons, cells, labels, attributes),
        selected_sources,
        excluded,
        attributes.grouped_by,
        confounds,
        attributes.restricted,
        dict(sorted(tasks.items())),
    )


def _simulate_sheets(settings: Settings) -> list[Sheet]:
    """Build the participants table of a simulated cohort, whose files may not exist yet."""
    if not settings.simulated:
        return []
    columns = simulate_participants(settings.simulation, settings.seed, settings.label)
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    line_numbers = list(range(2, len(rows) + 2))
    return [Sheet(Path("participants.csv"), list(columns), rows, line_numbers, ",")]


def get_value_names(layout: Layout, participants: Participants, column: str) -> Mapping[str, str]:
    return layout.value_names.get(participants.find_column(column) or column, {})


def _apply_selection(
    sources: list[Source], participants: Participants, setting: str, settings: Settings
) -> tuple[list[Source], list[SubjectExclusion]]:
    """Return the sources that `setting`, select or holdout, selects, and the others' exclusions."""
    layout = get_layout(settings.layout)
    names = [f"{source.subject}_ses-{source.session}" for source in sources]
    observations = {
        name: (normalize_id(source.subject), tuple(list_source_sessions(source, settings)))
        for name, source in zip(names, sources, strict=True)
    }
    failed_columns: dict[str, str] = {}  # by observation
    for column, values in getattr(settings, setting).items():
        value_names = get_value_names(layout, participants, column)
        codes = {name: code for code, name in value_names.items()}
        requested = {codes.get(value.casefold(), normalize_value(value)): value for value in values}
        by_subject = participants.read_by_session(column, setting)
        present = {cell for cells in by_subject.values() for cell in cells.values()}
        if absent := sorted(requested.keys() - map(normalize_value, present)):
            raise UserError(
                f"`{setting}` requests '{requested[absent[0]]}' in '{column}', which no row has. "
                f"{suggest_closest_name(requested[absent[0]], sorted(present))}",
                participants.get_path(column),
            )
        is_fixed = participants.is_constant(column)
        cells = participants.read_column(column, setting, observations, is_fixed)
        for name, cell in cells.items():
            if normalize_value(cell) not in requested:
                failed_columns[name] = column

    named_sources = list(zip(names, sources, strict=True))
    selected = [source for name, source in named_sources if name not in failed_columns]
    remaining_subjects = {source.subject for source in selected}
    excluded = {}
    for name, source in named_sources:
        if name in failed_columns:
            key = name if source.subject in remaining_subjects else source.subject
            excluded[key] = SubjectExclusion(
                key, f"not selected by '{failed_columns[name]}'", lost=False
            )
    return selected, list(excluded.values())


def _build_subjects(
    persons: Mapping[str, str], cells: Cells, labels: Labels, attributes: SubjectAttributes
) -> list[Subject]:
    group_by_family: dict[str, int] = {}
    group_by_person: dict[str, int] = {}
    spellings: dict[tuple[str, str], str] = {}

    def get_first_spelling(attribute: str, name: str) -> str:
        cell = getattr(attributes, attribute).get(name, "")
        return spellings.setdefault((attribute, normalize_value(cell)), cell)

    subjects = []
    for name, person in persons.items():
        family = normalize_value(attributes.group.get(name, ""))
        if person not in group_by_person:
            key = family or f"alone {person}"
            group_by_person[person] = group_by_family.setdefault(key, len(group_by_family))
        subjects.append(
            Subject(
                name,
                labels.get(normalize_value(cells.get(name, ""))),
                group_by_person[person],
                person,
                session=name.removeprefix(person).removeprefix("_ses-"),
                site=""
                if attributes.label_attribute == "site"
                else get_first_spelling("site", name),
                sex=get_first_spelling("sex", name),
                age=attributes.age.get(name, ""),
                fold=normalize_value(attributes.fold.get(name, "")),
                family=compute_digest(family) if family else "",
            )
        )
    return subjects


def _select_sources(
    sources: list[Source], persons: Mapping[str, str], motion: Cells, settings: Settings
) -> list[Source]:
    """Select the runs of `persons` on the study's atlases. Their motion defaults to `motion`."""
    return [
        replace(source, motion=parse_finite_float(motion.get(source.subject, "")))
        if source.motion is None
        else source
        for source in sources
        if source.subject in persons and any(map(source.is_usable_for_atlas, settings.atlases))
    ]
