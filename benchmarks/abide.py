"""End-to-end wall time on ABIDE I, against other tools."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.metrics import roc_auc_score

import boldlens
from benchmarks import peers
from benchmarks.cohorts import NO_CLEANING, build_abide_settings, load_abide
from benchmarks.measure import Result, Skipped, time_call
from benchmarks.memory import MemoryMonitor
from benchmarks.workflow import run_workflow, write_table_cohort
from boldlens.io.threads import count_cpus

_AVX2_VARIABLES = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
_ONE_REPEAT = {"seeds": 1, "statistics": {"permutations": 19}}


def benchmark_waits(directory: Path) -> Iterator[Result]:
    """Time whole studies. The baseline is one five-fold run of nilearn's tangent on CC200."""
    cohort = load_abide()
    cleaned = cohort.clean_series()
    device = f"{count_cpus()} CPU cores"
    y = cohort.subjects["autism"].to_numpy()
    options = NO_CLEANING | cleaned.arguments | _ONE_REPEAT
    seconds, result = time_call(
        lambda: boldlens.cross_validate(cleaned.series, y, model="tangent", **options)
    )
    folds = result.predictions.set_index("subject")["fold"].reindex(range(len(y))).to_numpy(float)
    baseline_seconds, peer_scores = time_call(
        lambda: peers.predict_nilearn_tangent(cleaned.series, y, folds)
    )
    create_result = partial(
        Result,
        "waits",
        device,
        baseline="nilearn's tangent on CC200",
        baseline_seconds=baseline_seconds,
    )
    scored = result.predictions.assign(peer=peer_scores[result.predictions["subject"]])
    auroc, peer_auroc = (
        np.mean([roc_auc_score(fold["label"], fold[name]) for _, fold in scored.groupby("fold")])
        for name in ("probability", "peer")
    )
    aurocs = f"mean AUROC {auroc:.3f} against {peer_auroc:.3f}"
    yield create_result(seconds=seconds, note=f"`tangent` in Python, the same folds: {aurocs}")

    seconds, _ = time_call(lambda: boldlens.cross_validate(cohort.series, y, **cohort.arguments))
    note = "`ridge` in Python: ten repeats and 1,000 permutations"
    yield create_result(seconds=seconds, note=note)

    small_settings = write_table_cohort(directory / "small", 24, 1, 120, [6])
    studies = {
        "ridge": (["performance"], build_abide_settings(models=["ridge"]), "CC200, `ridge` alone"),
        "cc200": (["check", "all"], build_abide_settings(), "CC200, default settings"),
        "tutorial": (["check", "all"], build_abide_settings(atlases=["aal90"]), "the tutorial"),
        "small": (["check", "all"], small_settings, "24 simulated subjects, 6 regions"),
        "direct": (["all"], small_settings | {"data_dir": "../small/data"}, "the same"),
    }
    for name, (targets, settings, title) in studies.items():
        (directory / name).mkdir(exist_ok=True)
        run_target = partial(run_workflow, directory / name, **settings)
        with MemoryMonitor() as monitor:
            timings = [time_call(partial(run_target, target)) for target in targets]
        line_count = timings[-1][1].count("\n")
        note = f"{title}: {' then '.join(targets)}; the run prints {line_count} lines"
        total_seconds = sum(seconds for seconds, _ in timings)
        yield create_result(seconds=total_seconds, peak_mb=monitor.peak_mb, note=note)

    (directory / "demo").mkdir()
    with MemoryMonitor() as monitor, patch.dict(os.environ, _AVX2_VARIABLES):
        seconds, _ = time_call(partial(run_workflow, directory / "demo"))
    note = "the demo, with AVX2 and without bfloat16"
    yield Result("waits", device, seconds, peak_mb=monitor.peak_mb, note=note)

    run_tutorial = partial(run_workflow, directory / "tutorial", **studies["tutorial"][1])
    seconds, _ = time_call(run_tutorial, 3)
    yield Result("waits", device, seconds, note="the tutorial, with nothing to do")
    seconds, _ = time_call(
        partial(run_tutorial, "results/b/figures/regions.png", "--forcerun", "plot_figure")
    )
    yield Result("waits", device, seconds, note="the tutorial's brain figure, drawn again")


def benchmark_mean_mlp(_: Path) -> Iterator[Result]:
    """Compare with ml4fmri, which needs equal lengths, on runs cut to the shortest one."""
    try:
        from ml4fmri import cvbench
    except ImportError:
        raise Skipped("needs ml4fmri: pip install ml4fmri") from None
    cohort = load_abide().clean_series()
    y = cohort.subjects["autism"].to_numpy()
    frame_count = min(map(len, cohort.series))
    series = np.stack([run[:frame_count] for run in cohort.series])
    options = NO_CLEANING | cohort.arguments | _ONE_REPEAT
    options |= {"model": "mean_mlp", "device": "cpu", "training": {"precision": "float32"}}
    seconds, result = time_call(lambda: boldlens.cross_validate(series, y, **options))
    folds = result.predictions.groupby("fold")  # ml4fmri reports the mean over folds
    auroc = np.mean([roc_auc_score(fold["label"], fold["probability"]) for _, fold in folds])
    baseline_seconds, report = time_call(
        lambda: cvbench(series, y, "meanMLP", n_folds=5, device="cpu", save_dir=False)
    )
    peer_auroc = report.get_test_dataframe()["test_auc"].mean()
    note = f"{frame_count} frames, each with its own recipe; "
    note += f"AUROC {auroc:.3f} against {peer_auroc:.3f}"
    yield Result("mean_mlp", "CPU", seconds, "ml4fmri.cvbench", baseline_seconds, note=note)
