"""The figures of a results directory, drawn from its tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
lazy from matplotlib.figure import Figure

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.outcome import Outcome
from boldlens.errors import UserError, suggest_closest_name
from boldlens.figures import FIGURES
from boldlens.figures.inputs import FigureInputs
from boldlens.io.tables import read_published_table
from boldlens.settings import Settings
from boldlens.settings.trained import locate_private_file
lazy from boldlens.figures.style import apply_figure_style, lay_out_figure, save_figure


@dataclass(frozen=True)
class Viewer:
    """Reads the tables below `directory`, as the workflow's figures and report do.

    Attributes
    ----------
    absent : mapping of a figure's name to the reason why the study cannot make it
    write_table : callable
        Called with a table's name, as tables/regions, before it is read.
    """

    directory: Path
    atlases: dict[str, Atlas]
    outcome: Outcome
    settings: Settings
    absent: Mapping[str, str]
    write_table: Callable[[str], None] = lambda _: None

    def read_table(self, name: str, prefers_complete: bool = True) -> pd.DataFrame:
        """Read a table, or its complete version in work/ if there is one."""
        self.write_table(name)
        path = locate_private_file(self.directory, f"work/{Path(name).name}.tsv")
        if not (prefers_complete and path.is_file()):
            path = self.directory / f"{name}.tsv"
        if not path.is_file():
            raise UserError(f"{name}.tsv is missing. Run the study to its end.", self.directory)
        return read_published_table(path, self.outcome.width > 1)

    def build_inputs(self, tables: dict[str, pd.DataFrame]) -> FigureInputs:
        settings = self.settings
        models, alpha = settings.brain_models, settings.statistics.alpha
        inputs = FigureInputs(tables, self.atlases, self.outcome, models, alpha, settings.remark)
        return inputs.with_display_names(settings.display_names)

    def draw_figure(self, name: str, paths: list[Path] | None = None) -> Figure:
        """Draw the figure `name`, and write it to any `paths`."""
        if name not in FIGURES:
            available = [figure for figure in FIGURES if figure not in self.absent]
            raise UserError(f"There is no figure '{name}'. {suggest_closest_name(name, available)}")
        if name in self.absent:
            raise UserError(f"This study cannot make {name}: {self.absent[name]}.")
        product = FIGURES[name]
        tables = {
            Path(table).name: self.read_table(table, not product.shows_subjects)
            for table in product.tables
        }
        with apply_figure_style(self.settings.figures):
            figure = product.build_output(self.build_inputs(tables))
            if paths:
                save_figure(figure, paths, self.settings.remark)
            else:
                lay_out_figure(figure, self.settings.remark)
        return figure
