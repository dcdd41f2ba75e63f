"""The architecture paper's experiments on region sets, and on temporal and spatial structure."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from boldlens.atlases.names import normalize_region_name
from boldlens.atlases.region_sets import WHOLE_BRAIN, build_region_sets
from boldlens.errors import UserError, format_truncated_list, suggest_closest_name
from boldlens.models import MODELS, get_model_spec
from boldlens.settings import FitSettings, Settings
from boldlens.study.experiments.job import DataSummary
from boldlens.training.fits import Fit
from boldlens.training.views import SHUFFLES, View

INTACT = "intact"
_COMPARISONS = ("networks", "univariate")  # between models; the other experiments are ablations


def list_models(experiment: str, settings: Settings) -> list[str]:
    """List the models that `experiment` fits. The list is empty if the study does not run it."""
    options = settings.architectures
    if experiment not in options.experiments:
        return []
    supported = _list_run_models(settings)
    if experiment == "readout":  # a custom model has no `readout` setting
        return [name for name in supported if name in MODELS]
    compared = options.compared or supported
    return compared if experiment in _COMPARISONS else options.ablated or compared[:1]


def list_reused_models(settings: Settings) -> dict[str, list[str]]:
    """List, by experiment, the models whose main fit is its condition of the intact whole brain."""
    options = settings.architectures
    region_sets = {"networks": options.region_sets or [WHOLE_BRAIN], "shuffles": options.focus}
    return {
        experiment: list_models(experiment, settings)
        for experiment, names in region_sets.items()
        if normalize_region_name(WHOLE_BRAIN) in map(normalize_region_name, names)
    }


def check_experiments(settings: Settings) -> None:
    """Raise if an experiment is unknown, or lacks models whose input is an entire run."""
    for name in settings.architectures.experiments:
        if name not in VARIANTS:
            raise UserError(
                f"There is no experiment '{name}'. {suggest_closest_name(name, VARIANTS)}"
            )
        models = list_models(name, settings)
        if not models or set(models) - set(_list_run_models(settings)):
            supported = (model for model in MODELS if get_model_spec(model).input_kind == "runs")
            raise UserError(
                f"The experiment {name} requires `models` whose input is an entire run: "
                f"{format_truncated_list(supported)}. Check `models`, `architectures.compared` and "
                "`architectures.ablated`."
            )


def _iter_network_fits(fit: Fit, settings: FitSettings, data_summary: DataSummary) -> Iterator[Fit]:
    """Yield a fit on each brain network."""
    for name, regions in _get_region_sets(settings, data_summary).items():
        if name != WHOLE_BRAIN:  # see `list_reused_models`
            yield _build_variant(fit, "networks", name, regions, INTACT)


def _iter_random_set_fits(
    fit: Fit, settings: FitSettings, data_summary: DataSummary
) -> Iterator[Fit]:
    """Yield a fit on as many random regions as each network has, redrawn per fold and seed."""
    for name, regions in _get_region_sets(settings, data_summary).items():
        if name != WHOLE_BRAIN:
            rng = np.random.default_rng(fit.derive_seed(f"random {name}"))
            sample = rng.choice(data_summary.region_count, len(regions), replace=False)
            yield _build_variant(fit, "random_sets", name, tuple(sorted(sample.tolist())), "random")


def _iter_univariate_fits(
    fit: Fit, settings: FitSettings, data_summary: DataSummary
) -> Iterator[Fit]:
    """Yield a fit on the mean series of each brain network."""
    for name, regions in _get_region_sets(settings, data_summary).items():
        yield _build_variant(fit, "univariate", name, regions, "mean", average=True)


def _iter_readout_fits(fit: Fit, settings: FitSettings, data_summary: DataSummary) -> Iterator[Fit]:
    """Yield both readouts: the paper's CNN averages over time; its other models read one frame."""
    all_regions = tuple(range(data_summary.region_count))
    for readout in ("mean", "first" if fit.model == "transformer" else "last"):
        variant = _build_variant(fit, "readout", WHOLE_BRAIN, all_regions, readout)
        yield replace(variant, settings={"readout": readout})


def _iter_shuffle_fits(fit: Fit, settings: FitSettings, data_summary: DataSummary) -> Iterator[Fit]:
    """Yield fits on shuffled series.

    The paper shuffles only the training data, which also shifts it from the test data. So by
    default each shuffle is also applied to both.
    """
    for name, regions in _get_focus_sets(settings, data_summary).items():
        if name != WHOLE_BRAIN:  # see `list_reused_models`
            yield _build_variant(fit, "shuffles", name, regions, INTACT)
        for shuffle in SHUFFLES:
            for scope in settings.architectures.shuffle_scopes:
                condition = f"{shuffle} {scope}"
                variant = _build_variant(fit, "shuffles", name, regions, condition, shuffle=shuffle)
                yield replace(variant, scored_unshuffled=scope == "training")


def _iter_duration_fits(
    fit: Fit, settings: FitSettings, data_summary: DataSummary
) -> Iterator[Fit]:
    """Yield a fit on cropped runs for each duration up to that of the median run."""
    for name, regions in _get_focus_sets(settings, data_summary).items():
        for seconds in settings.architectures.seconds:
            frames = round(seconds / data_summary.tr)
            if 2 <= frames <= data_summary.median_frame_count:
                yield _build_variant(fit, "durations", name, regions, f"{seconds:g}", frames=frames)


def _iter_axis_fits(fit: Fit, settings: FitSettings, data_summary: DataSummary) -> Iterator[Fit]:
    """Yield fits along time and along regions (frames as channels), on runs of one length."""
    for name, regions in _get_focus_sets(settings, data_summary).items():
        for axis in ("time", "regions"):
            view = {"frames": data_summary.min_frame_count, "across_regions": axis == "regions"}
            yield _build_variant(fit, "across_regions", name, regions, axis, **view)


VARIANTS = {
    "networks": _iter_network_fits,
    "random_sets": _iter_random_set_fits,
    "univariate": _iter_univariate_fits,
    "readout": _iter_readout_fits,
    "shuffles": _iter_shuffle_fits,
    "durations": _iter_duration_fits,
    "across_regions": _iter_axis_fits,
}


def _list_run_models(settings: Settings) -> list[str]:
    return [
        name
        for name in settings.fitted
        if get_model_spec(name, settings.custom_models).input_kind == "runs"
    ]


def _get_region_sets(
    settings: FitSettings, data_summary: DataSummary
) -> dict[str, tuple[int, ...]]:
    options = settings.architectures
    assert data_summary.atlas
    return build_region_sets(data_summary.atlas, options.region_sets, options.own_sets)


def _get_focus_sets(settings: FitSettings, data_summary: DataSummary) -> dict[str, tuple[int, ...]]:
    options = settings.architectures
    assert data_summary.atlas
    return build_region_sets(data_summary.atlas, options.focus, options.own_sets)


def _build_variant(
    fit: Fit,
    experiment: str,
    region_set: str,
    regions: tuple[int, ...],
    condition: str,
    **view_options: Any,
) -> Fit:
    labels = {"experiment": experiment, "region_set": region_set, "regions": len(regions)}
    view = View(None if region_set == WHOLE_BRAIN else regions, **view_options)
    return replace(fit, view=view, labels=labels | {"condition": condition})
