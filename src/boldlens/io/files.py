"""Input file checks, atomic writes, and hashes for change detection."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boldlens.errors import UnusableRunError, UserError
from boldlens.version import FORMAT_VERSION

TEMPORARY_PREFIX = ".partial-"  # name prefix of a file that is being written
_POINTER_SIGNATURES = (b"version https://git-lfs", b"/annex/objects/", b".git/annex/")


class DamagedJsonError(UserError, ValueError):
    """A JSON file that boldlens wrote cannot be parsed."""


def get_input_size(path: Path) -> int:
    """Return the size of an input file in bytes.

    Raise `UnusableRunError` if it is missing, unreadable, empty, or a Git LFS or git-annex pointer.
    """
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            head = file.read(200)
    except FileNotFoundError:
        if path.is_symlink():
            cause = (
                f"broken symbolic link to {path.readlink()}. Run `datalad get`, or repair the link."
            )
        else:
            cause = "the file is missing. Fetch it, or correct its path."
        raise UnusableRunError(cause, path) from None
    except OSError as error:
        raise UnusableRunError(
            f"cannot be read ({error.strerror}). Check the path.", path
        ) from None
    if size == 0:
        raise UnusableRunError("the file is empty. Fetch it again.", path)
    if size < 1024 and any(signature in head for signature in _POINTER_SIGNATURES):
        raise UnusableRunError(
            "this is a pointer file without data. Run `git lfs pull` or `datalad get`.", path
        )
    return size


@contextmanager
def write_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    final_path = Path(path)
    final_path.parent.mkdir(parents=True, exist_ok=True)
    # Keep the suffix, from which some writers infer the format.
    temporary_path = final_path.with_name(
        f"{TEMPORARY_PREFIX}{os.urandom(4).hex()}-{final_path.name}"
    )
    try:
        yield temporary_path
        temporary_path.replace(final_path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: str | Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: str | Path, value: Any) -> None:
    """Write JSON atomically."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, default=str) + "\n")


def read_json(path: str | Path) -> Any:
    """Read a JSON file that boldlens has written."""
    try:
        return json.loads(Path(path).read_text(encoding="utf-8"))
    except ValueError:
        raise DamagedJsonError(
            "this JSON file is truncated or damaged. Copy it again, or rerun its study.",
            path,
        ) from None


def check_format_version(metadata: Mapping[str, Any], path: str | Path) -> None:
    """Raise a `UserError` if `metadata` has a newer format version than this release reads."""
    if metadata["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"the file was stored by boldlens {metadata['boldlens']}. Upgrade to that version.",
            path,
        )


def compute_digest(*values: Any) -> str:
    """Compute a stable 16-digit hash of `values`, serialised as JSON or else with `str`."""
    serialised = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(serialised.encode()).hexdigest()[:16]


def compute_checksum(path: Path) -> str:
    """Compute the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_file_signature(path: str | Path) -> tuple[int, ...] | None:
    """Return a file's size, mtime, ctime and inode, or None if it is inaccessible.

    The ctime is included because a user can set the mtime, but not the ctime.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (called for every file of a cohort, at each start)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def make_slug(text: str) -> str:
    """Convert `text` to a file name. Distinct texts get distinct names, even ignoring case."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:40]
    return text if text == safe.lower() else f"{safe}-{compute_digest(text)[:8]}"
