"""Parse and compare the names of templates and meshes.

A space is written as in BIDS: a template, with its cohort if it has any, as `MNIInfant+2`.
"""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePath

MNI = "MNI"  # any of the adult MNI152 templates
TALAIRACH = "Talairach"
UNNAMED_TEMPLATE = "an unnamed template's"
_NATIVE_SPACES = {
    "t1w",
    "t2w",
    "anat",
    "func",
    "boldref",
    "run",
    "sbref",
    "native",
    "fsnative",
    "orig",
}
_NATIVE_SPACES |= {"individual", "scanner", "acpc"}
_LEFT_MARKER = re.compile(r"(?<![A-Za-z0-9])(L|lh|left|Left)(?![A-Za-z0-9])")
_RIGHT_MARKERS = {"L": "R", "lh": "rh", "left": "right", "Left": "Right"}


def parse_space(text: str) -> dict[str, str]:
    """Split text such as `MNIInfant:cohort-2:res-1` or `MNIInfant+2` into BIDS entities."""
    name, *details = re.split(r"[:_](?=[a-z]+-)", text.removeprefix("space-"))
    template, _, cohort = name.partition("+")
    entities = {"space": template, "cohort": cohort}
    for detail in details:
        key, _, value = detail.partition("-")
        entities[key] = value
    return {key: value for key, value in entities.items() if value}


def format_space(entities: dict[str, str]) -> str:
    """Join the entities `space` and `cohort`. Empty if there is no `space`."""
    space, cohort = entities.get("space", ""), entities.get("cohort", "")
    return f"{space}+{cohort.lstrip('0') or '0'}" if space and cohort else space


def normalize_space(text: str) -> str:
    """Normalize a space to its template and cohort, dropping other entities."""
    return format_space(parse_space(text))


def find_space_in_name(path: str | PurePath) -> str:
    """Return the space in a file's name, or "" if it has none."""
    name = PurePath(path).name
    if match := re.search(r"(?:^|_)(?:space|tpl)-([A-Za-z0-9+]+)", name):
        cohort = re.search(r"_cohort-[A-Za-z0-9]+", name)
        return normalize_space(match[1] + (cohort[0] if cohort else ""))
    return "native" if re.match(r"sub-.*_desc-preproc_bold\.", name) else ""  # as by fMRIPrep


def is_mni(space: str) -> bool:
    """Return whether `space` is an adult MNI152 template. These differ by at most a few mm."""
    pattern = r"(mni|icbm)(?!.*(305|infant|pediatric|colin|\+)).*"
    return re.fullmatch(pattern, space.casefold()) is not None


def is_native(space: str) -> bool:
    """Return whether `space` is specific to one subject, so that no atlas can share it."""
    return space.casefold() in _NATIVE_SPACES


def is_compatible_space(first: str, second: str) -> bool:
    """Return whether an atlas in one space applies to data in the other."""
    return first.casefold() == second.casefold() or (is_mni(first) and is_mni(second))


def describe_template_mismatch(
    atlas_title: str, atlas_spaces: Collection[str], data_spaces: Iterable[str]
) -> str:
    """Return a note if an atlas is applied to volumes in another MNI152 template, else ""."""
    matching_spaces = {space.casefold() for space in (*atlas_spaces, MNI)}
    other_spaces = sorted(
        {
            space
            for space in data_spaces
            if is_mni(space) and space.casefold() not in matching_spaces
        }
    )
    if not (other_spaces and atlas_spaces):
        return ""
    template = next(iter(atlas_spaces))
    template = "an unspecified MNI152 template" if template == MNI else template
    return (
        f"{atlas_title} is defined in {template}, and was applied to data in "
        f"{' and '.join(other_spaces)} without registration; region borders can be off "
        "by about 2 mm."
    )


def get_right_hemisphere_path(left: str | PurePath) -> str:
    """Derive the right hemisphere's path from `left`, or "" if its name has no side."""
    path = PurePath(left)
    sides = list(_LEFT_MARKER.finditer(path.name))
    if not sides:
        return ""
    side = next((side for side in sides if path.name[: side.start()].endswith("hemi-")), sides[-1])
    name = path.name[: side.start()] + _RIGHT_MARKERS[side[0]] + path.name[side.end() :]
    return str(path.with_name(name))
