"""Parcellation of volumes, against nilearn's masker and directly computed means."""

import gzip
import json
import struct
import tracemalloc

import nibabel
import numpy as np
import pytest
from nilearn.image import resample_img
from nilearn.maskers import NiftiLabelsMasker

from boldlens.atlases.catalog import get_atlas_definition
from boldlens.cohort.discovery import find_sources
from boldlens.errors import UserError
from boldlens.series.parcel_archive import ParcelReader, write_parcels
from boldlens.series.parcellate import parcellate_source
from boldlens.series.recording import read_recording
from boldlens.study.validation import build_study_atlas
from tests.builders import build_glasser, draw_noise, make_settings, write_file
from tests.inputs import (
    AFFINE,
    SHAPE,
    build_custom_atlas,
    get_cached_settings,
    make_quadrant_labels,
    make_source,
    read_source,
    simulate_bold,
    write_volume,
)

STEM = "sub-01/func/sub-01_task-rest_space-{}_res-2_desc-"


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    return build_custom_atlas(
        write_volume(tmp_path_factory.mktemp("atlas") / "a.nii.gz", make_quadrant_labels())
    )


def compute_nilearn_means(labels, series, mask):
    """Return nilearn's means (frames x regions within `mask`), and those regions' keys."""
    masker = NiftiLabelsMasker(labels, mask_img=mask, standardize=None, reports=False)
    means = masker.fit_transform(nibabel.load(series))
    return means, np.array(
        [key for column, key in masker.region_ids_.items() if column != "background"]
    )


def compute_reference_means(values, is_live=True):
    return np.transpose(
        [values[(make_quadrant_labels() == key) & is_live].mean(0, float) for key in (1, 2, 3, 4)]
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "space", "millimetres", "change"),
    [
        ("schaefer200_tian", "MNI152NLin2009cAsym", 2, "none"),
        ("schaefer100", "MNI152NLin2009cAsym", 3, "flipped"),
        ("schaefer200_tian", "MNI152NLin6Asym", 3, "integers"),
        ("aal116", "MNI152NLin6Asym", 3, "cut off"),
    ],
)
def test_parcellation_with_real_atlases_equals_nilearn(
    tmp_path, real_data, name, space, millimetres, change
):
    settings = make_settings(
        layout="fmriprep",
        data_dir=tmp_path,
        atlases=name,
        atlas_dir=real_data / "atlases",
        cleaning={"confounds": []},
    )
    files = get_atlas_definition(name, settings)
    labels = nibabel.load(files.volumes.get(space, [*files.volumes.values(), files.labels][0]).path)
    shape = tuple(np.array([194, 230, 194]) // millimetres)
    affine = nibabel.affines.from_matvec(millimetres * np.eye(3), [-96.5, -132.5, -78.5])
    grid = resample_img(labels, affine, shape, "nearest", force_resample=True)
    if change == "flipped":
        grid = grid.as_reoriented([[1, -1], [0, -1], [2, 1]])
    keys = np.asarray(grid.dataobj).astype(int)
    real = np.loadtxt(next(real_data.glob("abide/original/*cc200.1D")))[:4]
    values = (1000 + real.T[keys % 200] + draw_noise(*keys.shape, 4)).astype(np.float32)
    mask_values = np.ones(keys.shape, np.uint8)
    if change == "cut off":
        values[:, :, 42:], mask_values[:, :, 42:] = 0, 0
    stem = STEM.format(space)
    dtype = np.int16 if change == "integers" else np.float32
    series = write_volume(tmp_path / f"{stem}preproc_bold.nii", values, grid.affine, dtype)
    mask = write_volume(tmp_path / f"{stem}brain_mask.nii.gz", mask_values, grid.affine, np.uint8)
    write_file(tmp_path / f"{stem}preproc_bold.json", json.dumps({"RepetitionTime": 2}))

    (source,) = find_sources(settings)
    atlas = build_study_atlas(name, [source], settings)
    (actual,) = parcellate_source(source, [atlas])
    expected, expected_keys = compute_nilearn_means(labels, series, mask)
    assert np.array_equal(atlas.keys[actual.coverage > 0], expected_keys)
    assert np.abs(actual.means[:, actual.coverage > 0] - expected).max() < 1e-3
    assert (actual.coverage < 0.5).any() == (change == "cut off")


@pytest.mark.filterwarnings("ignore")
def test_real_volume_equals_nilearn(tmp_path, real_data):
    labels = next((real_data / "volume").glob("*mask.nii.gz"))
    image = nibabel.load(next((real_data / "volume").glob("*BOLD.nii.gz")))
    series = tmp_path / "a.nii.gz"
    image.slicer[..., :12].to_filename(series)
    is_varying = np.ptp(nibabel.load(series).get_fdata(), axis=3) > 0
    atlas = build_custom_atlas(labels)
    (actual,) = parcellate_source(make_source(series), [atlas])
    expected, keys = compute_nilearn_means(
        labels, series, nibabel.Nifti1Image(is_varying.astype("u1"), image.affine)
    )
    assert len(keys) >= 4
    assert np.allclose(actual.means[:, atlas.find_region_indices(keys)], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "axes", [[[0, 1], [1, 1], [2, 1]], [[0, -1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, -1]]]
)
def test_left_effect_stays_left_in_any_orientation(tmp_path, atlas, axes):
    values = simulate_bold()
    values[:6] += 500  # where x is negative
    nibabel.Nifti1Image(values, AFFINE).as_reoriented(axes).to_filename(tmp_path / "a.nii.gz")
    run = read_source(make_source(tmp_path / "a.nii.gz"), atlas)
    assert atlas.hemispheres[run.values.mean(0) > 1250].tolist() == ["L", "L"]
    assert np.allclose(run.values, compute_reference_means(values))


def test_only_live_voxels_in_mask_enter_mean(tmp_path, atlas):
    values, is_live, mask = simulate_bold(), np.ones(SHAPE, bool), np.ones(SHAPE, np.uint8)
    values[1], values[2, :, :, 3], values[3] = np.nan, np.inf, 77
    mask[7:] = 0
    is_live[1:4] = is_live[7:] = False
    mask = write_volume(
        tmp_path / "mask.nii", mask[::-1], AFFINE @ [[-1, 0, 0, 11], *np.eye(4)[1:]]
    )
    source = make_source(write_volume(tmp_path / "a.nii", values), mask=str(mask))
    (parcels,) = parcellate_source(source, [atlas])
    assert np.allclose(parcels.means, compute_reference_means(values, is_live))
    assert parcels.coverage == pytest.approx([0.4, 0.4, 0.2, 0.2])
    assert read_source(source, atlas).dead.all()


def test_voxels_outside_field_of_view_reduce_coverage(tmp_path, atlas):
    source = make_source(write_volume(tmp_path / "a.nii", simulate_bold()[:, :10]))
    assert parcellate_source(source, [atlas])[0].coverage == pytest.approx([1, 0.5, 1, 0.5])


@pytest.mark.parametrize("blank_value", [0, np.nan])
def test_blank_frames_are_censored(tmp_path, atlas, blank_value):
    values = simulate_bold()
    values[..., [0, 4]] = blank_value
    run = read_source(make_source(write_volume(tmp_path / "a.nii", values)), atlas)
    assert run.frames.tolist() == [1, 2, 3, 5, 6, 7]
    assert np.allclose(run.values, compute_reference_means(values)[run.frames])


def test_two_atlases_in_one_pass_round_trip_through_archive(tmp_path, atlas):
    halves = build_custom_atlas(
        write_volume(tmp_path / "halves.nii", (make_quadrant_labels() + 1) // 2)
    )
    values = simulate_bold()
    image = nibabel.Nifti2Image(values, AFFINE, nibabel.Nifti2Header(endianness=">"))
    image.to_filename(tmp_path / "a.nii.gz")
    four, two = parcellate_source(make_source(tmp_path / "a.nii.gz"), [atlas, halves])
    assert np.allclose(two.means, compute_reference_means(values).reshape(-1, 2, 2).mean(2))
    runs = [(make_source(tmp_path / "a.nii.gz"), {"four": atlas, "two": halves})]
    for name in "ab":
        write_parcels(tmp_path / f"{name}.npz", tmp_path / f"{name}.json", runs)
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()
    stored = ParcelReader([tmp_path / "b.npz"], [tmp_path / "b.json"]).read_parcels("four")
    assert np.allclose(stored.means, four.means)
    assert np.allclose(stored.means, compute_reference_means(values))


def test_memory_grows_only_by_output_size(tmp_path, atlas):
    peaks = []
    for frames in (100, 100, 1000):  # the first warms up
        source = make_source(write_volume(tmp_path / "a.nii", simulate_bold(frames)))
        tracemalloc.start()
        parcellate_source(source, [atlas])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 2 * 900 * len(atlas) * 8


@pytest.mark.parametrize(
    ("layout", "offset", "numbers", "message"),
    [
        ("<3h", 42, (30_000,) * 3, "voxels are more than the limit"),
        ("<4h", 42, (200, 200, 200, 30_000), "truncated"),
        ("<h", 48, (1,), "single volume"),
        ("<2h", 252, (0, 0), "left-right orientation is undefined"),
        ("<h", 252, (1,), None),
        ("<h", 70, (999,), "damaged"),
    ],
)
def test_header_is_validated_before_values_are_read(
    tmp_path, atlas, layout, offset, numbers, message
):
    content = bytearray(write_volume(tmp_path / "a.nii", simulate_bold()).read_bytes())
    struct.pack_into(layout, content, offset, *numbers)
    if message is None:  # a qform that is the sform's mirror image
        struct.pack_into("<f", content, 76, -1)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(content))
    with pytest.raises(UserError, match=message or "disagree"):
        read_recording(make_source(tmp_path / "a.nii.gz"), atlas, get_cached_settings(), None)


def test_truncated_or_corrupt_gzip_raises(tmp_path, atlas):
    path = write_volume(tmp_path / "a.nii.gz", simulate_bold())
    original = path.read_bytes()
    for content, message in (
        (original[:-2000], "truncated"),
        (original[:-8] + bytes(8), "damaged"),
    ):
        path.write_bytes(content)
        with pytest.raises(UserError, match=message):
            parcellate_source(make_source(path), [atlas])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sub-01_space-T1w_desc-preproc_bold.nii.gz", r"native space \(T1w\)"),
        ("sub-01_task-rest_desc-preproc_bold.nii.gz", "native space"),
        ("sub-01_space-MNIPediatricAsym_bold.nii.gz", "MNIPediatricAsym space, and own in MNI"),
        ("sub-01_raw.nii.gz", "scanner's space"),
    ],
)
def test_series_in_another_space_raises(tmp_path, atlas, name, message):
    write_volume(tmp_path / name, simulate_bold(), AFFINE + np.eye(4, k=3) * 30, code="scanner")
    (source,) = find_sources(make_settings(data_dir=tmp_path, pattern="{subject}_*.nii.gz"))
    with pytest.raises(UserError, match=message):
        read_recording(source, atlas, get_cached_settings(tr=2), None)


def test_atlas_without_label_volume_raises(tmp_path, real_atlas):
    for atlas in (build_glasser(), real_atlas("brainnetome")):
        with pytest.raises(UserError, match="has no label volume"):
            parcellate_source(make_source(tmp_path / "a.nii"), [atlas])


@pytest.mark.parametrize(
    ("step", "unit", "tr"), [(2.5, "sec", 2.5), (800, "msec", 0.8), (1, "sec", None)]
)
def test_header_tr_is_used_unless_default(tmp_path, atlas, step, unit, tr):
    image = nibabel.Nifti1Image(simulate_bold(), AFFINE)
    image.header.set_zooms((12, 12, 12, step))
    image.header.set_xyzt_units("mm", unit)
    image.to_filename(tmp_path / "a.nii")
    source = make_source(tmp_path / "a.nii", listed_tr=None, usual_tr=3.0)
    assert read_recording(source, atlas, get_cached_settings(), None).tr == (tr or 3)
