"""A results directory of release 0.1.0 (format 1), which has no contents.json."""

from contextlib import suppress
from pathlib import Path

from boldlens.io.files import read_json

ARCHIVE_DIRECTORY = Path("work", "release-0.1.0")

_TABLES = """predictions performance chance differences confounds sites across_runs calibration
    optimism by_fold units anova mixed_model tukey regions explanation_checks example_subject
    prototype_agreement overlap overlap_tests triple_overlap motion losses trials architectures
    explainers selections concepts contributions prototypes fxpnet_table_? clcem_table_?"""
_FIGURES = """quality motion performance regions significant explanation_checks confounds sites
    calibration explainers architectures_readout architectures_figure_? fxpnet_figure_?
    clcem_figure_?"""
_OUTPUT_PATTERNS = [
    *(f"tables/{name}.tsv" for name in _TABLES.split()),
    *(f"figures/{name}.{suffix}" for name in _FIGURES.split() for suffix in ("png", "svg")),
    *(f"cohort/{name}.tsv" for name in ("runs", "excluded", "subjects", "folds")),
    *("cohort/plan.txt", "report.html", "provenance.json", "simulated", "logs/*"),
    *("models/*/*/*/fold-*.safetensors", "models/atlases/*.npz", "models/study.json"),
    "work/*",
]
# By JSON file: the keys that distinguish a file of format 1 from an unrelated one of that name.
_IDENTIFYING_KEYS = {
    "work/cohort.json": {"classes", "subjects", "sources", "left_out"},
    "provenance.json": {"format_version", "versions", "settings", "simulated"},
    "models/study.json": {"format_version", "boldlens", "atlases"},
}
_CURRENT_FORMAT_PATHS = (
    *("work/cache", "work/history", "work/published", "work/lock", "work/run.json"),
    *("work/store", "work/jobs", "logs/run.log", str(ARCHIVE_DIRECTORY)),
)


def contains_results(results: Path) -> bool:
    """Return whether a directory without contents.json contains results of format 1."""
    for name, keys in _IDENTIFYING_KEYS.items():
        with suppress(OSError, ValueError, TypeError, KeyError):
            stored = read_json(results / name)
            if keys <= set(stored) and stored.get("format_version", 1) == 1:
                return True
    return (results / ARCHIVE_DIRECTORY).exists()


def detect_kind(results: Path) -> str:
    """Return "study" or "prediction"."""
    with suppress(OSError):
        settings = read_json(results / "provenance.json")["settings"]
        return "prediction" if settings["trained"] else "study"
    return "prediction" if any(results.glob("work/*/applied")) else "study"


def archive_results(results: Path) -> None:
    """Move the files of format 1 to `ARCHIVE_DIRECTORY`, which becomes a results directory."""
    archive = results / ARCHIVE_DIRECTORY
    atlases = _find_atlas_names(results) | _find_atlas_names(archive)
    patterns = [f"atlases/{name}.tsv" for name in atlases]
    patterns += [f"maps/{name}.dscalar.nii" for name in (*atlases, "overlap")]
    patterns += _OUTPUT_PATTERNS
    archive.mkdir(parents=True, exist_ok=True)
    paths = [path for pattern in patterns for path in results.glob(pattern)]
    for path in paths:
        relative_path = path.relative_to(results)
        if relative_path.as_posix() in _CURRENT_FORMAT_PATHS:
            continue
        (archive / relative_path).parent.mkdir(parents=True, exist_ok=True)
        path.rename(archive / relative_path)
        with suppress(OSError):  # the directory is not empty
            for directory in relative_path.parents[:-1]:
                (results / directory).rmdir()


def _find_atlas_names(results: Path) -> set[str]:
    names = {path.parent.name for path in results.glob("work/*/atlas.npz")}
    return names | {path.stem for path in results.glob("models/atlases/*.npz")}
