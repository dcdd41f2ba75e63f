"""The connectogram: regions on a ring, with the connections that differ drawn across it."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from boldlens.atlases.atlas import Atlas
from boldlens.figures.brain import format_region_titles
from boldlens.figures.connections import (
    EdgeSelection,
    add_edge_legend,
    format_network_title,
    select_edges,
)
from boldlens.figures.inputs import FigureInputs
from boldlens.figures.style import (
    GREY,
    add_panel_letters,
    create_figure,
    get_page_width,
    truncate_label,
    wrap_text,
)

_MAX_HUBS = 8
_MAX_LABELLED_REGIONS = 40  # an atlas without networks has its regions labelled up to this count
_LABEL_RADIUS = 1.12  # in ring radii


def plot_connectogram(inputs: FigureInputs) -> Figure:
    """Plot a ring per atlas, with the left hemisphere on the left, and list its hubs beside it."""
    selections = {atlas: select_edges(inputs, atlas) for atlas in inputs.atlases.values()}
    figure = create_figure(len(selections) * (0.37 * get_page_width() + 0.25) + 0.25)
    axes = figure.subplots(len(selections), squeeze=False)[:, 0]
    for ax, (atlas, edges) in zip(axes, selections.items(), strict=True):
        ring = _compute_ring_layout(atlas)
        points = _to_unit_circle(ring["angle"].to_numpy())
        _draw_ring(ax, ring)
        starts, ends = 0.96 * points[edges.region_pairs.T]
        curves = _compute_bezier_curves(starts, ends)
        style: dict = {"colors": edges.colours, "linewidths": 0.7, "alpha": 0.75}
        ax.add_collection(LineCollection(list(curves), **style))
        _draw_hubs(ax, atlas, edges, ring["angle"].to_numpy())
        ax.set(title=edges.title, xlim=(-2.2, 4.5), ylim=(-1.25, 1.25), aspect="equal", anchor="N")
        ax.axis("off")
    add_edge_legend(figure, inputs, list(selections.values()))
    add_panel_letters(axes)
    return figure


def _compute_bezier_curves(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return quadratic curves (edges x points x 2). Longer ones pass closer to the centre."""
    t = np.linspace(0, 1, 24)[:, None, None]
    controls = 0.5 * (starts + ends) * (1 - np.linalg.norm(starts - ends, axis=1) / 2)[:, None]
    curves = (1 - t) ** 2 * starts + 2 * t * (1 - t) * 0.8 * controls + t**2 * ends
    return curves.swapaxes(0, 1)


def _compute_ring_layout(atlas: Atlas) -> pd.DataFrame:
    """Return each region's `angle` (clockwise from the top), `half_width` and label `group`.

    The hemispheres mirror each other. Regions of both or neither lie between them, at the bottom.
    """
    groups = [format_network_title(name) for name in atlas.networks]
    if not any(groups) and len(atlas) <= _MAX_LABELLED_REGIONS:
        groups = [truncate_label(name, 22) for name in atlas.names]
    sides = pd.Series(atlas.hemispheres).map({"R": 0, "L": 2}).fillna(1)
    ring = pd.DataFrame({"side": sides, "group": groups})
    ring.loc[atlas.hemispheres == "bilateral", "group"] = "Both sides"
    rank = np.unique(ring["group"], return_inverse=True)[1] if any(atlas.networks) else ring.index
    ring = ring.assign(rank=np.where(sides == 2, -1, 1) * rank).sort_values(["side", "rank"])
    starts_group = (ring[["side", "group"]] != ring[["side", "group"]].shift()).any(axis=1)
    starts_side = ring["side"].diff().ne(0)
    steps = (1 + starts_group * len(atlas) / 150 + starts_side * len(atlas) / 40).cumsum()
    angles = 2 * np.pi * (steps - steps.iloc[0] / 2) / steps.iloc[-1]
    return ring.assign(angle=angles, half_width=np.pi / steps.iloc[-1]).sort_index()


def _draw_ring(ax: Axes, ring: pd.DataFrame) -> None:
    groups = ring[["angle", "half_width"]].groupby([ring["side"], ring["group"]])
    spans = groups["angle"].agg(["min", "max", "mean"]).sort_values("mean").reset_index()
    half_width = ring["half_width"].iloc[0]
    arcs = [
        _to_unit_circle(np.linspace(arc.min - half_width, arc.max + half_width, 90))
        for arc in spans.itertuples()
    ]
    ax.add_collection(LineCollection(arcs, colors=[GREY, "#b0b0b0"], linewidths=3, capstyle="butt"))
    named_spans = spans[spans["group"] != ""]
    leader_lines = []
    for outward, side_spans in named_spans.groupby(np.where(named_spans["mean"] <= np.pi, 1, -1)):
        starts = _to_unit_circle(side_spans["mean"].to_numpy())
        heights = _spread_values(
            _LABEL_RADIUS * starts[:, 1], min(0.115, 2.3 / len(side_spans)), 1.2
        )
        for name, start, y in zip(side_spans["group"], starts, heights, strict=True):
            x = outward * (np.sqrt(max(_LABEL_RADIUS**2 - y**2, 0.1)) + 0.06)
            leader_lines.append([1.03 * start, (x - 0.02 * outward, y)])
            style: dict = {"va": "center", "fontsize": "small", "in_layout": False}
            ax.text(x, y, name, ha="left" if outward > 0 else "right", **style)
    ax.add_collection(LineCollection(leader_lines, colors="#b0b0b0", linewidths=0.4))
    if {0, 2} <= set(ring["side"]):
        ax.text(-1.9, 1.2, "Left", va="top")
        ax.text(1.9, 1.2, "Right", va="top", ha="right")


def _draw_hubs(ax: Axes, atlas: Atlas, edges: EdgeSelection, angles: np.ndarray) -> None:
    """Number the regions of highest degree, and list their names beside the ring."""
    hub_count = min(_MAX_HUBS, round(1.15 * get_page_width()))
    hubs = np.argsort(-edges.degrees, kind="stable")[:hub_count]
    hubs = hubs[edges.degrees[hubs] > 0]
    if not len(hubs):
        return
    titles = format_region_titles(atlas).to_numpy()
    label_angles = _spread_values(angles[hubs] - np.pi, 0.16, 3.05)
    circle = {"boxstyle": "circle,pad=0.15", "facecolor": "w", "edgecolor": "k", "linewidth": 0.4}
    for rank, (x, y) in enumerate(_to_unit_circle(label_angles + np.pi), 1):
        style: dict = {"ha": "center", "va": "center", "fontsize": "small", "in_layout": False}
        ax.text(x, y, str(rank), bbox=circle, **style)
    lines = [f"{rank}. {titles[hub]}" for rank, hub in enumerate(hubs, 1)]
    text = wrap_text(
        "\n".join(["Regions with the most connections drawn", *lines]),
        int(6.4 * get_page_width()),
        "    ",
    )
    ax.text(2.3, 0, text, va="center", fontsize="small", linespacing=1.5, in_layout=False)


def _to_unit_circle(angles: np.ndarray) -> np.ndarray:
    return np.column_stack([np.sin(angles), np.cos(angles)])


def _spread_values(values: np.ndarray, gap: float, limit: float) -> np.ndarray:
    """Shift `values` minimally so that they are `gap` apart and within plus or minus `limit`."""
    order = np.argsort(values)
    offsets = gap * np.arange(len(values))
    residuals = values[order] - offsets
    monotone = (np.maximum.accumulate(residuals) + np.minimum.accumulate(residuals[::-1])[::-1]) / 2
    return (monotone.clip(-limit, limit - offsets[-1]) + offsets)[np.argsort(order)]
