"""Files that name an atlas's regions: tables, lookup tables and plain lists."""

import re
from collections.abc import Sequence
from pathlib import Path

from boldlens.atlases.names import normalize_region_name
from boldlens.errors import UserError, format_truncated_list
from boldlens.io import limits
from boldlens.io.sheets import parse_finite_float, read_lines, read_sheet

_MAX_ROWS = 20 * limits.MAX_REGIONS  # a lookup table may list keys that the atlas does not use
_BACKGROUND = ("background", "unknown", "none", "clear_label", "medial_wall", "unlabeled", "")
_DELIMITER = r"[\s,;:|=]+"
_LEADING_KEY = re.compile(rf"(\d+)(?:\.0*|\))?{_DELIMITER}(.+)")
_TRAILING_KEY = re.compile(rf"(.*?){_DELIMITER}(\d+)")
_COLOR = re.compile(rf"({_DELIMITER}\d+){{3,4}}$")


def read_region_names(path: Path, keys: Sequence[int]) -> tuple[dict[int, str], dict[int, str]]:
    """Return the names and the networks of the regions with these `keys`, both indexed by key."""
    if path.suffix.lower() in (".txt", ".lut", ".label"):
        lines = [" ".join(line.split()) for line in read_lines(path, max_rows=_MAX_ROWS)]
        lines = [line for line in lines if line and not line.startswith("#")]
        return _parse_keyed_lines(lines, keys, path) or _parse_list(lines, keys, path), {}
    sheet = read_sheet(path, ["key", "index"], _MAX_ROWS)
    key_columns = [
        sheet.get_column(name) for name in ("key", "id", "index") if sheet.find_column(name)
    ]
    complete_columns = (
        cells for cells in key_columns if set(map(parse_finite_float, cells)) >= set(keys)
    )
    key_cells = next(complete_columns, None) or (
        key_columns[0] if key_columns else sheet.get_column("key")
    )
    if invalid := [
        cell
        for cell in key_cells
        if (parse_finite_float(cell) or 0) % 1 or parse_finite_float(cell) is None
    ]:
        raise UserError(f"key '{invalid[0]:.40}' is not an integer. Correct it.", path)
    listed_keys = [int(parse_finite_float(cell) or 0) for cell in key_cells]
    names = sheet.get_column(sheet.find_column("name", "label") or "name")
    networks = sheet.get_optional_column(sheet.find_column("network_label") or "network")
    return _join_names(listed_keys, names, path), dict(zip(listed_keys, networks, strict=True))


def _parse_keyed_lines(lines: list[str], keys: Sequence[int], path: Path) -> dict[int, str]:
    """Parse lines that state their key, before or after the name. Return {} if they do not."""
    if len(lines) % 2 == 0 and all(re.fullmatch(r"(\d+ ){4}\d+", line) for line in lines[1::2]):
        # Workbench's label list has a line with the name, then one with the key and color.
        return _join_names([int(line.split()[0]) for line in lines[1::2]], lines[::2], path)
    rows = lines[1:] if lines and not re.search(r"\d", lines[0]) else lines  # a header
    rows = [_COLOR.sub("", row) for row in rows]
    leading = [match for row in rows if (match := _LEADING_KEY.fullmatch(row))]
    has_leading = len(leading) == len(rows) and len({match[1] for match in leading}) > 1
    if len(rows) > len(leading) > len(rows) / 2:
        invalid_row = next(row for row in rows if not _LEADING_KEY.fullmatch(row))
        raise UserError(f"most lines start with a key, but not '{invalid_row:.40}'. Add it.", path)
    texts = [match[2] for match in leading] if has_leading else rows
    trailing = [match for text in texts if (match := _TRAILING_KEY.fullmatch(text))]
    stems = [match[1] for match in trailing]
    has_trailing = len(trailing) == len(rows) and {int(match[2]) for match in trailing} >= set(keys)

    if has_leading and ({int(match[1]) for match in leading} >= set(keys) or not has_trailing):
        listed_keys = [int(match[1]) for match in leading]
        has_code_suffix = (
            len(trailing) == len(rows) == len(set(stems))
        )  # as in "1 Precentral_L 2001"
    elif has_trailing:
        listed_keys = [int(match[2]) for match in trailing]
        has_code_suffix = len(set(stems)) == len(stems)  # else part of the name, as in "Visual 3"
    else:
        return {}
    names = stems if has_code_suffix else texts
    return _join_names(listed_keys, [re.sub(r'^[^"]*"(.*)"$', r"\1", name) for name in names], path)


def _parse_list(names: list[str], keys: Sequence[int], path: Path) -> dict[int, str]:
    """Assign one name per line: line i names key i, or else the i-th key in use."""
    if names and normalize_region_name(names[0]) in _BACKGROUND and len(names) != len(keys):
        names = names[1:]
    if len(names) == max(keys):
        listed_keys: Sequence[int] = range(1, len(names) + 1)
    elif len(names) == len(keys):
        listed_keys = keys
    else:
        listed_keys = []
    if not listed_keys or normalize_region_name(names[0]) == "background":
        name_count = sum(normalize_region_name(name) != "background" for name in names)
        raise UserError(
            f"the file has {name_count} names for {len(keys)} regions. List one name per line, or "
            "use a TSV file with the columns key and name.",
            path,
        )
    return dict(zip(listed_keys, names, strict=True))


def _join_names(keys: Sequence[int], names: Sequence[str], path: Path) -> dict[int, str]:
    by_key: dict[int, str] = {}
    pairs = zip(keys, names, strict=True)
    if repeated := [key for key, name in pairs if by_key.setdefault(key, name) != name]:
        raise UserError(
            f"the keys {format_truncated_list(repeated)} have several names. Keep one each.", path
        )
    return by_key
