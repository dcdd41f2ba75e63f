"""The networks' tuned recipes on ABIDE I, CC200: autism and planted effects.

The recipes were designed on age, sex and planted effects. Autism is only scored.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Result, format_range
from benchmarks.training import select_best_device
from benchmarks.training_cohort import TrainingCohort, compute_auroc, list_fits, pool_predictions
from boldlens.explain.held_out import explain_network
from boldlens.explain.subjects import ExplainedSubjects
from boldlens.models import MODELS
from boldlens.training.device import Device
from boldlens.training.engine import Engine

_NETWORKS = [name for name, spec in MODELS.items() if spec.is_network]


def benchmark_recipes(_: Path, models: Sequence[str] = _NETWORKS) -> Iterator[Result]:
    """Predict autism in one five-fold split."""
    cohort, device = TrainingCohort.from_abide(), select_best_device()
    cv = cohort.build_cv(cohort.subjects["autism"])
    for model in models:
        engine = cohort.create_engine(model, cv, device)
        results = engine.run(list_fits(model))
        note = f"{model}: AUROC {compute_auroc(pool_predictions(results)):.3f}"
        yield Result("recipes", str(device), note=note)


def benchmark_recipes_planted(_: Path, draw_count: int = 3) -> Iterator[Result]:
    """Train FXP-Net on an added coupling of 0.2, in one of five folds per draw."""
    background, device = TrainingCohort.from_abide(), select_best_device()
    aurocs, recalls = [], []
    for draw in range(draw_count):
        cohort, labels, regions = background.plant_binary_effect(0.2, draw)
        engine = cohort.create_engine("fxpnet", cohort.build_cv(labels), device)
        (result,) = engine.run(list_fits("fxpnet", [1]))
        evidence = _compute_evidence(engine, result, device)["decision"][0]
        aurocs.append(compute_auroc(result.predictions))
        recalls.append(np.isin(evidence.argsort()[-10:], regions).mean())
    note = (
        f"AUROC {format_range(aurocs)}; planted regions among the top ten {format_range(recalls)}"
    )
    yield Result("recipes_planted", str(device), note=note)


def benchmark_bfloat16_evidence(_: Path) -> Iterator[Result]:
    """Compare one trained FXP-Net's evidence on test subjects in bfloat16 and in float32."""
    cohort = TrainingCohort.from_abide()
    bfloat16, float32 = select_best_device("bfloat16"), select_best_device("float32")
    for recipes in ("tuned", "published"):
        cv = cohort.build_cv(cohort.subjects["sex"], recipes=recipes)
        engine = cohort.create_engine("fxpnet", cv, select_best_device())
        (result,) = engine.run(list_fits("fxpnet", [1]))
        actual_by_level = _compute_evidence(engine, result, bfloat16)
        for level, evidence in _compute_evidence(engine, result, float32).items():
            actual, expected = actual_by_level[level].sum(0), evidence.sum(0)
            errors = np.abs(actual / expected - 1)
            shared_count = np.isin(actual.argsort()[-20:], expected.argsort()[-20:]).sum()
            note = (
                f"{recipes}, {level}: regions differ by {np.median(errors):.2%} in the median and "
                f"{errors.max():.2%} at most; {shared_count} of the top 20 agree"
            )
            yield Result("bfloat16_evidence", str(bfloat16), note=note)


def _compute_evidence(engine: Engine, result: Any, device: Device) -> dict[str, np.ndarray]:
    subjects = engine.cv.get_test_subjects(result.trained.fit)
    return explain_network(
        ExplainedSubjects(result.trained, engine.data, subjects, device)
    ).evidence
