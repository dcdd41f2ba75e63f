"""Controls of the networks on ABIDE I, CC200: removed confounds, and planted outcomes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from benchmarks.measure import Result, format_range
from benchmarks.training import select_best_device
from benchmarks.training_cohort import TrainingCohort, compute_auroc, list_fits, pool_predictions
from boldlens.cohort.outcome import Outcome, create_outcome
from boldlens.explain.held_out import explain_network
from boldlens.explain.subjects import ExplainedSubjects
from boldlens.study import findings, predicting
from boldlens.training.device import Device
from boldlens.training.engine import Engine

_MODEL = "mean_mlp"  # the fastest; removal acts on scores, so is identical for all networks
_STUDY_SUBJECT_COUNT = 690  # the remaining third is the new cohort


class _PlantedEffect(NamedTuple):
    cohort: TrainingCohort
    outcome: Outcome
    labels: np.ndarray
    regions: np.ndarray


def benchmark_network_removal(_: Path, draw_count: int = 3) -> Iterator[Result]:
    """Test whether removing confounds from a network's scores adds them, or costs accuracy."""
    cohort, device = TrainingCohort.from_abide(), select_best_device()
    table = pd.concat(_score_unrelated_scans(cohort, device, draw) for draw in range(draw_count))
    for method, scores in table.groupby(level=0):
        note = (
            f"{_MODEL}, scans unrelated to label and confound, in {method}: AUROC "
            f"{format_range(scores['auroc'])}, correlation with the confound "
            f"{format_range(scores['r'])}"
        )
        yield Result("network_removal", str(device), note=note)

    subjects = cohort.subjects
    is_older = subjects.groupby("site")["age"].rank(pct=True) > 0.5
    confounds = pd.get_dummies(subjects["site"], prefix="site", prefix_sep="=", dtype=float)
    confounds = confounds.join(subjects[["age", "motion"]])

    def score(covariates: pd.DataFrame) -> float:
        engine = _create_removal_engine(cohort, is_older, covariates, device)
        return compute_auroc(pool_predictions(engine.run(list_fits(_MODEL))))

    baseline = score(confounds[[]])
    costs = [
        baseline - score(confounds.sample(frac=1, random_state=draw).set_axis(subjects.index))
        for draw in range(draw_count)
    ]
    note = (
        f"{_MODEL}: removing 20 sites, age and motion, all shuffled among subjects, costs "
        f"{format_range(costs)} of an AUROC of {baseline:.3f}"
    )
    yield Result("network_removal", str(device), note=note)


def benchmark_network_outcomes(_: Path, draw_count: int = 3) -> Iterator[Result]:
    """Plant a continuous and a three-class effect, and test each region regardless of the score."""
    background, device = TrainingCohort.from_abide(), select_best_device()
    for model, title, plant_effect in (
        ("mean_mlp", "a score that sets the coupling of 10 regions, from 0 to 0.4", _plant_score),
        ("fxpnet", "three classes, of which two couple 10 regions each by 0.25", _plant_classes),
    ):
        scores, recalls, flags = [], [], []
        for rng in map(np.random.default_rng, range(draw_count)):
            cohort, outcome, labels, regions = plant_effect(background, rng)
            engine = cohort.create_engine(model, cohort.build_cv(labels, 3, outcome), device)
            table, significant_regions = _find_significant_regions(engine, device)
            if outcome.classes:
                values = table[outcome.columns]
                scores.append(roc_auc_score(table["label"], values, multi_class="ovr"))
            else:
                scores.append(table["label"].corr(table["predicted"]))
            is_planted = np.isin(significant_regions, regions)
            recalls.append(is_planted.sum() / len(regions))
            flags += is_planted.tolist()
        note = (
            f"{model}, {title}: {outcome.metric} {format_range(scores)}; share of planted regions "
            f"found {format_range(recalls)}; {flags.count(False)} of {len(flags)} findings "
            "are false"
        )
        yield Result("network_outcomes", str(device), note=note)


def _create_removal_engine(
    cohort: TrainingCohort, labels: pd.Series, covariates: pd.DataFrame, device: Device
) -> Engine:
    cv = cohort.build_cv(labels, confounds={"remove": "all"})
    return cohort.create_engine(_MODEL, replace(cv, covariates=covariates), device)


def _score_unrelated_scans(cohort: TrainingCohort, device: Device, draw: int) -> pd.DataFrame:
    """Labels depend on a random confound, which is equivalent to shuffling the scans."""
    rng, ids = np.random.default_rng(draw), cohort.subjects.index
    covariates = pd.DataFrame({"iq": rng.standard_normal(len(ids))}, ids)
    labels = rng.random(len(ids)) < expit(-1.5 * covariates["iq"])
    in_study = rng.permutation(len(ids)) < _STUDY_SUBJECT_COUNT
    engine = _create_removal_engine(
        cohort.select_subjects(in_study), labels[in_study], covariates, device
    )
    results = engine.run(list_fits(_MODEL))
    models = [result.trained for result in results]
    data = cohort.select_subjects(~in_study).create_engine(_MODEL, engine.cv, device).data
    region_names = np.arange(data.region_count).astype(str)
    external, _ = predicting.predict_new_cohort(
        models, data, pd.DataFrame(), covariates, region_names, device
    )
    scores = {}
    for method, table in (
        ("cross-validation", pool_predictions(results)),
        ("prediction", external),
    ):
        scores[method] = {
            "auroc": roc_auc_score(labels[table["subject"]], table["probability"]),
            "r": np.corrcoef(logit(table["probability"]), covariates["iq"][table["subject"]])[0, 1],
        }
    return pd.DataFrame(scores).T


def _plant_score(cohort: TrainingCohort, rng: np.random.Generator) -> _PlantedEffect:
    labels = rng.random(len(cohort.subjects))
    regions = rng.choice(cohort.series.rows.shape[1], 10, replace=False)
    cohort = cohort.with_coupling(regions, 0.4 * labels, rng)
    return _PlantedEffect(cohort, create_outcome("y"), labels, regions)


def _plant_classes(cohort: TrainingCohort, rng: np.random.Generator) -> _PlantedEffect:
    labels = rng.permutation(len(cohort.subjects)) % 3
    regions = rng.choice(cohort.series.rows.shape[1], 20, replace=False)
    for label, class_regions in enumerate(np.split(regions, 2), 1):
        cohort = cohort.with_coupling(class_regions, 0.25 * (labels == label), rng)
    return _PlantedEffect(cohort, create_outcome("y", ("a", "b", "c")), labels, regions)


def _find_significant_regions(engine: Engine, device: Device) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the predictions, and the indices of the significant regions."""
    cv, results = engine.cv, engine.run(list_fits(engine.spec.name, (1, 2, 3)))
    attributions = []
    for result in results:
        subjects = cv.get_test_subjects(result.trained.fit)
        attributions.append(
            explain_network(ExplainedSubjects(result.trained, engine.data, subjects, device))
        )
    tests = findings.test_regions(attributions, cv.folds, cv.removed_covariates, cv.outcome, 0.05)
    return pool_predictions(results), np.flatnonzero(tests["significant"])
