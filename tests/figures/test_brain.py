"""Regions and connections are drawn at their anatomical locations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex, to_rgb
from scipy.ndimage import binary_fill_holes

from boldlens.atlases.anatomy import list_anatomical_names
from boldlens.cohort.outcome import create_outcome
from boldlens.figures import FIGURES, views
from boldlens.figures.brain import find_undrawn_regions, format_region_titles
from boldlens.figures.connections import select_edges
from boldlens.figures.style import BLUE, RED
from tests import builders
from tests.figures.studies import CLASSES, get_figure_text, make_region_inputs, replace_tables

GLASSER, WITH_SUBCORTEX = builders.build_glasser(), builders.build_glasser("glasser379")


def find_blue_columns(image):
    pixels = image.get_array().astype(int)
    return np.nonzero(pixels[..., 2] > pixels[..., 0] + 60)[1]


def group_by_view(strip, columns):
    """Group pixel columns by view, as offsets from that view's centre."""
    names, centres = zip(*strip.captions.items(), strict=True)
    nearest = np.abs(columns[:, None] - centres).argmin(1)
    return {names[index]: columns[nearest == index] - centres[index] for index in set(nearest)}


def test_left_prefrontal_effect_is_drawn_left_anterior():
    figure = FIGURES["significant"].build_output(make_region_inputs(GLASSER, ["L_46_ROI"]))
    offsets = group_by_view(views.render_cortex(), find_blue_columns(figure.axes[0].images[0]))
    assert set(offsets) == {"Left lateral", "R   Anterior   L", "L   Dorsal   R"}
    assert offsets["Left lateral"].max() < 0 < offsets["R   Anterior   L"].min()
    assert offsets["L   Dorsal   R"].max() < 0
    assert "Lower connectivity in patient" in get_figure_text(figure)


def test_the_cortex_has_no_holes():
    lateral = (
        views.render_cortex().indices[:, : int(2 * views.render_cortex().captions["Left lateral"])]
        >= 0
    )
    assert (binary_fill_holes(lateral) == lateral).all()


def assert_thalamus_on_the_right(atlas, name):
    figure = FIGURES["significant"].build_output(make_region_inputs(atlas, [name]))
    offsets = group_by_view(views.render_slices(atlas), find_blue_columns(figure.axes[0].images[1]))
    assert sum(map(len, offsets.values())) > 100
    assert all(0 < view_offsets.mean() < 50 for view_offsets in offsets.values())
    assert not find_undrawn_regions(atlas).any()


def test_the_thalamus_is_drawn():
    assert_thalamus_on_the_right(WITH_SUBCORTEX, "thalamus_right")


@pytest.mark.parametrize(
    ("name", "region"), [("cc200", "Thalamus_18_R"), ("schaefer200_tian", "THA-DP-rh")]
)
def test_real_atlas_thalamus_and_all_regions_are_drawn(real_atlas, name, region):
    assert_thalamus_on_the_right(real_atlas(name), region)


def test_weak_map_is_faint_and_titled_not_above_chance():
    def get_min_green_ratio(figure):
        pixels = figure.axes[0].images[0].get_array()[..., :3].reshape(-1, 3) + 1.0
        return (pixels[:, 1] / pixels[:, 0]).min()

    strong = FIGURES["regions"].build_output(make_region_inputs(GLASSER, ["L_46_ROI"], 0.58))
    weak = FIGURES["regions"].build_output(
        make_region_inputs(GLASSER, ["L_46_ROI"], 0.03, above_chance=False)
    )
    assert get_min_green_ratio(strong) < 0.1 < 0.9 < get_min_green_ratio(weak)
    assert [figure.axes[0].child_axes[0].get_xlim() for figure in (strong, weak)] == [
        (0, 0.6),
        (0, 0.2),
    ]
    assert "1 of 360 regions significant" in get_figure_text(strong)
    assert "not above chance" in get_figure_text(weak)


def test_the_top_regions_have_their_anatomical_names_and_intervals():
    ax = (
        FIGURES["top_regions"]
        .build_output(make_region_inputs(WITH_SUBCORTEX, ["thalamus_right"]))
        .axes[0]
    )
    assert ax.get_yticklabels()[0].get_text() == "Right thalamus (thalamus_right)"
    np.testing.assert_allclose(ax.collections[0].get_segments()[0], [[0.5, 0], [0.7, 0]])
    np.testing.assert_allclose(ax.collections[1].get_facecolor()[:2, :3], [to_rgb(BLUE), (1, 1, 1)])


def make_edge_inputs(significant=(True, True, False), component_is_significant=True):
    """Build a study with three edges: left, right and interhemispheric."""
    keys = dict(zip(GLASSER.names, GLASSER.keys, strict=True))
    pairs = [("L_46", "L_V1"), ("R_46", "R_V1"), ("L_4", "R_4")]
    key_pairs = [(keys[f"{first}_ROI"], keys[f"{second}_ROI"]) for first, second in pairs]
    edges = pd.DataFrame(key_pairs, columns=["key_a", "key_b"])
    edges = edges.assign(
        atlas="glasser", t=[5, -4, 3.2], significant=significant, component=[0, 0, 1]
    )
    component = {"atlas": "glasser", "component": 1, "significant": component_is_significant}
    return replace_tables(
        make_region_inputs(GLASSER, []), edges=edges, components=pd.DataFrame([component])
    )


def get_endpoint_sides(lines, midline=0):
    """Return the signs of the lines' endpoints relative to `midline`, by colour."""
    return {
        to_hex(colour): set(np.sign(segment[[0, -1], 0] - midline))
        for colour, segment in zip(lines.get_colors(), lines.get_segments(), strict=True)
    }


def test_a_left_edge_is_drawn_left_with_the_colour_of_its_sign():
    ring = FIGURES["connectogram"].build_output(make_edge_inputs()).axes[0]
    assert get_endpoint_sides(ring.collections[-1]) == {RED: {-1}, BLUE: {1}}
    glass = FIGURES["edges"].build_output(make_edge_inputs()).axes[0]
    left, right = (text.get_position()[0] for text in glass.texts[-2:])
    assert get_endpoint_sides(glass.collections[-2], (left + right) / 2) == {RED: {-1}, BLUE: {1}}
    assert "Higher connectivity in patient" in get_figure_text(glass.figure)


def test_without_a_significant_edge_only_a_significant_component_is_drawn():
    assert len(select_edges(make_edge_inputs(False), GLASSER).region_pairs) == 1
    null_inputs = make_edge_inputs(False, False)
    for name in ("connectogram", "edges"):
        assert "no connection is significant" in get_figure_text(
            FIGURES[name].build_output(null_inputs)
        )


def test_edges_of_several_classes_have_no_direction():
    inputs = replace(make_edge_inputs(), outcome=create_outcome("Group", CLASSES["several"]))
    assert not {RED, BLUE} & set(select_edges(inputs, GLASSER).colours)


def test_network_matrix_matches_table():
    pairs = {"network_a": ["Auditory", "Auditory", "Default"]}
    pairs |= {"network_b": ["Auditory", "Default", "Default"], "effect": [0.05, -0.3, 0.1]}
    table = pd.DataFrame(pairs).assign(atlas="glasser", significant=[False, True, False])
    ax = (
        FIGURES["networks"]
        .build_output(replace_tables(make_region_inputs(GLASSER, []), networks=table))
        .axes[0]
    )
    assert ax.collections[0].get_array().tolist() == [[0.05, None], [-0.3, 0.1]]
    assert ax.collections[0].get_clim() == (-0.3, 0.3)
    assert ax.lines[0].get_xydata().tolist() == [[0, 1]]
    assert [text.get_text() for text in ax.texts] == ["Auditory", "Default mode"]


def test_region_title_does_not_repeat_a_label_that_is_its_anatomical_name():
    assert format_region_titles(GLASSER).str.fullmatch(r"(Left|Right) .+ \([LR]_.+\)").all()
    numbered = replace(GLASSER, names=np.array([f"region {key}" for key in GLASSER.keys]))
    names = np.array([f"{name} 7" for name in list_anatomical_names(numbered)])
    titles = format_region_titles(replace(numbered, names=names))
    assert titles.str.match("Left|Right").all()
    assert not titles.str.contains(r"\((?:left|right)").any()
