"""Read the subject attributes other than the label: groups, folds and confounds."""

import re
from collections import Counter
from dataclasses import dataclass, field

from boldlens.cohort.layouts.layout import Layout
from boldlens.cohort.participants import Observations, Participants
from boldlens.cohort.values import normalize_value
from boldlens.errors import ErrorCollector, UserError
from boldlens.io.sheets import parse_finite_float
from boldlens.settings import Settings

type Cells = dict[str, str]  # by observation

_STANDARD_COLUMNS = {
    "site": ("site", "site_id", "site_id_l"),
    "sex": ("sex", "gender"),
    "age": ("age_in_yrs", "age_at_scan", "age"),
    "motion": ("func_mean_fd", "mean_fd", "motion"),
    "head_size": ("fs_intracranial_vol", "intracranial_volume", "etiv", "icv", "tiv", "head_size"),
}
_FIXED_ATTRIBUTES = ("site", "sex", "head_size")
_NUMERIC_ATTRIBUTES = {"motion": "motion as a number, in mm", "head_size": "head size as a number"}
_FAMILY_COLUMNS = (
    *("family_id", "family", "fam_id", "familyid", "famid", "family_number"),
    *("rel_family_id", "ab_g_stc__design_id__fam"),  # ABCD's releases up to 5, and from 6
    *("pedigree", "pedigree_id", "sibship", "sibship_id", "household_id", "twin_pair_id"),
)
_FAMILY_NAME = re.compile(
    r"(?i)fam|sib|twin|pair|house|pedigree|(mother|father|parent).?id|(?<![a-z])(fid|kin)(?![a-z])"
)
_MEASURE_NAME = re.compile(r"(?i)income|hist|hx|size|score|count|age|env|conflict|educ|total|sum")
_MAX_MEAN_FAMILY_SIZE = 6


@dataclass
class SubjectAttributes:
    """The groups, folds and confounds. Each is empty if no table has its column."""

    grouped_by: str | None = None  # the column of `group`
    group: Cells = field(default_factory=dict)
    fold: Cells = field(default_factory=dict)
    site: Cells = field(default_factory=dict)
    sex: Cells = field(default_factory=dict)
    age: Cells = field(default_factory=dict)
    motion: Cells = field(default_factory=dict)
    head_size: Cells = field(default_factory=dict)
    custom: dict[str, Cells] = field(default_factory=dict)  # of `confounds.columns`
    label_attribute: str = ""  # the attribute that is the label, and therefore not a confound
    restricted: list[str] = field(default_factory=list)  # attributes from a restricted table

    @property
    def confounds(self) -> dict[str, Cells]:
        """The confounds by name. Motion comes from the runs, and is blanked if it is the label."""
        standard = {name: getattr(self, name) for name in ("site", "sex", "age", "head_size")}
        standard.pop(self.label_attribute, None)
        return standard | self.custom | ({"motion": {}} if self.label_attribute == "motion" else {})

    def list_requirements(self, settings: Settings) -> dict[str, Cells]:
        """Return the attributes that fold assignment requires, keyed by exclusion reason."""
        required = {}
        if self.grouped_by:
            reason = f"no value for '{self.grouped_by}', so relatives cannot be kept together"
            required[reason] = self.group
        if settings.fold_file:
            required["no fold in the fold file"] = self.fold
        elif settings.folds == "site":
            required["no site, which `folds: site` needs"] = self.site
        return required


def read_attributes(
    participants: Participants,
    observations: Observations,
    layout: Layout,
    settings: Settings,
    problems: ErrorCollector,
) -> SubjectAttributes:
    """Read the groups, folds and confounds of `observations`, and add any errors to `problems`."""
    attributes = SubjectAttributes()
    label = settings.label and participants.find_column(settings.label)
    with problems.collect():
        if column := _find_group_column(settings, layout, participants):
            attributes.grouped_by = column
            attributes.group = participants.read_column(
                column, "groups", observations, is_fixed=True
            )
    family_column = participants.find_column(*_FAMILY_COLUMNS) if layout.has_families else None
    restricted_path = family_column and participants.get_path(family_column)

    for name in _STANDARD_COLUMNS:
        with problems.collect():
            if not (column := _find_attribute_column(name, participants, settings)):
                continue
            is_label = participants.find_column(column) == label
            setting = f"columns.{name}"
            is_fixed = name in _FIXED_ATTRIBUTES
            cells = participants.read_column(
                column, setting, observations, is_fixed, is_confound=not is_label
            )
            synonyms = participants.list_synonyms(*_STANDARD_COLUMNS[name])
            for synonym in [] if getattr(settings.columns, name) or is_label else synonyms:
                # A stacked table may use another column name for the attribute.
                listed_subjects = participants.list_sessions(column)
                unlisted = {
                    observation: (subject, sessions)
                    for observation, (subject, sessions) in observations.items()
                    if subject not in listed_subjects and not cells[observation]
                }
                cells |= participants.read_column(
                    synonym, setting, unlisted, is_fixed, is_confound=True
                )
            _require_numbers(name, column, cells, participants)
            code_names = layout.value_names.get(participants.find_column(column) or "", {})
            cells = {
                key: code_names.get(normalize_value(cell), cell) for key, cell in cells.items()
            }
            setattr(attributes, name, cells)
            if is_label:
                attributes.label_attribute = name
            if participants.get_path(column) == restricted_path:
                attributes.restricted.append(name)

    for column in settings.confounds.columns:
        with problems.collect():
            reserved = label, participants.find_column(attributes.grouped_by or "")
            if (spelling := participants.find_column(column)) and spelling in reserved:
                raise UserError(
                    f"'{column}' is the column of `groups` or `label`, so it cannot be in "
                    "`confounds.columns`."
                )
            is_fixed = participants.is_constant(column)
            attributes.custom[column] = participants.read_column(
                column, "confounds.columns", observations, is_fixed, is_confound=True
            )
            if participants.get_path(column) == restricted_path:
                attributes.restricted.append(column)

    if settings.fold_file:
        with problems.collect():
            data_ids = {key for key, _ in observations.values()}
            folds = Participants([settings.fold_file], data_ids=data_ids)
            attributes.fold = folds.read_column("fold", "fold_file", observations, is_fixed=True)
    elif settings.folds == "site" and not attributes.site and not settings.trained and not problems:
        problems.add("`folds` is site, but no site column was found. Name it in `columns.site`.")
    return attributes


def is_label_fixed(participants: Participants, settings: Settings) -> bool:
    """Return whether the label is an attribute, such as sex, that applies to all sessions."""
    columns = (_find_attribute_column(name, participants, settings) for name in _FIXED_ATTRIBUTES)
    label = participants.find_column(settings.label)
    return any(column and participants.find_column(column) == label for column in columns)


def _find_attribute_column(name: str, participants: Participants, settings: Settings) -> str | None:
    column = getattr(settings.columns, name) or participants.find_column(*_STANDARD_COLUMNS[name])
    return column if column and column.lower() != "none" else None


def _require_numbers(name: str, column: str, cells: Cells, participants: Participants) -> None:
    non_numeric = [cell for cell in cells.values() if cell and parse_finite_float(cell) is None]
    if non_numeric and name in _NUMERIC_ATTRIBUTES:
        raise UserError(
            f"'{column}' contains '{non_numeric[0]}'. Provide {_NUMERIC_ATTRIBUTES[name]}.",
            participants.get_path(column, non_numeric[0]),
        )


def _find_group_column(
    settings: Settings, layout: Layout, participants: Participants
) -> str | None:
    if settings.groups != "auto":
        return None if settings.groups.lower() == "none" else settings.groups
    column = participants.find_column(*_FAMILY_COLUMNS)
    if column or settings.trained:
        return column
    if layout.has_families:
        raise UserError(
            "the table has no Family_ID column. HCP is a twin study, and relatives on both sides "
            "of a split inflate the scores. Either add HCP's restricted table, as in "
            "`participants: [unrestricted.csv, restricted.csv]`, or accept that leakage with "
            "`groups: none`.",
            participants.sheets[0].path,
        )
    if candidate := _find_family_like_column(participants):
        raise UserError(
            f"the column '{candidate}' seems to identify families, and relatives on both sides of "
            f"a split inflate the scores. If it does, set `groups: {candidate}`; if not, set "
            "`groups: none`.",
            participants.get_path(candidate),
        )
    return None


def _find_family_like_column(participants: Participants) -> str | None:
    """Find a column whose name suggests kinship, and whose values form many small groups."""
    for name in dict.fromkeys(name for sheet in participants.sheets for name in sheet.header):
        if not _FAMILY_NAME.search(name) or _MEASURE_NAME.search(name):
            continue
        values = [value for _, value in participants.list_values(name)]
        sizes = Counter(values).values()
        has_small_groups = len(values) <= _MAX_MEAN_FAMILY_SIZE * len(sizes)
        if len(sizes) > 3 and max(sizes) > 1 and has_small_groups:
            return name
    return None
