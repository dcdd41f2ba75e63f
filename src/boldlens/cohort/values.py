"""Normalize IDs and cells for comparison, and detect undeclared missing-value codes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from boldlens.errors import UserError, format_truncated_list
from boldlens.io.sheets import is_missing, normalise_column_name, parse_finite_float

type MissingValues = Mapping[str, Sequence[str]] | Sequence[str] | None  # by column, or for all

_SYNONYMS = {"female": "f", "male": "m", "yes": "true", "no": "false"}
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_CODE_DIGITS = re.compile(r"9|([5-9])\1+(\.\1+)?|9+[5-8]|(\d)\3{2,}")
_MISSING_TEXT = re.compile(
    r"[-?*_\u2013\u2014]+|#[a-z/0]+[!?]|n\.?[adk]|n/[adk]|unk|missing|pending|tb[dc]"
    r"|(unknown|refused?|declined?|prefer not)( .*)?|(don['\u2019]?t|do not) know"
    r"|not (available|applicable|assessed|collected|done|known|recorded|reported)"
)
_MAX_NEGATIVE_CODES = 4  # more distinct negative values are a signed scale
_MAX_EXTREME_CODES = 3  # distinct values at each end that are outside the inner range
_EXTREME_RANGES = 20  # any integer this many inner ranges away is a candidate code
_MIN_UNAMBIGUOUS_CODE = 77  # in absolute value; a smaller number may be a class
_MIN_VALUES_AROUND_ZERO = 5  # distinct values, from which an outlying 0 is suspect


def normalize_id(subject: str) -> str:
    """Normalize an ID, so that 0050003, 50003, 50003.0 and sub-0050003 are equal."""
    key = _normalize_text(subject).removeprefix("sub-")
    digits = re.fullmatch(r"0*(\d+)([.,]0+)?", key)
    return digits[1] if digits else key


def normalize_session(session: str) -> str:
    """Normalize a session, so that 1 equals ses-01, and year_2 equals ses-Year2."""
    key = normalise_column_name(normalize_id(_normalize_text(session).removeprefix("ses-")))
    return re.sub(r"(?<=.)arm\d+$", "", key)  # REDCap appends the study's arm


@lru_cache(maxsize=4096)
def normalize_value(cell: str) -> str:
    """Normalize a cell, so that F equals Female, and 1 equals 1.0. A missing value becomes ""."""
    text = _normalize_text(cell)
    if is_missing(text):
        return ""
    if (value := parse_finite_float(text)) is not None:
        return "" if value == -9999 else f"{value:.17g}"
    text = text.removesuffix(".")
    return _SYNONYMS.get(text, text)


def parse_quantity(cell: str) -> float | None:
    """Parse a finite number. A capped one, such as BIDS's age 89+, is read as its cap."""
    return parse_finite_float(cell.removesuffix("+"))


def get_missing_codes(missing_values: MissingValues, column: str) -> set[str] | None:
    """Return the normalized codes declared for `column`, or None if there is no declaration."""
    if isinstance(missing_values, Mapping):
        by_column = {normalise_column_name(name): codes for name, codes in missing_values.items()}
        missing_values = by_column.get(normalise_column_name(column))
    return None if missing_values is None else set(map(normalize_value, missing_values))


def check_missing_codes(
    cells: Iterable[str], column: str, missing_values: MissingValues, path: str | Path
) -> None:
    """Raise a UserError if `cells` seem to contain a missing-value code that is not declared.

    An empty list, or an entry for `column`, states that all remaining values are real.
    """
    codes = get_missing_codes(missing_values, column)
    if codes is not None and (not codes or isinstance(missing_values, Mapping)):
        return
    spellings, counts = dict[str, str](), Counter[str]()
    for cell in cells:
        if key := normalize_value(cell):
            counts[spellings.setdefault(key, cell)] += 1
    if suspects := find_missing_codes(counts):
        summary = format_truncated_list(f"'{cell:.40}' ({counts[cell]})" for cell in suspects)
        quoted = ", ".join(f"{cell!r:.42}" for cell in suspects[:8])
        raise UserError(
            f"'{column}' contains {summary}, which may encode a missing value. If so, set "
            f"`missing_values: {{{column}: [{quoted}]}}`. If not, correct the table, or set "
            f"`missing_values: {{{column}: []}}`.",
            path,
        )


def find_missing_codes(counts: Mapping[str, int]) -> list[str]:
    """Detect the values of a column that are probably missing-value codes.

    These are text in a numeric column, words such as "unknown", and conventional numeric codes
    (such as -999 or 99) that are separated from the other numbers.

    Parameters
    ----------
    counts : mapping of str to int
        The number of occurrences of each distinct cell.

    Returns
    -------
    list of str
        The suspect keys of `counts`.
    """
    numbers = {cell: value for cell in counts if (value := parse_finite_float(cell)) is not None}
    words = [cell for cell in counts if parse_quantity(cell) is None]
    has_numeric_majority = 2 * sum(counts[cell] for cell in numbers) > sum(counts.values())
    is_numeric = len(numbers) > 1 and (has_numeric_majority or len(numbers) > len(words))
    suspects = [
        cell for cell in words if is_numeric or _MISSING_TEXT.fullmatch(_normalize_text(cell))
    ]
    codes = _find_numeric_codes({value: counts[cell] for cell, value in numbers.items()})
    if len(words) > 1 and not is_numeric:
        codes |= {value for value in numbers.values() if value < 0}
        rarest = min(counts, key=counts.__getitem__)
        if rarest == "None" and len(counts) > 2:  # Python's None, written as text
            suspects.append(rarest)
    return suspects + [cell for cell, value in numbers.items() if value in codes]


def _find_numeric_codes(counts: Mapping[float, int]) -> set[float]:
    negatives = {value for value in counts if value < 0}
    candidates = {value for value in counts if _CODE_DIGITS.fullmatch(f"{abs(value):.10g}")}
    if len(negatives) <= _MAX_NEGATIVE_CODES:
        candidates |= {value for value in negatives if value % 1 == 0}
    inner = sorted(counts)[_MAX_EXTREME_CODES:-_MAX_EXTREME_CODES]
    if len(inner) > _MIN_VALUES_AROUND_ZERO:
        margin = _EXTREME_RANGES * (inner[-1] - inner[0])
        extremes = {value for value in counts if not inner[0] - margin < value < inner[-1] + margin}
        candidates |= {value for value in extremes if value % 1 == 0}
    regular = counts.keys() - candidates
    if len(regular) < 2:
        return {value for value in candidates if abs(value) >= _MIN_UNAMBIGUOUS_CODE}

    low, high = min(regular), max(regular)
    inside = sorted(value for value in counts if low <= value <= high)
    largest_step = max(upper - lower for lower, upper in pairwise(inside))
    codes = set()
    # The range grows outward over each candidate that continues it.
    for value in sorted(candidates - set(inside), key=lambda value: abs(value - low)):
        distance = max(low - value, value - high)
        is_repeated = counts[value] > 1
        is_far = distance > max((high - low) / 2, largest_step)
        is_spike = is_repeated and distance >= 2 * largest_step
        is_negative_code = value < 0 <= inside[0] and (
            distance > largest_step or (is_repeated and len(negatives) == 1)
        )
        if is_far or is_spike or is_negative_code:
            codes.add(value)
        else:
            low, high = min(low, value), max(high, value)
    if codes & negatives and inside[0] >= 0:
        codes |= negatives
    is_zero_outlier = inside[0] == 0 and inside[1] > inside[-1] - inside[1]  # such as an IQ of 0
    return codes | ({0.0} if is_zero_outlier and len(inside) > _MIN_VALUES_AROUND_ZERO else set())


def _normalize_text(text: str) -> str:
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return " ".join(text.casefold().split())
