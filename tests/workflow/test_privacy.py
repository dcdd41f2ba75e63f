"""Nothing outside work/ reveals relatives, and `predict` recognises them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from boldlens.errors import UserError
from boldlens.io.files import compute_digest
from boldlens.io.tables import read_table
from tests.builders import draw_noise, write_participants, write_text_table
from tests.cohorts import simulate_subjects
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    read_published_files,
    read_result_table,
    run_workflow,
)

pytestmark = pytest.mark.slow

DATA = FAST_WORKFLOW_SETTINGS | {"layout": "table", "pattern": "{subject}.tsv", "tr": 2}
DATA |= {"orientation": "frames_by_regions"}
STUDY = DATA | {"study": "s", "data_dir": "data", "label": "y", "positive": "b", "seeds": "auto"}
STUDY |= {"models": ["ridge", "confounds"]}
FAMILIES = np.random.default_rng(1).permutation(60) // 2
IDS = [f"p{index:04d}" for index in range(60)]
SCANS = simulate_subjects(70, 40, 300, 0, 1)


def write_cohort(directory, ids, series, **columns):
    for subject, values in zip(ids, series, strict=True):
        write_text_table(directory / f"{subject}.tsv", values)
    write_participants(directory / "participants.tsv", ids, **columns)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A study of 30 sibling pairs, whose scans are no more similar than unrelated subjects'."""
    directory = tmp_path_factory.mktemp("families")
    columns = {"y": np.array(["a", "b"])[FAMILIES % 2], "age": 20 + draw_noise(60)}
    columns["rel_family_id"] = [f"clan{family}" for family in FAMILIES]
    write_cohort(directory / "data", IDS, [scan[:150] for scan in SCANS[:60]], **columns)
    run_workflow(directory, STUDY, "performance")
    return directory


def count_matched_relatives(predictions):
    """Match each subject with its nearest neighbour by all columns that depend on a fit."""
    values = predictions.assign(row=predictions.groupby("subject").cumcount())
    values = values.pivot(
        index="subject", columns="row", values=["probability", "fold", "threshold"]
    )
    values = values.loc[IDS].astype(float).fillna(0)
    distances = cdist(values, values) + np.diag(np.full(60, np.inf))
    return (FAMILIES[distances.argmin(1)] == FAMILIES).sum()


def test_published_columns_match_relatives_no_better_than_chance(directory):
    results = directory / "results/s"
    assert count_matched_relatives(read_table(results / "work/predictions.tsv")) == 60
    assert count_matched_relatives(read_result_table(directory, "s")) <= 4  # 1 is expected
    assert read_table(results / "cohort/folds.tsv").empty
    assert not [
        name for name, content in read_published_files(results).items() if b"clan" in content
    ]


def test_stored_models_contain_no_ids_or_folds(directory):
    text = (directory / "results/s/models/study.json").read_text()
    salt = json.loads(text)["salt"]
    assert not [
        key
        for key in IDS
        if key in text or compute_digest(key) in text or compute_digest(salt, key) in text
    ]
    assert not any(json.loads(text)["atlases"]["regions"]["held_out_in"].values())


def test_predict_recognises_subjects_and_relatives(directory):
    series = [SCANS[0][:150], SCANS[1][150:], SCANS[2][150:], SCANS[60][:150], SCANS[61][:150]]
    ids = ["copy", IDS[1], "renamed", "sibling", "stranger"]
    families = ["a", "b", "c", f"clan{FAMILIES[3]}", "d"]
    write_cohort(directory / "new", ids, series, family_id=families)
    run_workflow(directory, DATA | {"study": "new", "data_dir": "new", "trained": "results/s"})
    matches = read_result_table(directory, "new", "known_subjects")
    assert matches[["checked", "subjects"]].to_numpy().tolist() == [[True, 1]] * 4
    predictions = read_result_table(directory, "new").set_index("subject")
    assert predictions["seen"][ids].tolist() == [True, True, False, False, False]
    complete = read_table(directory / "results/s/work/predictions.tsv")
    expected = complete.query("model == 'ridge' and seed == 2025 and subject == @IDS[0]")
    assert predictions["probability"]["copy"] == pytest.approx(expected["probability"].item(), 1e-4)


def test_predict_reports_skipped_checks_without_work_directory(directory):
    shutil.copytree(directory / "results/s/models", directory / "shared/models")
    settings = DATA | {"study": "other", "data_dir": "other", "trained": "shared"}
    write_cohort(directory / "other", ["x", "y"], [scan[:150] for scan in SCANS[62:64]])
    run_workflow(directory, settings)
    assert "Could not check for: " in (directory / "results/other/report.html").read_text()
    write_cohort(directory / "other", ["x", "y"], [SCANS[62][:150], SCANS[0][:150]])
    with pytest.raises(UserError, match="trained on the scans of y"):
        run_workflow(directory, settings)


def test_similar_subjects_are_listed_only_in_work_directory(tmp_path):
    series = [scan[:150] for scan in SCANS[:29]] + [SCANS[0][150:]]
    write_cohort(tmp_path / "data", IDS[:30], series, y=["a", "b"] * 14 + ["a", "a"])
    run_workflow(tmp_path, STUDY, "check")
    results = tmp_path / "results/s"
    assert read_table(results / "work/duplicates.tsv")["other"].tolist() == [IDS[29]]
    assert read_table(results / "cohort/duplicates.tsv").empty
    assert read_table(results / "cohort/folds.tsv").empty
    assert IDS[29] not in (results / "cohort/plan.txt").read_text()


@pytest.mark.parametrize(
    ("column", "values", "is_refused"),
    [
        ("FamNr", FAMILIES, True),
        ("mother_id", FAMILIES, True),
        ("family_history", FAMILIES % 2, False),
        ("family_income", 1000 * FAMILIES, False),
        ("twin", FAMILIES % 2, False),
    ],
)
def test_probable_family_column_requires_groups_setting(
    directory, tmp_path, column, values, is_refused
):
    participants = pd.DataFrame({"subject": IDS, "y": ["a", "b"] * 30, column: values})
    participants.to_csv(tmp_path / "participants.csv", index=False)
    settings = STUDY | {"data_dir": directory / "data", "participants": "participants.csv"}
    if is_refused:
        with pytest.raises(UserError, match=f"set `groups: {column}`; if not, set `groups: none`"):
            run_workflow(tmp_path, settings, "check")
    else:
        assert "check_study" in run_workflow(tmp_path, settings, "check")
