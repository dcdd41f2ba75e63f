"""A server that runs the jobs' scripts in forks of itself, so that each module is imported once.

A script's imports take up to 3 s, and most jobs less than that. Snakemake still starts a process
per job. It hands its script to this server, waits, and exits with the script's status. Without the
server, as on a cluster or in a conda environment, scripts run in that process.
"""

import ast
import atexit
import gc
import json
import os
import runpy
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

ADDRESS_VARIABLE = "BOLDLENS_FORK_SERVER"  # its interpreter and its socket, as JSON
# A client uses nothing that Snakemake's preamble imports, which would take 3/4 of its time.
LAZY_VARIABLE = "PYTHON_LAZY_IMPORTS"
_PRELOADED_MODULES = ("pandas", "matplotlib.figure")  # while Snakemake builds its graph
_MAX_CLIENTS = 4096


def start_server(environment: dict[str, str]) -> dict[str, str]:
    """Start a server with this extra `environment`. Return the variables that its clients need."""
    directory = tempfile.mkdtemp(prefix="boldlens-")  # only this user may enter it
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(f"{directory}/socket")
        except OSError:  # the path is too long for a socket; jobs import their own modules
            return {}
        listener.listen(_MAX_CLIENTS)
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env=os.environ | environment,
        )
    atexit.register(server.kill)
    return {ADDRESS_VARIABLE: json.dumps([sys.executable, f"{directory}/socket"])}


def delegate_script() -> None:
    """Run the current script in the server and exit, if there is a server for this interpreter."""
    if os.environ.pop(LAZY_VARIABLE, None):
        sys.set_lazy_imports("normal")
    executable, address = json.loads(os.environ.pop(ADDRESS_VARIABLE, '["", ""]'))
    if executable == sys.executable:
        status = run_script(address, sys.argv[0], dict(os.environ))
        if status is not None:
            os._exit(status)


def run_script(address: str, script: str, environment: dict[str, str]) -> int | None:
    """Run `script` in the server. Return its exit status, or None if no server answers."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(address)
        except OSError:
            return None
        request = {
            "script": script,
            "directory": str(Path.cwd()),
            "environment": environment,
        }
        connection.sendall(json.dumps(request).encode() + b"\n")
        with suppress(OSError, KeyboardInterrupt):
            return int(connection.recv(1) != b"0")
    return 1


class _Server(socketserver.ForkingUnixStreamServer):
    max_children = request_queue_size = _MAX_CLIENTS
    script_request: dict[str, Any]

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Read the request and import its script's modules, before the fork."""
        with request.makefile("rb") as stream:
            line = stream.readline()
        if not line:
            return False
        self.script_request = json.loads(line)
        with suppress(Exception):  # the job itself reports a failed import
            _import_modules(Path(self.script_request["directory"], self.script_request["script"]))
        return True


class _Handler(socketserver.BaseRequestHandler):
    server: _Server

    def handle(self) -> None:
        request, status = self.server.script_request, b"1"
        threading.Thread(target=self._exit_with_client, daemon=True).start()
        os.chdir(request["directory"])
        os.environ.clear()
        os.environ.update(request["environment"])
        try:
            runpy.run_path(request["script"], run_name="__main__")
            status = b"0"
        except SystemExit as request_to_exit:
            status = b"1" if request_to_exit.code else b"0"
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        with suppress(OSError):
            sys.stdout.flush()
        self.request.sendall(status)

    def _exit_with_client(self) -> None:
        with suppress(OSError):
            self.request.recv(1)
        os._exit(1)


def _import_modules(script: Path) -> None:
    for node in ast.parse(script.read_bytes()).body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                import_module(alias.name)
        elif isinstance(node, ast.ImportFrom) and node.module:
            __import__(node.module, fromlist=[alias.name for alias in node.names])
    gc.freeze()  # a collection would copy the pages that the forks share


def _run_server(descriptor: int) -> None:
    """Serve on the inherited listening socket, as long as the parent process lives."""
    gc.set_threshold(100_000)
    server = _Server("", _Handler, bind_and_activate=False)
    server.socket = socket.socket(fileno=descriptor)
    parent = os.getppid()
    for name in _PRELOADED_MODULES:
        import_module(name)
    server.timeout = 0.5
    while os.getppid() == parent:
        server.handle_request()
        server.collect_children()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _run_server(int(sys.argv[1]))
