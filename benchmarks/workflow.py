"""The workflow through its command line, on large cohorts of random data."""

import itertools
import os
import re
import shutil
import sys
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from nibabel.cifti2 import SeriesAxis

from benchmarks.job_usage import JobMonitor
from benchmarks.measure import Result, Skipped, run_command, time_call
from benchmarks.memory import MemoryMonitor
from boldlens.cohort.layouts import hcp
from boldlens.cohort.simulate import write_tiles
from boldlens.io import PROJECT_ROOT, fslr
from boldlens.io.cifti import build_surface_axis, write_cifti
from boldlens.io.threads import count_cpus

HCP_RUNS = [f"rfMRI_REST{session}_{phase}" for session in (1, 2) for phase in ("LR", "RL")]
_DEFAULTS = {"study": "b", "data_dir": "data", "label": "sex", "positive": "F", "groups": "none"}


def run_workflow(directory: Path, *arguments: str | Path, **settings: object) -> str:
    """Run the workflow in `directory`, with `settings` if there are any. Return its output."""
    if settings:
        (directory / "my.yaml").write_text(yaml.safe_dump(_DEFAULTS | settings))
        arguments = (*arguments, "--configfile", "my.yaml")
    snakemake = (sys.executable, "-m", "snakemake", "--snakefile", PROJECT_ROOT / "Snakefile")
    return run_command(*snakemake, *arguments, cwd=directory)


def write_hcp_cohort(
    directory: Path, subject_count: int, run_count: int, frame_count: int, vertex_step: int
) -> dict[str, object]:
    """Write dense series of every `vertex_step`-th vertex. Return settings with three atlases."""
    rng, vertices = np.random.default_rng(0), fslr.load_cortex_vertices()[::vertex_step]
    originals = [directory / f"{index}.dtseries.nii" for index in range(50)]
    for path in originals:
        values = rng.standard_normal((frame_count, len(vertices)), np.float32)
        write_cifti(path, values, SeriesAxis(0, 0.72, frame_count), build_surface_axis(vertices))
    np.savetxt(directory / "movement", rng.normal(0, 0.01, (frame_count, 12)), fmt="%10.6f")
    for subject, run in itertools.product(range(subject_count), HCP_RUNS[:run_count]):
        run_directory = directory / "data" / str(subject) / "MNINonLinear" / "Results" / run
        run_directory.mkdir(parents=True)
        os.link(rng.choice(originals), run_directory / (run + hcp.SUFFIXES["s1200"]))
        os.link(directory / "movement", run_directory / hcp.MOVEMENT_FILE)
    _write_participants(directory, subject_count)
    custom_atlases = {}
    for size in (100, 200):
        write_tiles(directory / f"tiles{size}.dlabel.nii", size, 0)
        custom_atlases[f"tiles{size}"] = {"path": f"tiles{size}.dlabel.nii"}
    atlases = ["glasser", *custom_atlases]
    return {"layout": "hcp", "atlases": atlases, "custom_atlases": custom_atlases}


def write_table_cohort(
    directory: Path, subject_count: int, run_count: int, frame_count: int, atlas_sizes: list[int]
) -> dict[str, object]:
    """Write random region series, and return their settings. A subject's runs are identical."""
    rng, rows = np.random.default_rng(0), []
    (directory / "data").mkdir(parents=True)
    runs = HCP_RUNS[:run_count]
    for size, subject in itertools.product(atlas_sizes, range(subject_count)):
        paths = [directory / "data" / f"{subject}-{run}-{size}.npy" for run in runs]
        np.save(paths[0], rng.standard_normal((frame_count, size), np.float32))
        for path in paths[1:]:
            os.link(paths[0], path)
        for run, path in zip(runs, paths, strict=True):
            rows.append((subject, run, f"atlas{size}", path.name, 0.72))
    table = pd.DataFrame(rows, columns=["subject", "run", "atlas", "path", "tr"])
    table.to_csv(directory / "data" / "runs.tsv", sep="\t", index=False)
    _write_participants(directory, subject_count)
    atlases = [f"atlas{size}" for size in atlas_sizes]
    return {"layout": "table", "atlases": atlases, "orientation": "frames_by_regions"}


def benchmark_dry_run(directory: Path) -> Iterator[Result]:
    settings = write_hcp_cohort(directory, 1000, 4, frame_count=64, vertex_step=20)
    seconds, _ = time_call(lambda: run_workflow(directory, "--dry-run", **settings), 3)
    yield Result("dry_run", "CPU", seconds, note="1,000 subjects x 4 runs x 3 atlases")


def benchmark_paper_gpu(directory: Path) -> Iterator[Result]:
    import torch

    if not torch.cuda.is_available():
        raise Skipped("needs a GPU")
    result = time_paper_fits(directory, "cuda", 1000, 1200, [246, 333, 360], epoch_count=20)
    yield replace(result, device=torch.cuda.get_device_name())


def time_paper_fits(
    directory: Path,
    device: str,
    subject_count: int,
    frame_count: int,
    atlas_sizes: list[int],
    epoch_count: int,
    fold_count: int = 5,
) -> Result:
    """Time the steps from cleaned series to the region table, without early stopping."""
    models = {model: {"epochs": epoch_count, "patience": None} for model in ("fxpnet", "convnet")}
    settings = write_table_cohort(directory, subject_count, 4, frame_count, atlas_sizes)
    settings |= {"device": device, "folds": fold_count, "per_run": True, "recipes": "published"}
    settings |= {"models": list(models), "model_settings": models}
    run_workflow(directory, "check", **settings)
    seconds, _ = time_call(lambda: run_workflow(directory, "regions", **settings))
    fit_count = len(atlas_sizes) * 4 * fold_count * len(models)
    return Result("paper_gpu", device, seconds, note=f"{fit_count} fits")


def benchmark_large(directory: Path) -> Iterator[Result]:
    """Time `ridge`, with ten repeats, on more subjects and on more regions."""
    reference = yield from _time_large_study(directory, 1000, 200)
    yield from _time_large_study(directory, 10_000, 200, ("10 x 1,000 subjects", 10, reference))
    reference = yield from _time_large_study(directory, 1000, 100)
    yield from _time_large_study(directory, 1000, 1000, ("10 x 100 regions", 10, reference))


def benchmark_biobank(directory: Path) -> Iterator[Result]:
    for result in _time_large_study(directory, 40_000, 200):
        yield replace(result, case=result.case.replace("large", "biobank"))


def benchmark_many_outcomes(directory: Path) -> Iterator[Result]:
    """Time the table of 100 scores against that of two, which is the shortest list."""
    durations = []
    for outcome_count in (2, 100):
        study_directory = directory / str(outcome_count)
        settings = write_structured_cohort(study_directory, 1000, 200)
        scores = np.random.default_rng(0).standard_normal((1000, outcome_count))
        table = pd.DataFrame(scores).add_prefix("score_").rename_axis("subject")
        table.to_csv(study_directory / "data" / "participants.tsv", sep="\t")
        settings |= {"label": list(table), "positive": None}
        with MemoryMonitor() as monitor:
            run = partial(run_workflow, study_directory, "outcomes", **settings)
            durations.append(time_call(run)[0])
    note, device = (
        "100 outcomes of 1,000 subjects, to the target `outcomes`",
        f"{count_cpus()} CPU cores",
    )
    result = Result("many_outcomes", device, durations[1], "two outcomes", durations[0])
    yield replace(result, peak_mb=monitor.peak_mb, note=note)


def _time_large_study(
    directory: Path,
    subject_count: int,
    region_count: int,
    baseline: tuple[str, int, list[float]] | None = None,
) -> Generator[Result, None, list[float]]:
    """Yield the time to `performance`, and to the report, and return both.

    `baseline` is a title, a factor, and the times of another study.
    """
    directory /= f"{subject_count}-{region_count}"
    settings = write_structured_cohort(directory, subject_count, region_count)
    durations: list[float] = []
    with JobMonitor(directory) as monitor:
        for target in ("performance", "all"):
            run = partial(run_workflow, directory, target, models=["ridge"], **settings)
            seconds, output = time_call(run)
            durations.append(sum(durations) + seconds)
            monitor.read_requests(directory / "results" / "b" / "logs" / "run.log")
    auroc = re.findall(r"AUROC [.\d]+", output)[0]
    for index, title in enumerate(("to `performance`", f"to the report, {auroc}")):
        note = f"{subject_count:,} subjects, {region_count:,} regions: {title}"
        device = f"{count_cpus()} CPU cores"
        result = Result("large", device, durations[index], peak_mb=monitor.peak_mb, note=note)
        if baseline:
            name, factor, times = baseline
            result = replace(result, baseline=name, baseline_seconds=factor * times[index])
        yield result
    title = f"{subject_count:,} subjects, {region_count:,} regions"
    yield Result("large_requests", note=monitor.describe_usage(title))
    shutil.rmtree(directory)
    return durations


def write_structured_cohort(
    directory: Path, subject_count: int, region_count: int
) -> dict[str, object]:
    """Write 200 frames per subject, with 20 networks whose loadings differ between subjects.

    The differences have a power-law spectrum, as real connectivity has. White noise alone would
    make an iterative solver converge unrealistically fast. The classes differ in 50 weak modes.
    """
    rng, mode_count = np.random.default_rng(0), 300
    loadings = 0.2 * rng.standard_normal((20, region_count), np.float32)
    modes = rng.standard_normal((mode_count, loadings.size), np.float32)
    modes *= 0.08 * np.arange(1, mode_count + 1)[:, None] ** -0.6
    (directory / "data").mkdir(parents=True)
    for subject in range(subject_count):
        weights = rng.standard_normal(mode_count, np.float32)
        weights[100:150] += 0.3 * (subject % 2)
        mixing = loadings + (weights @ modes).reshape(loadings.shape)
        series = rng.standard_normal((200, region_count), np.float32)
        series += rng.standard_normal((200, 20), np.float32) @ mixing
        np.save(directory / "data" / f"{subject}.npy", series)
    runs = pd.DataFrame({"subject": range(subject_count), "atlas": "atlas", "tr": 2})
    runs["path"] = runs["subject"].astype(str) + ".npy"
    runs.to_csv(directory / "data" / "runs.tsv", sep="\t", index=False)
    _write_participants(directory, subject_count)
    return {"layout": "table", "atlases": ["atlas"], "orientation": "frames_by_regions"}


def _write_participants(directory: Path, subject_count: int) -> None:
    sexes = np.resize(["F", "M"], subject_count)
    table = pd.DataFrame({"subject": range(subject_count), "sex": sexes})
    table.to_csv(directory / "data" / "participants.tsv", sep="\t", index=False)
