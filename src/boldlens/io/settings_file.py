"""Checks of a settings file, for the errors that Snakemake reports with a traceback or no cause.

`python -m boldlens.io.settings_file ARGUMENT ...` checks the files in Snakemake's arguments.
"""

import sys
from pathlib import Path

import yaml

from boldlens.errors import UserError, print_error

FILE_OPTIONS = ("--configfile", "--configfiles")


def check_settings_file(path: Path) -> None:
    """Raise a UserError unless `path` is a YAML mapping in UTF-8."""
    try:
        text = path.read_text(encoding="utf-8")
        document = yaml.compose(text.replace("\t", " ") if text.startswith("{") else text)
    except UnicodeDecodeError, yaml.reader.ReaderError:
        raise UserError("this is not UTF-8 text. Save it with the encoding UTF-8.", path) from None
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = "Indent with spaces, and close all quotes and brackets."
        if "double-quoted" in str(error.context) and "\\" in text:
            fix = "In double quotes, a backslash is an escape. Write paths with / instead."
        raise UserError(
            f"line {line_number} is not valid YAML ({error.problem}). {fix}", path
        ) from None
    if not isinstance(document, yaml.MappingNode | None):
        raise UserError("expected lines of the form `setting: value`. Correct it.", path)


def check_arguments(arguments: list[str]) -> None:
    """Check each existing file that follows one of the `FILE_OPTIONS`."""
    option = ""
    for argument in arguments:
        value = argument
        if argument.startswith("-"):
            option, _, value = argument.partition("=")
        if option in FILE_OPTIONS and Path(value).is_file():
            check_settings_file(Path(value))


if __name__ == "__main__":
    try:
        check_arguments(sys.argv[1:])
    except UserError as error:
        print_error(str(error))
        sys.exit(1)
