"""The export of a study's primary model: a directory to publish, with nothing about one person."""

import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldlens.cohort.outcome import parse_outcome
from boldlens.errors import UserError
from boldlens.io.files import compute_checksum, write_json, write_text
from boldlens.models import get_model_spec
from boldlens.report.model_card import render_model_card
from boldlens.settings import CustomModel
from boldlens.settings.trained import CHECKSUM_FILE, MANIFEST, read_manifest
from boldlens.study.manifest import MIN_GROUP_SIZE, list_checksums
from boldlens.study.predicting import load_stored_models, verify_stored_files
from boldlens.training.fits import ALL_SUBJECTS
from boldlens.training.fitted_model import FittedModel

_MIN_SUBJECTS = 20
# The scikit-learn classes whose fitted state is only coefficients and moments.
_AGGREGATE_ESTIMATOR = re.compile(
    r"sklearn\.(linear_model|feature_selection|pipeline|discriminant_analysis|naive_bayes)\b.*"
    r"|sklearn\..*\.(LinearSV[CR]|StandardScaler|Normalizer)"
)
_PER_SUBJECT_ATTRIBUTES = ("cv_results_", "outliers_", "inlier_mask_", "dual_coef_")


def export_model(
    results_directory: Path,
    tables: Mapping[str, pd.DataFrame],
    provenance: Mapping[str, Any],
    custom_models: Mapping[str, CustomModel],
    output_directory: Path,
) -> str:
    """Write the primary model of a study, its model card and its checksum. Return the checksum.

    The checksum is the SHA-256 of models/study.json, which lists that of every other file that
    affects a prediction.

    Parameters
    ----------
    results_directory : Path
        It needs only models/.
    tables : mapping of the names in `EXPORT_TABLES` to DataFrame

    Raises
    ------
    UserError
        If the model holds data of one person or of a few.
    """
    manifest = read_manifest(results_directory)
    if "references" not in manifest:
        raise UserError("an earlier release stored it. Run the study again.", results_directory)
    verify_stored_files(results_directory, manifest)
    model = next(name for name in manifest["settings"]["models"] if name != "ensemble")
    files = {
        atlas: _select_final_fits(by_model[model])
        for atlas, by_model in manifest["models"].items()
        if model in by_model
    }
    outcome = parse_outcome(manifest["outcome"])
    fits = [
        *load_stored_models(results_directory, checksums, outcome, custom_models)
        for checksums in files.values()
    ]
    _require_aggregates(results_directory, manifest, fits, tables["demographics"])

    for name in {*checksums for checksums in (*files.values(), manifest["files"])}:
        (output_directory / "models" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(results_directory / "models" / name, output_directory / "models" / name)
    exported = _build_export_manifest(manifest, model, files)
    write_json(
        output_directory / MANIFEST,
        exported | {"files": list_checksums(output_directory / "models")},
    )
    checksum = compute_checksum(output_directory / MANIFEST)
    write_text(output_directory / CHECKSUM_FILE, f"{checksum}  {MANIFEST}\n")
    title = get_model_spec(model, custom_models).title
    card = render_model_card(exported, title, checksum, tables, provenance)
    write_text(output_directory / "MODEL_CARD.md", card)
    return checksum


def _select_final_fits(checksums: Mapping[str, str]) -> dict[str, str]:
    """Select the fit on all subjects. A network has none, and is the mean of its folds' fits."""
    suffix = f"/fold-{ALL_SUBJECTS}.safetensors"
    return {name: value for name, value in checksums.items() if name.endswith(suffix)} or dict(
        checksums
    )


def _build_export_manifest(
    manifest: Mapping[str, Any], model: str, files: Mapping[str, Mapping[str, str]]
) -> dict[str, Any]:
    """Copy only the named fields, so that a new field is private until it is listed here."""

    def select_model(by_atlas: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        return {atlas: {model: by_atlas[atlas][model]} for atlas in files}

    keys = (
        "format_version boldlens study remark outcome seeds tasks confound_columns outlier_limits"
    )
    settings = manifest["settings"]
    custom_models = {k: v for k, v in settings["custom_models"].items() if k == model}
    atlases = {}
    for name, stored in manifest["atlases"].items():
        moments = {
            column: values
            for column, values in stored["covariates"].items()
            if column not in manifest["rare_columns"]["covariates"]
        }
        atlases[name] = {key: stored[key] for key in ("timing", "removed", "ranges")}
        atlases[name] |= {"covariates": moments, "held_out_in": {}}
    return {key: manifest[key] for key in keys.split()} | {
        "is_export": True,
        "settings": settings
        | {"models": [model], "custom_models": custom_models}
        | ({} if model == "stack" else {"features": {}}),
        "atlases": atlases,
        "models": {atlas: {model: checksums} for atlas, checksums in files.items()},
        "references": select_model(manifest["references"]),
        "predictions": select_model(manifest["predictions"]),
    }


def _require_aggregates(
    results_directory: Path,
    manifest: Mapping[str, Any],
    fits: list[FittedModel],
    demographics: pd.DataFrame,
) -> None:
    """Raise a UserError if any stored number is that of fewer than `MIN_GROUP_SIZE` subjects."""
    counts = demographics.query("variable == 'subjects'")["subjects"]
    count = counts.max()
    causes = []
    if count < _MIN_SUBJECTS or counts.min() < MIN_GROUP_SIZE:
        causes.append(
            f"it needs {_MIN_SUBJECTS} subjects, with {MIN_GROUP_SIZE} in each class, for its "
            "weights to be an average over many"
        )
    for name in manifest["atlases"]:
        live_counts = np.load(results_directory / "models" / "connectomes" / f"{name}.npy")[0]
        if ((live_counts > 0) & (live_counts < MIN_GROUP_SIZE)).any():
            causes.append(
                f"some connections of {name} have a signal in under {MIN_GROUP_SIZE} runs, whose "
                "values it would reveal. Lower `quality.max_dead`, or use another atlas"
            )
    rare = manifest["rare_columns"]
    for column in rare["removed"] + rare["features"] * (fits[-1].fit.model == "stack"):
        causes.append(
            f"under {MIN_GROUP_SIZE} subjects have one value of '{column.partition('=')[0]}', and "
            "its coefficients would describe them. Merge the rare values, or drop the column"
        )
    for fit in fits:
        for estimator in _iter_estimators(getattr(fit.model, "estimator", None)):
            path = f"{type(estimator).__module__}.{type(estimator).__name__}"
            if not _AGGREGATE_ESTIMATOR.fullmatch(path) or any(
                hasattr(estimator, name) for name in _PER_SUBJECT_ATTRIBUTES
            ):
                causes.append(
                    f"its {type(estimator).__name__} may hold the features of single subjects. "
                    "List a linear or a built-in model first in `models`"
                )
    if causes:
        raise UserError(f"The model {fits[-1].fit.model} is not exported: {causes[0]}.")


def _iter_estimators(value: Any) -> Iterator[Any]:
    """Yield the estimators that `value` is or contains, such as the steps of a pipeline."""
    if isinstance(value, list | tuple):
        for element in value:
            yield from _iter_estimators(element)
    elif hasattr(value, "fit"):
        yield value
        yield from _iter_estimators(list(vars(value).values()))
