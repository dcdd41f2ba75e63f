"""The fitter of neural networks. On a GPU it trains several fits concurrently."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
from torch import Tensor

from boldlens.errors import UserError
from boldlens.models import ModelSpec
from boldlens.models.base import NeuralNetwork
from boldlens.training.batches import Batches, choose_scoring_batch_size, compute_network_scores
from boldlens.training.calibration import (
    Calibration,
    estimate_confound_weights,
    fit_class_calibration,
    fit_continuous_calibration,
    pool_scores_by_subject,
    subtract_confound_effects,
)
from boldlens.training.checkpoints import Checkpoints
from boldlens.training.dataset import Dataset
from boldlens.training.device import Device, ExecutionStream
from boldlens.training.fits import Fit
from boldlens.training.fitted_model import (
    FitResult,
    FittedModel,
    build_prediction_table,
    create_model,
    get_fixed_settings,
    resolve_model_settings,
)
from boldlens.training.progress import Progress
from boldlens.training.scheduler import CooperativeTask, run_interleaved
from boldlens.training.splits import CrossValidation, Split, require_classes
from boldlens.training.storage import pack_models, unpack_models
from boldlens.training.trainer import Trainer
from boldlens.training.trials import Trial
from boldlens.training.views import View


@dataclass(frozen=True)
class _UploadedDataset:
    """The rows that the device reads, and a dataset whose tables index them."""

    rows: Tensor
    data: Dataset


@dataclass(frozen=True)
class _RunningFit:
    stream: ExecutionStream
    fit: Fit
    trainer: Trainer


class Engine:
    """The `Fitter` of one neural network on one atlas.

    After a GPU failure, incomplete fits restart from their checkpoints in a slower mode.
    """

    def __init__(
        self,
        spec: ModelSpec,
        data: Dataset,
        cv: CrossValidation,
        device: Device,
        checkpoints: Checkpoints | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.spec = spec
        self.data = data
        self.cv = cv
        self.device = device
        self.checkpoints = checkpoints or Checkpoints()
        self.progress = progress
        # Fits on the same data share one copy on the device, which is freed with the last of them.
        self._uploads: WeakValueDictionary[object, _UploadedDataset] = WeakValueDictionary()
        # Strong references, so that the next fit can reuse the latest fit's uploads.
        self._latest_uploads: list[_UploadedDataset] = []

    def run(
        self, fits: Sequence[Fit], keep_model: Callable[[Fit], bool] = lambda _: True
    ) -> list[FitResult]:
        """Train `fits` and predict their test subjects. Retain a model if `keep_model(fit)`."""
        results: dict[int, FitResult] = {}

        def run_fit(index: int, stream: ExecutionStream) -> CooperativeTask[None]:
            fit = fits[index]
            results[index] = yield from self._load_or_run_fit(fit, stream, keep_model(fit))

        def iter_pending_tasks() -> Iterator[tuple[ExecutionStream, CooperativeTask[None]]]:
            for index in range(len(fits)):
                if index not in results:
                    stream = self._create_stream()
                    yield stream, run_fit(index, stream)

        self._run_on_device(lambda: run_interleaved(iter_pending_tasks(), self.device))
        return [results[index] for index in range(len(fits))]

    def run_trial(
        self, fits: list[Fit], splits: list[Split], trial: Trial, single_fold_epochs: int = 0
    ) -> Iterator[float]:
        """Train one fit per inner fold, and yield their mean validation loss after each epoch.

        During the first `single_fold_epochs` epochs only the first fold is trained, since most
        trials are pruned after them. An unpruned `trial` also receives its epoch count and
        calibration.
        """
        running_fits: list[_RunningFit] = []

        def train_folds(until_epoch: int) -> None:
            """Fits that start late, or restart after a failure, catch up to `until_epoch`."""
            # `running_fits` stays empty if this call fails, so that the retry recreates all fits.
            started = running_fits.copy()
            running_fits.clear()
            new = slice(len(started), len(fits) if until_epoch > single_fold_epochs else 1)
            started += self._start_fits(fits[new], splits[new])
            run_interleaved(
                (running.stream, self._train_epochs(running.fit, running.trainer, until_epoch))
                for running in started
            )
            running_fits.extend(started)

        def list_trainers() -> list[Trainer]:
            return [running.trainer for running in running_fits]

        def calibrate_on_folds() -> Calibration:
            fold_scores = []
            for running, split in zip(running_fits, splits, strict=True):
                with running.stream.make_current():
                    model = running.trainer.restore_best_model()
                    fold_scores.append(self._score_subjects(running.fit, model, split.validation))
            return self._fit_calibration(fits[0], pd.concat(fold_scores))

        for epoch in itertools.count(1):
            self._run_on_device(partial(train_folds, epoch))
            losses = [trainer.get_loss_after(epoch) for trainer in list_trainers()]
            trial.curve.append(float(np.mean(losses)))
            yield trial.curve[-1]
            if epoch > single_fold_epochs and all(
                trainer.is_done and len(trainer.losses) <= epoch for trainer in list_trainers()
            ):
                break
        trial.epochs = math.ceil(np.median([trainer.best_epoch for trainer in list_trainers()]))
        if math.isfinite(trial.curve[-1]):
            trial.calibration = asdict(self._run_on_device(calibrate_on_folds))

    def count_epochs(self, fit: Fit, split: Split) -> int:
        """Return the maximum number of epochs of `fit`."""
        settings, _ = self._resolve_settings_and_examples(fit, self.data.select_run(fit.run), split)
        return settings.epochs

    def create_trainer(self, fit: Fit, split: Split, stream: ExecutionStream) -> Trainer:
        """Create the network and batches of `fit`, and restore its checkpoint if there is one."""
        outcome = self.cv.outcome
        training_upload, scoring_upload = self._upload_datasets(fit)
        settings, examples = self._resolve_settings_and_examples(fit, training_upload.data, split)
        model = create_model(
            self.spec,
            training_upload.data.region_count,
            settings,
            outcome,
            fit.derive_seed("weights"),
        )
        example_weights = outcome.compute_example_weights(examples["label"])
        class_weights = dict(zip(examples["label"], example_weights, strict=True))
        training_labels = self._get_training_labels(fit)

        def create_batches(rows: Tensor, table: pd.DataFrame, batch_size: int) -> Batches:
            if outcome.classes:
                weights = table["label"].map(class_weights).to_numpy()
                return Batches(rows, table, batch_size, self.device, weights)
            z_scores = (table["label"] - training_labels.mean()) / training_labels.std(ddof=0)
            return Batches(rows, table.assign(label=z_scores), batch_size, self.device)

        validation_batches = None
        if len(split.validation):
            validation_examples = self._list_scoring_examples(scoring_upload, split.validation)
            require_classes(validation_examples["label"], outcome, fit)
            batch_size = choose_scoring_batch_size(validation_examples, self.device)
            validation_batches = create_batches(
                scoring_upload.rows, validation_examples, batch_size
            )
        trainer = Trainer(
            model.to(self.device.torch),
            create_batches(training_upload.rows, examples, settings.batch_size),
            validation_batches,
            min(fit.refit.epochs, settings.epochs) if fit.refit else settings.epochs,
            fit.derive_seed("epochs"),
            self.device,
            stream,
        )
        self.checkpoints.restore_trainer(fit, trainer)
        return trainer

    def _resolve_settings_and_examples(
        self, fit: Fit, data: Dataset, split: Split
    ) -> tuple[Any, pd.DataFrame]:
        """Return the settings and the training examples. With few examples, `epochs` is raised."""
        settings = resolve_model_settings(self.spec, self.cv.settings, fit.settings)
        windowed = self.spec.input_kind == "windows" or settings.random_crops
        examples = data.list_examples(split.training, windowed)
        require_classes(examples["label"], self.cv.outcome, fit)
        if "epochs" not in get_fixed_settings(self.spec, self.cv.settings, fit.settings):
            settings = settings.with_enough_epochs(len(examples))
        return settings, examples

    def _run_on_device[T](self, function: Callable[[], T]) -> T:
        """Call `function` with deterministic kernels and the device's fallbacks."""

        def call_function() -> T:
            try:
                return function()
            except RuntimeError:
                self._latest_uploads = []  # the retry may need their memory
                raise

        with self.device.enable_determinism(strict=not self.spec.custom):
            return self.device.run_with_fallbacks(call_function)

    def _start_fits(self, fits: list[Fit], splits: list[Split]) -> list[_RunningFit]:
        """Create the trainers, then capture and verify their CUDA graphs concurrently."""
        started: list[_RunningFit] = []
        captures = []
        for fit, split in zip(fits, splits, strict=True):
            # If memory is short, a fit runs eagerly, and so shares the temporary memory of a step.
            has_capacity = self.device.has_capacity(len(started))
            stream = self._create_stream() if has_capacity else ExecutionStream()
            with stream.make_current():
                trainer = self.create_trainer(fit, split, stream)
                capture = trainer.capture_cuda_graphs()
                next(capture, None)  # allocates the memory of the graphs
            started.append(_RunningFit(stream, fit, trainer))
            captures.append((stream, capture))
        run_interleaved(captures)
        return started

    def _create_stream(self) -> ExecutionStream:
        # A custom module may use operations that a CUDA graph cannot capture.
        return ExecutionStream() if self.spec.custom else self.device.create_stream()

    def _train_epochs(
        self, fit: Fit, trainer: Trainer, until_epoch: float = np.inf
    ) -> CooperativeTask[None]:
        while not trainer.is_done and len(trainer.losses) < until_epoch:
            yield from trainer.run_epoch()
            self.checkpoints.save_trainer_if_due(fit, trainer)
            if self.progress:
                self.progress.record_epoch(id(fit), len(trainer.losses) / trainer.max_epochs)

    def _load_or_run_fit(
        self, fit: Fit, stream: ExecutionStream, keep_model: bool
    ) -> CooperativeTask[FitResult]:
        """Run `fit`, unless an interrupted execution of this job has saved its result."""
        if saved := self.checkpoints.load_entry(fit.as_json()):
            arrays, (metadata, columns) = saved
            custom_models = {self.spec.name: self.spec.custom} if self.spec.custom else None
            models = unpack_models(arrays, metadata, custom_models)
            result = FitResult(models[0] if models else None, pd.DataFrame(columns))
        else:
            fitted_model, predictions = yield from self._train_and_predict(fit, stream)
            result = FitResult(fitted_model if keep_model else None, predictions)
            arrays, metadata = pack_models([fitted_model] if keep_model else [])
            columns = predictions.to_dict("list")
            self.checkpoints.save_entry(fit.as_json(), [metadata, columns], arrays)
            self.checkpoints.delete_trainer_state(fit)
        if self.progress:
            self.progress.record_completion(id(fit))
        return result

    def _train_and_predict(
        self, fit: Fit, stream: ExecutionStream
    ) -> CooperativeTask[tuple[FittedModel, pd.DataFrame]]:
        cv = self.cv
        split = cv.split_subjects(fit)
        uploads = self._upload_datasets(fit)  # referenced until the test subjects are scored
        trainer = self.create_trainer(fit, split, stream)
        yield from trainer.capture_cuda_graphs()
        yield from self._train_epochs(fit, trainer)
        model = trainer.restore_best_model()
        if fit.refit:
            calibration = Calibration(**fit.refit.calibration)
        else:
            validation_scores = self._score_subjects(fit, model, split.validation)
            calibration = self._fit_calibration(fit, validation_scores)
        test_scores = self._score_subjects(fit, model, split.test)
        predictions = calibration.predict_from_scores(
            test_scores, cv.removed_covariates, cv.outcome
        )
        fitted_model = FittedModel(
            fit,
            self.spec,
            cv.outcome,
            model.cpu(),
            uploads[0].data.region_count,
            calibration,
            losses=trainer.losses,
            hardware=self.device.describe_hardware(stream),
        )
        return fitted_model, build_prediction_table(fit, predictions, cv.subjects["label"])

    def _score_subjects(
        self, fit: Fit, model: NeuralNetwork, subjects: pd.DataFrame
    ) -> pd.DataFrame:
        """Return one row of scores per subject that has the run `fit.run`."""
        _, upload = self._upload_datasets(fit)
        examples = self._list_scoring_examples(upload, subjects)
        scores = compute_network_scores(model, upload.rows, examples, self.device)
        if not np.isfinite(scores).all():
            raise UserError(
                f"The training of {fit.model} on {fit.atlas} diverged. Lower its `learning_rate`."
            )
        return pool_scores_by_subject(examples["subject"], scores, self.cv.outcome)

    def _fit_calibration(self, fit: Fit, held_out_scores: pd.DataFrame) -> Calibration:
        """Calibrate on the scores of validation subjects. The published protocol does not scale."""
        outcome, covariates = self.cv.outcome, self.cv.removed_covariates
        settings = self.cv.settings.training
        training_labels = self._get_training_labels(fit)
        held_out_labels = self.cv.subjects["label"][held_out_scores.index]
        all_labels = training_labels.combine_first(held_out_labels)
        all_labels = all_labels[all_labels.index.isin(covariates.index)]
        weights = estimate_confound_weights(held_out_scores, all_labels, covariates, outcome)
        residuals = subtract_confound_effects(held_out_scores, covariates, weights).to_numpy()

        is_published = fit.protocol == "published"
        if not outcome.classes:
            fit_slope = settings.calibrate and not is_published
            calibration = fit_continuous_calibration(
                residuals, held_out_labels.to_numpy(), training_labels.to_numpy(), fit_slope
            )
        elif is_published:
            calibration = Calibration()
        else:
            calibration = fit_class_calibration(
                residuals, held_out_labels.to_numpy(), training_labels.to_numpy(), outcome, settings
            )
        return replace(calibration, removal=weights)

    def _get_training_labels(self, fit: Fit) -> pd.Series:
        return self.cv.get_training_subjects(fit).set_index("subject")["label"]

    def _list_scoring_examples(
        self, upload: _UploadedDataset, subjects: pd.DataFrame
    ) -> pd.DataFrame:
        return upload.data.list_examples(subjects, windowed=self.spec.input_kind == "windows")

    def _upload_datasets(self, fit: Fit) -> tuple[_UploadedDataset, _UploadedDataset]:
        """Return the training data and the scoring data of `fit`, uploading them if necessary."""
        views = fit.view, fit.scoring_view
        # The identity view draws no random numbers, so all seeds share its upload.
        keys = [(fit.run, view, None if view == View() else fit.seed) for view in views]
        self._latest_uploads = [self._uploads[key] for key in keys if key in self._uploads]
        for key, view in zip(keys, views, strict=True):
            if key not in self._uploads:
                data = self.data.select_run(fit.run).apply_view(view, fit.seed)
                upload = _UploadedDataset(*self.device.upload_dataset(data))
                self._latest_uploads.append(upload)
                self._uploads[key] = upload
        training_key, scoring_key = keys
        return self._uploads[training_key], self._uploads[scoring_key]
