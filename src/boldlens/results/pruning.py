"""The target `clean`: delete the cached outputs that no current result needs."""

import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from boldlens.results.layout import CACHE

_KEY = re.compile(r"[0-9a-f]{16}")
_OLD_CACHES = ("work/store", "work/jobs")  # of release 0.2.0


def prune_cache(results: Path, retained_paths: Collection[str]) -> int:
    """Delete each job's directory that holds none of `retained_paths`. Return the bytes freed.

    The paths are below the cache.
    """
    cache = results / CACHE
    retained = {parent for path in retained_paths for parent in (cache / path).parents}
    directories = [path for path in _iter_job_directories(cache) if path not in retained]
    byte_count = 0
    for directory in [*directories, *(results / name for name in _OLD_CACHES)]:
        byte_count += sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
        shutil.rmtree(directory, ignore_errors=True)
    return byte_count


def _iter_job_directories(cache: Path) -> Iterator[Path]:
    for parent, names, _ in cache.walk():
        keys = [name for name in names if _KEY.fullmatch(name)]
        yield from (parent / key for key in keys)
        names[:] = set(names) - set(keys)
