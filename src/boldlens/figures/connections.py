"""Figures of which connections differ: pairs of networks, and edges in a glass brain."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from boldlens.atlases.anatomy import expand_network_label
from boldlens.atlases.atlas import Atlas
from boldlens.figures.charts import MIN_COLOUR_LIMIT, draw_note
from boldlens.figures.formatting import capitalise_first
from boldlens.figures.inputs import FigureInputs
from boldlens.figures.style import (
    BLUE,
    GREY,
    RED,
    add_panel_letters,
    count_legend_columns,
    create_figure,
    create_panel_grid,
    get_page_width,
    truncate_label,
)
from boldlens.figures.views import load_template

_MAX_EDGES = 80  # more would hide each other
_UNDIRECTED_COLOUR = "#5e3c99"
# Per view of the glass brain: the horizontal and vertical MNI axes, and the origin in mm.
_GLASS_VIEWS = (1, 2, (0, -8)), (0, 2, (172, -8)), (0, 1, (340, 16))
# Per horizontal MNI axis: the orientation labels, with their positions in mm.
_ORIENTATION_LABELS = {0: {"L": -62, "R": 62}, 1: {"P": -92, "A": 58}}


@dataclass(frozen=True)
class EdgeSelection:
    """The edges of one atlas that are drawn, weakest first, so that the strongest lie on top."""

    region_pairs: np.ndarray  # edges x 2 region indices
    colours: list[str]
    degrees: np.ndarray  # of each region
    title: str


def select_edges(inputs: FigureInputs, atlas: Atlas) -> EdgeSelection:
    """Select the strongest significant edges or, if there are none, a significant component's."""
    tested = inputs.select_rows("edges", atlas=atlas.name)
    candidates = tested[tested["significant"].astype(bool)]
    kind = "significant connections"
    if candidates.empty:
        components = inputs.select_rows("components", atlas=atlas.name, significant=True)
        candidates = tested[tested["component"].isin(components["component"])]
        kind = "connections of significant components"
    order = np.argsort(candidates["t"].abs().to_numpy(), kind="stable")
    selected = candidates.iloc[order[-_MAX_EDGES:]]
    finding = f"the {len(selected)} strongest of {len(candidates):,} {kind}"
    if len(selected) == len(candidates):
        finding = (
            f"{kind}: {len(candidates)}" if len(candidates) else "no connection is significant"
        )
    if tested["t"].isna().all():
        finding = "connections cannot be tested, since the confounds decide the outcome"
    region_pairs = atlas.find_region_indices(selected[["key_a", "key_b"]].to_numpy())
    is_directed = inputs.outcome.width == 1
    colours = [
        (RED if t > 0 else BLUE) if is_directed else _UNDIRECTED_COLOUR for t in selected["t"]
    ]
    degrees = np.bincount(region_pairs.ravel(), minlength=len(atlas))
    return EdgeSelection(region_pairs, colours, degrees, f"{atlas.title}, {finding}")


def add_edge_legend(figure: Figure, inputs: FigureInputs, selections: list[EdgeSelection]) -> None:
    """Add a legend of the edge colours below the figure."""
    names = {RED: "Higher connectivity", BLUE: "Lower connectivity", _UNDIRECTED_COLOUR: "Differs"}
    used_colours = {colour for selection in selections for colour in selection.colours}
    contrast = truncate_label(inputs.contrast)
    labels = {
        colour: f"{name} {contrast}" for colour, name in names.items() if colour in used_colours
    }
    if labels:
        handles = [Line2D([], [], color=colour, label=label) for colour, label in labels.items()]
        column_count = count_legend_columns(figure, labels.values())
        figure.legend(handles=handles, loc="outside lower center", ncols=column_count)


def format_network_title(label: str) -> str:
    """Return the display name of a network label."""
    name = truncate_label(expand_network_label(label), 28)
    return capitalise_first(name)


def plot_networks(inputs: FigureInputs) -> Figure:
    """Plot the effects of network pairs as a lower-triangular matrix per atlas."""
    table = inputs.tables["networks"]
    is_directed = inputs.outcome.width == 1
    atlases = table.groupby("atlas", sort=False)
    figure, axes = create_panel_grid(atlases.ngroups, 2.7, 2)
    limit = np.ceil(20 * np.nanmax([MIN_COLOUR_LIMIT, *table["effect"].abs()])) / 20
    scale = ScalarMappable(
        Normalize(-limit if is_directed else 0, limit),
        colormaps["RdBu_r" if is_directed else "Purples"],
    )
    for ax, (atlas, pairs) in zip(axes, atlases, strict=False):
        _draw_network_matrix(ax, pairs, scale)
        finding = f"{pairs['significant'].sum()} of {len(pairs)} pairs significant"
        finding = finding if pairs["effect"].notna().any() else "cannot be tested"
        ax.set_title(f"{inputs.format_atlas_title(atlas)}: {finding}")
    if table.empty:
        draw_note(axes[0], "No atlas has networks")
        axes[0].axis("off")
        return figure
    label = "Multiple correlation with the class"
    if is_directed:
        label = f"Partial correlation (red: higher {truncate_label(inputs.contrast, 26)})"
    colorbar_ax = axes[-1].inset_axes((0, -0.09, 0.7, 0.035))
    figure.colorbar(
        scale, colorbar_ax, orientation="horizontal", ticks=np.linspace(*scale.get_clim(), 3)
    )
    colorbar_ax.set_xlabel(label, loc="left")
    add_panel_letters(axes)
    return figure


def plot_edges(inputs: FigureInputs) -> Figure:
    """Plot each atlas's strongest significant edges in three views of a glass brain."""
    selections = {atlas: select_edges(inputs, atlas) for atlas in inputs.mapped_atlases}
    figure = create_figure(max(len(selections), 1) * (0.35 * get_page_width() + 0.2) + 0.25)
    axes = figure.subplots(max(len(selections), 1), squeeze=False)[:, 0]
    for ax, (atlas, edges) in zip(axes, selections.items(), strict=False):
        centres = atlas.compute_centroids()
        for x_axis, y_axis, origin in _GLASS_VIEWS:
            _draw_glass_brain(ax, x_axis, y_axis, origin)
            points = centres[:, [x_axis, y_axis]] + origin
            is_connected = edges.degrees > 0
            style: dict = {"colors": edges.colours, "linewidths": 0.7, "alpha": 0.75, "zorder": 3}
            ax.add_collection(LineCollection(list(points[edges.region_pairs]), **style))
            areas = edges.degrees[is_connected] * 3 * (figure.get_figwidth() / 7.2) ** 2
            ax.scatter(*points[is_connected].T, areas, "k", linewidths=0, zorder=4)
        ax.set(title=edges.title, xlim=(-120, 426), ylim=(-94, 94), aspect="equal", anchor="N")
    for ax in axes:
        ax.axis("off")
    add_edge_legend(figure, inputs, list(selections.values()))
    add_panel_letters(axes)
    return figure


def _draw_network_matrix(ax: Axes, pairs: pd.DataFrame, scale: ScalarMappable) -> None:
    names = pd.Index(sorted({*pairs["network_a"], *pairs["network_b"]}, key=format_network_title))
    columns, rows = np.sort([names.get_indexer(pairs[f"network_{side}"]) for side in "ab"], 0)
    matrix = np.full((len(names),) * 2, np.nan)
    matrix[rows, columns] = pairs["effect"]
    cell_edges = np.arange(len(names) + 1) - 0.5
    ax.pcolormesh(cell_edges, cell_edges, matrix, cmap=scale.cmap, edgecolor="w", lw=0.3).set_norm(
        scale.norm
    )
    is_significant = pairs["significant"].to_numpy(bool)
    ax.plot(
        columns[is_significant],
        rows[is_significant],
        "o",
        color="k",
        markersize=3,
        mec="w",
        mew=0.4,
    )
    for index, name in enumerate(names):
        ax.text(index + 0.7, index, format_network_title(name), va="center", fontsize="small")
    ax.set(xlim=(-0.5, 1.35 * len(names)), ylim=(len(names) - 0.5, -0.5))
    ax.axis("off")


def _draw_glass_brain(ax: Axes, x_axis: int, y_axis: int, origin: tuple[int, int]) -> None:
    """Draw the brain's silhouette, with the contours of a slice near its centre."""
    brain, affine = load_template()
    depth_axis = 3 - x_axis - y_axis
    x, y = (
        affine[axis, axis] * np.arange(brain.shape[axis]) + affine[axis, 3] + start
        for axis, start in zip((x_axis, y_axis), origin, strict=True)
    )
    slice_mm = (5, -18, 10)[depth_axis]
    slice_index = round((slice_mm - affine[depth_axis, 3]) / affine[depth_axis, depth_axis])
    ax.contour(x, y, brain.take(slice_index, depth_axis).T, [0.5], colors="#dcdcdc", linewidths=0.5)
    silhouette = (brain.max(depth_axis).T > 0.3).astype(float)
    for axis in (0, 1, 0, 1):  # smooths the voxel staircase
        silhouette = (np.roll(silhouette, 1, axis) + silhouette + np.roll(silhouette, -1, axis)) / 3
    ax.contour(x, y, silhouette, [0.5], colors=GREY, linewidths=0.7)
    for text, position in _ORIENTATION_LABELS[x_axis].items():
        ax.text(origin[0] + position, 66, text, ha="center", fontsize="small", in_layout=False)
