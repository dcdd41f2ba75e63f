"""Infer the outcome from the label column, and encode the column's values as labels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from boldlens.cohort.outcome import Outcome, create_outcome
from boldlens.cohort.values import check_missing_codes, normalize_value, parse_quantity
from boldlens.errors import UserError, format_truncated_list
from boldlens.io.sheets import parse_finite_float
from boldlens.settings import Settings

_MAX_CLASS_CODES = 10  # a numeric column with more distinct values is continuous
_MAX_CLASSES = 30
_CONTROL_NAME = re.compile(
    r"(.*[ _-])?(healthy|normal|typical(ly)?|neurotypical|unaffected|unimpaired|placebo|sham"
    r"|controls?|témoins?|contrôles?|kontrollen?)([ _-].*)?"
    r"|negative|false|ctrl?|ctl|con|hcs?|hv|nc|tc|cn|cu|tdc?|typ|nt|(no|non|not)[ _-].+"
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

Labels = Mapping[str, float]  # by normalized value; subjects with other values are excluded


@dataclass(frozen=True)
class LabelColumn:
    """The cells of the label column, for the subjects with data."""

    name: str
    cells: list[str]
    code_names: Mapping[str, str]  # declared by the layout, such as "autism" for ABIDE's "1"
    path: Path

    @property
    def display_names(self) -> dict[str, str]:
        """For each normalized value, its entry in `code_names` or its most frequent spelling."""
        counts = Counter(self.cells)
        names: dict[str, str] = {}
        for cell in sorted(counts, key=lambda cell: (-counts[cell], cell)):
            key = normalize_value(cell)
            names.setdefault(key, self.code_names.get(key, cell))
        return names

    def create_error(self, problem: str, fix: str) -> UserError:
        """Create an error that lists the column's values between `problem` and `fix`."""
        names = self.display_names
        counts = Counter(names[normalize_value(cell)] for cell in self.cells)
        values = format_truncated_list(
            f"{name} ({counts[name]})" for name in dict.fromkeys(names.values())
        )
        summary = f"among the subjects with data, '{self.name}' contains {values or 'no values'}"
        return UserError(f"{problem} {summary}. {fix}", self.path)


def read_outcome(column: LabelColumn, settings: Settings) -> tuple[Outcome, Labels]:
    """Infer the outcome from `settings` and the cells, and return it with each value's label."""
    _check_label_codes(column, settings)
    if _is_continuous(column, settings):
        labels = _parse_scores(column)
        if len(labels) < 3:
            raise column.create_error("a score needs three or more values, but", "Check `label`.")
        return create_outcome(column.name), labels
    class_names = _map_values_to_classes(column, settings)
    classes = list(dict.fromkeys(class_names.values()))
    if len(classes) < 2:
        fix = "Check `label`, `classes` and `select`."
        raise column.create_error("two classes are needed, but", fix)
    if len(classes) > _MAX_CLASSES:
        fix = "Check `label`, or select classes in `classes`. To predict a score, omit `positive`."
        raise column.create_error("there are too many classes:", fix)
    classes = _move_control_first(classes) if settings.classes else sort_classes(classes)
    if settings.positive is not None:
        if len(classes) > 2:
            raise column.create_error(
                "`positive` is set, but there are more than two classes:",
                "Omit `positive`, or select two with `classes: [a, b]`.",
            )
        positive = _resolve_positive_class(class_names, column, settings.positive)
        classes.sort(key=lambda name: name == positive)
    labels = {key: classes.index(name) for key, name in class_names.items()}
    return create_outcome(column.name, tuple(classes)), labels


def sort_classes(names: Iterable[str]) -> list[str]:
    """Sort classes by number and name. Of two, the last is positive, so a control comes first."""
    return _move_control_first(
        sorted(names, key=lambda name: (parse_finite_float(name) or 0, name.casefold()))
    )


def encode_new_labels(outcome: Outcome, column: LabelColumn, settings: Settings) -> Labels:
    """Encode a new cohort's values for the `outcome` of a trained study. A class may be absent."""
    _check_label_codes(column, settings)
    if not outcome.classes:
        return _parse_scores(column)
    class_names = _map_values_to_classes(column, settings, strict=False)
    trained_labels = {normalize_value(name): label for label, name in enumerate(outcome.classes)}
    name_matches = {
        key: trained_labels[normalize_value(name)]
        for key, name in class_names.items()
        if normalize_value(name) in trained_labels
    }
    if settings.positive is None or len(outcome.classes) > 2:
        if class_names and not name_matches:
            raise column.create_error(
                f"the trained classes are {format_truncated_list(outcome.classes)}, but",
                "Map the values to those names in `classes`, or set `positive`.",
            )
        return name_matches
    class_count = len(set(class_names.values()))
    if class_count > 2:
        fix = "Select two with `classes: [a, b]`."
        raise column.create_error("there are more than two classes:", fix)
    if class_count == 2:
        _resolve_positive_class(class_names, column, settings.positive)  # raises if it is invalid
    positive_keys = _find_matching_keys(class_names, settings.positive)
    labels = {key: int(key in positive_keys) for key in class_names}
    if any(labels[key] != label for key, label in name_matches.items()):
        negative, positive = outcome.classes
        raise UserError(
            f"the trained positive class is '{positive}' and the negative class is '{negative}', "
            f"but `positive` is '{settings.positive}'. Set `positive` to match.",
            settings.trained or "",
        )
    return labels


def _move_control_first(classes: list[str]) -> list[str]:
    if len(classes) != 2:
        return classes
    return sorted(classes, key=lambda name: not _CONTROL_NAME.fullmatch(normalize_value(name)))


def _check_label_codes(column: LabelColumn, settings: Settings) -> None:
    if not settings.classes:  # otherwise the user has listed the valid values
        check_missing_codes(column.cells, column.name, settings.missing_values, column.path)


def _is_continuous(column: LabelColumn, settings: Settings) -> bool:
    has_class_settings = settings.positive is not None or bool(settings.classes)
    if settings.outcome == "continuous" and has_class_settings:
        raise UserError("`outcome` is continuous, so omit `positive` and `classes`.")
    if settings.outcome != "auto" or has_class_settings:
        return settings.outcome == "continuous"
    values = list(column.display_names.values())
    numeric_count = sum(parse_quantity(value) is not None for value in values)
    if 2 <= numeric_count == len(values) <= _MAX_CLASS_CODES:
        raise column.create_error(
            "these numbers could be classes or a score:",
            "Set `outcome` to classes or continuous, or name the `positive` class.",
        )
    return numeric_count > _MAX_CLASS_CODES


def _parse_scores(column: LabelColumn) -> dict[str, float]:
    cells = sorted(set(column.cells))
    if non_numeric := [cell for cell in cells if parse_quantity(cell) is None]:
        raise UserError(
            f"'{column.name}' is a score, but contains {format_truncated_list(non_numeric, 3)}. "
            "Make these values numeric, or list them in `missing_values`.",
            column.path,
        )
    comma_cells = [cell for cell in cells if "," in cell]
    if comma_cells and all(map(_THOUSANDS.fullmatch, comma_cells)):
        raise UserError(
            f"'{column.name}' contains {comma_cells[0]}, whose comma could mark thousands or "
            "decimals. Save the table with a decimal point and without thousands separators.",
            column.path,
        )
    return {normalize_value(cell): parse_quantity(cell) or 0.0 for cell in cells}


def _map_values_to_classes(
    column: LabelColumn, settings: Settings, strict: bool = True
) -> dict[str, str]:
    """Map each selected normalized value to a class name. Values with one name form one class.

    If `strict`, every value in `settings.classes` must occur in the column.
    """
    names = column.display_names
    if not settings.classes:
        return names
    new_names = settings.classes if isinstance(settings.classes, dict) else {}
    class_names: dict[str, str] = {}
    for value in settings.classes:
        keys = _find_matching_keys(names, value)
        if strict and not keys:
            raise column.create_error(f"`classes` names '{value}', but", "Use one of those.")
        class_names |= {key: new_names.get(value, names[key]) for key in keys}
    return class_names


def _find_matching_keys(names: Mapping[str, str], value: str) -> list[str]:
    """List the entries of `names` whose key or name equals `value` after normalization."""
    return [
        key for key, name in names.items() if normalize_value(value) in (key, normalize_value(name))
    ]


def _resolve_positive_class(class_names: Mapping[str, str], column: LabelColumn, value: str) -> str:
    matches = {class_names[key] for key in _find_matching_keys(class_names, value)}
    if not matches:
        raise column.create_error(f"`positive` names '{value}', but", "Use one of those.")
    if len(matches) > 1:
        raise UserError(
            f"`positive` is '{value}', which is a value of one class and the name of the other. "
            "In `classes`, use names that differ from the values.",
            column.path,
        )
    return matches.pop()
