"""Numbers that a spreadsheet saved with thousands separators, such as 1,234.5 or 1.234,5."""

import re
from collections.abc import Iterable

_SEPARATORS = {".": "[, '\u202f\u2019]", ",": "[. '\u202f\u2019]"}  # by the decimal mark
_NUMBER_PATTERNS = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}({separators}\d{{3}})+|\d+)(\{mark}\d+)?")
    for mark, separators in _SEPARATORS.items()
}


def find_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Find the decimal marks with which all these cells are numbers. 1,234 allows both."""
    marks = set(_NUMBER_PATTERNS)
    for cell in cells:
        marks = {mark for mark in marks if _NUMBER_PATTERNS[mark].fullmatch(cell)}
        if not marks:
            break
    return marks


def remove_thousands_separators(cell: str, decimal_mark: str) -> str:
    """Remove the thousands separators that accompany `decimal_mark`."""
    return re.sub(_SEPARATORS[decimal_mark], "", cell)
