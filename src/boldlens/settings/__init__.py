"""The validated settings of a study."""

from boldlens.settings.inputs import Cleaning, ReadingSettings
from boldlens.settings.loading import load_settings, merge_settings, validate_section
from boldlens.settings.schema import (
    FitSettings,
    FoldSettings,
    InclusionSettings,
    PredictSettings,
    ScoreSettings,
    Settings,
    SplitSettings,
)
from boldlens.settings.sections import (
    Confounds,
    ConnectionInference,
    CustomModel,
    Figures,
    Regions,
    Search,
    Simulation,
    Statistics,
    Training,
    Windows,
)
from boldlens.settings.values import Count, Fraction, NonNegative, Nullable, Positive, Section

__all__ = [
    "Cleaning",
    "Confounds",
    "ConnectionInference",
    "Count",
    "CustomModel",
    "Figures",
    "FitSettings",
    "FoldSettings",
    "Fraction",
    "InclusionSettings",
    "NonNegative",
    "Nullable",
    "Positive",
    "PredictSettings",
    "ReadingSettings",
    "Regions",
    "ScoreSettings",
    "Search",
    "Section",
    "Settings",
    "Simulation",
    "SplitSettings",
    "Statistics",
    "Training",
    "Windows",
    "load_settings",
    "merge_settings",
    "validate_section",
]
