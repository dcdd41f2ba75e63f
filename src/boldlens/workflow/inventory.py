"""The current inputs of a study: its subjects, its runs, and a signature of each file.

Every invocation takes this inventory before Snakemake builds its graph, and the keys of all jobs
follow from it. No series is opened.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from boldlens.cohort.discovery import list_participants_files, resolve_data_directory
from boldlens.cohort.records import Cohort
from boldlens.cohort.source import PATH_FIELDS, Source
from boldlens.errors import UserError
from boldlens.io.files import get_file_signature
from boldlens.settings import Settings
from boldlens.settings.trained import exclude_defective_models
from boldlens.study.inputs import Study, open_study
lazy from boldlens.study.validation import add_related_errors


@dataclass(frozen=True)
class Inventory:
    """The settings of `study` have each `auto` replaced. A missing file's signature is None."""

    study: Study
    signatures: dict[str, Any]
    notes: list[str]

    @property
    def settings(self) -> Settings:
        return self.study.settings

    @property
    def cohort(self) -> Cohort:
        return self.study.cohort

    @cached_property
    def sources(self) -> list[Source]:
        """The runs of the cohort, followed by those of the holdout."""
        return [*self.cohort.sources, *(self.study.holdout.sources if self.study.holdout else ())]

    def get_relative_path(self, path: str) -> str:
        """Shorten a path in the data directory, so that moving that directory changes no key."""
        return path.removeprefix(f"{resolve_data_directory(self.settings)}/".removeprefix("./"))

    def list_sources(self, atlas: str, is_holdout: bool = False) -> list[Source]:
        """List the runs that serve `atlas`: those of the cohort, or those of the holdout."""
        count = len(self.cohort.sources)
        sources = self.sources[count:] if is_holdout else self.sources[:count]
        return [source for source in sources if source.is_usable_for_atlas(atlas)]

    def describe_source(self, source: Source) -> dict[str, Any]:
        """Return all that determines how a run is read, with relative paths."""
        paths = {name: self.get_relative_path(getattr(source, name)) for name in PATH_FIELDS}
        return {
            "source": vars(source) | paths,
            "relative": [name for name, path in paths.items() if path != getattr(source, name)],
            "signatures": [self.signatures[path] for path in source.files],
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "settings": self.settings.model_dump(mode="json"),
            "study": self.study.as_json(),
            "sources": list(map(vars, self.sources)),
            "cohort_source_count": len(self.cohort.sources),
            "signatures": self.signatures,
            "notes": self.notes,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Inventory:
        sources, count = (
            [Source(**fields) for fields in stored["sources"]],
            stored["cohort_source_count"],
        )
        study = Study.from_json(stored["study"], Settings(**stored["settings"]), sources[:count])
        if study.holdout:
            study = replace(study, holdout=replace(study.holdout, sources=sources[count:]))
        return cls(study, stored["signatures"], stored["notes"])


def build_inventory(settings: Settings, simulation_key: str = "") -> Inventory:
    """Find the runs and join them with the participants. Simulated files need not exist yet."""
    settings, notes = exclude_defective_models(settings)
    try:
        study = open_study(settings)
    except UserError as error:
        raise error if settings.simulated else add_related_errors(error, settings) from None
    inventory = Inventory(study, {}, notes)
    paths = [path for source in inventory.sources for path in source.files]
    if settings.simulated:
        inventory.signatures.update(dict.fromkeys(paths, simulation_key))
        paths = []
    tables = map(str, [*list_participants_files(settings), *settings.feature_files.values()])
    inventory.signatures.update({path: get_file_signature(path) for path in [*tables, *paths]})
    return inventory
