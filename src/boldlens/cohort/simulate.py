"""Simulate a cohort in the HCP layout, with a planted effect in a specified set of vertices.

Each subject's cortical signal is a mixture of spatially smooth sources with slow, random time
courses, plus white noise. In the positive class, the planted vertices differ in one of three ways:

- `rhythm`: they share an added oscillation.
- `coupling`: they share an added time course with the background's spectrum, so only the
  covariance changes.
- `timing`: their time courses are faster, so only the order of the frames carries the effect.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from nibabel.cifti2 import BrainModelAxis, SeriesAxis
from scipy.spatial import KDTree

from boldlens.cohort.layouts import hcp
from boldlens.cohort.simulated_subjects import simulate_participants
from boldlens.errors import UserError, suggest_closest_name
from boldlens.io import fslr
from boldlens.io.cifti import build_surface_axis, write_cifti, write_dlabel, write_dscalar
from boldlens.io.files import write_atomically
from boldlens.io.seeds import derive_seed
from boldlens.io.threads import map_threaded
from boldlens.settings import Simulation

_SOURCE_COUNT = 150
_SLOW_BAND_HZ = (0.01, 0.05)
_FAST_BAND_HZ = (0.06, 0.085)
_PATCH_CENTER_MM = (-36, 34, 32)  # left dorsolateral prefrontal cortex
_PATCH_RADIUS = 0.6  # on the unit sphere: about the 5% of the cortex that can be salient
# Approximate MNI coordinates of the right-hemisphere structures.
_SUBCORTEX_CENTERS_MM = {
    "Accumbens": (10, 12, -8),
    "Amygdala": (24, -4, -18),
    "Caudate": (14, 12, 10),
    "Cerebellum": (26, -62, -36),
    "DiencephalonVentral": (10, -16, -10),
    "Hippocampus": (28, -22, -14),
    "Pallidum": (20, -4, -2),
    "Putamen": (26, 2, 2),
    "Thalamus": (12, -18, 8),
}
_MNI_2MM_AFFINE = np.array([[-2, 0, 0, 90], [0, 2, 0, -126], [0, 0, 2, -72], [0, 0, 0, 1]], float)


def compute_planted_mask(network: str | None) -> np.ndarray:
    """Compute the mask of the fsLR vertices that carry the planted effect.

    Parameters
    ----------
    network : str or None
        The name of a network. With None, a patch of the left dorsolateral prefrontal cortex.

    Returns
    -------
    ndarray of bool, shape (vertices of both hemispheres,)
    """
    if network:
        keys, names = fslr.load_network_map()
        if network.title() not in names:
            raise UserError(
                f"`simulation.network` cannot be '{network}'. "
                f"{suggest_closest_name(network, names)}"
            )
        return keys == names.index(network.title())
    center = np.linalg.norm(
        fslr.load_coordinates("midthickness") - _PATCH_CENTER_MM, axis=1
    ).argmin()
    points = _compute_sphere_points()
    return fslr.get_cortex_mask() & (
        np.linalg.norm(points - points[center], axis=1) < _PATCH_RADIUS
    )


def write_simulated_cohort(
    output_directory: Path,
    simulation: Simulation,
    seed: int,
    label: str = "Group",
    thread_count: int = 1,
) -> None:
    """Write a simulated cohort: CIFTI series, motion files, parcellations and the planted mask.

    participants.csv is written last, so it exists only if the cohort is complete.

    Parameters
    ----------
    label : str
        The study's label column. If it is Gender, that column also encodes the effect.
    """
    rng = np.random.default_rng(derive_seed("simulation", seed))
    planted_mask = compute_planted_mask(simulation.network)
    write_dscalar(output_directory / "planted.dscalar.nii", {"simulated effect": planted_mask})
    for name, region_count in simulation.parcellations.items():
        write_tiles(output_directory / f"{name}.dlabel.nii", region_count, derive_seed(name, seed))

    vertices = _sample_vertices(simulation.vertices, rng)
    brain_axis = build_surface_axis(vertices) + _build_subcortex_axis()
    is_planted = np.zeros(len(brain_axis), bool)
    is_planted[: len(vertices)] = planted_mask[vertices]
    source_maps = _simulate_source_maps(vertices, len(brain_axis), rng)

    participants = pd.DataFrame(simulate_participants(simulation, seed, label))

    def write_subject(subject_and_group: tuple[str, str]) -> None:
        subject, group = subject_and_group
        is_positive = group == "planted"
        subject_rng = np.random.default_rng(derive_seed("subject", seed, subject))
        amplitudes = subject_rng.lognormal(0, 0.15, (_SOURCE_COUNT, 1)).astype(np.float32)
        subject_maps = source_maps * amplitudes
        effect = simulation.effect * subject_rng.lognormal(0, simulation.variability)
        for run in simulation.runs:
            run_directory = output_directory / subject / "MNINonLinear" / "Results" / run
            series = _simulate_series(
                subject_maps, is_planted & is_positive, effect, simulation, subject_rng
            )
            quantized = np.rint(10_000 + 50 * series).astype(np.int16)
            time_axis = SeriesAxis(0, simulation.tr, simulation.frames)
            series_path = run_directory / (run + hcp.SUFFIXES["s1200"])
            write_cifti(series_path, quantized, time_axis, brain_axis)
            excess_motion = simulation.motion * is_positive
            movement_path = run_directory / hcp.MOVEMENT_FILE
            _write_movement(movement_path, simulation.frames, excess_motion, subject_rng)

    subjects = zip(participants["Subject"], participants["Group"], strict=True)
    list(map_threaded(write_subject, subjects, thread_count))
    with write_atomically(output_directory / "participants.csv") as temporary_path:
        participants.to_csv(temporary_path, index=False)


def _simulate_series(
    source_maps: np.ndarray,
    is_planted: np.ndarray,
    effect: float,
    simulation: Simulation,
    rng: np.random.Generator,
) -> np.ndarray:
    """Simulate one run, as frames x grayordinates."""

    def draw_time_courses(count: int, band: tuple[float, float]) -> np.ndarray:
        frequencies = np.fft.rfftfreq(simulation.frames, simulation.tr)[:, None]
        spectrum = np.fft.rfft(rng.standard_normal((simulation.frames, count)), axis=0)
        gain = np.exp(-(((frequencies - np.mean(band)) / (np.ptp(band) / 2)) ** 4))
        values = np.fft.irfft(spectrum * gain, simulation.frames, axis=0)
        return (values / np.maximum(values.std(0), 1e-12)).astype(np.float32)

    series = draw_time_courses(len(source_maps), _SLOW_BAND_HZ) @ source_maps
    if simulation.kind == "timing":
        fast = draw_time_courses(len(source_maps), _FAST_BAND_HZ) @ source_maps[:, is_planted]
        series[:, is_planted] = (series[:, is_planted] + effect * fast) / np.hypot(1, effect)
    elif simulation.kind == "coupling":
        shared = effect * draw_time_courses(1, _SLOW_BAND_HZ)
        series[:, is_planted] = (series[:, is_planted] + shared) / np.hypot(1, effect)
    else:
        series[:, is_planted] += effect * draw_time_courses(1, _FAST_BAND_HZ)
    return series + 0.7 * rng.standard_normal(series.shape, np.float32)


def _compute_sphere_points() -> np.ndarray:
    """Return the vertices on two unit spheres, offset so that no neighborhood spans both."""
    points = fslr.load_coordinates("sphere") / 100
    points[fslr.VERTICES_PER_HEMISPHERE :, 0] += 10
    return points


def _simulate_source_maps(
    vertices: np.ndarray, grayordinate_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return sources x grayordinates, scaled for a background variance of 1 per grayordinate."""
    points = _compute_sphere_points()[vertices]
    centers = points[rng.choice(len(points), _SOURCE_COUNT, replace=False)]
    # Each subcortical voxel is a random mixture of a few sources.
    maps = rng.random((_SOURCE_COUNT, grayordinate_count)) ** 8
    distances = np.linalg.norm(centers[:, None] - points, axis=2)
    maps[:, : len(points)] = np.exp(-((distances / 0.35) ** 2))
    return (maps / np.linalg.norm(maps, axis=0)).astype(np.float32)


def _sample_vertices(count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample `count` cortical vertices, including at least two of every Glasser region."""
    shuffled = rng.permutation(fslr.load_cortex_vertices())
    rank = pd.Series(shuffled).groupby(fslr.load_standard_map("mmp_1.0")[0][shuffled]).cumcount()
    return np.sort(shuffled[np.argsort(rank.to_numpy() >= 2, kind="stable")[:count]])


def _build_subcortex_axis() -> BrainModelAxis:
    """Build an axis with six voxels around the center of each subcortical structure."""
    centers = {"BrainStem": (0, -30, -34)}
    for name, (x, y, z) in _SUBCORTEX_CENTERS_MM.items():
        centers |= {f"{name}Left": (-x, y, z), f"{name}Right": (x, y, z)}
    offsets = np.vstack([np.eye(3), -np.eye(3)]) * 2
    mm_to_voxel = np.linalg.inv(_MNI_2MM_AFFINE)
    voxels = [(mm_to_voxel @ (*center, 1))[:3] + offsets for center in centers.values()]
    return BrainModelAxis(
        [BrainModelAxis.to_cifti_brain_structure_name(name) for name in centers for _ in offsets],
        voxel=np.rint(np.vstack(voxels)).astype(int),
        affine=_MNI_2MM_AFFINE,
        volume_shape=(91, 109, 91),
    )


def write_tiles(path: Path, region_count: int, seed: int) -> None:
    """Write a random parcellation into tiles of similar size, by k-means on the sphere."""
    points = _compute_sphere_points()[fslr.load_cortex_vertices()]
    rng = np.random.default_rng(seed)
    centers = points[np.sort(rng.choice(len(points), region_count, replace=False))]
    for _ in range(5):
        nearest = KDTree(centers).query(points)[1]
        centers = pd.DataFrame(points).groupby(nearest).mean().to_numpy()
    tile_indices = np.unique(nearest, return_inverse=True)[1]
    names = {key: f"{'R' if x > 5 else 'L'}_tile_{key}" for key, x in enumerate(centers[:, 0], 1)}
    write_dlabel(path, fslr.expand_to_vertices(tile_indices + 1), names)


def _write_movement(
    path: Path, frame_count: int, excess_motion: float, rng: np.random.Generator
) -> None:
    step_sd = rng.lognormal(np.log(0.025) + 0.3 * excess_motion, 0.3)
    steps = rng.normal(0, step_sd, (frame_count, 6))
    with write_atomically(path) as temporary_path:
        np.savetxt(temporary_path, np.hstack([steps.cumsum(0), steps]), fmt="%10.6f")
