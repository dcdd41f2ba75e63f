"""Studies stored by earlier releases load in this one. Their series were simulated."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import boldlens
from boldlens.errors import UserError
from boldlens.io import PROJECT_ROOT
from boldlens.io.tables import read_table
from boldlens.models import MODELS
from tests.builders import build_toy_atlas, write_file, write_participants, write_text_table
from tests.fitting import simulate_planted_series
from tests.workflow.invoke import read_published_files, read_result_table, run_workflow

STORED = Path(__file__).parents[1] / "stored"
SERIES, LABELS = simulate_planted_series(24, 12, 80, seed=0)
AGES = [20 + index % 5 for index in range(24)]
DATA = {"study": "s", "layout": "table", "data_dir": "data"}
RELEASE_1 = "77706cb"


@pytest.fixture
def directory(tmp_path):
    ids = [f"s{index}" for index in range(24)]
    data = tmp_path / "data"
    for subject, run in zip(ids, SERIES, strict=True):
        write_text_table(data / f"{subject}.tsv", run, list(build_toy_atlas(12).names))
    rows = [(subject, "toy", f"{subject}.tsv", 2) for subject in ids]
    write_text_table(data / "runs.tsv", rows, ["subject", "atlas", "path", "tr"])
    write_participants(data / "participants.tsv", ids, age=AGES, y=LABELS)
    return tmp_path


def assert_predictions_equal(expected, actual, row_count):
    joined = expected.merge(actual, on=["model", "subject"])
    assert len(joined) == row_count
    assert joined["probability_y"].to_numpy() == pytest.approx(joined["probability_x"], abs=1e-3)


# The study of format 1 removed age, which its `filter_prototypes` did wrongly.
@pytest.mark.parametrize(("name", "model_count"), [("format-1", 9), ("format-2", 12)])
@pytest.mark.slow
def test_stored_models_reproduce_their_probabilities(directory, name, model_count):
    run_workflow(directory, DATA | {"trained": STORED / name}, "tables/predictions.tsv")
    assert_predictions_equal(
        read_table(STORED / name / "predictions.tsv"),
        read_result_table(directory, "s"),
        model_count * 24,
    )


def test_model_with_defective_confound_removal_loads_but_is_rejected(directory):
    stored_study = boldlens.load(STORED / "format-1")
    assert "filter_prototypes" in stored_study.models
    with pytest.raises(ValueError, match="Run its study again, to retrain it"):
        stored_study.predict(SERIES, 2.0, {"age": AGES}, "filter_prototypes")
    with pytest.raises(UserError, match="Run its study again, to retrain it"):
        run_workflow(
            directory, DATA | {"trained": STORED / "format-1", "models": "filter_prototypes"}
        )


def test_large_models_retain_format_1_tensor_shapes():
    for name, shapes in json.loads((STORED / "format-1" / "shapes.json").read_text()).items():
        model_class = MODELS[name].load_class()
        tensors = model_class(12, model_class.Settings()).state_dict()
        assert {key: list(tensor.shape) for key, tensor in tensors.items()} == shapes


@pytest.mark.slow
def test_release_1_study_reproduces_predictions_and_is_archived_on_rerun(directory):
    archive = subprocess.run(["git", "archive", RELEASE_1], cwd=PROJECT_ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (directory / "old").mkdir()
    subprocess.run(["tar", "x"], cwd=directory / "old", input=archive.stdout, check=True)
    study = DATA | {"label": "y", "positive": 1, "atlases": ["toy"], "folds": 2}
    study |= {"models": ["fxpnet", "filter_prototypes"], "figures": {"dpi": 40}}
    study["training"] = {"epochs": 3, "precision": "float32"}
    write_file(directory / "my.yaml", yaml.safe_dump(study))
    command = [sys.executable, "-m", "snakemake", "-s", "old/Snakefile", "--configfile", "my.yaml"]
    subprocess.run([*command, "-c2"], cwd=directory, check=True, capture_output=True)
    results = directory / "results" / "s"
    assert json.loads((results / "provenance.json").read_text())["format_version"] == 1
    original = shutil.copytree(results, directory / "original")

    run_workflow(
        directory, DATA | {"study": "new", "trained": "results/s"}, "tables/predictions.tsv"
    )
    assert_predictions_equal(
        read_result_table(directory, "s"), read_result_table(directory, "new"), 2 * 24
    )
    assert boldlens.load(results).performance.equals(
        read_result_table(directory, "s", "performance")
    )

    user_file = write_file(results / "tables" / "notes.tsv", "user data")
    run_workflow(directory, study, "performance")
    archived_results = results / "work" / "release-0.1.0"
    for path in (path for path in original.rglob("*") if path.is_file() and path.name != "lock"):
        assert (archived_results / path.relative_to(original)).read_bytes() == path.read_bytes()
    assert boldlens.load(archived_results).models == ["fxpnet", "filter_prototypes"]
    user_file.unlink()
    run_workflow(directory, study | {"results_dir": "fresh"}, "performance")
    assert read_published_files(results) == read_published_files(directory / "fresh")
