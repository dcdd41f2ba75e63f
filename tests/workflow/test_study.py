"""The outputs of one small simulated study, and the jobs that each change reruns."""

import json
import shutil

import nibabel
import pytest

from boldlens.errors import UserError
from boldlens.io import PROJECT_ROOT
from boldlens.io.tables import read_table
from boldlens.settings import merge_settings
from tests.fitting import compute_auroc_within_folds
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    list_pending_jobs,
    run_snakemake,
    run_workflow,
)

pytestmark = pytest.mark.slow

SETTINGS = FAST_WORKFLOW_SETTINGS | {
    "models": ["ridge", "fxpnet"],
    "atlases": ["tiles20", "tiles40", "tiles60"],
    "folds": 2,
    "simulation": {"subjects": 20, "frames": 96, "vertices": 720},
    "model_settings": {"fxpnet": {"epochs": 2}},
}
SETTINGS["simulation"]["parcellations"] = {f"tiles{size}": size for size in (20, 40, 60, 80)}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A finished study. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("study")
    run_workflow(directory, SETTINGS)
    return directory


@pytest.fixture
def study_copy(directory, tmp_path):
    return shutil.copytree(directory, tmp_path, dirs_exist_ok=True)


def test_docs_list_every_output_file(directory):
    docs = "".join(
        (PROJECT_ROOT / "docs" / f"{name}.md").read_text() for name in ("outputs", "figures")
    )
    results = directory / "results" / "demo"
    paths = [*results.glob("*.*"), *results.glob("cohort/*"), *results.glob("tables/*")]
    names = {path.name for path in paths if not path.name.startswith("fxpnet_")}
    assert len(names) > 35
    assert [name for name in sorted(names) if f"{name}`" not in docs] == []
    for suffix in ("png", "svg", "pdf"):
        assert (results / "figures" / f"fxpnet_figure_8.{suffix}").exists()
    assert {path.name.split(".")[0] for path in results.glob("maps/*")} == {
        *SETTINGS["atlases"],
        "overlap",
    }
    assert json.loads((results / "provenance.json").read_text())["format_version"] == 3


def test_outputs_are_marked_simulated_and_omit_family_ids(directory):
    results = directory / "results" / "demo"
    for path in [*results.glob("tables/*"), *results.glob("cohort/*"), *results.glob("*/*.svg")]:
        text = path.read_text().lower()
        assert "simulated data" in text or text.count("\n") == 1, path
        assert "family1" not in text
    names = nibabel.load(results / "maps" / "tiles20.dscalar.nii").header.get_axis(0).name
    assert all(name.endswith("(simulated data)") for name in names)


def test_performance_matches_predictions(directory):
    tables = directory / "results" / "demo" / "tables"
    predictions = read_table(tables.parent / "work" / "predictions.tsv")
    scores = read_table(tables / "performance.tsv")
    values = scores.set_index(["atlas", "model", "metric"])["value"]
    assert len(predictions)
    for (atlas, model), model_predictions in predictions.groupby(["atlas", "model"]):
        assert len(model_predictions) == model_predictions["subject"].nunique() == 20
        (value,) = values[[(atlas, model, "auroc")]]
        assert value == pytest.approx(compute_auroc_within_folds(model_predictions))


def test_snakemake_report_includes_figures(study_copy):
    run_snakemake(study_copy, SETTINGS, "--report", "snakemake.html")
    assert "fxpnet_figure_5.png" in (study_copy / "snakemake.html").read_text()


def test_second_run_is_no_op_and_deleted_figure_is_restored(study_copy):
    assert "Nothing to be done" in run_snakemake(study_copy, SETTINGS).output
    figure = "results/demo/figures/fxpnet_figure_5.png"
    before = (study_copy / figure).read_bytes()
    for target in ("fxpnet_figure_5", figure):
        (study_copy / figure).unlink()
        run_snakemake(study_copy, SETTINGS, target)
        assert (study_copy / figure).read_bytes() == before


def test_a_dry_run_lists_the_jobs_and_writes_nothing(study_copy):
    before = {path: path.stat().st_mtime_ns for path in (study_copy / "results").rglob("*")}
    changed = merge_settings(SETTINGS, {"model_settings": {"fxpnet": {"dropout": 0.5}}})
    assert run_snakemake(study_copy, changed, "--dry-run").job_counts["train"] == 6
    assert {path: path.stat().st_mtime_ns for path in (study_copy / "results").rglob("*")} == before


@pytest.mark.parametrize(
    ("overrides", "cleaning_job_count", "training_job_count"),
    [
        ({"figures": {"dpi": 50}}, 0, 0),
        ({"regions": {"top": 5}, "training": {"side_by_side": 2}, "device": "cpu"}, 0, 0),
        ({"training": {"learning_rate": 0.01}}, 0, 6),
        ({"models": ["ridge", "fxpnet", "convnet"]}, 0, 6),
        ({"protocol": "published"}, 0, 6),
        ({"cleaning": {"harmonics": 1}}, 3, 6),
        ({"atlases": [*SETTINGS["atlases"], "tiles80"]}, 1, 2),
        ({"atlases": ["tiles20", "tiles60"]}, 0, 0),
    ],
)
def test_changed_setting_reruns_only_dependent_jobs(
    directory, overrides, cleaning_job_count, training_job_count
):
    jobs = list_pending_jobs(directory, merge_settings(SETTINGS, overrides))
    assert sum(job.startswith("clean_series") for job in jobs) == cleaning_job_count
    assert sum(job.startswith("train ") for job in jobs) == training_job_count


def test_invalid_setting_preserves_finished_results(study_copy):
    with pytest.raises(UserError, match="no column 'Grup'"):
        run_workflow(study_copy, SETTINGS | {"label": "Grup"})
    assert run_workflow(study_copy, SETTINGS) == []
