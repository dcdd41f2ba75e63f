"""CLCEM's speed, the effect of its concept loss, and each explainer's recall of planted regions."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import Result, format_range, run_in_subprocess, time_call
from benchmarks.memory import get_peak_mb
from benchmarks.reference_models import PlainClcem, run_plain_epoch
from benchmarks.training import build_published_cv, select_best_device, simulate_dataset
from benchmarks.training_cohort import (
    SEED,
    TrainingCohort,
    compute_auroc,
    list_fits,
    pool_predictions,
)
from boldlens.explain.explainers import EXPLAINERS, concepts
from boldlens.explain.rankings import Ranking
from boldlens.explain.subjects import ExplainedSubjects, compute_explainer_scores
from boldlens.models import get_model_spec
from boldlens.training.dataset import Dataset
from boldlens.training.engine import Engine
from boldlens.training.fits import Fit
from boldlens.training.splits import Split

_SUBJECT_COUNT = 768  # three full batches
_REGION_COUNT = 90
# By title: the explainer, the recipes, and any `activates_features` that overrides them.
_RECOVERY_CASES = {name: (name, "tuned", None) for name in EXPLAINERS} | {
    "clcem, with the activation": ("clcem", "tuned", True),
    "clcem, published recipe": ("clcem", "published", None),
}


def benchmark_clcem(_: Path) -> Iterator[Result]:
    """Time one epoch on random matrices of ABIDE's size, in float32 on both sides."""
    device = select_best_device("float32")
    data, folds = simulate_dataset(_SUBJECT_COUNT, 1, _REGION_COUNT, _REGION_COUNT)
    matrices = Dataset(data.rows, data.runs, None)

    def time_epoch(model: str) -> float:
        engine = Engine(get_model_spec(model), matrices, build_published_cv(folds), device)
        stream = device.create_stream()
        with device.enable_determinism(), stream.make_current():
            split = Split(folds, folds[:0], folds[:0])
            trainer = engine.create_trainer(Fit("a", model, 1, SEED), split, stream)
            list(trainer.capture_cuda_graphs())
            return time_call(lambda: list(trainer.run_epoch()), 7)[0]

    create_result = partial(Result, "clcem", str(device), time_epoch("clcem"))
    loop_seconds = run_in_subprocess(time_plain_clcem, device.torch.type)
    yield create_result("a loop over the estimators", loop_seconds, get_peak_mb(), "one epoch")
    yield create_result("the CNN alone", time_epoch("connectome_cnn"), get_peak_mb(), "the same")


def time_plain_clcem(device_type: str) -> float:
    torch.set_num_threads(1)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    model = PlainClcem(_REGION_COUNT).to(device_type)
    class_weights = torch.ones(2, device=device_type)
    x = torch.randn(_SUBJECT_COUNT, _REGION_COUNT, _REGION_COUNT, device=device_type)
    y = torch.arange(_SUBJECT_COUNT, device=device_type) % 2
    estimator_optimiser = torch.optim.AdamW(model.estimators.parameters(), 6e-4)
    cnn_optimiser = torch.optim.AdamW([*model.encoder.parameters(), *model.head.parameters()], 9e-4)

    def run_epoch() -> None:
        for batch in 2 * x.split(256):
            estimator_optimiser.zero_grad()
            model.compute_estimator_loss(batch).backward()
            estimator_optimiser.step()
        batches = zip(x.split(256), y.split(256), strict=True)
        run_plain_epoch(model, batches, class_weights, cnn_optimiser)

    return time_call(run_epoch, 7)[0]


def benchmark_binding(_: Path, recipes: str = "published") -> Iterator[Result]:
    """Measure feature-to-region binding on ABIDE's test subjects, by concept loss and noise."""
    cohort = TrainingCohort.from_abide("aal90")
    device, float32_device = select_best_device(), select_best_device("float32")
    cv = cohort.build_cv(cohort.subjects["autism"], recipes=recipes)
    engine = cohort.create_engine("clcem", cv, device)
    for weight, noise in ((0.1, 0), (0, 0), (0.1, 5.66), (0, 5.66)):
        fits = list_fits("clcem", (1, 2, 3), concept_weight=weight, noise=noise)
        results = engine.run(fits)
        bindings = []
        for fit, result in zip(fits, results, strict=True):
            training, test = (
                ExplainedSubjects(result.trained, engine.data, subjects, float32_device)
                for subjects in (cv.get_training_subjects(fit), cv.get_test_subjects(fit))
            )
            feature_regions = concepts.assign_feature_regions(training)
            bindings.append(concepts.tabulate_feature_bindings(test, feature_regions))
        ratios = [table["error_ratio"] for table in bindings]
        note = (
            f"lambda {weight}, noise {noise}: "
            f"error ratio {format_range([ratio.mean() for ratio in ratios])}, "
            f"bond holds {format_range([(ratio < 1).mean() for ratio in ratios])}, "
            f"{np.mean([table['region'].nunique() for table in bindings]):.0f} regions own "
            f"features, AUROC {compute_auroc(pool_predictions(results)):.3f}"
        )
        yield Result("binding", str(device), note=note)


def benchmark_recovery(
    _: Path, draw_count: int = 3, titles: Sequence[str] = (*_RECOVERY_CASES,)
) -> Iterator[Result]:
    """Plant a shared series in 10 of AAL's 90 regions, in a random half of ABIDE's subjects."""
    background, device = TrainingCohort.from_abide("aal90"), select_best_device()

    @cache
    def train_model(draw: int, model: str, recipes: str, activates: bool | None) -> tuple:
        cohort, labels, regions = background.plant_binary_effect(0.5, draw)
        engine = cohort.create_engine(model, cohort.build_cv(labels, 10, recipes=recipes), device)
        overrides = {} if activates is None else {"activates_features": activates}
        return engine, engine.run(list_fits(model, [1], **overrides))[0], regions

    for title in titles:
        explainer, recipes, activates = _RECOVERY_CASES[title]
        model = "clcem" if explainer == "clcem" else "connectome_cnn"
        recalls, aurocs = [], []
        for draw in range(draw_count):
            engine, result, regions = train_model(draw, model, recipes, activates)
            subjects = engine.cv.get_training_subjects(result.trained.fit)
            scores = compute_explainer_scores(
                explainer, result.trained, engine.data, subjects, device, 32
            )
            top_regions = Ranking("all", draw, 1, scores.tolist()).select_top_regions(10)
            recalls.append(np.isin(top_regions, regions).mean())
            aurocs.append(compute_auroc(result.predictions))
        note = f"{title}: {format_range(recalls)} among the top ten; "
        yield Result("recovery", str(device), note=f"{note}its model's AUROC {np.mean(aurocs):.2f}")
