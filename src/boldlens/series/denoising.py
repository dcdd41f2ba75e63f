"""nilearn's denoising strategies, applied to a table of confounds in fMRIPrep's format."""

import json
import shutil
import tempfile
import uuid
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
lazy from nilearn.interfaces.fmriprep import load_confounds_strategy

from boldlens.errors import UnusableRunError
from boldlens.io.text import read_sidecar

NON_STEADY_STATE_PREFIX = "non_steady_state_outlier"
MOTION_OUTLIER_PREFIX = "motion_outlier"


def is_outlier_column(name: str) -> bool:
    """Return whether the fMRIPrep confound column `name` marks single frames to censor."""
    return name.startswith((MOTION_OUTLIER_PREFIX, NON_STEADY_STATE_PREFIX))


def apply_strategy(
    strategy: str, header: Sequence[str], values: np.ndarray, path: Path, sidecar: str
) -> tuple[np.ndarray, np.ndarray]:
    """Select regressors and frames with nilearn's `load_confounds_strategy`.

    Parameters
    ----------
    strategy : str
        A nilearn strategy, optionally with global signal regression, such as "scrubbing+gsr".
    values : ndarray of shape (frames, columns)
        The confounds table at `path`, whose columns are named by `header`.
    sidecar : str
        The path of the table's JSON file.

    Returns
    -------
    regressors : ndarray of shape (frames, regressors)
    is_retained : ndarray of shape (frames,)
    """
    name, _, gsr_suffix = strategy.partition("+")
    options = {"global_signal": "basic"} if gsr_suffix else {}
    # nilearn finds the table by a BOLD file's name, so it gets a copy under the names it expects.
    # It also replaces "tsv" anywhere in the path, which a name from mkdtemp might contain.
    temporary_directory = Path(tempfile.gettempdir(), f"boldlens-{uuid.uuid4().hex}")
    temporary_directory.mkdir(mode=0o700)
    try:
        table_path = temporary_directory / "sub-1_desc-confounds_timeseries.tsv"
        np.savetxt(table_path, values, "%.17g", "\t", header="\t".join(header), comments="")
        table_path.with_suffix(".json").write_text(
            json.dumps(read_sidecar(sidecar)), encoding="utf-8"
        )
        with warnings.catch_warnings(action="ignore"):
            bold_path = str(temporary_directory / "sub-1_desc-preproc_bold.nii.gz")
            regressors, sample_mask = load_confounds_strategy(bold_path, name, **options)
    except (ValueError, KeyError, TypeError) as error:
        cause = " ".join(str(error).split()).partition(" You may")[0][:200]
        raise UnusableRunError(
            f"nilearn's strategy {strategy} cannot be applied to this table ({cause}). Use "
            "fMRIPrep's complete table and its JSON file, or list columns in `cleaning.confounds`.",
            path,
        ) from None
    finally:
        shutil.rmtree(temporary_directory)
    if sample_mask is not None and not len(sample_mask):
        raise UnusableRunError(
            f"no frame remains: {strategy} censors all {len(values)} for their displacement or "
            "DVARS.",
            path,
        )
    if incomplete_columns := regressors.columns[~np.isfinite(regressors).all()].tolist():
        raise UnusableRunError(
            f"'{incomplete_columns[0]}' has n/a, and {strategy} requires it. Preprocess this run "
            "again.",
            path,
        )
    retained_frames = np.arange(len(values)) if sample_mask is None else sample_mask
    return regressors.to_numpy(float), np.isin(np.arange(len(values)), retained_frames)
