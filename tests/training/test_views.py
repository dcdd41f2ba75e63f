import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boldlens.atlases.region_sets import build_region_sets
from boldlens.errors import UserError
from boldlens.training.views import SHUFFLES, View
from tests.builders import build_glasser
from tests.fitting import make_cross_validation, make_fit, make_fitter, simulate_planted_series

SHAPES = st.tuples(st.integers(20, 40), st.integers(12, 20))
# The axis whose indices are unchanged, whether one permutation applies along all of that axis, and
# whether subjects share the permutation.
SHUFFLE_INVARIANTS = {
    "regions_alike": ("frames", True, True),
    "regions_per_subject": ("frames", True, False),
    "regions_per_frame": ("frames", False, False),
    "frames_alike": ("regions", True, True),
    "frames_per_subject": ("regions", True, False),
    "frames_per_region": ("regions", False, False),
}


def make_index_array(shape):
    return np.arange(np.prod(shape)).reshape(shape)


@pytest.mark.parametrize("shuffle", SHUFFLES)
@given(SHAPES, st.integers(0, 999))
def test_each_shuffle_preserves_exactly_its_invariants(shuffle, shape, seed):
    run = make_index_array(shape)
    fixed_axis, is_single_permutation, is_shared = SHUFFLE_INVARIANTS[shuffle]
    view = View(shuffle=shuffle)
    first, repeated, other = (view.transform_run(run, seed, subject) for subject in "aab")
    frame, region = np.divmod(first, shape[1])
    fixed, permuted = (frame, region) if fixed_axis == "frames" else (region.T, frame.T)
    assert (fixed == np.arange(len(fixed))[:, None]).all()
    assert (np.sort(permuted, 1) == np.arange(permuted.shape[1])).all()
    assert (permuted == permuted[0]).all() == is_single_permutation
    assert not np.array_equal(first, run)
    assert np.array_equal(first, repeated)
    assert np.array_equal(first, other) == is_shared


def test_runs_of_unequal_length_share_one_order_of_frames():
    view = View(shuffle="frames_alike")
    short = view.transform_run(make_index_array((9, 1)), 0, "9")
    long = view.transform_run(make_index_array((20, 1)), 0, "20")
    assert short.ravel().tolist() == long[long < 9].tolist()


@given(SHAPES, st.integers(2, 50))
def test_crop_is_contiguous_and_short_runs_are_not_cropped(shape, frames):
    crop = View(frames=frames).transform_run(make_index_array(shape), 0, "a")
    assert len(crop) == min(frames, shape[0])
    assert (np.diff(crop.ravel()) == 1).all()


def test_region_subset_is_averaged_or_transposed():
    run = make_index_array((4, 4))
    assert View((1, 3), average=True).transform_run(run, 0, "a").ravel().tolist() == [2, 6, 10, 14]
    assert np.array_equal(
        View((1, 3), across_regions=True).transform_run(run, 0, "a"), run.T[[1, 3]]
    )


def test_region_shuffle_lowers_accuracy_only_if_test_data_are_unshuffled():
    series, labels = simulate_planted_series(
        subjects=160, regions=60, frames=64, effect=3, planted=6
    )
    cv = make_cross_validation(labels, training={"batch_size": 8, "learning_rate": 0.003})
    engine = make_fitter("mean_mlp", series, cv)
    view = View(shuffle="regions_alike")
    fits = [make_fit("mean_mlp", view=view, scored_unshuffled=flag) for flag in (True, False)]
    tables = [result.predictions for result in engine.run(fits)]
    mismatched_accuracy, matched_accuracy = (
        (table["label"] == table["predicted"]).mean() for table in tables
    )
    assert mismatched_accuracy < 0.75 < 0.95 < matched_accuracy


def test_region_sets_resolve_networks_and_custom_regions():
    atlas = build_glasser("glasser379")
    sets = build_region_sets(atlas, [], {"custom": ["Left_V1", "1"]})
    assert len(sets) == 15
    assert len(sets["whole_brain"]) == 379
    assert len(sets["Subcortex"]) == 19
    assert sets["custom"] == (0, 180)
    assert list(build_region_sets(atlas, ["dorsal attention"], {})) == ["Dorsal-Attention"]
    with pytest.raises(UserError, match="Did you mean 'Default'"):
        build_region_sets(atlas, ["Defualt"], {})
    with pytest.raises(UserError, match="lists 'L_V0'"):
        build_region_sets(atlas, [], {"custom": ["L_V0"]})


@pytest.mark.parametrize("model", ["ridge", "filter_prototypes", "tangent", "cpm", "gat"])
def test_fit_on_a_region_view_equals_fit_on_sliced_series(model):
    series, labels = simulate_planted_series(40, 8, 64, effect=1.5, planted=4)
    regions = (3, 5, 6, 7)
    cv = make_cross_validation(labels, training={"epochs": 1})
    (viewed,) = make_fitter(model, series, cv).run([make_fit(model, view=View(regions))])
    (sliced,) = make_fitter(model, [run[:, regions] for run in series], cv).run([make_fit(model)])
    expected = sliced.predictions["probability"].to_numpy()
    assert viewed.predictions["probability"].to_numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("model", ["ridge", "tangent", "gat"])
def test_predictions_are_finite_if_all_selected_regions_of_a_run_are_dead(model):
    series, labels = simulate_planted_series(40, 8, 64)
    series[0][:, :3] = 0
    engine = make_fitter(model, series, make_cross_validation(labels, training={"epochs": 1}))
    for result in engine.run([make_fit(model, fold, view=View((0, 1, 2))) for fold in (1, 2)]):
        assert np.isfinite(result.predictions["probability"]).all()
