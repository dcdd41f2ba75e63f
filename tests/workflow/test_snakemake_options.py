"""Snakemake's command-line options behave as its documentation describes."""

import os
import re
import shutil

import pytest

from benchmarks.rule_graph import list_edges
from boldlens.io import PROJECT_ROOT
from tests.builders import write_file, write_table_tree
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    parse_jobs,
    read_published_files,
    run_forked,
    run_workflow,
)

STUDY = FAST_WORKFLOW_SETTINGS | {
    "study": "s",
    "layout": "table",
    "data_dir": "data",
    "label": "sex",
}
STUDY |= {"positive": "F", "atlases": ["toy"], "models": ["ridge"], "folds": 2, "verbose": True}


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    write_table_tree(directory / "data")
    run_workflow(directory, STUDY, "roc")
    return directory


@pytest.fixture
def directory(finished_study, tmp_path):
    """A copy of the results and of Snakemake's metadata, beside a link to the data."""
    (tmp_path / "data").symlink_to(finished_study / "data")
    for name in ("results", ".snakemake"):
        shutil.copytree(finished_study / name, tmp_path / name)
    return tmp_path


def run_successfully(directory, *arguments, settings=STUDY):
    result = run_forked(directory, settings, *arguments)
    assert result.returncode == 0, result.output[-3000:]
    return result.output


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("roc", []),
        ("roc -f", ["plot_figure roc"]),
        ("roc -R roc", ["plot_figure roc"]),
        ("results/s/tables/chance.tsv -f", ["score"]),
        ("roc -R plot_figure", ["plot_figure roc"]),
        ("roc -R score", ["plot_figure roc", "score"]),
    ],
)
def test_forcing_reruns_rule_and_its_dependents(directory, arguments, expected):
    before = read_published_files(directory / "results/s")
    assert parse_jobs(run_successfully(directory, *arguments.split())) == expected
    assert read_published_files(directory / "results/s") == before


def test_forcing_all_reruns_every_rule_once(directory):
    before = read_published_files(directory / "results/s")
    jobs = parse_jobs(run_successfully(directory, "roc", "-F"))
    assert {"clean_series toy", "fit_linear main/toy/ridge", "plot_figure roc"} <= set(jobs)
    assert len(jobs) == len(set(jobs))
    assert read_published_files(directory / "results/s") == before


def test_a_cached_path_is_not_written_under_other_settings(directory):
    (path,) = directory.glob("results/s/work/cache/fit_linear/*/main/toy/ridge/*/predictions.tsv")
    before = path.read_bytes()
    settings = STUDY | {"training": {"threshold": 0.9}}
    result = run_forked(directory, settings, path.relative_to(directory), "-f")
    assert "belongs to other settings" in result.error_message
    assert path.read_bytes() == before


def test_reordered_modification_times_rerun_nothing(directory):
    for index, path in enumerate(sorted(directory.glob("results/s/work/cache/**/*.*"))):
        os.utime(path, (1e9 + index, 1e9 + index))
    assert run_workflow(directory, STUDY, "roc") == []


def test_until_stops_after_a_rule(directory):
    output = run_successfully(directory, "--until", "fit_linear", settings=STUDY | {"seed": 1})
    rules = {job.split()[0] for job in parse_jobs(output)}
    assert "fit_linear" in rules
    assert not {"score", "attribute", "plot_figure"} & rules


def test_touch_runs_no_job_and_does_not_mark_stale_results_current(directory):
    before = read_published_files(directory / "results/s")
    run_successfully(directory, "roc", "--touch", "-F")
    assert run_workflow(directory, STUDY, "roc") == []
    assert read_published_files(directory / "results/s") == before
    run_successfully(directory, "roc", "--touch", settings=STUDY | {"seed": 1})
    assert "fit_linear main/toy/ridge" in run_workflow(directory, STUDY | {"seed": 1}, "roc")


def test_summary_lists_real_files_with_their_rules(directory):
    output = run_successfully(directory, "performance", "--summary")
    assert re.search(r"tables/performance\.tsv\t.*\tscore\t.*\tok\tno update", output)
    assert re.search(r"tables/anova\.tsv\t.*\tmissing\tupdate pending", output)


def test_set_resources_and_threads_override_the_estimates(directory):
    options = ["--set-resources", "fit_linear:mem_mb=1234", "--set-threads", "fit_linear=2"]
    output = run_successfully(directory, "roc", "-n", *options, settings=STUDY | {"seed": 1})
    assert re.search(r"rule fit_linear:\n( .*\n)* +threads: 2\n +resources: .*mem_mb=1234", output)


def test_the_job_graph_of_a_new_study_has_a_job_per_fold(tmp_path):
    graph = run_successfully(tmp_path, "--dag", settings={"folds": 3, "atlases": ["glasser"]})
    assert len(re.findall(r'label = "train\b', graph)) == 3
    assert not (tmp_path / "results").exists()


def test_the_rule_graph_in_the_docs_is_that_of_the_demo(tmp_path):
    edges = list_edges(run_successfully(tmp_path, "--rulegraph", "mermaid-js", settings={}))
    documented = set(
        re.findall(r"(\w+)&#45;&gt;(\w+)", (PROJECT_ROOT / "docs/rulegraph.svg").read_text())
    )
    assert documented <= edges, "run: python -m benchmarks.rule_graph"
    assert {rule for edge in documented for rule in edge} == {
        rule for edge in edges for rule in edge
    }


def test_failed_job_reports_cause_and_next_step(directory):
    source = "from sklearn.svm import SVC\nclass Custom(SVC):\n    def fit(self, *a, **k): 1 / 0\n"
    write_file(directory / "custom.py", source)
    model = {"class": "custom.py:Custom", "input": "correlation"}
    settings = STUDY | {"models": ["custom"], "custom_models": {"custom": model}, "verbose": False}
    result = run_forked(directory, settings, "performance")
    assert result.returncode == 1
    assert "division by zero" in result.output
    assert "run the same command again" in result.output
