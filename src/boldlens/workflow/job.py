"""The setup of every script: its log, its error messages, and its exit when the run ends."""

import errno
import gc
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any

lazy import psutil

from boldlens.workflow.fork_server import delegate_script
lazy from boldlens.errors import UserError
lazy from boldlens.io.files import read_json

RUN_VARIABLE = "BOLDLENS_RUN"  # the run's token, a colon, and the path of its heartbeat file
ERROR_PREFIX = "boldlens stopped. "  # in a log, before a user's error
# Sums then keep their order on any machine. The steps divide their work among threads themselves.
SINGLE_THREADED = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_HEARTBEAT_TIMEOUT_SECONDS = 600
_POLL_SECONDS = 0.5


def start_job(snakemake: Any) -> None:
    """Set up a script's process. The script's other imports must be lazy, so that they follow."""
    delegate_script()
    os.environ.update(SINGLE_THREADED)
    gc.set_threshold(100_000)  # a third of a short job would go to collecting among its imports
    sys.excepthook = partial(_report_error, os.dup(2))
    with Path(snakemake.log[0]).open("w") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    if run := os.environ.get(RUN_VARIABLE):
        threading.Thread(target=_exit_with_run, args=run.split(":", 1), daemon=True).start()


def create_progress_reporter(snakemake: Any) -> Callable[[float], None]:
    """Make a function that reports the completed fraction of this job to the terminal."""
    path = Path(snakemake.log[0]).with_suffix(".progress")
    last_time = time.monotonic()

    def report_progress(fraction: float) -> None:
        nonlocal last_time
        if time.monotonic() - last_time > _POLL_SECONDS:
            last_time = time.monotonic()
            path.write_text(f"{min(fraction, 1):.4f}")

    return report_progress


def _report_error(
    terminal: int, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    code = error.errno if isinstance(error, OSError) else None
    if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # the log may be on that disk
        os.write(
            terminal,
            b"A job failed: the disk is full. Free some space, and run the command again.\n",
        )
    elif isinstance(error, OSError) and code in (errno.EACCES, errno.EROFS):
        message = f"{error.filename}: {error.strerror}. Check the directory's permissions."
        print(ERROR_PREFIX + message, file=sys.stderr)
    elif isinstance(error, UserError):
        print(f"{ERROR_PREFIX}{error}", file=sys.stderr)
    elif not isinstance(error, KeyboardInterrupt):
        sys.__excepthook__(kind, error, traceback)


def _exit_with_run(token: str, heartbeat: str) -> None:
    """A job must not outlive a run that was killed, and hold a GPU for nothing."""
    last_mtime, last_change = None, time.monotonic()
    while True:
        time.sleep(_POLL_SECONDS)
        try:
            run, heartbeat_mtime = read_json(heartbeat), Path(heartbeat).stat().st_mtime_ns
            if heartbeat_mtime != last_mtime:
                last_mtime, last_change = heartbeat_mtime, time.monotonic()
            if run["host"] == socket.gethostname() and "SLURM_JOB_ID" not in os.environ:
                is_alive = psutil.Process(run["pid"]).status() != psutil.STATUS_ZOMBIE
            else:
                is_alive = time.monotonic() - last_change < _HEARTBEAT_TIMEOUT_SECONDS
            is_alive = is_alive and run["token"] == token
        except FileNotFoundError, psutil.NoSuchProcess:
            is_alive = False
        except OSError, ValueError:  # a shared file system may fail for a moment
            continue
        if not is_alive:
            for child in psutil.Process().children(recursive=True):
                child.kill()
            os._exit(1)
