"""The explainer registry. An explainer maps `ExplainedSubjects` to a tensor of region scores."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from operator import attrgetter
from typing import Any

from boldlens.cohort.outcome import Continuous, TwoClasses
from boldlens.errors import UserError, suggest_closest_name
from boldlens.models import ModelSpec


@dataclass(frozen=True)
class ExplainerSpec:
    """The specification of an explainer."""

    title: str
    function_path: str  # as module.function within this package
    supports_model: Callable[[ModelSpec], bool] = lambda _: True
    outcomes: tuple[str, ...] = (TwoClasses.kind, Continuous.kind)  # the kinds with one score


EXPLAINERS = {
    "gradient_x_input": ExplainerSpec("Gradient x input", "gradients.score_by_gradient_x_input"),
    "integrated_gradients": ExplainerSpec(
        "Integrated gradients", "gradients.score_by_integrated_gradients"
    ),
    "grad_cam": ExplainerSpec(
        "Grad-CAM", "gradients.score_by_grad_cam", attrgetter("convolves_matrix")
    ),
    "lime": ExplainerSpec("LIME", "perturbations.score_by_lime"),
    "fgvis": ExplainerSpec("FGVis", "fgvis.score_by_fgvis", attrgetter("convolves_matrix")),
    "prototype_concepts": ExplainerSpec(
        "Prototype concepts",
        "prototypes.score_by_prototype_concepts",
        lambda spec: not spec.has_series_input,
        outcomes=(TwoClasses.kind,),
    ),
    "causal_concepts": ExplainerSpec("Causal concepts", "perturbations.score_by_causal_concepts"),
    "clcem": ExplainerSpec("CLCEM", "concepts.score_by_clcem", attrgetter("has_concepts")),
    "univariate": ExplainerSpec(
        "Univariate (control)", "controls.score_by_welch_t", outcomes=(TwoClasses.kind,)
    ),
    "random": ExplainerSpec("Random (control)", "controls.score_randomly"),
}


def get_explainer_spec(name: str) -> ExplainerSpec:
    """Return the specification of the explainer `name`."""
    if name not in EXPLAINERS:
        raise UserError(f"Unknown explainer '{name}'. {suggest_closest_name(name, EXPLAINERS)}")
    return EXPLAINERS[name]


def load_explainer(name: str) -> Callable[[Any], Any]:
    """Import the function of the explainer `name`."""
    module_name, function_name = get_explainer_spec(name).function_path.split(".")
    return getattr(import_module(f"{__name__}.{module_name}"), function_name)
