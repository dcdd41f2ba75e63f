"""Studies with a known truth, on the connectivity of real series.

`simulate_study` uses the product's folds, kernel ridge and statistics without its tables of
models, which makes thousands of draws affordable. A test holds it equal to `cross_validate`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.cohorts import load_abide
from boldlens.cohort.folds import assign_folds
from boldlens.cohort.outcome import Outcome, create_outcome
from boldlens.io.threads import count_cpus
from boldlens.models.connectivity_features import ConnectivityFeatures
from boldlens.models.inverses import KernelInverses
from boldlens.models.kernel import KernelRidge, SharedTargets
from boldlens.models.training_sample import TrainingSample
from boldlens.series.connectivity import compute_fisher_z, compute_log_covariance
from boldlens.series.store import CleanedRun
from boldlens.settings import load_settings
from boldlens.stats.chance import PermutationScheme
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.metrics import compute_primary_metric
from boldlens.stats.permutation import compute_permuted_scores

ALPHA = 0.05
REGION_COUNT = 30
DRAW_COUNTS = {24: 400, 60: 400, 200: 200, 600: 100}  # by subject count
_SETTINGS = load_settings({"study": "b", "layout": "table", "label": "y"})
# By name: the classes' proportions, or None for a continuous outcome.
DESIGNS: dict[str, tuple[float, ...] | None] = {
    "two classes 1:1": (0.5, 0.5),
    "two classes 1:9": (0.9, 0.1),
    "three classes 1:1:1": (1 / 3, 1 / 3, 1 / 3),
    "three classes 1:1:8": (0.8, 0.1, 0.1),
    "normal score": None,
    "lognormal score": None,
}


@dataclass(frozen=True)
class Background:
    """Subjects x features of real scans: the input of `ridge`, and each edge's Fisher z."""

    features: np.ndarray
    edges: np.ndarray
    subjects: pd.DataFrame

    @classmethod
    def from_series(
        cls, series: list[np.ndarray], subjects: pd.DataFrame, regions: np.ndarray
    ) -> Background:
        runs = [CleanedRun([run[:, regions]], np.ones(len(regions)), False) for run in series]
        frame_count = int(np.median([len(run) for run in series]))
        features = np.array([compute_log_covariance(run, frame_count) for run in runs], np.float32)
        edges = np.array([compute_fisher_z(run)[: -len(regions)] for run in runs], np.float32)
        return cls(features, edges, subjects.reset_index(drop=True))


@dataclass(frozen=True)
class SimulatedStudy:
    predictions: pd.DataFrame
    null: np.ndarray  # the primary metric of each refitted permutation
    jackknife: Jackknife


def load_background() -> Background:
    cohort = load_abide("aal90").clean_series()
    return Background.from_series(cohort.series, cohort.subjects, np.arange(REGION_COUNT) * 3)


def map_cases(function: Callable[..., str], cases: list[tuple]) -> Iterator[str]:
    """Call `function` with each tuple of arguments, in parallel."""
    return Parallel(count_cpus(), return_as="generator")(delayed(function)(*case) for case in cases)


def format_rate(flags: pd.Series) -> str:
    return f"{flags.astype(float).mean():.1%}" if flags.notna().any() else "no interval"


def get_outcome(design: str) -> Outcome:
    return create_outcome("y", tuple("abc"[: len(DESIGNS[design] or ())]))


def draw_labels(design: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw scores, or classes of fixed sizes with at least 3 subjects each."""
    if (proportions := DESIGNS[design]) is None:
        scores = rng.standard_normal(count)
        return np.exp(scores) if design.startswith("lognormal") else scores
    sizes = np.round(np.array(proportions) * count).clip(3).astype(int)
    sizes[0] += count - sizes.sum()
    return rng.permutation(np.repeat(np.arange(len(sizes)), sizes))


def plant_effect(
    features: np.ndarray, labels: np.ndarray, outcome: Outcome, size: float, seed: int = 0
) -> np.ndarray:
    """Shift every feature by `size` of its SD per unit of the outcome, with fixed random signs."""
    signs = np.random.default_rng(seed).choice([-1, 1], (outcome.width, features.shape[1]))
    return features + (size * outcome.encode_targets(labels) @ signs * features.std(0)).astype(
        np.float32
    )


def estimate_true_score(
    features: np.ndarray, design: str, count: int, size: float, draw_count: int, seed: int = 0
) -> float:
    """Average the score on new subjects of models that are trained on a fold's training set."""
    outcome, scores = get_outcome(design), []
    for draw in range(draw_count):
        rng = np.random.default_rng([seed, draw, 1])
        labels = draw_labels(design, count, rng)
        folds = draw_folds(labels, outcome, draw, repeat_count=1)
        training_labels = labels[folds["fold"] != 1 + draw % folds["fold"].max()]
        test_labels = draw_labels(design, len(features) - count, rng)
        all_labels = np.concatenate([training_labels, test_labels])
        x = plant_effect(rng.permutation(features)[: len(all_labels)], all_labels, outcome, size)
        is_training = np.arange(len(x)) < len(training_labels)
        targets = SharedTargets(outcome.encode_targets(all_labels)[:, None])
        predicted = _predict_fold(x @ x.T, targets, is_training)
        scores.append(compute_primary_metric(test_labels[:, None], predicted, outcome)[0])
    return float(np.mean(scores))


def draw_folds(
    labels: np.ndarray, outcome: Outcome, seed: int, repeat_count: int = 10
) -> pd.DataFrame:
    """Assign 5 folds, or as many as the smallest class has subjects."""
    indices = np.arange(len(labels))
    subjects = pd.DataFrame({"subject": indices, "label": labels, "group": indices})
    fold_count = int(min(5, np.bincount(labels).min())) if outcome.classes else 5
    overrides = {"folds": fold_count, "seed": seed, "seeds": repeat_count}
    return assign_folds(subjects, outcome, _SETTINGS.model_copy(update=overrides))


def simulate_study(
    features: np.ndarray, folds: pd.DataFrame, outcome: Outcome, scheme: PermutationScheme | None
) -> SimulatedStudy:
    """Cross-validate `ridge` on `folds`, and refit it on the permutations of `scheme`."""
    subjects, kernel = folds.drop_duplicates("subject"), features @ features.T
    labels = (scheme.permute_labels(subjects) if scheme else subjects[["label"]]).to_numpy()
    targets = SharedTargets(outcome.encode_targets(labels.ravel()).reshape(*labels.shape, -1))
    inverses, repeats = KernelInverses(kernel), []
    for fold_numbers in folds["fold"].to_numpy().reshape(-1, len(subjects)):
        scores = np.empty((*labels.shape, outcome.width), np.float32)
        for fold in np.unique(fold_numbers):
            scores[fold_numbers == fold] = _predict_fold(
                kernel, targets, fold_numbers != fold, inverses
            )
        repeats.append((labels, scores, fold_numbers))
    values = np.concatenate([scores[:, 0] for _, scores, _ in repeats]).astype(float)
    return SimulatedStudy(
        _tabulate_scores(values, folds, outcome),
        compute_permuted_scores(repeats, outcome)[1:],
        Jackknife(subjects, outcome, ALPHA),
    )


def simulate_iterative_study(
    x: np.ndarray, folds: pd.DataFrame, outcome: Outcome
) -> SimulatedStudy:
    """Cross-validate `ridge` on `folds` with the solver of large cohorts, which has no refits."""
    subjects = folds.drop_duplicates("subject")
    labels, indices = subjects["label"].to_numpy(), np.arange(len(x))
    features = ConnectivityFeatures(x, (indices[:0], indices[:0]), REGION_COUNT)
    repeats = folds["fold"].to_numpy().reshape(-1, len(x))
    scores = np.empty((*repeats.shape, outcome.width))
    for repeat, fold_numbers in enumerate(repeats):
        for fold in np.unique(fold_numbers):
            rows, test_rows = indices[fold_numbers != fold], indices[fold_numbers == fold]
            sample = TrainingSample.with_intercept(features, rows, labels[rows], rows)
            sample = replace(sample, is_iterative=True, seed=repeat)
            targets = outcome.encode_targets(labels[rows])
            dual, _ = sample.ridge.fit(targets, sample.ridge.list_penalties(None))
            scores[repeat, test_rows] = sample.compute_test_kernel(test_rows) @ dual
    predictions = _tabulate_scores(scores.reshape(-1, outcome.width), folds, outcome)
    return SimulatedStudy(predictions, np.empty(0), Jackknife(subjects, outcome, ALPHA))


def _tabulate_scores(scores: np.ndarray, folds: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    columns = outcome.build_prediction_columns(
        outcome.apply_inverse_link(scores), outcome.apply_inverse_link(np.zeros((1, outcome.width)))
    )
    keys = {"atlas": "atlas", "model": "ridge", "run": "all", "protocol": "default"}
    return folds.assign(**keys, **columns)


def _predict_fold(
    kernel: np.ndarray,
    targets: SharedTargets,
    is_training: np.ndarray,
    shared_inverses: KernelInverses | None = None,
) -> np.ndarray:
    rows = np.flatnonzero(is_training)
    training_kernel = kernel[rows][:, rows]
    indices, basis = np.arange(len(rows)), np.full((len(rows), 1), len(rows) ** -0.5)
    if shared_inverses:
        ridge = KernelRidge(shared_inverses, rows, basis, indices)
    else:
        ridge = KernelRidge(KernelInverses(training_kernel), indices, basis, indices)
    test_kernel = kernel[~is_training][:, rows] - training_kernel.mean(0)
    scores = test_kernel @ ridge.fit_problems(targets, rows, ridge.list_penalties(None))
    return scores.reshape(len(scores), *targets.shape[1:])
