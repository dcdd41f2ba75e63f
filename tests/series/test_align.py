"""Ordering of a table's columns by an atlas's regions."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from boldlens.atlases.build import build_atlas_without_geometry
from boldlens.errors import UserError
from boldlens.series.align import find_column_permutation, list_table_regions
from boldlens.series.region_tables import read_region_table
from tests.builders import build_glasser, build_toy_atlas, draw_noise, write_file, write_text_table
from tests.inputs import get_cached_settings, read_aligned_values

VALUES = draw_noise(20, 6)


def test_extra_keys_require_spare_columns(tmp_path):
    keys = [2001, 2002, 2101, 2102, 9001, 9002]
    path = write_text_table(tmp_path / "a.1D", VALUES, [f"#{key}" for key in keys])
    partial_atlas = replace(build_toy_atlas(4), keys=np.array(keys[:4]))
    assert np.array_equal(
        read_aligned_values(path, replace(partial_atlas, spare_columns=2)), VALUES[:, :4]
    )
    with pytest.raises(UserError, match="lacks 9001, 9002"):
        read_aligned_values(path, partial_atlas)


@pytest.mark.parametrize("header", [None, range(1, 361)])
def test_unnamed_glasser_columns_require_glasser_order(tmp_path, header):
    values = draw_noise(10, 360)
    path = write_text_table(tmp_path / "a.tsv", values, header)
    with pytest.raises(UserError, match="Set `glasser_order`"):
        read_aligned_values(path, build_glasser())
    assert np.array_equal(
        read_aligned_values(path, build_glasser(), glasser_order="right_first"), values
    )
    assert np.array_equal(
        read_aligned_values(path, build_glasser(), glasser_order="left_first")[:, 0], values[:, 180]
    )


def test_alphabetically_sorted_ordinals_are_reordered(tmp_path):
    table = pd.DataFrame(draw_noise(10, 360), columns=[f"ROI_{index + 1}" for index in range(360)])
    path = write_file(tmp_path / "a.csv", table.sort_index(axis=1).to_csv(index=False))
    assert np.array_equal(
        read_aligned_values(path, build_glasser(), glasser_order="right_first"), table
    )


def test_glasser_names_match_in_any_spelling_and_order(tmp_path):
    values, names = (
        draw_noise(10, 360),
        [name.removesuffix("_ROI") for name in build_glasser().names],
    )
    path = write_text_table(tmp_path / "a.tsv", np.roll(values, 180, 1), np.roll(names, 180))
    assert np.array_equal(read_aligned_values(path, build_glasser()), values)


@pytest.mark.parametrize("header", [None, range(114), [f"ROI_{index + 1}" for index in range(114)]])
def test_frame_count_equal_to_region_count_does_not_transpose(tmp_path, header):
    atlas = build_atlas_without_geometry("toy", {key: f"area {key}" for key in range(1, 117)})
    with pytest.raises(UserError, match=r"114 regions, which does not fit|Set `orientation`"):
        read_aligned_values(
            write_text_table(tmp_path / "a.tsv", draw_noise(116, 114), header), atlas
        )


def test_repeated_names_match_in_order_of_occurrence(tmp_path):
    names = ["Default", "Visual", "Default", "Motor", "Visual", "Default"]
    path = write_text_table(tmp_path / "a.tsv", VALUES, names)
    atlas = build_atlas_without_geometry(
        "own", list_table_regions(read_region_table(path), get_cached_settings(), path, "auto")
    )
    assert atlas.names.tolist()[:4] == ["Default (1)", "Visual (2)", "Default (3)", "Motor"]
    assert np.array_equal(read_aligned_values(path, atlas), VALUES)


@pytest.mark.parametrize(
    ("name", "respell"),
    [
        ("schaefer200", lambda name, key: f"X{name}"),
        ("schaefer200", lambda name, key: f"b'{name}'"),
        ("schaefer200", lambda name, key: name.removeprefix("17Networks_")),
        ("schaefer200_tian", lambda name, key: name.replace("-", ".").replace("7N", "X7N")),
        ("gordon", lambda name, key: f"{name.rpartition('_')[0]}_{key}"),
        ("gordon", lambda name, key: f"{key}_{name.rpartition('_')[0]}"),
        ("gordon", lambda name, key: f"Parcel_{key}"),
        ("aal116", lambda name, key: re.sub("_L$", " left", re.sub("_R$", " right", name))),
        ("aal116", lambda name, key: f"X{key}"),
        ("glasser379", lambda name, key: name.replace("brainStem", "Brain-Stem")),
    ],
)
def test_names_match_in_spellings_of_other_tools(tmp_path, real_atlas, name, respell):
    atlas = real_atlas(name)
    values, order = draw_noise(8, len(atlas)), np.random.default_rng(0).permutation(len(atlas))
    names = np.array(
        [
            respell(str(region_name), key)
            for region_name, key in zip(atlas.names, atlas.keys, strict=True)
        ]
    )
    path = write_text_table(tmp_path / "a.tsv", values[:, order], names[order])
    assert np.array_equal(read_aligned_values(path, atlas), values)


@pytest.mark.parametrize("size", [200, 400])
def test_schaefer_7_and_17_network_orders_map_to_same_vertices(tmp_path, real_atlas, size):
    atlas_7, atlas_17 = real_atlas(f"schaefer{size}_tian"), real_atlas(f"schaefer{size}")
    values = draw_noise(8, size + 32)
    expected = values[0, atlas_7.find_region_indices(atlas_7.vertices)]
    np.save(tmp_path / "a.npy", values[:, 32:])
    with pytest.raises(UserError, match="Set `schaefer_order` to 7"):
        read_aligned_values(tmp_path / "a.npy", atlas_17)
    names = [name.removeprefix("7Networks_") for name in atlas_7.names[32:]]
    values_17 = read_aligned_values(
        write_text_table(tmp_path / "a.tsv", values[:, 32:], names), atlas_17
    )
    assert np.array_equal(
        values_17, read_aligned_values(tmp_path / "a.npy", atlas_17, schaefer_order=7)
    )
    is_labelled_in_both = (atlas_17.vertices > 0) & (atlas_7.vertices > 0)
    assert np.array_equal(
        values_17[0, atlas_17.find_region_indices(atlas_17.vertices)][is_labelled_in_both],
        expected[is_labelled_in_both],
    )

    np.save(tmp_path / "a.npy", np.c_[values[:, :32], values_17])
    assert np.array_equal(
        read_aligned_values(tmp_path / "a.npy", atlas_7, schaefer_order=17), values
    )


@pytest.mark.parametrize(
    ("size", "key", "published"),
    [
        (100, 22, (-48, 6, 28)),
        (100, 74, (58, -42, 12)),
        (1000, 533, (4, -62, 6)),
        (1000, 903, (6, -22, 26)),
    ],
)
def test_schaefer_7_network_keys_have_published_centroids(
    tmp_path, real_atlas, size, key, published
):
    atlas = real_atlas(f"schaefer{size}")
    np.save(tmp_path / "a.npy", np.tile(np.arange(1, size + 1), (4, 1)))
    (centre,) = atlas.compute_centroids()[
        read_aligned_values(tmp_path / "a.npy", atlas, schaefer_order=7)[0] == key
    ]
    assert centre == pytest.approx(published, abs=2)


@pytest.mark.parametrize(
    ("order", "first", "brain_stem"),
    [
        ("hcp_utils", "accumbens_left", 18),
        ("cifti", "accumbens_left", 4),
        ("freesurfer", "cerebellum_left", 5),
    ],
)
def test_unnamed_glasser379_columns_require_subcortex_order(tmp_path, order, first, brain_stem):
    atlas, path = build_glasser("glasser379"), tmp_path / "a.npy"
    np.save(path, np.tile(np.arange(379), (4, 1)))
    with pytest.raises(UserError, match="Set `subcortex_order`"):
        read_aligned_values(path, atlas, glasser_order="right_first")
    columns = (
        read_aligned_values(path, atlas, glasser_order="right_first", subcortex_order=order)[0]
        - 360
    )
    assert atlas.names[columns == 0] == first
    assert atlas.names[columns == brain_stem] == "brainStem"


@pytest.mark.parametrize(
    ("headings", "expected"),
    [
        (("c", "a", "b"), [1, 2, 0]),
        (("30", "10", "20"), [1, 2, 0]),
        (("ROI_2", "ROI_0", "ROI_1"), [1, 2, 0]),
        (("a", "b", "z"), None),
        (("10", "20", "40"), None),
        (("1", "2", "3", "4"), None),
    ],
)
def test_column_permutation_matches_names_keys_or_ordinals(headings, expected):
    permutation = find_column_permutation(
        headings, build_atlas_without_geometry("toy", {10: "a", 20: "b", 30: "c"})
    )
    assert (None if permutation is None else permutation.tolist()) == expected
