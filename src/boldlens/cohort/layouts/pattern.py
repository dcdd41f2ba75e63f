"""Find files by a pattern such as {subject}/timeseries_{atlas}.csv."""

import glob
import re
from pathlib import Path

from boldlens.cohort.layouts.layout import describe_directory
from boldlens.errors import UserError, suggest_closest_name

_FIELDS = ("subject", "session", "task", "run", "atlas")
_PLACEHOLDER = re.compile(r"(\{[^{}]*\}|\*+)")
_DATA_EXTENSION = r"\.(?:[ct]sv|txt|1d|xlsx?|np[yz]|mat|netcc|(?:\w+\.)?[ng]ii)(?:\.gz)?"

type Match = tuple[str, dict[str, str]]  # a relative path, and the values of its fields


def find_matches(data_directory: Path, pattern: str) -> list[Match]:
    """List the files below `data_directory` that match `pattern`.

    A field or a * matches within a path component. A field that occurs twice has one value, and
    one beside a * is as short as possible.
    """
    pattern = pattern.replace("\\", "/").removeprefix("./")
    lazy_regex = _translate_to_regex(pattern)
    greedy_regex = lazy_regex.replace("[^/]+?", "[^/]+")
    matches = []
    for path in _list_files(data_directory, _translate_to_glob(pattern)):
        if not (match := re.fullmatch(lazy_regex, path)):
            continue
        greedy_match = re.fullmatch(greedy_regex, path)
        if greedy_match and "*" not in pattern and greedy_match.groupdict() != match.groupdict():
            raise UserError(
                f"`pattern` matches this name in two ways: as {match.groupdict()} and as "
                f"{greedy_match.groupdict()}. Add more of the literal name to `pattern`.",
                data_directory / path,
            )
        matches.append((path, match.groupdict()))
    if not matches:
        raise UserError(
            f"no run was found by the pattern {pattern}. {describe_directory(data_directory)} "
            "Check `pattern`, which is relative to `data_dir`.",
            data_directory,
        )
    return matches


def find_near_matches(data_directory: Path, pattern: str) -> list[Match]:
    """List the data files that belong to a subject, whether or not they match `pattern`.

    These lie anywhere in a subject's directory. If only the file name contains the subject, they
    match `pattern` except for case, extension, or additional text.
    """
    parts = pattern.replace("\\", "/").removeprefix("./").split("/")
    depth = next(index for index, part in enumerate(parts, 1) if "{subject}" in part)
    if depth < len(parts):
        directory = "/".join(parts[:depth])
        regex = _translate_to_regex(directory) + "/.*"
        wildcard = f"{_translate_to_glob(directory)}/**"
    else:
        stem = re.sub(f"(?i){_DATA_EXTENSION}$", "", parts[-1])
        marker = "\0"  # marks where additional text is allowed
        name = stem.replace("_", f"{marker}_") + (marker if stem.endswith("}") else "*")
        regex = _translate_to_regex("/".join([*parts[:-1], name]))
        regex = regex.replace(marker, "(?:[_ ][^/]*)??")
        wildcard = _translate_to_glob("/".join([*parts[:-1], "*"]))
    paths = _list_files(data_directory, wildcard)
    matches = (re.fullmatch(regex + _DATA_EXTENSION, path, re.IGNORECASE) for path in paths)
    return [(match[0], match.groupdict()) for match in matches if match]


def fill_pattern(pattern: str, fields: dict[str, str]) -> str:
    """Substitute the `fields` of a match of `pattern` into `displacement_pattern`."""
    for placeholder in _PLACEHOLDER.findall(pattern):
        if not fields.get(placeholder.strip("{}")):
            raise UserError(
                f"`displacement_pattern` has {placeholder}, which is not a field of `pattern`."
            )
    return _PLACEHOLDER.sub(lambda match: fields[match[0].strip("{}")], pattern)


def _translate_to_regex(pattern: str) -> str:
    regex = ""
    fields: set[str] = set()
    for index, part in enumerate(_PLACEHOLDER.split(pattern)):
        field = part.strip("{}")
        if index % 2 == 0:
            regex += re.escape(part)
        elif part.startswith("*"):
            regex += "[^/]*"
        elif field in _FIELDS:
            regex += f"(?P={field})" if field in fields else f"(?P<{field}>[^/]+?)"
            fields.add(field)
        else:
            raise UserError(
                f"`pattern` has no field {part}. {suggest_closest_name(field, _FIELDS)}"
            )
    if "subject" not in fields:
        raise UserError(f"`pattern` must contain {{subject}}, but is '{pattern}'.")
    return regex


def _translate_to_glob(pattern: str) -> str:
    return re.sub(r"\*+", "*", "*".join(map(glob.escape, _PLACEHOLDER.split(pattern)[::2])))


def _list_files(data_directory: Path, wildcard: str) -> list[str]:
    is_recursive = wildcard.endswith("/**")
    # Unlike Path.glob, this skips hidden files.
    paths = sorted(glob.glob(wildcard, root_dir=data_directory, recursive=is_recursive))  # noqa: PTH207
    return [
        path
        for path in paths
        if Path(path).stem != "participants" and not (data_directory / path).is_dir()
    ]
