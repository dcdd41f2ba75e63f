"""Classify the row or column labels of a table as regions, frames or neither."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from boldlens.atlases.atlas import Atlas
from boldlens.atlases.names import match_names
from boldlens.atlases.orders import list_name_spellings
from boldlens.errors import UnusableRunError
from boldlens.io import limits
from boldlens.io.sheets import normalise_column_name, parse_finite_float

_REGION_PATTERN = (
    r"(?:roi|region|parcel|node|label|key|(?:nz)?mean)(?:id|index|number|name)?s?|name"
)
_FRAME_PATTERN = (
    r"time(?!series|course)[a-z]*|(?:frame|volume|vol|scan|sample)(?:index|number|id)?s?"
)
_FRAME_PATTERN += r"|t|tr|tp|seconds|onset|subbrick"
_RUN_PATTERN = r"(?:subject|subj|sub|participant|session|ses|run|file)(?:id|number)?|id"
# The default column names of R, MATLAB and Excel.
_GENERIC_PATTERN = r"|x|v|var|col|column|row|data|value|ts|timeseries|signal"
_NUMBERED_LABEL = re.compile(
    rf"({_REGION_PATTERN}|{_FRAME_PATTERN}|{_GENERIC_PATTERN})[\W_]*(\d{{1,9}})(?:_0|\.nii.*)?"
)
# Titles of index columns, after normalisation by `plain`.
INDEX_TITLE = re.compile(rf"{_REGION_PATTERN}|{_FRAME_PATTERN}|{_RUN_PATTERN}|index|unnamed0")


@dataclass(frozen=True)
class AxisLabels:
    """A table's header, or one of its index columns."""

    names: tuple[str, ...]
    title: str = ""  # of an index column

    @cached_property
    def numbers(self) -> list[int] | None:
        """The numbers in labels such as 2001, X2001 or ROI_7; None unless all are numbered."""
        return [int(match[2]) for match in self._number_matches] if self._number_matches else None

    @property
    def is_ordinal(self) -> bool:
        """Whether the numbers are a permutation of 0, 1, 2, ... or of 1, 2, 3, ..."""
        numbers = sorted(self.numbers or [-1])
        return numbers[0] in (0, 1) and numbers == list(
            range(numbers[0], numbers[0] + len(numbers))
        )

    @property
    def is_run_identifier(self) -> bool:
        """Whether the title is that of a subject, session, run or file."""
        return (
            re.fullmatch(_RUN_PATTERN, normalise_column_name(self.title)) is not None
            and normalise_column_name(self.title) != "id"
        )

    def strip_common_prefix(self) -> AxisLabels:
        """Reduce labels such as Schaefer_1, Schaefer_2 to their numbers, if they share a prefix."""
        prefixes = {name.rstrip("0123456789") for name in self.names}
        if len(prefixes) > 1:
            return self
        prefix = min(prefixes)
        return AxisLabels(
            tuple(name.removeprefix(prefix) or name for name in self.names), self.title
        )

    def match_regions(self, atlas: Atlas) -> np.ndarray:
        """Return the index of the region that each label names, or -1."""
        return _match_regions_cached(self.names, atlas)

    def score_region_evidence(self, atlas: Atlas | None) -> int:
        """Score the evidence that the labels denote regions (positive) or frames (negative).

        3: names of the atlas's regions. 2: other names, or numbers with a region prefix or title.
        1: numbers that resemble keys. 0: undecided. -1: neither names nor numbers. -2: times, or
        numbers with a frame prefix or title.
        """
        if self.numbers is None and self._numeric_values is None:
            if not any(re.search(r"[^\W\d_]{2}|^[^\W\d_]", name) for name in self.names):
                return -1  # such as 00:02, or AFNI's 7[?]
            return 3 if atlas and (self.match_regions(atlas) >= 0).any() else 2
        for word in (
            self._number_matches[0][1] if self._number_matches else "",
            normalise_column_name(self.title),
        ):
            if re.fullmatch(f"{_REGION_PATTERN}|{_FRAME_PATTERN}", word):
                return 2 if re.fullmatch(_REGION_PATTERN, word) else -2
        if self.numbers is None:
            return -2  # fractional times
        if len(set(self.numbers)) < len(self.numbers) or len(self.numbers) < 2:
            return 0
        # Frame numbers increase, and censoring leaves far smaller gaps than those between keys.
        steps = np.diff(self.numbers)
        are_keys = atlas and self.numbers == atlas.keys.tolist() and not self.is_ordinal
        return int(bool(are_keys or steps.min() < 0 or steps.mean() > 5 * steps.min()))

    def to_frame_indices(self, path: Path) -> np.ndarray:
        """Convert the labels to frame indices from 0. Skipped labels denote censored frames."""
        steps = np.diff(self.numbers or self._numeric_values or range(len(self.names)))
        if (steps < 0).any():
            raise UnusableRunError(
                f"the frame labels decrease from {self.names[steps.argmin()]} to "
                f"{self.names[steps.argmin() + 1]}. Save each run as a separate file, in "
                "chronological order.",
                path,
            )
        if len(steps) < 2 or not steps.all():
            return np.arange(len(self.names))
        frame_steps = np.rint(steps / np.median(steps)).clip(1, limits.MAX_FRAMES)
        return np.append(0, frame_steps.cumsum()).astype(int)

    @cached_property
    def _number_matches(self) -> list[re.Match[str]]:
        texts = [text.casefold() for text in self.names]
        if self._numeric_values:  # as in 1.0 or 1e+00
            texts = [f"{value:.0f}" if value % 1 == 0 else "" for value in self._numeric_values]
        matches = [match for text in texts if (match := _NUMBERED_LABEL.fullmatch(text))]
        return matches if len(matches) == len(self.names) else []

    @cached_property
    def _numeric_values(self) -> list[float] | None:
        values = [value for value in map(parse_finite_float, self.names) if value is not None]
        return values if len(values) == len(self.names) and max(map(abs, values)) < 1e15 else None


@lru_cache(maxsize=16)  # a cohort's tables share their header
def _match_regions_cached(names: tuple[str, ...], atlas: Atlas) -> np.ndarray:
    return match_names(names, list_name_spellings(atlas))
