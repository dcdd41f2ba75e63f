"""The parcellated runs of one batch: an .npz of their parcels, and a JSON index of their IDs."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.source import Source
from boldlens.errors import UnusableRunError
from boldlens.io.files import read_json, write_atomically, write_json
from boldlens.series.parcellate import Parcels, parcellate_source


def write_parcels(
    archive_path: str | Path,
    index_path: str | Path,
    runs: Iterable[tuple[Source, Mapping[str, Atlas]]],
) -> None:
    """Parcellate each run with its atlases, which are keyed by the ID to store the parcels under.

    The index maps each ID to None, or to the cause and path that make its run unusable.
    """
    index: dict[str, list[str] | None] = {}
    with (
        write_atomically(archive_path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        for source, atlases in runs:
            try:
                results = parcellate_source(source, list(atlases.values()))
            except UnusableRunError as error:
                index |= {parcel_id: [error.cause, error.path] for parcel_id in atlases}
                continue
            for parcel_id, parcels in zip(atlases, results, strict=True):
                if parcel_id in index:  # two runs may be links to one file
                    continue
                index[parcel_id] = None
                arrays = {
                    "means": parcels.means.astype(np.float32, order="C"),
                    "coverage": parcels.coverage,
                }
                for name, array in arrays.items():
                    member = zipfile.ZipInfo(f"{parcel_id}/{name}.npy")
                    with archive.open(member, "w", force_zip64=True) as file:
                        np.save(file, array)
    write_json(index_path, index)


class ParcelReader:
    """Reads parcels from the archives that `write_parcels` wrote for several batches."""

    def __init__(self, archive_paths: Sequence[str], index_paths: Sequence[str]) -> None:
        self._entries = {
            parcel_id: (archive_path, error)
            for archive_path, index_path in zip(archive_paths, index_paths, strict=True)
            for parcel_id, error in read_json(index_path).items()
        }

    def read_parcels(self, parcel_id: str) -> Parcels | None:
        """Return the parcels of this ID, or None for the empty ID of a run that is not dense."""
        if not parcel_id:
            return None
        path, error = self._entries[parcel_id]
        if error:
            raise UnusableRunError(*error)
        with np.load(path) as archive:
            return Parcels(archive[f"{parcel_id}/means"], archive[f"{parcel_id}/coverage"])
