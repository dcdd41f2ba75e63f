"""Atlas definitions, from the registry in resources/atlases.yaml or from `custom_atlases`."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from boldlens.cohort.discovery import resolve_data_directory
from boldlens.cohort.source import infer_file_format
from boldlens.cohort.spaces import (
    MNI,
    TALAIRACH,
    UNNAMED_TEMPLATE,
    find_space_in_name,
    get_right_hemisphere_path,
    is_mni,
    normalize_space,
)
from boldlens.errors import UserError
from boldlens.io import PROJECT_ROOT
from boldlens.io.downloads import get_cache_directory
from boldlens.io.text import read_package_yaml
from boldlens.settings import Settings
from boldlens.settings.inputs import CustomAtlas
lazy from boldlens.io import fslr, gifti
lazy from boldlens.io.nifti import FormCode, open_nifti


@dataclass(frozen=True)
class AtlasFile:
    path: Path
    url: str = ""  # empty for a local file
    sha256: str | None = None


@dataclass(frozen=True)
class AtlasDefinition:
    """The files and options that an atlas is built from."""

    name: str
    title: str
    citation: str = ""
    terms: str = ""
    labels: AtlasFile | None = None
    names: AtlasFile | None = None
    packaged: bool = False
    subcortex: bool = False
    rename: dict[int, str] = field(default_factory=dict)
    network_pattern: str = ""
    keys_below: int | None = None
    named_after: AtlasDefinition | None = None
    named_by_anatomy: bool = False  # as "right thalamus 127"
    right: AtlasFile | None = None  # if `labels` is the left hemisphere
    map_name: str = ""  # selects a map of a dlabel with several
    space: str = ""  # of `labels`, if that is a volume or a hemisphere
    volumes: dict[str, AtlasFile] = field(default_factory=dict)  # a dlabel's regions, by template
    radius: float = 0  # in mm, if `labels` is a table of the centres of spheres

    @property
    def files(self) -> list[AtlasFile]:
        """Every file that the atlas is built from."""
        files = [self.labels, self.right, self.names, *self.volumes.values()]
        reference_files = self.named_after.files if self.named_after else []
        return [*filter(None, files), *reference_files]

    @property
    def volume_spaces(self) -> list[str]:
        """The template spaces in which the atlas has a label volume."""
        if self.radius or (self.labels and infer_file_format(self.labels.path.name) == "nifti"):
            return [self.space or MNI]
        return list(self.volumes)

    @property
    def has_geometry(self) -> bool:
        """Whether the regions have geometry. Otherwise the atlas only names region tables."""
        return self.packaged or self.labels is not None

    def is_mapped(self) -> bool:
        """Return `Atlas.is_mapped` without building the atlas. May read one hemisphere file."""
        if self.labels and self.right:
            return len(gifti.read_labels(self.labels.path, "L")[0]) == fslr.VERTICES_PER_HEMISPHERE
        is_volume = self.labels and not self.labels.path.name.endswith(".dlabel.nii")
        return is_mni(self.space or MNI) if is_volume else self.has_geometry


@cache
def read_atlas_registry() -> dict[str, dict[str, Any]]:
    """Read the entries of the built-in atlases, by name."""
    return read_package_yaml(PROJECT_ROOT / "resources" / "atlases.yaml")


def get_atlas_definition(name: str, settings: Settings) -> AtlasDefinition:
    """Return the definition of the atlas `name`. Reads only the header of a custom volume."""
    if custom_atlas := settings.custom_atlases.get(name):
        return _define_custom_atlas(name, custom_atlas)
    if settings.simulated and name in settings.simulation.parcellations:
        path = resolve_data_directory(settings) / f"{name}.dlabel.nii"
        return AtlasDefinition(name, name.title(), labels=AtlasFile(path))
    # HALFpipe atlas tags are user-defined: one tagged schaefer400 may have 434 regions.
    if name in read_atlas_registry() and settings.layout != "halfpipe":
        return _define_registered_atlas(name, settings)
    return AtlasDefinition(name, name)


def _define_custom_atlas(name: str, custom_atlas: CustomAtlas) -> AtlasDefinition:
    names = AtlasFile(custom_atlas.names) if custom_atlas.names else None
    if custom_atlas.coordinates:
        centres = AtlasFile(custom_atlas.coordinates)
        return AtlasDefinition(name, name, labels=centres, names=names, radius=custom_atlas.radius)
    assert custom_atlas.path
    right = None
    if custom_atlas.path.suffix in (".gii", ".annot"):
        right_path = custom_atlas.right or get_right_hemisphere_path(custom_atlas.path)
        if not right_path:
            raise UserError(
                "the file contains one hemisphere. In `custom_atlases`, set `path` to the left "
                "hemisphere and `right` to the right one.",
                custom_atlas.path,
            )
        right = AtlasFile(Path(right_path))
    stated_space = normalize_space(custom_atlas.space or find_space_in_name(custom_atlas.path))
    return AtlasDefinition(
        name,
        name,
        labels=AtlasFile(custom_atlas.path),
        names=names,
        right=right,
        map_name=custom_atlas.map or "",
        space=stated_space or _read_space(custom_atlas.path),
    )


def _read_space(path: Path) -> str:
    """Read the template that a volume's header states, unless that may be an MNI152 one."""
    if infer_file_format(path.name) != "nifti" or not path.is_file():
        return ""
    spaces = {FormCode.TALAIRACH.value: TALAIRACH, FormCode.OTHER_TEMPLATE.value: UNNAMED_TEMPLATE}
    return spaces.get(open_nifti(path).form_code, "")


def _define_registered_atlas(name: str, settings: Settings) -> AtlasDefinition:
    def locate_file(url: str, sha256: str) -> AtlasFile:
        file_name = url.rsplit("/", 1)[1]
        if settings.atlas_mirror:
            url = f"{settings.atlas_mirror.rstrip('/')}/{file_name}"
        directory = settings.atlas_dir or get_cache_directory("atlases")
        return AtlasFile(directory / file_name, url, sha256)

    entry = dict(read_atlas_registry()[name])
    entry |= {role: locate_file(**entry[role]) for role in ("labels", "names") if role in entry}
    entry["volumes"] = {
        space: locate_file(**download) for space, download in entry.get("volumes", {}).items()
    }
    if resource := entry.pop("names_resource", None):
        entry["names"] = AtlasFile(PROJECT_ROOT / "resources" / resource)
    if "named_after" in entry:
        entry["named_after"] = _define_registered_atlas(entry["named_after"], settings)
    return AtlasDefinition(name, **entry)
