"""The conventions of pandas, scikit-learn and notebooks in the Python interface."""

import base64
import pickle
import re

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import ConnectivityMeasure
from sklearn import model_selection
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.pipeline import make_pipeline

import boldlens
from boldlens.io import PROJECT_ROOT, progress
from tests.cohorts import FAST_SETTINGS, simulate_subjects, with_coupling

COUNT = 60
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"score": RNG.uniform(0, 1, COUNT), "family": np.arange(COUNT) // 2},
    [f"sub-{index:02d}" for index in range(COUNT)],
)
TABLE["age"] = 20 + 10 * TABLE["score"] + RNG.standard_normal(COUNT)
TABLE["group"] = np.where(TABLE["score"] > 0.5, "patient", "control")
SERIES = with_coupling(simulate_subjects(COUNT, regions=10), 0.3 + 1.5 * TABLE["score"])


def cross_validate(series=SERIES, y=TABLE["score"], **arguments):
    defaults = {key: FAST_SETTINGS[key] for key in ("seeds", "statistics")}
    return boldlens.cross_validate(series, y, tr=2, **defaults | arguments)


@pytest.fixture(scope="module")
def result():
    return cross_validate(y=TABLE["group"], confounds=TABLE[["age"]], groups=TABLE["family"])


@pytest.mark.parametrize("form", ["list", "series", "mapping", "positions"])
def test_index_aligns_arguments_in_any_order(result, form):
    first, second = (TABLE.sample(frac=1, random_state=seed) for seed in (1, 2))
    by_name = dict(zip(TABLE.index, SERIES, strict=True))
    series, y = [by_name[name] for name in first.index], first["group"]
    if form in ("series", "mapping"):
        series = by_name if form == "mapping" else pd.Series(by_name)
    if form == "positions":
        series, y = SERIES, TABLE["group"].reset_index(drop=True)
        second = TABLE.reset_index(drop=True).sort_values("age")
    actual = cross_validate(series, y, confounds=second[["age"]], groups=second["family"])
    if form == "positions":
        assert set(actual.predictions["subject"]) == set(range(COUNT))
    else:
        assert set(actual.predictions["subject"]) == set(TABLE.index)
    pd.testing.assert_frame_equal(actual.confounds, result.confounds, rtol=1e-4)


def test_ambiguous_or_unmatched_index_raises():
    resorted = TABLE.reset_index(drop=True).sort_values("age")
    with pytest.raises(ValueError, match="ambiguous"):
        cross_validate(y=TABLE["score"].to_numpy(), confounds=resorted[["age"]])
    shuffled = resorted.sample(frac=1, random_state=0)
    for series, y, confounds in (
        (SERIES, TABLE["score"].to_numpy(), TABLE[["age"]].sort_values("age")),
        (SERIES, shuffled["score"], shuffled[["age"]].reset_index(drop=True)),
        (pd.Series(SERIES, TABLE.index), resorted["score"].sort_index(), None),
    ):
        with pytest.raises(ValueError, match="ambiguous"):
            cross_validate(series, y, confounds=confounds)
    with pytest.raises(ValueError, match=r"pandas\.Series"):
        cross_validate({name: [run, run] for name, run in zip(TABLE.index, SERIES, strict=True)})
    with pytest.raises(ValueError, match="`groups` lacks the subjects sub-00"):
        cross_validate(groups=TABLE["family"][1:])
    with pytest.raises(ValueError, match="`confounds` lacks the subjects"):
        cross_validate(confounds=TABLE[["age"]].add_prefix("x", axis=0))


def test_pipeline_on_partial_correlation_equals_nilearn():
    series = [(run - run.mean(0)) / run.std(0) for run in SERIES]
    pipeline = make_pipeline(SelectKBest(f_regression, k=10), ElasticNet(alpha=0.001, tol=1e-5))
    cv = model_selection.KFold(5, shuffle=True, random_state=0)
    cleaning = {"detrend": False, "band": None}
    result = cross_validate(
        series, model=pipeline, input="partial correlation", cv=cv, cleaning=cleaning
    )
    measure = ConnectivityMeasure(kind="partial correlation", vectorize=True, discard_diagonal=True)
    x = measure.fit_transform(series)
    expected = model_selection.cross_val_predict(pipeline, x, TABLE["score"], cv=cv)
    actual = result.predictions.set_index("subject").loc[TABLE.index, "predicted"]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_repeated_splitter_defines_every_repeat():
    table, series = TABLE[::-1], SERIES[::-1]
    cv = model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0)
    predictions = cross_validate(series, table["group"], folds=cv).predictions
    actual = [set(subjects) for _, subjects in predictions.groupby(["seed", "fold"])["subject"]]
    assert actual == [set(table.index[test]) for _, test in cv.split(table, table["group"])]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cv": model_selection.ShuffleSplit()}, "once per repeat"),
        ({"cv": model_selection.GroupKFold()}, "requires `groups`"),
        ({"cv": model_selection.KFold(7), "groups": TABLE["family"]}, "Keep each group in one"),
        ({"confound": TABLE[["age"]]}, "Did you mean 'confounds'"),
        ({"random_state": 0}, "Did you mean 'seed'"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"input": "correlation"}, "only to an estimator"),
    ],
)
def test_invalid_argument_names_its_fix(arguments, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(**arguments)


def test_grid_search_sets_model_settings():
    grid = {"model_settings__penalty": [0.1, 1e6]}
    search = model_selection.GridSearchCV(boldlens.Regressor(tr=2, n_jobs=1), grid, cv=3)
    search.fit(SERIES, TABLE["score"])
    assert search.best_estimator_.get_params()["model_settings__penalty"] == 0.1
    assert search.estimator.model_settings is None
    with pytest.raises(ValueError, match="Did you mean 'model_settings'"):
        search.estimator.set_params(model_setings__penalty=1)


def test_thread_count_and_progress_change_no_number(result, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    arguments = {"y": TABLE["group"], "confounds": TABLE[["age"]], "groups": TABLE["family"]}
    single = cross_validate(**arguments, n_jobs=1)
    assert "Fitting ridge: 100%" in capsys.readouterr().err
    pd.testing.assert_frame_equal(single.predictions, result.predictions)
    cross_validate(**arguments, progress=False)
    assert not capsys.readouterr().err


def test_plot_and_html_repr(result):
    assert result.plot("roc")._repr_png_().startswith(b"\x89PNG")
    assert "above chance" in result._repr_html_()
    assert pickle.loads(pickle.dumps(result)).regions.equals(result.regions)
    with pytest.raises(ValueError, match="Did you mean 'confusion'"):
        result.plot("confusoin")
    with pytest.raises(ValueError, match="the outcome has classes"):
        result.plot("predicted")


def test_saved_result_opens_as_a_study(tmp_path):
    model = make_pipeline(SelectKBest(k=10), LogisticRegression())
    result = cross_validate(
        SERIES[:48], TABLE["group"][:48], model=[model, "ridge"], figures={"dpi": 40}
    )
    path = result.save(tmp_path / "study")
    study = boldlens.load(path)
    pd.testing.assert_frame_equal(study.performance, result.performance, check_dtype=False)
    assert "tells patient from control" in (path / "report.html").read_text()
    assert study.plot("roc").axes
    table = study.predict(pd.Series(SERIES[:43:-1], TABLE.index[:43:-1]), tr=2)
    assert table["subject"].tolist() == TABLE.index[:43:-1].tolist()
    assert table["seen"].tolist() == [False] * 12 + [True] * 4
    assert study.export(tmp_path / "export") in (tmp_path / "export/MODEL_CARD.md").read_text()

    result.save(path)
    (path / "notes.txt").write_text("my boldlens report")
    with pytest.raises(ValueError, match=r"notes\.txt was added"):
        result.save(path)
    with pytest.raises(ValueError, match="not a report"):
        result.report(path / "notes.txt")
    assert (path / "notes.txt").read_text() == "my boldlens report"


def test_confound_of_one_subject_prevents_export(tmp_path):
    confounds = {"dose": [37.25] + [0] * (COUNT - 1)}
    result = cross_validate(confounds=confounds, remove="dose", figures={"dpi": 40})
    with pytest.raises(ValueError, match="one value of 'dose'"):
        boldlens.load(result.save(tmp_path / "study")).export(tmp_path / "export")
    assert not (tmp_path / "export").exists()


@pytest.mark.slow
def test_example_notebook_runs_on_a_kernel(tmp_path):
    notebook = nbformat.read(PROJECT_ROOT / "docs" / "example.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    images = [
        output.data["image/png"] for output in outputs if "image/png" in output.get("data", ())
    ]
    assert len(images) == 3
    assert all(len(base64.b64decode(image)) > 5000 for image in images)
    assert not [output for output in outputs if re.search("Warning", output.get("text", ""))]
    assert (tmp_path / "my_study" / "report.html").exists()
