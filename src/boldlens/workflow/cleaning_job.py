"""Code shared by the scripts of `clean_series` and `clean_holdout`."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from boldlens.atlases.atlas import load_atlas
from boldlens.io.files import write_atomically, write_json
from boldlens.io.tables import write_table
from boldlens.results.identities import record_identities
from boldlens.series.parcel_archive import ParcelReader
from boldlens.series.store import Timing, write_series
from boldlens.settings import ReadingSettings
from boldlens.study import validation
from boldlens.study.preparation import create_scan, prepare_runs
from boldlens.study.registry import Signatures
from boldlens.study.shift import ConnectomeAccumulator
from boldlens.workflow.script_files import load_sources


def run_cleaning_job(
    snakemake: Any, descriptions: list[dict[str, Any]], trained_timing: dict[str, Any] | None
) -> None:
    """Screen and clean the runs of `descriptions`, and look for duplicates among them."""
    inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params
    atlas = load_atlas(inputs.atlas)
    settings = ReadingSettings(**params.settings)
    runs = load_sources(descriptions, params.data_directory)
    reader = ParcelReader(inputs.parcels, inputs.parcel_index)
    validation.select_atlas_sources(atlas.name, [source for _, source in runs])
    scans = [
        create_scan(source, atlas, settings, path, partial(reader.read_parcels, parcel_id))
        for (path, source), parcel_id in zip(runs, params.parcel_ids, strict=True)
    ]
    timing = Timing(**trained_timing) if trained_timing else None
    connectome = ConnectomeAccumulator()
    directory = Path(outputs.series).parent
    with prepare_runs(
        scans, len(atlas), settings, timing, params.finds_duplicates, snakemake.threads, directory
    ) as prepared:
        write_series(directory, connectome.accumulate_runs(prepared.cleaned))
    write_json(
        outputs.runs,
        prepared.runs.astype(object).where(prepared.runs.notna(), None).to_dict("list"),
    )
    write_json(outputs.timing, vars(prepared.timing))
    write_table(outputs.pairs, prepared.pairs)
    Signatures(atlas.name, prepared.signature_subjects, prepared.signatures).save(
        Path(outputs.signatures)
    )
    with write_atomically(outputs.connectome) as partial_path:
        np.save(partial_path, connectome.compute_moments())
    record_identities(outputs)
