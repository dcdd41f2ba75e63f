"""A results directory that was shared without work/ retains all its results."""

import json
import shutil

import pytest

import boldlens
from tests.builders import write_file, write_table_tree
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    read_published_files,
    run_snakemake,
    run_workflow,
)

STUDY = FAST_WORKFLOW_SETTINGS | {
    "study": "s",
    "layout": "table",
    "data_dir": "data",
    "label": "sex",
}
STUDY |= {"positive": "F", "atlases": ["toy"], "models": ["ridge"], "folds": 2}


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    write_table_tree(directory / "data")
    run_workflow(directory, STUDY)
    shutil.rmtree(directory / "results/s/work")
    return directory


@pytest.fixture
def results(finished_study, tmp_path):
    """A copy of the results, beside a link to the original data."""
    (tmp_path / "data").symlink_to(finished_study / "data")
    return shutil.copytree(finished_study / "results/s", tmp_path / "results/s")


@pytest.mark.parametrize("target", ["all", "check", "performance", "regions", "roc", "clean"])
def test_no_target_changes_or_refits_a_current_result(results, tmp_path, target):
    expected = read_published_files(results), (results / "provenance.json").read_text()
    jobs = run_workflow(tmp_path, STUDY, target)
    assert (read_published_files(results), (results / "provenance.json").read_text()) == expected
    assert not any(job.startswith(("train", "tune", "fit_linear", "store_models")) for job in jobs)


def test_check_preserves_every_file(results, tmp_path):
    expected = read_published_files(results)
    assert "The inputs are in order" in run_snakemake(tmp_path, STUDY, "check").output
    assert read_published_files(results) == expected


@pytest.mark.parametrize("target", ["check", "connections"])
def test_models_stay_current_when_the_data_are_copied(results, finished_study, tmp_path, target):
    (tmp_path / "data").unlink()
    shutil.copytree(finished_study / "data", tmp_path / "data")
    expected = read_published_files(results)
    run_workflow(tmp_path, STUDY, target)
    assert read_published_files(results) == expected


def test_check_with_other_settings_changes_nothing(results, tmp_path):
    expected = read_published_files(results)
    assert "is unchanged" in run_snakemake(tmp_path, STUDY | {"seed": 1}, "check").output
    assert read_published_files(results) == expected


@pytest.mark.parametrize("has_sources", [True, False])
def test_outdated_results_are_archived_as_complete_study(results, tmp_path, has_sources):
    if not has_sources:  # as release 0.2.0 wrote it
        manifest = json.loads((results / "contents.json").read_text())
        del manifest["sources"], manifest["identities"]
        write_file(results / "contents.json", json.dumps(manifest))
    expected = read_published_files(results)
    run_workflow(tmp_path, STUDY | {"seed": 1}, "connections")
    (archive,) = results.glob("work/outdated/*")
    assert read_published_files(archive) == expected
    assert boldlens.load(archive).models == ["ridge"]
    assert "report.html" not in read_published_files(results)


def test_directory_option_does_not_modify_launch_directory(results, tmp_path):
    other_run = write_file(tmp_path / "launch/results/s/work/run.json", "{}")
    (results / "tables/chance.tsv").unlink()
    output = run_snakemake(tmp_path / "launch", STUDY, "performance", "-d", tmp_path).output
    assert ("ridge on toy: AUROC" in output, "failed" in output) == (True, False)
    assert (results / "tables/chance.tsv").exists()
    assert other_run.exists()
