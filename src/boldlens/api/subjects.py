"""The subjects of the Python interface: their names, and the alignment of arguments by them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from boldlens.cohort.values import normalize_id
from boldlens.errors import UserError, format_truncated_list

RUN_LIST_HINT = (
    "The keys of a mapping of lists in `series` are tasks. For each subject's list of runs, pass "
    "`pandas.Series(series)`."
)
_SUBJECT_COLUMNS = ("subject", "other")
_MAX_TASKS = 12


class SubjectIndex:
    """The subjects of `series`, named by its pandas index or else by that of the first argument.

    A study processes subjects in the order of their IDs, so the order of the input has no effect.

    Parameters
    ----------
    arguments : mapping of an argument's name to its value
        The first must be the outcome, if there is one, since it is in the order of `series`.

    Attributes
    ----------
    ids : Index of str
        In processing order.
    positions : ndarray of int
        The position in the input of each of `ids`.
    """

    def __init__(self, series: Any, arguments: Mapping[str, Any]) -> None:
        series_indexes = list(_iter_indexes(_convert_subject_mapping(series)))
        self._labels = self._find_labels(series, series_indexes, arguments)
        self.is_named = not _is_range(self._labels)
        if self.is_named:
            ids = pd.Index(map(_format_label, self._labels))
        else:
            ids = create_position_ids(len(self._labels))
        self.positions = ids.argsort()
        self.ids = ids[self.positions]

    def __len__(self) -> int:
        return len(self.ids)

    def align_series(self, series: Any) -> Any:
        """Sort a list of subjects, or each list of a mapping. A missing subject is None."""
        series = _convert_subject_mapping(series)
        if isinstance(series, Mapping):
            return {key: self.align_series(subjects) for key, subjects in series.items()}
        if isinstance(series, pd.Series):
            rows = self._find_rows(series.index, "series", allows_missing=True)
            return [series.iloc[row] if row >= 0 else None for row in rows]
        if isinstance(series, str | pd.DataFrame) or _count_subjects(series) != len(self):
            return series  # `parse_sources` reports it
        return [series[position] for position in self.positions]

    def align(self, values: Any, name: str, allows_missing: bool = False) -> Any:
        """Sort one value or row per subject: pandas objects by their index, and others by position.

        A mapping is aligned value by value, and a scalar is returned as it is.
        """
        values = convert_scalar_mapping(values) if name != "tr" else values
        if isinstance(values, Mapping):
            return {key: self.align(value, name, allows_missing) for key, value in values.items()}
        if isinstance(values, pd.Series | pd.DataFrame):
            rows = self._find_rows(values.index, name, allows_missing)
            return values.reset_index(drop=True).reindex(rows).reset_index(drop=True)
        if values is None or np.ndim(values) == 0:
            return values
        if len(values) != len(self):
            raise UserError(f"`{name}` has the shape {np.shape(values)}, for {len(self)} subjects.")
        if isinstance(values, np.ndarray):
            return values[self.positions]
        return [values[position] for position in self.positions]

    def restore_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """Replace the IDs in `table` by the caller's names, or by positions."""
        labels = self._labels[self.positions].to_flat_index().to_numpy()
        columns = [name for name in _SUBJECT_COLUMNS if name in table]
        return table.assign(**{c: labels[self.ids.get_indexer(table[c])] for c in columns})

    def restore_order(self, table: pd.DataFrame) -> pd.DataFrame:
        """Sort the rows of each run of `table` as the subjects were in the input."""
        positions = self.positions[self.ids.get_indexer(table["subject"])]
        return table.iloc[np.lexsort((positions, table["run"]))].reset_index(drop=True)

    def _find_labels(
        self, series: Any, series_indexes: list[pd.Index], arguments: Mapping[str, Any]
    ) -> pd.Index:
        if series_indexes:
            labels = series_indexes[0].append(series_indexes[1:])
            labels = labels.unique() if len(series_indexes) > 1 else labels
        else:
            first = (
                next(iter(series.values())) if isinstance(series, Mapping) and series else series
            )
            labels = pd.RangeIndex(_count_subjects(first))
            if isinstance(series, Mapping) and len(series) > max(len(labels), _MAX_TASKS):
                raise UserError(RUN_LIST_HINT)
        self._is_named_by_series = not _is_range(labels)
        has_order, candidates = bool(series_indexes), {}
        for name, values in arguments.items():
            for index in _iter_indexes(values):
                if name == "y" and not series_indexes and len(index) == len(labels):
                    labels = index if _is_range(labels) else labels
                    has_order = True
                elif len(index) == len(labels) and not _is_range(index):
                    candidates[name] = index
        for name, index in candidates.items() if _is_range(labels) else ():
            if has_order and set(index) == set(labels):
                continue  # the same subjects, which are matched by index
            if not index.is_monotonic_increasing:
                raise UserError(
                    f"The index of `{name}` is not sorted, and neither `series` nor `y` has that "
                    "index, so the order of its rows is ambiguous. Pass `series` or `y` as a "
                    "Series with the same index, or use `.reset_index(drop=True)` to match by "
                    "position."
                )
            labels = index if _is_range(labels) and not has_order else labels
        self._reference = labels
        is_unique = labels.map(_format_label).map(normalize_id).is_unique
        return labels if is_unique else pd.RangeIndex(len(labels))

    def _find_rows(self, index: pd.Index, name: str, allows_missing: bool) -> np.ndarray:
        """Find the row of each subject in `index`, or -1."""
        reference = self._reference
        is_permutation = set(index) == set(reference)
        if index.equals(reference):
            return self.positions
        if len(index) == len(self) and _is_range(index):
            if is_permutation or self._is_named_by_series:
                raise UserError(
                    f"`{name}` has a default index and the subjects have another, so the order of "
                    "its rows is ambiguous. Give it the subjects' index, or use `.to_numpy()` to "
                    "match by position."
                )
            return self.positions
        if len(index) == len(self) and _is_range(reference) and not is_permutation:
            return self.positions  # its index is sorted, and nothing else names the subjects
        keys, reference_keys = (i.map(_format_label).map(normalize_id) for i in (index, reference))
        if not (keys.is_unique and reference_keys.is_unique):
            raise UserError(
                f"`{name}` cannot be matched to the subjects, because an index has duplicates and "
                "the indexes differ. Give each subject one name."
            )
        rows = keys.get_indexer(reference_keys)
        missing = reference[rows < 0].map(_format_label)
        if len(missing) and not (allows_missing and len(missing) < len(rows)):
            raise UserError(
                f"The index of `{name}` lacks the subjects {format_truncated_list(missing, 3)}. "
                "Index it by the same names, or pass an array to match by position."
            )
        return rows[self.positions]


def create_position_ids(subject_count: int) -> pd.Index:
    """Create IDs that sort by position, and cannot collide with a study's IDs."""
    width = len(str(subject_count))
    return pd.Index([f"series[{index:0{width}d}]" for index in range(subject_count)], str)


def convert_scalar_mapping(values: Any) -> Any:
    """Convert a mapping of subjects to single values to a Series."""
    is_by_subject = (
        isinstance(values, Mapping) and values and all(map(np.isscalar, values.values()))
    )
    return pd.Series(values) if is_by_subject else values


def _convert_subject_mapping(series: Any) -> Any:
    """Convert a mapping of subjects to arrays of frames x regions to a Series."""
    if isinstance(series, Mapping) and series:
        if all(getattr(value, "ndim", 0) == 2 for value in series.values()):
            values = np.empty(len(series), object)
            for position, value in enumerate(series.values()):
                values[position] = value
            return pd.Series(values, list(series))
        return {key: _convert_subject_mapping(value) for key, value in series.items()}
    return series


def _count_subjects(series: Any) -> int:
    return len(series) if hasattr(series, "__len__") else 0


def _iter_indexes(values: Any) -> Iterator[pd.Index]:
    if isinstance(values, pd.Series | pd.DataFrame):
        yield values.index
    elif isinstance(values, Mapping):
        for value in values.values():
            yield from _iter_indexes(value)


def _is_range(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _format_label(label: Any) -> str:
    return "_".join(map(str, label)) if isinstance(label, tuple) else str(label).strip()
