"""Parcellation against Workbench and nilearn, and cleaning against nilearn. Data are random."""

import os
import shutil
import sys
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

import numpy as np
from nibabel.cifti2 import BrainModelAxis, SeriesAxis
from scipy import ndimage
from threadpoolctl import threadpool_limits

from benchmarks.measure import Result, Skipped, get_data_directory, run_command, time_call
from benchmarks.memory import get_peak_mb
from boldlens.atlases.atlas import LabelVolume
from boldlens.atlases.build import build_atlas
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.io import fslr
from boldlens.io.cifti import build_surface_axis, open_cifti, write_cifti
from boldlens.io.nifti import write_nifti
from boldlens.series import clean as cleaning
from boldlens.settings import load_settings

_DLABELS = {
    "brainnetome": "*246regions.dlabel.nii",
    "glasser": "*Glasser*.nii",
    "gordon": "*Gordon*.nii",
}
# The workflow's job, in a separate process so that its start-up time is included.
_JOB = """
import re, sys
from pathlib import Path
from boldlens.atlases.atlas import load_atlas
from boldlens.cohort.source import Source
from boldlens.series.parcel_archive import write_parcels
directory = Path(sys.argv[1])
atlases = [load_atlas(path) for path in directory.glob("*.npz")]
runs = (
    (Source("s", run.name, "", str(run), True, False), {f"{run.name}-{a.name}": a for a in atlases})
    for run in directory.glob("*.dtseries.nii")
)
write_parcels(directory / "out" / "parcels.npz", directory / "out" / "index.json", runs)
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""
# Each saves its means, and prints the seconds of its first run, imports included, those of a
# further run, and its peak memory.
_VOLUME_JOB = """
import re, sys, time
from pathlib import Path
start = time.perf_counter()
import numpy as np
series, mask, atlas, labels, out = sys.argv[1:]
{code}
np.save(out, parcellate())
seconds = time.perf_counter() - start
peak = re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]
start = time.perf_counter()
parcellate()
print(seconds, time.perf_counter() - start, int(peak) / 1024)
"""
_BOLDLENS_CODE = """
from boldlens.atlases.atlas import load_atlas
from boldlens.cohort.source import Source
from boldlens.series.parcellate import parcellate_source
source = Source("s", "r", "", series, True, False, space="MNI152NLin2009cAsym", mask=mask)
atlases = [load_atlas(atlas)]
parcellate = lambda: parcellate_source(source, atlases)[0].means
"""
_NILEARN_CODE = """
from nilearn.maskers import NiftiLabelsMasker
masker = NiftiLabelsMasker(labels, mask_img=mask, standardize=None, reports=False)
parcellate = lambda: masker.fit_transform(series)
"""


def write_full_run(path: Path, frames: int) -> None:
    """Write a run with all 91,282 grayordinates."""
    grayordinates = open_cifti(
        get_data_directory() / "cifti" / "ones.dscalar.nii"
    ).parse_grayordinates()
    axis = build_surface_axis(fslr.load_cortex_vertices())
    for name, rows in list(grayordinates.structures.items())[2:]:
        axis += BrainModelAxis(
            name,
            grayordinates.voxels[rows],
            affine=grayordinates.affine,
            volume_shape=(91, 109, 91),
        )
    values = np.random.default_rng(0).standard_normal((frames, len(axis)), np.float32)
    write_cifti(path, 10_000 + 50 * values, SeriesAxis(0, 0.72, frames), axis)


def benchmark_parcellate(directory: Path) -> Iterator[Result]:
    if not shutil.which("wb_command"):
        raise Skipped("needs Connectome Workbench's wb_command")
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    atlases = get_data_directory() / "atlases"
    for name in _DLABELS:
        build_atlas(get_atlas_definition(name, load_settings({"atlas_dir": atlases}))).save(
            directory / f"{name}.npz"
        )
    runs = [directory / f"{run}.dtseries.nii" for run in range(4)]
    write_full_run(runs[0], 1200)
    for run in runs[1:]:
        shutil.copyfile(runs[0], run)

    def run_workbench() -> None:
        for run in runs:
            for pattern in (_DLABELS[path.stem] for path in directory.glob("*.npz")):
                labels, out = next(atlases.glob(pattern)), directory / "out.ptseries.nii"
                run_command(
                    "wb_command", "-cifti-parcellate", run, labels, "COLUMN", out, "-legacy-mode"
                )

    def read_runs() -> None:
        for cifti in map(open_cifti, runs):
            for _ in cifti.iter_blocks(range(0, cifti.rows, 80), 80):
                pass

    reading = f"reading alone takes {time_call(read_runs, 3)[0]:.2f} s"
    for count, dropped in (("3 atlases", ()), ("1 atlas", ("brainnetome", "gordon"))):
        for name in dropped:
            (directory / f"{name}.npz").unlink()
        seconds, kilobytes = time_call(
            lambda: run_command(sys.executable, "-c", _JOB, directory), 5
        )
        note, peak = f"4 runs, {count}, start-up included; {reading}", int(kilobytes) / 1024
        baseline = time_call(run_workbench)[0]
        yield Result("parcellate", "1 CPU thread", seconds, "wb_command", baseline, peak, note)


def write_volume_run(directory: Path, template: LabelVolume, frames: int) -> tuple[Path, Path]:
    """Write a series and its brain mask, with noise in the brain and zeros around it."""
    brain = ndimage.binary_fill_holes(ndimage.binary_dilation(template.keys > 0, iterations=3))
    rng, shape = np.random.default_rng(0), brain.shape

    def draw_frame() -> np.ndarray:
        values = np.zeros(shape, np.float32)
        values[brain] = 1000 + 20 * rng.standard_normal(brain.sum(), np.float32)
        return values

    series, mask = directory / f"bold-{frames}.nii.gz", directory / "mask.nii.gz"
    write_nifti(
        series, (draw_frame() for _ in range(frames)), (*shape, frames), template.affine, True
    )
    write_nifti(mask, [brain], shape, template.affine, True)
    return series, mask


def benchmark_volumes(directory: Path) -> Iterator[Result]:
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    settings, space = (
        load_settings({"atlas_dir": get_data_directory() / "atlases"}),
        "MNI152NLin2009cAsym",
    )
    templates = build_atlas(get_atlas_definition("schaefer200_tian", settings)).volumes
    series, mask = write_volume_run(directory, next(v for v in templates if v.space == space), 200)

    def run_job(code: str, labels: Path) -> tuple[float, float, float, np.ndarray]:
        files = (series, mask, directory / "atlas.npz", labels, directory / "means.npy")
        printed = run_command(sys.executable, "-c", _VOLUME_JOB.format(code=code), *files)
        first, further, peak = map(float, printed.split()[-3:])
        return first, further, peak, np.load(directory / "means.npy")

    for name, grid in (("schaefer200_tian", "on the data's grid"), ("schaefer200", "resampled")):
        files = get_atlas_definition(name, settings)
        build_atlas(files).save(directory / "atlas.npz")
        labels = files.volumes.get(space, next(iter(files.volumes.values()))).path
        *seconds, peak, means = sorted(
            (run_job(_BOLDLENS_CODE, labels) for _ in range(3)), key=itemgetter(0)
        )[1]
        *baseline_seconds, baseline_peak, expected = run_job(_NILEARN_CODE, labels)
        for index, label in enumerate(("first run, with imports", "further run")):
            note = (
                f"97 x 115 x 97 x 200, {series.stat().st_size / 2**20:.0f} MB; {name} {grid}; "
                f"{label}; nilearn takes {baseline_peak:.0f} MB; means differ by at most "
                f"{np.abs(means - expected).max():.0e}"
            )
            yield Result(
                "volumes",
                "1 CPU thread",
                seconds[index],
                "NiftiLabelsMasker",
                baseline_seconds[index],
                peak,
                note,
            )


def benchmark_clean(_: Path) -> Iterator[Result]:
    with threadpool_limits(1):
        yield from _compare_cleaning(frames=1200, regions=360, tr=0.72, count=0)
        yield from _compare_cleaning(frames=200, regions=200, tr=2.0, count=14)


def _compare_cleaning(frames: int, regions: int, tr: float, count: int) -> Iterator[Result]:
    from nilearn import signal

    rng = np.random.default_rng(0)
    settings = load_settings({"cleaning": {"band": [0.008, 0.09], "harmonics": 3}}).cleaning
    runs = rng.standard_normal((20, frames, regions))
    confounds = rng.standard_normal((frames, count))
    angles = 2 * np.pi * np.arange(frames)[:, None] / frames * np.arange(1, 4)
    options = {"t_r": tr, "high_pass": 0.008, "low_pass": 0.09, "standardize": "zscore_sample"}
    options |= {
        "butterworth__order": 2,
        "confounds": np.hstack([np.sin(angles), np.cos(angles), confounds]),
    }
    seconds, _ = time_call(
        lambda: [cleaning.clean_signals(run, tr, settings, confounds) for run in runs], 5
    )
    peak = get_peak_mb()
    note = f"20 runs of {frames} x {regions}, {count} confounds"
    for name, extra_options in (
        ("nilearn.signal.clean", {}),
        ("the same with butterworth__copy", {"butterworth__copy": True}),
    ):
        baseline, _ = time_call(
            lambda o=options | extra_options: [signal.clean(run, **o) for run in runs], 5
        )
        yield Result("clean", "1 CPU thread", seconds, name, baseline, peak, note)
