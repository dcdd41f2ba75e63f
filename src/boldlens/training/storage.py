"""Serialisation of fitted models. One safetensors file contains all models of a job."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from boldlens.cohort.outcome import parse_outcome
from boldlens.io.files import check_format_version, write_atomically
from boldlens.models import get_model_spec
from boldlens.settings import CustomModel
from boldlens.training import format_1
from boldlens.training.adjustment import Adjustment
from boldlens.training.calibration import Calibration
from boldlens.training.fits import Fit
from boldlens.training.fitted_model import FittedModel, create_model
from boldlens.version import FORMAT_VERSION, __version__

Arrays = dict[str, np.ndarray]
CustomModels = Mapping[str, CustomModel] | None
# By run, seed and fold: uncalibrated scores, in the order of `CrossValidation.subjects`. A training
# subject's are from leaving out its group. A subject without data has NaN.
FitScores = dict[tuple[str, int, int], np.ndarray]


def save_arrays(path: str | Path, arrays: Mapping[str, np.ndarray], contents: Any) -> None:
    """Atomically write named `arrays` and JSON-serialisable `contents` to a safetensors file."""
    header = {"format_version": FORMAT_VERSION, "boldlens": __version__, "contents": contents}
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(contiguous, {"about": json.dumps(header)}))


def load_arrays(path: str | Path) -> tuple[Arrays, Any]:
    """Return the arrays and contents that `save_arrays` wrote."""
    with safe_open(path, "np") as file:
        header = json.loads(file.metadata()["about"])
        check_format_version(header, path)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return arrays, header["contents"]


def save_scores(path: str | Path, scores: FitScores) -> None:
    arrays = {str(index): values for index, values in enumerate(scores.values())}
    save_arrays(path, arrays, list(scores))


def load_scores(path: str | Path) -> FitScores:
    arrays, keys = load_arrays(path)
    return {tuple(key): arrays[str(index)] for index, key in enumerate(keys)}


def save_fitted_models(path: str | Path, models: Sequence[FittedModel]) -> None:
    """Write `models` to one file."""
    arrays, contents = pack_models(models)
    save_arrays(path, arrays, contents)


def load_fitted_models(path: str | Path, custom_models: CustomModels = None) -> list[FittedModel]:
    """Load a file of any released format. No user code runs except that of `custom_models`."""
    arrays, contents = load_arrays(path)
    return unpack_models(arrays, contents, custom_models)


def split_by_fold(path: str | Path, fold_paths: Mapping[int, Path]) -> None:
    """Copy each fold's models from `path` to `fold_paths[fold]`, without instantiating them."""
    arrays, contents = load_arrays(path)
    model_folds = [Fit.from_json(metadata["fit"]).fold for metadata in contents]
    for fold, fold_path in fold_paths.items():
        indices = [index for index, model_fold in enumerate(model_folds) if model_fold == fold]
        renumbered: Arrays = {}
        for new_index, index in enumerate(indices):
            renumbered |= _add_prefix(_select_prefix(arrays, str(index)), str(new_index))
        save_arrays(fold_path, renumbered, [contents[index] for index in indices])


def pack_models(models: Sequence[FittedModel]) -> tuple[Arrays, list[dict[str, Any]]]:
    """Return the arrays of `models`, prefixed by model index, and each model's JSON metadata."""
    arrays: Arrays = {}
    contents = []
    for index, fitted_model in enumerate(models):
        model_arrays = fitted_model.model.export_state()
        adjustment_metadata = None
        if fitted_model.adjustment:
            adjustment_arrays, adjustment_metadata = fitted_model.adjustment.to_stored()
            model_arrays = model_arrays | _add_prefix(adjustment_arrays, "adjustment")
        arrays |= _add_prefix(model_arrays, str(index))
        contents.append(
            {
                "fit": fitted_model.fit.as_json(),
                "outcome": fitted_model.outcome.as_json(),
                "regions": fitted_model.region_count,
                "settings": fitted_model.model.settings.model_dump(mode="json", fallback=repr),
                "calibration": asdict(fitted_model.calibration),
                "adjustment": adjustment_metadata,
                "losses": fitted_model.losses,
                "hardware": fitted_model.hardware,
            }
        )
    return arrays, contents


def unpack_models(
    arrays: Arrays, contents: list[dict[str, Any]], custom_models: CustomModels = None
) -> list[FittedModel]:
    """Invert `pack_models`."""
    return [
        _unpack_model(_select_prefix(arrays, str(index)), metadata, custom_models)
        for index, metadata in enumerate(contents)
    ]


def _unpack_model(
    arrays: Arrays, metadata: dict[str, Any], custom_models: CustomModels
) -> FittedModel:
    if "outcome" not in metadata:
        arrays, metadata = format_1.migrate_model(arrays, metadata)
    fit = Fit.from_json(metadata["fit"])
    spec = get_model_spec(fit.model, custom_models)
    spec = replace(spec, input_kind=metadata.get("input_kind") or spec.input_kind)
    outcome = parse_outcome(metadata["outcome"])
    values = metadata["settings"]
    if spec.convolves_matrix:  # formats 1 and 2 had no activation before the head
        values = {"activates_features": False} | values
    settings = spec.load_class().Settings(**values)
    model = create_model(spec, metadata["regions"], settings, outcome, 0)
    state = {name: array for name, array in arrays.items() if not name.startswith("adjustment.")}
    model.restore_state(state)
    if "averages_runs" in metadata:
        model.averages_runs = metadata["averages_runs"]
    adjustment = None
    if metadata["adjustment"]:
        adjustment_arrays = _select_prefix(arrays, "adjustment")
        adjustment = Adjustment.from_stored(adjustment_arrays, metadata["adjustment"])
    return FittedModel(
        fit,
        spec,
        outcome,
        model,
        metadata["regions"],
        Calibration(**metadata["calibration"]),
        adjustment,
        metadata["losses"],
        metadata["hardware"],
    )


def _add_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def _select_prefix(arrays: Arrays, prefix: str) -> Arrays:
    """Return the arrays named `<prefix>.<name>`, keyed by name."""
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
