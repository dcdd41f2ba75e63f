"""After any sequence of edits, partial runs, copies and kills, results equal a fresh run's."""

import os
import shutil
import signal
import time

import numpy as np
import pytest

from tests.builders import draw_noise, write_participants, write_text_table
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    LOCAL_OPTIONS,
    read_published_files,
    run_snakemake,
    run_workflow,
    start_launcher,
)

STUDY = FAST_WORKFLOW_SETTINGS | {
    "study": "s",
    "layout": "table",
    "data_dir": "data",
    "label": "y",
    "tr": 2,
}
STUDY |= {"positive": "a", "pattern": "{atlas}/{subject}.tsv", "atlases": ["one"], "folds": 2}
STUDY |= {"models": ["ridge"], "orientation": "frames_by_regions"}
SETTING_CHOICES = {
    "models": [["ridge"], ["ridge", "cpm"], ["cpm", "ridge"], ["tangent", "filter_prototypes"]],
    "atlases": [["one"], ["two"], ["one", "two"], ["two", "one"]],
    "folds": [2, 3],
    "seed": [1, 2],
    "shuffle_labels": [False, True],
    "cleaning": [{"harmonics": 0}, {"harmonics": 1}],
    "confounds": [{"remove": []}, {"remove": ["age"]}],
}
TARGETS = ["check", "performance", "regions", "connections", "tables/chance.tsv", "clean"]
FINAL_TARGETS = ["performance", "regions", "connections"]


class RandomScenario:
    """Random operations on one study. `runner` has the signature of `run_workflow`."""

    def __init__(self, directory, seed, runner):
        self.directory = directory
        self.results = directory / "results" / "s"
        self.rng = np.random.default_rng(seed)
        self.settings = dict(STUDY)
        self.subject_count = 16
        self._run_workflow = runner
        for index in range(self.subject_count):
            self.write_series(index)
        self.permute_labels()

    def choose_random(self, choices):
        return choices[self.rng.integers(len(choices))]

    def write_series(self, index=None):
        index = self.rng.integers(self.subject_count) if index is None else index
        for atlas, region_count in (("one", 6), ("two", 8)):
            values = draw_noise(60, region_count, seed=self.rng.integers(2**31))
            path = write_text_table(self.directory / "data" / atlas / f"s{index}.tsv", values)
            os.utime(path, (1e9, 1e9))

    def permute_labels(self):
        ids = [f"s{index}" for index in range(self.subject_count)]
        labels = self.rng.permutation(np.resize(["a", "b"], len(ids)))
        write_participants(
            self.directory / "data/participants.tsv", ids, y=labels, age=range(len(ids))
        )

    def add_subject(self):
        self.subject_count += 1
        self.write_series(self.subject_count - 1)
        self.permute_labels()

    def change_setting(self):
        key = self.choose_random(list(SETTING_CHOICES))
        self.settings[key] = self.choose_random(SETTING_CHOICES[key])

    def run_target(self):
        self._run_workflow(self.directory, self.settings, self.choose_random(TARGETS))

    def create_backup(self):
        shutil.rmtree(self.directory / "copy", ignore_errors=True)
        shutil.copytree(self.results, self.directory / "copy")

    def restore_backup(self):
        if self.rng.random() < 0.5:
            shutil.rmtree(self.results)
        shutil.copytree(self.directory / "copy", self.results, dirs_exist_ok=True)

    def delete_file(self):
        files = sorted(path for path in self.results.rglob("*.*") if path.is_file())
        self.choose_random(files).unlink()

    def kill_run(self):
        """Kill a run after a random number of jobs have started. A new seed ensures jobs."""
        self.settings["seed"] = int(self.rng.integers(3, 10**6))
        log_count = len(self._list_job_logs()) + self.rng.integers(1, 8)
        process = start_launcher(self.directory, self.settings, "regions")
        while len(self._list_job_logs()) < log_count and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL

    def _list_job_logs(self):
        return list(self.results.glob("work/cache/**/job.log"))

    def assert_matches_fresh_run(self):
        for target in FINAL_TARGETS:
            self._run_workflow(self.directory, self.settings, target)
        # Files that earlier targets published must be current too.
        actual = read_published_files(self.results)
        for target in [*FINAL_TARGETS, *actual]:
            if not (self.directory / "fresh" / target).exists():
                run_workflow(self.directory, self.settings | {"results_dir": "fresh"}, target)
        assert "tables/regions.tsv" in actual
        assert actual == read_published_files(self.directory / "fresh")


def run_in_new_process(directory, settings, target):
    target = f"results/s/{target}" if "/" in target else target
    run_snakemake(directory, settings, target, execution_options=LOCAL_OPTIONS)


def run_scenario(directory, seed, runner, kill_count):
    scenario = RandomScenario(directory, seed, runner)
    runner(directory, scenario.settings, "performance")
    scenario.create_backup()
    steps = [
        scenario.permute_labels,
        scenario.add_subject,
        scenario.write_series,
        scenario.create_backup,
        scenario.restore_backup,
        scenario.delete_file,
        *[scenario.change_setting, scenario.run_target] * 3,
    ]
    sequence = [scenario.choose_random(steps) for _ in range(9)] + [scenario.kill_run] * kill_count
    for step in scenario.rng.permutation(sequence):
        step()
    scenario.assert_matches_fresh_run()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_sequence_matches_fresh_run(tmp_path, seed):
    run_scenario(tmp_path, seed, run_workflow, kill_count=int(seed == 0))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(2, 102))
def test_random_sequence_with_kill_matches_fresh_run(tmp_path, seed):
    runner = run_in_new_process if seed % 10 == 0 else run_workflow
    run_scenario(tmp_path, seed, runner, kill_count=1)
