"""Directories that the Python interface writes whole, and replaces only if it wrote them."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from boldlens.errors import UserError, format_truncated_list
from boldlens.io.files import TEMPORARY_PREFIX, compute_checksum, read_json, write_json
from boldlens.results.layout import CONTENTS
from boldlens.version import FORMAT_VERSION, __version__


@contextmanager
def replace_directory(path: Path, kind: str) -> Iterator[Path]:
    """Yield an empty directory, which becomes `path` if the block succeeds.

    `path` must be absent or empty, or hold only unmodified files of an earlier call for `kind`.
    """
    path = path.expanduser().resolve()
    _require_replaceable(path, kind)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=path.parent) as scratch:
        directory = Path(scratch, "new")
        directory.mkdir()
        yield directory
        files = {name: [checksum] for name, checksum in _compute_checksums(directory).items()}
        header = {"format_version": FORMAT_VERSION, "boldlens": __version__, "kind": kind}
        write_json(directory / CONTENTS, header | {"files": files})
        _require_replaceable(path, kind)
        path.mkdir(exist_ok=True)
        for child in list(path.iterdir()):
            shutil.move(child, Path(scratch, f"old-{child.name}"))
        for child in list(directory.iterdir()):
            shutil.move(child, path / child.name)


def _require_replaceable(path: Path, kind: str) -> None:
    if path.is_file():
        raise UserError("this is a file. Name a new directory.", path)
    expected: dict[str, list[str]] = {}
    with suppress(OSError, ValueError, KeyError, TypeError, UserError):
        stored = read_json(path / CONTENTS)
        expected = stored["files"] if stored["kind"] == kind else {}
    if not expected and any(path.glob("*")):
        raise UserError(f"this directory holds other files than a {kind}. Name a new one.", path)
    actual = _compute_checksums(path)
    if foreign := [name for name in actual if [actual[name]] != expected.get(name)]:
        raise UserError(
            f"{format_truncated_list(foreign, 3)} was added or edited since it was written, and "
            "would be lost. Move that, or name a new directory.",
            path,
        )


def _compute_checksums(directory: Path) -> dict[str, str]:
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    names = {path.relative_to(directory).as_posix(): path for path in paths}
    return {name: compute_checksum(path) for name, path in names.items() if name != CONTENTS}
