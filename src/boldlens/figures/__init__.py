"""The registry of figures and paper tables (products.yaml). Importing it loads no matplotlib."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from boldlens.io.text import read_package_yaml
lazy from boldlens.figures.inputs import FigureInputs

FORMATS = ("png", "svg", "pdf")
REGION_SECTIONS = ("regions", "connections", "overlap", "papers")  # in which a stack has no part


@dataclass(frozen=True)
class Product:
    """A figure, or a table formatted as in a paper: one entry of products.yaml.

    Parameters
    ----------
    section : str
        The report's section: cohort, prediction, performance, confounds, regions, connections,
        overlap or papers. The registry is sorted in that order.
    title : str
    caption : str or mapping
        A format string, or one each under the keys `classes` and `continuous`.
    function : str
        `module.function` within this package. It gets the `FigureInputs` and `arguments`.
    tables : sequence of str
        The tables that it reads, relative to the results directory and without a suffix.
    requires : sequence
        Conditions that the study must meet; see `boldlens.workflow.requirements`.
    default_if : sequence
        Conditions under which it is built by default. Otherwise it must be requested.
    arguments : sequence
    shows_subjects : bool
        Whether it draws individual subjects. If so, it reads the published tables, which do not
        disclose family relationships.
    """

    section: str
    title: str
    caption: str | Mapping[str, str]
    function: str
    tables: Sequence[str]
    requires: Sequence[str | Mapping[str, Any]] = ()
    default_if: Sequence[str | Mapping[str, Any]] = ()
    arguments: Sequence[Any] = ()
    shows_subjects: bool = False

    def build_output(self, inputs: FigureInputs) -> Any:
        """Call `function`, and return its matplotlib `Figure` or `DataFrame`."""
        inputs = inputs.without_stack() if self.section in REGION_SECTIONS else inputs
        module, name = self.function.split(".")
        return getattr(import_module(f"{__name__}.{module}"), name)(inputs, *self.arguments)

    def format_caption(self, inputs: FigureInputs) -> str:
        """Fill the caption from `FigureInputs.get_caption_fields`. No table is read."""
        kind = "classes" if inputs.outcome.classes else "continuous"
        text = self.caption if isinstance(self.caption, str) else self.caption[kind]
        text = text.format(**inputs.get_caption_fields())
        return f"{text} ({inputs.remark.capitalize()}.)" if inputs.remark else text


_REGISTRY = read_package_yaml(Path(__file__).with_name("products.yaml"))
FIGURES = {name: Product(**fields) for name, fields in _REGISTRY["figures"].items()}
TABLES = {name: Product(**fields) for name, fields in _REGISTRY["tables"].items()}
