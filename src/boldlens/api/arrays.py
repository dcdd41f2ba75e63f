"""Convert the arrays and arguments of the Python interface to the inputs of a study."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.atlases.build import build_atlas, build_atlas_without_geometry
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.atlases.orders import find_unnamed_columns
from boldlens.cohort.values import MissingValues, get_missing_codes, normalize_value
from boldlens.errors import UserError, format_truncated_list
from boldlens.io.progress import Execution
from boldlens.io.threads import count_cpus
from boldlens.models.custom import REGISTERED_CLASSES
from boldlens.series.align import find_column_permutation, resolve_reordering
from boldlens.series.axes import AxisLabels
from boldlens.series.recording import convert_array
from boldlens.series.store import CleanedSeries, Timing, collect_series
from boldlens.settings import Settings, load_settings, merge_settings
from boldlens.study.preparation import Scan, prepare_runs

UNNAMED_ATLAS = "regions"
DEFAULT_TASK = "rest"


@dataclass(frozen=True)
class CleanedCohort:
    runs: pd.DataFrame
    pairs: pd.DataFrame
    series: CleanedSeries
    signatures: np.ndarray
    signature_subjects: np.ndarray
    tasks: dict[str, str]  # by run name


@contextmanager
def convert_user_errors() -> Iterator[None]:
    """Re-raise a UserError as a ValueError, which Python callers expect."""
    try:
        yield
    except UserError as error:
        raise ValueError(str(error)) from None


def create_execution(n_jobs: int | None, shows_progress: bool = False) -> Execution:
    """Convert scikit-learn's `n_jobs`. None means all cores, as -1 does."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise UserError(f"`n_jobs` cannot be {n_jobs!r}. Pass a number of threads, or -1 for all.")
    count = int(n_jobs or -1)
    return Execution(count if count > 0 else max(count_cpus() + 1 + count, 1), shows_progress)


def build_array_settings(
    model: Any, overrides: Mapping[str, Any], input_kind: str | None = None
) -> Settings:
    """Build settings for arrays. `model` is a name, an estimator, a class, or a list of those.

    `input_kind` is the input of the estimators and classes among them.
    """
    values: dict[str, Any] = {"study": "python", "layout": "table", "label": "y"}
    names: list[str] = []
    for requested_model in model if isinstance(model, list | tuple) else [model]:
        if isinstance(requested_model, str):
            name = requested_model
        else:
            name, custom_settings = _register_custom_model(requested_model, names, input_kind)
            values = merge_settings(values, custom_settings)
        names.append(name)
    if input_kind and "custom_models" not in values:
        raise UserError("`input` applies only to an estimator or a module that `model` passes.")
    return load_settings(merge_settings(values | {"models": names}, overrides))


def _register_custom_model(
    model: Any, existing_names: list[str], input_kind: str | None
) -> tuple[str, dict[str, Any]]:
    model_class = model if isinstance(model, type) else type(model)
    is_estimator = hasattr(model_class, "get_params")
    if not is_estimator and model_class is not model:
        raise UserError("Pass a PyTorch module as its class, since each fold needs a new instance.")
    name = model_class.__name__.lower().strip("_")
    class_path = f"{model_class.__module__}.{model_class.__qualname__}"
    name = f"my_{name}"  # so that scikit-learn's Ridge does not shadow the built-in `ridge`
    name = f"{name}_{len(existing_names) + 1}" if name in existing_names else name
    REGISTERED_CLASSES[class_path] = model_class
    options = {} if model_class is model else model.get_params(deep=False)
    input_kind = (input_kind or ("tangent" if is_estimator else "windows")).replace(" ", "_")
    custom_model = {"class": class_path, "input": input_kind}
    return name, {"custom_models": {name: custom_model}, "model_settings": {name: options}}


def parse_subject_runs(series: Any) -> list[list[np.ndarray]]:
    """Return each subject's runs. A subject is an array of frames x regions, or a list of them."""
    if (
        isinstance(series, str | Mapping | pd.DataFrame)
        or not hasattr(series, "__len__")
        or not len(series)
    ):
        raise UserError(
            "`series` must be a list with an array of frames x regions for each subject."
        )
    subjects: list[list[np.ndarray]] = []
    for index, subject in enumerate(series):
        runs = [np.asarray(run, float) for run in _list_run_tables(subject)]
        region_shape = (subjects or [runs])[0][0].shape[1:]
        if any(run.ndim != 2 or run.shape[1:] != region_shape or not run.size for run in runs):
            raise UserError(
                f"series[{index}] has the shape {runs[-1].shape}. Pass each subject as frames x "
                "regions, with the same regions for all."
            )
        subjects.append(runs)
    return subjects


def _get_first_column_names(series: Any) -> list[str]:
    """Return the column names of the first run, or [] if it is not a data frame."""
    return _get_column_names(_list_run_tables(next(iter(series)))[0])


def align_table_columns(
    subjects: list[list[np.ndarray]],
    series: Any,
    atlas: Atlas,
    settings: Settings,
    allow_other_names: bool = False,
) -> list[list[np.ndarray]]:
    """Sort the columns of every run in atlas order, modifying `subjects` in place.

    Named columns are joined by name. Unnamed or numbered ones are in key order, unless a setting
    such as `glasser_order` selects another. If no name matches a region, the columns are used by
    position only with `allow_other_names`, or if the atlas has no names.
    """
    first_columns = _get_first_column_names(series)
    has_order_setting = settings.glasser_order or settings.schaefer_order
    for subject_index, (runs, subject) in enumerate(zip(subjects, series, strict=True)):
        location = Path(f"series[{subject_index}]")
        for run_index, table in enumerate(_list_run_tables(subject)):
            columns = _get_column_names(table)
            order = find_column_permutation(tuple(columns), atlas) if columns else None
            if order is not None:
                order = resolve_reordering(order, columns, atlas, settings, location)
            elif columns:
                if first_columns and columns != first_columns:
                    raise UserError(
                        f"{location} has other columns than series[0]. Use the same "
                        "column names for all subjects, or pass arrays."
                    )
                _check_unmatched_columns(columns, atlas, allow_other_names, location)
            if has_order_setting and (not columns or AxisLabels(tuple(columns)).is_ordinal):
                atlas_order = find_unnamed_columns(atlas, settings, location)
                order = atlas_order if order is None else order[atlas_order]
            if order is not None:
                run = runs[run_index]
                is_matrix = run.shape[0] == run.shape[1] and np.allclose(run, run.T, equal_nan=True)
                has_index = columns and list(table.index) == list(table.columns)
                runs[run_index] = run[order if is_matrix or has_index else slice(None)][:, order]
    return subjects


def _check_unmatched_columns(
    columns: list[str], atlas: Atlas, allow_other_names: bool, location: Path
) -> None:
    """Raise a UserError unless `columns`, which are no permutation of the regions, are aliases."""
    is_matched = AxisLabels(tuple(columns)).match_regions(atlas) >= 0
    has_names = AxisLabels(tuple(atlas.names)).numbers is None
    if columns == atlas.names.tolist():
        return
    if is_matched.any() or (has_names and not allow_other_names):
        unmatched = format_truncated_list(np.array(columns)[~is_matched].tolist() or columns, 3)
        raise UserError(
            f"the columns ({unmatched}) do not match the regions one-to-one "
            f"({format_truncated_list(atlas.names.tolist(), 3)}). Rename them, or pass arrays if "
            "they are in the order of the regions.",
            location,
        )


def _list_run_tables(subject: Any) -> list[Any]:
    has_runs = isinstance(subject, list | tuple) and len(subject) and np.ndim(subject[0]) == 2
    return list(subject) if has_runs else [subject]


def _get_column_names(table: Any) -> list[str]:
    return list(map(str, getattr(table, "columns", ())))


def broadcast_to_subjects(values: Any, subject_count: int, name: str) -> list[Any]:
    """Return one value per subject. A scalar or None is repeated. `name` is used in errors."""
    if values is None or np.ndim(values) == 0:
        return [values] * subject_count
    if np.shape(values) != (subject_count,):
        raise UserError(f"`{name}` has the shape {np.shape(values)}, for {subject_count} subjects.")
    return list(values)


def format_participant_cells(values: Sequence[Any]) -> list[str]:
    """Format values as the cells of a participants table. A missing value becomes ""."""
    return [
        "" if pd.isna(value) or not normalize_value(str(value)) else str(value) for value in values
    ]


def mask_missing_codes(table: pd.DataFrame, missing_values: MissingValues) -> pd.DataFrame:
    """Replace the codes that `missing_values` declares by NaN."""
    table = table.copy()
    for name in table:
        if codes := get_missing_codes(missing_values, name):
            table[name] = table[name].mask(table[name].map(str).map(normalize_value).isin(codes))
    return table


def build_confound_table(confounds: Any, subject_ids: pd.Index) -> pd.DataFrame:
    """Build a table with one row per subject, from a data frame, a mapping or an array."""
    subject_count = len(subject_ids)
    table = (
        pd.DataFrame(index=range(subject_count)) if confounds is None else pd.DataFrame(confounds)
    )
    if len(table) != subject_count:
        raise UserError(f"`confounds` has {len(table)} rows, for {subject_count} subjects.")
    names = [
        column.casefold() if isinstance(column, str) else f"confound_{column + 1}"
        for column in table
    ]
    return table.set_axis(names, axis=1).set_axis(subject_ids)


def format_confound_cells(table: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Format confounds as cells by name and subject. Motion is omitted: it is stored per run."""
    return {
        name: dict(zip(table.index, format_participant_cells(table[name]), strict=True))
        for name in table
        if name != "motion"
    }


def build_array_atlas(atlas: Any, series: Any, region_count: int, settings: Settings) -> Atlas:
    """Build the atlas from `atlas`: its name, a list of region names, or None for the columns."""
    default_names = [f"region {key}" for key in range(1, region_count + 1)]
    if isinstance(atlas, str):
        atlas_definition = get_atlas_definition(atlas, settings)
        if atlas_definition.has_geometry:
            resolved_atlas = build_atlas(atlas_definition)
        else:
            resolved_atlas = build_atlas_without_geometry(atlas, dict(enumerate(default_names, 1)))
    else:
        names = (_get_first_column_names(series) or default_names) if atlas is None else atlas
        resolved_atlas = build_atlas_without_geometry(
            UNNAMED_ATLAS, dict(enumerate(map(str, names), 1))
        )
    if len(resolved_atlas) != region_count:
        raise UserError(
            f"The series have {region_count} regions, and the atlas has {len(resolved_atlas)}."
        )
    return resolved_atlas


def clean_arrays(
    subjects: list[list[np.ndarray]],
    tr: Any,
    confounds: pd.DataFrame,
    settings: Settings,
    timing: Timing | None = None,
    find_duplicates: bool = False,
    filtered: bool = False,
    run_tasks: list[list[str]] | None = None,
    execution: Execution | None = None,
) -> CleanedCohort:
    """Screen and clean every run, as the workflow does.

    Parameters
    ----------
    subjects : list of list of ndarray of shape (frames, regions)
        The runs of each subject.
    tr : float, sequence of float or None
        Repetition time in seconds, for all subjects or for each. None for connectivity matrices.
    confounds : DataFrame
        One row per subject. Its index holds the IDs, and its optional column motion the mean
        framewise displacement in mm.
    timing : Timing, optional
        That of a trained model. By default it is derived from the runs.
    filtered : bool
        Whether the runs are already band-pass filtered.
    run_tasks : list of list of str, optional
        The task of each run. `tr` may then be a mapping by task.
    """
    subject_count = len(subjects)
    if settings.trained:  # these settings are inherited, but arrays are already denoised
        cleaning = settings.cleaning.model_copy(update={"strategy": None, "max_displacement": None})
        settings = settings.model_copy(update={"cleaning": cleaning})
    motions = broadcast_to_subjects(confounds.get("motion"), subject_count, "motion")
    run_tasks = run_tasks or [[""] * len(runs) for runs in subjects]
    trs = {
        task: broadcast_to_subjects(
            tr.get(task) if isinstance(tr, Mapping) else tr, subject_count, "tr"
        )
        for task in {*tasks for tasks in run_tasks}
    }
    scans, tasks = [], {}
    for index, (name, runs) in enumerate(zip(confounds.index, subjects, strict=True)):
        motion = None if pd.isna(motions[index]) else motions[index]
        for run_index, (run, task) in enumerate(zip(runs, run_tasks[index], strict=True)):
            run_name = f"{task or 'run'}-{run_tasks[index][: run_index + 1].count(task)}"
            tasks[run_name] = task or DEFAULT_TASK
            read = partial(convert_array, run, trs[task][index], motion, settings, name)
            scans.append(Scan(name, run_name, name, filtered, read))
    region_count = next(runs[0].shape[1] for runs in subjects if runs)
    execution = execution or create_execution(None)
    with prepare_runs(
        scans, region_count, settings, timing, find_duplicates, execution=execution
    ) as prepared:
        series = collect_series(prepared.cleaned, prepared.timing)
    return CleanedCohort(
        prepared.runs,
        prepared.pairs,
        series,
        prepared.signatures,
        prepared.signature_subjects,
        tasks,
    )


def require_usable_runs(runs: pd.DataFrame) -> None:
    """Raise a UserError if any subject has no usable run."""
    excluded = runs[~runs["subject"].isin(runs["subject"][runs["reason"] == ""])]
    if len(excluded):
        raise UserError(
            f"{excluded['subject'].iloc[0]} cannot be used: {excluded['reason'].iloc[0]}"
        )
