"""Any data, listed by the user in runs.tsv or found by a pattern."""

import difflib
import re
from pathlib import Path

from boldlens.cohort.layouts.layout import Layout, describe_directory, normalize_atlas_name
from boldlens.cohort.layouts.pattern import fill_pattern, find_matches, find_near_matches
from boldlens.cohort.layouts.run_filter import filter_runs
from boldlens.cohort.participants import ID_COLUMNS
from boldlens.cohort.source import Source, infer_file_format, is_hcp_motion
from boldlens.cohort.spaces import find_space_in_name, get_right_hemisphere_path, normalize_space
from boldlens.cohort.values import normalize_id
from boldlens.errors import ErrorCollector, UserError, format_truncated_list
from boldlens.io.sheets import is_missing, normalise_column_name, parse_finite_float, read_sheet
from boldlens.settings import Settings
from boldlens.settings.inputs import AUTO

_OPTIONAL_COLUMNS = (
    "run",
    "atlas",
    "tr",
    "task",
    "session",
    "confounds",
    "motion",
    "filtered",
    "displacement",
    "stack_index",
    # For dense series only:
    "mask",
    "space",
    "right",
)

_BOOLEAN_VALUES = dict.fromkeys(("yes", "y", "true", "1", "1.0"), True)
_BOOLEAN_VALUES |= dict.fromkeys(("no", "n", "false", "0", "0.0", ""), False)
_UNNAMED_ATLAS = "regions"
Row = dict[str, str]  # by column, plus the row's "location" for error messages


def scan_table(data_directory: Path, settings: Settings) -> list[Source]:
    """List the selected rows of runs.tsv, or the selected files that match `pattern`."""
    if settings.pattern:
        rows = _match_pattern_rows(data_directory, settings.pattern, settings)
        unmatched = _list_unmatched_runs(data_directory, settings.pattern, rows)
    else:
        rows = _read_run_table(data_directory)
        unmatched = []
    right_paths = {
        get_right_hemisphere_path(row["path"])
        for row in rows
        if infer_file_format(row["path"]) == "gifti"
    }
    rows = [row for row in rows if not row["path"] or str(Path(row["path"])) not in right_paths]
    spellings: dict[str, str] = {}  # of run names, so that REST1 and rest1 are one run
    for row in rows:
        row["run"] = spellings.setdefault(row["run"].casefold(), row["run"] or "1")
    rows = filter_runs(rows, "tasks", settings.tasks, lambda row: [row["task"]])
    if any(row["session"] for row in rows):  # otherwise `sessions` selects the participants' rows
        rows = filter_runs(rows, "sessions", settings.sessions, lambda row: [row["session"]])
    rows = filter_runs(rows, "runs", settings.runs, lambda row: [row["run"]])
    _qualify_run_names(rows)
    if not any(row["atlas"] for row in rows):
        _assign_default_atlas(
            [row for row in rows if infer_file_format(row["path"]) == "table"], settings
        )
    problems = ErrorCollector()
    sources = []
    for row in rows:
        with problems.collect():
            sources.append(_create_source(row, data_directory, settings))
    problems.raise_any()
    return sources + unmatched


def _match_pattern_rows(data_directory: Path, pattern: str, settings: Settings) -> list[Row]:
    defaults = dict.fromkeys(_OPTIONAL_COLUMNS, "")
    rows = []
    for path, fields in find_matches(data_directory, pattern):
        displacement = fill_pattern(settings.displacement_pattern or "", fields)
        row = defaults | fields | {"path": path, "displacement": displacement}
        rows.append(row | {"location": str(data_directory / path)})
    return rows


def _list_unmatched_runs(data_directory: Path, pattern: str, rows: list[Row]) -> list[Source]:
    """Create a source with a `fault` for each subject whose only files nearly match `pattern`."""
    matched = {normalize_id(row["subject"]) for row in rows} | {row["path"] for row in rows}
    reason = (
        f"its name does not match `pattern` ({pattern}). Rename it, or list the files in runs.tsv."
    )
    sources = {}
    for path, fields in find_near_matches(data_directory, pattern):
        subject = fields["subject"]
        key = normalize_id(subject)
        if matched.isdisjoint([key, path]):
            sources[key] = Source(
                subject,
                run="1",
                atlas="",
                path=str(data_directory / path),
                denoised=True,
                filtered=True,
                fault=reason,
            )
    return list(sources.values())


def _read_run_table(data_directory: Path) -> list[Row]:
    paths = {path.name.lower(): path for path in data_directory.glob("[Rr][Uu][Nn][Ss].*")}
    present = [paths[name] for name in ("runs.tsv", "runs.csv", "runs.xlsx") if name in paths]
    if not present:
        raise UserError(
            f"the directory has no runs.tsv. {describe_directory(data_directory)} List the "
            'files in runs.tsv, or set a pattern such as `pattern: "{subject}/timeseries.csv"`.',
            data_directory,
        )
    sheet = read_sheet(present[0], ["path"])
    columns = {"subject": sheet.get_column(sheet.find_column("subject", *ID_COLUMNS) or "subject")}
    columns["path"] = [cell.replace("\\", "/") for cell in sheet.get_column("path")]
    unrecognized = [
        name for name in map(normalise_column_name, sheet.header) if name not in _OPTIONAL_COLUMNS
    ]
    for name in _OPTIONAL_COLUMNS:
        columns[name] = [
            "" if is_missing(cell) else cell for cell in sheet.get_optional_column(name)
        ]
        misspellings = difflib.get_close_matches(name, unrecognized, n=1, cutoff=0.85)
        if misspellings and not sheet.find_column(name):
            raise UserError(
                f"the column '{sheet.find_column(misspellings[0])}' would be ignored. Rename it to "
                f"'{name}'.",
                sheet.path,
            )
    return [
        {name: cells[index] for name, cells in columns.items()}
        | {"location": f"{sheet.path}, line {line}"}
        for index, line in enumerate(sheet.line_numbers)
    ]


def _qualify_run_names(rows: list[Row]) -> None:
    """Add the session and task to all run names, if one name would stand for several."""
    short_keys = {(row["subject"], row["run"]) for row in rows}
    full_keys = {(row["subject"], row["run"], row["session"], row["task"]) for row in rows}
    run_tasks = {(row["run"], row["task"].casefold()) for row in rows}
    if len(full_keys) == len(short_keys) and len(run_tasks) == len(dict(run_tasks)):
        return
    for row in rows:
        entities = {"ses": row["session"], "task": row["task"], "run": row["run"]}
        row["run"] = "_".join(
            f"{key}-{value.removeprefix(f'{key}-')}" for key, value in entities.items() if value
        )


def _assign_default_atlas(rows: list[Row], settings: Settings) -> None:
    """Assign the study's only atlas to `rows`, the region tables that name none."""
    if rows and len(settings.atlases) > 1:
        raise UserError(
            "the table's atlas is not specified, and `atlases` has "
            f"{format_truncated_list(settings.atlases)}. Add "
            "a column `atlas` to runs.tsv, or a field {atlas} to `pattern`.",
            rows[0]["location"],
        )
    (name,) = settings.atlases if rows else [AUTO]
    for row in rows:
        row["atlas"] = _UNNAMED_ATLAS if name == AUTO else name


def _create_source(row: Row, data_directory: Path, settings: Settings) -> Source:
    location = row["location"]
    file_format = infer_file_format(row["path"])
    for name in ("subject", "path"):
        if not row[name]:
            raise UserError(f"`{name}` is blank. Fill it in, or delete the row.", location)
    for name, unit in (("tr", "seconds"), ("motion", "millimetres")):
        if row[name] and parse_finite_float(row[name]) is None:
            raise UserError(f"`{name}` is '{row[name]}'. Expected a number, in {unit}.", location)
    stack_index = parse_finite_float(row["stack_index"]) or 0
    if row["stack_index"] and (stack_index < 1 or stack_index % 1):
        raise UserError(
            f"`stack_index` is '{row['stack_index']}'. Expected an integer from 1.", location
        )
    if row["filtered"].lower() not in _BOOLEAN_VALUES:
        raise UserError(f"`filtered` is '{row['filtered']}'. Expected yes or no.", location)
    if file_format == "table" and not normalize_atlas_name(row["atlas"], settings):
        raise UserError("`atlas` is blank, but a region table needs one. Name it.", location)
    right = (
        (row["right"] or get_right_hemisphere_path(row["path"])) if file_format == "gifti" else ""
    )
    if file_format == "gifti" and not right:
        raise UserError(
            "the GIFTI file contains one hemisphere. List the left one in `path`, and the right "
            "one in a column `right`.",
            location,
        )

    def resolve_path(path: str) -> str:
        return str(data_directory / path.replace("\\", "/")) if path else ""

    def find_sidecar(path: str) -> str:
        sidecar = re.sub(
            r"(\.[dp]tseries|\.func)?\.(nii|nii\.gz|gii|tsv)$", ".json", resolve_path(path)
        )
        return sidecar if sidecar.endswith(".json") and Path(sidecar).is_file() else ""

    space = normalize_space(row["space"] or find_space_in_name(row["path"]) or settings.space or "")
    return Source(
        row["subject"],
        row["run"],
        normalize_atlas_name(row["atlas"], settings),
        resolve_path(row["path"]),
        denoised=not row["confounds"] or is_hcp_motion(resolve_path(row["confounds"])),
        filtered=_BOOLEAN_VALUES[row["filtered"].lower()],
        sidecar=find_sidecar(row["path"]),
        listed_tr=parse_finite_float(row["tr"]),
        confounds=resolve_path(row["confounds"]),
        motion=parse_finite_float(row["motion"]),
        task=row["task"].casefold().removeprefix("task-"),
        session=row["session"].removeprefix("ses-"),
        space=space if file_format in ("nifti", "gifti") else "",
        mask=resolve_path(row["mask"]) if file_format == "nifti" else "",
        right=resolve_path(right),
        confounds_sidecar=find_sidecar(row["confounds"]) if settings.cleaning.strategy else "",
        displacement=resolve_path(row["displacement"]),
        stack_index=int(stack_index) or None,
    )


LAYOUT = Layout(scan_table)
