"""Every target of every shipped study, through the workflow, on small and large inputs.

Networks train for one epoch in two folds, since `benchmarks.training` times training.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.cohorts import unpack_cohorts
from benchmarks.measure import Result, format_values, get_data_directory, time_call
from benchmarks.memory import MemoryMonitor
from benchmarks.workflow import HCP_RUNS, run_workflow
from boldlens.cohort.simulate import write_simulated_cohort
from boldlens.io import PROJECT_ROOT
from boldlens.io.threads import count_cpus
from boldlens.settings import load_settings, merge_settings

_FAST_SETTINGS = {
    "folds": 2,
    "training": {"epochs": 1},
    "search": {"trials": 0},
    "selection": {"sample": 4},
}
_HCP_7T_RUNS = ["rfMRI_REST1_7T_PA", "tfMRI_MOVIE1_7T_AP"]


def benchmark_studies(directory: Path) -> Iterator[Result]:
    abide = {"data_dir": str(unpack_cohorts() / "abide")}
    for size, subject_count, sites in (("small", 12, {"SITE_ID": ["UM_1"]}), ("large", 48, {})):
        inputs = {
            "demo": {"data_dir": None, "simulation": {"subjects": 3 * subject_count}},
            "fxpnet_hcp": _simulate_hcp(directory / f"3t-{size}", subject_count, HCP_RUNS),
            "hcp7t_shen": _select_hcp7t(directory / f"shen-{size}", subject_count),
            "architectures_hcp7t": _simulate_hcp(
                directory / f"7t-{size}", subject_count, _HCP_7T_RUNS
            ),
        }
        for path in sorted((PROJECT_ROOT / "studies").iterdir()):
            overrides = inputs.get(path.stem, abide | {"select": sites})
            yield _time_targets(directory / f"{path.stem}-{size}", path, overrides)


def _simulate_hcp(directory: Path, subject_count: int, runs: list[str]) -> dict:
    values = {"subjects": subject_count, "runs": runs, "frames": 300, "tr": 1, "vertices": 2000}
    write_simulated_cohort(directory, load_settings({"simulation": values}).simulation, seed=1)
    return {"data_dir": str(directory)}


def _select_hcp7t(directory: Path, subject_count: int) -> dict:
    source_directory = unpack_cohorts("hcp7t") / "hcp7t"
    participants = pd.read_csv(source_directory / "participants.csv")
    path = directory.with_suffix(".csv")
    participants.groupby("Gender").head(subject_count // 2).to_csv(path, index=False)
    return {"data_dir": str(source_directory), "participants": str(path), "seeds": 1}


def _time_targets(directory: Path, study_path: Path, overrides: dict) -> Result:
    """Time each target after the previous ones, and then a run with nothing to do."""
    settings = merge_settings(yaml.safe_load(study_path.read_text()), _FAST_SETTINGS | overrides)
    settings["atlas_dir"] = str(get_data_directory() / "atlases")
    for model_settings in settings.get("model_settings", {}).values():
        model_settings["epochs"] = 1
    directory.mkdir()
    (directory / "study.yaml").write_text(yaml.safe_dump(settings))
    overlap = ["overlap"] if len(settings["atlases"]) > 1 else []
    targets = ["check", "performance", "regions", *overlap, "figures", "all"]
    run_target = partial(run_workflow, directory, "--configfile=study.yaml")
    with MemoryMonitor() as monitor:
        seconds = {target: time_call(partial(run_target, target))[0] for target in targets}
    note = (
        f"{directory.name}: {format_values(seconds | {'again': time_call(run_target)[0]}, '.0f')}"
    )
    device = f"{count_cpus()} CPU cores"
    return Result("studies", device, sum(seconds.values()), peak_mb=monitor.peak_mb, note=note)
