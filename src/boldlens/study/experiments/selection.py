"""Select and retrain: a model on the top regions of an explainer (the CLCEM paper's Table 2)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from boldlens.errors import UserError, format_truncated_list
from boldlens.explain.explainers import get_explainer_spec
from boldlens.explain.rankings import Ranking
from boldlens.models import MODELS, get_model_spec, is_searched
from boldlens.settings import FitSettings, Settings
from boldlens.study.experiments.job import DataSummary
from boldlens.training.fits import ALL_SUBJECTS, Fit
from boldlens.training.views import View


def list_explainer_pairs(settings: Settings) -> list[tuple[str, str]]:
    """List the study's (explainer, explained model) pairs. Raise if an explainer has no model."""
    explainer_pairs = []
    for name in settings.explainers:
        supports = get_explainer_spec(name).supports_model
        supported = [
            model
            for model in settings.fitted
            if supports(get_model_spec(model, settings.custom_models))
        ]
        if not supported:
            candidates = (spec.name for spec in MODELS.values() if supports(spec))
            raise UserError(
                f"The explainer {name} supports none of `models`. Add one of: "
                f"{format_truncated_list(candidates)}."
            )
        requested = [model for model in supported if model in settings.selection.explained]
        explainer_pairs += [(name, model) for model in requested or supported]
    return explainer_pairs


def list_selection_experiments(settings: Settings) -> list[str]:
    """List the names of the study's experiments that retrain on an explainer's regions."""
    if not settings.selection.top:
        return []
    return [f"{explainer}_of_{model}" for explainer, model in list_explainer_pairs(settings)]


def parse_explainer_pair(experiment: str) -> tuple[str, str] | None:
    """Parse <explainer>_of_<model>. Return None for the name of any other experiment."""
    explainer, separator, model = experiment.partition("_of_")
    return (explainer, model) if separator else None


def check_selection_models(settings: Settings) -> None:
    """Raise if an explainer supports no model of the study, or `selection` names another model."""
    list_explainer_pairs(settings)
    options = settings.selection
    for model in (*options.explained, *filter(None, [options.retrained])):
        if model not in settings.fitted:
            raise UserError(
                f"`selection` names {model}, which is not among `models`. Add it there."
            )


def list_retrained_models(experiment: str, settings: Settings) -> list[str]:
    """List the one model that `experiment` retrains: by default, the explained model."""
    return [settings.selection.retrained or experiment.partition("_of_")[2]]


def iter_selection_fits(
    experiment: str, fit: Fit, settings: FitSettings, _: DataSummary
) -> Iterator[Fit]:
    """Yield a fit per protocol and number of regions. `assign_top_regions` sets the regions."""
    explainer, _separator, explained = experiment.partition("_of_")
    for protocol in dict.fromkeys(["default", settings.protocol]):
        for count in settings.selection.top:
            labels = {"explainer": explainer, "explained": explained, "protocol": protocol}
            yield replace(fit, labels=labels | {"region_set": f"top {count}", "regions": count})


def list_searched_models(settings: Settings) -> list[str]:
    """List the retrained models that are searched.

    Their main fits have more training subjects, so they need a separate baseline.
    """
    retrained: list[str] = []
    for name in list_selection_experiments(settings):
        retrained += list_retrained_models(name, settings)
    return [model for model in dict.fromkeys(retrained) if is_searched(model, settings)]


def iter_baseline_fits(
    fit: Fit, _settings: FitSettings, _data_summary: DataSummary
) -> Iterator[Fit]:
    """Yield the fit on all regions that is the baseline of a searched model's selections."""
    yield replace(fit, labels={"explainer": "none", "explained": "", "region_set": "all"})


def assign_top_regions(fits: Sequence[Fit], rankings: Sequence[Ranking]) -> list[Fit]:
    """Restrict each fit to the top regions of its fold's ranking.

    Only the published protocol uses a ranking on all subjects, which includes the test subjects.
    """
    rankings_by_key = {(ranking.run, ranking.seed, ranking.fold): ranking for ranking in rankings}

    def get_top_regions(fit: Fit) -> tuple[int, ...]:
        fold = ALL_SUBJECTS if fit.labels["protocol"] == "published" else fit.fold
        return rankings_by_key[fit.run, fit.seed, fold].select_top_regions(fit.labels["regions"])

    return [replace(fit, view=View(get_top_regions(fit))) for fit in fits]
