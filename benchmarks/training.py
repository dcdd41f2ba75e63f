"""Training and attribution of FXP-Net at HCP's size, against plain PyTorch, on random data.

Both sides use the published network and settings, the same examples and steps, one thread, and
the same precision. They alternate, and on a CPU the timer is processor time, so that other load on
the machine affects both equally.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from benchmarks.measure import Result, Skipped, run_in_subprocess
from benchmarks.memory import get_peak_mb
from benchmarks.reference_models import PlainFxpNet, copy_weights, run_plain_epoch
from boldlens.cohort.folds import assign_stratified_group_folds
from boldlens.cohort.outcome import create_outcome
from boldlens.explain.attribution import compute_gradient_x_input
from boldlens.models import get_model_spec
from boldlens.models.fxpnet import FxpNet
from boldlens.series.store import build_window_index
from boldlens.settings import Settings, load_settings
from boldlens.training.dataset import Dataset
from boldlens.training.device import Device
from boldlens.training.engine import Engine
from boldlens.training.fits import Fit
from boldlens.training.hardware import configure_malloc, select_device
from boldlens.training.splits import CrossValidation

BINARY_OUTCOME = create_outcome("y", ("0", "1"))
_REGION_COUNT, _FRAME_COUNT, _WINDOW_LENGTH = 360, 1200, 256


def select_best_device(precision: str = "auto") -> Device:
    """Select the device, and configure this process like a training job."""
    torch.set_num_threads(1)
    configure_malloc()
    return select_device("auto", build_settings(training={"precision": precision}).training)


def time_on_device[T](device_type: str, function: Callable[[], T]) -> tuple[float, T]:
    """Return the seconds and the result: processor time on a CPU, and wall time on a GPU."""
    clock = time.process_time if device_type == "cpu" else time.perf_counter
    start = clock()
    result = function()
    return clock() - start, result


def list_precisions(device: Device) -> list[str]:
    return ["float32", "bfloat16"] if device.has_bfloat16() else ["float32"]


def build_published_cv(folds: pd.DataFrame, **overrides: object) -> CrossValidation:
    """Build a cross-validation with the papers' recipes, which the baselines use too."""
    return CrossValidation(BINARY_OUTCOME, folds, build_settings(recipes="published", **overrides))


def build_settings(**overrides: object) -> Settings:
    return load_settings({"study": "b", "layout": "table", "label": "y", "positive": 1} | overrides)


def simulate_dataset(
    subject_count: int,
    run_count: int,
    frame_count: int = _FRAME_COUNT,
    region_count: int = _REGION_COUNT,
) -> tuple[Dataset, pd.DataFrame]:
    """Return windows of white noise, and a table of five folds."""
    shape = subject_count * run_count * frame_count, region_count
    rows = np.random.default_rng(0).standard_normal(shape, np.float32)
    runs = pd.DataFrame(
        [
            (str(subject), f"run{run}")
            for subject in range(subject_count)
            for run in range(run_count)
        ],
        columns=["subject", "run"],
    )
    runs = runs.assign(start=runs.index * frame_count, frames=frame_count)
    indices = np.arange(subject_count)
    folds = pd.DataFrame({"subject": indices.astype(str), "label": indices % 2, "group": indices})
    folds = folds.assign(site="", seed=2025)
    data = Dataset(rows, runs, build_window_index(runs, _WINDOW_LENGTH, _WINDOW_LENGTH // 2))
    return data, folds.assign(fold=assign_stratified_group_folds(folds, BINARY_OUTCOME, 5, 0) + 1)


def benchmark_train_gpu(_: Path) -> Iterator[Result]:
    if select_best_device().torch.type != "cuda":
        raise Skipped("needs a GPU")
    devices = map(select_best_device, list_precisions(select_best_device()))
    yield from compare_training("train_gpu", list(devices), 1000, run_count=4, epoch_count=20)


def benchmark_train_cpu(_: Path) -> Iterator[Result]:
    select_best_device()
    devices = [Device(precision) for precision in list_precisions(Device())]
    yield from compare_training(
        "train_cpu", devices, 100, run_count=1, epoch_count=5, repeat_count=3
    )


def compare_training(
    case: str,
    devices: list[Device],
    subject_count: int,
    run_count: int,
    epoch_count: int,
    repeat_count: int = 1,
) -> Iterator[Result]:
    """Time one fold's fits, one per run, with validation and test.

    The engine's time includes upload and calibration. A baseline's fits are identical and
    sequential, so one is timed and multiplied.
    """
    data, folds = simulate_dataset(subject_count, run_count)
    settings = {"epochs": epoch_count, "patience": None}
    fits = [Fit("a", "fxpnet", 1, 2025, f"run{run}", settings=settings) for run in range(run_count)]
    for device in devices:
        create_engine = partial(
            Engine, get_model_spec("fxpnet"), data, build_published_cv(folds), device
        )
        create_engine().run([replace(fits[0], settings={"epochs": 1})])  # warm-up
        device_type = device.torch.type if torch.cuda.is_available() else "cpu"
        baselines = ["plain loop", "resident loop"] if device_type == "cuda" else ["plain loop"]
        durations: dict[str, list[float]] = {name: [] for name in ("engine", *baselines)}
        for _ in range(repeat_count):
            seconds, results = time_on_device(device_type, partial(create_engine().run, fits))
            durations["engine"].append(seconds)
            for baseline in baselines:
                is_resident = baseline == "resident loop"
                seconds = run_in_subprocess(
                    time_plain_fit,
                    subject_count,
                    epoch_count,
                    device_type,
                    is_resident,
                    device.precision,
                )
                durations[baseline].append(run_count * seconds)
        path = results[0].trained.hardware["path"]
        note = f"{run_count} x {epoch_count} epochs, path: {path}, "
        note += torch.backends.cpu.get_cpu_capability()
        for baseline in baselines:
            seconds, baseline_seconds = median(durations["engine"]), median(durations[baseline])
            yield Result(
                case, str(device), seconds, baseline, baseline_seconds, get_peak_mb(), note
            )


def time_plain_fit(
    subject_count: int,
    epoch_count: int,
    device_type: str,
    is_resident: bool,
    precision: str = "float32",
) -> float:
    """Time a plain training loop. If `is_resident`, all windows are on the device beforehand."""
    torch.set_num_threads(1)
    torch.backends.cudnn.deterministic = True  # as in the paper
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    data, folds = simulate_dataset(subject_count, 1)
    split = build_published_cv(folds).split_subjects(Fit("a", "fxpnet", 1, 2025))
    loaders = []
    for subjects in (split.training, split.validation, split.test):
        windows = _WindowDataset(data.rows, data.list_examples(subjects, True))
        if is_resident:
            loaders.append(_ResidentLoader(windows.x.to(device_type), windows.y.to(device_type)))
        else:
            loaders.append(DataLoader(windows, 32, shuffle=True))
    training, validation, test = loaders
    run_epoch = partial(run_plain_epoch, use_bfloat16=precision == "bfloat16")

    def fit(count: int) -> None:
        model = PlainFxpNet(_REGION_COUNT).to(device_type)
        class_weights = torch.ones(2, device=device_type)
        optimiser = torch.optim.Adam(model.parameters(), 1e-4, weight_decay=1e-4)
        for _ in range(count):
            run_epoch(model, training, class_weights, optimiser)
            run_epoch(model, validation, class_weights)
        run_epoch(model, test, class_weights)

    fit(1)
    return time_on_device(device_type, lambda: fit(epoch_count))[0]


def benchmark_attribute(_: Path) -> Iterator[Result]:
    for precision in list_precisions(select_best_device()):
        yield compare_attribution(select_best_device(precision), batch_count=4)


def compare_attribution(device: Device, batch_count: int) -> Result:
    """Attribute the decision and 16 prototypes. The baseline also shares one forward pass."""
    batch_size = 64 if device.torch.type == "cuda" else 16
    model = FxpNet(_REGION_COUNT, FxpNet.Settings()).to(device.torch).eval().requires_grad_(False)
    plain_model = PlainFxpNet(_REGION_COUNT).to(device.torch).eval().requires_grad_(False)
    copy_weights(model, plain_model)
    shape = batch_count, batch_size, _WINDOW_LENGTH, _REGION_COUNT
    batches = torch.randn(shape, device=device.torch).to(device.dtype)
    transposed_batches = batches.mT.contiguous()

    def attribute_batched() -> Tensor:
        maps = []
        for batch in batches:
            scores = compute_gradient_x_input(model, batch, None, False, device)
            maps.append(torch.cat([scores.magnitude[:, None], scores.prototype_magnitude], 1))
        return torch.cat(maps).cpu()

    def attribute_plain() -> Tensor:
        with device.enable_determinism():
            maps = [
                _attribute_per_target(plain_model, batch, device) for batch in transposed_batches
            ]
            return torch.cat(maps).cpu()

    actual = attribute_batched()  # the first calls are also the warm-up
    peak_mb = get_peak_mb()
    expected = attribute_plain().float()
    durations = [
        [
            time_on_device(device.torch.type, call)[0]
            for call in (attribute_batched, attribute_plain)
        ]
        for _ in range(3)
    ]
    seconds, baseline_seconds = map(median, zip(*durations, strict=True))
    note = f"evidence within {(actual.mean(0) / expected.mean(0) - 1).abs().max():.1%}"
    if device.torch.type == "cpu":
        note += f", {torch.backends.cpu.get_cpu_capability()}"
    return Result(
        "attribute", str(device), seconds, "a pass per target", baseline_seconds, peak_mb, note
    )


def _attribute_per_target(model: PlainFxpNet, x: Tensor, device: Device) -> Tensor:
    x = x.detach().requires_grad_()
    with device.autocast():
        logits, memberships, _ = model(x)
    targets = [logits[:, 1] - logits[:, 0], *memberships.T]
    gradients = (torch.autograd.grad(target.sum(), x, retain_graph=True)[0] for target in targets)
    return torch.stack([(gradient * x.detach()).abs().mean(2) for gradient in gradients], 1)


class _WindowDataset(torch.utils.data.Dataset):
    """Precomputed windows of regions x frames, as in the authors' code."""

    def __init__(self, rows: np.ndarray, examples: pd.DataFrame) -> None:
        windows = [rows[start : start + _WINDOW_LENGTH].T for start in examples["start"]]
        self.x = torch.stack(list(map(torch.from_numpy, windows)))
        self.y = torch.tensor(examples["label"].tolist())

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.x[index], self.y[index]


@dataclass
class _ResidentLoader:
    x: Tensor
    y: Tensor

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for indices in torch.randperm(len(self.y), device=self.y.device).split(32):
            yield self.x[indices], self.y[indices]
