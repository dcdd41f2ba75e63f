"""Parse and select files by their BIDS entities, for the fMRIPrep, XCP-D and HALFpipe layouts."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from boldlens.cohort.layouts.layout import describe_directory
from boldlens.cohort.layouts.run_filter import filter_runs
from boldlens.cohort.source import Source
from boldlens.cohort.spaces import parse_space
from boldlens.errors import UserError, format_truncated_list
from boldlens.settings import Settings

# Derivatives often lie in <raw>/derivatives/<name>, two levels below the participants table.
PARTICIPANTS = (
    ("participants.tsv", "participants.csv", "participants.xlsx", "../../participants.tsv"),
)
ABSENT = "none"  # the value of an entity that a name lacks
_FILE_NAME = re.compile(r"(?P<entities>sub-[^.]+)_(?P<suffix>[^_.]+\..+)")
_ACQUISITION_ENTITIES = ("ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "part")
# The layouts choose among these themselves. Any other entity distinguishes ways of processing.
_LAYOUT_ENTITIES = ("sub", "space", "cohort", "res", "den", "hemi", "atlas", "seg", "stat")

type Acquisition = tuple[str, str]  # subject and run


@dataclass(frozen=True)
class BidsFile:
    path: str
    entities: dict[str, str]
    suffix: str  # with the extension, as in bold.dtseries.nii

    @cached_property
    def acquisition(self) -> Acquisition:
        """The subject, and the entities that distinguish its runs."""
        parts = [
            f"{key}-{self.entities[key]}" for key in _ACQUISITION_ENTITIES if key in self.entities
        ]
        return f"sub-{self.entities['sub']}", "_".join(parts)

    @property
    def session(self) -> str:
        """Without ses-; empty if the name has none."""
        return self.entities.get("ses", "")


class CompanionIndex:
    """The files with one of `suffixes` and the given `entities`, such as confounds or masks."""

    def __init__(self, files: Iterable[BidsFile], *suffixes: str, **entities: str) -> None:
        self._files = defaultdict[Acquisition, list[BidsFile]](list)
        for file in files:
            if file.suffix in suffixes and entities.items() <= file.entities.items():
                self._files[file.acquisition].append(file)

    def find_path(self, series: BidsFile, strict_entities: Collection[str] = ()) -> str:
        """Find the closest file of the acquisition of `series`, or the one that its echoes share.

        It must not differ in an entity of processing, nor in any of `strict_entities`.
        """
        subject, run = series.acquisition
        shared_run = remove_entities(run, "echo", "part")
        candidates = self._files.get((subject, run)) or self._files.get((subject, shared_run), [])
        matches = [
            file
            for file in candidates
            if all(file.entities.get(key) == series.entities.get(key) for key in strict_entities)
            and all(
                series.entities.get(key, value) == value
                for key, value in file.entities.items()
                if key not in (*_LAYOUT_ENTITIES, "desc")
            )
        ]
        if not matches:
            return ""
        closest = min(
            matches, key=lambda file: len(file.entities.items() ^ series.entities.items())
        )
        return closest.path


def list_functional_files(
    data_directory: Path, settings: Settings, subdirectory: str = "func"
) -> list[BidsFile]:
    """List the files of the selected tasks and sessions, in the order of their paths."""
    files = []
    patterns = f"sub-*/{subdirectory}", f"sub-*/ses-*/{subdirectory}"
    for directory in sorted(path for pattern in patterns for path in data_directory.glob(pattern)):
        names = sorted(os.listdir(directory)) if directory.is_dir() else []  # noqa: PTH208
        for match in filter(None, map(_FILE_NAME.fullmatch, names)):
            entities = dict(part.partition("-")[::2] for part in match["entities"].split("_"))
            entities |= parse_space(entities.get("space", ""))
            files.append(BidsFile(f"{directory}/{match[0]}", entities, match["suffix"]))
    if not files:
        raise UserError(
            f"the directory has no files in sub-*/{subdirectory}. "
            f"{describe_directory(data_directory)} Check `data_dir`.",
            data_directory,
        )
    tasks = _get_tasks(files, settings)
    files = filter_runs(files, "tasks", tasks, lambda file: [file.entities.get("task", "")])
    return filter_runs(files, "sessions", settings.sessions, lambda file: [file.session])


def select_acquisitions(series: Sequence[BidsFile], settings: Settings) -> list[BidsFile]:
    """Return the series of the acquisitions that `entities` selects, as by `acq` or `dir`."""
    return _select_entities(series, settings, settings.entities.keys() & _ACQUISITION_ENTITIES)


def select_processing(series: Sequence[BidsFile], settings: Settings) -> list[BidsFile]:
    """Return the series that `entities` selects by any other entity, such as `proc` or `res`."""
    return _select_entities(series, settings, settings.entities.keys() - set(_ACQUISITION_ENTITIES))


def require_one_processing(series: Sequence[BidsFile], settings: Settings) -> None:
    """Raise a UserError if series differ in an entity of processing that `entities` leaves open."""
    keys = {key for file in series for key in file.entities}
    processing_keys = {key for key in ("rec", "part") if _has_copies(series, key)}
    keys -= {*_ACQUISITION_ENTITIES, *_LAYOUT_ENTITIES} - processing_keys
    for key in sorted(keys - set(settings.entities)):
        values = sorted({file.entities.get(key, ABSENT) for file in series})
        if len(values) > 1:
            raise UserError(
                f"the series differ in the entity `{key}`: {format_truncated_list(values)}. "
                "Choose one, as in "
                f"`entities: {{{key}: {values[0]}}}`, or list all that may be mixed.",
                next(file.path for file in series if key in file.entities),
            )


def list_unread_runs(
    files: Sequence[BidsFile],
    is_series: Callable[[BidsFile], bool],
    sources: Sequence[Source],
    settings: Settings,
) -> list[Source]:
    """Create a source with a `fault` for each selected acquisition with a series but no source.

    For a subject without any source, every file counts as a series.
    """
    if not sources:
        return []
    example_parts = Path(sources[0].path).name.split("_")[1:]
    variant = "_".join(
        part for part in example_parts if part.partition("-")[0] not in _ACQUISITION_ENTITIES
    )
    reason = (
        f"the study reads *_{variant}, and this run has no such file. Fetch it, or choose a "
        "`space` or `entities` that all runs have."
    )
    covered = {(source.subject, remove_entities(source.run, "echo", "part")) for source in sources}
    covered |= list_concatenations(covered)
    unread = {}
    subjects = {source.subject for source in sources}
    for file in select_acquisitions(files, settings):
        subject, run = file.acquisition
        if subject in subjects and not is_series(file):
            continue
        if (subject, remove_entities(run, "echo", "part")) not in covered:
            unread[subject, run] = Source(
                subject,
                run,
                atlas="",
                path=file.path,
                denoised=True,
                filtered=True,
                session=file.session,
                fault=reason,
            )
    return list(unread.values())


def list_concatenations(acquisitions: Collection[Acquisition]) -> set[Acquisition]:
    """List the names that concatenations would have: without `run`, `dir`, or both."""
    concatenations = set()
    for subject, run in acquisitions:
        for entities in (["run"], ["dir"], ["run", "dir"]):
            if (shorter := remove_entities(run, *entities)) != run:
                concatenations.add((subject, shorter))
    return concatenations


def select_runs(sources: list[Source], settings: Settings) -> list[Source]:
    """Select the runs that `runs` names: by number, by an entity such as echo-2, or in full."""

    def list_names(source: Source) -> list[str]:
        parts = source.run.split("_")
        # BIDS omits the run from the name where there is only one.
        number = next((part[4:] for part in parts if part.startswith("run-")), "1")
        entities = [part for part in parts if not part.startswith(("ses-", "task-"))]
        return [number, source.run, *entities]

    return filter_runs(sources, "runs", settings.runs, list_names)


def remove_entities(run: str, *entities: str) -> str:
    """Remove `entities` from a run's name."""
    return "_".join(part for part in run.split("_") if part.partition("-")[0] not in entities)


def _has_copies(series: Sequence[BidsFile], key: str) -> bool:
    """Return whether two acquisitions differ only in the entity `key`."""
    acquisitions = {file.acquisition for file in series}
    merged = {(subject, remove_entities(run, key)) for subject, run in acquisitions}
    return len(merged) < len(acquisitions)


def _select_entities(
    series: Sequence[BidsFile], settings: Settings, keys: Collection[str]
) -> list[BidsFile]:
    selected = list(series)
    for key in sorted(keys):

        def list_values(file: BidsFile, key: str = key) -> list[str]:
            return [file.entities.get(key, ABSENT)]

        values = [value.removeprefix(f"{key}-") for value in settings.entities[key]]
        selected = filter_runs(selected, f"entities.{key}", values, list_values)
    return selected


def _get_tasks(files: list[BidsFile], settings: Settings) -> list[str]:
    """Return the requested tasks, or else rest. Tasks are pooled only on request."""
    present = sorted({file.entities["task"] for file in files if "task" in file.entities})
    tasks = settings.tasks or settings.entities.get("task", [])
    if tasks or len(present) < 2:
        return tasks
    if [task for task in present if task.casefold().startswith("rest")] == ["rest"]:
        return ["rest"]
    raise UserError(
        f"There are several tasks: {format_truncated_list(present)}. List those to use in `tasks`."
    )
