"""Checks of a custom model, for requirements whose violation would otherwise go unnoticed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
lazy import torch

from boldlens.api import arrays
from boldlens.cohort.outcome import Outcome, create_outcome
from boldlens.errors import ErrorCollector
from boldlens.models import ModelSpec, get_model_spec
from boldlens.models.connectivity_features import ConnectivityFeatures
from boldlens.models.training_sample import TrainingSample
from boldlens.training.fitted_model import create_model, resolve_model_settings

_SUBJECT_COUNT = 30
_FRAME_COUNT = 64
_BATCH_SIZE = 4


def check_model(
    model: Any, input: str | None = None, regions: int = 20, classes: int = 2, **options: Any
) -> None:
    """Check, on random data, that a custom model can be cross-validated, explained and stored.

    An estimator must return the same scores when it is refitted on the same data, score each
    subject independently, and return the same scores after it is saved and loaded.

    A module must return shape (examples, outputs), be deterministic and treat examples
    independently in evaluation mode, ignore padding, not modify its input, propagate a gradient
    to its input, initialise its weights from torch's seed, and keep them all in its `state_dict`.

    Parameters
    ----------
    model : scikit-learn estimator, estimator class, or subclass of torch.nn.Module
    input : str, optional
        The model's input, as in the setting `custom_models`. For an estimator: "tangent"
        (default), "log_covariance" or "correlation". For a module: "windows" (default), "runs"
        or "matrix".
    regions : int, default=20
        The number of regions in the random data.
    classes : int, default=2
        The number of classes, or 0 for a continuous outcome.
    **options
        Arguments for the model's constructor, as in the setting `model_settings`.

    Raises
    ------
    ValueError
        If the model violates a requirement. The message lists each violation and its fix.

    Examples
    --------
    >>> import boldlens
    >>> from sklearn.svm import SVC
    >>> boldlens.check_model(SVC, C=2.0)
    """
    with arrays.convert_user_errors():
        name = arrays.build_array_settings(model, {}).models[0]
        overrides = {
            "model_settings": {name: options},
            "custom_models": {name: {"input": input} if input else {}},
        }
        settings = arrays.build_array_settings(model, overrides)
        spec = get_model_spec(name, settings.custom_models)
        outcome = create_outcome("y", tuple(map(str, range(classes))))
        find_violations = _find_module_violations if spec.is_network else _find_estimator_violations
        errors = ErrorCollector()
        for message in find_violations(
            spec, resolve_model_settings(spec, settings), regions, outcome
        ):
            errors.add(message)
        errors.raise_any()


def _find_estimator_violations(
    spec: ModelSpec, settings: Any, region_count: int, outcome: Outcome
) -> Iterator[str]:
    rng = np.random.default_rng(0)
    first_regions, second_regions = np.tril_indices(region_count, -1)
    x = rng.standard_normal((_SUBJECT_COUNT, len(first_regions)), np.float32)
    indices = np.arange(_SUBJECT_COUNT)
    labels: np.ndarray
    if outcome.classes:
        labels = indices % len(outcome.classes)
    else:
        labels = rng.standard_normal(_SUBJECT_COUNT)
    features = ConnectivityFeatures(x, (first_regions, second_regions), region_count)
    sample = TrainingSample.with_intercept(features, indices, labels, indices)
    model, refitted, restored = (
        create_model(spec, region_count, settings, outcome, 0) for _ in range(3)
    )
    model.fit(sample)
    refitted.fit(sample)

    x_test = rng.standard_normal(x.shape, np.float32)
    scores = model.compute_scores(x_test.copy())
    if not np.allclose(scores, refitted.compute_scores(x_test.copy()), atol=1e-5):
        yield "Two fits on the same data differ. Seed all random numbers from `random_state`."
    if not np.allclose(scores[:3], model.compute_scores(x_test[:3].copy()), atol=1e-4):
        yield (
            "A subject's score depends on the other subjects that are scored with it. "
            "Estimate all statistics in `fit`."
        )
    restored.restore_state(model.export_state())
    if not np.allclose(scores, restored.compute_scores(x_test.copy()), atol=1e-5):
        yield (
            "The scores change after saving and loading. "
            "Store all fitted state in the estimator's attributes."
        )


def _find_module_violations(
    spec: ModelSpec, settings: Any, region_count: int, outcome: Outcome
) -> Iterator[str]:
    def create_network(seed: int) -> Any:
        network = create_model(spec, region_count, settings, outcome, seed)
        network.generator = torch.Generator().manual_seed(0)
        return network.eval()

    def are_close(first: torch.Tensor, second: torch.Tensor) -> bool:
        return torch.allclose(first, second, atol=1e-4)

    network = create_network(0)
    row_count = _FRAME_COUNT if spec.has_series_input else region_count
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(_BATCH_SIZE, row_count, region_count, generator=generator)
    x_copy = x.clone()
    outputs = network(x_copy)

    # Each of the first three violations would invalidate the later checks.
    expected_shape = (_BATCH_SIZE, outcome.output_count)
    if outputs.shape != expected_shape:
        yield (
            f"`forward` returns shape {tuple(outputs.shape)}. "
            f"Return examples x outputs: {expected_shape}."
        )
        return
    if not torch.equal(x_copy, x):
        yield "`forward` modifies its input. Remove in-place operations on it."
        return
    if not are_close(outputs, network(x)):
        yield (
            "`forward` is not deterministic in evaluation mode. "
            "Draw random numbers only if `self.training` is true."
        )
        return

    if not are_close(outputs[:2], network(x[:2])):
        yield (
            "An example's output depends on the other examples in its batch, "
            "which leaks information between test subjects."
        )
    if not are_close(outputs, create_network(0)(x)):
        yield "The seed does not determine the initial weights. Draw them with torch's generator."
    restored = create_network(1)
    restored.restore_state(network.export_state())
    if not are_close(outputs, restored(x)):
        yield "Some weights are not in `state_dict`. Register them as parameters or buffers."
    if spec.input_kind == "runs":
        padded = torch.cat([x, 0 * x], 1)
        mask = (torch.arange(2 * _FRAME_COUNT) < _FRAME_COUNT).expand(_BATCH_SIZE, -1)
        if not are_close(outputs, network(padded, mask)):
            yield "Padding changes the output, so the model can infer a run's length. Apply `mask`."
    total = network(x.requires_grad_()).sum()
    if not total.requires_grad or torch.autograd.grad(total, x, allow_unused=True)[0] is None:
        yield "No gradient reaches the input, which region attribution requires. Do not detach it."
