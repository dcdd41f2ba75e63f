"""Accuracy on real outcomes, against other tools on the same subjects and folds."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.metrics import roc_auc_score

import boldlens
from benchmarks import peers
from benchmarks.cohorts import (
    Cohort,
    build_abide_settings,
    center_within_sites,
    load_abide,
    load_pixar,
)
from benchmarks.measure import Result, format_values
from benchmarks.workflow import run_workflow
from boldlens.io.tables import read_table


def iter_tasks() -> Iterator[tuple[str, Cohort, pd.Series]]:
    """Yield each task's name, cohort and outcome. ABIDE's scores are centred per site."""
    abide = load_abide()
    subjects = abide.subjects
    yield "ABIDE autism", abide, subjects["autism"]
    yield "ABIDE sex", abide, subjects["sex"]
    yield "ABIDE log age", abide, center_within_sites(np.log(subjects["age"]), subjects["site"])
    tested = abide.select_subjects(subjects["iq"] > 0)
    yield "ABIDE IQ", tested, center_within_sites(tested.subjects["iq"], tested.subjects["site"])
    pixar = load_pixar()
    yield "Pixar age", pixar, pixar.subjects["age"]


def benchmark_accuracy(_: Path) -> Iterator[Result]:
    """Score boldlens over ten repeats, and every tool on the first repeat's folds."""
    for name, cohort, y in iter_tasks():
        models = ["ridge", "cpm", *(["filter_prototypes"] if y.nunique() == 2 else [])]
        result = boldlens.cross_validate(
            cohort.series, y, model=models, statistics={"permutations": 19}, **cohort.arguments
        )
        table = result.predictions.pivot(index="subject", columns=["model", "seed"])
        table = table.reindex(range(len(y)))
        first_seed = result.predictions["seed"].min()
        folds = table["fold"]["ridge"][first_seed].to_numpy(float)
        predictions = table[result.outcome.columns[-1]]
        labels = y.to_numpy(float)
        compute_score = partial(_compute_score, labels, cohort.subjects.get("site"))

        series = cohort.clean_series().series
        first_repeat = {model: predictions[model][first_seed] for model in models}
        first_repeat["cccpm"] = peers.predict_cccpm(peers.compute_edges(series), labels, folds)
        first_repeat["correlation kernel"] = peers.predict_correlation_kernel(
            peers.compute_edges(series, remove_global_signal=True), labels, folds
        )
        if "ABIDE" in name:  # nilearn does not accept matrices
            first_repeat["nilearn's tangent"] = peers.predict_nilearn_tangent(series, labels, folds)

        title = f"{name}, {np.isfinite(folds).sum()} subjects, {result.outcome.metric}"
        scores = {model: predictions[model].apply(compute_score).mean() for model in models}
        yield Result("accuracy", note=f"{title}, ten repeats: {format_values(scores)}")
        scores = {tool: compute_score(values) for tool, values in first_repeat.items()}
        yield Result("accuracy", note=f"{title}, the same five folds: {format_values(scores)}")

        cpm_predictions = pd.DataFrame({tool: first_repeat[tool] for tool in ("cpm", "cccpm")})
        if result.outcome.classes:  # calibration scales each fold's logits
            cpm_predictions = special.logit(cpm_predictions.clip(1e-6, 1 - 1e-6))
        correlation = cpm_predictions.groupby(folds).corr()["cpm"].min()
        note = f"{name}: cpm and cccpm correlate at {correlation:.5f} or more"
        yield Result("accuracy", note=note)


def benchmark_three_atlases(directory: Path) -> Iterator[Result]:
    """Predict autism from AAL, Harvard-Oxford and CC200 together, through the workflow."""
    settings = build_abide_settings(
        atlases=["cc200", "ho", "aal116"], models=["ridge"], quality={"max_motion": None}
    )
    run_workflow(directory, "performance", **settings)
    aurocs = read_table(directory / "results/b/tables/chance.tsv").set_index("atlas")["auroc"]
    yield Result("three_atlases", note=f"ABIDE autism, ridge, ten repeats: {format_values(aurocs)}")


def _compute_score(labels: np.ndarray, sites: pd.Series | None, predictions: Any) -> float:
    """Compute the AUROC, or r after centring the predictions per site, like the labels."""
    predictions = np.asarray(predictions, float)
    is_included = np.isfinite(predictions)
    if len(np.unique(labels)) == 2:
        return roc_auc_score(labels[is_included], predictions[is_included])
    if sites is not None:
        predictions = center_within_sites(pd.Series(predictions, sites.index), sites).to_numpy()
    return np.corrcoef(labels[is_included], predictions[is_included])[0, 1]
