"""The `boldlens` command: Snakemake with this workflow, from any directory."""

import os
import sys
from pathlib import Path

from boldlens.errors import UserError, print_error, suggest_closest_name
from boldlens.figures import FIGURES, TABLES
from boldlens.io import PROJECT_ROOT
from boldlens.io.settings_file import FILE_OPTIONS, check_arguments
from boldlens.version import __version__
lazy from boldlens.api.comparison import compare

_MAIN_TARGETS = (
    "check performance regions connections overlap figures holdout outcomes export predict clean"
)
TARGETS = list(dict.fromkeys([*_MAIN_TARGETS.split(), *FIGURES, *TABLES]))
_CONFIG_OPTIONS = ("--config", "-C")
# Snakemake would parse a target after one of these as another value of the option.
_VARIADIC_OPTIONS = (*FILE_OPTIONS, *_CONFIG_OPTIONS, "--resources")

HELP = """\
usage: boldlens [TARGET ...] [--configfile my.yaml] [--cores N] [--resources gpu=N]
       boldlens compare RESULTS_A RESULTS_B

How well does fMRI predict an outcome, and which brain regions carry it?
Without a --configfile, boldlens runs a small simulated demo.

targets:
  (none)         everything, up to results/<study>/report.html
  check          check the inputs and show the plan; train nothing
  performance    predictions and scores
  regions        which regions the models rely on
  connections    which edges and networks differ with the outcome
  overlap        where several atlases agree
  figures        all figures; a figure's name or any file's path makes only that
  holdout        the final evaluation on the subjects of `holdout`
  export         the primary model and its card, to publish
  predict        apply the study that `trained` names to a new cohort
  clean          free the space that only earlier settings or data use

options:
  --configfile FILE          your settings, which override the defaults
  --config KEY=VALUE ...     single settings; verbose=true shows Snakemake's output
  --cores N                  CPU cores to use; default: all
  --resources gpu=N          GPUs to use; default: all that work
  --workflow-profile slurm   run on a SLURM cluster
  --dry-run                  list the pending jobs
  --version, --help

Other options go to Snakemake; see `snakemake --help`. The defaults of all settings are in
{defaults}"""


def main() -> None:
    """Run the workflow with the command's arguments."""
    arguments = sys.argv[1:]
    if {"-h", "--help"} & set(arguments):
        print(HELP.format(defaults=PROJECT_ROOT / "config.yaml"))
    elif {"-v", "--version"} & set(arguments):
        print(f"boldlens {__version__}")
    elif arguments[:1] == ["compare"]:
        print_comparison(arguments[1:])
    elif sys.platform == "win32":
        print_error("The workflow does not run on native Windows. Use WSL 2.")
        sys.exit(1)
    else:
        try:
            check_arguments(arguments)
            arguments = normalize_arguments(arguments)
        except UserError as error:
            print_error(str(error))
            sys.exit(1)
        # Snakemake's jobs call `python`, which must be the one that has boldlens.
        search_path = [str(Path(sys.executable).parent), *os.get_exec_path()]
        os.environ["PATH"] = os.pathsep.join(search_path)
        command = [
            sys.executable,
            "-m",
            "snakemake",
            "--snakefile",
            str(PROJECT_ROOT / "Snakefile"),
        ]
        os.execv(sys.executable, [*command, *arguments])


def print_comparison(directories: list[str]) -> None:
    """Print the paired differences between two results directories, as TSV."""
    try:
        if len(directories) != 2:
            raise ValueError("`compare` takes two results directories.")
        table = compare(directories[0], directories[1])
    except ValueError as error:
        print_error(str(error))
        sys.exit(1)
    table.to_csv(sys.stdout, sep="\t", index=False, float_format="%.4g")


def normalize_arguments(arguments: list[str]) -> list[str]:
    """Move targets to the front. Reject the mistakes for which Snakemake prints a traceback."""
    targets, remaining = [], []
    option = ""  # the most recent one
    for argument in arguments:
        if argument.startswith("-"):
            option = argument
        elif argument in (*TARGETS, "all") and option in ("", *_VARIADIC_OPTIONS):
            targets.append(argument)
            continue
        elif option in FILE_OPTIONS and not Path(argument).is_file():
            raise UserError("there is no such file. Check `--configfile`.", argument)
        elif option in _CONFIG_OPTIONS and "=" not in argument:
            raise UserError(
                f"--config takes KEY=VALUE, not '{argument}'. For a file, use --configfile."
            )
        elif not option and "/" not in argument:
            raise UserError(
                f"There is no target '{argument}'. {suggest_closest_name(argument, TARGETS)}"
            )
        remaining.append(argument)
    return [*targets, *remaining]
