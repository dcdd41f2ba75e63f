"""The architecture study on simulated 7T cohorts, with a planted effect."""

import pytest
import yaml

from boldlens.cohort.simulate import write_simulated_cohort
from boldlens.io import PROJECT_ROOT
from boldlens.io.tables import read_table
from boldlens.settings import merge_settings
from boldlens.study.experiments import get_experiment
from boldlens.training.views import SHUFFLES
from tests import builders
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    list_pending_jobs,
    read_result_table,
    run_snakemake,
    run_workflow,
    select_rows,
)

STUDY = (
    yaml.safe_load((PROJECT_ROOT / "studies" / "architectures_hcp7t.yaml").read_text())
    | FAST_WORKFLOW_SETTINGS
)
RUNS = ["rfMRI_REST1_7T_PA", "tfMRI_MOVIE1_7T_AP"]
SMALL_CNN_SETTINGS = {"epochs": 12, "batch_size": 8, "learning_rate": 0.003, "sign_flips": True}


def run_architecture_study(directory, kind, runs, **overrides):
    """Simulate an effect of this `kind`, run the study, and return the CNN's AUROC rows."""
    simulation = {
        "subjects": 64,
        "runs": runs,
        "frames": 200,
        "tr": 1,
        "vertices": 1000,
        "effect": 1.5,
    }
    simulation |= {"kind": kind, "network": "Dorsal-Attention"}
    write_simulated_cohort(
        directory / "hcp",
        builders.make_settings(simulation=simulation).simulation,
        0,
        STUDY["label"],
    )
    settings = {"data_dir": "hcp", "folds": 2, "search": {"trials": 0}, "figures": {"dpi": 300}}
    settings["model_settings"] = {"cnn": SMALL_CNN_SETTINGS | {"filters": [16, 32, 16]}}
    run_snakemake(directory, merge_settings(merge_settings(STUDY, settings), overrides))
    scores = read_table(directory / "results/architectures_hcp7t/tables/architectures.tsv")
    return select_rows(scores, metric="auroc", model="cnn")


def average_scores(scores, experiment_name, column):
    return select_rows(scores, experiment=experiment_name).groupby(column)["value"].mean()


@pytest.mark.exhaustive
def test_covariance_effect_is_localized_and_survives_frame_shuffling(tmp_path):
    overrides = {"models": ["cnn", "mean_mlp"], "architectures": {"compared": ["cnn", "mean_mlp"]}}
    scores = run_architecture_study(tmp_path, "coupling", RUNS, **overrides)
    figures = {path.stem for path in tmp_path.glob("results/*/figures/architectures_*.png")}
    assert figures == {f"architectures_figure_{n}" for n in range(2, 9)} | {"architectures_readout"}
    networks = average_scores(scores, "networks", "region_set").drop("whole_brain")
    assert (len(networks), networks.idxmax()) == (13, "Dorsal-Attention")
    assert (
        average_scores(scores, "random_sets", "region_set")["Dorsal-Attention"]
        < networks.max() - 0.1
    )
    shuffles = average_scores(scores, "shuffles", "condition")
    for shuffled_sets in ("training", "both"):
        assert shuffles[f"frames_per_subject {shuffled_sets}"] > 0.85
        assert shuffles[f"frames_per_region {shuffled_sets}"] < 0.7


@pytest.mark.exhaustive
def test_timing_effect_vanishes_with_frame_shuffling(tmp_path):
    architectures = {"experiments": ["shuffles"], "compared": [], "focus": ["Dorsal-Attention"]}
    scores = run_architecture_study(
        tmp_path, "timing", RUNS[:1], tasks="rest7t", models=["cnn"], architectures=architectures
    )
    shuffles = average_scores(scores, "shuffles", "condition")
    assert shuffles["intact"] > 0.85
    assert shuffles["regions_alike both"] > 0.85
    assert shuffles["frames_per_subject both"] < 0.7


def test_readout_experiment_excludes_custom_modules():
    overrides = {"custom_models": {"custom": {"class": "my.py:Net", "input": "runs"}}}
    settings = builders.make_settings(
        models=["custom", "cnn"], architectures={"experiments": "readout"}, **overrides
    )
    assert get_experiment("readout").list_models(settings) == ["cnn"]


@pytest.mark.slow
def test_search_is_shared_by_main_fit_and_ablations(tmp_path):
    builders.write_table_tree(tmp_path / "data", subjects=24)
    settings = FAST_WORKFLOW_SETTINGS | {
        "study": "s",
        "layout": "table",
        "data_dir": "data",
        "atlases": ["toy"],
    }
    settings |= {"label": "sex", "positive": "F", "folds": 2, "models": ["mean_mlp"]}
    settings |= {"training": {"epochs": 2}, "search": {"trials": 3, "inner_folds": 2}}
    settings["architectures"] = {"experiments": ["durations"]}
    for target in ("architectures_figure_7", "tables/trials.tsv"):
        run_workflow(tmp_path, settings, target)
    assert "23 (12 in searches)" in (tmp_path / "results/s/cohort/plan.txt").read_text()
    assert read_result_table(tmp_path, "s", "trials")["best"].sum() == 2

    extended = merge_settings(
        settings, {"architectures": {"experiments": ["durations", "readout"]}}
    )
    fits = [
        job
        for job in list_pending_jobs(tmp_path, extended, "architectures_figure_7")
        if job.startswith(("train", "tune", "fit_linear"))
    ]
    assert [job.split("/")[0] for job in fits] == ["train readout"] * 2


@pytest.mark.slow
def test_intact_whole_brain_reuses_main_fits(tmp_path):
    builders.write_table_tree(tmp_path / "data", subjects=24)
    settings = FAST_WORKFLOW_SETTINGS | {"study": "s", "layout": "table", "data_dir": "data"}
    settings |= {"atlases": ["toy"], "label": "sex", "positive": "F", "folds": 2}
    settings |= {"models": ["mean_mlp"], "training": {"epochs": 2}}
    settings["architectures"] = {
        "experiments": ["networks", "shuffles"],
        "shuffle_scopes": "training",
    }
    run_workflow(tmp_path, settings, "tables/architectures.tsv")
    scores = select_rows(read_result_table(tmp_path, "s", "architectures"), metric="auroc")
    intact = select_rows(scores, condition="intact")
    assert sorted(intact["experiment"]) == ["main", "networks", "shuffles"]
    assert len(intact[["value", "ci_low", "regions"]].drop_duplicates()) == 1
    assert len(scores) - len(intact) == len(SHUFFLES)
