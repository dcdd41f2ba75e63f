"""The memory and time that each job uses, against what it would request from SLURM."""

import re
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.measure import format_fields
from benchmarks.memory import MemoryMonitor

# A job's entry in Snakemake's log.
_REQUEST_PATTERN = re.compile(
    r"^\w*(?:rule|checkpoint) (?P<rule>\w+):\n(?:    .*\n)*?    log: (?P<log>.*)\n"
    r"(?:    .*\n)*?    resources: .*runtime=(?P<minutes>\d+).*mem_mb=(?P<requested_mb>\d+)",
    re.MULTILINE,
)


class JobMonitor(MemoryMonitor):
    """Also tracks each job's peak RSS and duration, by the path of its log. Needs Linux."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self._samples: list[tuple[str, float, float]] = []
        self._requests: list[dict[str, str]] = []

    def sample_process(self, process: psutil.Process, megabytes: float) -> None:
        with suppress(OSError):
            standard_output = Path(f"/proc/{process.pid}/fd/1").readlink()
            self._samples.append((str(standard_output), time.monotonic(), megabytes))

    def read_requests(self, run_log: Path) -> None:
        """Record the requests of the jobs of one run of the workflow."""
        for match in _REQUEST_PATTERN.finditer(run_log.read_text(encoding="utf-8")):
            log = (self._directory / match["log"]).resolve()
            self._requests.append(match.groupdict() | {"log": str(log)})

    def tabulate_usage(self) -> pd.DataFrame:
        """Return each job's use of memory and time, as fractions of its requests."""
        samples = pd.DataFrame(self._samples, columns=["log", "time", "megabytes"]).groupby("log")
        jobs = pd.DataFrame(self._requests).drop_duplicates("log").set_index("log")
        jobs["megabytes"] = samples["megabytes"].max()
        jobs["seconds"] = samples["time"].max() - samples["time"].min()
        jobs["memory"] = jobs["megabytes"] / jobs["requested_mb"].astype(float)
        jobs["time"] = jobs["seconds"] / (60 * jobs["minutes"].astype(float))
        return jobs.dropna().set_index("rule")

    def describe_usage(self, title: str) -> str:
        jobs = self.tabulate_usage()
        fields = {
            f"highest use of requested {name}": f"{jobs[name].max():.0%} (`{jobs[name].idxmax()}`)"
            for name in ("memory", "time")
        }
        largest_request = f"{jobs['requested_mb'].astype(float).max() / 1000:.1f} GB"
        largest_use = f"{jobs['megabytes'].max() / 1000:.1f} GB"
        return format_fields(
            title, fields | {"largest request": largest_request, "largest use": largest_use}
        )
