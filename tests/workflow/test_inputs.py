"""Run the workflow on each input layout, and on invalid inputs."""

import os
import re

import numpy as np
import pytest
import yaml

from boldlens.cohort import hcp7t_download
from boldlens.cohort.simulate import write_simulated_cohort
from boldlens.errors import UserError
from boldlens.io import PROJECT_ROOT
from boldlens.io.files import read_json
from boldlens.io.tables import read_table
from boldlens.settings import merge_settings
from tests import builders
from tests.builders import draw_noise, make_settings, write_file, write_hcp_run, write_participants
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    list_pending_jobs,
    read_result_table,
    run_snakemake,
    run_workflow,
)

pytestmark = pytest.mark.slow

DOCUMENTED_SETTINGS = re.findall(
    r"(?s)```yaml\n(.*?)```", (PROJECT_ROOT / "docs" / "your-data.md").read_text()
)
SMALL_STUDY = FAST_WORKFLOW_SETTINGS | {"models": ["tangent"], "folds": 2}
TABLE_STUDY = SMALL_STUDY | {
    "study": "s",
    "layout": "table",
    "data_dir": "data",
    "atlases": ["toy"],
}
TABLE_STUDY |= {"label": "sex", "positive": "F"}
HCP_STUDY = TABLE_STUDY | {"layout": "hcp", "label": "Gender", "atlases": ["glasser"]}


def assert_nothing_fitted(directory):
    cached_rules = {path.name for path in directory.glob("results/s/work/cache/*")}
    assert not {"train", "tune", "fit_linear"} & cached_rules


@pytest.mark.parametrize(
    "settings", list(map(yaml.safe_load, DOCUMENTED_SETTINGS)), ids=lambda s: s["layout"]
)
def test_each_documented_settings_file_runs(settings, tmp_path, request):
    layout = settings["layout"]
    overrides = {}
    if layout == "abide":
        overrides = {"atlas_dir": str(request.getfixturevalue("real_data") / "atlases")}
    options = {"atlas": "glasser"} if layout == "table" else {}
    getattr(builders, f"write_{layout}_tree")(tmp_path / settings["data_dir"], **options)
    run_workflow(tmp_path, settings | SMALL_STUDY | overrides, "tables/predictions.tsv")
    assert read_result_table(tmp_path, settings["study"])["subject"].nunique() == 12


def test_check_prints_plan_without_training(tmp_path):
    builders.write_hcp_tree(tmp_path / "data")
    for _ in range(2):
        run = run_snakemake(
            tmp_path, HCP_STUDY | {"models": ["fxpnet", "gat"], "seeds": 3}, "check"
        )
        # 2 models x 2 folds x 3 seeds, and 9 fits of ridge for the added value.
        assert re.search(
            r"(?s)Subjects: +12.*Glasser.*6 F \(positive\) and 6 M.*Fits: +21\n", run.output
        )
    assert_nothing_fitted(tmp_path)
    assert len(read_table(tmp_path / "results/s/cohort/runs.tsv")) == 12


def transpose_series(directory):
    for path in (directory / "series").iterdir():
        builders.write_text_table(path, draw_noise(360, 80))


def truncate_images(directory):
    for path in list(builders.write_hcp_tree(directory).rglob("*.nii"))[:2]:
        os.truncate(path, 50_000)


@pytest.mark.parametrize(
    ("overrides", "corrupt_data", "message"),
    [
        ({"modles": ["gat"]}, None, "Did you mean 'models'"),
        ({"models": ["fxpnett"]}, None, "Did you mean 'fxpnet'"),
        ({"label": "Gender"}, None, "participants.tsv: there is no column 'Gender'"),
        ({"select": {"sex": "F"}}, None, "two classes"),
        ({"folds": 10}, None, "Too few subjects for 10 folds"),
        ({"orientation": "frames_by_regions"}, transpose_series, "`atlases` and `orientation`"),
        (
            HCP_STUDY | {"participants": ["data/unrestricted.csv"], "groups": "none"},
            truncate_images,
            "truncated.*Fetch it again",
        ),
        ({"tr": 0.72}, None, "0.72 s by the setting, but 2 s by runs.tsv"),
    ],
)
def test_invalid_input_is_rejected_before_fitting(tmp_path, overrides, corrupt_data, message):
    atlas = "glasser" if corrupt_data else "toy"
    builders.write_table_tree(tmp_path / "data", atlas=atlas)
    if corrupt_data:
        corrupt_data(tmp_path / "data")
    with pytest.raises(UserError, match=message):
        run_workflow(tmp_path, TABLE_STUDY | {"atlases": [atlas]} | overrides)
    assert_nothing_fitted(tmp_path)


def test_failed_download_prints_one_error_message(tmp_path, server):
    builders.write_hcp_tree(tmp_path / "data")
    settings = HCP_STUDY | {
        "atlases": ["gordon"],
        "atlas_dir": "atlases",
        "atlas_mirror": server[1],
    }
    assert (
        "the download failed"
        in run_snakemake(tmp_path, settings, expect_failure=True).error_message
    )


def test_unavailable_target_reports_unmet_requirement(tmp_path):
    builders.write_table_tree(tmp_path / "data")
    message = run_snakemake(
        tmp_path, TABLE_STUDY, "fxpnet_figure_8", expect_failure=True
    ).error_message
    assert message == "This study cannot make fxpnet_figure_8: `models` does not include fxpnet."


def test_network_comparison_requires_more_than_the_whole_brain(tmp_path):
    builders.write_table_tree(tmp_path / "data")
    experiment = {"experiments": ["networks"], "region_sets": ["whole_brain"]}
    settings = TABLE_STUDY | {"models": ["cnn"], "architectures": experiment}
    run = run_snakemake(tmp_path, settings, "architectures_figure_4", expect_failure=True)
    assert "`architectures.region_sets` has only whole_brain" in run.error_message


def test_abide_is_downloaded_into_the_cache(tmp_path, server):
    builders.write_abide_tree(
        server[0], subdirectory="Outputs/cpac/nofilt_noglobal/rois_ez", atlas="ez"
    )
    settings = TABLE_STUDY | {
        "layout": "abide",
        "data_dir": None,
        "atlases": ["ez"],
        "label": "DX_GROUP",
    }
    settings |= {"positive": 1, "abide": {"url": server[1]}}
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    run = run_snakemake(tmp_path, settings | {"folds": "site"}, "performance", env=environment)
    assert "6 autism (positive)" in run.output
    assert read_result_table(tmp_path, "s").groupby("fold").size().tolist() in ([4, 8], [8, 4])
    assert len(list(tmp_path.glob("cache/**/*.1D"))) == 12


def test_hcp7t_series_are_downloaded_once_the_terms_are_accepted(tmp_path, server, real_data):
    subjects = [str(100_610 + index) for index in range(13)]
    columns = {"Gender": ["F", "M"] * 6 + ["F"], "7T_RS-fMRI_Count": [4] * 12 + [0]}
    write_participants(server[0] / hcp7t_download.PARTICIPANTS_PATH, subjects, "Subject", **columns)
    for index, subject in enumerate(subjects[:12]):
        for offset, run in enumerate(["REST1_7T_PA", "MOVIE2_7T_PA"][: 1 + (index > 0)]):
            rows = draw_noise(300, 268, seed=2 * index + offset)  # 3dROIstats starts with a tab
            text = "".join("\t" + "\t".join(map(str, row)) + "\n" for row in rows)
            name = f"{subject}_{run}_shen268_roi_ts_gsr.txt"
            write_file(server[0] / hcp7t_download.SERIES_PATH / name, text)
    settings = yaml.safe_load((PROJECT_ROOT / "studies" / "hcp7t_shen.yaml").read_text())
    settings |= {
        "hcp": {"shen_url": server[1]},
        "atlas_dir": str(real_data / "atlases"),
        "folds": 2,
    }
    options = {"env": os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}}
    run = run_snakemake(tmp_path, settings, "check", expect_failure=True, **options)
    assert "Open Access Data Use Terms" in run.error_message
    assert not list(tmp_path.glob("cache/**/*.txt"))
    settings["hcp"]["accept_terms"] = True
    assert "23 runs at TR 1 s" in run_snakemake(tmp_path, settings, "check", **options).output


def test_special_characters_are_preserved_and_escaped(tmp_path):
    ids = [
        "007",
        "NA1",
        "a b",
        "{x}",
        "O'Neil",
        '"q"',
        "żółć",
        "=1+1",
        "../up",
        "$(id)",
        "A*",
        "a;b",
    ]
    classes = ["$x_{1}$ <b>", "=é 'q'"]
    data, results = tmp_path / "dâta {a} 'b'", tmp_path / 'rés {ult} "s"'
    builders.write_table_tree(data, ids=ids, sexes=classes * 6)
    rows = [
        (
            subject,
            "r {1}",
            builders.write_dtseries(data / f"{index} {{é}}.dtseries.nii", seed=index).name,
        )
        for index, subject in enumerate(ids)
    ]
    builders.write_text_table(data / "runs.tsv", rows, ["subject", "run", "path"])
    before = {path: path.stat().st_mtime_ns for path in data.rglob("*")}
    settings = TABLE_STUDY | {
        "data_dir": str(data),
        "results_dir": str(results),
        "positive": classes[1],
    }
    run_snakemake(tmp_path, settings | {"atlases": ["glasser"], "per_run": True})

    predictions = read_table(results / "tables" / "predictions.tsv").set_index("subject")
    assert predictions["label"][ids].tolist() == [0, 1] * 6
    assert set(predictions["run"]) == {"r {1}"}
    assert "\t'=1+1\t" in (results / "tables" / "predictions.tsv").read_text()
    assert "$x_{1}$ &lt;b&gt;" in (results / "figures" / "quality.svg").read_text()
    page = (results / "report.html").read_text()
    assert ("$x_{1}$ &lt;b&gt;" in page, "$x_{1}$ <b>" in page) == (True, False)
    assert before == {path: path.stat().st_mtime_ns for path in data.rglob("*")}


def test_parcellation_is_incremental_and_unusable_runs_are_listed(tmp_path):
    def count_new_parcellations(settings=HCP_STUDY):
        before = set(tmp_path.glob("results/s/work/cache/parcellate/*/index.json"))
        run_workflow(tmp_path, settings, "check")
        indices = set(tmp_path.glob("results/s/work/cache/parcellate/*/index.json")) - before
        return sum(len(read_json(path)) for path in indices)

    data = builders.write_hcp_tree(tmp_path / "data", 18)
    write_hcp_run(data, "100210", values=np.ones((80, 360)))
    (data / "100206").rename(tmp_path / "later")
    assert count_new_parcellations() == 17
    excluded = read_table(tmp_path / "results/s/cohort/excluded.tsv").set_index("subject")["reason"]
    assert "no usable frames" in excluded["100210"]
    assert "no data" in excluded["100206"]

    (tmp_path / "later").rename(data / "100206")
    assert count_new_parcellations() == 1
    os.utime(write_hcp_run(data, "100210", seed=4), (1e9, 1e9))  # replaced by an older file
    assert count_new_parcellations() == 1
    assert len(read_table(tmp_path / "results/s/cohort/subjects.tsv")) == 18
    data.rename(tmp_path / "moved")
    assert list_pending_jobs(tmp_path, HCP_STUDY | {"data_dir": "moved"}, "check") == [
        "write_provenance"
    ]


@pytest.mark.parametrize("case", ["row-per-session", "scattered-censoring"])
def test_regression_cohorts_retain_all_subjects(case, real_data, tmp_path):
    directory = real_data.parent / "cases" / case
    if not directory.is_dir():
        pytest.skip("needs the directory of cases beside the real data")
    settings = yaml.safe_load((directory / "settings.yaml").read_text()) | FAST_WORKFLOW_SETTINGS
    settings |= {"atlas_dir": real_data / "atlases", "results_dir": tmp_path / "results" / "s"}
    run_workflow(directory, settings, "performance")
    assert read_result_table(tmp_path, "s")["subject"].nunique() == 12


@pytest.mark.exhaustive
def test_fxpnet_study_runs_on_simulated_hcp_tree(tmp_path, real_data):
    runs = [f"rfMRI_REST{session}_{phase}" for session in (1, 2) for phase in ("LR", "RL")]
    simulation = make_settings(simulation={"subjects": 12, "runs": runs, "frames": 260}).simulation
    write_simulated_cohort(tmp_path / "hcp", simulation, seed=0)
    settings = merge_settings(
        yaml.safe_load((PROJECT_ROOT / "studies" / "fxpnet_hcp.yaml").read_text())
        | FAST_WORKFLOW_SETTINGS,
        {"data_dir": "hcp", "atlas_dir": str(real_data / "atlases"), "folds": 2},
    )
    run_snakemake(tmp_path, settings)
    tables = tmp_path / "results" / "fxpnet_hcp" / "tables"
    assert read_table(tables / "fxpnet_table_3.tsv")["Run"].tolist() == runs * 4
    predictions = read_table(tables / "predictions.tsv")
    assert (predictions["predicted"] == (predictions["probability"] >= 0.5)).all()
    assert set(read_table(tables / "units.tsv")["unit_kind"]) == {"run"}
    assert "lateral area 9 L" in set(read_table(tables / "regions.tsv")["name"])


def test_table_layout_reads_real_hcp_series(tmp_path, real_cohorts):
    overrides = {"data_dir": str(real_cohorts / "hcp30"), "atlases": ["glasser"], "label": "Gender"}
    run_workflow(
        tmp_path, TABLE_STUDY | overrides | {"models": ["ridge"]}, "tables/predictions.tsv"
    )
    assert read_result_table(tmp_path, "s")["subject"].nunique() == 30
