"""The paths within a results directory, and which cached files are published."""

import re

CONTENTS = "contents.json"
CACHE = "work/cache"
PRIVATE = "work/"  # published files below this reveal relatives, or are large
# The wildcard `outcome`, which follows a rule's name in the cache: MAIN_OUTCOME, or for one of a
# list of outcomes, LISTED_PREFIX and the name of its directory.
MAIN_OUTCOME, LISTED_PREFIX = "main", "@"
# A job whose set of files depends on the data writes an archive. By archive: its members' patterns.
ARCHIVES = {
    "maps.zip": ["maps/*.dscalar.nii", "maps/*.nii.gz", "maps/*.volumes.tsv", "maps/*.func.gii"],
    "export.zip": ["export/*.*", "export/models/**/*.*", "export/models/*.json"],
    "models.zip": [
        *("models/study.json", "models/atlases/*.npz", "models/connectomes/*.npy"),
        "models/*/*/*/fold-*.safetensors",
    ],
}
EXPORT_TABLES = ("chance", "confounds", "performance", "subgroups", "demographics")  # for its card
PUBLIC_PATTERN = (
    r"(?:atlases|cohort|export|figures|maps|models|outcomes|tables)/.+|report\.html|methods\.txt|references\.bib"
    r"|provenance\.json|dataset_description\.json"
)


def is_published(name: str) -> bool:
    """Tell whether a job's output of this name, below its key, is copied out of the cache."""
    return name in ARCHIVES or name.startswith(PRIVATE) or bool(re.fullmatch(PUBLIC_PATTERN, name))


def split_cache_path(path: str) -> tuple[str, str]:
    """Split a cached file's path into the results directory and the path below the cache."""
    results, _, relative_path = path.rpartition(f"/{CACHE}/")
    return results, relative_path


def get_output_name(relative_path: str) -> str:
    """Return the part of a path below the cache that follows its key."""
    return re.split(r"/[0-9a-f]{16}/", relative_path, maxsplit=1)[1]


def get_published_name(relative_path: str, member: str = "") -> str:
    """Return the published name of a path below the cache, or of a `member` of that archive."""
    return qualify_name(member or get_output_name(relative_path), relative_path.split("/")[1])


def qualify_name(name: str, outcome: str) -> str:
    """Move a published `name` to the directory of `outcome`, if that is one of a list."""
    if not outcome.startswith(LISTED_PREFIX):
        return name
    directory = f"outcomes/{outcome.removeprefix(LISTED_PREFIX)}/"
    if name.startswith(PRIVATE):
        return PRIVATE + directory + name.removeprefix(PRIVATE)
    return directory + name


def list_published_patterns(name: str) -> list[str]:
    """List the patterns of the files that `name` stands for: itself, or an archive's members."""
    directory, separator, file_name = name.rpartition("/")
    return [directory + separator + pattern for pattern in ARCHIVES.get(file_name, [file_name])]
