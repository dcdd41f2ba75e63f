"""A real cohort as input for the training engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.cohorts import Cohort, load_abide
from benchmarks.planting import add_coupling
from benchmarks.training import BINARY_OUTCOME, build_settings
from boldlens.cohort.folds import assign_stratified_group_folds
from boldlens.cohort.outcome import Outcome
from boldlens.models import get_model_spec
from boldlens.series.clean import zscore
from boldlens.series.store import CleanedSeries
from boldlens.training.connectivity_dataset import build_model_input
from boldlens.training.device import Device
from boldlens.training.engine import Engine
from boldlens.training.fits import Fit
from boldlens.training.splits import CrossValidation

SEED = 2025


@dataclass(frozen=True)
class TrainingCohort:
    """`subjects` has one row per run of `series`, and is indexed by the subject ID."""

    series: CleanedSeries
    subjects: pd.DataFrame

    @classmethod
    def from_cohort(cls, cohort: Cohort, filtered: bool = False) -> TrainingCohort:
        series = cohort.build_series_store(filtered)
        subjects = cohort.subjects.set_axis(series.runs["subject"].tolist())
        return cls(series, subjects)

    @classmethod
    def from_abide(cls, atlas_name: str = "cc200") -> TrainingCohort:
        return cls.from_cohort(load_abide(atlas_name), filtered=True)

    def select_subjects(self, mask: np.ndarray) -> TrainingCohort:
        return TrainingCohort(self.series.subset_runs(self.series.runs[mask]), self.subjects[mask])

    def build_cv(
        self, labels: Any, fold_count: int = 5, outcome: Outcome = BINARY_OUTCOME, **overrides: Any
    ) -> CrossValidation:
        """Assign folds. `labels` has one value per row of `subjects`."""
        ids = self.subjects.index
        labels = np.asarray(labels, int if outcome.classes else float)
        table = pd.DataFrame({"subject": ids, "person": ids, "label": labels})
        table = table.assign(group=table.index, site="", seed=SEED)
        table["fold"] = assign_stratified_group_folds(table, outcome, fold_count, 0) + 1
        return CrossValidation(outcome, table, build_settings(**overrides))

    def create_engine(self, model: str, cv: CrossValidation, device: Device) -> Engine:
        spec = get_model_spec(model)
        return Engine(spec, build_model_input(spec, self.series), cv, device)

    def plant_binary_effect(
        self, size: float, seed: int
    ) -> tuple[TrainingCohort, np.ndarray, np.ndarray]:
        """Couple ten regions in a random half. Return the cohort, the labels and the regions."""
        rng = np.random.default_rng(seed)
        labels = rng.permutation(len(self.subjects)) % 2
        regions = rng.choice(self.series.rows.shape[1], 10, replace=False)
        return self.with_coupling(regions, size * labels, rng), labels, regions

    def with_coupling(
        self, regions: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
    ) -> TrainingCohort:
        """Couple `regions`, with one effect size per subject. Dead regions stay dead."""
        rows = self.series.rows.copy()
        for run, size in zip(self.series.runs.itertuples(), sizes, strict=True):
            if size:
                values = rows[run.start : run.start + run.frames]
                is_live = values[:, regions].any(0)
                values[:, regions] = zscore(add_coupling(values, regions, size, rng)) * is_live
        return replace(self, series=replace(self.series, rows=rows))


def list_fits(model: str, folds: Sequence[int] = range(1, 6), **settings: Any) -> list[Fit]:
    return [Fit("cc200", model, fold, SEED, settings=settings) for fold in folds]


def pool_predictions(results: Sequence[Any]) -> pd.DataFrame:
    return pd.concat(result.predictions for result in results)


def compute_auroc(predictions: pd.DataFrame) -> float:
    return roc_auc_score(predictions["label"], predictions["probability"])
