"""A search for the CNN, in float32 on planted data, against plain Optuna and plain loops."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.measure import Result, format_range
from benchmarks.memory import get_peak_mb
from benchmarks.reference_models import PlainCnn, run_plain_epoch
from benchmarks.training import (
    build_published_cv,
    select_best_device,
    simulate_dataset,
    time_on_device,
)
from boldlens.models import get_model_spec
from boldlens.models.cnn import CnnSettings
from boldlens.training.device import Device
from boldlens.training.engine import Engine
from boldlens.training.fits import Fit
from boldlens.training.search import search_hyperparameters
from boldlens.training.trials import Trial, select_best_trial


def benchmark_tuning(_: Path) -> Iterator[Result]:
    device = select_best_device("float32")
    if device.torch.type == "cuda":  # the paper's size
        yield from compare_searches(device, subjects=184, frames=900, regions=379, trials=20)
    else:
        yield from compare_searches(
            device, 80, frames=128, regions=60, trials=50, time_unpruned=False
        )


def compare_searches(
    device: Device,
    subjects: int,
    frames: int,
    regions: int,
    trials: int,
    epochs: int = 100,
    time_unpruned: bool = True,
) -> Iterator[Result]:
    """Time searches with the same inner folds, search space, schedule, early stop and precision.

    The baseline prunes nothing. `time_unpruned` adds the search without pruning, for equal work.
    """
    data, folds = simulate_dataset(subjects, 1, frames, regions)
    runs = data.rows.reshape(subjects, frames, regions)
    runs[1::2, :, : regions // 6] += 0.6 * np.random.default_rng(1).standard_normal(
        (subjects // 2, frames, 1)
    )
    fit = Fit("a", "cnn", 1, 2025, settings={"epochs": epochs})

    def run_search(prune: bool) -> tuple[float, list[Trial]]:
        cv = build_published_cv(folds, search={"trials": trials, "prune": prune})
        engine = Engine(get_model_spec("cnn"), data, cv, device)
        return time_on_device(
            device.torch.type, lambda: search_hyperparameters(engine, fit, cv.settings.search)
        )

    pruned_seconds, trial_results = run_search(prune=True)
    peak = get_peak_mb()
    x, y = torch.from_numpy(runs).mT.contiguous(), torch.tensor(folds["label"].tolist())

    def create_loader(subjects: pd.DataFrame) -> DataLoader:
        return DataLoader(TensorDataset(x[subjects.index], y[subjects.index]), 16, shuffle=True)

    loaders = [
        (create_loader(split.training), create_loader(split.validation))
        for split in build_published_cv(folds).split_inner_folds(fit, 4)
    ]

    def compute_plain_loss(learning_rate: float, dropout: float, pool: bool) -> float:
        losses = []
        for training, validation in loaders:
            model = PlainCnn(regions, dropout, pool).to(device.torch)
            losses.append(_fit_plain_model(model, learning_rate, epochs, training, validation))
        return float(np.mean(losses))

    def evaluate_trial(trial: optuna.Trial) -> float:
        return compute_plain_loss(
            trial.suggest_float("learning_rate", 1e-5, 1e-3, log=True),
            trial.suggest_float("dropout", 0.1, 0.9),
            trial.suggest_categorical("pool", (False, True)),
        )

    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    torch.manual_seed(0)
    plain = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=fit.derive_seed("search")))
    baseline, _ = time_on_device(device.torch.type, lambda: plain.optimize(evaluate_trial, trials))
    # The minimum over trials is biased, so both winners are retrained with new seeds.
    retrained_loss, plain_retrained_loss = (
        format_range([compute_plain_loss(**winner) for _ in range(3)])
        for winner in (select_best_trial(trial_results).settings, plain.best_params)
    )
    best_loss = select_best_trial(trial_results).curve[-1]
    note = (
        f"best loss {best_loss:.3f} against {plain.best_value:.3f}; "
        f"trained again {retrained_loss} against {plain_retrained_loss}"
    )
    yield Result("tuning", str(device), pruned_seconds, "plain Optuna study", baseline, peak, note)
    if time_unpruned:
        unpruned_seconds, _ = run_search(prune=False)
        yield Result(
            "tuning: engine", str(device), unpruned_seconds, "plain Optuna study", baseline, peak
        )
        yield Result(
            "tuning: pruning", str(device), pruned_seconds, "no pruning", unpruned_seconds, peak
        )


def _fit_plain_model(
    model: PlainCnn, rate: float, epochs: int, training: DataLoader, validation: DataLoader
) -> float:
    settings, weights = CnnSettings(), torch.ones(2, device=next(model.parameters()).device)
    optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.StepLR(optimiser, 10, 0.1)
    min_loss, reference_loss, stale_epoch_count = math.inf, math.inf, 0
    for _ in range(epochs):
        run_plain_epoch(model, training, weights, optimiser)
        schedule.step()
        loss = run_plain_epoch(model, validation, weights)
        min_loss = min(min_loss, loss)
        if loss < reference_loss - settings.least_gain:
            reference_loss, stale_epoch_count = loss, 0
        else:
            stale_epoch_count += 1
        if stale_epoch_count == settings.patience:
            break
    return min_loss
