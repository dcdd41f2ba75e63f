"""Head motion: framewise displacement, from files that hold nothing else."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldlens.errors import UnusableRunError
from boldlens.io import limits
from boldlens.io.sheets import MISSING_TOKENS, parse_float, read_lines

_HEAD_RADIUS_MM = 50


@dataclass(frozen=True)
class Motion:
    mean: float  # mm
    steps: np.ndarray | None = None  # displacement in mm of each frame after the first

    @classmethod
    def from_steps(cls, steps: np.ndarray) -> Motion:
        return cls(float(steps.mean()), steps)


def compute_displacement(translations: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Compute framewise displacement (Power et al. 2012), for a head radius of 50 mm.

    Parameters
    ----------
    translations : ndarray of shape (frames, 3)
        In mm.
    rotations : ndarray of shape (frames, 3)
        In radians.

    Returns
    -------
    ndarray of shape (frames - 1,)
        The sum of the six absolute differences between consecutive frames, in mm.
    """
    parameters = np.hstack([translations, _HEAD_RADIUS_MM * rotations])
    return np.abs(np.diff(parameters, axis=0)).sum(1)


def read_displacement(path: Path, frame_count: int | None) -> Motion:
    """Read one displacement per line, in mm, below an optional header.

    The first frame's value is missing or zero, or is omitted. If `frame_count` implies that it is
    present, it is ignored regardless of its value.
    """
    cells = [line.strip().strip('"') for line in read_lines(path, max_rows=limits.MAX_FRAMES + 1)]
    cells = [cell for cell in cells if cell and not cell.startswith("#")]
    if cells and parse_float(cells[0]) is None and cells[0].lower() not in MISSING_TOKENS:
        cells = cells[1:]
    values = np.array(list(map(parse_float, cells)), float)
    is_first_omitted = frame_count == len(values) + 1 or (
        frame_count != len(values) and bool((values[:1] > 0).any())
    )
    steps = values if is_first_omitted else values[1:]
    if len(steps) < 2 or not (np.isfinite(steps) & (steps >= 0) & (steps < 1e6)).all():
        raise UnusableRunError("expected one displacement per line, in mm. Correct it.", path)
    return Motion.from_steps(steps)


def read_hcp_motion(path: Path) -> Motion:
    """Read HCP's six parameters as Power's displacement, or its relative RMS unchanged."""
    is_rms, is_mean = "RelativeRMS" in path.name, path.stem.endswith("_mean")
    lines = [line for line in read_lines(path) if line.strip()]
    try:
        values = np.loadtxt(
            lines or ["-"], comments=None, usecols=range(1 if is_rms else 6), ndmin=2
        )
    except ValueError:
        values = np.array([[np.nan]])
    if not np.isfinite(values).all() or (len(values) == 1) != is_mean:
        raise UnusableRunError("the table is truncated or not numeric. Fetch it again.", path)
    if is_mean:
        return Motion(float(values[0, 0]))
    if is_rms:  # MCFLIRT writes the steps, and HCP prepends a zero for the first frame
        return Motion.from_steps(values[1:, 0] if values[0, 0] == 0 else values[:, 0])
    return Motion.from_steps(compute_displacement(values[:, :3], np.radians(values[:, 3:])))
