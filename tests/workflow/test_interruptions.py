"""A study that is cancelled, killed or out of disk space resumes to identical results."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.workflow import slurm
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    LOCAL_OPTIONS,
    run_snakemake,
    start_launcher,
)

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

SETTINGS = FAST_WORKFLOW_SETTINGS | {
    "models": ["fxpnet", "ridge"],
    "atlases": ["tiles40"],
    "folds": 2,
    "device": "cpu",  # the fake GPUs are granted, but cannot compute
    "training": {"checkpoint_seconds": 0},
    "model_settings": {"fxpnet": {"epochs": 40, "patience": None}},
    "simulation": {"subjects": 16, "frames": 96, "vertices": 720, "parcellations": {"tiles40": 40}},
}
TARGETS = ("performance", "regions", "results/demo/figures/performance.png")
LAST_OUTPUTS = {
    "simulate": "simulated/participants.csv",
    "parcellate": "index.json",
    "clean_series": "connectome.npy",
    "check_study": "cohort/plan.txt",
    "train": "models.safetensors",
    "attribute": "checks.tsv",
    "score": "answer.txt",
    "plot_figure": "figures/[!.]*.pdf",
}


def read_results(directory):
    root = directory / "results" / "demo"
    assert not list(root.rglob(".partial*"))
    paths = [*root.glob("tables/*"), *root.glob("figures/*"), *root.glob("models/*/*/*/*")]
    return {path.relative_to(root): path.read_bytes() for path in paths}


def is_mid_training(directory):
    return any(directory.glob("results/demo/work/cache/train/**/checkpoints/*/[!.]*"))


@pytest.fixture(scope="module")
def expected_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    run_snakemake(directory, SETTINGS, *TARGETS)
    return read_results(directory)


def parse_megabytes(size):
    return float(size[:-1]) * {"M": 1, "G": 1024}[size[-1]]


@pytest.mark.skipif(not slurm.is_available(), reason="needs root, SLURM and munge")
def test_cancelled_slurm_job_is_retried_with_more_resources(
    expected_results, tmp_path, tmp_path_factory
):
    settings = SETTINGS | {"cluster": {"cpu_partition": "cpu", "gpu_partition": "gpu"}}
    profile = ("--workflow-profile", "slurm", "--slurm-init-seconds-before-status-checks", "1")
    profile += ("--seconds-between-status-checks", "1")
    with (
        slurm.start_cluster(tmp_path_factory.mktemp("slurm")) as cluster,
        ThreadPoolExecutor() as pool,
    ):
        options = {"env": cluster.env, "prefix": cluster.prefix, "execution_options": profile}
        run = pool.submit(run_snakemake, tmp_path, settings, *TARGETS, **options)
        slurm.wait_until(lambda: run.done() or is_mid_training(tmp_path), 300)
        training = (job for job in cluster.list_jobs() if "rule_train" in job["StdOut"])
        cancelled_job = next(job for job in training if job["JobState"] == "RUNNING")
        cluster.run_command("scancel", cancelled_job["JobId"])
        run.result()
        jobs = cluster.list_jobs()

    assert read_results(tmp_path) == expected_results
    gpu_jobs = [job for job in jobs if "fxpnet" in job["StdOut"]]
    assert {(job["Partition"], job["TresPerJob"]) for job in gpu_jobs} == {("gpu", "gres:gpu:1")}
    cpu_jobs = [job for job in jobs if job not in gpu_jobs]
    assert {(job["Partition"], job.get("TresPerJob")) for job in cpu_jobs} == {("cpu", None)}
    log_directory = cancelled_job["StdOut"].rpartition("/")[0]
    cancelled, retried = (job for job in gpu_jobs if job["StdOut"].startswith(log_directory))
    assert (cancelled["JobState"], retried["JobState"]) == ("CANCELLED", "COMPLETED")
    assert parse_megabytes(retried["MinMemoryNode"]) > parse_megabytes(cancelled["MinMemoryNode"])
    assert retried["TimeLimit"] > cancelled["TimeLimit"]  # both are hh:mm:ss


@pytest.mark.skipif(not slurm.is_available(), reason="needs root, SLURM and munge")
def test_preempted_job_is_requeued(expected_results, tmp_path, tmp_path_factory):
    profile = ("--workflow-profile", "slurm", "--slurm-init-seconds-before-status-checks", "1")
    with (
        slurm.start_cluster(tmp_path_factory.mktemp("slurm")) as cluster,
        ThreadPoolExecutor() as pool,
    ):
        options = {"env": cluster.env, "prefix": cluster.prefix, "execution_options": profile}
        run = pool.submit(run_snakemake, tmp_path, SETTINGS, *TARGETS, **options)
        slurm.wait_until(lambda: run.done() or is_mid_training(tmp_path), 300)
        cluster.run_command("sbatch", "-purgent", "-c8", "--mem=100", "-o/dev/null", "--wrap=true")
        slurm.wait_until(lambda: any(job["JobState"] == "PREEMPTED" for job in cluster.list_jobs()))
        run.result()
        assert any(job["Restarts"] == "1" for job in cluster.list_jobs())
    assert read_results(tmp_path) == expected_results


def test_run_resumes_after_kill_in_each_rule(expected_results, tmp_path):
    remaining_rules = set(LAST_OUTPUTS)
    cache = tmp_path / "results" / "demo" / "work" / "cache"

    def find_running_rule():
        """Return a rule that has opened its log, but not yet written all its outputs."""
        for rule in sorted(remaining_rules):
            for log in (cache / rule).rglob("job.log"):
                if not any(log.parent.glob(LAST_OUTPUTS[rule])):
                    return rule
        return None

    while remaining_rules:
        process = start_launcher(tmp_path, SETTINGS, *TARGETS, execution_options=("--cores", "1"))
        if (rule := slurm.wait_until(find_running_rule, 300, interval=0.005)) == "train":
            slurm.wait_until(lambda: is_mid_training(tmp_path))
        os.killpg(process.pid, signal.SIGKILL)
        assert (process.wait(), find_running_rule()) == (-signal.SIGKILL, rule)
        remaining_rules.remove(rule)
    run_snakemake(tmp_path, SETTINGS, *TARGETS)
    assert read_results(tmp_path) == expected_results


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount a small disk")
def test_run_resumes_after_repeated_disk_full_errors(expected_results, tmp_path):
    def mount_tmpfs(options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", tmp_path], check=True)

    mount_tmpfs("size=1m")
    try:
        for failure_count, size_mb in enumerate([1, 9, 10, 14, 22, 200]):  # noqa: B007
            mount_tmpfs(f"remount,size={size_mb}m")
            run = run_snakemake(
                tmp_path, SETTINGS, *TARGETS, expect_failure=None, execution_options=LOCAL_OPTIONS
            )
            if run.returncode == 0:
                break
            assert "No space left" in run.output or "the disk is full" in run.output
        assert failure_count >= 3
        assert read_results(tmp_path) == expected_results
    finally:
        subprocess.run(["umount", tmp_path], check=True)
