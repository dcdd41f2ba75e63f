"""Conformal limits and the test of shift, on simulated scores."""

import numpy as np
import pandas as pd
import pytest

from boldlens.cohort.outcome import create_outcome
from boldlens.stats.score_reference import ScoreReference

OUTCOMES = [create_outcome("y", tuple(classes)) for classes in ("", "ab", "abc")]


def draw_scores(outcome, count, rng):
    labels = rng.standard_normal(count)
    if outcome.classes:
        labels = rng.permutation(np.arange(count) % outcome.output_count)
    scores = 0.8 * outcome.encode_targets(labels) + rng.standard_normal((count, outcome.width))
    return labels, outcome.apply_inverse_link(scores)


def build_reference(outcome, count, rng):
    labels, values = draw_scores(outcome, count, rng)
    table = pd.DataFrame(values, columns=outcome.columns).assign(label=labels, subject=range(count))
    return ScoreReference.from_predictions(table, outcome)


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("count", [24, 300])
def test_limits_cover_and_only_a_shift_is_reported(outcome, count):
    rng, rows = np.random.default_rng(0), []
    for _ in range(100):
        reference = build_reference(outcome, count, rng)
        labels, values = draw_scores(outcome, 200, rng)
        if outcome.classes:
            is_covered = reference.compute_sets(values, 0.9)[np.arange(200), labels]
        else:
            low, high = reference.compute_intervals(values, 0.9).T
            is_covered = (low <= labels) & (labels <= high)
        scores = outcome.apply_link(values)
        extreme = scores[labels == 1] if outcome.classes else scores[labels > 1]
        offset = 5 * np.eye(outcome.width)[0]
        shifts = [np.greater(*reference.measure_shift(s)) for s in (extreme, scores + offset)]
        rows.append((is_covered.mean(), *shifts))
    coverage, false_shifts, power = np.mean(rows, 0)
    assert 0.885 < coverage < (0.92 if count > 100 else 1.01)
    assert false_shifts <= 0.04
    assert power > 0.9


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_scaled_scores_are_no_shift(outcome):
    rng = np.random.default_rng(0)
    reference = build_reference(outcome, 300, rng)
    labels, values = draw_scores(outcome, 200, rng)
    scores = outcome.apply_link(values)[labels > 0]
    scaled = reference.mean + 10 * (scores - reference.mean)
    assert np.less(*reference.measure_shift(scaled))
    assert np.greater(*reference.measure_shift(scaled + 100 * np.eye(outcome.width)[0]))
