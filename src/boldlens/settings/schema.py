"""All settings of a study, and the subsets of them that individual steps read.

`Settings` inherits every subset, so it can be passed to any step. A workflow job gets only its
step's subset, which also determines when that job reruns.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from boldlens.io import limits
from boldlens.settings.inputs import Inputs, Quality
from boldlens.settings.outcomes import OutcomeSettings, split_label_list
from boldlens.settings.sections import (
    Architectures,
    Cluster,
    Columns,
    Confounds,
    CustomModel,
    Figures,
    Inference,
    Regions,
    Search,
    Selection,
    Simulation,
    Statistics,
    Training,
    Windows,
)
from boldlens.settings.values import (
    ExpandedPath,
    Lowercase,
    Name,
    Names,
    Nullable,
    OneOrMany,
    PathText,
    Section,
    Text,
)

COVERAGES = (0.8, 0.9, 0.95)  # a model stores its conformal limits for these


def _check_coverage(coverage: float) -> float:
    if coverage not in COVERAGES:
        raise ValueError(f"it should be one of {COVERAGES}")
    return coverage


class SplitSettings(Section):
    """How subjects are split into folds, and how often."""

    folds: Lowercase[Literal["site"]] | Annotated[int, Field(ge=2, le=100)]
    fold_file: Nullable[ExpandedPath]
    seed: Annotated[int, Field(ge=0)]
    seeds: Lowercase[Literal["auto"]] | Annotated[int, Field(ge=1, le=100)]

    @property
    def has_named_folds(self) -> bool:
        """Whether the folds come from sites or `fold_file`, so are not random or stratified."""
        return bool(self.fold_file) or self.folds == "site"

    def get_repeat_seeds(self, is_fast_model: bool = False) -> range:
        """Return the seed of each repeat of the cross-validation.

        With `seeds: auto`, a model that is fast to refit gets 10 repeats, and any other gets 1.
        """
        default_count = 10 if is_fast_model else 1
        repeat_count = default_count if self.seeds == "auto" else self.seeds
        return range(self.seed, self.seed + repeat_count)


class FoldSettings(SplitSettings):
    """The settings for grouping subjects and assigning them to folds."""

    shuffle_labels: bool


class InclusionSettings(SplitSettings):
    """The settings for selecting an atlas's runs and covariates."""

    quality: Quality
    confounds: Confounds


class ScoreSettings(SplitSettings):
    """The settings for scoring and testing predictions."""

    models: Annotated[Names, Field(min_length=1)]
    statistics: Inference

    @property
    def fitted(self) -> list[str]:
        """The models that are fitted to fMRI data."""
        return [
            name for name in self.models if name not in ("auto", "confounds", "ensemble", "stack")
        ]

    @property
    def brain_models(self) -> list[str]:
        """The fitted models and the stack, in the order of `models`. The first is the primary."""
        return [name for name in self.models if name in (*self.fitted, "stack")]


class PredictSettings(ScoreSettings):
    """The settings for predicting a new cohort."""

    adaptation: Annotated[
        Lowercase[Literal["none", "center"]],
        BeforeValidator(lambda value: "center" if value == "centre" else value or "none"),
    ]
    coverage: Annotated[float, AfterValidator(_check_coverage)]


class FitSettings(SplitSettings):
    """The settings for fitting, explaining and applying one model."""

    custom_models: dict[Name, CustomModel]
    recipes: Lowercase[Literal["tuned", "published"]]
    model_settings: dict[Name, dict[str, Any]]
    per_run: bool
    protocol: Lowercase[Literal["default", "published"]]
    device: Lowercase[Literal["auto", "cpu", "cuda"]]
    training: Training
    search: Search
    architectures: Architectures
    selection: Selection
    confounds: Confounds
    statistics: Inference


class Settings(
    FitSettings, PredictSettings, InclusionSettings, FoldSettings, OutcomeSettings, Inputs
):
    """The settings of a boldlens study. config.yaml documents each, and holds its default."""

    study: Text
    results_dir: Nullable[ExpandedPath]
    trained: ExpandedPath | None

    participants: OneOrMany[ExpandedPath]
    # An empty value means "auto". Only an explicit "none" disables grouping.
    groups: Annotated[Text, BeforeValidator(lambda value: value or "auto")]
    select: dict[Text, OneOrMany[Text]]
    missing_values: Nullable[dict[Text, OneOrMany[Text]] | OneOrMany[Text]]
    columns: Columns
    # By block: columns of the participants table, which may have wildcards, or a table's path.
    features: dict[Text, Annotated[OneOrMany[PathText], Field(max_length=limits.MAX_FEATURES)]]
    # If `label` is a list: each one's settings. `label` itself is then empty.
    listed_outcomes: SkipJsonSchema[list[OutcomeSettings]] = Field(default_factory=list)
    reported_outcomes: OneOrMany[Text]
    holdout: dict[Text, OneOrMany[Text]]

    display_names: dict[Text, Text]
    explainers: Names
    verbose: bool
    windows: Windows
    regions: Regions
    statistics: Statistics
    figures: Figures
    cluster: Cluster
    simulation: Simulation

    @model_validator(mode="before")
    @classmethod
    def _split_label_list(cls, values: Any) -> Any:
        return split_label_list(values) if isinstance(values, dict) else values

    def get_display_name(self, column: str) -> str:
        """Return what the report and the figures call `column`."""
        titles = {name.casefold(): title for name, title in self.display_names.items()}
        return titles.get(column.casefold(), column)

    @property
    def feature_files(self) -> dict[str, Path]:
        """The path of each block of `features` that is a table of its own."""
        return {
            name: Path(entries[0]).expanduser()
            for name, entries in self.features.items()
            if len(entries) == 1 and entries[0].lower().endswith((".csv", ".tsv", ".txt", ".xlsx"))
        }

    @property
    def results(self) -> Path:
        return self.results_dir or Path("results", self.study)

    @property
    def simulated(self) -> bool:
        return self.layout == "simulated"

    @property
    def remark(self) -> str:
        """The notice on every table, map and figure, such as "simulated data"."""
        notices = {"simulated data": self.simulated, "shuffled labels": self.shuffle_labels}
        return ", ".join(notice for notice, applies in notices.items() if applies)
