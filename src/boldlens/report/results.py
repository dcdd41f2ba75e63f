"""The report's input: a study's tables, atlases and provenance."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors import safe_open

from boldlens.atlases.anatomy import list_anatomical_names
from boldlens.figures.inputs import FigureInputs, filter_rows
from boldlens.io import PROJECT_ROOT
from boldlens.io.text import read_package_yaml
from boldlens.settings import Settings
from boldlens.study.verdict import Verdict, read_verdict

RESOURCE_DIRECTORY = PROJECT_ROOT / "resources" / "report"

# The variables of one template, by name. They hold counts, flags and names, and no sentences.
type Summary = dict[str, Any]


@cache
def read_resource(name: str) -> dict[str, Any]:
    """Read resources/report/`name`.yaml."""
    return read_package_yaml(RESOURCE_DIRECTORY / f"{name}.yaml")


def read_stored_recipe(path: Path) -> dict[str, Any]:
    """Read a stored network's training settings, and the number of epochs that it ran."""
    with safe_open(path, "np") as file:
        first_fit = json.loads(file.metadata()["about"])["contents"][0]
    return first_fit["settings"] | {"epochs_run": len(first_fit["losses"])}


@dataclass(frozen=True)
class Results(FigureInputs):
    """A study's tables and atlases, with its provenance."""

    provenance: Mapping[str, Any] = field(default_factory=dict)
    timings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by atlas
    recipes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by neural network

    def uses_paper(self, paper: str) -> bool:
        """Return whether the study ran a model or explainer of `paper`, a key of `papers`."""
        names = {*self.models, *self.settings.explainers}
        return not names.isdisjoint(read_resource("texts")["papers"].get(paper, ()))

    def has_table(self, table: str) -> bool:
        """Return whether `table` exists and has any row."""
        return len(self.tables.get(table, ())) > 0

    @cached_property
    def settings(self) -> Settings:
        return Settings.model_validate(self.provenance["settings"])

    @cached_property
    def verdict(self) -> Verdict | None:
        """The study's verdict, or None for a new cohort with too few known outcomes."""
        is_scored = (
            self.has_table("chance") and self.tables["chance"][self.outcome.metric].notna().any()
        )
        return read_verdict(self.tables, self.models[0], self.outcome) if is_scored else None

    @cached_property
    def anatomy(self) -> dict[str, dict[int, str]]:
        """Each region's anatomical name, by atlas and key."""
        return {
            name: dict(zip(atlas.keys.tolist(), list_anatomical_names(atlas), strict=True))
            for name, atlas in self.atlases.items()
        }

    def select_primary_analysis(self, table: str, **filters: object) -> pd.DataFrame:
        """Select the rows of `table` for the model and atlas of the verdict."""
        rows = filter_rows(self.tables[table], model=self.models[0], **filters)
        return filter_rows(rows, atlas=self.get_primary_atlas(rows))

    def select_significant(self, table: str, **filters: object) -> pd.DataFrame:
        """Select the significant rows of `table`. Untested rows have a missing value there."""
        rows = self.select_rows(table, **filters)
        return rows[rows["significant"].eq(True)]

    @property
    def metric_symbol(self) -> str:
        """The primary metric's short name."""
        return "AUROC" if self.outcome.classes else "r"

    @property
    def class_titles(self) -> list[str]:
        """The classes' titles, in the order of their labels."""
        return list(map(self.format_class_title, self.outcome.classes))

    @property
    def display_classes(self) -> Sequence[str]:
        """The classes in display order: of two classes, the positive one is first."""
        classes = self.outcome.classes
        return classes[::-1] if len(classes) == 2 else classes

    def order_class_counts(self, counts: Mapping[str, int]) -> dict[str, int]:
        """Put `counts` in display order. With over two classes, drop the zeros."""
        ordered = {name: counts.get(name, 0) for name in self.display_classes}
        return {name: count for name, count in ordered.items() if count or len(ordered) == 2}
