"""The manifest of a trained study, and the settings that a prediction inherits from it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from boldlens.errors import ErrorCollector, UserError, format_truncated_list
from boldlens.io.files import check_format_version, compute_checksum, read_json
from boldlens.settings.schema import Settings
from boldlens.settings.sections import CustomModel

MANIFEST = "models/study.json"
CHECKSUM_FILE = "checksum.sha256"  # of an export's manifest
FORMAT_1_INPUT_KINDS = {"filter_prototypes": "lagged"}  # where they differ from the registry
# A prediction cannot override these: differently preprocessed data would give wrong probabilities.
_FIXED_FIELDS = {
    "cleaning": {"detrend", "harmonics", "band"},
    "windows": True,
    "per_run": True,
    "confounds": {"remove", "harmonise"},
}
_OVERRIDABLE_FIELDS = {"atlases": True, "models": True, "quality": True, "cleaning": True}


def read_manifest(results: Path) -> dict[str, Any]:
    """Read models/study.json of a results directory, migrated to the current format."""
    if not (results / MANIFEST).is_file() and (results / "tables" / "outcomes.tsv").is_file():
        raise UserError("this study has several outcomes. Name one, as outcomes/<label>.", results)
    if not (results / MANIFEST).is_file():
        raise UserError(
            f"{MANIFEST} is missing. Set `trained` to the results directory of a finished study.",
            results,
        )
    manifest = read_json(results / MANIFEST)
    check_format_version(manifest, results)
    checksum_path = results / CHECKSUM_FILE
    expected = checksum_path.read_bytes() if checksum_path.is_file() else None
    if expected and compute_checksum(results / MANIFEST).encode() not in expected:
        raise UserError(f"{MANIFEST} does not have the checksum in {CHECKSUM_FILE}.", results)
    return _migrate_format_1(manifest) if manifest["format_version"] == 1 else manifest


def locate_private_file(results: Path, name: str) -> Path:
    """Locate a study's file `name` below work/. A listed outcome's is in the work/ of its list."""
    results = results.resolve()
    list_directory = results.parent.parent / "work" / "outcomes" / results.name
    if results.parent.name == "outcomes" and list_directory.is_dir():
        return list_directory / name.removeprefix("work/")
    return results / name


def _migrate_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had only binary outcomes, and its windows never spanned a censored frame."""
    manifest["settings"]["confounds"]["harmonise"] = False
    manifest["settings"]["cleaning"].setdefault("strategy", None)
    for atlas in manifest["atlases"].values():
        atlas["timing"] |= {"frames": 0, "spans_gaps": False}
    models = {name: atlas.pop("models") for name, atlas in manifest["atlases"].items()}
    if manifest["settings"]["confounds"]["remove"]:
        manifest["faulty"] = ["filter_prototypes"]  # its confound removal added the confounds
    outcome = {"name": "", "classes": manifest["classes"]}
    return manifest | {
        "outcome": outcome,
        "models": models,
        "predictions": {},
        "input_kinds": FORMAT_1_INPUT_KINDS,
    }


def select_stored_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that are stored with the models, for a prediction to inherit."""
    fields = _FIXED_FIELDS | _OVERRIDABLE_FIELDS
    values = settings.model_dump(mode="json", include=fields)  # type: ignore[arg-type]
    removed = {name.casefold() for name in settings.confounds.remove}
    values["confounds"]["columns"] = [
        name
        for name in settings.confounds.columns
        if settings.confounds.removes_all or name.casefold() in removed
    ]
    models = [name for name in settings.models if name != "confounds"]
    values["custom_models"] = {
        name: model.model_dump() for name, model in settings.custom_models.items() if name in models
    }
    return values | {"models": models, "training": {"precision": settings.training.precision}}


def check_against_trained(settings: Settings, stored: Mapping[str, Any]) -> None:
    """Raise a `UserError` if `settings` contradict the `stored` settings of the trained study."""
    problems = ErrorCollector()
    results = settings.trained or ""
    for key, requested in (("atlases", settings.atlases), ("models", settings.brain_models)):
        if untrained := [name for name in requested if name not in stored[key]]:
            problems.add(
                f"`{key}` includes {format_truncated_list(untrained)}, but the study was trained "
                "with "
                f"{format_truncated_list(stored[key])}. Remove `{key}`, or train a study with "
                "that value.",
                results,
            )
    for name, model in stored["custom_models"].items():
        stored_input = CustomModel(**model).input_kind
        if (
            name in settings.custom_models
            and settings.custom_models[name].input_kind != stored_input
        ):
            problems.add(f"{name} was trained with `input: {stored_input}`. Set that.", results)
        if name in settings.fitted and name not in settings.custom_models:
            problems.add(
                f"the model {name} is custom code, which is run only if you name it. Add "
                f"`custom_models: {{{name}: {{class: {model['class']}, input: "
                f"{model['input'] or 'null'}}}}}`, or remove it from `models`.",
                results,
            )
    fixed_values = settings.model_dump(mode="json", include=_FIXED_FIELDS)  # type: ignore[arg-type]
    for key, actual in fixed_values.items():
        expected = stored[key]
        if isinstance(actual, dict):
            expected = {name: expected[name] for name in actual}
        if actual != expected:
            problems.add(
                f"the study was trained with `{key}: {expected}`. Remove `{key}`.", results
            )
    problems.raise_any()


def read_stored_timing(atlas: str, settings: Settings) -> dict[str, Any] | None:
    """Return the timing and windows of the `trained` models, or None without `trained`."""
    return read_manifest(settings.trained)["atlases"][atlas]["timing"] if settings.trained else None


def read_stored_confounds(atlas: str, settings: Settings) -> list[str]:
    """List the confounds that the `trained` models remove. Empty without `trained`."""
    return read_manifest(settings.trained)["atlases"][atlas]["removed"] if settings.trained else []


def exclude_defective_models(settings: Settings) -> tuple[Settings, list[str]]:
    """Exclude the stored models with a known defect. Return the new settings, and a note on each.

    Raise a `UserError` if the user requested such a model explicitly, or no other model remains.
    """
    manifest = read_manifest(settings.trained) if settings.trained else {}
    defective = [name for name in manifest.get("faulty", ()) if name in settings.fitted]
    notes = [
        f"{name} is not applied: release 0.1.0 removed its confounds wrongly, which put them into "
        "its predictions. Run its study again, to retrain it."
        for name in defective
    ]
    if defective and (
        settings.fitted == defective or settings.models != manifest["settings"]["models"]
    ):
        raise UserError(notes[0], settings.trained or "")
    models = [name for name in settings.models if name not in defective]
    return settings.model_copy(update={"models": models}), notes
