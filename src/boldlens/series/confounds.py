"""A run's table of confounds: head motion, nuisance regressors, and flags of censored frames."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from boldlens.cohort.source import Source, is_hcp_motion
from boldlens.errors import UnusableRunError, suggest_closest_name
from boldlens.io.sheets import (
    MISSING_TOKENS,
    detect_delimiter,
    parse_float,
    read_lines,
    split_into_cells,
    strip_hash_suffix,
)
from boldlens.series.denoising import (
    MOTION_OUTLIER_PREFIX,
    NON_STEADY_STATE_PREFIX,
    apply_strategy,
    is_outlier_column,
)
from boldlens.series.motion import Motion, compute_displacement, read_hcp_motion
from boldlens.settings import Cleaning

_MOTION_PARAMETERS = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
_EXPANDED_SIGNALS = [*_MOTION_PARAMETERS, "white_matter", "csf", "global_signal"]
_EXPANSIONS = ("_derivative1", "_power2", "_derivative1_power2")
_DISPLACEMENT = "framewise_displacement"
_OPTIONAL_PREFIXES = (
    NON_STEADY_STATE_PREFIX,
    MOTION_OUTLIER_PREFIX,
    "cosine",
)  # absent in a low-motion or short run


@dataclass(frozen=True)
class Confounds:
    motion: Motion | None = None
    frame_count: int | None = None  # in the file; None if it holds only a mean
    regressors: np.ndarray | None = None  # frames x columns; None for data that are denoised
    is_retained: np.ndarray | None = None  # per frame: whether it is steady and not scrubbed

    @property
    def mean_motion(self) -> float | None:
        return self.motion.mean if self.motion else None


def read_confounds(source: Source, cleaning: Cleaning) -> Confounds:
    """Read a run's motion and, unless it is denoised, its regressors and the frames to retain."""
    path = Path(source.confounds)
    if is_hcp_motion(source.confounds):
        motion = read_hcp_motion(path)
        return Confounds(motion, None if motion.steps is None else len(motion.steps) + 1)
    table = _ConfoundTable(path)
    if source.denoised:
        return Confounds(_read_motion(table), len(table))
    if cleaning.strategy:
        names = table.header + table.derived_names
        regressors, is_retained = apply_strategy(
            cleaning.strategy, names, table.read_columns(names), path, source.confounds_sidecar
        )
        return Confounds(_read_motion(table), len(table), regressors, is_retained)
    names = _match_columns(cleaning.confounds, table)
    # A column that flags one frame censors it. As a regressor, the filter would smear it.
    outlier_names = [name for name in names if is_outlier_column(name)]
    non_steady_names = [name for name in table.header if name.startswith(NON_STEADY_STATE_PREFIX)]
    is_initial_transient = np.cumprod(table.read_finite(non_steady_names).any(1))
    is_censored = is_initial_transient | table.read_finite(outlier_names).any(1)
    regressors = table.read_finite([name for name in names if name not in outlier_names])
    return Confounds(_read_motion(table), len(table), regressors, is_censored == 0)


def read_censoring_mask(path: Path) -> np.ndarray:
    """Read XCP-D's flag per frame. Its column may be called framewise_displacement."""
    table = _ConfoundTable(path)
    names = [name for name in ("denoising", _DISPLACEMENT) if name in table.header]
    return table.read_finite((names or table.header)[:1])[:, 0] > 0


class _ConfoundTable:
    """A header and rows, whose columns are parsed on demand: fMRIPrep writes hundreds."""

    def __init__(self, path: Path) -> None:
        lines = [line.rstrip("\r\n") for line in read_lines(path) if line.strip()]
        if len(lines) < 3:
            raise UnusableRunError("the table has fewer than 2 data rows. Fetch it again.", path)
        self.path = path
        self._delimiter = detect_delimiter(lines[:1])
        self._lines = lines[1:]
        header_cells = split_into_cells(lines[:1], self._delimiter, path)[0][1]
        self.header = list(map(strip_hash_suffix, header_cells))
        if len({line.count(self._delimiter) for line in self._lines if self._delimiter}) > 1:
            raise self._create_parse_error()
        if len(split_into_cells(lines[1:2], self._delimiter, path)[0][1]) == len(self.header) + 1:
            self.header.insert(0, "")  # R's row names
        # fMRIPrep writes derivatives and squares from version 1.4 on.
        self.derived_names = [
            name + suffix
            for name in _EXPANDED_SIGNALS
            for suffix in _EXPANSIONS
            if name in self.header and name + suffix not in self.header
        ]

    def __len__(self) -> int:
        return len(self._lines)

    def read_columns(self, names: Sequence[str]) -> np.ndarray:
        """Read or derive frames x `names`, with NaN for a missing value."""
        if not names:
            return np.empty((len(self), 0))
        stored_names = [
            re.sub(r"(_derivative1)?(_power2)?$", "", name) if name in self.derived_names else name
            for name in names
        ]
        try:
            values = np.loadtxt(
                self._lines,
                delimiter=self._delimiter,
                comments=None,
                quotechar='"',
                converters=_parse_cell,
                usecols=[self.header.index(name) for name in stored_names],
                ndmin=2,
            ).reshape(len(self), -1)
        except ValueError:
            raise self._create_parse_error() from None
        with np.errstate(over="ignore", invalid="ignore"):
            for index, name in enumerate(names):
                if name in self.derived_names and "_derivative1" in name:
                    values[:, index] = np.diff(values[:, index], prepend=np.nan)
                if name in self.derived_names and name.endswith("_power2"):
                    values[:, index] **= 2
        return values

    def read_finite(self, names: Sequence[str]) -> np.ndarray:
        """Read columns without missing values. A difference's first row becomes zero."""
        values = self.read_columns(names)
        is_difference = [
            bool(re.search(f"derivative|{_DISPLACEMENT}|rmsd|dvars", name)) for name in names
        ]
        values[0, np.isnan(values[0]) & np.array(is_difference, bool)] = 0
        if len(missing := np.argwhere(~np.isfinite(values))):
            row, column = missing[0].tolist()
            raise UnusableRunError(
                f"'{names[column]}' is n/a in line {row + 2}. Preprocess this run again, or remove "
                "the column from `cleaning.confounds`.",
                self.path,
            )
        return values

    def _create_parse_error(self) -> UnusableRunError:
        return UnusableRunError("the table is truncated or not numeric. Fetch it again.", self.path)


def _match_columns(patterns: Sequence[str], table: _ConfoundTable) -> list[str]:
    """Expand `patterns`. A pattern matches derived columns only if it matches no stored one."""
    names = []
    for pattern in patterns:
        matches = [name for name in table.header if name == pattern or fnmatchcase(name, pattern)]
        matches = matches or [name for name in table.derived_names if fnmatchcase(name, pattern)]
        if not matches and not ("*" in pattern and pattern.startswith(_OPTIONAL_PREFIXES)):
            raise UnusableRunError(
                f"the table has no column '{pattern}', which `cleaning.confounds` lists. "
                f"{suggest_closest_name(pattern, table.header)}",
                table.path,
            )
        names += matches
    return list(dict.fromkeys(names))


def _read_motion(table: _ConfoundTable) -> Motion | None:
    """Prefer XCP-D's filtered displacement: it excludes respiration, and XCP-D censors by it."""
    for name in (f"{_DISPLACEMENT}_filtered", _DISPLACEMENT):
        if name in table.header:
            return Motion.from_steps(table.read_finite([name])[1:, 0])
    if set(_MOTION_PARAMETERS) <= set(table.header):
        translations, rotations = np.hsplit(table.read_finite(_MOTION_PARAMETERS), 2)
        return Motion.from_steps(compute_displacement(translations, rotations))
    if table.path.name.endswith("_motion.tsv"):
        raise UnusableRunError(
            f"the table has no column '{_DISPLACEMENT}'. Fetch it again.", table.path
        )
    return None


def _parse_cell(cell: str) -> float:
    value = np.nan if cell.strip().lower() in MISSING_TOKENS else parse_float(cell)
    if value is None:
        raise ValueError(cell)
    return value
