"""Control explainers, which ignore the model. An explainer is useful only if it beats them."""

import torch
from torch import Tensor
from torch.nn import functional

from boldlens.explain.subjects import ExplainedSubjects


def score_randomly(subjects: ExplainedSubjects) -> Tensor:
    """Score each region by a uniform random number."""
    return torch.rand(subjects.region_count)


def score_by_welch_t(subjects: ExplainedSubjects) -> Tensor:
    """Score each region by the mean over its edges of Welch's t between the classes, squared."""
    region_count = subjects.region_count
    # The sums of the edges to the powers 0, 1 and 2, as powers x classes x regions x regions.
    moments = torch.zeros(3, 2, region_count, region_count, dtype=torch.float64)
    for batch in subjects.iter_batches():
        edges = batch.x
        if not subjects.holds_matrices:
            series = functional.normalize(batch.x, dim=1)
            edges = series.mT @ series
        edges = edges.cpu().double()
        for label in (0, 1):
            class_edges = edges[batch.label.cpu() == label]
            moments[:, label] += torch.stack([class_edges.pow(power).sum(0) for power in range(3)])
    counts, sums, sums_of_squares = moments
    means = sums / counts
    squared_standard_error = ((sums_of_squares / counts - means**2) / (counts - 1)).sum(0)
    squared_t = (means[1] - means[0]) ** 2 / squared_standard_error.clamp(min=1e-12)
    return squared_t.fill_diagonal_(0).sum(0) / (region_count - 1)
