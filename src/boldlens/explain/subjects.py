"""The input of an explainer: a fitted network, and the examples of a set of subjects."""

import copy
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from boldlens.explain.explainers import load_explainer
from boldlens.models.base import Batch, compute_decision_scores
from boldlens.training.batches import Batches, choose_scoring_batch_size
from boldlens.training.dataset import Dataset
from boldlens.training.device import Device
from boldlens.training.fitted_model import FittedModel


class ExplainedSubjects:
    """A network in evaluation mode, and the examples to explain it on.

    An input `x` is examples x frames x regions, or examples x regions x regions if
    `holds_matrices`. Each example is read only a few times, so the data stays on the host.

    Parameters
    ----------
    subjects : DataFrame
        The rows of the folds table whose examples are taken from `data`.
    sample_size : int
        The maximum number of subjects in `sample`.
    """

    def __init__(
        self,
        fitted: FittedModel,
        data: Dataset,
        subjects: pd.DataFrame,
        device: Device,
        sample_size: int = 100,
    ) -> None:
        self.model = fitted.model.to(device.torch).eval().requires_grad_(False)
        self.device = device
        self.holds_matrices = data.has_matrices
        self.region_count = data.region_count
        self.outcome = fitted.outcome
        self.seed = fitted.fit.derive_seed("explanation")
        is_windowed = fitted.spec.input_kind == "windows"
        self.examples = data.select_run(fitted.fit.run).list_examples(subjects, is_windowed)
        self._release_pages = data.release_pages
        self._rows = torch.from_numpy(data.rows)
        self._sample_size = sample_size

    def iter_batches(self) -> Iterator[Batch]:
        """Yield all examples in order."""
        batch_size = choose_scoring_batch_size(self.examples, self.device)
        batches = Batches(self._rows, self.examples, batch_size, self.device)
        for batch in batches.iter_unpadded():
            self._release_pages()
            yield batch

    @cached_property
    def sample(self) -> Batch:
        """One example per subject, of a seeded sample of subjects, for the slow explainers."""
        shuffled = self.examples.sample(frac=1, random_state=self.seed).drop_duplicates("subject")
        sampled = shuffled.head(self._sample_size)
        return next(iter(Batches(self._rows, sampled, len(sampled), self.device)))

    @cached_property
    def baseline(self) -> Tensor:
        """The mean example, which replaces a masked region. It is zero for z-scored series."""
        if not self.holds_matrices:
            return torch.zeros_like(self.sample.x[0])
        sums = [batch.x.sum(0) for batch in self.iter_batches()]
        return torch.stack(sums).sum(0) / len(self.examples)

    @cached_property
    def has_signal(self) -> Tensor:
        """Per region: whether it is nonzero in any example."""
        maxima = [batch.x.abs().amax((0, 1)) for batch in self.iter_batches()]
        return torch.stack(maxima).amax(0) > 0

    def score_inputs(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Compute a decision score per example, in chunks. A `mask` of one row is broadcast."""
        chunk_size = max(1, 4 * self.device.scoring_batch_frames // x.shape[1])
        masks = [None] * len(x) if mask is None else mask.expand(len(x), -1).split(chunk_size)
        chunks = zip(x.split(chunk_size), masks, strict=False)
        return torch.cat(
            [
                compute_decision_scores(self.model(inputs, padding))[:, 0]
                for inputs, padding in chunks
            ]
        )

    def mask_regions(self, x: Tensor, region_mask: Tensor, replacement: Tensor) -> Tensor:
        """Use `replacement` for the regions where `region_mask` (examples x regions) is 0."""
        mask = region_mask[:, None]
        if self.holds_matrices:
            mask = mask * region_mask[..., None]
        return torch.where(mask > 0, x, replacement)

    def average_region_magnitudes(self, values: Tensor) -> Tensor:
        """Average the absolute `values`, shaped as `x`, by region. An edge counts for both."""
        return (values + values.mT if self.holds_matrices else values).abs().mean((0, 1))


def sample_explained_subjects(
    fitted: FittedModel, data: Dataset, subjects: pd.DataFrame, device: Device, max_count: int = 64
) -> ExplainedSubjects:
    """Draw a seeded sample of at most `max_count` examples of `subjects`."""
    sampled = ExplainedSubjects(fitted, data, subjects, device)
    sampled.examples = sampled.examples.sample(frac=1, random_state=sampled.seed).head(max_count)
    return sampled


def compute_explainer_scores(
    explainer_name: str,
    fitted: FittedModel,
    data: Dataset,
    subjects: pd.DataFrame,
    device: Device,
    sample_size: int,
) -> np.ndarray:
    """Run an explainer on `subjects`, and return a score per region. A dead region scores 0.

    It runs in float32, since one region's effect can be below the rounding error of bfloat16.
    """
    float32_device = copy.copy(device)
    float32_device.dtype = torch.float32
    explained = ExplainedSubjects(fitted, data, subjects, float32_device, sample_size)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(explained.seed)  # Captum draws from the global generator
        values = load_explainer(explainer_name)(explained).detach()
    return (values.cpu() * explained.has_signal.cpu()).double().numpy()
