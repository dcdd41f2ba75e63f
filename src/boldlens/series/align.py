"""Orient a region table and order its regions as the atlas does. Ambiguity is an error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from boldlens.atlases.atlas import Atlas
from boldlens.atlases.names import normalize_region_name
from boldlens.atlases.orders import find_unnamed_columns, has_several_orders
from boldlens.errors import UnusableRunError, UserError, format_truncated_list
from boldlens.io import limits
from boldlens.series.axes import AxisLabels
from boldlens.series.extra_columns import check_nuisance_columns, drop_columns
from boldlens.series.matrices import parse_symmetric_matrix
from boldlens.series.region_tables import RegionTable
from boldlens.settings import ReadingSettings

_FRAMES_BY_REGIONS, _REGIONS_BY_FRAMES = "frames_by_regions", "regions_by_frames"


@dataclass(frozen=True)
class AlignedTable:
    values: np.ndarray  # frames x regions, or regions x regions
    frames: np.ndarray | None  # each row's frame index in the scan; None for a matrix


@dataclass(frozen=True)
class _RegionMatch:
    region_indices: np.ndarray  # per column; -1 if unmatched
    method: Literal["name", "key", "ordinal"]
    numbers: list[int]  # per column; empty if matched by name


def align_region_table(
    raw_table: RegionTable,
    atlas: Atlas,
    settings: ReadingSettings,
    path: Path,
    orientation: str = "",
) -> AlignedTable:
    """Orient a table and sort its regions in atlas order: by name, else by key, else by position.

    `orientation` is that of the tool that wrote the table, and overrides the setting.
    """
    table, labels = _orient_table(raw_table, atlas, settings, path, orientation)
    columns = _find_region_columns(labels, table.values.shape[1], atlas, settings, path)
    if table.frames is None:
        return AlignedTable(table.values[np.ix_(columns, columns)], None)
    return AlignedTable(table.values[:, columns], table.frames)


def list_table_regions(
    raw_table: RegionTable, settings: ReadingSettings, path: Path, orientation: str
) -> dict[int, str]:
    """Return a table's region names by key, for an atlas that only region tables define."""
    table, labels = _orient_table(raw_table, None, settings, path, orientation)
    if labels and labels.numbers is None:
        check_nuisance_columns(list(labels.names), settings, path)
        names = [name for name in labels.names if normalize_region_name(name) != "background"]
        return dict(enumerate(names, 1))
    keys = labels.numbers if labels and not labels.is_ordinal else None
    return {key: f"region {key}" for key in sorted(keys or range(1, table.values.shape[1] + 1))}


@lru_cache(16)  # a cohort's tables share their header
def find_column_permutation(headings: tuple[str, ...], atlas: Atlas) -> np.ndarray | None:
    """Return each region's column index, or None unless `headings` match the regions one-to-one."""
    region_indices = _match_regions(AxisLabels(headings), atlas, strip_prefix=False).region_indices
    is_permutation = sorted(region_indices) == list(range(len(atlas)))
    return np.argsort(region_indices) if is_permutation else None


def resolve_reordering(
    columns: np.ndarray, names: Sequence[str], atlas: Atlas, settings: ReadingSettings, path: Path
) -> np.ndarray:
    """Apply `join_regions_by` to `columns`, the column whose name matches each region.

    Another tool's order moves most columns. If only a few move, one of the two lists of names is
    probably wrong, and joining by name would swap those regions.
    """
    sorted_columns = np.sort(columns)
    if settings.join_regions_by == "position":
        return sorted_columns
    is_moved = columns != sorted_columns
    if atlas.by_structure:  # tools differ in the order of the subcortex alone
        is_moved &= np.isin(atlas.keys, atlas.vertices)
    if settings.join_regions_by == "auto" and 0 < is_moved.sum() <= len(atlas) / 2:
        moved_names = format_truncated_list(
            (names[column] for column in sorted_columns[is_moved]), 4
        )
        raise UserError(
            f"the columns are in the order of {atlas.title}, except for {moved_names}. If these "
            "names are correct, set `join_regions_by: name`. If they are wrong and the order is "
            "correct, set `join_regions_by: position`.",
            path,
        )
    return columns


def _orient_table(
    raw_table: RegionTable,
    atlas: Atlas | None,
    settings: ReadingSettings,
    path: Path,
    orientation: str,
) -> tuple[AlignedTable, AxisLabels | None]:
    """Return the table with regions as columns, and the labels of those regions."""
    limits.check_limit(min(raw_table.values.shape), limits.MAX_REGIONS, "regions", path)
    raw_table = drop_columns(raw_table, settings)
    orientation = orientation or settings.orientation
    if min(raw_table.values.shape) < 2:
        raise UnusableRunError(
            "the table has fewer than 2 regions or frames. Check `drop_columns`.", path
        )
    if (matrix := parse_symmetric_matrix(raw_table, path)) is not None:
        axis_labels = [labels for labels in (raw_table.columns, raw_table.rows) if labels]
        region_labels = max(
            axis_labels, key=lambda labels: labels.score_region_evidence(atlas), default=None
        )
        return AlignedTable(matrix, None), region_labels
    if settings.matrix_kind != "auto":
        raise UnusableRunError(
            f"`matrix_kind` is {settings.matrix_kind}, but this table of {len(raw_table.values)} x "
            f"{raw_table.values.shape[1]} values is not a symmetric matrix or an edge list. "
            "For time series, remove the setting.",
            path,
        )
    if orientation == "auto":
        orientation = _infer_orientation(raw_table, atlas, path)
    values, region_labels, frame_labels = raw_table.values, raw_table.columns, raw_table.rows
    if orientation == _REGIONS_BY_FRAMES:
        values, region_labels, frame_labels = raw_table.values.T, raw_table.rows, raw_table.columns
    limits.check_limit(values.shape[1], limits.MAX_REGIONS, "regions", path)
    if frame_labels and frame_labels.score_region_evidence(atlas) < 2:
        frames = frame_labels.to_frame_indices(path)
    else:
        frames = np.arange(len(values))
    limits.check_limit(int(frames[-1]) + 1, limits.MAX_FRAMES, "frames", path)
    return AlignedTable(values, frames), region_labels


def _infer_orientation(raw_table: RegionTable, atlas: Atlas | None, path: Path) -> str:
    """Infer the orientation from the labels or, if there are none, from the atlas's size."""
    column_evidence = raw_table.columns.score_region_evidence(atlas) if raw_table.columns else 0
    row_evidence = raw_table.rows.score_region_evidence(atlas) if raw_table.rows else 0
    if column_evidence != row_evidence:
        return _FRAMES_BY_REGIONS if column_evidence > row_evidence else _REGIONS_BY_FRAMES
    if atlas and not column_evidence:
        row_count, column_count = raw_table.values.shape
        # A header usually labels regions, and an index column labels frames.
        if (
            raw_table.columns
            or raw_table.rows
            or (_is_region_count(column_count, atlas) and not _is_region_count(row_count, atlas))
        ):
            return _FRAMES_BY_REGIONS
        if not _is_region_count(row_count, atlas):
            raise _create_size_error(f"{row_count} rows and {column_count} columns", atlas, path)
        # Masking drops a few regions, and the frame count may equal the region count by chance.
        if (
            not _is_region_count(column_count, atlas)
            and not 0.9 * len(atlas) <= column_count <= len(atlas) + 1
        ):
            return _REGIONS_BY_FRAMES
    raise UserError(
        "cannot infer whether the regions are the columns or the rows. Set `orientation` to "
        f"{_FRAMES_BY_REGIONS} or {_REGIONS_BY_FRAMES}.",
        path,
    )


def _match_regions(labels: AxisLabels, atlas: Atlas, strip_prefix: bool) -> _RegionMatch:
    """Match labels to regions by name or, if a name is unmatched and all are numbered, by number.

    Consecutive numbers from 0 or 1 are ordinals, and other numbers are keys. With `strip_prefix`,
    labels such as Schaefer_1 count as numbered if none of them names a region.
    """
    region_indices = labels.match_regions(atlas)
    if strip_prefix and (region_indices < 0).all():
        labels = labels.strip_common_prefix()
    if (region_indices >= 0).all() or not labels.numbers:
        return _RegionMatch(region_indices, "name", [])
    if labels.is_ordinal:
        ranks = np.argsort(np.argsort(labels.numbers))
        return _RegionMatch(ranks, "ordinal", labels.numbers)
    return _RegionMatch(atlas.find_region_indices(np.array(labels.numbers)), "key", labels.numbers)


def _find_region_columns(
    labels: AxisLabels | None,
    column_count: int,
    atlas: Atlas,
    settings: ReadingSettings,
    path: Path,
) -> np.ndarray:
    """Return the column index of each of the atlas's regions."""
    if labels is None:
        return _order_unnamed_columns(np.arange(column_count), atlas, settings, path)
    unmatched_names = _list_unmatched_names(labels, labels.match_regions(atlas))
    check_nuisance_columns(unmatched_names, settings, path)

    match = _match_regions(labels, atlas, strip_prefix=True)
    if match.method == "name":
        has_background = "background" in map(normalize_region_name, labels.names)
    else:
        has_background = 0 in match.numbers
    columns = np.argsort(match.region_indices)
    if match.method == "ordinal":
        if has_background and column_count - 1 == len(atlas) == atlas.keys[-1]:
            columns = columns[1:]
        return _order_unnamed_columns(columns, atlas, settings, path)
    if match.method == "key" and has_several_orders(atlas):  # numbers do not identify the order
        raise _create_size_error(
            f"{column_count} regions, numbered up to {max(match.numbers)}", atlas, path
        )

    _check_region_match(labels, match.region_indices, has_background, atlas, path)
    columns = columns[-len(atlas) :]  # unmatched columns sort first
    if unmatched_names and (labels.numbers or labels.strip_common_prefix().numbers):
        return columns
    return resolve_reordering(columns, labels.names, atlas, settings, path)


def _check_region_match(
    labels: AxisLabels, region_indices: np.ndarray, has_background: bool, atlas: Atlas, path: Path
) -> None:
    """Raise an UnusableRun if a region is missing or repeated, or a column is unexpected."""
    missing_names = atlas.names[~np.isin(np.arange(len(atlas)), region_indices)].tolist()
    if missing_names:
        raise UnusableRunError(
            f"the table's regions ({format_truncated_list(labels.names, 2)}) lack "
            f"{len(missing_names)} of "
            f"{atlas.title}'s ({format_truncated_list(missing_names, 2)}). Check `atlases`, or "
            "label the columns "
            "with the atlas's names or keys.",
            path,
        )
    if (region_indices >= 0).sum() > len(atlas):
        raise UnusableRunError("the table has two columns for one region. Remove one.", path)
    extra_names = _list_unmatched_names(labels, region_indices)
    if len(extra_names) > atlas.spare_columns + has_background:
        raise UnusableRunError(
            f"the table has {len(labels.names)} regions, of which {atlas.title} lacks "
            f"{format_truncated_list(extra_names, 4)}. List those in `drop_columns`, or check "
            "`atlases`.",
            path,
        )


def _list_unmatched_names(labels: AxisLabels, region_indices: np.ndarray) -> list[str]:
    return [name for name, index in zip(labels.names, region_indices, strict=True) if index < 0]


def _order_unnamed_columns(
    columns: np.ndarray, atlas: Atlas, settings: ReadingSettings, path: Path
) -> np.ndarray:
    if not _is_region_count(len(columns), atlas):
        raise _create_size_error(f"{len(columns)} regions", atlas, path)
    return columns[find_unnamed_columns(atlas, settings, path)]


def _is_region_count(count: int, atlas: Atlas) -> bool:
    return count in (len(atlas), len(atlas) + atlas.spare_columns)


def _create_size_error(size_description: str, atlas: Atlas, path: Path) -> UnusableRunError:
    return UnusableRunError(
        f"the table has {size_description}, which does not fit the {len(atlas)} regions of "
        f"{atlas.title}. Check `atlases` and `orientation` ({_REGIONS_BY_FRAMES} if the regions "
        "are the rows), and that the file is complete. `drop_columns` removes columns that are "
        "not regions.",
        path,
    )
