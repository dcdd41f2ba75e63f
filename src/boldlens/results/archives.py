"""Uncompressed zip files, for outputs whose set of files depends on the data."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boldlens.io.files import TEMPORARY_PREFIX, write_atomically


@contextmanager
def create_archive(path: str | Path) -> Iterator[Path]:
    """Yield an empty directory, whose files become the archive. Equal files give equal bytes."""
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=Path(path).parent) as directory:
        yield Path(directory)
        with write_atomically(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            for file in sorted(filter(Path.is_file, Path(directory).rglob("*"))):
                member = zipfile.ZipInfo(file.relative_to(directory).as_posix())
                with (
                    file.open("rb") as source,
                    archive.open(member, "w", force_zip64=True) as target,
                ):
                    shutil.copyfileobj(source, target)
