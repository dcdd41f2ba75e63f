"""A study's experiments. Each is a list of fits per job, so adding one retrains no other."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from boldlens.cohort.outcome import Outcome
from boldlens.models import get_model_spec, is_searched
from boldlens.settings import FitSettings, Settings
from boldlens.study.experiments import architectures, selection
from boldlens.study.experiments.job import DataSummary
from boldlens.training.fits import ALL_SUBJECTS, Fit

Variants = Callable[[Fit, FitSettings, DataSummary], Iterable[Fit]]

_LEARNING_CURVE_FRACTIONS = (0.125, 0.25, 0.5, 0.75)  # of the training subjects
_MIN_LEARNING_CURVE_SUBJECTS = 12


@dataclass(frozen=True)
class Experiment:
    """The models that an experiment fits, and how it varies each fit."""

    list_models: Callable[[Settings], list[str]]  # empty if the study does not run the experiment
    iter_variants: Variants = lambda fit, *_: [fit]  # of the default fit of one run, seed and fold
    setting_sections: tuple[str, ...] = ()  # the sections that `variants` reads
    fast_repeat_count: int = 1  # of a fast model, unless `seeds` is set
    stores_models: bool = False
    is_cross_validated: bool = True  # otherwise its only fold is ALL_SUBJECTS
    feeds_stack: bool = False  # then it also has the fold ALL_SUBJECTS, and ignores `per_run`


def is_fast_model(model: str, settings: FitSettings, data_summary: DataSummary) -> bool:
    """Return whether ten repeats and a learning curve of `model` are cheap."""
    spec = get_model_spec(model, settings.custom_models)
    is_fast = spec.is_cheap_to_repeat(data_summary.subject_count, data_summary.region_count)
    return is_fast and not is_searched(model, settings)


def is_permuted(model: str, outcome: Outcome, settings: FitSettings) -> bool:
    """Return whether `model` is refitted on permuted labels, which one solve covers."""
    is_least_squares = (
        outcome.kind in get_model_spec(model, settings.custom_models).least_squares_outcomes
    )
    return is_least_squares and not is_searched(model, settings)


def _list_networks(settings: Settings) -> list[str]:
    return [
        name for name in settings.fitted if get_model_spec(name, settings.custom_models).is_network
    ]


def _list_connectivity_models(settings: Settings) -> list[str]:
    return [name for name in settings.fitted if name not in _list_networks(settings)]


def _list_linear_models(settings: Settings) -> list[str]:
    return [
        name for name in settings.fitted if get_model_spec(name, settings.custom_models).is_linear
    ]


def _list_learning_curve_models(settings: Settings) -> list[str]:
    return [name for name in _list_connectivity_models(settings) if not is_searched(name, settings)]


def _list_full_cohort_models(settings: Settings) -> list[str]:
    """List the models to fit on all subjects.

    Those are the connectivity models, which are cheap, for `predict`; and the explained models,
    for CLCEM's published selection of regions.
    """
    selects_on_all_subjects = settings.protocol == "published" and settings.selection.top
    explained = {
        model for _, model in selection.list_explainer_pairs(settings) if selects_on_all_subjects
    }
    required = {*explained, *_list_connectivity_models(settings)}
    return [name for name in settings.fitted if name in required]


def _iter_learning_curve_fits(
    fit: Fit, settings: FitSettings, data_summary: DataSummary
) -> Iterator[Fit]:
    if is_fast_model(fit.model, settings, data_summary):
        for fraction in _LEARNING_CURVE_FRACTIONS:
            if fraction * data_summary.subject_count * 0.8 >= _MIN_LEARNING_CURVE_SUBJECTS:
                yield replace(fit, part=(0, fraction), labels={"share": fraction})


def _iter_split_half_fits(fit: Fit, settings: FitSettings, _: DataSummary) -> Iterator[Fit]:
    if fit.seed == settings.seed:
        yield replace(fit, part=(0, 0.5))
        yield replace(fit, part=(0.5, 1))


def _list_average_models(settings: Settings) -> list[str]:
    """List ridge if the stack needs it, or if a primary network leaves it the added value."""
    has_primary_network = settings.brain_models[0] in _list_networks(settings)
    return ["ridge"] if "stack" in settings.models or has_primary_network else []


def _iter_average_fits(fit: Fit, settings: FitSettings, _: DataSummary) -> Iterator[Fit]:
    if fit.fold != ALL_SUBJECTS or fit.seed in settings.get_repeat_seeds():
        yield fit


def _iter_task_fits(fit: Fit, settings: FitSettings, data_summary: DataSummary) -> Iterator[Fit]:
    for pooled in _iter_average_fits(fit, settings, data_summary):
        yield from (replace(pooled, run=task) for task in data_summary.run_names)


_STATIC_EXPERIMENTS = {
    "main": Experiment(lambda settings: settings.fitted, fast_repeat_count=10, stores_models=True),
    # Only a network has an epoch to select.
    "published": Experiment(
        lambda settings: _list_networks(settings) if settings.protocol == "published" else [],
        lambda fit, *_: [replace(fit, protocol="published", settings={"restore_best": True})],
        stores_models=True,
    ),
    "whole": Experiment(_list_full_cohort_models, stores_models=True, is_cross_validated=False),
    "learning_curve": Experiment(
        _list_learning_curve_models, _iter_learning_curve_fits, fast_repeat_count=2
    ),
    "halves": Experiment(
        _list_linear_models, _iter_split_half_fits, stores_models=True, is_cross_validated=False
    ),
    # The stack's sources. The data of "tasks" have their runs named by task.
    "tasks": Experiment(
        lambda settings: ["ridge"] if "stack" in settings.models else [],
        _iter_task_fits,
        fast_repeat_count=10,
        stores_models=True,
        feeds_stack=True,
    ),
    "average": Experiment(
        _list_average_models,
        _iter_average_fits,
        fast_repeat_count=10,
        stores_models=True,
        feeds_stack=True,
    ),
    "all_regions": Experiment(selection.list_searched_models, selection.iter_baseline_fits),
    **{
        name: Experiment(partial(architectures.list_models, name), variants, ("architectures",))
        for name, variants in architectures.VARIANTS.items()
    },
}


def get_experiment(name: str) -> Experiment:
    """Look up an experiment. Those that select regions are named <explainer>_of_<model>."""
    if name in _STATIC_EXPERIMENTS:
        return _STATIC_EXPERIMENTS[name]
    return Experiment(
        partial(selection.list_retrained_models, name),
        partial(selection.iter_selection_fits, name),
        ("selection", "protocol"),
    )


def list_experiments(settings: Settings) -> list[str]:
    """List the names of the experiments that a study may run."""
    return [*_STATIC_EXPERIMENTS, *selection.list_selection_experiments(settings)]
