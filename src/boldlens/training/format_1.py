"""Migration of models from storage format 1 (release 0.1.0) to the current format."""

from typing import Any

import numpy as np

from boldlens.models import MODELS
from boldlens.settings.trained import FORMAT_1_INPUT_KINDS
lazy from boldlens.models.tangent import compute_triangle_scale

Arrays = dict[str, np.ndarray]


def migrate_model(arrays: Arrays, metadata: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    """Convert one model's arrays and metadata. A network's arrays are unchanged."""
    name = metadata["fit"]["model"]
    outcome = {"name": "", "classes": ["negative", "positive"]}
    metadata = metadata | {"outcome": outcome, "hardware": {}}
    if MODELS[name].is_network:
        return arrays, metadata | {"adjustment": None}
    metadata |= {"adjustment": {"means": {}, "sites": None}, "averages_runs": False}
    metadata |= {"input_kind": FORMAT_1_INPUT_KINDS.get(name)}
    migrate_arrays = _migrate_tangent if name == "tangent" else _migrate_filter_prototypes
    return migrate_arrays(arrays), metadata


def _migrate_tangent(old: Arrays) -> Arrays:
    """Format 1 stored the weights as a symmetric matrix."""
    rows, columns = np.tril_indices(len(old["weights"]))
    weights = old["weights"][rows, columns] * (1 + (rows != columns))
    return {
        "whitening": old["whitening"],
        "weights": (weights / compute_triangle_scale(len(old["weights"])))[:, None].astype(
            np.float32
        ),
        "bias": old["bias"].reshape(1),
        "adjustment.centre": np.zeros(len(rows), np.float32),
    }


def _migrate_filter_prototypes(old: Arrays) -> Arrays:
    """In format 1, each region's filter applied to that region's row of the matrix."""
    head = {name.replace(".linear", ""): array for name, array in old.items() if "head." in name}
    encoder = (old["filters"][..., None] * old["mix"][:, None]).reshape(old["filters"].size, -1)
    return head | {"encoder": encoder, "adjustment.centre": old["centre"].ravel()}
