"""Run each kind of outcome, and custom models, through the report and `predict`."""

import os

import numpy as np
import pandas as pd
import pytest

import boldlens
from boldlens.errors import UserError
from tests.builders import write_file, write_participants, write_text_table
from tests.cohorts import derive_outcome, simulate_subjects, with_coupling
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    list_pending_jobs,
    parse_jobs,
    read_result_table,
    run_snakemake,
    run_workflow,
    select_rows,
)

pytestmark = pytest.mark.slow

COUPLING = np.random.default_rng(0).permutation(np.linspace(0, 1.5, 60))
SERIES = [run.round(4) for run in with_coupling(simulate_subjects(60, 16, 80), COUPLING)]
IDS = [f"s{index:02d}" for index in range(60)]
DATA = FAST_WORKFLOW_SETTINGS | {
    "layout": "table",
    "data_dir": "data",
    "pattern": "{subject}.tsv",
    "tr": 2,
}
STUDY = DATA | {"study": "s", "label": "y", "folds": 3}
NETWORK_SOURCE = """
from torch import nn

class Net(nn.Module):
    def __init__(self, regions, outputs, width=8):
        super().__init__()
        self.mix, self.read = nn.Linear(regions, width), nn.Linear(width, outputs)

    def forward(self, x):
        return self.read(self.mix(x).square().mean(1).log())
"""
CUSTOM_MODELS = {
    "svm": {"class": "sklearn.svm.SVC", "input": "tangent"},
    "mine": {"class": "my.py:Net"},
}
CUSTOM_SETTINGS = {"models": ["svm", "mine"], "custom_models": CUSTOM_MODELS, "positive": "b"}
CUSTOM_SETTINGS["model_settings"] = {
    "svm": {"C": 3},
    "mine": {"width": 6, "epochs": 15, "learning_rate": 0.02},
}


def write_cohort(directory, kind, **covariates):
    for subject, run in zip(IDS, SERIES, strict=True):
        write_text_table(
            directory / "data" / f"{subject}.tsv", run, [f"r{index}" for index in range(16)]
        )
    write_participants(
        directory / "participants.tsv", IDS, y=derive_outcome(COUPLING, kind), **covariates
    )
    return {"participants": "participants.tsv"}


@pytest.mark.parametrize("kind", ["two", "three", "score"])
def test_python_api_matches_workflow(tmp_path, kind):
    covariates = {"age": 20 + np.arange(60) % 11, "site": np.repeat(["x", "y"], 30)}
    overrides = write_cohort(tmp_path, kind, **covariates)
    if kind == "two":
        overrides["positive"] = "b"
    run_workflow(tmp_path, STUDY | overrides | {"seeds": 2})
    options = {"folds": 3, "seeds": 2, "statistics": FAST_WORKFLOW_SETTINGS["statistics"]}
    models = list(read_result_table(tmp_path, "s")["model"].unique())
    y = pd.Series(derive_outcome(COUPLING, kind), IDS)  # the folds depend on the IDs
    result = boldlens.cross_validate(SERIES, y, 2.0, confounds=covariates, model=models, **options)
    for name, columns in {"performance": ["value", "ci_low"], "regions": ["key", "effect"]}.items():
        actual = read_result_table(tmp_path, "s", name)[columns].to_numpy(float)
        expected = getattr(result, name)[columns].to_numpy(float)
        assert actual == pytest.approx(expected, abs=2e-3, nan_ok=True)
    chance = read_result_table(tmp_path, "s", "chance").query("model != 'confounds'")
    assert set(chance["above_chance"]) == {True}

    prediction_settings = DATA | overrides | {"study": "new", "trained": "results/s", "label": "y"}
    run_workflow(tmp_path, prediction_settings)
    study_score, prediction_score = (
        read_result_table(tmp_path, name, "performance").query("model == 'ridge'")["value"].iloc[0]
        for name in ("s", "new")
    )
    assert prediction_score == pytest.approx(study_score, abs=0.05)
    assert all((tmp_path / "results" / name / "report.html").exists() for name in ("s", "new"))


def test_numeric_class_names_are_preserved(tmp_path):
    codes = pd.Series(derive_outcome(COUPLING, "three")).map({"a": "1", "b": "2", "c": "5"})
    overrides = write_cohort(tmp_path, "three", code=codes) | {
        "label": "code",
        "outcome": "classes",
    }
    run_workflow(tmp_path, STUDY | overrides | {"models": "ridge"})
    assert set(boldlens.load(tmp_path / "results/s").predictions["label"]) == {"1", "2", "5"}
    assert (tmp_path / "results/s/figures/confusion.png").exists()


def test_custom_models_run_and_only_the_edited_one_is_refitted(tmp_path):
    settings = STUDY | CUSTOM_SETTINGS | write_cohort(tmp_path, "two")
    write_file(tmp_path / "my.py", NETWORK_SOURCE)
    run_workflow(tmp_path, settings)
    performance = read_result_table(tmp_path, "s", "performance")
    assert select_rows(performance, metric="auroc")["value"].min() > 0.75
    assert set(read_result_table(tmp_path, "s", "regions")["model"]) == {"svm", "mine"}

    prediction_settings = DATA | {"study": "new", "trained": "results/s"}
    with pytest.raises(UserError, match="run only if you name it"):
        run_workflow(tmp_path, prediction_settings)
    run_workflow(tmp_path, prediction_settings | {"custom_models": CUSTOM_MODELS})
    joined = read_result_table(tmp_path, "s").merge(
        read_result_table(tmp_path, "new"), on=["model", "subject"]
    )
    assert len(joined) == 120
    assert joined["probability_x"].to_numpy() == pytest.approx(joined["probability_y"], abs=1e-4)

    write_file(tmp_path / "my.py", NETWORK_SOURCE.replace("square", "abs"))
    fits = [
        job
        for job in run_workflow(tmp_path, settings, "performance")
        if job.startswith(("train", "fit_linear"))
    ]
    assert [job.split("/")[2] for job in fits] == ["mine"] * 3


def test_model_rejects_unsupported_outcome(tmp_path):
    with pytest.raises(UserError, match=r"fxpnet does not support the outcome 'y' \(continuous"):
        run_workflow(
            tmp_path, STUDY | write_cohort(tmp_path, "score") | {"models": ["fxpnet"]}, "check"
        )


def test_sessions_of_one_person_share_a_fold(tmp_path):
    session_pairs = [np.split(run, 2) for run in simulate_subjects(30, 16, 160, individual=1.5)]
    post_runs = with_coupling([runs[1] for runs in session_pairs], [1] * 30)
    pre_runs = [runs[0] for runs in session_pairs]
    rows = []
    for index, runs in enumerate(zip(pre_runs, post_runs, strict=True)):
        for session, run in zip(("pre", "post"), runs, strict=True):
            write_text_table(tmp_path / "data" / f"p{index}" / f"{session}.tsv", run)
            rows.append((f"p{index}", session, session))
    write_text_table(tmp_path / "participants.tsv", rows, ["subject", "session", "y"])
    overrides = {"pattern": "{subject}/{session}.tsv", "participants": "participants.tsv"}
    overrides["orientation"] = "frames_by_regions"
    for target in ("performance", "connections"):
        run_workflow(
            tmp_path, STUDY | overrides | {"positive": "post", "models": ["ridge"]}, target
        )
    predictions = read_result_table(tmp_path, "s")
    folds = predictions.groupby(predictions["subject"].str.split("_").str[0])["fold"]
    assert (folds.size().tolist(), folds.nunique().max()) == ([2] * 30, 1)
    assert read_result_table(tmp_path, "s", "chance")["above_chance"].iloc[0]
    edges = read_result_table(tmp_path, "s", "edges").nlargest(4, "t")
    assert edges[["key_a", "key_b"]].max(axis=None) <= 4

    for index in range(30):
        write_text_table(tmp_path / "later" / f"p{index}.tsv", session_pairs[index][1])
    prediction_settings = {"study": "new", "trained": "results/s", "data_dir": "later"}
    run_workflow(
        tmp_path,
        DATA | prediction_settings | {"orientation": "frames_by_regions"},
        "tables/predictions.tsv",
    )
    assert read_result_table(tmp_path, "new")["seen"].tolist() == [True] * 30


def test_prediction_scores_small_cohort_with_longer_runs(tmp_path):
    overrides = write_cohort(tmp_path, "two") | {"positive": "b", "models": ["ridge"]}
    for subject, run in zip(IDS[::2], SERIES[::2], strict=True):
        write_text_table(
            tmp_path / "data" / f"{subject}.tsv", run[1:], [f"r{index}" for index in range(16)]
        )
    run_workflow(tmp_path, STUDY | overrides | {"confounds": {"remove": "all"}}, "performance")
    ids, labels = [f"new{index}" for index in range(24)], np.array(["b"] * 4 + ["a"] * 20)
    series = with_coupling(simulate_subjects(24, 16, 240, seed=5), 1.4 * (labels == "b"))
    for subject, run in zip(ids, series, strict=True):
        write_text_table(
            tmp_path / "new" / f"{subject}.tsv", run, [f"r{index}" for index in range(16)]
        )
    write_participants(tmp_path / "new" / "participants.tsv", ids, y=labels, site=labels)
    prediction_settings = {"study": "new", "trained": "results/s", "data_dir": "new", "label": "y"}
    run_workflow(tmp_path, DATA | prediction_settings, "performance")
    performance = read_result_table(tmp_path, "new", "performance")
    assert select_rows(performance, metric="accuracy")["value"].item() > 0.9
    assert read_result_table(tmp_path, "new", "confounds")["confounds_explain"].item()


def test_editing_model_specified_by_module_name_refits_it(tmp_path):
    write_file(tmp_path / "lab_models.py", "from sklearn.svm import SVC as Custom\n")
    models = {"models": ["mine"], "custom_models": {"mine": {"class": "lab_models.Custom"}}}
    settings = STUDY | write_cohort(tmp_path, "two") | models | {"positive": "b"}
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    run_snakemake(tmp_path, settings, "performance", **options)
    write_file(tmp_path / "lab_models.py", "from sklearn.svm import NuSVC as Custom\n")
    output = run_snakemake(tmp_path, settings, "performance", "--dry-run", **options).output
    assert "fit_linear main/regions/mine" in parse_jobs(output)


def test_editing_import_of_custom_model_refits_it(tmp_path):
    write_file(tmp_path / "code/model.py", "from helpers import Base\nclass Custom(Base): pass\n")
    helpers = write_file(tmp_path / "code/helpers.py", "from sklearn.svm import SVC as Base\n")
    model = {"class": "code/model.py:Custom", "input": "correlation"}
    settings = STUDY | write_cohort(tmp_path, "two") | {"positive": "b"}
    settings |= {"models": ["mine"], "custom_models": {"mine": model}}
    run_workflow(tmp_path, settings, "tables/predictions.tsv")
    write_file(helpers, f"# a comment\n{helpers.read_text()}")
    assert list_pending_jobs(tmp_path, settings, "tables/predictions.tsv") == []
    write_file(helpers, "from sklearn.svm import NuSVC as Base\n")
    assert "fit_linear main/regions/mine" in list_pending_jobs(tmp_path, settings, "performance")


def test_motion_outcome_is_excluded_from_confounds(tmp_path):
    overrides = write_cohort(tmp_path, "score", mean_fd=0.1 + COUPLING / 5, age=np.arange(60) % 7)
    run_workflow(
        tmp_path, STUDY | overrides | {"label": "mean_fd", "models": "ridge"}, "performance"
    )
    assert read_result_table(tmp_path, "s", "confound_checks")["confound"].tolist() == ["age"]
