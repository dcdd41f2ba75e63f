"""The messages of `run` on a machine that lacks something."""

import os
import shutil
import subprocess

from boldlens.io import PROJECT_ROOT
from tests.builders import write_file


def run_script(directory, **environment):
    for name in ("run", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(PROJECT_ROOT / name, directory)
    command = [directory / "run", "true"]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 1
    return result.stderr


def test_a_missing_python_is_explained(tmp_path):
    python = write_file(tmp_path / "python3.11", "#!/bin/sh\nexit 1\n")
    python.chmod(0o755)
    assert "uv python install 3.15" in run_script(tmp_path, PYTHON=str(python))
    assert not (tmp_path / ".venv").exists()


def test_a_missing_compiler_is_explained(tmp_path):
    message = run_script(tmp_path, CC="no-such-compiler", PIP_NO_INDEX="1")
    assert "'immutables' needs a C compiler" in message
