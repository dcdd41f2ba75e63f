"""The sections of the settings. Their defaults are defined only in config.yaml."""

from pathlib import Path
from typing import Annotated, Literal

import pydantic
from pydantic import AfterValidator, Field

from boldlens.io import limits
from boldlens.settings.values import (
    Count,
    Lowercase,
    Name,
    Names,
    NonNegative,
    Nullable,
    OneOrMany,
    Positive,
    Seconds,
    Section,
    Text,
)


class Columns(Section):
    subject: Text | None
    session: Text | None
    site: Text | None
    sex: Text | None
    age: Text | None
    motion: Text | None
    head_size: Text | None


ModelInput = Literal[
    "tangent", "log_covariance", "correlation", "partial_correlation", "windows", "runs", "matrix"
]


class CustomModel(Section):
    """`source` is a dotted name, or `file.py:Name`."""

    model_config = pydantic.ConfigDict(serialize_by_alias=True)

    source: Text = Field(alias="class")
    input: Nullable[Lowercase[ModelInput]] = None

    @property
    def file(self) -> Path | None:
        name, colon, _ = self.source.rpartition(":")
        return Path(name).expanduser() if colon else None

    @property
    def input_kind(self) -> str:
        """`input`, by default "windows" for a class in a file and "tangent" for any other."""
        return self.input or ("windows" if self.file else "tangent")

    @property
    def is_module(self) -> bool:
        return self.input_kind in ("windows", "runs", "matrix")


class Windows(Section):
    length: Nullable[Annotated[int, Field(ge=8)]]
    step: Nullable[Count]


class Training(Section):
    epochs: Nullable[Count]
    batch_size: Nullable[Annotated[int, Field(ge=2)]]
    learning_rate: Nullable[Positive]
    patience: Nullable[Count]
    validation_share: Annotated[float, Field(gt=0, le=0.5)]
    calibrate: bool
    threshold: Lowercase[Literal["auto"]] | Annotated[float, Field(gt=0, lt=1)]
    precision: Lowercase[Literal["auto", "float32", "bfloat16"]]
    cpu_threads: Count
    fast_path: bool
    side_by_side: Annotated[int, Field(ge=1, le=16)]
    checkpoint_seconds: NonNegative


class Search(Section):
    trials: Annotated[int, Field(ge=0, le=10_000)]
    inner_folds: Annotated[int, Field(ge=2, le=16)]
    models: Names
    prune: bool
    each_region_set: bool

    @property
    def fit_count(self) -> int:
        """The number of fits in one search."""
        return self.trials * self.inner_folds


class Architectures(Section):
    experiments: Names
    compared: Names
    ablated: Names
    region_sets: OneOrMany[Text]
    focus: Annotated[OneOrMany[Text], Field(min_length=1)]
    own_sets: dict[Text, Annotated[OneOrMany[Text], Field(min_length=1)]]
    seconds: OneOrMany[Positive]
    shuffle_scopes: Annotated[OneOrMany[Literal["training", "both"]], Field(min_length=1)]


class Selection(Section):
    top: Annotated[OneOrMany[Count], AfterValidator(lambda counts: sorted(set(counts)))]
    explained: Names
    retrained: Nullable[Name]
    sample: Annotated[int, Field(ge=2)]


class Confounds(Section):
    columns: OneOrMany[Text]
    categorical: Nullable[OneOrMany[Text]]
    remove: OneOrMany[Text]
    harmonise: bool

    @property
    def removes_all(self) -> bool:
        """Whether `remove` is `all`, or its synonym `true`."""
        return bool({"all", "true"} & {name.casefold() for name in self.remove})


class Regions(Section):
    votes: Count
    percentile: Annotated[float, Field(ge=0, le=100)]
    top: Count


class Inference(Section):
    alpha: Annotated[float, Field(gt=0, lt=0.5)]
    permutations: Annotated[int, Field(ge=19, le=100_000)]


class ConnectionInference(Inference):
    nbs_threshold: Positive


class Statistics(ConnectionInference):
    spins: Annotated[int, Field(ge=19, le=1_000_000)]


class Figures(Section):
    dpi: Annotated[int, Field(ge=30, le=1200)]
    font: Nullable[Text]
    palette: OneOrMany[Text]
    width: Annotated[float, Field(ge=80, le=400)]


class Cluster(Section):
    account: Nullable[Text]
    cpu_partition: Nullable[Text]
    gpu_partition: Nullable[Text]
    gpus: bool
    max_hours: Positive


class Simulation(Section):
    subjects: Annotated[int, Field(ge=4, le=limits.MAX_SUBJECTS)]
    runs: Annotated[OneOrMany[Text], Field(min_length=1)]
    frames: Annotated[int, Field(ge=16, le=limits.MAX_FRAMES)]
    tr: Seconds
    vertices: Annotated[int, Field(ge=720, le=59_412)]
    effect: NonNegative
    variability: NonNegative
    motion: NonNegative
    kind: Lowercase[Literal["rhythm", "coupling", "timing"]]
    network: Nullable[Text]
    parcellations: dict[Name, Annotated[int, Field(ge=4, le=2_000)]]

    @property
    def subject_ids(self) -> list[str]:
        return [f"sim{index + 1:04d}" for index in range(self.subjects)]
