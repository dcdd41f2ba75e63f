"""The model registry. It does not import torch, so that planning a workflow does not either."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from boldlens.cohort.outcome import (
    CLASSIFICATION_KINDS,
    OUTCOME_KINDS,
    Continuous,
    Outcome,
    TwoClasses,
)
from boldlens.errors import UserError, suggest_closest_name
from boldlens.settings import CustomModel, FitSettings

ALL_ATLASES = "all"  # the atlas name of a model that is fitted on all atlases together
# Increment this when the numbers of all models change, so that studies refit them. A refactoring
# refits nothing. tests/training/test_revisions.py fails if an increment is missing.
TRAINING_REVISION = 2
MAX_INVERTED_EXAMPLES = 5000  # a larger kernel is not inverted, since that takes cubic time


@dataclass(frozen=True)
class ModelSpec:
    """The specification of a model: its class, its input, and tags for what it supports."""

    name: str
    title: str
    class_path: str  # the model's class, as module.Name within this package
    input_kind: str  # "windows", "runs", or the name of a connectivity measure
    is_network: bool = True  # trained by gradient descent, on a GPU if there is one
    levels: tuple[str, ...] = ("decision",)  # of explanation
    outcomes: tuple[str, ...] = OUTCOME_KINDS
    repeat_cost_limit: float = 0  # subjects x regions ** 3, below which ten repeats are cheap
    revision: int = 1  # increment it when the model's numbers change, so that studies refit it
    custom: CustomModel | None = None
    is_default: bool = False  # `models: auto` includes it
    is_linear: bool = False  # in its edge features, so it has a Haufe pattern
    least_squares_outcomes: tuple[str, ...] = ()  # for which one solution serves all permutations
    combines_atlases: bool = False  # it is also fitted on all atlases together
    is_self_tuning: bool = False  # so a search skips it, unless `search.models` names it
    convolves_matrix: bool = False  # it treats a connectivity matrix as an image
    has_concepts: bool = False

    @property
    def has_series_input(self) -> bool:
        return self.input_kind in ("windows", "runs")

    def is_cheap_to_repeat(self, subject_count: int, region_count: int) -> bool:
        """Return whether ten repeats and a learning curve add little to the study's time."""
        return subject_count * region_count**3 < self.repeat_cost_limit

    def load_class(self) -> Any:
        """Import the model's class."""
        module_name, class_name = self.class_path.split(".")
        model_class = getattr(import_module(f"{__name__}.{module_name}"), class_name)
        return model_class.wrap_user_class(self.custom) if self.custom else model_class


_PROTOTYPE_LEVELS = ("decision", "prototype")

MODELS = {
    spec.name: spec
    for spec in (
        ModelSpec(
            "ridge",
            "Ridge",
            "ridge.Ridge",
            "log_covariance",
            is_network=False,
            repeat_cost_limit=float("inf"),
            is_default=True,
            is_linear=True,
            least_squares_outcomes=OUTCOME_KINDS,
            combines_atlases=True,
            is_self_tuning=True,
        ),
        ModelSpec(
            "filter_prototypes",
            "Filter prototypes",
            "filter_prototypes.FilterPrototypes",
            "log_covariance",
            is_network=False,
            levels=_PROTOTYPE_LEVELS,
            outcomes=CLASSIFICATION_KINDS,
            repeat_cost_limit=float("inf"),
            is_default=True,
        ),
        ModelSpec(
            "tangent",
            "Tangent",
            "tangent.Tangent",
            "covariance",
            is_network=False,
            repeat_cost_limit=3e7,
            revision=2,
            is_default=True,
            is_linear=True,
            least_squares_outcomes=(Continuous.kind,),
        ),
        ModelSpec(
            "cpm",
            "CPM",
            "cpm.Cpm",
            "fisher_z",
            is_network=False,
            outcomes=(TwoClasses.kind, Continuous.kind),
            repeat_cost_limit=float("inf"),
            is_linear=True,
            least_squares_outcomes=OUTCOME_KINDS,
        ),
        ModelSpec(
            "fxpnet",
            "FXP-Net",
            "fxpnet.FxpNet",
            "windows",
            revision=2,
            levels=_PROTOTYPE_LEVELS,
            outcomes=CLASSIFICATION_KINDS,
        ),
        ModelSpec("convnet", "ConvNet", "convnet.ConvNet", "windows", revision=2),
        ModelSpec("gat", "GAT", "gat.Gat", "partial_correlation"),
        ModelSpec("cnn", "CNN", "cnn.Cnn", "runs", revision=2),
        ModelSpec("lstm", "LSTM", "lstm.Lstm", "runs"),
        ModelSpec("lstm_cnn", "LSTM-CNN", "lstm_cnn.LstmCnn", "runs", revision=2),
        ModelSpec("transformer", "Transformer", "transformer.Transformer", "runs"),
        ModelSpec("mean_mlp", "Mean MLP", "mean_mlp.MeanMlp", "runs"),
        ModelSpec(
            "connectome_cnn",
            "Connectome CNN",
            "connectome_cnn.ConnectomeCnn",
            "correlation",
            revision=2,
            convolves_matrix=True,
        ),
        ModelSpec(
            "clcem",
            "CLCEM",
            "clcem.Clcem",
            "correlation",
            outcomes=(TwoClasses.kind,),
            revision=3,
            convolves_matrix=True,
            has_concepts=True,
        ),
    )
}
# The titles of the models that use no series: only other models' predictions, or the confounds.
DERIVED_MODELS = {"stack": "Stack", "ensemble": "Ensemble", "confounds": "Confounds alone"}
# The parts of the model `stack`, besides ridge. No setting can name "_table".
STACK_SPEC = ModelSpec("stack", "Stack", "stack.Stack", "scores", is_network=False)
TABLE_SPEC = ModelSpec("_table", "Table", "table_ridge.TableRidge", "table", is_network=False)

# For each `input` of a custom model: the wrapper class, and that class's input kind.
_CUSTOM_WRAPPERS = {
    "tangent": ("estimator.CustomTangentEstimator", "covariance"),
    "log_covariance": ("estimator.CustomEstimator", "log_covariance"),
    "correlation": ("estimator.CustomEdgeEstimator", "fisher_z"),
    "partial_correlation": ("estimator.CustomMatrixEstimator", "partial_correlation"),
    "windows": ("module.CustomModule", "windows"),
    "runs": ("module.CustomModule", "runs"),
    "matrix": ("module.CustomMatrixModule", "correlation"),
}


def get_model_spec(name: str, custom_models: Mapping[str, CustomModel] | None = None) -> ModelSpec:
    """Return the specification of a built-in model, or of one of `custom_models`."""
    custom_models = custom_models or {}
    if custom := custom_models.get(name):
        if name in MODELS or name in DERIVED_MODELS:
            raise UserError(f"`custom_models.{name}` has the name of a built-in model. Rename it.")
        class_path, input_kind = _CUSTOM_WRAPPERS[custom.input_kind]
        return ModelSpec(
            name, name, class_path, input_kind, is_network=custom.is_module, custom=custom
        )
    for spec in (STACK_SPEC, TABLE_SPEC):
        if name == spec.name:
            return spec
    if name not in MODELS:
        valid_names = [*MODELS, *DERIVED_MODELS, *custom_models]
        raise UserError(f"Unknown model '{name}'. {suggest_closest_name(name, valid_names)}")
    return MODELS[name]


def is_searched(name: str, settings: FitSettings) -> bool:
    """Return whether a search tunes this model. A custom estimator has no search space."""
    spec = get_model_spec(name, settings.custom_models)
    if not settings.search.trials or (spec.custom and not spec.is_network):
        return False
    return name in settings.search.models if settings.search.models else not spec.is_self_tuning


def add_default_models(models: list[str], outcome: Outcome, source_count: int = 1) -> list[str]:
    """Remove "auto" from `models`, and add the defaults if none of them is fitted to brain data.

    The defaults include `stack` if the study has several sources. A `stack` that is listed alone
    gets `ridge` beside it, which provides the regions.
    """
    listed = [name for name in models if name != "auto"]
    if set(listed) - DERIVED_MODELS.keys():
        return listed
    if models[0] == "stack":
        return ["stack", "ridge", *listed[1:]]
    defaults = [
        spec.name for spec in MODELS.values() if spec.is_default and outcome.kind in spec.outcomes
    ]
    stack = ["stack"] if source_count > 1 else []
    return list(dict.fromkeys([*defaults, *stack, *listed]))
