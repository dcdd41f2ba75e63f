"""Several outcomes, tasks and blocks of features in one study, with a holdout."""

import numpy as np
import pandas as pd
import pytest

import boldlens
from boldlens.errors import UserError
from boldlens.io.tables import read_table
from tests.builders import write_participants, write_text_table
from tests.cohorts import simulate_subjects, with_coupling
from tests.workflow.invoke import FAST_WORKFLOW_SETTINGS, list_pending_jobs, run_workflow

COUNT = 72
IDS = [f"s{index:02d}" for index in range(COUNT)]
RNG = np.random.default_rng(0)
MOVIE_EFFECT, CLINICAL, NOISE = RNG.uniform(0, 1, (3, COUNT))
COLUMNS = {
    "score": np.round(2 * MOVIE_EFFECT + CLINICAL, 4),
    "group": np.where(MOVIE_EFFECT > 0.5, "patient", "control"),
    "null/score": np.where(np.arange(COUNT) % 9, NOISE.round(4), np.nan),
    "clinical": np.where(np.arange(COUNT) % 11, CLINICAL.round(4), np.nan),
    "release": ["train"] * 54 + ["test"] * 18,
}
SERIES = {
    "rest": simulate_subjects(COUNT, regions=10, seed=1),
    "movie": with_coupling(simulate_subjects(COUNT, regions=10, seed=2), 0.3 + 1.5 * MOVIE_EFFECT),
}
SETTINGS = FAST_WORKFLOW_SETTINGS | {
    "study": "s",
    "layout": "table",
    "data_dir": "data",
    "atlases": ["toy"],
    "folds": 3,
    "orientation": "frames_by_regions",
    "models": ["stack", "ridge"],
    "features": {"clinical": ["clin*"]},
    "holdout": {"release": ["test"]},
    "label": "score",
}


def write_cohort(directory, series=SERIES, **columns):
    """Write both tasks of every subject, except the first subject's movie."""
    rows = []
    for task, runs in series.items():
        for subject, values in list(zip(IDS, runs, strict=True))[task == "movie" :]:
            path = directory / "data" / f"{subject}_{task}.npy"
            path.parent.mkdir(exist_ok=True)
            np.save(path, values)
            rows.append((subject, task, "toy", path.name, 2))
    header = ["subject", "run", "atlas", "path", "tr"]
    write_text_table(directory / "data" / "runs.tsv", rows, header)
    write_participants(directory / "data" / "participants.tsv", IDS, **COLUMNS | columns)


def read_files(directory, pattern):
    return {str(p.relative_to(directory)): p.read_bytes() for p in directory.glob(pattern)}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")
    write_cohort(directory)
    run_workflow(directory, SETTINGS)
    return directory


def test_stack_weights_informative_sources(directory):
    study = boldlens.load(directory / "results" / "s")
    sources = study.sources.set_index("source")
    assert set(sources.index) == {"rest", "movie", "average", "clinical"}
    assert sources.loc["movie", "subjects"] == sources.loc["rest", "subjects"] - 1 == 53
    assert sources["weight"].idxmax() == "movie"
    assert sources.loc["rest", "weight"] < 0.1 < sources.loc["clinical", "weight"]
    assert study.added_value.set_index("baseline").loc["clinical", "adds_value"]
    assert not set(study.predictions["subject"]) & set(IDS[54:])
    holdout = study.holdout.query("model == 'stack' and metric == 'r'")
    assert holdout["subjects"].item() == 18
    assert holdout["value"].item() > 0.6


def test_predict_equals_holdout_in_workflow_and_python(directory):
    settings = {"study": "new", "trained": "results/s", "layout": "table", "data_dir": "data"}
    settings |= {"orientation": "frames_by_regions"}
    run_workflow(directory, settings | {"select": {"release": ["test"]}}, "predict")
    table = read_table(directory / "results" / "new" / "tables" / "predictions.tsv")
    predicted = table.query("model == 'stack'")["predicted"].to_numpy()
    study = boldlens.load(directory / "results" / "s")
    expected_r = study.holdout.query("model == 'stack' and metric == 'r'")["value"].item()
    assert np.corrcoef(predicted, COLUMNS["score"][54:])[0, 1] == pytest.approx(expected_r, 1e-4)

    series = {task: runs[54:] for task, runs in SERIES.items()}
    features = {"clinical": pd.DataFrame({"clinical": COLUMNS["clinical"][54:]})}
    in_python = study.predict(series, tr=2, features=features)
    np.testing.assert_allclose(in_python["predicted"], predicted, rtol=1e-4)
    without_features = study.predict({"movie": series["movie"]}, tr=2)
    assert np.corrcoef(without_features["predicted"], MOVIE_EFFECT[54:])[0, 1] > 0.6


def test_listed_outcome_equals_its_own_study(directory):
    labels = ["score", "group", "null/score"]
    settings = SETTINGS | {"study": "list", "label": labels, "reported_outcomes": ["score"]}
    run_workflow(directory, settings)
    results, alone = directory / "results" / "list", directory / "results" / "s"
    outcomes = read_table(results / "tables" / "outcomes.tsv").set_index("label")
    assert outcomes["above_chance"].to_dict() == dict(zip(labels, [True, True, False], strict=True))
    assert outcomes["subjects"].tolist() == [54, 54, 48]
    assert [path.name for path in (results / "outcomes").iterdir()] == ["score"]
    for path in (alone / "tables").iterdir():
        actual = read_table(results / "outcomes" / "score" / "tables" / path.name)
        pd.testing.assert_frame_equal(actual, read_table(path), rtol=1e-4, atol=1e-6)
    chance = read_table(alone / "tables" / "chance.tsv").set_index("model").loc["stack"]
    assert outcomes.loc["score", ["value", "ci_low"]].tolist() == pytest.approx(
        chance[["r", "ci_low"]].tolist()
    )
    assert "outcomes/score/report.html" in (results / "report.html").read_text()
    assert list_pending_jobs(directory, settings) == []
    difference = boldlens.compare(alone, results / "outcomes" / "score").iloc[0]
    assert difference["difference"] == pytest.approx(0, abs=1e-5)
    assert difference["shared_folds"] == 1


def test_holdout_data_and_labels_change_no_fit(directory, tmp_path):
    others = simulate_subjects(18, regions=10, frames=400, seed=9)
    series = {task: runs[:54] + [run[::-1] for run in others] for task, runs in SERIES.items()}
    series["movie"][54:] = simulate_subjects(18, regions=10, frames=400, seed=10)
    changed = {
        name: np.append(COLUMNS[name][:54], 7 * NOISE[54:]) for name in ("score", "clinical")
    }
    write_cohort(tmp_path, series, **changed)
    run_workflow(tmp_path, SETTINGS)
    first, second = (root / "results" / "s" for root in (directory, tmp_path))
    assert read_files(first, "models/**/*.safetensors") == read_files(
        second, "models/**/*.safetensors"
    )
    first_tables, second_tables = (read_files(root, "tables/*") for root in (first, second))
    different = {name for name in first_tables if first_tables[name] != second_tables[name]}
    assert different == {"tables/holdout.tsv"}


def test_outcomes_of_different_siblings_publish_no_folds(tmp_path):
    is_first = np.arange(COUNT) % 2 == 0
    waves = {"a": np.where(is_first, NOISE, np.nan), "b": np.where(is_first, np.nan, NOISE)}
    write_cohort(tmp_path, Family_ID=[f"f{index // 2}" for index in range(COUNT)], **waves)
    settings = SETTINGS | {"label": ["a", "b"], "holdout": {}, "groups": "family_id"}
    settings |= {"features": {"other": ["F*", "clin*"]}}
    with pytest.raises(UserError, match="no column matches 'F"):
        run_workflow(tmp_path, settings, "check")
    run_workflow(tmp_path, settings | {"features": {}}, "outcomes/a/cohort/folds.tsv")
    assert read_table(tmp_path / "results/s/outcomes/a/cohort/folds.tsv").empty


def test_predict_copes_without_a_block(directory, tmp_path):
    write_cohort(tmp_path)
    write_participants(tmp_path / "data" / "participants.tsv", IDS, release=COLUMNS["release"])
    settings = {"study": "new", "trained": directory / "results/s", "layout": "table"}
    settings |= {"data_dir": "data", "orientation": "frames_by_regions"}
    run_workflow(tmp_path, settings, "performance")
    assert "left out: clinical" in (tmp_path / "results/new/cohort/plan.txt").read_text()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"features": {"clinical": ["clinicl"]}}, "clinical"),
        ({"features": {"rest": ["clinical"]}}, "rest"),
        ({"holdout": {"release": ["tset"]}}, "test"),
        ({"label": ["score", "grop"]}, "group"),
        ({"label": ["score", "group"], "reported_outcomes": ["scor"]}, "not in `label`"),
        ({"label": ["score", "group"], "models": ["cnn"]}, "cnn"),
    ],
)
def test_invalid_settings_fail_before_fitting(directory, overrides, message):
    with pytest.raises(UserError, match=message):
        run_workflow(directory, SETTINGS | {"study": "invalid"} | overrides, "check")
