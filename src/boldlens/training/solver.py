"""The fitter of closed-form models. It runs all folds in one process."""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from boldlens.cohort.covariates import (
    center_category_weights,
    center_covariates,
    compute_covariate_means,
    decode_sites,
)
from boldlens.io.seeds import derive_seed
from boldlens.io.threads import map_threaded
from boldlens.models import ModelSpec
from boldlens.models.connectivity_features import ConnectivityFeatures
from boldlens.models.connectivity_model import ConnectivityModel, Permutations
from boldlens.models.harmonisation import Harmonisation, fit_harmonisation
from boldlens.models.iterative import run_together
from boldlens.models.training_sample import TrainingSample
from boldlens.training.adjustment import Adjustment
from boldlens.training.calibration import (
    Calibration,
    average_by_code,
    fit_class_calibration,
    pool_scores,
)
from boldlens.training.connectivity_dataset import ConnectivityDataset
from boldlens.training.fits import Fit
from boldlens.training.fitted_model import (
    FittedModel,
    create_model,
    resolve_model_settings,
)
from boldlens.training.progress import Progress
from boldlens.training.splits import CrossValidation, Split, require_classes
from boldlens.training.trials import Trial

_MAX_BATCHED_FITS = 64


@dataclass(frozen=True)
class ClosedFormResult:
    """The result of a closed-form fit, as arrays, since a job has up to thousands of them.

    Attributes
    ----------
    trained : FittedModel or None
        None if only the predictions were requested.
    columns : mapping
        The columns of its table of predictions: arrays, and scalars that identify the fit.
    scores : ndarray of shape (subjects, scores)
        As in `FitScores`.
    subject_codes : ndarray of int
        The position in `CrossValidation.subjects` of each row of `columns`.
    permuted_scores : ndarray of shape (test subjects, permutations, scores), or None
    """

    trained: FittedModel | None
    columns: Mapping[str, Any]
    scores: np.ndarray
    subject_codes: np.ndarray
    permuted_scores: np.ndarray | None = None

    @property
    def predictions(self) -> pd.DataFrame:
        return tabulate_results([self])


def tabulate_results(results: Sequence[ClosedFormResult]) -> pd.DataFrame:
    """Build one table of the predictions of `results`."""
    counts = [len(result.subject_codes) for result in results]
    table = {}
    for name in dict.fromkeys([*result.columns for result in results]):
        parts: list[Any] = [result.columns.get(name) for result in results]
        is_array = isinstance(parts[0], np.ndarray)
        table[name] = np.concatenate(parts) if is_array else pd.Series(parts).repeat(counts).array
    return pd.DataFrame(table)


@dataclass(frozen=True, eq=False)
class _Examples:
    """A fit's input, with each example's position in `CrossValidation.subjects`, or -1."""

    data: ConnectivityDataset
    subject_codes: np.ndarray
    covariates: pd.DataFrame
    permutations: Permutations | None

    @property
    def cohort_example_count(self) -> int:
        return int((self.subject_codes >= 0).sum())

    def select_rows(self, subject_mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.append(subject_mask, False)[self.subject_codes])


@dataclass(frozen=True, eq=False)
class _PreparedFit:
    """A fit whose features are embedded and whose covariates are encoded, but is not yet solved."""

    fit: Fit
    examples: _Examples
    model: ConnectivityModel
    sample: TrainingSample
    is_test: np.ndarray  # per subject
    covariate_means: dict[str, float]
    orthonormaliser: np.ndarray
    harmonisation: Harmonisation | None


class Solver:
    """The `Fitter` of one closed-form model on one atlas.

    Fits share the features and, unless a fit transforms them, their kernel matrix.
    """

    checkpoints = None  # these jobs are too short to need checkpoints

    def __init__(
        self,
        spec: ModelSpec,
        data: ConnectivityDataset,
        cv: CrossValidation,
        thread_count: int = 1,
        progress: Progress | None = None,
    ) -> None:
        self.spec = spec
        self.data = data
        self.cv = cv
        self.thread_count = thread_count
        self.progress = progress
        self._lock = threading.Lock()
        self._subject_ids = cv.subjects.index.to_numpy()
        self._labels, self._groups = (cv.subjects[name].to_numpy() for name in ("label", "group"))

    def run(
        self,
        fits: Sequence[Fit],
        keep_model: Callable[[Fit], bool] = lambda _: True,
        permuted_labels: pd.DataFrame | None = None,
    ) -> list[ClosedFormResult]:
        """Solve `fits` and predict their test subjects. Retain a model if `keep_model(fit)`.

        With `permuted_labels`, subjects x permutations, the model is also refitted on each column.
        A fit without test subjects returns held-out predictions of its training subjects.
        """

        index_examples = lru_cache(2)(partial(self._index_examples, permuted_labels))

        def prepare_fit(fit: Fit) -> _PreparedFit:
            with self._lock:
                examples = index_examples(self._select_data(fit))
            return self._prepare_fit(fit, examples, *self.cv.get_masks(fit), keep_model(fit))

        def finish_fit(prepared: _PreparedFit) -> ClosedFormResult:
            result = self._solve_fit(prepared)
            if self.progress:
                self.progress.record_completion(id(prepared.fit))
            return result

        def run_batch(batch: Sequence[Fit]) -> Iterator[ClosedFormResult]:
            if not self._iterates_on_shared_kernel(batch[0]):
                return map_threaded(lambda fit: finish_fit(prepare_fit(fit)), batch, threads)
            prepared = list(map_threaded(prepare_fit, batch, threads))
            features = prepared[0].sample.features
            with threadpool_limits(1):
                run_together(
                    [each.model.iter_products(each.sample) for each in prepared],
                    partial(features.multiply_kernel, thread_count=threads),
                )
            return map_threaded(finish_fit, prepared, threads)

        threads = self.thread_count
        return [*run_batch(batch) for batch in self._iter_batches(fits)]

    def run_trial(
        self, fits: list[Fit], splits: list[Split], trial: Trial, single_fold_epochs: int = 0
    ) -> Iterator[float]:
        """Yield one loss on the inner folds: class-weighted cross-entropy, or squared error."""

        def predict_fold(fit_and_split: tuple[Fit, Split]) -> pd.DataFrame:
            fit, split = fit_and_split
            with self._lock:
                examples = self._index_examples(None, self._select_data(fit))
            subjects = self.cv.subjects.index
            is_training, is_test = (
                subjects.isin(part["subject"]) for part in (split.training, split.validation)
            )
            return self._solve_fit(
                self._prepare_fit(fit, examples, is_training, is_test, False)
            ).predictions

        folds = zip(fits, splits, strict=True)
        predictions = pd.concat(map_threaded(predict_fold, folds, self.thread_count))
        outcome = self.cv.outcome
        labels = predictions["label"].to_numpy()
        errors = np.abs(predictions[outcome.columns].to_numpy() - outcome.encode_targets(labels))
        # For classes, the largest error is one minus the probability of the true class.
        losses = -np.log1p(-errors.max(1).clip(0, 1 - 1e-12)) if outcome.classes else errors**2
        trial.curve.append(
            float(np.average(losses.ravel(), weights=outcome.compute_example_weights(labels)))
        )
        yield trial.curve[-1]

    def count_epochs(self, fit: Fit, split: Split) -> int:
        """Return 1: a closed-form solution counts as one epoch."""
        return 1

    def _iter_batches(self, fits: Sequence[Fit]) -> Iterator[Sequence[Fit]]:
        """Split the fits of a large cohort into batches with one input. Others are one batch."""
        if fits and not self.data.features.needs_iteration(len(self.data.examples)):
            yield fits
            return
        for _, same_input in itertools.groupby(fits, lambda fit: (fit.run, fit.view.regions)):
            yield from itertools.batched(same_input, _MAX_BATCHED_FITS, strict=False)

    def _iterates_on_shared_kernel(self, fit: Fit) -> bool:
        embeds = self.spec.load_class().embed_features is not ConnectivityModel.embed_features
        if embeds or self.cv.settings.confounds.harmonise:
            return False
        examples = self._index_examples(None, self._select_data(fit))
        return examples.data.features.needs_iteration(examples.cohort_example_count)

    def _select_data(self, fit: Fit) -> ConnectivityDataset:
        averages_runs = self.spec.load_class().averages_runs
        return self.data.select_input(fit.run, fit.view.regions, averages_runs)

    def _index_examples(
        self, permuted_labels: pd.DataFrame | None, data: ConnectivityDataset
    ) -> _Examples:
        subjects, permutations = data.examples["subject"], None
        if permuted_labels is not None:
            rows = permuted_labels.index.get_indexer(subjects)
            permutations = Permutations(permuted_labels.to_numpy()[rows], self.cv.outcome)
        codes = self.cv.subjects.index.get_indexer(subjects)
        return _Examples(data, codes, self.cv.removed_covariates.reindex(subjects), permutations)

    def _prepare_fit(
        self,
        fit: Fit,
        examples: _Examples,
        is_training: np.ndarray,
        is_test: np.ndarray,
        keeps_model: bool,
    ) -> _PreparedFit:
        cv, outcome, data = self.cv, self.cv.outcome, examples.data
        training_rows = examples.select_rows(is_training)
        training_codes = examples.subject_codes[training_rows]
        require_classes(self._labels[training_codes], outcome, fit)
        settings = resolve_model_settings(self.spec, cv.settings, fit.settings)
        model = create_model(self.spec, data.features.region_count, settings, outcome, 0)

        model.fit_embedding(data.features, training_rows)
        features, covariates = model.embed_features(data.features), examples.covariates
        harmonisation = None
        if cv.settings.confounds.harmonise:
            sites = decode_sites(covariates)
            harmonisation = fit_harmonisation(features.x[training_rows], sites[training_rows])
            features = ConnectivityFeatures(
                harmonisation.apply(features.x, sites), features.region_pairs, features.region_count
            )

        means: dict[str, float] = {}
        design = np.ones((len(covariates), 1))
        if len(covariates.columns):
            means = compute_covariate_means(covariates.iloc[training_rows])
            design = np.hstack([design, center_covariates(covariates, means)])
        orthonormaliser = _compute_orthonormaliser(design[training_rows])
        sample = TrainingSample(
            features,
            training_rows,
            self._labels[training_codes],
            self._groups[training_codes],
            lambda rows: design[rows] @ orthonormaliser,
            derive_seed("calibration", fit.seed),
            shares_features=features is data.features,
            is_stored=keeps_model,
            is_iterative=features.needs_iteration(examples.cohort_example_count),
        )
        return _PreparedFit(
            fit, examples, model, sample, is_test, means, orthonormaliser, harmonisation
        )

    def _solve_fit(self, prepared: _PreparedFit) -> ClosedFormResult:
        fit, examples, model, sample = (
            prepared.fit,
            prepared.examples,
            prepared.model,
            prepared.sample,
        )
        cv, outcome, means = self.cv, self.cv.outcome, prepared.covariate_means
        training_codes = examples.subject_codes[sample.rows]
        codes, scores = pool_scores(training_codes, model.fit(sample), outcome)
        all_scores = np.full((len(self._labels), outcome.width), np.nan, np.float32)
        all_scores[codes], training_count = scores, len(codes)
        calibration = Calibration()
        if outcome.classes:
            labels = self._labels[codes]
            calibration = fit_class_calibration(
                scores, labels, labels, outcome, cv.settings.training
            )

        permuted_scores = None
        if prepared.is_test.any():
            test_rows = examples.select_rows(prepared.is_test)
            test_codes, scores = examples.subject_codes[test_rows], scores[:0]
            if len(test_rows):
                scores, permuted_scores = model.score_test_examples(
                    sample, test_rows, examples.permutations
                )
            codes, scores = pool_scores(test_codes, scores, outcome)
            all_scores[codes] = scores
            if permuted_scores is not None:
                pooled = average_by_code(test_codes, permuted_scores.reshape(len(test_rows), -1))[1]
                permuted_scores = pooled.reshape(len(codes), -1, outcome.width)

        trained = None
        if sample.is_stored:
            coefficients = (prepared.orthonormaliser @ sample.projection).astype(np.float32)
            slopes = center_category_weights(coefficients[1:], means) if means else None
            centre = coefficients[0] + sample.live_offset
            adjustment = Adjustment(centre, means, slopes, prepared.harmonisation)
            trained = FittedModel(
                fit, self.spec, outcome, model, model.region_count, calibration, adjustment
            )
        columns = fit.get_key_columns()
        columns |= {"subject": self._subject_ids[codes], "label": self._labels[codes]}
        columns |= calibration.compute_columns(scores, outcome) | {"trained_on": training_count}
        return ClosedFormResult(trained, columns, all_scores, codes, permuted_scores)


def _compute_orthonormaliser(design: np.ndarray) -> np.ndarray:
    """Compute the matrix `m` for which `design @ m` is an orthonormal basis of the column space."""
    scale = np.abs(design).max(0).clip(1e-12)
    _, singular_values, right_vectors = np.linalg.svd(design / scale, full_matrices=False)
    is_nonzero = singular_values > 1e-8 * singular_values[0]
    return right_vectors[is_nonzero].T / singular_values[is_nonzero] / scale[:, None]
