"""Load and validate settings, with one error message per invalid key."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import pydantic

from boldlens.errors import ErrorCollector, UserError, suggest_closest_name
from boldlens.io import PROJECT_ROOT
from boldlens.io.text import read_package_yaml
from boldlens.settings.schema import Settings
from boldlens.settings.trained import check_against_trained, read_manifest
from boldlens.settings.values import Section

_REQUIRED_KEY_HINTS = {
    "study": "a name for the results directory",
    "label": "the column of the participants table to predict",
}
_DATA_KEYS = ("data_dir", "participants", "fold_file")  # these require `layout`


def load_settings(overrides: Mapping[str, Any]) -> Settings:
    """Merge the user's settings into the defaults, and validate the result.

    In rising precedence, the sources are config.yaml, studies/demo.yaml (only without `layout`),
    the settings stored with the `trained` study, and `overrides`.

    Parameters
    ----------
    overrides : mapping
        Settings nested as in config.yaml.

    Returns
    -------
    Settings

    Raises
    ------
    UserError
        With one message per invalid key.
    """
    values = read_package_yaml(PROJECT_ROOT / "config.yaml")
    keys_without_layout = []
    if overrides.get("layout") is None:
        values = merge_settings(values, read_package_yaml(PROJECT_ROOT / "studies" / "demo.yaml"))
        overrides = {key: value for key, value in overrides.items() if key != "layout"}
        keys_without_layout = [key for key in _DATA_KEYS if overrides.get(key)]
    values = merge_settings(values, overrides)
    if isinstance(values["statistics"], dict):  # a setting of release 0.2.0 that has no effect
        values["statistics"].pop("bootstrap", None)
    inherited: dict[str, Any] = {}
    if trained_directory := values["trained"]:
        inherited = read_manifest(Path(str(trained_directory)).expanduser())["settings"]
        stored_models = inherited.pop("custom_models", {})
        # Only scikit-learn's classes are inherited. Other code runs only if the user names it.
        values["custom_models"] = {
            name: model
            for name, model in stored_models.items()
            if model["class"].startswith("sklearn.") and ":" not in model["class"]
        }
        explicit = {
            key: value for key, value in overrides.items() if value not in ("auto", ["auto"])
        }
        values = merge_settings(merge_settings(values, inherited), explicit)
        if not values["label"]:  # optional for a new cohort
            values["label"] = ""
    problems = ErrorCollector()
    with problems.collect():
        settings = validate_section(Settings, values)
    if keys_without_layout:
        problems.add(
            f"`{keys_without_layout[0]}` is set, but `layout` is not. Set `layout` to "
            "hcp, fmriprep, xcpd, halfpipe, abide or table."
        )
    problems.raise_any()
    if settings.adaptation != "none" and not settings.trained:
        raise UserError("`adaptation` applies only to a prediction. Remove it, or set `trained`.")
    if settings.simulated and settings.data_dir:
        raise UserError("`layout: simulated` generates the data. Remove `data_dir`.")
    if settings.results_dir is None and Path(settings.study).name in ("", ".."):
        raise UserError(
            f"`study` cannot be {settings.study!r}: it must be a name for the results directory."
        )
    if settings.trained:
        if not settings.fitted:  # `models: ensemble` means the ensemble of the trained models
            listed = [name for name in settings.models if name != "auto"]
            first = ["stack"] if listed[:1] == ["stack"] else []
            models = dict.fromkeys([*first, *inherited["models"], *listed])
            settings = settings.model_copy(update={"models": list(models)})
        check_against_trained(settings, inherited | {"custom_models": stored_models})
    return settings


def validate_section[S: Section](
    section: type[S], values: Mapping[str, Any], prefix: str = ""
) -> S:
    """Build a `section` from `values`. Raise a `UserError` with one message per invalid key."""
    try:
        return section.model_validate(values)
    except pydantic.ValidationError as validation_error:
        # A union gives one error per branch; the last is the most specific.
        messages = dict(
            _describe_error(section, error, prefix) for error in validation_error.errors()
        )
    problems = ErrorCollector()
    for message in messages.values():
        problems.add(message)
    problems.raise_any()
    raise AssertionError("validation failed without an error")


def merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge settings as Snakemake does: mappings recursively, and other values replaced."""
    result = dict(base)
    for key, value in overrides.items():
        if isinstance(result.get(key), Mapping) and isinstance(value, Mapping | None):
            value = merge_settings(result[key], value or {})
        result[key] = value
    return result


def _describe_error(section: type[Section], error: Any, prefix: str) -> tuple[str, str]:
    """Return the dotted key of a pydantic error, and a message for the user."""
    parts = [str(part) for part in error["loc"] if re.fullmatch(r"[^\[\]]+", str(part))]
    key = prefix + ".".join(part for part in parts if not part.startswith("constrained-"))
    if error["type"] in ("extra_forbidden", "invalid_key"):
        suggestion = suggest_closest_name(parts[-1], _list_valid_keys(section, parts[:-1]))
        return key, f"`{key}` is not a setting. {suggestion}"
    if key in _REQUIRED_KEY_HINTS and error["input"] is None:
        return key, f"`{key}` is not set. Set it to {_REQUIRED_KEY_HINTS[key]}."
    if error["type"] == "missing":
        return key, f"`{key}` is not set. Add it."
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return key, f"`{key}` cannot be {error['input']!r}: {cause}."


def _list_valid_keys(section: type[Section], path: list[str]) -> list[str]:
    """List the keys of the section at `path`, and those of its subsections."""
    for part in path:
        if part in section.model_fields:
            section = _find_section_type(section.model_fields[part].annotation) or section
    keys = list(section.model_fields)
    for key, field in section.model_fields.items():
        if subsection := _find_section_type(field.annotation):
            keys += [f"{key}.{name}" for name in subsection.model_fields]
    return keys


def _find_section_type(annotation: Any) -> type[Section] | None:
    for candidate in (annotation, *get_args(annotation)):
        if isinstance(candidate, type) and issubclass(candidate, Section):
            return candidate
    return None
