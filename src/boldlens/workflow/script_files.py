"""Read a script's inputs and write its tables."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from boldlens.atlases.atlas import Atlas, load_atlas
from boldlens.cohort.records import Cohort
from boldlens.cohort.source import Source
from boldlens.io.files import read_json
from boldlens.io.tables import read_by_subject, read_table, write_table
from boldlens.results.layout import get_output_name, is_published, split_cache_path


def write_tables(snakemake: Any, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write each table to the output of its name. Published ones get the param `remark`."""
    for name, table in tables.items():
        path = snakemake.output[name]
        is_public = is_published(get_output_name(split_cache_path(path)[1]))
        write_table(path, table, snakemake.params.remark if is_public else "")


def concat_tables(paths: Iterable[str]) -> pd.DataFrame:
    """Read tables one below the other. Empty ones are skipped, so that they change no dtype."""
    tables = [table for table in map(read_table, paths) if len(table)]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def load_atlases(paths: Iterable[str]) -> dict[str, Atlas]:
    return {atlas.name: atlas for atlas in map(load_atlas, paths)}


def load_covariates(snakemake: Any) -> dict[str, pd.DataFrame]:
    """Read the input `covariates`, by the names in the param `atlases`."""
    tables = map(read_by_subject, snakemake.input.covariates)
    return dict(zip(snakemake.params.atlases, tables, strict=True))


def load_cohort(path: str) -> Cohort:
    return Cohort.from_json(read_json(path))


def load_sources(
    descriptions: Iterable[dict[str, Any]], data_directory: str
) -> list[tuple[str, Source]]:
    """Parse the output of `discover_runs`: each run's relative path, and its `Source`."""
    runs = []
    for run in descriptions:
        fields = run["source"]
        paths = {name: str(Path(data_directory, fields[name])) for name in run["relative"]}
        runs.append((fields["path"], Source(**fields | paths)))
    return runs


def decode_sources(text: str) -> list[Source]:
    return [Source(**fields) for fields in json.loads(text)]


def read_screened_runs(path: str) -> pd.DataFrame:
    """Read the output `runs` of `clean_series`, which is JSON since a cell holds a list."""
    numbers = dict.fromkeys(("frames", "tr", "motion", "coverage", "dead_regions"), float)
    runs = pd.DataFrame(read_json(path)).astype(numbers)
    return runs.fillna({"fingerprint": "", "tr_source": ""})
