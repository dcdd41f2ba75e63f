"""models/study.json: what `predict` needs besides the models. It holds no restricted data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.covariates import (
    get_confound_name,
    list_confound_kinds,
    select_removed_covariates,
)
from boldlens.cohort.features import Blocks
from boldlens.cohort.records import Cohort
from boldlens.io.files import compute_checksum, compute_digest, write_json
from boldlens.settings import Settings
from boldlens.settings.trained import select_stored_settings
from boldlens.stats.performance import select_default_protocol
from boldlens.stats.score_reference import build_references
from boldlens.study import shift, trust
from boldlens.study.exclusions import select_used_runs
from boldlens.study.registry import Signatures
from boldlens.version import FORMAT_VERSION, __version__

MIN_GROUP_SIZE = 5  # no number in an export describes fewer subjects


@dataclass(frozen=True)
class StoredAtlas:
    """What is stored of one atlas."""

    atlas: Atlas
    timing: Mapping[str, Any]
    runs: pd.DataFrame
    covariates: pd.DataFrame
    connectome: np.ndarray  # of `ConnectomeAccumulator.compute_moments`


def write_study_description(
    directory: Path,
    manifest: Mapping[str, Any],
    atlases: Mapping[str, StoredAtlas],
    signatures: Signatures,
) -> None:
    """Write study.json, and the atlases and connectomes that it refers to, to models/."""
    (directory / "connectomes").mkdir(parents=True, exist_ok=True)
    (directory / "atlases").mkdir(exist_ok=True)
    for name, stored in atlases.items():
        stored.atlas.save(directory / "atlases" / f"{name}.npz")
        np.save(directory / "connectomes" / f"{name}.npy", stored.connectome)
    subjects = select_used_runs(atlases[signatures.atlas].runs)["subject"]
    mean_signature, limit = trust.fit_outlier_limit(signatures, pd.Index(subjects))
    np.save(directory / trust.MEAN_SIGNATURE_FILE, mean_signature)
    additions = {"outlier_limits": {signatures.atlas: limit}, "files": list_checksums(directory)}
    write_json(directory / "study.json", {**manifest, **additions})


def list_checksums(directory: Path) -> dict[str, str]:
    """Compute the checksums of the atlases and connectomes below the `directory` of models."""
    paths = sorted(directory.glob("*/*.np[yz]"))
    return {path.relative_to(directory).as_posix(): compute_checksum(path) for path in paths}


def build_study_manifest(
    settings: Settings,
    remark: str,
    cohort: Cohort,
    atlases: Mapping[str, StoredAtlas],
    checksums: Mapping[str, str],
    folds: pd.DataFrame,
    has_private_folds: bool,
    predictions: pd.DataFrame,
    features: Blocks,
) -> dict[str, Any]:
    """Build the contents of models/study.json.

    No subject ID is stored. The hash of a series can be tested only by someone who has that series.

    Parameters
    ----------
    checksums : mapping of "{experiment}/{atlas}/{model}/{file}" to the file's checksum
    folds : DataFrame of shape (subjects, seeds)
    has_private_folds : bool
        If true, the folds are omitted, since they would reveal relatives.
    """
    fingerprints = pd.concat(
        select_used_runs(atlas.runs)["fingerprint"] for atlas in atlases.values()
    )
    salt = compute_digest(sorted(fingerprints))
    files: dict[str, dict[str, dict[str, str]]] = {}
    for path, checksum in checksums.items():
        _, atlas, model, _ = path.split("/")
        files.setdefault(atlas, {}).setdefault(model, {})[path] = checksum

    feature_columns = {
        name: list(dict.fromkeys(map(get_confound_name, table)))
        for name, table in features.items()
        if "stack" in settings.models
    }

    def describe_atlas(inputs: StoredAtlas) -> dict[str, Any]:
        runs = select_used_runs(inputs.runs)
        nuisance = select_removed_covariates(inputs.covariates, settings.confounds)
        numeric_columns = [name for name in nuisance if "=" not in name]
        held_out_in = folds.loc[runs["subject"], [] if has_private_folds else folds.columns]
        hashes = [compute_digest(salt, fingerprint) for fingerprint in runs["fingerprint"]]
        pairs = zip(hashes, held_out_in.to_numpy().tolist(), strict=True)
        return {
            "timing": inputs.timing,
            "removed": list_confound_kinds(nuisance.loc[:, nuisance.nunique() > 1]),
            "ranges": {name: _round_range(nuisance[name]) for name in numeric_columns},
            "covariates": shift.compute_covariate_moments(inputs.covariates),
            "held_out_in": dict(sorted(pairs)),  # a series' fold in each of the `seeds`
        }

    return {
        "format_version": FORMAT_VERSION,
        "boldlens": __version__,
        "study": settings.study,
        "remark": remark,
        "outcome": cohort.outcome.as_json(),
        "seeds": folds.columns.tolist(),
        "salt": salt,
        "tasks": sorted(set(cohort.tasks.values())),
        "rare_columns": {
            "covariates": _list_rare_columns(stored.covariates for stored in atlases.values()),
            "removed": _list_rare_columns(
                select_removed_covariates(stored.covariates, settings.confounds)
                for stored in atlases.values()
            ),
            "features": _list_rare_columns(features.values()),
        },
        "confound_columns": settings.confounds.columns,
        "settings": select_stored_settings(settings) | {"features": feature_columns},
        "atlases": {name: describe_atlas(inputs) for name, inputs in atlases.items()},
        "models": files,
        "references": build_references(select_default_protocol(predictions), cohort.outcome),
        "predictions": shift.compute_prediction_moments(
            select_default_protocol(predictions), cohort.outcome
        ),
    }


def _list_rare_columns(tables: Iterable[pd.DataFrame]) -> list[str]:
    """List the columns in which only a few subjects have a value, or one other than the mode."""
    names = set()
    for table in tables:
        for name, values in table.items():
            counts = values.value_counts()
            if len(counts) and 0 < (counts.iloc[1:].sum() or counts.sum()) < MIN_GROUP_SIZE:
                names.add(str(name))
    return sorted(names)


def _round_range(values: pd.Series) -> list[float]:
    """Round the extremes outwards by up to a tenth of the range, so that they are no subject's."""
    low, high = values.min(), values.max()
    if not high > low:
        return [low, high]
    step = 2.0 ** np.floor(np.log2((high - low) / 10))
    return [np.floor(low / step) * step, np.ceil(high / step) * step]


def clip_to_training_range(
    covariates: pd.DataFrame, atlas_manifest: Mapping[str, Any]
) -> pd.DataFrame:
    """Clip a new cohort's covariates to the study's range, outside which no slope was estimated.

    `atlas_manifest` is one value of a manifest's "atlases".
    """
    clipped = {
        name: covariates[name].clip(low, high)
        for name, (low, high) in atlas_manifest.get("ranges", {}).items()
        if name in covariates
    }
    return covariates.assign(**clipped)
