"""Run the workflow through Snakemake."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
import yaml

from boldlens.errors import UserError
from boldlens.io import PROJECT_ROOT
from boldlens.io.tables import read_table
from boldlens.workflow import fork_server
from boldlens.workflow.job import SINGLE_THREADED
from boldlens.workflow.launcher import TARGETS

FAST_WORKFLOW_SETTINGS = {
    "statistics": {"spins": 99, "permutations": 39},
    "figures": {"dpi": 40},
    "seeds": 1,
}
LAUNCHER_COMMAND = [sys.executable, "-c", "from boldlens.workflow.launcher import main; main()"]
_WILDCARDS = ("experiment", "atlas", "model", "fold", "explainer", "measure", "product", "table")
LOCAL_OPTIONS = ("--cores", "8", "--resources", "gpu=2")
_ERROR_PATTERN = r"(?s)boldlens stopped\. (.*?)\n\n"
_JOB_PATTERN = r"(?m)^(?:local)?(?:rule|checkpoint) (\w+):\n((?: .*\n)*)"


@dataclass(frozen=True)
class InvocationResult:
    returncode: int
    output: str

    @property
    def job_counts(self):
        """The number of jobs per rule that a dry run lists."""
        table = re.search(r"Job stats:\n.*\n[- ]+\n((?:.+\n)+?)total", self.output)
        rows = table[1].splitlines() if table else []
        return {rule: int(count) for rule, count in map(str.split, rows)}

    @property
    def error_message(self):
        """The user error. Asserts that the run failed with exactly one, and no traceback."""
        assert self.returncode == 1
        assert "Traceback" not in self.output
        (message,) = re.findall(_ERROR_PATTERN, self.output)
        return message


def start_launcher(
    directory, settings, *arguments, env=None, prefix=(), execution_options=LOCAL_OPTIONS
):
    """Start the `boldlens` command in a new process group."""
    (directory / "my.yaml").write_text(yaml.safe_dump(settings), encoding="utf-8")
    command = [*prefix, *LAUNCHER_COMMAND, *arguments, *execution_options]
    command += ["--configfile", "my.yaml"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        command,
        cwd=directory,
        env=env,
        start_new_session=True,
        # A shell's background job, such as this test run, ignores SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    )


def wait_for_exit(process, expect_failure=False):
    """Wait for `process`. With `expect_failure=None`, accept any exit status."""
    output = process.communicate()[0]
    result = InvocationResult(process.returncode, output)
    _assert_exit_status(result, expect_failure)
    return result


def run_snakemake(directory, settings, *arguments, expect_failure=False, **launch_options):
    """Run the workflow in a fork, or in a new process if there are `launch_options`."""
    if launch_options:
        process = start_launcher(directory, settings, *arguments, **launch_options)
        return wait_for_exit(process, expect_failure)
    result = run_forked(directory, settings, *arguments)
    _assert_exit_status(result, expect_failure)
    return result


def _assert_exit_status(result, expect_failure):
    has_failed = bool(result.returncode)
    assert expect_failure is None or has_failed == expect_failure, result.output[-4000:]


def run_forked(directory, settings, *arguments):
    """Run Snakemake in a fork of a warm process, which saves each call 5 s of imports."""
    server = _start_server()
    with tempfile.TemporaryDirectory() as scratch, chdir(directory):
        config, output = Path(scratch, "config.yaml"), Path(scratch, "output.txt")
        config.write_text(yaml.safe_dump(json.loads(json.dumps(settings, default=str))), "utf-8")
        options = [
            "--snakefile",
            PROJECT_ROOT / "Snakefile",
            *LOCAL_OPTIONS,
            "--configfile",
            config,
        ]
        request = {"arguments": [*arguments, *options], "output": output, "server": server}
        environment = os.environ | {"SNAKEMAKE_REQUEST": json.dumps(request, default=str)}
        address = json.loads(server[fork_server.ADDRESS_VARIABLE])[1]
        script = str(Path(__file__).with_name("forked_snakemake.py"))
        returncode = fork_server.run_script(address, script, environment)
        return InvocationResult(returncode, output.read_text())


def run_workflow(directory, settings, target="all"):
    """Make a target or a published file, and list the jobs that ran. Raise its user error."""
    return _list_jobs(directory, settings | {"verbose": True}, target)


def list_pending_jobs(directory, settings, target="all"):
    """List the jobs of a dry run. A checkpoint may later find some of them unnecessary."""
    return _list_jobs(directory, settings, target, "--dry-run")


def _list_jobs(directory, settings, target, *options):
    if "." in target:
        results = settings.get("results_dir") or f"results/{settings.get('study', 'demo')}"
        target = f"{results}/{target}"
    result = run_forked(directory, settings, target, *options)
    match = re.search(_ERROR_PATTERN, result.output)
    if result.returncode and match:
        raise UserError(match[1])
    assert result.returncode == 0, result.output[-4000:]
    return parse_jobs(result.output)


def parse_jobs(output):
    """List the jobs in Snakemake's output as "rule wildcard/wildcard", without the targets."""
    jobs = []
    for rule, fields in re.findall(_JOB_PATTERN, output):
        wildcard_line = "".join(re.findall("wildcards: .*", fields))
        wildcards = dict(re.findall(r"(\w+)=([^,\n]+)", wildcard_line))
        values = (wildcards[name] for name in _WILDCARDS if name in wildcards)
        if rule not in (*TARGETS, "all", "publish", "request_file"):
            jobs.append(f"{rule} {'/'.join(values)}".strip())
    return sorted(jobs)


@cache
def _start_server():
    return fork_server.start_server(SINGLE_THREADED)


def read_result_table(directory, study, name="predictions"):
    return read_table(directory / "results" / study / "tables" / f"{name}.tsv")


def select_rows(table, **column_values):
    return table[(table[list(column_values)] == pd.Series(column_values)).all(axis=1)]


def read_published_files(results):
    """Map the name of each published file to its bytes, except for files with timestamps."""
    paths = (path for path in results.rglob("*") if path.is_file())
    files = {str(path.relative_to(results)): path for path in paths}
    excluded = ("work/", "logs/", "contents.json", "provenance.json")
    return {
        name: path.read_bytes() for name, path in files.items() if not name.startswith(excluded)
    }
