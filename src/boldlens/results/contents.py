"""The published files, which are copies from the cache. contents.json lists them.

A file counts as written by boldlens only if its checksum shows that. No other is ever changed.
"""

import hashlib
import os
import shutil
import time
import zipfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from boldlens.errors import ErrorCollector, UserError, format_truncated_list
from boldlens.io.files import (
    check_format_version,
    compute_checksum,
    compute_digest,
    get_file_signature,
    read_json,
    write_atomically,
    write_json,
)
from boldlens.results import format_1
from boldlens.results.layout import (
    ARCHIVES,
    CACHE,
    CONTENTS,
    PRIVATE,
    get_output_name,
    get_published_name,
    list_published_patterns,
)
from boldlens.version import FORMAT_VERSION, __version__

HISTORY = "work/history"  # every list of files that was ever published
_OUTDATED = "work/outdated"
_WORK_MARKERS = (CACHE, "work/store", "work/lock")  # work/store is the cache of release 0.2.0
_UNCHANGED_NOTE = "The directory has results of other settings, data or code, and is unchanged."

type Listing = dict[str, list[str]]  # by published name: its checksum, and its source in the cache


class OutputManifest:
    """The published files of a results directory. Its `kind`, study or prediction, is fixed.

    A *source* is the path of a job's output below the cache. It is one published file, or an
    archive of several.
    """

    def __init__(self, results: Path, kind: str) -> None:
        self._results, self._kind = results, kind
        self._is_format_1 = False
        self._stored: dict[str, Any] = {"kind": kind, "files": {}}
        if (results / CONTENTS).exists():
            try:
                self._stored = read_json(results / CONTENTS)
                check_format_version(self._stored, results)
            except ValueError, KeyError, TypeError:
                raise UserError(
                    "this is not a valid manifest. Move it out of the results directory.",
                    results / CONTENTS,
                ) from None
        elif format_1.contains_results(results):
            self._is_format_1 = True
            self._stored["kind"] = format_1.detect_kind(results)
        self._files: dict[str, list] = self._stored["files"]  # checksum, size and time, by name
        self.sources: dict[str, dict[str, Any]] = self._stored.get("sources", {})

    def require_usable(self, inputs: Iterable[Path], names: Iterable[str]) -> None:
        """Reject a directory with the `inputs`, other results, or foreign files under `names`."""
        results = self._results
        fix = "Change `study`, or set `results_dir` to a new directory."
        if results.exists() and not results.is_dir():
            raise UserError(f"this is a file, not a directory. {fix}", results)
        for path in inputs:
            if path.resolve().is_relative_to(results.resolve()):
                raise UserError(f"the results directory contains the input {path}. {fix}", results)
        if (kind := self._stored["kind"]) != self._kind:
            raise UserError(
                f"the results directory contains a {kind}, which this {self._kind} would replace. "
                f"{fix}",
                results,
            )
        if self._is_format_1:
            return
        is_results_directory = any((results / name).exists() for name in (CONTENTS, *_WORK_MARKERS))
        if not is_results_directory:
            foreign_names = sorted(path.name for path in results.glob("[!.]*"))
            if foreign_names:
                cause = (
                    "the results directory contains unrelated files "
                    f"({format_truncated_list(foreign_names, 3)})."
                )
                raise UserError(f"{cause} {fix}", results)
        patterns = [pattern for name in names for pattern in list_published_patterns(name)]
        paths = (path for pattern in patterns for path in results.glob(pattern))
        present = [path.relative_to(results).as_posix() for path in paths]
        self._find_owned_files([*self._files, *present], patterns)

    def is_published(self, source: str) -> bool:
        """Return whether all of a source's files are published and unmodified."""
        names = self.sources.get(source, {}).get("files")
        return names is not None and all(
            self._get_checksum(name) == self._files[name][0] for name in names
        )

    def is_current(self, sources: Collection[str]) -> bool:
        """Return whether exactly the available ones among `sources` are published."""
        expected = {
            source for source in sources if self._get_mtime(source) or self.is_published(source)
        }
        listed = {
            source
            for source in self.sources
            if source in expected or not self._is_lost_private_file(source)
        }
        source_files = {name for record in self.sources.values() for name in record["files"]}
        return (
            not self._is_format_1
            and expected == listed
            and source_files == set(self._files)
            and all(map(self.is_published, expected))
            and all(
                self._get_mtime(source) in (None, self.sources[source]["modified"])
                for source in expected
            )
            and not self._find_owned_files(self._history.keys() - self._files.keys(), [])
        )

    def publish(self, sources: Collection[str], identities: Mapping, can_archive: bool) -> str:
        """Publish the cached ones among `sources`, and remove all other results. Return a note.

        A published file of one of `sources` stays even if the cache has lost it. If an outdated
        file has no copy in the cache, the whole directory is archived first; unless `can_archive`,
        it is left unchanged.
        """
        if self._is_format_1:
            if not can_archive:
                return _UNCHANGED_NOTE
            format_1.archive_results(self._results)
        listing, records = self._list_sources(sources)
        owned = self._find_owned_files([*self._files, *listing, *self._history], listing)
        outdated = [name for name, actual in owned.items() if listing.get(name, [""])[0] != actual]
        note = ""
        if not all(self._is_recoverable(name, owned[name]) for name in outdated):
            if not can_archive:
                return _UNCHANGED_NOTE
            note = f"The previous results are archived in {self._archive(owned)}"

        write_json(self._results / HISTORY / f"{compute_digest(listing)}.json", listing)
        for name in outdated:  # all first, so that old and new files are never mixed
            self._remove(name)
        for name, (expected, source) in listing.items():
            if owned.get(name) != expected:
                self._copy(name, source)
        files = {
            name: [expected, *(get_file_signature(self._results / name) or ())[:2]]
            for name, (expected, _) in sorted(listing.items())
        }
        contents = {"format_version": FORMAT_VERSION, "boldlens": __version__, "kind": self._kind}
        contents |= {"files": files, "sources": records, "identities": identities}
        write_json(self._results / CONTENTS, contents)
        return note

    def _list_sources(self, sources: Iterable[str]) -> tuple[Listing, dict[str, dict[str, Any]]]:
        listing: Listing = {}
        records = {}
        for source in sources:
            modified, record = self._get_mtime(source), self.sources.get(source)
            if record and self.is_published(source) and modified in (None, record["modified"]):
                checksums = {name: self._files[name][0] for name in record["files"]}
            elif modified:
                checksums = _compute_checksums(self._results / CACHE / source, source)
            else:
                continue
            listing |= {name: [value, source] for name, value in checksums.items()}
            records[source] = {"files": list(checksums), "modified": modified}
        return listing, records

    def _find_owned_files(self, names: Iterable[str], required: Collection[str]) -> dict[str, str]:
        """Return the checksums of boldlens's files among `names`. Others must not be `required`."""
        problems, owned = ErrorCollector(), {}
        for name in dict.fromkeys(names):
            if (actual := self._get_checksum(name)) is None:
                continue
            if actual in self._files.get(name, [])[:1] or actual in self._history.get(name, ()):
                owned[name] = actual
            elif name in self._files or any(fnmatchcase(name, pattern) for pattern in required):
                problems.add(
                    "boldlens did not write this, or it was edited since, so it is not replaced. "
                    "Move it out of the results directory, or rename it.",
                    self._results / name,
                )
        problems.raise_any()
        return owned

    def _is_recoverable(self, name: str, content_checksum: str) -> bool:
        sources = [source for source, record in self.sources.items() if name in record["files"]]
        sources += self._history.get(name, {}).get(content_checksum, [])
        return name.startswith(PRIVATE) or any(map(self._get_mtime, sources))

    def _is_lost_private_file(self, source: str) -> bool:
        name = get_published_name(source)
        return name.startswith(PRIVATE) and not (self._results / name).exists()

    def _get_mtime(self, source: str) -> int | None:
        signature = get_file_signature(self._results / CACHE / source)
        return signature[1] if signature else None

    def _get_checksum(self, name: str) -> str | None:
        path, entry = self._results / name, self._files.get(name)
        if not (signature := get_file_signature(path)):
            return None
        if entry and list(signature[:2]) == entry[1:]:
            return entry[0]
        return compute_checksum(path) if path.is_file() else ""

    @cached_property
    def _history(self) -> dict[str, dict[str, list[str]]]:
        """The sources of each checksum of each name, for files that a kill or a backup leaves."""
        history: dict[str, dict[str, list[str]]] = {}
        for path in (self._results / HISTORY).glob("[!.]*.json"):
            with suppress(ValueError):
                for name, (content_checksum, source) in read_json(path).items():
                    history.setdefault(name, {}).setdefault(content_checksum, []).append(source)
        return history

    def _archive(self, names: Iterable[str]) -> Path:
        """Copy the files to a new results directory below work/, and return its path."""
        timestamp = time.strftime("%Y-%m-%d-%H%M%S")
        archive = self._results / _OUTDATED / f"{timestamp}-{os.urandom(2).hex()}"
        for name in [*names, CONTENTS]:
            if not name.endswith("/series.npy") and (self._results / name).exists():
                with write_atomically(archive / name) as partial:
                    shutil.copy2(self._results / name, partial)
        return archive

    def _remove(self, name: str) -> None:
        (self._results / name).unlink()
        with suppress(OSError):  # the directory is not empty
            for directory in Path(name).parents[:-1]:
                (self._results / directory).rmdir()

    def _copy(self, name: str, source: str) -> None:
        """A link would let a restored backup overwrite the cache."""
        path = self._results / CACHE / source
        with write_atomically(self._results / name) as partial:
            if get_output_name(source) not in ARCHIVES:
                shutil.copyfile(path, partial)
                return
            directory = get_published_name(source).removesuffix(get_output_name(source))
            with (
                zipfile.ZipFile(path) as archive,
                archive.open(name.removeprefix(directory)) as member,
                partial.open("wb") as file,
            ):
                shutil.copyfileobj(member, file)


def _compute_checksums(path: Path, source: str) -> dict[str, str]:
    if get_output_name(source) not in ARCHIVES:
        return {get_published_name(source): compute_checksum(path)}
    checksums = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                digest = hashlib.file_digest(member, "sha256")  # type: ignore[call-overload]
            checksums[get_published_name(source, name)] = digest.hexdigest()
    return checksums
