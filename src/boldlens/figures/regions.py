"""Figures of the regions' effects and their significance."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from boldlens.atlases.atlas import Atlas
from boldlens.figures.brain import (
    ANATOMY_HANDLE,
    create_brain_figure,
    draw_regions,
    find_undrawn_regions,
    format_region_titles,
)
from boldlens.figures.charts import MIN_COLOUR_LIMIT, draw_note, label_rows, limit_ticks
from boldlens.figures.inputs import FigureInputs
from boldlens.figures.style import (
    BLUE,
    GREY,
    RED,
    add_panel_letters,
    count_legend_columns,
    create_figure,
    truncate_label,
)

_DIRECTION_COLOURS = {
    "higher connectivity": RED,
    "lower connectivity": BLUE,
    "higher and lower connectivity": "#cc79a7",
    "lower autocorrelation": "#e69f00",
    "higher autocorrelation": "#56b4e9",
    "": "#009e73",
}
_NOT_SIGNIFICANT_COLOUR = "#fffdf0"
_EFFECT_LABEL = "Effect (partial correlation)"


def plot_top_regions(inputs: FigureInputs) -> Figure:
    """Plot the primary model's highest-ranked regions on each atlas, with their intervals."""
    model = inputs.models[0]
    region_count = 15 if len(inputs.atlases) == 1 else 10
    top_by_atlas = {
        atlas: _select_tested_regions(inputs, atlas, model)
        .nsmallest(region_count, "rank")
        .reset_index()
        for atlas in inputs.atlases.values()
    }
    all_regions = pd.concat(top_by_atlas.values())
    heights = [len(regions) + 1 for regions in top_by_atlas.values()]
    figure = create_figure(0.145 * sum(heights) + 0.45 * len(top_by_atlas) + 0.6)
    axes = figure.subplots(len(top_by_atlas), height_ratios=heights, squeeze=False)[:, 0]
    bounds = np.nan_to_num(all_regions[["effect_low", "effect_high"]].to_numpy(float))
    limits = np.clip([min(bounds.min(), 0) - 0.02, max(bounds.max(), 0.1) + 0.02], -1, 1)
    for ax, (atlas, regions) in zip(axes, top_by_atlas.items(), strict=True):
        colours = regions["direction"].map(_DIRECTION_COLOURS).where(regions["significant"], GREY)
        face_colours = colours.where(regions["significant"], "white")
        ax.hlines(regions.index, regions["effect_low"], regions["effect_high"], colors=colours)
        ax.scatter(
            regions["effect"],
            regions.index,
            c=face_colours,
            edgecolors=colours,
            linewidths=0.9,
            zorder=3,
        )
        ax.axvline(0, color="k", linewidth=0.6)
        label_rows(ax, list(format_region_titles(atlas)[regions["key"]]))
        ax.set(xlim=tuple(limits), title=_format_title(inputs, atlas, model, "\n"))
        limit_ticks(ax, "x")
        if regions["effect"].isna().all():
            draw_note(ax, "Regions cannot be tested")
    axes[-1].set_xlabel(_EFFECT_LABEL)
    handles = [
        Line2D([], [], color=colour, mfc=colour, marker="o", label=label)
        for label, colour in _get_direction_colours(inputs, all_regions).items()
    ]
    if not all_regions["significant"].all():
        handles.append(Line2D([], [], color=GREY, mfc="white", marker="o", label="Not significant"))
    _add_bottom_legend(figure, handles)
    add_panel_letters(axes)
    return figure


def plot_region_effects(inputs: FigureInputs, include_all_models: bool = False) -> Figure:
    """Map each region's effect, on one colour scale from zero."""
    models = inputs.models if include_all_models else inputs.models[:1]
    rows = {
        (atlas, model): _select_tested_regions(inputs, atlas, model)
        for model in models
        for atlas in inputs.mapped_atlases
    }
    figure, axes = create_brain_figure([atlas for atlas, _ in rows], 0.5)
    if not axes:
        return figure
    max_effects = [regions["effect"].max() for regions in rows.values()]
    limit = np.nanmax([MIN_COLOUR_LIMIT, *max_effects])
    scale = ScalarMappable(Normalize(0, np.ceil(10 * limit) / 10), colormaps["YlOrRd"])
    for ax, ((atlas, model), regions) in zip(axes, rows.items(), strict=True):
        colours = scale.to_rgba(regions["effect"].to_numpy(float))
        draw_regions(ax, atlas, colours, regions["significant"].to_numpy())
        ax.set_title(_format_title(inputs, atlas, model) + _format_undrawn_note(atlas))
    outline = Patch(facecolor="white", edgecolor="k", label="Significant")
    width, bottom = axes[-1].get_xlim()[1], axes[-1].get_ylim()[0]  # in the image's pixels
    colorbar_ax = axes[-1].inset_axes(
        (0.2 * width, bottom + 20, 0.3 * width, 26), transform=axes[-1].transData
    )
    figure.colorbar(scale, colorbar_ax, orientation="horizontal", label=_EFFECT_LABEL, extend="min")
    axes[-1].legend(
        handles=[outline, ANATOMY_HANDLE], loc="upper left", bbox_to_anchor=(0.54, 0), ncols=2
    )
    add_panel_letters(axes)
    return figure


def plot_significant_regions(inputs: FigureInputs) -> Figure:
    """Map the primary model's significant regions, coloured by their direction of effect."""
    rows = {
        atlas: _select_tested_regions(inputs, atlas, inputs.models[0])
        for atlas in inputs.mapped_atlases
    }
    figure, axes = create_brain_figure(list(rows), 0.45)
    if not axes:
        return figure
    for ax, (atlas, regions) in zip(axes, rows.items(), strict=True):
        colours = (
            regions["direction"]
            .map(_DIRECTION_COLOURS)
            .where(regions["significant"], _NOT_SIGNIFICANT_COLOUR)
        )
        draw_regions(ax, atlas, to_rgba_array(list(colours)))
        ax.set_title(_format_title(inputs, atlas, inputs.models[0]) + _format_undrawn_note(atlas))
    legend_colours = _get_direction_colours(inputs, pd.concat(rows.values())) | {
        "Not significant": _NOT_SIGNIFICANT_COLOUR
    }
    handles = [
        Patch(facecolor=colour, edgecolor=GREY, lw=0.4, label=label)
        for label, colour in legend_colours.items()
    ]
    _add_bottom_legend(figure, [*handles, ANATOMY_HANDLE])
    add_panel_letters(axes)
    return figure


def _select_tested_regions(inputs: FigureInputs, atlas: Atlas, model: str) -> pd.DataFrame:
    """Select one model's tested regions, in the atlas's order."""
    regions = inputs.select_rows("regions", atlas=atlas.name, model=model, level="decision")
    return regions.sort_values("key").astype({"significant": bool})


def _format_title(inputs: FigureInputs, atlas: Atlas, model: str, separator: str = ": ") -> str:
    """Name a map's model and score, then its significant count or why it is invalid."""
    criteria = {"atlas": atlas.name, "model": model}
    score = inputs.select_rows("chance", **criteria).iloc[0]
    significant_count = _select_tested_regions(inputs, atlas, model)["significant"].sum()
    finding = f"{significant_count} of {len(atlas)} regions significant"
    if caveat := inputs.find_caveat(**criteria):
        finding = f"{caveat}, so not to be interpreted"
    value = inputs.format_primary_score(score[inputs.outcome.metric])
    return f"{inputs.format_model_on_atlas(**criteria)} ({value}){separator}{finding}"


def _format_undrawn_note(atlas: Atlas) -> str:
    count = find_undrawn_regions(atlas).sum()
    if atlas.by_structure:
        return "; discs mark the centres of subcortical structures"
    return f"; {count} lie in no view" if count else ""


def _get_direction_colours(inputs: FigureInputs, regions: pd.DataFrame) -> dict[str, str]:
    """Return the colours of the significant regions' directions, keyed by legend label."""
    directions = set(regions["direction"][regions["significant"]])
    return {
        f"{name.capitalize()} {truncate_label(inputs.contrast)}" if name else "Significant": colour
        for name, colour in _DIRECTION_COLOURS.items()
        if name in directions
    }


def _add_bottom_legend(figure: Figure, handles: list) -> None:
    column_count = count_legend_columns(figure, (handle.get_label() for handle in handles))
    figure.legend(handles=handles, loc="outside lower center", ncols=max(column_count, 1))
