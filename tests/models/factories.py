"""Networks and batches for the tests of models."""

import torch

from boldlens.models import MODELS
from boldlens.models.base import Batch
from boldlens.training.fitted_model import create_model
from tests.fitting import BINARY_OUTCOME, SEED


def build_network(name, region_count, **overrides):
    """Build a two-class network with its published settings, and any `overrides`."""
    spec = MODELS[name]
    return create_model(
        spec, region_count, spec.load_class().Settings(**overrides), BINARY_OUTCOME, SEED
    )


def build_batch(x, labels, is_valid=None):
    is_valid = torch.ones(len(labels)) if is_valid is None else torch.tensor(is_valid)
    return Batch(x, None, torch.tensor(labels), is_valid, is_valid)
