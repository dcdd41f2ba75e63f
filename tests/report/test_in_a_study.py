"""A real workflow run supplies the report's inputs."""

import json

import pytest

from tests import builders
from tests.report.factories import DATA_PROVENANCE
from tests.workflow.invoke import FAST_WORKFLOW_SETTINGS, run_workflow

ABIDE = {"study": "s", "layout": "abide", "data_dir": "data", "label": "DX_GROUP", "positive": 1}
ABIDE |= FAST_WORKFLOW_SETTINGS | {"atlases": ["mine"], "folds": 2, "models": ["ridge"]}


@pytest.fixture
def study_directory(tmp_path):
    builders.write_abide_tree(tmp_path / "data", 16, "Outputs/cpac/filt_noglobal/rois_mine", "mine")
    return tmp_path


def test_provenance_has_keys_that_methods_read(study_directory):
    run_workflow(study_directory, ABIDE, "check")
    data = json.loads((study_directory / "results" / "s" / "provenance.json").read_text())["data"]
    assert set(data) >= set(DATA_PROVENANCE)
    assert data["pipelines"] == {"mine": "cpac/filt_noglobal"}


@pytest.mark.slow
def test_methods_of_study_and_of_its_prediction(study_directory):
    run_workflow(
        study_directory, ABIDE | {"models": ["ridge", "mean_mlp"], "training": {"epochs": 2}}
    )
    results = study_directory / "results"
    text = (results / "s" / "methods.txt").read_text(encoding="utf-8")
    assert "C-PAC pipeline, with band-pass filtering (0.01 to 0.1 Hz) and without global" in text
    assert "Mean MLP was trained with AdamW" in text
    assert "for 2 epochs" in text
    assert "10.1038/mp.2013.78" in (results / "s" / "references.bib").read_text()

    run_workflow(study_directory, ABIDE | {"study": "new", "trained": "results/s"})
    text = (results / "new" / "methods.txt").read_text(encoding="utf-8")
    assert "The models had been trained on 16 subjects in the study s" in text
