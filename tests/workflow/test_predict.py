"""Sites, confounds, and stored models on other cohorts."""

import shutil

import numpy as np
import pandas as pd
import pytest

import boldlens
from boldlens.errors import UserError
from boldlens.io.tables import read_table
from tests.builders import build_toy_atlas, write_participants, write_text_table
from tests.fitting import simulate_planted_series
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    read_result_table,
    run_snakemake,
    run_workflow,
    select_rows,
)

pytestmark = pytest.mark.slow

SERIES, LABELS = simulate_planted_series(90, 8, 100, effect=0.7, planted=3, seed=0)
SITES = np.repeat(["Oslo", "Lima", "Pune"], 30)
DATA = FAST_WORKFLOW_SETTINGS | {"layout": "table", "data_dir": "data"}
STUDY = DATA | {"study": "all", "label": "sex", "positive": "F", "atlases": ["toy"]}
MODELS = ["ridge", "filter_prototypes", "tangent", "ensemble"]


def write_cohort(directory, subjects=slice(None), prefix="s", region_order=slice(None)):
    indices = np.arange(90)[subjects]
    names = build_toy_atlas(8).names[region_order]
    for index in indices:
        write_text_table(directory / f"{index}.tsv", SERIES[index][:, region_order], list(names))
    rows = [(f"{prefix}{index}", "toy", f"{index}.tsv", 2) for index in indices]
    write_text_table(directory / "runs.tsv", rows, ["subject", "atlas", "path", "tr"])
    return [row[0] for row in rows]


def assert_predictions_equal(first, second, row_count):
    joined = first.merge(second, on=["model", "subject"])
    assert len(joined) == row_count
    assert joined["probability_x"].to_numpy() == pytest.approx(joined["probability_y"], abs=1e-5)
    assert joined["predicted_x"].equals(joined["predicted_y"])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A study that leaves out one site at a time, and removes age."""
    directory = tmp_path_factory.mktemp("sites")
    covariates = {"sex": np.array(["M", "F"])[LABELS], "site": SITES, "age": 20 + np.arange(90) % 7}
    write_participants(
        directory / "data" / "participants.tsv", write_cohort(directory / "data"), **covariates
    )
    overrides = {"models": [*MODELS, "mean_mlp"], "folds": "site", "confounds": {"remove": "age"}}
    run_workflow(directory, STUDY | overrides, "performance")
    run_workflow(directory, STUDY | overrides, "regions")
    return directory


def test_site_folds_recover_planted_regions(directory):
    folds = read_table(directory / "results" / "all" / "cohort" / "folds.tsv")
    sites = SITES[folds["subject"].str[1:].astype(int)]
    assert pd.crosstab(sites, folds["fold"]).max().eq(30).all()
    site_scores = read_result_table(directory, "all", "sites")
    assert select_rows(site_scores, metric="auroc", model="tangent")["value"].min() > 0.9
    significant = select_rows(read_result_table(directory, "all", "regions"), significant=True)
    for model in MODELS[:3]:
        assert sorted(select_rows(significant, model=model)["key"]) == [1, 2, 3]
    assert set(read_result_table(directory, "all", "confounds")["confounds_explain"]) == {False}


def test_training_subjects_get_out_of_fold_probabilities(directory):
    renamed = write_cohort(directory / "renamed", prefix="other")
    write_participants(
        directory / "renamed" / "participants.tsv", renamed, age=20 + np.arange(90) % 7
    )
    overrides = {"study": "again", "trained": "results/all", "data_dir": "renamed"}
    run_snakemake(directory, DATA | overrides, "predict")
    predictions = read_result_table(directory, "again").replace(
        {"subject": {"other": "s"}}, regex=True
    )
    assert_predictions_equal(read_result_table(directory, "all"), predictions, 5 * 90)
    assert predictions["seen"].all()
    assert predictions["label"].isna().all()


def test_new_sessions_of_one_class_are_matched_by_subject_id(directory):
    for index in (1, 3):
        write_text_table(
            directory / "later" / f"{index}.tsv", SERIES[index][:80], list(build_toy_atlas(8).names)
        )
    rows = [(f"sub-s{index}", "toy", f"{index}.tsv", 2) for index in (1, 3)]
    write_text_table(directory / "later" / "runs.tsv", rows, ["subject", "atlas", "path", "tr"])
    overrides = {
        "study": "later",
        "trained": "results/all",
        "data_dir": "later",
        "models": "tangent",
    }
    overrides |= {"participants": "data/participants.tsv", "label": "sex", "positive": "F"}
    run_workflow(directory, DATA | overrides)
    predictions = read_result_table(directory, "later")
    assert predictions[["label", "seen"]].to_numpy().tolist() == [[1, True]] * 2


def test_prediction_on_new_site_matches_leave_one_site_out(directory):
    overrides = {"models": MODELS, "confounds": {"remove": "age"}, "folds": 2}
    two_site_settings = STUDY | overrides | {"study": "two", "select": {"site": ["Oslo", "Lima"]}}
    run_workflow(directory, two_site_settings, "models/study.json")
    write_cohort(directory / "pune", slice(60, None), region_order=slice(None, None, -1))
    prediction_settings = {"study": "pune", "trained": "results/two", "data_dir": "pune"}
    with pytest.raises(UserError, match="remove age, but this cohort has no"):
        run_workflow(directory, DATA | prediction_settings)

    prediction_settings |= {
        "participants": "data/participants.tsv",
        "label": "sex",
        "positive": "F",
    }
    run_workflow(directory, DATA | prediction_settings)
    predictions = read_result_table(directory, "pune")
    assert_predictions_equal(
        read_result_table(directory, "all").query("model != 'ensemble'"), predictions, 3 * 30
    )
    assert not predictions["seen"].any()
    scores = select_rows(
        read_result_table(directory, "pune", "performance"), metric="auroc", model="tangent"
    )
    held_out_scores = select_rows(
        read_result_table(directory, "all", "sites"), metric="auroc", model="tangent", site="Pune"
    )
    assert scores["value"].item() == held_out_scores["value"].item()

    confident = select_rows(predictions, model="filter_prototypes").query("probability > 0.8")
    assert confident["nearest_prototype"].str.fullmatch(r"F \d").all()
    assert confident["top_regions"].str.match("area [abc]").mean() > 0.7  # by chance, 3 in 8
    assert len(read_result_table(directory, "pune", "prototypes")) == 3 * 30

    ages = {"age": 20 + np.arange(60, 90) % 7}
    named_series = [
        pd.DataFrame(run, columns=build_toy_atlas(8).names).iloc[:, ::-1] for run in SERIES[60:]
    ]
    api_predictions = boldlens.load(directory / "results" / "two").predict(named_series, 2.0, ages)
    expected = select_rows(predictions, model="ridge")["probability"].to_numpy()
    assert api_predictions["probability"].to_numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"atlases": ["glasser"]},
            "`atlases` includes glasser, but the study was trained with toy",
        ),
        ({"cleaning": {"band": None}}, "Remove `cleaning`"),
        ({"study": "all"}, "contains the input results/all"),
        ({"trained": "changed"}, "fold-1.safetensors: this file of the model is missing"),
        ({"trained": "data"}, "models/study.json is missing"),
        ({"label": "sex", "positive": "M"}, "the trained positive class is 'F'"),
        ({"data_dir": "fewer"}, r"lack 1 of toy's \(area h\)"),
    ],
)
def test_mismatch_with_trained_study_is_rejected(directory, overrides, message):
    write_cohort(directory / "fewer", slice(5), region_order=slice(7))
    shutil.copytree(
        directory / "results/all/models", directory / "changed/models", dirs_exist_ok=True
    )
    models = directory / "changed/models/main/toy/tangent"
    shutil.copy(models / "fold-2.safetensors", models / "fold-1.safetensors")
    settings = DATA | {"study": "new", "trained": "results/all"} | overrides
    with pytest.raises(UserError, match=message):
        run_workflow(directory, settings, "predict")


def test_verdict_is_undetermined_if_site_determines_label(tmp_path):
    sites = np.array([["Oslo", "Lima"], ["Pune", "Kobe"]])[LABELS, np.arange(90) // 45]
    ids = write_cohort(tmp_path / "data")
    sexes = np.array(["M", "F"])[LABELS]
    write_participants(tmp_path / "data" / "participants.tsv", ids, sex=sexes, site=sites)
    run = run_snakemake(
        tmp_path, STUDY | {"models": ["tangent", "confounds"], "folds": 2}, "regions"
    )
    assert "Undetermined for site: the outcome hardly varies once it is known." in run.output
    performance = read_result_table(tmp_path, "all", "performance")
    assert select_rows(performance, metric="auroc")["value"].min() > 0.9
    regions = read_result_table(tmp_path, "all", "regions")
    assert set(select_rows(regions, level="decision")["significant"]) == {False}


def test_model_scores_chance_on_run_without_effect(tmp_path):
    ids = write_cohort(tmp_path / "data")
    names = list(build_toy_atlas(8).names)
    for index, run in enumerate(simulate_planted_series(90, 8, 101, effect=0, seed=1)[0]):
        write_text_table(tmp_path / "data" / f"plain{index}.tsv", run, names)
    rows = [(f"s{index}", "effect", "toy", f"{index}.tsv", 2) for index in range(90)]
    rows += [(f"s{index}", "plain", "toy", f"plain{index}.tsv", 2) for index in range(90)]
    write_text_table(
        tmp_path / "data" / "runs.tsv", rows, ["subject", "run", "atlas", "path", "tr"]
    )
    write_participants(
        tmp_path / "data" / "participants.tsv", ids, sex=np.array(["M", "F"])[LABELS]
    )
    run_workflow(
        tmp_path, STUDY | {"models": "tangent", "folds": 2, "per_run": True}, "performance"
    )
    within_run, across_runs = (
        select_rows(read_result_table(tmp_path, "all", name), metric="auroc", run="effect")
        for name in ("performance", "across_runs")
    )
    effect_auroc = select_rows(across_runs, tested_run="effect")["value"].item()
    plain_auroc = select_rows(across_runs, tested_run="plain")["value"].item()
    assert effect_auroc == within_run["value"].item() > 0.9
    assert plain_auroc == pytest.approx(0.5, abs=0.15)
