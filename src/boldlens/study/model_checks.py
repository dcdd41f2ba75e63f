"""Check each model's settings, and its requirements on the data."""

import itertools
from collections.abc import Mapping
from typing import Any

lazy import torch

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.outcome import Outcome
from boldlens.errors import ErrorCollector, UserError
from boldlens.models import ModelSpec, get_model_spec
from boldlens.series.store import Timing
from boldlens.settings import Settings
from boldlens.study.experiments import selection
from boldlens.training.fitted_model import create_model, resolve_model_settings


def check_models(timings: Mapping[Atlas, Timing], outcome: Outcome, settings: Settings) -> None:
    """Raise if a model's settings are invalid, or an atlas or its runs do not fit the model."""
    problems = ErrorCollector()
    for name in [] if settings.trained else settings.fitted:
        with problems.collect():
            _check_model(get_model_spec(name, settings.custom_models), timings, outcome, settings)
    if not problems:
        with problems.collect():
            _check_selection(list(timings), settings)
    problems.raise_any()


def _check_model(
    model: ModelSpec, timings: Mapping[Atlas, Timing], outcome: Outcome, settings: Settings
) -> None:
    hyperparameters = resolve_model_settings(model, settings)
    model_class = model.load_class()
    if model.is_network and settings.confounds.harmonise:
        raise UserError(
            f"`confounds.harmonise` acts on connectivity features, which {model.name} does not "
            "use. Set `confounds.remove: [site]` instead, or remove that network from `models`."
        )
    for atlas, timing in timings.items():
        if model.has_series_input and timing.matrices:
            raise UserError(
                f"{model.name} reads time series, and the runs on {atlas.title} are connectivity "
                "matrices. Remove it from `models`."
            )
        frame_count = timing.window if model.input_kind == "windows" else timing.frames
        if model.has_series_input and frame_count < model_class.min_frames:
            raise UserError(
                f"{model.name} needs {model.input_kind} of at least {model_class.min_frames} "
                "frames, "
                f"and these have {frame_count}. Increase `windows.length` if the runs allow it, or "
                "choose other `models`."
            )
        if len(atlas) < model_class.min_regions:
            raise UserError(
                f"{model.name} needs at least {model_class.min_regions} regions, and "
                f"{atlas.title} has {len(atlas)}. Choose other `atlases` or `models`."
            )
        if model.custom:
            instance = create_model(model, len(atlas), hyperparameters, outcome, 0)
            _check_custom_model(model, instance, len(atlas), frame_count)


def _check_custom_model(
    model: ModelSpec, instance: Any, region_count: int, frame_count: int
) -> None:
    """Instantiate a custom estimator, or check the output shape of a custom network."""
    if not model.is_network:
        instance.create_estimator(0)
        return
    x = torch.zeros(2, frame_count if model.has_series_input else region_count, region_count)
    try:
        shape = tuple(instance.eval()(x).shape)
    except Exception as error:  # the user's code may raise anything
        raise UserError(f"{model.name} fails on input of shape {tuple(x.shape)}: {error}") from None
    if shape != (2, instance.output_count):
        raise UserError(
            f"{model.name} turns input of shape {tuple(x.shape)} into {shape}. It must return "
            f"examples x outputs, here {(2, instance.output_count)}."
        )


def _check_selection(atlases: list[Atlas], settings: Settings) -> None:
    options = settings.selection
    for explainer, name in selection.list_explainer_pairs(settings):
        explained = get_model_spec(name, settings.custom_models)
        retrained = get_model_spec(options.retrained or name, settings.custom_models)
        extractor = getattr(resolve_model_settings(explained, settings), "extractor", "cnn")
        if explainer in ("grad_cam", "fgvis") and extractor != "cnn":
            raise UserError(f"{explainer} needs convolutions, so CLCEM's `extractor` must be cnn.")
        min_region_count = retrained.load_class().min_regions
        for atlas, count in itertools.product(atlases, options.top):
            if not min_region_count <= count < len(atlas):
                raise UserError(
                    f"`selection.top` contains {count}. Each value must be at least "
                    f"{min_region_count}, which {retrained.name} needs, and less than the "
                    f"{len(atlas)} regions of {atlas.title}."
                )
