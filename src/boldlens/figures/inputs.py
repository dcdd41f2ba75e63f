"""The inputs of figures (tables and atlases), and display names for their contents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.outcome import Outcome
from boldlens.figures.formatting import format_fixed, format_percent
from boldlens.io.sheets import parse_finite_float
from boldlens.models import ALL_ATLASES, DERIVED_MODELS, MODELS
lazy from boldlens.study.verdict import find_interpretation_caveat

METRIC_TITLES = {
    "auroc": "AUROC",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "f1": "F1 score",
    "recall": "Recall",
    "precision": "Precision",
    "specificity": "Specificity",
    "r": "Pearson's r",
    "r2": "R²",
    "mae": "Mean absolute error",
}
_MEASURE_TITLES = {"tr": "repetition time", "motion": "head motion", "duration": "scan duration"}
# The report gives these a meaning and a title of its own.
_STANDARD_NAMES = {"site", "sex", "age", "motion", "all", "confounds", "stack", "average"}
_NAME_COLUMNS = [
    *(("confound_checks", "confound"), ("shift", "measure"), ("added_value", "baseline")),
    *(("sources", "source"), ("source_differences", "source"), ("source_differences", "versus")),
]


@dataclass(frozen=True)
class FigureInputs:
    """A study's tables, atlases and metadata: the first argument of every figure function."""

    tables: dict[str, pd.DataFrame]  # by file name, without directory or suffix
    atlases: dict[str, Atlas]  # in the study's order
    outcome: Outcome
    models: Sequence[str] = ("ridge",)  # the fitted models; the first is the primary model
    alpha: float = 0.05
    remark: str = ""  # such as that the data are simulated
    is_prediction: bool = False
    motion_measure: str = "framewise displacement"

    def select_rows(self, table: str, **criteria: object) -> pd.DataFrame:
        """Select the rows of the table named `table` whose columns equal `criteria`."""
        return filter_rows(self.tables[table], **criteria)

    def with_display_names(self, display_names: Mapping[str, str]) -> Self:
        """Rename the outcome, and the user's confounds and blocks of features."""
        titles = {name.casefold(): title for name, title in display_names.items()}
        outcome = replace(
            self.outcome, name=titles.get(self.outcome.name.casefold(), self.outcome.name)
        )

        def rename(name: str) -> str:
            column, separator, level = name.partition("=")
            if column.casefold() in _STANDARD_NAMES:
                return name
            return titles.get(column.casefold(), column) + separator + level

        tables = dict(self.tables)
        for table, column in _NAME_COLUMNS:
            if column in tables.get(table, ()):
                tables[table] = tables[table].assign(**{column: tables[table][column].map(rename)})
        return replace(self, tables=tables, outcome=outcome)

    def without_stack(self) -> Self:
        """Drop the stack, which has no regions. The next model then stands for the primary one."""
        models = [name for name in self.models if name != "stack"]
        return self if len(models) == len(self.models) else replace(self, models=models)

    @property
    def mapped_atlases(self) -> list[Atlas]:
        """The atlases whose regions have known anatomical locations."""
        return [atlas for atlas in self.atlases.values() if atlas.is_mapped]

    @property
    def metric_title(self) -> str:
        return METRIC_TITLES[self.outcome.metric]

    @property
    def confidence_level(self) -> str:
        """The confidence level, as 95%."""
        return format_percent(1 - self.alpha)

    def format_primary_score(self, value: float) -> str:
        """Format a value of the primary metric, as in "AUROC 0.77" or "r = 0.31"."""
        return f"{'AUROC' if self.outcome.classes else 'r ='} {format_fixed(value)}"

    def get_primary_atlas(self, table: pd.DataFrame) -> str:
        """Return the primary model's primary atlas: `ALL_ATLASES` if present, else the first."""
        available = set(filter_rows(table, model=self.models[0])["atlas"]) or set(table["atlas"])
        return next((name for name in (ALL_ATLASES, *self.atlases) if name in available), "")

    def select_primary_atlas_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Select each model's rows on the primary atlas, or else on its first atlas."""
        order = [self.get_primary_atlas(table), ALL_ATLASES, *self.atlases]
        ranks = table["atlas"].map({name: order.index(name) for name in order})
        return table[ranks == ranks.groupby(table["model"]).transform("min")]

    def find_caveat(self, atlas: str, model: str) -> str:
        """Return the reason not to interpret a model's regions, or "" if there is none."""
        return find_interpretation_caveat(
            self.tables["chance"], self.tables["confounds"], atlas, model
        )

    def select_shifts(self) -> pd.DataFrame:
        """Return the shift table with one row per confound, preferring one that differs."""
        table = self.tables["shift"].reset_index(drop=True)
        table = table.assign(model=table["model"].astype(object).fillna(""))
        table = table.astype({"differs": bool})
        confounds = table[(table["model"] == "") & (table["measure"] != "connectivity")]
        selected = confounds.groupby("measure", sort=False)["differs"].idxmax()
        return pd.concat([table.loc[selected], table.drop(confounds.index)])

    def format_shift_title(self, measure: str) -> str:
        """Return the display name of a `measure` of the shift table."""
        prefix = "share called "
        if measure.startswith(prefix):
            return prefix + self.format_class_title(measure.removeprefix(prefix))
        confound, _, value = measure.partition("=")
        if confound == "sex" and value in ("f", "m"):
            return "share of females" if value == "f" else "share of males"
        return (
            f"share with {format_measure_title(confound)} {value}"
            if value
            else format_measure_title(confound)
        )

    def get_model_index(self, model: str) -> int:
        """Return a model's series index, which fixes its colour in all figures."""
        return [*self.models, *DERIVED_MODELS, model].index(model)

    def format_atlas_title(self, name: str) -> str:
        """Return the display name of an atlas, or of `ALL_ATLASES`."""
        return self.atlases[name].title if name in self.atlases else "all atlases"

    def format_model_on_atlas(self, atlas: str, model: str) -> str:
        """Return the display name of a model on an atlas."""
        return f"{format_model_title(model)} on {self.format_atlas_title(atlas)}"

    def format_overlap_title(self, overlap_type: str) -> str:
        """Return the display name of an intersection of atlases, such as `a&b`."""
        return " ∩ ".join(self.atlases[name].title for name in overlap_type.split("&"))

    def format_class_title(self, name: str) -> str:
        """Return the display name of a class. A code such as 1 or F is prefixed by its column."""
        is_code = len(name) < 2 or parse_finite_float(name) is not None
        return f"{self.outcome.name} = {name}" if is_code else name

    @property
    def contrast(self) -> str:
        """The phrase that follows a direction of effect, such as "in autism" after "lower"."""
        if len(self.outcome.classes) > 2:
            return "between the classes"
        if self.outcome.classes:
            return f"in {self.format_class_title(self.outcome.classes[1])}"
        return f"with higher {self.outcome.name}"

    def get_caption_fields(self) -> dict[str, str]:
        """Return the values of the format fields in captions."""
        classes = list(map(self.format_class_title, self.outcome.classes))
        model = self.models[0]
        contrast = self.contrast + (f" against {classes[0]}" if len(classes) == 2 else "")
        curves = f"of {format_model_title(model)}, for each class against the rest"
        signs = f"Red is higher connectivity {self.contrast}, and blue is lower."
        directions = (
            f" Their colour is how they differ {contrast}. Connectivity is a region's correlation "
            "with others, and autocorrelation is that with its own next frame."
        )
        if len(classes) == 2:
            curves = f"for telling {classes[1]} from {classes[0]}"
        elif classes:
            signs = "With several classes it is a multiple correlation, which has no direction."
            directions = ""
        return {
            "model": format_model_title(model),
            "outcome": self.outcome.name,
            "metric": self.metric_title,
            "level": self.confidence_level,
            "alpha": f"{self.alpha:g}",
            "held_out": "the new cohort" if self.is_prediction else "held-out subjects",
            "contrast": contrast,
            "curves": curves,
            "signs": signs,
            "directions": directions,
        }


def filter_rows(table: pd.DataFrame, **criteria: object) -> pd.DataFrame:
    """Select the rows whose columns equal `criteria`."""
    for column, value in criteria.items():
        table = table[table[column] == value]
    return table


def format_model_title(name: str) -> str:
    """Return the display name of a model. A custom model's name is unchanged."""
    return MODELS[name].title if name in MODELS else DERIVED_MODELS.get(name, name)


def format_measure_title(name: str) -> str:
    """Return the display name of a confound. A user's column name is unchanged."""
    builtin_names = ("dead_regions", "head_size")
    return name.replace("_", " ") if name in builtin_names else _MEASURE_TITLES.get(name, name)
