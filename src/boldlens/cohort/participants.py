"""Participants tables, joined by subject ID and session, and never by row order."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from boldlens.cohort.values import (
    MissingValues,
    check_missing_codes,
    get_missing_codes,
    normalize_id,
    normalize_session,
    normalize_value,
)
from boldlens.errors import ErrorCollector, UserError, format_truncated_list, suggest_closest_name
from boldlens.io import limits
from boldlens.io.sheets import (
    Sheet,
    is_missing,
    normalise_column_name,
    parse_finite_float,
    read_lines,
    read_sheet,
)

ID_COLUMNS = (
    *("participant_id", "subject", "subject_id", "sub_id", "participant", "sub", "subj"),
    *("subj_id", "src_subject_id", "subjectkey", "eid", "id"),
)
_SESSION_COLUMNS = (
    *("session_id", "session", "ses", "visit", "visit_id", "timepoint", "wave"),
    *("eventname", "redcap_event_name"),
)
_SESSION_NAME = re.compile(
    r"(?i)(?<![a-z])ses(?![a-z])|session|vis(it|code)|event|wave|time.?point"
)

# By the name of an observation: the normalized ID of its subject, and its normalized sessions.
type Observations = Mapping[str, tuple[str, tuple[str, ...]]]


@dataclass(frozen=True)
class _Table:
    """A sheet, with each row's original ID, its normalized ID and its session."""

    sheet: Sheet
    ids: list[str]
    keys: list[str]
    sessions: list[str]  # empty for a subject-level row


class Participants:
    """Tables with a row per subject, or per session. Those with equal columns are stacked.

    Parameters
    ----------
    paths : sequence of Path or Sheet
    session_files : sequence of Path
        BIDS's `sub-<label>_sessions.tsv`, whose names give their subject.
    data_ids : collection of str
        The normalized IDs of the imaging data. IDs that differ from one only in punctuation, which
        BIDS forbids in file names, are joined to it.
    """

    def __init__(
        self,
        paths: Sequence[Path | Sheet],
        id_column: str | None = None,
        session_column: str | None = None,
        missing_values: MissingValues = None,
        session_files: Sequence[Path] = (),
        data_ids: Collection[str] = (),
    ) -> None:
        id_columns = [id_column, *ID_COLUMNS] if id_column else list(ID_COLUMNS)
        self.sheets = [
            path
            if isinstance(path, Sheet)
            else read_sheet(path, id_columns, limits.MAX_SUBJECTS + 1)
            for path in paths
        ]
        if id_column and paths:
            self.sheets[0].get_column(id_column)  # raises if the column is missing
        if session_files:
            self.sheets.append(_stack_session_files(session_files))
        self._missing_values = missing_values
        self._id_columns = id_columns
        self._cells_by_column: dict[str, dict[str, dict[str, str]]] = {}
        self._tables: list[_Table] = []
        for sheet in self.sheets:
            ids = _read_ids(sheet, id_columns)
            reference = data_ids or (self._tables[0].keys if self._tables else ())
            sessions = _read_sessions(sheet, session_column)
            self._tables.append(_Table(sheet, ids, _match_ids(ids, reference), sessions))
        if session_column and session_column.lower() != "none":
            self.require_column(session_column, "columns.session")
        for column in missing_values if isinstance(missing_values, Mapping) else ():
            self.require_column(column, "missing_values")

    def open_related_table(self, path: Path, data_ids: Collection[str]) -> Participants:
        """Open another table of these subjects, which may name its ID column as these do."""
        sheet = read_sheet(path, self._id_columns, limits.MAX_SUBJECTS + 1)
        codes = self._missing_values
        if isinstance(codes, Mapping):
            codes = {
                column: values for column, values in codes.items() if sheet.find_column(column)
            }
        id_column = sheet.find_column(*self._id_columns)
        return Participants([sheet], id_column, missing_values=codes, data_ids=data_ids)

    def list_subjects(self, label: str) -> dict[str, str]:
        """Map normalized IDs to their spelling, for the first table and all that have `label`."""
        tables = self._tables[:1] + self._get_tables(label)
        pairs = (pair for table in tables for pair in zip(table.keys, table.ids, strict=True))
        return {key: spelling for key, spelling in pairs if key}

    def list_sessions(self, column: str) -> dict[str, set[str]]:
        """List each subject's sessions that have a row in a table with `column`."""
        sessions = defaultdict[str, set[str]](set)
        for table in self._get_tables(column):
            for key, session in zip(table.keys, table.sessions, strict=True):
                sessions[key].add(session)
        return dict(sessions)

    def list_values(self, column: str) -> set[tuple[str, str]]:
        """List the distinct normalized (ID, value) pairs of a column, without missing values."""
        return {
            (key, value)
            for table in self._get_tables(column)
            for key, cell in zip(table.keys, table.sheet.get_column(column), strict=True)
            if (value := normalize_value(cell))
        }

    def list_value_columns(self) -> list[str]:
        """List the named columns of all tables, except those of subject IDs and sessions."""
        columns = []
        for sheet in self.sheets:
            keys = [sheet.find_column(name) for name in (*self._id_columns, *_SESSION_COLUMNS)]
            columns += [name for name in sheet.header if name and name not in keys]
        return list(dict.fromkeys(columns))

    def find_column(self, *names: str) -> str | None:
        """Return the first of these columns that a table has, as the table spells it."""
        matches = (sheet.find_column(name) for name in names for sheet in self.sheets)
        return next(filter(None, matches), None)

    def list_synonyms(self, *names: str) -> list[str]:
        """List, without repeats, the first of these columns that each table has."""
        return list(
            dict.fromkeys(filter(None, (sheet.find_column(*names) for sheet in self.sheets)))
        )

    def find_session_like_column(self, label: str, sessions: Collection[str]) -> str | None:
        """Find a column in the tables of `label` with a session-like name and one of `sessions`."""
        for table in self._get_tables(label):
            for name in filter(_SESSION_NAME.search, table.sheet.header):
                if any(
                    normalize_session(cell) in sessions for cell in table.sheet.get_column(name)
                ):
                    return name
        return None

    def get_path(self, column: str, cell: str | None = None) -> Path:
        """Return the path of the first table with `column`, preferring one that contains `cell`."""
        sheets = [table.sheet for table in self._get_tables(column)]
        return next((sheet for sheet in sheets if cell in sheet.get_column(column)), sheets[0]).path

    def read_by_session(self, column: str, setting: str) -> dict[str, dict[str, str]]:
        """Read the cells of the `column` that `setting` names, by subject and session.

        A subject-level row has the session "". Missing values are omitted.
        """
        if column in self._cells_by_column:
            return self._cells_by_column[column]
        self.require_column(column, setting)
        missing = {"", *(get_missing_codes(self._missing_values, column) or ())}
        cells: dict[str, dict[str, str]] = {}
        origins: dict[tuple[str, str], tuple[Path, int]] = {}
        problems = ErrorCollector()
        for table in self._get_tables(column):
            sheet = table.sheet
            for index, cell in enumerate(sheet.get_column(column)):
                key, session = table.keys[index], table.sessions[index]
                line = sheet.line_numbers[index]
                if not key or normalize_value(cell) in missing:
                    continue
                first_path, first_line = origins.setdefault((key, session), (sheet.path, line))
                first_cell = cells.setdefault(key, {}).setdefault(session, cell)
                if normalize_value(first_cell) != normalize_value(cell):
                    # The message omits the values, which may be restricted family IDs.
                    other_file = "" if first_path == sheet.path else f" of {first_path}"
                    problems.add(
                        f"line {first_line}{other_file} and line {line} are both subject "
                        f"{table.ids[index]}, but differ in '{column}'. Keep one of them, or name "
                        "the session column in `columns.session`.",
                        sheet.path,
                    )
        problems.raise_any()
        self._cells_by_column[column] = cells
        return cells

    def read_column(
        self,
        column: str,
        setting: str,
        observations: Observations,
        is_fixed: bool = False,
        is_confound: bool = False,
    ) -> dict[str, str]:
        """Read each observation's cell: that of its sessions, else the subject-level one.

        Parameters
        ----------
        is_fixed : bool
            Whether a subject's only value applies to the sessions that have none.
        is_confound : bool
            Whether to check for missing-value codes, and average numbers over sessions. Otherwise
            the first session's cell is taken.
        """
        cells = self.read_by_session(column, setting)
        matches = {}
        for name, (key, sessions) in observations.items():
            by_session = dict(cells.get(key, {}))
            default = by_session.pop("", "")
            if is_fixed and len(set(map(normalize_value, by_session.values()))) == 1:
                default = default or next(iter(by_session.values()))
            session_cells = [
                cell for session, cell in by_session.items() if not sessions or session in sessions
            ]
            matches[name] = session_cells or [default]
        if not is_confound:
            return {name: values[0] for name, values in matches.items()}
        all_cells = (cell for values in matches.values() for cell in values)
        check_missing_codes(all_cells, column, self._missing_values, self.get_path(column))
        return {
            name: values[0] if is_fixed else _average_cells(values)
            for name, values in matches.items()
        }

    def is_constant(self, column: str) -> bool:
        """Return whether every subject has at most one distinct value in `column`."""
        pairs = self.list_values(column)
        return len(pairs) == len({key for key, _ in pairs})

    def _get_tables(self, column: str) -> list[_Table]:
        return [table for table in self._tables if table.sheet.find_column(column)]

    def require_column(self, column: str, setting: str) -> None:
        if not self.sheets:
            raise UserError(f"`{setting}` needs a table of subjects. Name it in `participants`.")
        if self.find_column(column) is None:
            names = [name for sheet in self.sheets for name in sheet.header]
            raise UserError(
                f"there is no column '{column}', which `{setting}` names. "
                f"{suggest_closest_name(column, names)}",
                format_truncated_list(sheet.path for sheet in self.sheets),
            )


def _average_cells(cells: list[str]) -> str:
    numbers = [value for cell in cells if (value := parse_finite_float(cell)) is not None]
    return f"{fmean(numbers):.6g}" if len(set(numbers)) > 1 else cells[0]


def _read_ids(sheet: Sheet, id_columns: list[str]) -> list[str]:
    limits.check_limit(len(sheet.rows), limits.MAX_SUBJECTS, "rows", sheet.path)
    column = sheet.find_column(*id_columns)
    if column is None:
        raise UserError(
            f"no standard subject ID column was found among {format_truncated_list(sheet.header)}. "
            "Name the column in `columns: {subject: ...}`.",
            sheet.path,
        )
    return sheet.get_column(column)


def _read_sessions(sheet: Sheet, session_column: str | None) -> list[str]:
    column = sheet.find_column(*([session_column] if session_column else _SESSION_COLUMNS))
    cells = sheet.get_column(column) if column else [""] * len(sheet.rows)
    return ["" if is_missing(cell) else normalize_session(cell) for cell in cells]


def _match_ids(ids: list[str], reference: Collection[str]) -> list[str]:
    """Normalize `ids`, and replace each by a `reference` ID if their BIDS labels match uniquely."""
    keys = list(map(normalize_id, ids))
    reference_keys = set(reference)
    if not reference_keys or reference_keys.issuperset(keys):
        return keys
    reference_by_label = _index_by_bids_label(reference_keys)
    replacements = {}
    for label, spellings in _index_by_bids_label(keys).items():
        if len(spellings) == 1 == len(reference_by_label.get(label, ())):
            replacements[spellings.pop()] = min(reference_by_label[label])
    return [replacements.get(key, key) for key in keys]


def _index_by_bids_label(keys: Iterable[str]) -> dict[str, set[str]]:
    by_label = defaultdict[str, set[str]](set)
    for key in keys:
        by_label[normalise_column_name(key.removeprefix("sub_")).lstrip("0")].add(key)
    return by_label


def _stack_session_files(paths: Sequence[Path]) -> Sheet:
    records, line_numbers = [], []
    spellings: dict[str, str] = {}
    for path in paths:
        if sum(bool(line.strip()) for line in read_lines(path)) < 2:
            continue
        sheet = read_sheet(path, ["session_id"])
        columns = {
            spellings.setdefault(normalise_column_name(name), name): sheet.get_column(name)
            for name in sheet.header
            if name
        }
        columns["participant_id"] = [path.parent.name] * len(sheet.rows)
        records += [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        line_numbers += sheet.line_numbers
    header = list(dict.fromkeys([*spellings.values(), "participant_id"]))
    rows = [[record.get(name, "") for name in header] for record in records]
    return Sheet(paths[0].parents[1] / "sub-*" / "sub-*_sessions.tsv", header, rows, line_numbers)
