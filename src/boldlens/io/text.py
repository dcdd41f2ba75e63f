"""Readers for text, JSON sidecar and YAML files."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
lazy from bs4 import UnicodeDammit

from boldlens.errors import UnusableRunError
from boldlens.io import limits
from boldlens.io.files import get_input_size

_CHUNK_BYTES = 1 << 20
_NONBLANK_LINE = re.compile(rb'[^\s,;"\0][^\r\n]*')


def check_table_size(path: Path, max_rows: int) -> None:
    """Raise a `UserError` if a text table exceeds a size limit. The file is read in chunks."""
    limits.check_limit(get_input_size(path), limits.MAX_TABLE_BYTES, "bytes", path)
    row_count = cell_count = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES) + file.readline(_CHUNK_BYTES):
            if file.tell() < max_rows:
                return  # the whole file has fewer bytes than either limit
            row_count += _NONBLANK_LINE.subn(b"", chunk)[1]
            cell_count += max(map(chunk.count, (b",", b";", b"\t", b"\n")))
            limits.check_partial_count(row_count, max_rows, "rows", path)
            limits.check_partial_count(cell_count, limits.MAX_TABLE_CELLS, "cells", path)


def read_text(path: Path) -> str:
    """Read a text file in the encoding of its byte order mark, else UTF-8, else Windows-1252.

    Those are what Excel writes as "Unicode Text", "CSV UTF-8" and plain "CSV".
    """
    limits.check_limit(get_input_size(path), limits.MAX_TABLE_BYTES, "bytes", path)
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise UnusableRunError(
            "this is not text in a supported encoding. Save it as 'CSV UTF-8'.", path
        )
    return text


def read_package_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file that ships with boldlens, with PyYAML's C parser if it is available."""
    return yaml.load(
        path.read_text(encoding="utf-8"), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    )


def read_sidecar(path: str) -> dict[str, Any]:
    """Read the fields of a JSON sidecar. An empty path has none."""
    if not path:
        return {}
    try:
        fields = json.loads(read_text(Path(path)))
    except ValueError, RecursionError:
        fields = None
    if not isinstance(fields, dict):
        raise UnusableRunError("this is not a JSON sidecar. Correct it, or fetch it again.", path)
    return fields


def read_sidecar_or_empty(path: str) -> dict[str, Any]:
    """Read a sidecar, or return {} if it is invalid. The error is raised when its TR is read."""
    with suppress(UnusableRunError):
        return read_sidecar(path)
    return {}
