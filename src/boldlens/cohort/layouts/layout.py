"""The interface of a layout, and helpers that all layouts share."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from boldlens.cohort.source import Source
from boldlens.errors import format_truncated_list
from boldlens.settings import Settings


@dataclass(frozen=True)
class Layout:
    """A convention for the files in a data directory.

    Parameters
    ----------
    scan : callable
        Lists the runs in a data directory. It reads only file names, run lists and sidecars. The
        series are validated later, run by run.
    participants : tuple of tuple of str
        Glob patterns of the participants tables, relative to the data directory. Each inner tuple
        contributes its first match.
    value_names : mapping of str to mapping of str to str
        The names of coded values, by column and code.
    has_families : bool
        Whether the subjects include relatives, so that `groups: auto` requires a family column.
    """

    scan: Callable[[Path, Settings], list[Source]]
    participants: tuple[tuple[str, ...], ...] = (
        ("participants.tsv", "participants.csv", "participants.xlsx"),
    )
    value_names: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    has_families: bool = False


def describe_directory(directory: Path) -> str:
    """List a directory's entries and one nested file in a sentence, for an error message."""
    names = sorted(path.name for path in directory.iterdir() if not path.name.startswith("."))
    nested_files = (
        Path(parent, name).relative_to(directory)
        for entry in names[:20]
        for parent, _, files in islice(os.walk(directory / entry), 20)
        for name in sorted(files)
    )
    example = next(nested_files, None)
    if not names:
        return "It is empty."
    return f"It contains {format_truncated_list(names, 5)}" + (
        f"; one file is {example}." if example else "."
    )


def normalize_atlas_name(text: str, settings: Settings) -> str:
    """Normalize an atlas name from a table or a file name, and apply `atlas_aliases`."""
    name = re.sub(r"[^a-z0-9_-]+", "_", text.lower()).strip("_-")
    return settings.atlas_aliases.get(name, name)
