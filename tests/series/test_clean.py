import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn import signal
from sklearn.covariance import ledoit_wolf

from boldlens.series import connectivity
from boldlens.series.clean import clean_signals, resample_series, zscore
from boldlens.series.store import CleanedRun, Timing, build_window_index
from tests.builders import draw_noise, make_settings

CLEANING = make_settings(cleaning={"band": [0.008, 0.09], "harmonics": 3}).cleaning
TIME = np.arange(1200)[:, None] * 0.72


def make_run(*segments):
    return CleanedRun(list(segments), np.arange(segments[0].shape[1]) + 1.0)


def make_sine(frequency_hz, time=TIME):
    return np.sin(2 * np.pi * frequency_hz * time + 1)


def compute_pearson_r(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_band_pass_preserves_phase_and_removes_other_frequencies():
    mixed = 10_000 + 0.05 * TIME + 3 * make_sine(2 / 864) + make_sine(0.03) + 2 * make_sine(0.4)
    assert (
        compute_pearson_r(
            clean_signals(mixed, 0.72, CLEANING)[0][100:-100], make_sine(0.03)[100:-100]
        )
        > 0.995
    )


def test_cleaning_equals_nilearn_without_harmonics():
    values, confounds = draw_noise(400, 5).cumsum(0), draw_noise(400, 3, seed=1)
    actual, _ = clean_signals(values, 2, CLEANING.model_copy(update={"harmonics": 0}), confounds)
    band = {"high_pass": 0.008, "low_pass": 0.09, "t_r": 2, "butterworth__order": 2}
    with pytest.deprecated_call():  # nilearn 0.13 announces a change of the confounds' scale
        expected = signal.clean(values, confounds=confounds, standardize="zscore_sample", **band)
    assert np.allclose(actual, expected * np.sqrt(400 / 399), atol=0.01)


@given(st.integers(0, 999), st.sampled_from([0.72, 2, 3, 6]))
def test_residuals_are_z_scored_and_orthogonal_to_the_filtered_confounds(seed, tr):
    confounds = draw_noise(200, 3, seed=seed)
    cleaned, _ = clean_signals(
        draw_noise(200, 4, seed=seed + 1) + confounds[:, :1], tr, CLEANING, confounds
    )
    assert np.allclose([cleaned.mean(0), cleaned.std(0) - 1], 0, atol=1e-9)
    assert np.allclose(cleaned.T @ clean_signals(confounds, tr, CLEANING)[0], 0, atol=1e-8)


def test_cleaning_is_scale_invariant_and_zeroes_pure_drift():
    values = np.column_stack([draw_noise(200), np.full(200, 7.0), np.arange(200)])
    cleaned, _ = clean_signals(values, 2, CLEANING)
    assert np.allclose(cleaned, clean_signals(1e-4 * values, 2, CLEANING)[0])
    assert not cleaned[:, 1:].any()


def test_censored_frames_keep_their_times():
    frames = np.delete(np.arange(1200), [*range(300, 305), 700])
    cleaned, _ = clean_signals(
        (make_sine(0.03) + 0.01 * TIME)[frames], 0.72, CLEANING, frames=frames
    )
    assert compute_pearson_r(cleaned[100:-100], make_sine(0.03)[frames][100:-100]) > 0.99


@pytest.mark.parametrize("tr", [1.5, 3.0])
def test_resampling_preserves_low_frequencies_without_aliasing(tr):
    time = np.arange(200)[:, None] * tr
    fast = make_sine(0.31, time) if tr < 2 else 0
    resampled = resample_series(make_sine(0.03, time) + fast, tr, 2.0, None)
    assert len(resampled) == 199 * tr // 2 + 1
    expected = make_sine(0.03, 2.0 * np.arange(len(resampled))[:, None])
    assert np.abs(resampled - expected)[10:-10].max() < 0.01


@given(st.lists(st.integers(1, 300), min_size=1, max_size=6), st.integers(1, 80))
def test_windows_tile_each_segment_without_crossing_boundaries(lengths, step):
    starts = np.cumsum(lengths) - lengths
    index = build_window_index(pd.DataFrame({"start": starts, "frames": lengths}), 64, step)
    expected = []
    for start, length in zip(starts, lengths, strict=True):
        expected += range(start, start + length - 63, step)
    assert index["start"].tolist() == expected
    assert (
        np.searchsorted(starts, index["last"] + 63, "right")
        == np.searchsorted(starts, index["first"], "right")
    ).all()


def test_connectivity_equals_scikit_learn_and_numpy():
    series = zscore(draw_noise(60, 20) @ draw_noise(20, 20, seed=1))
    shrunk = ledoit_wolf(series)[0]
    assert np.allclose(connectivity.compute_shrunk_covariance(make_run(series)), shrunk)
    assert np.allclose(
        connectivity.compute_correlation_matrix(make_run(series)), np.corrcoef(series.T)
    )
    inverse = np.linalg.inv(shrunk)
    expected = -inverse[0, 1] / np.sqrt(inverse[0, 0] * inverse[1, 1])
    assert connectivity.compute_partial_correlation(make_run(series))[0, 1] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("name", connectivity.MEASURES)
def test_dead_region_is_zero_and_changes_no_other_edge(name):
    measure, series = (
        connectivity.MEASURES[name],
        zscore(draw_noise(60, 5) @ draw_noise(5, 5, seed=1)),
    )
    with_dead, without_dead = (
        measure.compute(make_run(values), Timing(2, 32, 16, 60)).ravel()
        for values in (np.column_stack([series, np.zeros(60)]), series)
    )
    first, second = measure.list_region_pairs(6)
    is_dead, is_edge = np.maximum(first, second) == 5, np.not_equal(*measure.list_region_pairs(5))
    assert not with_dead[is_dead].any()
    assert np.allclose(with_dead[~is_dead][is_edge], without_dead[is_edge], atol=1e-6)


def test_lagged_connectivity_encodes_lead_and_speed_within_segments():
    slow = zscore(np.cumsum(draw_noise(2001, 1), 0) - np.cumsum(np.roll(draw_noise(2001, 1), 8), 0))
    series = np.hstack([slow[1:], slow[:-1], draw_noise(2000, 1, seed=1)]) + 0.3 * draw_noise(
        2000, 3, seed=2
    )
    matrix = connectivity.compute_lagged_connectivity(make_run(series))
    leads = (matrix - matrix.T)[0]
    assert abs(leads[1]) > 5 * abs(leads[2])
    assert connectivity.compute_lagged_connectivity(make_run(series[::-1])) == pytest.approx(
        matrix.T, abs=1e-4
    )
    assert matrix.diagonal().argmax() == 2
    halves = np.split(series, 2)
    assert connectivity.compute_lagged_connectivity(make_run(*halves[::-1])) == pytest.approx(
        connectivity.compute_lagged_connectivity(make_run(*halves)), abs=1e-4
    )
