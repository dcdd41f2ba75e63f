"""Snakemake's logger plugin: the plan, one line of progress and the answer. The rest is logged.

Snakemake imports this before it reads a Snakefile, which may choose another copy of boldlens. So
this imports none.
"""

import logging
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Protocol

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
lazy from tqdm import tqdm

# Roughly how long a rule's job takes, against 1 for the others.
_WEIGHTS = {"train": 30, "tune": 300, "parcellate": 5, "run_explainer": 20, "attribute": 3}
_WEIGHTS |= {"fit_linear": 3, "simulate": 10, "clean_series": 5, "download_series": 100}
_WEIGHTS |= {"score_outcomes": 30}
_CHECK_RULES = ("check_study", "check_outcomes")
_PROGRESS_LINES, _MIN_LINE_SECONDS = 8, 5  # where no bar can be redrawn
_TAIL_LINES = 25  # of the log of a job that has failed


class Messages(Protocol):
    """The messages that the workflow supplies. Each text may be empty."""

    log_path: Path
    working_directory: Path
    is_verbose: bool

    def has_printed_error(self) -> bool: ...

    def extract_user_error(self, job_log: str) -> str: ...

    def show_error(self, text: str) -> None: ...

    def format_plan(self) -> str: ...

    def format_summary(self, finished_rules: set[str]) -> str: ...


class LogHandler(LogHandlerBase):
    """Passes Snakemake's messages on, but for those of a real run of boldlens's own Snakefile."""

    messages: ClassVar[Messages | None] = None  # the Snakefile sets this
    writes_to_stream, writes_to_file = True, False
    has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        self._is_running = self._is_interrupted = self._is_plan_printed = False
        self._stopped = threading.Event()
        self._progress_thread = threading.Thread(target=self._show_progress, daemon=True)
        self._unlogged: list[str] = []
        self._failures: list[str] = []
        self._running: dict[int, tuple[str, str, float]] = {}  # by ID: rule, log and start time
        self._finished_rules: list[str] = []
        self._job_counts: dict[str, int] = {}

    def emit(self, record: logging.LogRecord) -> None:
        event, text = getattr(record, "event", None), self.format(record)
        if event == LogEvent.WORKFLOW_STARTED and not self.common_settings.dryrun:
            self._is_running = self.messages is not None
        if not (self._is_running and self.messages) or self.messages.is_verbose:
            to_stdout = self.common_settings.stdout or self.common_settings.dryrun
            print(text, file=sys.stdout if to_stdout else sys.stderr, flush=True)
        if self._is_running and self.messages:
            self._unlogged.append(text)
            self._handle_event(event, record, text, self.messages)

    def close(self) -> None:
        """Show the one message that the run ends with."""
        super().close()
        if not (self._is_running and self.messages) or self._stopped.is_set():
            return
        self._stopped.set()
        if self._progress_thread.is_alive():
            self._progress_thread.join()
        if self._failures or self._is_interrupted or self.messages.has_printed_error():
            self._explain_failure(self.messages)
        elif summary := self.messages.format_summary(set(self._finished_rules)):
            self._print_message(summary)

    def _handle_event(self, event: Any, record: Any, text: str, messages: Messages) -> None:
        if event == LogEvent.RUN_INFO:
            self._job_counts = {rule: n for rule, n in record.stats.items() if rule != "total"}
        elif event == LogEvent.JOB_INFO:
            log = str(messages.working_directory / record.log[0]) if record.log else ""
            self._running[record.jobid] = record.rule_name, log, time.monotonic()
            if len(self._running) + len(self._finished_rules) == 1:
                self._start_display(messages)
        elif event == LogEvent.JOB_FINISHED and record.job_id in self._running:
            rule, log, start_time = self._running.pop(record.job_id)
            self._finished_rules.append(rule)
            output = _read_log(log)
            self._unlogged += [
                *filter(None, [output]),
                f"{rule}: {time.monotonic() - start_time:.1f} s",
            ]
            if rule in _CHECK_RULES:
                self._show_plan(messages)
        elif event == LogEvent.JOB_ERROR:
            _, log, _ = self._running.pop(record.jobid, ("", "", 0))
            self._failures.insert(
                0, _read_log(log) or text
            )  # more specific than Snakemake's errors
            self._unlogged.append(self._failures[0])
        elif record.levelno >= logging.ERROR:
            self._failures.append(text)
        elif "on user request" in text:
            self._is_interrupted = True
        elif event == LogEvent.PROGRESS and record.done == record.total:
            self._failures.clear()  # a retry has succeeded
        if self._running or self._finished_rules or event == LogEvent.JOB_ERROR:
            with suppress(OSError), messages.log_path.open("a", encoding="utf-8") as file:
                file.writelines(f"{line}\n" for line in self._unlogged)
            self._unlogged.clear()

    def _start_display(self, messages: Messages) -> None:
        with suppress(OSError):
            messages.log_path.parent.mkdir(parents=True, exist_ok=True)
            messages.log_path.write_text("")
        if self._job_counts.keys().isdisjoint(_CHECK_RULES):
            self._show_plan(messages)
        if not messages.is_verbose:
            self._progress_thread.start()

    def _show_plan(self, messages: Messages) -> None:
        if not self._is_plan_printed and (plan := messages.format_plan()):
            self._is_plan_printed = True
            self._print_message(plan)

    def _explain_failure(self, messages: Messages) -> None:
        if user_errors := list(filter(None, map(messages.extract_user_error, self._failures))):
            messages.show_error("\n".join(dict.fromkeys(user_errors)))
        elif self._is_interrupted:
            self._print_message("Interrupted. Run the same command to resume.")
        elif not messages.has_printed_error():
            lines = self._failures[0].strip().splitlines()[-_TAIL_LINES:]
            if self._job_counts and messages.log_path.exists():
                lines.append("Fix the cause and run the same command again.")
                lines.append(f"The full log is {messages.log_path}")
            messages.show_error("\n".join(lines))

    def _print_message(self, text: str) -> None:
        tqdm.write(text, file=sys.stderr)

    def _show_progress(self) -> None:
        """Draw a bar on a terminal, and otherwise print a few lines."""
        start_time = print_time = time.monotonic()
        printed_fraction = 0.0
        with tqdm(total=1, bar_format="  [{bar:24}] {desc}", leave=False, disable=None) as bar:
            while not self._stopped.wait(0.5):
                fraction, now = self._estimate_fraction(), time.monotonic()
                text = f"{fraction:4.0%} done"
                if fraction > 0.03:
                    seconds_left = (now - start_time) * (1 - fraction) / fraction
                    text += f", about {format_duration(seconds_left)} left"
                is_due = fraction >= printed_fraction + 1 / _PROGRESS_LINES
                if not bar.disable:
                    bar.n = fraction
                    bar.set_description_str(text)
                elif is_due and now - print_time > _MIN_LINE_SECONDS:
                    self._print_message(f"  {text}")
                    printed_fraction, print_time = fraction, now

    def _estimate_fraction(self) -> float:
        done = float(sum(_WEIGHTS.get(rule, 1) for rule in list(self._finished_rules)))
        for rule, log, _ in list(self._running.values()):
            with suppress(OSError, ValueError):
                job_fraction = float(Path(log).with_suffix(".progress").read_text())
                done += _WEIGHTS.get(rule, 1) * job_fraction
        total = sum(_WEIGHTS.get(rule, 1) * count for rule, count in self._job_counts.items())
        return min(done / max(total, 1), 0.99)


def format_duration(seconds: float) -> str:
    """Round a time to the unit that suits it."""
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _read_log(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(encoding="utf-8", errors="replace").strip()
    return ""
