"""scikit-learn estimators that predict from region time series with any boldlens model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from boldlens.api import arrays
from boldlens.api.subjects import create_position_ids
from boldlens.cohort.outcome import Outcome, create_outcome
from boldlens.errors import UserError, suggest_closest_name
from boldlens.models import get_model_spec, is_searched
from boldlens.series.screen import choose_window
from boldlens.settings import Settings, merge_settings
from boldlens.study import exclusions, fitting
from boldlens.study.inputs import resolve_auto_models
from boldlens.study.model_checks import check_models
from boldlens.training.connectivity_dataset import build_model_input
from boldlens.training.fits import ALL_SUBJECTS, Fit
from boldlens.training.scoring import predict_subjects
from boldlens.training.splits import CrossValidation

# An estimator must predict every subject, so these quality thresholds are disabled.
_DEFAULT_SETTINGS = {"quality": {"max_dead": None, "min_length": None}, "seeds": 1}
_NESTED_PARAMETERS = ("model_settings", "settings")


class _Estimator(BaseEstimator):
    def __init__(
        self,
        model: Any = "ridge",
        tr: float | None = None,
        model_settings: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int = 2025,
        input: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.tr = tr
        self.model_settings = model_settings
        self.settings = settings
        self.random_state = random_state
        self.input = input
        self.n_jobs = n_jobs

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters. With `deep`, each model setting is one too."""
        params = super().get_params(deep)
        for section in _NESTED_PARAMETERS if deep else ():
            if isinstance(values := params[section], Mapping):
                params |= {f"{section}__{name}": value for name, value in values.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including single settings, as ``model_settings__penalty``."""
        valid_names = list(self.get_params(deep=False))
        nested = {}
        for name in list(params):
            section, separator, _ = name.partition("__")
            if section not in valid_names:
                raise ValueError(
                    f"'{section}' is not a parameter of {type(self).__name__}. "
                    f"{suggest_closest_name(section, valid_names)}"
                )
            if separator and section in _NESTED_PARAMETERS:
                nested[name] = params.pop(name)
        super().set_params(**params)
        for name, value in nested.items():
            section, _, key = name.partition("__")
            for part in reversed(key.split("__") if section == "settings" else [key]):
                value = {part: value}
            setattr(self, section, merge_settings(getattr(self, section) or {}, value))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags

    def _fit_model(self, series: Any, labels: np.ndarray, groups: Any, outcome: Outcome) -> Self:
        with arrays.convert_user_errors():
            subject_runs = arrays.parse_subject_runs(series)
            subject_count = len(subject_runs)
            settings = self._build_settings(outcome)
            region_count = subject_runs[0][0].shape[1]
            atlas = arrays.build_array_atlas(None, series, region_count, settings)
            subject_runs = arrays.align_table_columns(subject_runs, series, atlas, settings)
            empty_confounds = arrays.build_confound_table(None, create_position_ids(subject_count))
            execution = arrays.create_execution(self.n_jobs)
            arrays.broadcast_to_subjects(labels, subject_count, "y")  # validates the shape
            cleaned = arrays.clean_arrays(
                subject_runs, self.tr, empty_confounds, settings, execution=execution
            )
            arrays.require_usable_runs(cleaned.runs)
            timing = choose_window(
                cleaned.series.timing, exclusions.select_used_runs(cleaned.runs), settings.windows
            )
            check_models({atlas: timing}, outcome, settings)

            subject_ids = empty_confounds.index
            group_keys = subject_ids
            if groups is not None:
                group_keys = arrays.broadcast_to_subjects(groups, subject_count, "groups")
            folds = pd.DataFrame({"subject": subject_ids, "label": labels, "seed": settings.seed})
            folds = folds.assign(group=pd.factorize(np.array(group_keys))[0], fold=1)
            spec = get_model_spec(settings.fitted[0], settings.custom_models)
            data = build_model_input(
                spec, replace(cleaned.series, timing=timing), execution.thread_count
            )
            cv = CrossValidation(outcome, folds, settings)
            fitter = fitting.create_fitter(
                spec, data, cv, fitting.select_model_device(spec, settings)
            )
            fits = [Fit(atlas.name, spec.name, ALL_SUBJECTS, settings.seed)]
            if is_searched(spec.name, settings):
                searches = fitting.run_searches(fitter, fits)
                fits = fitting.apply_best_hyperparameters(fits, searches, searched_same_fits=True)
            (self.trained_,) = fitting.run_fits(fitter, fits, "whole").models
        self.timing_ = timing
        self.atlas_ = atlas
        self.n_features_in_ = region_count
        return self

    def _build_settings(self, outcome: Outcome) -> Settings:
        defaults = _DEFAULT_SETTINGS | {"seed": self.random_state or 0}
        values = merge_settings(defaults, self.settings or {})
        name = arrays.build_array_settings(self.model, values).models[0]
        values = merge_settings(values, {"model_settings": {name: dict(self.model_settings or {})}})
        settings = arrays.build_array_settings(self.model, values, self.input)
        return resolve_auto_models(settings, outcome)

    def _predict_values(self, series: Any) -> np.ndarray:
        """Return probabilities or continuous predictions, as subjects x `outcome.columns`."""
        check_is_fitted(self)
        spec, outcome = self.trained_.spec, self.trained_.outcome
        with arrays.convert_user_errors():
            subject_runs = arrays.parse_subject_runs(series)
            settings = self._build_settings(outcome)
            region_count = subject_runs[0][0].shape[1]
            if region_count != self.n_features_in_:
                raise UserError(
                    f"`X` has {region_count} regions, but the model was fitted on "
                    f"{self.n_features_in_}."
                )
            subject_runs = arrays.align_table_columns(subject_runs, series, self.atlas_, settings)
            subject_ids = create_position_ids(len(subject_runs))
            empty_confounds = arrays.build_confound_table(None, subject_ids)
            execution = arrays.create_execution(self.n_jobs)
            cleaned = arrays.clean_arrays(
                subject_runs, self.tr, empty_confounds, settings, self.timing_, execution=execution
            )
            runs = cleaned.runs
            if spec.input_kind == "windows":
                short_runs = exclusions.find_runs_shorter_than_window(runs, self.timing_)
                runs = exclusions.mark_dropped_runs(runs, short_runs)
            arrays.require_usable_runs(runs)

            subjects = pd.DataFrame({"subject": subject_ids, "label": 0, "group": 0})
            data = build_model_input(spec, cleaned.series, execution.thread_count)
            device = fitting.select_model_device(spec, settings)
            predictions = predict_subjects(self.trained_, data, subjects, empty_confounds, device)
        return predictions.set_index("subject").loc[subject_ids, outcome.columns].to_numpy()


class Classifier(ClassifierMixin, _Estimator):
    """A scikit-learn classifier of region time series, for two or more classes.

    The series are cleaned as in the workflow. Unlike `cross_validate`, the estimator does not
    detect duplicate subjects or check confounds.

    Parameters
    ----------
    model : str, scikit-learn estimator, or subclass of torch.nn.Module, default="ridge"
    tr : float, optional
        The repetition time in seconds. Required for time series.
    model_settings : mapping, optional
        The settings of `model`, such as ``{"penalty": 1.0}``. A grid names one as
        ``model_settings__penalty``.
    settings : mapping, optional
        Other study settings, such as ``{"cleaning": {"band": None}}``.
    random_state : int, default=2025
        The seed of all random draws.
    input : str, optional
        The input of an estimator or a module in `model`, as in `cross_validate`.
    n_jobs : int, optional
        The number of threads. The default is all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    n_features_in_ : int
        The number of regions.

    Examples
    --------
    >>> import numpy as np
    >>> import boldlens
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((60, 150, 20))
    >>> X[1::2, :, :4] += rng.standard_normal((30, 150, 1))
    >>> y = np.tile(["control", "patient"], 30)
    >>> classifier = boldlens.Classifier("ridge", tr=2.0).fit(X[2:], y[2:])
    >>> classifier.predict(X[:2]).tolist()
    ['control', 'patient']
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the model on all subjects.

        Parameters
        ----------
        X : sequence of length n_subjects, or ndarray of shape (n_subjects, frames, regions)
            For each subject, an array of shape (frames, regions), a list of such runs, or a
            connectivity matrix.
        y : array-like of shape (n_subjects,)
            Class labels.
        groups : array-like of shape (n_subjects,), optional
            Subjects with the same value stay together in internal validation splits.

        Returns
        -------
        self
        """
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"`y` contains {len(classes)} class; expected at least 2.")
        self._fit_model(X, labels, groups, create_outcome("y", tuple(map(str, classes))))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict calibrated class probabilities.

        Parameters
        ----------
        X : sequence of length n_subjects
            As in `fit`, with the same regions.

        Returns
        -------
        ndarray of shape (n_subjects, n_classes)
            The columns are in the order of `classes_`.
        """
        values = self._predict_values(X)
        return np.hstack([1 - values, values]) if values.shape[1] == 1 else values

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the logits of the calibrated probabilities.

        Parameters
        ----------
        X : sequence of length n_subjects
            As in `fit`, with the same regions.

        Returns
        -------
        ndarray of shape (n_subjects,) or (n_subjects, n_classes)
            For two classes, the logit of `classes_[1]`.
        """
        values = self._predict_values(X)
        scores = self.trained_.outcome.apply_link(values)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Predict each subject's most probable class.

        Parameters
        ----------
        X : sequence of length n_subjects
            As in `fit`, with the same regions.

        Returns
        -------
        ndarray of shape (n_subjects,)
            Elements of `classes_`.
        """
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]


class Regressor(RegressorMixin, _Estimator):
    """A scikit-learn regressor of a continuous outcome on region time series.

    The series are cleaned as in the workflow. Unlike `cross_validate`, the estimator does not
    detect duplicate subjects or check confounds.

    Parameters
    ----------
    model : str, scikit-learn estimator, or subclass of torch.nn.Module, default="ridge"
    tr : float, optional
        The repetition time in seconds. Required for time series.
    model_settings : mapping, optional
        The settings of `model`, such as ``{"penalty": 1.0}``. A grid names one as
        ``model_settings__penalty``.
    settings : mapping, optional
        Other study settings, such as ``{"cleaning": {"band": None}}``.
    random_state : int, default=2025
        The seed of all random draws.
    input : str, optional
        The input of an estimator or a module in `model`, as in `cross_validate`.
    n_jobs : int, optional
        The number of threads. The default is all cores.

    Attributes
    ----------
    n_features_in_ : int
        The number of regions.

    Examples
    --------
    >>> import numpy as np
    >>> import boldlens
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((60, 150, 20))
    >>> age = rng.uniform(20, 60, 60)
    >>> regressor = boldlens.Regressor("ridge", tr=2.0, model_settings={"penalty": 1.0})
    >>> regressor.fit(X[:50], age[:50]).predict(X[50:]).shape
    (10,)
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the model on all subjects.

        Parameters
        ----------
        X : sequence of length n_subjects, or ndarray of shape (n_subjects, frames, regions)
            For each subject, an array of shape (frames, regions), a list of such runs, or a
            connectivity matrix.
        y : array-like of shape (n_subjects,)
            Finite target values.
        groups : array-like of shape (n_subjects,), optional
            Subjects with the same value stay together in internal validation splits.

        Returns
        -------
        self
        """
        labels = column_or_1d(y, dtype=float, warn=True)
        if not np.isfinite(labels).all():
            raise ValueError("`y` contains NaN or infinity. Remove those subjects.")
        return self._fit_model(X, labels, groups, create_outcome("y"))

    def predict(self, X: Any) -> np.ndarray:
        """Predict each subject's outcome.

        Parameters
        ----------
        X : sequence of length n_subjects
            As in `fit`, with the same regions.

        Returns
        -------
        ndarray of shape (n_subjects,)
            In the units of `y`.
        """
        return self._predict_values(X)[:, 0]
