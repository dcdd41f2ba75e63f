"""Find a study's files: its runs and its participants tables. No series is opened here."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from boldlens.cohort.layouts import abide, bids, get_layout
from boldlens.cohort.layouts.layout import describe_directory
from boldlens.cohort.source import Source
from boldlens.cohort.values import normalize_id
from boldlens.errors import ErrorCollector, UserError, suggest_closest_name
from boldlens.io import PROJECT_ROOT
from boldlens.io.downloads import get_cache_directory
from boldlens.io.text import read_package_yaml
from boldlens.settings import Settings
from boldlens.settings.inputs import AUTO

# Of the many atlases that XCP-D and HALFpipe apply at once, the first that is listed here
# is the default.
_PREFERRED_ATLASES = ("schaefer200", "4s256parcels", "schaefer400", "4s456parcels")


def resolve_data_directory(settings: Settings) -> Path:
    """Return `data_dir` if it is set, else the directory of the simulated or downloaded data."""
    if settings.data_dir:
        return settings.data_dir
    if settings.simulated:
        return settings.results / "simulated"
    if settings.layout == "abide":
        return get_cache_directory("abide")
    if settings.download:
        return get_cache_directory(settings.download)
    raise UserError(
        f"`data_dir` is not set. Set it to the directory of the {settings.layout} data."
    )


def find_sources(settings: Settings) -> list[Source]:
    """List the selected runs in a fixed order, with one spelling of each subject's ID."""
    layout = get_layout(settings.layout)
    data_directory = resolve_data_directory(settings)
    if not (settings.simulated or data_directory.is_dir()):
        raise UserError("the directory does not exist. Check `data_dir`.", data_directory)
    if settings.pattern and settings.layout != "table":
        raise UserError("`pattern` needs `layout: table`. Set that, or remove `pattern`.")
    if settings.displacement_pattern and not settings.pattern:
        raise UserError(
            "`displacement_pattern` needs `pattern`. In runs.tsv, add a column `displacement`."
        )
    if settings.entities and layout.participants != bids.PARTICIPANTS:
        raise UserError("`entities` needs `layout: fmriprep`, `xcpd` or `halfpipe`. Remove it.")
    spellings: dict[str, str] = {}
    runs: dict[tuple[str, str, str], Source] = {}
    source_by_file: dict[tuple[str, str, int | None], Source] = {}
    problems = ErrorCollector()
    for scanned in sorted(
        layout.scan(data_directory, settings), key=attrgetter("subject", "run", "path")
    ):
        subject = spellings.setdefault(normalize_id(scanned.subject), scanned.subject)
        source = replace(scanned, subject=subject)
        file_key = source.path, source.atlas, source.stack_index
        same_run = runs.setdefault((source.subject, source.run, source.atlas), source)
        same_file = source_by_file.setdefault(file_key, source)
        if same_run != source:
            problems.add(
                f"subject {source.subject} has run {source.run} twice, also as {same_run.path}. "
                "Remove one, or use another run name.",
                source.path,
            )
        elif same_file != source:
            problems.add(
                "this file is listed for several runs. Correct the paths. If it is a stack of "
                "matrices, list each run's index, from 1, in a column `stack_index`.",
                source.path,
            )
    present = sorted({source.atlas for source in runs.values() if not source.fault})
    if not runs:
        problems.add(
            f"no run was found. {describe_directory(data_directory)} Check `data_dir`, `tasks`, "
            "`sessions` and `runs`.",
            data_directory,
        )
    elif "" not in present:
        for atlas in sorted(set(settings.atlases) - {AUTO, *present}):
            problems.add(
                f"no run has the atlas '{atlas}', which `atlases` names. "
                f"{suggest_closest_name(atlas, present)} "
                f"If the files use another name, set `atlas_aliases: {{their_name: {atlas}}}`.",
                data_directory,
            )
    problems.raise_any()
    _require_raw_data(list(runs.values()), settings)
    return list(runs.values())


def _require_raw_data(sources: list[Source], settings: Settings) -> None:
    """Raise a UserError if nuisance regressors are configured, but all runs are denoised."""
    if settings.trained or not all(source.denoised for source in sources):
        return
    cleaning = settings.cleaning
    defaults = read_package_yaml(PROJECT_ROOT / "config.yaml")["cleaning"]
    if cleaning.strategy or cleaning.confounds not in ([], defaults["confounds"]):
        setting = "strategy" if cleaning.strategy else "confounds"
        raise UserError(
            f"`cleaning.{setting}` cannot apply: the data are denoised already, or have no table "
            "of confounds. Remove the setting, or use series that are not denoised, with "
            "fMRIPrep's tables (the column `confounds` of runs.tsv)."
        )


def select_default_atlases(sources: Sequence[Source], settings: Settings) -> list[str]:
    """Choose the atlases that suit a study's data, for `atlases: auto`.

    Dense series use `custom_atlases`, else Glasser on the surface and Schaefer with Tian's
    subcortex for volumes. Region tables use Glasser if it is available, else all atlases of the
    `table` layout, else one of the atlases that the pipeline wrote.
    """
    available = sorted({source.atlas for source in sources} - {""})
    if "glasser" in available:
        return ["glasser"]
    if available and settings.layout == "table":
        return available
    if available:
        preferred = [
            name for name in (*settings.custom_atlases, *_PREFERRED_ATLASES) if name in available
        ]
        preferred += [name for name in available if name.startswith(("schaefer", "4s"))]
        return (preferred or available)[:1]
    if settings.layout == "abide":  # before its download
        return [abide.DEFAULT_ATLAS]
    has_volumes = any(source.format == "nifti" for source in sources)
    return list(settings.custom_atlases) or ["schaefer200_tian" if has_volumes else "glasser"]


def list_session_files(settings: Settings) -> list[Path]:
    """List BIDS's `_sessions.tsv` files: of the data, else of the raw data set beside a table."""
    directory = resolve_data_directory(settings)
    directories = [directory, *(path.parent for path in settings.participants)]
    if directory.resolve().parent.name == "derivatives":
        directories.append(directory.resolve().parents[1])
    matches = (sorted(path.glob("sub-*/sub-*_sessions.tsv")) for path in dict.fromkeys(directories))
    return next(filter(None, matches), [])


def list_participants_files(settings: Settings) -> list[Path]:
    """List the participants tables: those of `participants`, else the layout's defaults."""
    if settings.participants or settings.simulated:
        return settings.participants
    data_directory = resolve_data_directory(settings)
    pattern_groups = get_layout(settings.layout).participants
    paths = []
    for alternatives in pattern_groups:
        matches = [
            path for pattern in alternatives for path in sorted(data_directory.glob(pattern))
        ]
        paths += matches[:1]
    if paths or (settings.trained and not settings.label) or list_session_files(settings):
        return paths
    raise UserError(
        f"the directory has no {pattern_groups[0][0]}. Name the table of subjects in "
        "`participants`.",
        data_directory,
    )
