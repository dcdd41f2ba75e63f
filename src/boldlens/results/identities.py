"""Identities of cached files by content, so that equal data cause no second training.

A file's identity is the key under which its content was first seen. New content gets its job's own
key, which is known before the job runs. So a dry run can list every job, and the list can only
shrink once a checkpoint finds data unchanged.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from boldlens.io.files import compute_checksum, read_json, write_json
from boldlens.results.layout import CACHE, CONTENTS, get_output_name, split_cache_path

_RECORD = "identities.json"

type Record = dict[str, list[str]]  # by path below the cache: its checksum and its identity


class Identities:
    """Reads the records in the cache, and their copy in contents.json, which outlives work/."""

    def __init__(self, results: str) -> None:
        self._published = _read_published_record(results)
        self.used: Record = {}

    def get_identity(self, path: str, key: str) -> str:
        """Return the identity of the cached file at `path`. Until it is written, that is `key`."""
        results, relative_path = split_cache_path(path)
        if relative_path not in self.used:
            directory = Path(results, CACHE, _get_job_directory(relative_path))
            entry = _read_record(directory / _RECORD).get(relative_path)
            if not (entry := entry or self._published.get(relative_path)):
                return key
            self.used[relative_path] = entry
        return self.used[relative_path][1]


def record_identities(outputs: Iterable[str]) -> None:
    """Record the checksum and identity of each of a finished job's `outputs`."""
    paths = {split_cache_path(path)[1]: Path(path) for path in outputs}
    results, first_path = split_cache_path(str(next(iter(paths.values()))))
    directory = Path(results, CACHE, _get_job_directory(first_path))
    previous_entries = _read_published_record(results)
    for sibling in sorted(directory.parent.glob(f"*/{_RECORD}")):
        previous_entries |= _read_record(sibling)

    record: Record = {}
    for relative_path, path in paths.items():
        pattern = Path(relative_path.replace(f"/{directory.name}/", "/*/"))
        identities = {
            entry[0]: entry[1]
            for previous_path, entry in previous_entries.items()
            if Path(previous_path).full_match(pattern)
        }
        content_checksum = compute_checksum(path)
        # A forced rerun may write other content under the same key.
        new_identity = (
            content_checksum[:16] if directory.name in identities.values() else directory.name
        )
        record[relative_path] = [content_checksum, identities.get(content_checksum, new_identity)]
    write_json(directory / _RECORD, record)


def _get_job_directory(relative_path: str) -> str:
    return relative_path.removesuffix(get_output_name(relative_path))


def _read_record(path: Path) -> Record:
    with suppress(OSError, ValueError):
        return read_json(path)
    return {}


def _read_published_record(results: str) -> Record:
    with suppress(OSError, ValueError, AttributeError):
        return read_json(Path(results, CONTENTS)).get("identities", {})
    return {}
