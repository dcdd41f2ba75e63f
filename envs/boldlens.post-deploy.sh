#!/usr/bin/env bash
# BOLDLENS_HOME and BOLDLENS_PACKAGE come from the Snakefile.
set -euo pipefail

python - <<'PYTHON'
import os, pathlib, subprocess, sys, sysconfig, tomllib

home = pathlib.Path(os.environ["BOLDLENS_HOME"])
needs = tomllib.loads((home / "pyproject.toml").read_text())["project"]["dependencies"]
pins = home / "constraints.txt"
subprocess.run([sys.executable, "-m", "pip", "install", "-c", pins, *needs], check=True)
# A link, so that the jobs run the same code as the Snakefile.
pathlib.Path(sysconfig.get_path("purelib"), "boldlens").symlink_to(os.environ["BOLDLENS_PACKAGE"])
PYTHON
