import doctest
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from sklearn.utils import estimator_checks as checks
from torch import nn

import boldlens
from boldlens import Classifier, Regressor, check_model, cross_validate
from boldlens.api import arrays
from boldlens.atlases.build import build_atlas_without_geometry
from boldlens.io import PROJECT_ROOT
from boldlens.models.standardisers import Centring
from tests.builders import build_glasser
from tests.cohorts import (
    FAST_SETTINGS,
    compute_margin_over_chance,
    simulate_subjects,
    with_coupling,
)
from tests.fitting import compute_auroc_within_folds

COUPLING = np.linspace(0, 1.5, 60)
Y = np.where(COUPLING > 0.75, "yes", "no")
SERIES = with_coupling(simulate_subjects(60, 8, 80), COUPLING)
SHORT_TRAINING = {"epochs": 15, "learning_rate": 0.02, "patience": None}


class Net(nn.Module):
    def __init__(self, regions, outputs):
        super().__init__()
        self.mix = nn.Linear(regions, 8)
        self.read = nn.Linear(8, outputs)
        self.unused = nn.Linear(8, 1)  # gets no gradient

    def forward(self, x):
        return self.read(self.mix(x).square().mean(1).log())


def test_import_is_lazy_and_fitting_changes_no_global_state():
    code = """
import gc, os, sys, warnings
import boldlens
assert not {"numpy", "pandas", "torch", "sklearn"} & set(sys.modules)
import numpy as np, matplotlib, pandas, torch
from tests.cohorts import simulate_subjects
def get_state():
    return (gc.get_threshold(), dict(matplotlib.rcParams), torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(), torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(), np.geterr())
before = get_state()
for model in ("ridge", "mean_mlp"):
    classifier = boldlens.Classifier(model, 2.0, settings={"training": {"epochs": 1}})
    classifier.fit(simulate_subjects(20), [0, 1] * 10)
assert get_state() == before
"""
    subprocess.run([sys.executable, "-c", code], cwd=PROJECT_ROOT, check=True)


def test_documentation_examples_run():
    result = doctest.testfile(
        str(PROJECT_ROOT / "docs" / "python.md"), False, optionflags=doctest.ELLIPSIS
    )
    assert result.failed == 0
    assert result.attempted > 10


@pytest.mark.parametrize("documented", [cross_validate, Classifier, Regressor, check_model])
def test_docstring_examples_run(documented):
    example = doctest.DocTestParser().get_doctest(documented.__doc__, {}, "example", None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.failed == 0
    assert result.attempted > 0


@pytest.mark.parametrize("estimator", [Classifier(tr=2.0), Regressor("tangent", tr=2.0)])
@pytest.mark.parametrize(
    "check",
    [
        checks.check_estimator_cloneable,
        checks.check_estimator_repr,
        checks.check_no_attributes_set_in_init,
        checks.check_parameters_default_constructible,
        checks.check_get_params_invariance,
        checks.check_set_params,
        checks.check_do_not_raise_errors_in_init_or_set_params,
        checks.check_mixin_order,
        checks.check_valid_tag_types,
        checks.check_estimators_unfitted,
    ],
)
def test_estimators_pass_sklearn_checks_that_need_no_2d_input(estimator, check):
    check(type(estimator).__name__, estimator)


def test_estimators_work_in_sklearn_pipelines_and_model_selection():
    assert cross_val_score(Classifier(tr=2.0), SERIES, Y, scoring="roc_auc", cv=3).mean() > 0.85
    steps = [("crop", FunctionTransformer(lambda x: x[:, :70])), ("model", Regressor(tr=2.0))]
    grid = {"model__model_settings": [{"penalty": 1e6}, {"penalty": 0.3}]}
    order = np.random.default_rng(0).permutation(60)
    search = GridSearchCV(Pipeline(steps), grid, cv=3).fit(np.array(SERIES)[order], COUPLING[order])
    assert search.best_index_ == 1
    assert search.best_score_ > 0.5


@pytest.mark.parametrize("model", ["filter_prototypes", SVC(C=3), "mean_mlp"], ids=str)
def test_classifier_satisfies_the_sklearn_contract(model):
    y = np.array(["low", "mid", "top"])[np.arange(60) // 20]
    classifier = Classifier(model, 2.0, settings={"training": {"epochs": 2}})
    with pytest.raises(NotFittedError):
        classifier.predict(SERIES)
    probabilities = classifier.fit(SERIES, y).predict_proba(SERIES)
    assert probabilities.sum(1) == pytest.approx(np.ones(60))
    assert np.array_equal(classifier.predict(SERIES), classifier.classes_[probabilities.argmax(1)])
    assert classifier.predict_proba(SERIES[:2:-1]) == pytest.approx(probabilities[:2:-1], abs=1e-2)
    assert clone(classifier).fit(SERIES, y).predict_proba(SERIES) == pytest.approx(probabilities)
    unpickled = pickle.loads(pickle.dumps(classifier))
    assert unpickled.predict_proba(SERIES) == pytest.approx(probabilities)


def test_custom_models_share_folds_statistics_and_region_tests():
    options = FAST_SETTINGS | {
        "model": ["ridge", SVC(), Net],
        "model_settings": {"my_net": SHORT_TRAINING},
    }
    result = cross_validate(
        with_coupling(simulate_subjects(60, 16, 80), COUPLING), Y, 2.0, **options
    )
    assert result.predictions.groupby("subject")["fold"].nunique().max() == 1
    for model, predictions in result.predictions.groupby("model"):
        assert compute_margin_over_chance(result, model) + 0.5 == pytest.approx(
            compute_auroc_within_folds(predictions)
        )
        assert compute_margin_over_chance(result, model) > 0.25
        top = result.regions.query("model == @model and rank <= 2")
        assert set(top["key"]) <= {1, 2, 3, 4}
    assert (
        compute_margin_over_chance(
            cross_validate(SERIES, COUPLING, 2.0, model=RandomForestRegressor(10), **FAST_SETTINGS)
        )
        > 0.5
    )


def test_accepts_matrices_multiple_runs_region_names_and_missing_labels():
    names = list("abcdefgh")
    result = cross_validate([np.corrcoef(run.T) for run in SERIES], Y, atlas=names, **FAST_SETTINGS)
    assert compute_margin_over_chance(result) > 0.3
    assert result.regions["name"][0] in "abcd"
    runs = [[pd.DataFrame(run[:40]), run[40:]] for run in SERIES]
    result = cross_validate(runs, [None, *Y[1:]], 2.0, **FAST_SETTINGS)
    assert result.excluded[["subject", "reason"]].to_numpy().tolist() == [[0, "no value for 'y'"]]
    curve = result.learning_curve
    assert curve["training_subjects"].is_monotonic_increasing
    assert curve[["share", "gain"]].iloc[-1].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"tr": None}, "require a positive `tr`"),
        ({"y": Y[1:]}, r"`y` has the shape \(59,\), for 60 subjects"),
        ({"series": [*SERIES[:-1], SERIES[-1].T]}, r"series\[59\] has the shape \(8, 80\)"),
        ({"y": np.arange(60) % 4}, "outcome"),
        (
            {"y": COUPLING, "model": "filter_prototypes"},
            "filter_prototypes does not support the outcome 'y'",
        ),
        ({"y": COUPLING, "model": SVC()}, "SVC is not a regressor"),
        ({"model": "rigde"}, "Did you mean 'ridge'"),
        ({"atlas": "glasser"}, "8 regions, and the atlas has 360"),
        ({"fold": 3}, "Did you mean 'folds'"),
        ({"remove": "age"}, "cannot contain 'age'"),
        ({"tr": 100}, "Nyquist frequency of 0.005 Hz"),
    ],
)
def test_invalid_input_raises_an_actionable_value_error(overrides, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(**{"series": SERIES, "y": Y, "tr": 2.0} | overrides)


def make_broken_module(forward_wrapper):
    class BrokenNet(Net):
        def forward(self, x, mask=None):
            return forward_wrapper(self, x, super().forward)

    return BrokenNet


class UnseededClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.classes_, self.weights_ = np.unique(y), np.random.default_rng().random(x.shape[1])
        return self

    def predict(self, x):
        return self.decision_function(x) > 0

    def decision_function(self, x):
        return (x - x.mean(0)) @ self.weights_


@pytest.mark.parametrize(
    ("model", "input_kind", "message"),
    [
        (make_broken_module(lambda _, x, net: net(x)[:, :1]), None, "Return examples x outputs"),
        (
            make_broken_module(lambda _, x, net: net(x - x.mean(0))),
            None,
            "other examples in its batch",
        ),
        (make_broken_module(lambda _, x, net: net(x.mul_(2))), None, "modifies its input"),
        (
            make_broken_module(lambda _, x, net: net(x + torch.randn_like(x))),
            None,
            "not deterministic",
        ),
        (make_broken_module(lambda _, x, net: net(x.detach())), None, "No gradient"),
        (make_broken_module(lambda _, x, net: net(x)), "runs", "Padding changes the output"),
        (
            UnseededClassifier,
            None,
            "(?s)Two fits on the same data differ.*depends on the other subjects",
        ),
    ],
)
def test_check_model_reports_each_violation(model, input_kind, message):
    with pytest.raises(ValueError, match=message):
        check_model(model, input_kind)


def test_check_model_accepts_valid_models():
    assert check_model(Net, classes=3) is check_model(SVC, C=2) is None
    assert set(boldlens.__all__) <= set(dir(boldlens))


@pytest.mark.parametrize("prefix", ["ROI_", "area ", ""])
def test_estimator_aligns_dataframe_columns_by_name(prefix):
    tables = [
        pd.DataFrame(run, columns=[3, 1, 2, *range(4, 9)]).add_prefix(prefix) for run in SERIES
    ]
    classifier = Classifier(tr=2.0).fit(tables, Y)
    reversed_tables = [table.iloc[:, ::-1] for table in tables]
    assert classifier.predict_proba(reversed_tables) == pytest.approx(
        classifier.predict_proba(SERIES)
    )


def test_numbered_columns_align_to_an_atlas_with_different_names():
    atlas = build_atlas_without_geometry("regions", {key: f"region {key}" for key in range(1, 9)})
    table = pd.DataFrame(SERIES[0], columns=range(1, 9)).add_prefix("ROI_").iloc[:, ::-1]
    ((run,),) = arrays.align_table_columns(
        arrays.parse_subject_runs([table]), [table], atlas, arrays.build_array_settings("ridge", {})
    )
    assert np.array_equal(run, SERIES[0])


def test_module_with_matrix_input_is_standardised_by_centring():
    settings = {"custom_models": {"my_net": {"input": "matrix"}}}
    options = {"standardise": True, "epochs": 1}
    classifier = Classifier(Net, 2.0, model_settings=options, settings=settings).fit(SERIES, Y)
    assert isinstance(classifier.trained_.model.standardiser, Centring)


@pytest.mark.parametrize("names", [list("abcdefgz"), list("stuvwxyz")])
def test_unmatched_column_names_are_refused(names):
    tables = [pd.DataFrame(run, columns=list("abcdefgh")) for run in SERIES]
    classifier = Classifier("ridge", 2.0).fit(tables, Y)
    with pytest.raises(ValueError, match="do not match the regions"):
        classifier.predict([pd.DataFrame(SERIES[0], columns=names)])


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_order_setting_applies_to_unnamed_columns(convert):
    values = np.random.default_rng(0).standard_normal((5, 360))
    series = [convert(values)]
    settings = arrays.build_array_settings("ridge", {"glasser_order": "left_first"})
    ((run,),) = arrays.align_table_columns(
        arrays.parse_subject_runs(series), series, build_glasser(), settings
    )
    assert np.array_equal(run, np.hstack([values[:, 180:], values[:, :180]]))
