"""Cross-validation of a complete study in one call."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from boldlens.api import arrays
from boldlens.api.array_study import ArrayStudy
from boldlens.api.results import CrossValidationResult, OutcomeListResult
from boldlens.api.splitters import is_splitter
from boldlens.api.subjects import convert_scalar_mapping
from boldlens.errors import UserError, suggest_closest_name
from boldlens.settings import Settings

# By the name in scikit-learn, nilearn or a settings file.
_SYNONYMS = {
    **{"X": "series", "estimator": "model", "models": "model", "kind": "input", "t_r": "tr"},
    **{"random_state": "seed", "n_splits": "cv", "n_repeats": "seeds", "label": "y"},
}
_WORKFLOW_ONLY_SETTINGS = {
    *("adaptation", "coverage", "download", "label", "listed_outcomes", "models"),
    "architectures",
    "atlases",
    "columns",
    "data_dir",
    "explainers",
    "fold_file",
    "layout",
    "participants",
    "protocol",
    "reported_outcomes",
    "results_dir",
    "runs",
    "select",
    "selection",
    "sessions",
    "tasks",
    "trained",
}


def cross_validate(
    series: Any,
    y: Any,
    tr: float | Sequence[float] | None = None,
    groups: Any = None,
    confounds: Any = None,
    model: Any = "ridge",
    atlas: str | Sequence[str] | None = None,
    remove: Sequence[str] | str = (),
    harmonise: bool = False,
    categorical: Sequence[str] | None = None,
    features: Any = None,
    holdout: Any = None,
    cv: Any = None,
    input: str | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> CrossValidationResult | OutcomeListResult:
    """Cross-validate models on region time series, with the workflow's folds and statistics.

    The series are screened and cleaned, duplicate subjects are grouped, and each model is
    cross-validated, then tested against chance and against the confounds.

    The pandas index of `series`, or else of `y`, names the subjects. Every other pandas argument
    is matched to it by index. Lists and arrays are matched by position.

    Parameters
    ----------
    series : sequence of length n_subjects, or mapping
        For each subject, an array or DataFrame of shape (frames, regions), a list of such runs,
        or a connectivity matrix of shape (regions, regions). A frame that is NaN in every region
        is censored. The columns of DataFrames are matched by name. For several tasks or atlases,
        map each task, or each pair of a task and an atlas's name, to such a sequence, with None
        for a subject who lacks it.
    y : array-like of shape (n_subjects,), or DataFrame or mapping of several outcomes
        Class labels or continuous values. Subjects with a missing value are excluded. Of two
        classes, the last in sort order that is not a control group is positive, unless the
        setting `positive` is passed. Three to ten distinct numbers require the setting `outcome`.
    tr : float or array-like of shape (n_subjects,), optional
        The repetition time in seconds, or a mapping of tasks to it. Required for time series.
    groups : array-like of shape (n_subjects,), optional
        Subjects with the same value, such as a family ID, are assigned to the same fold.
    confounds : DataFrame or mapping, optional
        One row per subject. Results are checked against every column. The columns site, sex, age
        and motion (in mm) are treated as in the workflow.
    model : str, scikit-learn estimator, subclass of torch.nn.Module, or list, default="ridge"
        The models to fit. The first is the primary model.
    atlas : str or sequence of str, optional
        An atlas name, if the columns are its regions in key order; or the region names.
    remove : sequence of str or "all", default=()
        The confounds to regress out within each fold.
    harmonise : bool, default=False
        Whether to harmonise the sites within each fold.
    categorical : sequence of str, optional
        The numeric confounds that are categorical. By default, those are the integer columns
        with few distinct values.
    features : DataFrame, or mapping of str to DataFrame, optional
        Blocks of other predictors, each with one row per subject. They are sources of the model
        "stack", and baselines of the added value.
    holdout : array-like of bool, of shape (n_subjects,), optional
        The subjects to keep from every step. `result.holdout` scores the models on them.
    cv : int, splitter or iterable of splits, optional
        A synonym of the setting `folds`. A scikit-learn splitter must test each subject once per
        repeat. The default is five stratified folds, which keep `groups` together.
    input : str, optional
        The input of an estimator in `model`: "tangent" (the default), "log_covariance",
        "correlation" or "partial_correlation". Of a module: "windows", "runs" or "matrix".
    n_jobs : int, optional
        The number of threads. The default is all cores. It does not affect the result.
    progress : bool, default=True
        Whether a step that takes over two seconds shows a progress bar on stderr.
    **settings
        Settings of cleaning, models and statistics, such as ``folds=10``.

    Returns
    -------
    CrossValidationResult, or OutcomeListResult for several outcomes
        The study's tables. They identify subjects by name, or by position in `series`.

    Raises
    ------
    ValueError
        If an input or a setting is invalid. The message states how to fix it.

    Examples
    --------
    >>> import numpy as np
    >>> import boldlens
    >>> rng = np.random.default_rng(0)
    >>> series = rng.standard_normal((80, 150, 20))
    >>> series[40:, :, :4] += 0.5 * rng.standard_normal((40, 150, 1))
    >>> y = np.repeat(["control", "patient"], 40)
    >>> result = boldlens.cross_validate(series, y, tr=2.0, seeds=1)
    >>> bool(result.performance.query("metric == 'auroc'")["value"].min() > 0.9)
    True
    >>> sorted(result.regions.nsmallest(4, "rank")["key"])
    [1, 2, 3, 4]
    """
    with arrays.convert_user_errors():
        _check_arguments(settings)
        if cv is not None and "folds" in settings:
            raise UserError("`cv` and `folds` are synonyms. Pass only one.")
        folds = settings.pop("folds", cv)
        splitter = None
        if is_splitter(folds):
            splitter = folds if hasattr(folds, "split") else list(folds)
        elif folds is not None:
            settings["folds"] = folds
        settings["confounds"] = {
            "remove": remove,
            "harmonise": harmonise,
            "categorical": categorical,
        }
        y = convert_scalar_mapping(y)
        is_list = isinstance(y, Mapping) or (isinstance(y, pd.DataFrame) and y.shape[1] > 1)
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) and not is_list else y
        name = y.name if isinstance(y, pd.Series) and isinstance(y.name, str) else "y"
        labels = {str(key): values for key, values in y.items()} if is_list else {name: y}
        settings["label"] = list(labels) if is_list else name
        data = {"groups": groups, "confounds": confounds, "features": features}
        study = ArrayStudy(
            series,
            labels,
            data | {"tr": tr, "holdout": holdout},
            atlas,
            splitter,
            arrays.build_array_settings(model, settings, input),
            arrays.create_execution(n_jobs, progress),
        )
        analyses = study.create_analyses()
        if is_list:
            return OutcomeListResult(analyses, study)
        return CrossValidationResult(analyses[name], study)


def _check_arguments(settings: Mapping[str, Any]) -> None:
    arguments = list(inspect.signature(cross_validate).parameters)[:-1]
    valid_settings = set(Settings.model_fields) - _WORKFLOW_ONLY_SETTINGS
    for name in sorted(settings.keys() - valid_settings):
        nearest = _SYNONYMS.get(name)
        if name in _WORKFLOW_ONLY_SETTINGS and not nearest:
            raise UserError(
                f"`{name}` is a workflow-only setting. Do not pass it to `cross_validate`."
            )
        hint = suggest_closest_name(name, [*arguments, *sorted(valid_settings)])
        raise UserError(
            f"`{name}` is not an argument of `cross_validate`, nor a setting. "
            + (f"Did you mean '{nearest}'?" if nearest else hint)
        )
