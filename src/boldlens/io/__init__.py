"""One reader and one writer per file format, and the path of the project's root directory."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]

# The directory of the Snakefile: inside the package in a wheel, the repository in a checkout.
PROJECT_ROOT = (
    _PACKAGE_DIRECTORY / "_home"
    if (_PACKAGE_DIRECTORY / "_home").is_dir()
    else _PACKAGE_DIRECTORY.parents[1]
)
