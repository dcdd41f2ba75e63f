"""Fixed-shape batches, gathered by index from the array that holds all frames."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from boldlens.models.base import Batch, NeuralNetwork, compute_decision_scores
from boldlens.training.device import Device


class Batches:
    """An iterable of batches whose indices are planned on the host and uploaded once per pass.

    `gather_next_batch` reads nothing from the host, so a CUDA graph can capture it. If `rows` does
    not fit on the device, `upload_batch` must precede each call. Batches share one buffer, so each
    is valid only until the next is gathered.

    Parameters
    ----------
    rows : Tensor of shape (frames, regions)
        All runs, concatenated.
    examples : DataFrame
        One row per example, with the columns start, frames and label. Random crops also need
        first and last, the range of valid starts.
    batch_size : int
        The last batch is padded to this size with examples of weight zero.
    weights : ndarray of shape (examples,), optional
        Each example's weight in the loss.
    """

    def __init__(
        self,
        rows: Tensor,
        examples: pd.DataFrame,
        batch_size: int,
        device: Device,
        weights: np.ndarray | None = None,
    ) -> None:
        self.examples = examples
        self.batch_size = min(batch_size, len(examples))
        self.step_count = math.ceil(len(examples) / self.batch_size)
        self._rows = rows
        self._spans = np.array(
            [examples["start"], examples["frames"], range(len(examples))], np.int64
        )
        max_frames = int(examples["frames"].max())
        self._is_ragged = bool((examples["frames"] < max_frames).any())
        self._flips_signs = False

        weights = np.ones(len(examples)) if weights is None else weights
        self._weights = torch.tensor(weights, dtype=torch.float32, device=device.torch)
        self._labels = torch.tensor(examples["label"].tolist(), device=device.torch)
        self._frame_offsets = torch.arange(max_frames, device=device.torch)
        # Steps x (start, frame count, example index, sign) x batch size.
        self._plan = torch.zeros(
            self.step_count, 4, self.batch_size, dtype=torch.int64, device=device.torch
        )
        self._cursor = torch.zeros(1, dtype=torch.int64, device=device.torch)
        # The buffer is reused, since on a CPU allocating costs more than copying.
        self._buffer = rows.new_empty(self.batch_size * max_frames, rows.shape[1])
        self._is_streamed = device.should_stream_batches(rows)
        self._x = self._buffer
        if self._is_streamed or rows.dtype != device.dtype:
            self._x = torch.empty_like(self._buffer, dtype=device.dtype, device=device.torch)
        self.plan_pass()

    def plan_pass(
        self,
        rng: np.random.Generator | None = None,
        random_crops: bool = False,
        sign_flips: bool = False,
    ) -> None:
        """Plan the next pass: in order, or shuffled and augmented by `rng`.

        The first examples of the pass are repeated to pad its last batch.
        """
        example_count = len(self.examples)
        order = np.arange(example_count)
        spans = self._spans.copy()
        signs = np.ones(example_count, np.int64)
        if rng is not None:
            order = rng.permutation(example_count)
            if random_crops:
                spans[0] = rng.integers(self.examples["first"], self.examples["last"] + 1)
            if sign_flips:
                signs = rng.choice([-1, 1], example_count)
        padded_order = np.resize(order, self.step_count * self.batch_size)
        plan = np.vstack([spans, signs])[:, padded_order]
        plan[3, example_count:] = 0  # a sign of 0 marks padding
        self._flips_signs = sign_flips
        plan_by_step = plan.reshape(4, self.step_count, -1).swapaxes(0, 1)
        self._host_plan = torch.from_numpy(plan_by_step.copy())
        self._plan.copy_(self._host_plan, non_blocking=True)
        self.reset_cursor()

    def reset_cursor(self) -> None:
        """Move the cursor to the first batch of the pass."""
        self._cursor.zero_()

    def upload_batch(self, step: int) -> None:
        """Copy the batch of `step` to the device, unless all rows are on the device."""
        if self._is_streamed:
            starts, frame_counts = self._host_plan[step, :2].unbind()
            self._gather_frames(starts, frame_counts, torch.arange(len(self._frame_offsets)))

    def gather_next_batch(self) -> Batch:
        """Return the batch at the cursor, and advance the cursor."""
        step_plan = self._plan.index_select(0, self._cursor)[0]
        starts, frame_counts, example_indices, signs = step_plan.unbind()
        self._cursor += 1
        if not self._is_streamed:
            self._gather_frames(starts, frame_counts, self._frame_offsets)
        x = self._x.unflatten(0, (self.batch_size, -1))
        mask = self._frame_offsets < frame_counts[:, None] if self._is_ragged else None
        if mask is not None:
            x = x * mask[..., None].to(x.dtype)
        if self._flips_signs:  # padding examples keep their sign
            x = x * signs.to(x.dtype).masked_fill(signs == 0, 1)[:, None, None]
        is_real = signs.abs().float()
        labels = self._labels.index_select(0, example_indices)
        weights = self._weights.index_select(0, example_indices)
        return Batch(x, mask, labels, is_real, is_real * weights)

    def __iter__(self) -> Iterator[Batch]:
        self.reset_cursor()
        for step in range(self.step_count):
            self.upload_batch(step)
            yield self.gather_next_batch()

    def iter_unpadded(self) -> Iterator[Batch]:
        """Yield the batches in order, without the padding examples of the last one."""
        for step, batch in enumerate(self):
            remaining_count = len(self.examples) - step * self.batch_size
            tensors: list = [
                None if tensor is None else tensor[:remaining_count]
                for tensor in vars(batch).values()
            ]
            yield Batch(*tensors)

    def _gather_frames(self, starts: Tensor, frame_counts: Tensor, offsets: Tensor) -> None:
        # A short run repeats its last frame, since the following rows belong to another subject.
        indices = starts[:, None] + torch.minimum(offsets, frame_counts[:, None] - 1)
        torch.index_select(self._rows, 0, indices.flatten(), out=self._buffer)
        if self._x is not self._buffer:
            self._x.copy_(self._buffer)


def choose_scoring_batch_size(examples: pd.DataFrame, device: Device) -> int:
    """Choose a large batch size with little padding. In scoring, it does not affect results."""
    max_batch_size = max(1, device.scoring_batch_frames // int(examples["frames"].max()))
    batch_count = math.ceil(len(examples) / max_batch_size)
    return math.ceil(len(examples) / batch_count)


@torch.no_grad()
def compute_network_scores(
    model: NeuralNetwork, rows: Tensor, examples: pd.DataFrame, device: Device
) -> np.ndarray:
    """Compute the scores of `examples` (see `Batches`), as examples x scores."""
    if examples.empty:
        return compute_decision_scores(torch.empty(0, model.output_count)).numpy()
    with device.enable_determinism(strict=False), device.autocast():
        batches = Batches(rows, examples, choose_scoring_batch_size(examples, device), device)
        batch_scores = [compute_decision_scores(model(batch.x, batch.mask)) for batch in batches]
    return torch.cat(batch_scores)[: len(examples)].double().cpu().numpy()
