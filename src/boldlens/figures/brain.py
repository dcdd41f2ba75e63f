"""Brain maps: the cortex in six views, above axial slices of the subcortex."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from boldlens.atlases.anatomy import list_anatomical_names
from boldlens.atlases.atlas import Atlas
from boldlens.figures import views
from boldlens.figures.charts import draw_note
from boldlens.figures.formatting import capitalise_first
from boldlens.figures.style import (
    count_legend_columns,
    create_figure,
    get_colour,
    get_page_width,
    truncate_label,
)

ANATOMY_HANDLE = Patch(facecolor="#c4c4c4", label="No value: anatomy only")
_CAPTION_HEIGHT = 44  # pixels, below each strip
_BORDER_SHADING = 0.72  # brightness factor of the borders between regions
_OUTLINE_GREY = 30  # from 0 to 255


def create_brain_figure(
    atlases: Sequence[Atlas | None], legend_height: float = 0
) -> tuple[Figure, list[Axes]]:
    """Create a figure with one map row per atlas, plus `legend_height` inches.

    An atlas of None gives a row for the cortex alone.
    """
    if not atlases:
        figure = create_figure(0.6)
        ax = figure.add_subplot()
        draw_note(ax, "No atlas has a known place in the brain")
        ax.axis("off")
        return figure, []
    row_heights = [_compute_map_height(atlas) for atlas in atlases]
    inches = sum(row_heights) * (get_page_width() - 0.1) / views.render_cortex().indices.shape[1]
    figure = create_figure(inches + 0.24 * len(atlases) + legend_height)
    axes = figure.subplots(len(atlases), height_ratios=row_heights, squeeze=False)[:, 0]
    return figure, list(axes)


def draw_regions(
    ax: Axes, atlas: Atlas, colours: np.ndarray, is_outlined: np.ndarray | None = None
) -> None:
    """Draw a map from regions x RGBA `colours`. A transparent region shows the anatomy."""
    images = {}
    for strip in _render_strips(atlas):
        regions = strip.indices
        if strip is views.render_cortex():
            regions = np.append(atlas.find_region_indices(atlas.vertices), -1)[regions]
        images[strip] = _paint_strip(strip, regions, colours, is_outlined)
    _draw_strips(ax, images)


def draw_vertices(ax: Axes, masks: Sequence[np.ndarray], colours: Sequence[str]) -> None:
    """Draw the cortex with a colour for each mask of vertices."""
    strip = views.render_cortex()
    mask_indices = np.select(list(masks), range(len(masks)), -1) if masks else np.full(1, -1)
    colour_indices = np.append(mask_indices, -1).take(strip.indices, mode="wrap")
    _draw_strips(ax, {strip: _paint_strip(strip, colour_indices, to_rgba_array(colours), None)})


def find_undrawn_regions(atlas: Atlas) -> np.ndarray:
    """Return a mask of the regions that are neither on the cortex nor in a slice."""
    is_drawn = np.isin(atlas.keys, atlas.vertices)
    if strip := views.render_slices(atlas):
        is_drawn[strip.indices[strip.indices >= 0]] = True
    return ~is_drawn


def format_region_titles(atlas: Atlas) -> pd.Series:
    """Return each region's anatomical name followed by its atlas label, indexed by key."""
    titles = []
    for name, label in zip(list_anatomical_names(atlas), atlas.names, strict=True):
        if label.startswith(name):  # it is the name, or a numbered one: "left thalamus 230"
            title = _strip_network_prefix(label) if name == label else capitalise_first(label)
            titles.append(truncate_label(title, 44))
        else:
            short_label = truncate_label(_strip_network_prefix(label), 30)
            titles.append(f"{capitalise_first(name)} ({short_label})")
    return pd.Series(titles, atlas.keys)


def _strip_network_prefix(label: str) -> str:
    return re.sub(r"^\d+Networks_", "", label)


def plot_ranked_maps(rows: Mapping[Atlas, tuple[str, pd.DataFrame]]) -> Figure:
    """Map the ten regions with the highest positive `evidence`.

    `rows` holds a title and a table of regions for each atlas.
    """
    figure, axes = create_brain_figure(list(rows), 0.75 * len(rows))
    for ax, (atlas, (title, regions)) in zip(axes, rows.items(), strict=True):
        positive_evidence = regions["evidence"].where(regions["evidence"] > 0)
        top_keys = regions["key"][positive_evidence.nlargest(10).dropna().index]
        names = format_region_titles(atlas)
        colours = np.zeros((len(atlas), 4))
        handles = []
        for rank, key in enumerate(top_keys):
            colours[atlas.keys == key] = to_rgba_array(get_colour(rank))
            handles.append(Patch(color=get_colour(rank), label=f"{rank + 1}. {names[key]}"))
        draw_regions(ax, atlas, colours)
        ax.set_title(title)
        add_map_legend(figure, ax, handles)
    return figure


def add_map_legend(figure: Figure, ax: Axes, handles: Sequence[Patch]) -> None:
    """Add a legend below one map."""
    if handles:
        column_count = max(
            2, count_legend_columns(figure, (str(handle.get_label()) for handle in handles))
        )
        anchor: dict = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 0}
        ax.legend(handles=handles, ncols=column_count, fontsize="small", labelspacing=0.3, **anchor)


def _render_strips(atlas: Atlas | None) -> list[views.ViewStrip]:
    slices = views.render_slices(atlas) if atlas else None
    return [views.render_cortex(), *([slices] if slices else [])]


def _compute_map_height(atlas: Atlas | None) -> int:
    """Return the height in pixels, with captions."""
    return sum(len(strip.indices) + _CAPTION_HEIGHT for strip in _render_strips(atlas))


def _paint_strip(
    strip: views.ViewStrip,
    colour_indices: np.ndarray,
    colours: np.ndarray,
    is_outlined: np.ndarray | None,
) -> np.ndarray:
    """Return an RGBA image. `colour_indices` holds each pixel's row of `colours`, or -1."""
    colour_table = np.vstack([255 * colours, np.zeros(4)]).astype(np.uint8)
    shading = np.where(
        _find_borders(colour_indices), np.float32(_BORDER_SHADING) * strip.shading, strip.shading
    )
    is_coloured = (colour_table[:, 3] > 0)[colour_indices]
    image = np.full((*colour_indices.shape, 4), 255, np.uint8)
    for channel in range(3):
        shaded = colour_table[:, channel][colour_indices] * shading
        image[..., channel] = np.where(is_coloured, shaded, strip.background)
    if is_outlined is not None and is_outlined.any():
        is_inside = np.append(is_outlined, False)[colour_indices]
        outline = _find_borders(np.where(is_inside, colour_indices, -1))
        image[outline | np.roll(outline, 1, 0) | np.roll(outline, 1, 1), :3] = _OUTLINE_GREY
    return image


def _find_borders(labels: np.ndarray) -> np.ndarray:
    return (labels != np.roll(labels, -1, 0)) | (labels != np.roll(labels, -1, 1))


def _draw_strips(ax: Axes, images: Mapping[views.ViewStrip, np.ndarray]) -> None:
    width = max(image.shape[1] for image in images.values())
    top = 0
    for strip, image in images.items():
        left, bottom = (width - image.shape[1]) // 2, top + len(image)
        ax.imshow(image, extent=(left, left + image.shape[1], bottom, top))
        for caption, centre in strip.captions.items():
            style: dict = {"ha": "center", "va": "top", "fontsize": "small", "in_layout": False}
            ax.text(left + centre, bottom + 4, caption, **style)
        top = bottom + _CAPTION_HEIGHT
    ax.set(xlim=(0, width), ylim=(top, 0), anchor="N")
    ax.axis("off")
