"""The state of one execution of the workflow: the lock, the heartbeat and the fork server."""

import atexit
import os
import shutil
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

lazy from filelock import FileLock, Timeout

from boldlens.errors import UserError
from boldlens.io.files import TEMPORARY_PREFIX, write_json
from boldlens.workflow import fork_server
from boldlens.workflow.cache import UNVERIFIED_VARIABLE
from boldlens.workflow.invocation import Invocation
from boldlens.workflow.job import RUN_VARIABLE, SINGLE_THREADED
from boldlens.workflow.preemption import start_requeue_thread

_HEARTBEAT = "work/run.json"
_HEARTBEAT_SECONDS = 10


class Execution:
    def __init__(self, results: Path, invocation: Invocation) -> None:
        self._results = results.absolute()
        self._invocation = invocation
        self._is_started = False
        # A cluster job parses the Snakefile again, and must not leave its allocation.
        os.environ.pop(fork_server.ADDRESS_VARIABLE, None)
        if invocation.is_main_process:
            os.environ.update(fork_server.start_server(SINGLE_THREADED))

    def start(self) -> None:
        """Lock the results directory, and start what the jobs rely on.

        Snakemake's own lock would outlive a kill, and holds only within one working directory.
        """
        if self._is_started or not self._invocation.is_executing:
            return
        self._is_started = True
        heartbeat = self._results / _HEARTBEAT
        token = os.urandom(8).hex()
        heartbeat.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self._results / "work" / "lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            cause = "another run is writing here. Wait for it, or stop it."
            raise UserError(cause, self._results) from None
        if heartbeat.exists():  # the last run was killed
            self.remove_partial_files()
        write_json(heartbeat, {"host": socket.gethostname(), "pid": os.getpid(), "token": token})
        atexit.register(heartbeat.unlink, missing_ok=True)
        os.environ[RUN_VARIABLE] = f"{token}:{heartbeat}"
        threading.Thread(target=_touch_forever, args=[heartbeat], daemon=True).start()
        if not self._invocation.is_local:
            start_requeue_thread()

    def prepare_jobs(self) -> None:
        """Make the changes that would also affect the rules of a workflow that imports this one."""
        if self._invocation.is_local:
            os.environ[fork_server.LAZY_VARIABLE] = "all"
        if self._invocation.is_partial:
            self._invocation.disable_checkpoints()
            os.environ[UNVERIFIED_VARIABLE] = "1"

    def finish(self) -> None:
        """Cancel the timers of Snakemake's rate limiter, which would delay the exit by a second."""
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.cancel()

    def remove_partial_files(self) -> None:
        """Delete what interrupted jobs were writing. Their checkpoints stay."""
        for path in list(self._results.rglob(f"{TEMPORARY_PREFIX}????????*")):
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()


def _touch_forever(path: Path) -> None:
    while True:
        time.sleep(_HEARTBEAT_SECONDS)
        with suppress(OSError):
            os.utime(path)
