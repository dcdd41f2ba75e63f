"""Checkpoints from which a killed job resumes: completed work, and each running fit's state."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from boldlens.io.files import compute_digest
from boldlens.training.fits import Fit
from boldlens.training.storage import load_arrays, save_arrays
from boldlens.training.trainer import Trainer


class Checkpoints:
    """A key-value store on disk.

    Parameters
    ----------
    directory : Path, optional
        A directory that no other job uses. If None, nothing is saved.
    interval_seconds : float
        The minimum time between two saves of one fit's training state.
    """

    def __init__(self, directory: Path | None = None, interval_seconds: float = 30) -> None:
        self._directory = directory
        self._interval_seconds = interval_seconds
        self._last_save_times: dict[str, float] = {}

    def save_entry(
        self, key: object, contents: Any, arrays: Mapping[str, np.ndarray] | None = None
    ) -> None:
        """Save JSON-serialisable `contents` and named `arrays` under `key`."""
        if path := self._get_path(key):
            save_arrays(path, arrays or {}, contents)

    def load_entry(self, key: object) -> tuple[dict[str, np.ndarray], Any] | None:
        """Return the arrays and contents that are saved under `key`, or None."""
        path = self._get_path(key)
        return load_arrays(path) if path and path.exists() else None

    def restore_trainer(self, fit: Fit, trainer: Trainer) -> None:
        """Restore a new `trainer` to the latest saved epoch of `fit`, if there is one."""
        key = _get_state_key(fit)
        self._last_save_times[key] = time.monotonic()
        if saved := self.load_entry(key):
            arrays, losses = saved
            state = {name: torch.from_numpy(array) for name, array in arrays.items()}
            trainer.restore_state(state, losses)

    def save_trainer_if_due(self, fit: Fit, trainer: Trainer) -> None:
        """Save the state of `trainer` if `interval_seconds` have passed since the last save."""
        if not self._directory:
            return
        key = _get_state_key(fit)
        if time.monotonic() - self._last_save_times[key] >= self._interval_seconds:
            arrays = {name: tensor.cpu().numpy() for name, tensor in trainer.get_state().items()}
            self.save_entry(key, trainer.losses, arrays)
            self._last_save_times[key] = time.monotonic()

    def delete_trainer_state(self, fit: Fit) -> None:
        """Delete the training state of a completed fit."""
        if path := self._get_path(_get_state_key(fit)):
            path.unlink(missing_ok=True)

    def _get_path(self, key: object) -> Path | None:
        return self._directory and self._directory / f"{compute_digest(key)}.safetensors"


def _get_state_key(fit: Fit) -> str:
    return compute_digest("state", fit.as_json())
