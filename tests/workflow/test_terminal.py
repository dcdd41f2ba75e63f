"""The command line and its terminal output."""

import os
import re
import signal
import subprocess

import pytest

from boldlens import __version__
from boldlens.errors import UserError
from boldlens.workflow.launcher import normalize_arguments
from snakemake_logger_plugin_boldlens import format_duration
from tests.builders import write_table_tree
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    LAUNCHER_COMMAND,
    LOCAL_OPTIONS,
    read_result_table,
    run_snakemake,
    start_launcher,
    wait_for_exit,
)
from tests.workflow.slurm import wait_until

STUDY = FAST_WORKFLOW_SETTINGS | {
    "study": "s",
    "layout": "table",
    "data_dir": "data",
    "label": "sex",
}
STUDY |= {"positive": "F", "folds": 2}


@pytest.mark.slow
def test_run_prints_plan_and_summary_and_logs_jobs(tmp_path):
    write_table_tree(tmp_path / "data")
    lines = run_snakemake(tmp_path, STUDY, execution_options=LOCAL_OPTIONS).output.splitlines()
    assert len(lines) <= 25
    assert max(map(len, lines[1:])) <= 100
    assert "  Models:    ridge, filter_prototypes, tangent" in lines
    score, verdict, other_models, *final_lines = lines[-5:]
    assert score.startswith("ridge on toy: AUROC 0.")
    is_above_chance = read_result_table(tmp_path, "s", "chance")["above_chance"].any()
    assert verdict.startswith("No confound is known" if is_above_chance else "No model is above")
    assert re.fullmatch(r"Other models: filter_prototypes 0\.\d\d, tangent 0\.\d\d\.", other_models)
    assert final_lines == ["0 of 12 subjects were excluded.", "The report is results/s/report.html"]
    assert "Finished job" in (tmp_path / "results/s/logs/run.log").read_text()
    targets = ["check", "results/s/tables/edges.tsv", "performance"]
    verbose_run = run_snakemake(
        tmp_path, STUDY | {"verbose": True, "seed": 1, "models": "cpm"}, *targets
    )
    assert "Finished job" in verbose_run.output


def test_sigint_prints_one_line_without_traceback(tmp_path):
    write_table_tree(tmp_path / "data")
    long_training = STUDY | {
        "models": ["mean_mlp"],
        "training": {"epochs": 10**5, "patience": 10**5},
    }
    process = start_launcher(
        tmp_path, long_training, "performance", execution_options=("--cores", "1")
    )
    wait_until(lambda: any(tmp_path.glob("results/s/work/cache/train/**/*.log")))
    os.killpg(process.pid, signal.SIGINT)
    output = wait_for_exit(process, expect_failure=True).output
    assert output.splitlines()[-1] == "Interrupted. Run the same command to resume."
    assert "Traceback" not in output


def test_help_is_short_and_version_matches_package():
    outputs = [
        subprocess.check_output([*LAUNCHER_COMMAND, flag], text=True)
        for flag in ("-h", "--version")
    ]
    assert (outputs[0].startswith("usage: boldlens"), outputs[0].count("\n") <= 30) == (True, True)
    assert outputs[1] == f"boldlens {__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("chek", "Did you mean 'check'"),
        ("--configfile mien.yaml", "mien.yaml: there is no such file"),
        ("--config my.yaml", "For a file, use --configfile"),
    ],
)
def test_invalid_argument_is_reported(arguments, message):
    with pytest.raises(UserError, match=message):
        normalize_arguments(arguments.split())


def test_targets_may_follow_config_options():
    arguments = [
        "--configfile",
        __file__,
        "check",
        "--config",
        "a=1",
        "roc",
        "--forcerun",
        "plot_figure",
    ]
    assert normalize_arguments(arguments) == [
        "check",
        "roc",
        *arguments[:2],
        *arguments[3:5],
        *arguments[6:],
    ]


def test_remaining_time_is_rounded():
    assert list(map(format_duration, (2, 43, 400, 9000))) == ["5 s", "45 s", "7 min", "2.5 h"]
