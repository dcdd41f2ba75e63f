"""The attribution of a fold's model on its held-out subjects, and its file format."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from boldlens.io.files import write_atomically


@dataclass(frozen=True)
class FoldAttribution:
    """The attribution of one fold. The names of the fields are keys in the stored file."""

    evidence: dict[str, np.ndarray]  # by level: targets x regions
    subjects: np.ndarray
    magnitude: np.ndarray  # subjects x regions, at decision level
    signed: np.ndarray  # subjects x scores x regions; a positive value raises the score
    # The fraction of examples whose prototype logits alone predict the same class as the model.
    # NaN for a model without prototypes.
    agreement: float = np.nan
    # As `signed`, with edges divided by `apportion_features`. None for a neural network.
    apportioned: np.ndarray | None = None


def save_attributions(path: str | Path, folds: Sequence[FoldAttribution]) -> None:
    """Write an .npz file with the keys "{index} {field}" and "{index} evidence {level}"."""
    arrays: dict[str, np.ndarray] = {}
    for index, fold in enumerate(folds):
        for level, values in fold.evidence.items():
            arrays[f"{index} evidence {level}"] = values
        for field in fields(fold):
            values = getattr(fold, field.name)
            if field.name != "evidence" and values is not None:
                arrays[f"{index} {field.name}"] = values
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **arrays)


def load_attributions(path: str | Path) -> list[FoldAttribution]:
    """Read a file that `save_attributions` wrote."""
    fields_by_fold: dict[str, dict] = {}
    with np.load(path) as archive:
        for key, values in archive.items():
            index, name, *level = key.split()
            fold_fields = fields_by_fold.setdefault(index, {"evidence": {}})
            if level:
                fold_fields["evidence"][level[0]] = values
            else:
                fold_fields[name] = values if values.ndim else values.item()
    return [FoldAttribution(**fold_fields) for fold_fields in fields_by_fold.values()]


def average_fold_maps(
    folds: Sequence[FoldAttribution], kind: Literal["magnitude", "signed", "apportioned"]
) -> pd.DataFrame:
    """Average over the folds that held each subject out, to subjects x (scores x regions)."""
    return average_subject_examples(
        np.concatenate([getattr(fold, kind) for fold in folds]),
        np.concatenate([fold.subjects for fold in folds]),
    )


def average_subject_examples(values: np.ndarray, subjects: np.ndarray | pd.Series) -> pd.DataFrame:
    """Flatten each example's `values`, and average by subject, in order of first occurrence."""
    table = pd.DataFrame(values.reshape(len(values), values.size // max(len(values), 1)))
    return table.groupby(np.asarray(subjects), sort=False).mean().rename_axis("subject")
