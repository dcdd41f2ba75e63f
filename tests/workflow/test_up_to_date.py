"""Sequences of steps after which a results directory could be stale, or a user's file lost.

Each must end with the files of a fresh run, or with a user error and no file changed.
"""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import yaml

from boldlens.errors import UserError
from boldlens.figures import FIGURES
from boldlens.io import PROJECT_ROOT
from tests.builders import (
    build_toy_atlas,
    draw_noise,
    write_file,
    write_participants,
    write_table_tree,
    write_text_table,
)
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    list_pending_jobs,
    parse_jobs,
    read_published_files,
    run_snakemake,
    run_workflow,
    start_launcher,
)
from tests.workflow.slurm import wait_until

STUDY = FAST_WORKFLOW_SETTINGS | {
    "study": "s",
    "layout": "table",
    "data_dir": "data",
    "label": "sex",
}
STUDY |= {"positive": "F", "atlases": ["toy"], "models": ["ridge"], "folds": 2}
IDS = [f"s{index:02d}" for index in range(12)]
TARGET = "performance"


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    write_table_tree(directory / "data")
    run_workflow(directory, STUDY, TARGET)
    shutil.rmtree(directory / ".snakemake")
    return directory


@pytest.fixture
def directory(finished_study, tmp_path):
    """A copy of a finished study and its data, which its next run reads again."""
    return shutil.copytree(finished_study, tmp_path, dirs_exist_ok=True)


def change_labels(directory):
    write_participants(directory / "data" / "participants.tsv", IDS, sex=["F"] * 6 + ["M"] * 6)


def read_all_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {
        path: path.read_bytes() for path in paths if not {".snakemake", "my.yaml"} & set(path.parts)
    }


def assert_matches_fresh_run(directory, settings=STUDY, target=TARGET):
    shutil.rmtree(directory / "fresh", ignore_errors=True)
    run_workflow(directory, settings | {"results_dir": "fresh"}, target)
    assert "tables/performance.tsv" in read_published_files(directory / "fresh")
    assert read_published_files(directory / "results" / "s") == read_published_files(
        directory / "fresh"
    )


def test_new_runs_without_participants_fail_second_check(directory):
    participants = (directory / "data" / "participants.tsv").read_text()
    write_table_tree(directory / "data", subjects=24)
    write_file(directory / "data" / "participants.tsv", participants)
    before = read_published_files(directory / "results" / "s")
    assert (
        "12 of 24 subjects"
        in run_snakemake(directory, STUDY, "check", expect_failure=True).error_message
    )
    assert read_published_files(directory / "results" / "s") == before


def test_restored_backup_is_updated(directory):
    shutil.copytree(directory / "results", directory / "copy")
    change_labels(directory)
    run_workflow(directory, STUDY, TARGET)
    shutil.copytree(directory / "copy", directory / "results", dirs_exist_ok=True)
    run_snakemake(directory, STUDY, TARGET)
    assert_matches_fresh_run(directory)


@pytest.mark.parametrize(
    "options",
    [("--rerun-triggers", "mtime"), ("--no-hooks",)],
    ids=str,
)
def test_new_labels_are_used_regardless_of_snakemake_metadata(directory, options):
    change_labels(directory)
    os.utime(directory / "data" / "participants.tsv", (1e9, 1e9))
    assert not (directory / ".snakemake").exists()
    run_snakemake(directory, STUDY, TARGET, *options)
    assert_matches_fresh_run(directory)


def test_other_data_with_equal_names_sizes_and_mtimes_are_read(directory):
    shutil.copytree(directory / "data", directory / "other")
    for path in (directory / "other" / "series").iterdir():
        header, *rows = path.read_text().splitlines()
        write_file(
            path, "\n".join([header, *("\t".join(row.split("\t")[::-1]) for row in rows), ""])
        )
        shutil.copystat(directory / "data" / "series" / path.name, path)
        assert path.stat().st_size == (directory / "data" / "series" / path.name).stat().st_size
    assert "clean_series toy" in run_workflow(directory, STUDY | {"data_dir": "other"}, TARGET)
    assert_matches_fresh_run(directory, STUDY | {"data_dir": "other"})


@pytest.mark.slow
def test_jobs_exit_when_main_process_is_killed(directory):
    long_training = STUDY | {"models": ["mean_mlp"], "device": "cpu"}
    long_training["training"] = {"epochs": 100_000, "patience": 100_000, "checkpoint_seconds": 0}
    process = start_launcher(directory, long_training, TARGET, execution_options=("--cores", "1"))
    wait_until(lambda: any(directory.glob("results/s/work/cache/train/**/checkpoints/*/*")), 120)
    jobs = psutil.Process(process.pid).children(recursive=True)
    assert (
        "another run"
        in run_snakemake(directory, long_training, TARGET, expect_failure=True).error_message
    )
    process.kill()
    assert (process.wait(), bool(jobs)) == (-signal.SIGKILL, True)
    wait_until(lambda: not any(job.is_running() and job.status() != "zombie" for job in jobs), 20)
    short_training = long_training | {"training": {"epochs": 2}}
    run_workflow(directory, short_training, TARGET)
    assert_matches_fresh_run(directory, short_training)


@pytest.mark.slow
def test_check_reports_removal_of_outdated_report(directory):
    run_workflow(directory, STUDY)
    assert (
        "Outdated results were removed"
        in run_snakemake(directory, STUDY | {"seed": 1}, "check").output
    )


@pytest.mark.slow
def test_outdated_files_are_removed_and_reverting_reuses_fits(directory):
    two_models = STUDY | {"models": ["ridge", "cpm"]}
    results = directory / "results" / "s"
    run_workflow(directory, two_models, "report.html")
    before = read_published_files(results)
    assert {"report.html", "models/main/toy/cpm/fold-1.safetensors"} <= set(before)
    shuffled = STUDY | {"shuffle_labels": True}
    run_workflow(directory, shuffled, TARGET)
    assert_matches_fresh_run(directory, shuffled)
    assert not (results / "report.html").exists()

    assert run_workflow(directory, two_models, "report.html") == []
    assert read_published_files(results) == before
    assert "Freed" in run_snakemake(directory, two_models, "clean").output
    assert list_pending_jobs(directory, two_models, "report.html") == []
    assert "fit_linear main/toy/ridge" in " ".join(list_pending_jobs(directory, shuffled, TARGET))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"results_dir": ".", "data_dir": "cohort"}, "contains the input cohort"),
        ({"results_dir": "cohort", "data_dir": "cohort"}, "contains the input cohort"),
        ({"results_dir": "user"}, r"contains unrelated files \(atlases\)"),
        ({"results_dir": "similar"}, "contains unrelated files"),
        ({"results_dir": "user/atlases/user.tsv"}, "this is a file"),
        ({"trained": "copy"}, "contains a study, which this prediction would replace"),
        ({"trained": "results/s"}, "contains the input results/s"),
    ],
)
def test_unsuitable_results_directory_is_rejected(directory, overrides, message):
    shutil.copytree(directory / "data", directory / "cohort")
    shutil.copytree(directory / "results/s/models", directory / "copy/models")
    write_file(directory / "user" / "atlases" / "user.tsv", "user")
    write_file(directory / "similar" / "work" / "cohort.json", '{"subjects": []}')
    write_file(directory / "similar" / "provenance.json", '{"format_version": 1}')
    before = read_all_files(directory)
    with pytest.raises(UserError, match=message):
        run_workflow(directory, STUDY | overrides, "check")
    assert read_all_files(directory) == before


def test_user_files_in_results_directory_are_preserved(directory):
    user_files = [
        write_file(directory / "results/s" / name, "user")
        for name in ("atlases/user.tsv", ".partial-x")
    ]
    change_labels(directory)
    run_workflow(directory, STUDY, TARGET)
    user_files.append(write_file(directory / "results/s/tables/performance.tsv", "user"))
    with pytest.raises(UserError, match=r"performance.tsv: boldlens did not write this"):
        run_workflow(directory, STUDY | {"folds": 3}, TARGET)
    assert [path.read_text() for path in user_files] == ["user"] * 3


def copy_workflow(directory):
    for name in ("src", "rules", "workflow_scripts", "resources", "profiles", "envs", "studies"):
        shutil.copytree(PROJECT_ROOT / name, directory / name)
    for name in ("Snakefile", "config.yaml"):
        shutil.copy(PROJECT_ROOT / name, directory)
    return directory


def run_workflow_copy(directory, settings, target=TARGET):
    """Run the workflow in `directory`. Return its output and the jobs that it ran."""
    write_file(directory / "my.yaml", yaml.safe_dump(settings | {"verbose": True}))
    command = [sys.executable, "-m", "snakemake", target, "--configfile", "my.yaml"]
    output = subprocess.run(
        command, cwd=directory, capture_output=True, text=True, check=True
    ).stderr
    return output, parse_jobs(output)


def replace_in_file(path, old, new):
    assert old in path.read_text()
    write_file(path, path.read_text().replace(old, new))


@pytest.mark.slow
def test_comment_edit_and_moved_results_rerun_only_provenance(directory):
    run_workflow(directory, STUDY, TARGET)
    workflow_copy = copy_workflow(directory / "new")
    replace_in_file(
        workflow_copy / "src/boldlens/io/sheets.py", "import csv", "import csv  # a comment"
    )
    (directory / "results" / "s").rename(directory / "moved")
    output, jobs = run_workflow_copy(
        workflow_copy, STUDY | {"data_dir": "../data", "results_dir": "../moved"}
    )
    assert jobs == ["write_provenance"]  # of `data_dir`
    assert "ridge on toy: AUROC" in output


@pytest.mark.slow
def test_code_edit_reruns_dependents_only_if_output_changes(directory):
    run_workflow(directory, STUDY, TARGET)
    workflow_copy = copy_workflow(directory / "new")
    settings = STUDY | {"data_dir": "../data", "results_dir": "../results/s"}
    script = workflow_copy / "workflow_scripts/compute_connectivity.py"
    replace_in_file(script, "record_identities(outputs)", "record_identities(list(outputs))")
    assert run_workflow_copy(workflow_copy, settings)[1] == [
        "compute_connectivity toy/log_covariance",
        "write_provenance",
    ]
    replace_in_file(
        script,
        "iter_connectivity_vectors(series,",
        "(lambda *a: (v * 2 for v in iter_connectivity_vectors(*a)))(series,",
    )
    assert "fit_linear main/toy/ridge" in run_workflow_copy(workflow_copy, settings)[1]


@pytest.mark.slow
def test_refactoring_refits_nothing_and_figure_edit_redraws_only_that_figure(directory):
    workflow_copy = copy_workflow(directory / "new")
    settings = STUDY | {"data_dir": "../data", "results_dir": "../results/s"}
    replace_in_file(
        workflow_copy / "src/boldlens/training/solver.py",
        "class Solver",
        "UNUSED = 1\n\n\nclass Solver",
    )
    jobs = run_workflow_copy(workflow_copy, settings, "roc")[1]
    assert "plot_figure roc" in jobs
    assert not [job for job in jobs if job.startswith("fit_linear")]
    before = (directory / "results/s/figures/roc.svg").read_text()
    module = FIGURES["roc"].function.partition(".")[0]
    replace_in_file(
        workflow_copy / f"src/boldlens/figures/{module}.py", '"Sensitivity"', '"Edited label"'
    )
    assert run_workflow_copy(workflow_copy, settings, "roc")[1] == ["plot_figure roc"]
    assert "Edited label" not in before
    assert "Edited label" in (directory / "results/s/figures/roc.svg").read_text()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_reordered_atlases_match_fresh_run(tmp_path):
    for index, subject in enumerate(IDS):
        for atlas, names in (("one", list("abcd")), ("two", list("abcdef"))):
            write_text_table(
                tmp_path / f"data/{atlas}/{subject}.tsv",
                draw_noise(60, len(names), seed=index),
                names,
            )
    change_labels(tmp_path)
    overrides = STUDY | {"pattern": "{atlas}/{subject}.tsv", "tr": 2}
    for atlases in (["one", "two"], ["two", "one"]):
        run_workflow(tmp_path, overrides | {"atlases": atlases}, TARGET)
    assert_matches_fresh_run(tmp_path, overrides | {"atlases": ["two", "one"]})


def test_restoring_backup_does_not_overwrite_cached_series(directory):
    shutil.copytree(directory / "results", directory / "copy")
    other_settings = STUDY | {"cleaning": {"harmonics": 3}}
    run_workflow(directory, other_settings, "check")
    shutil.copytree(directory / "copy", directory / "results", dirs_exist_ok=True)
    run_workflow(directory, other_settings, TARGET)
    assert_matches_fresh_run(directory, other_settings)


def test_clean_retains_fits_of_copied_data(directory):
    run_workflow(directory, STUDY, "clean")
    assert not [job for job in run_workflow(directory, STUDY, "regions") if "fit_linear" in job]
    assert (
        "Run it separately"
        in run_snakemake(directory, STUDY, "all", "clean", expect_failure=True).error_message
    )


def test_changed_series_triggers_rerun(directory):
    write_text_table(
        directory / "data/series/3.tsv", draw_noise(80, 6, seed=99), list(build_toy_atlas().names)
    )
    run_workflow(directory, STUDY, TARGET)
    assert_matches_fresh_run(directory)


@pytest.mark.slow
def test_workflow_runs_as_snakemake_module(directory):
    change_labels(directory)
    text = f"""
rule user:
    input: "results/s/tables/performance.tsv"
    output: "user.tsv"
    shell: "cp {{input}} {{output}}"

module boldlens:
    snakefile: "{PROJECT_ROOT / "Snakefile"}"
    config: {STUDY}

use rule * from boldlens as brain_*
"""
    write_file(directory / "Snakefile", text)
    command = [sys.executable, "-m", "snakemake", "--cores", "1"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    write_file(
        directory / "Snakefile", text.replace("'study': 's'", "'study': 's', 'device': 'cpu'")
    )
    output = subprocess.run(
        command, cwd=directory, capture_output=True, text=True, check=True
    ).stderr
    assert set(parse_jobs(output)) <= {
        "brain_write_provenance",
        "brain_publish",
        "brain_request_file",
        "user",
    }
    assert_matches_fresh_run(directory, target="tables/performance.tsv")
    assert (directory / "user.tsv").read_bytes() == read_published_files(directory / "fresh")[
        "tables/performance.tsv"
    ]
