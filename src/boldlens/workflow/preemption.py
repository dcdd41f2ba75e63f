"""Requeue preempted SLURM jobs.

Under `PreemptMode=CANCEL` a job ends in the state PREEMPTED. Snakemake's SLURM plugin treats that
state as running, and would wait forever.
"""

import shutil
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

_JOB_NAME_PREFIX = "boldlens_"  # `slurm-jobname-prefix` in profiles/slurm/profile.yaml
_POLL_SECONDS = 30  # SLURM can requeue a finished job for MinJobAge, by default 300 s
_TIMEOUT_SECONDS = 60


def start_requeue_thread() -> None:
    """Requeue preempted jobs of the current working directory until the process exits."""
    if shutil.which("squeue") and shutil.which("scontrol"):
        threading.Thread(target=_poll_jobs, args=[Path.cwd()], daemon=True).start()


def _poll_jobs(working_directory: Path) -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        with suppress(OSError, subprocess.TimeoutExpired):  # the next poll retries
            for job_id in _list_preempted_jobs(working_directory):
                _run_command("scontrol", "requeue", job_id)


def _list_preempted_jobs(working_directory: Path) -> list[str]:
    output = _run_command("squeue", "--me", "--noheader", "--states=PREEMPTED", "--format=%i|%j|%Z")
    rows = (line.split("|", 2) for line in output.splitlines() if line.count("|") >= 2)
    return [
        job_id
        for job_id, name, directory in rows
        if name.startswith(_JOB_NAME_PREFIX) and Path(directory).resolve() == working_directory
    ]


def _run_command(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS).stdout
