"""The cortex on which the atlases' salient regions agree."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from boldlens.figures.brain import add_map_legend, create_brain_figure, draw_vertices
from boldlens.figures.formatting import format_p_statement
from boldlens.figures.inputs import FigureInputs, format_model_title
from boldlens.figures.style import add_panel_letters, get_colour
from boldlens.stats.overlap import Selection, partition_overlap


def plot_overlap(
    inputs: FigureInputs, model: str = "", levels: Sequence[str] = ("decision",)
) -> Figure:
    """Plot each intersection of atlases with its spin test, as in FXP-Net's Figure 8."""
    model = model or inputs.models[0]
    colours: dict[str, str] = {}
    atlases = [atlas for atlas in inputs.mapped_atlases if atlas.has_fslr_labels]
    figure, axes = create_brain_figure([None] * len(levels), 0.12 * len(atlases) * len(levels))
    for ax, level in zip(axes, levels, strict=True):
        salient = inputs.select_rows("regions", model=model, level=level, in_overlap=True)
        masks = partition_overlap(
            [Selection(atlas, salient["key"][salient["atlas"] == atlas.name]) for atlas in atlases]
        )
        tests = inputs.select_rows("overlap_tests", model=model, level=level).set_index(
            "overlap_type"
        )
        handles = []
        for overlap_type in masks:
            colour = colours.setdefault(overlap_type, get_colour(len(colours)))
            label = inputs.format_overlap_title(overlap_type) + _format_spin_verdict(
                tests, overlap_type
            )
            handles.append(Patch(color=colour, label=label))
        draw_vertices(ax, list(masks.values()), [colours[overlap_type] for overlap_type in masks])
        add_map_legend(figure, ax, handles)
        name = f"{level.title()} level" if len(levels) > 1 else format_model_title(model)
        finding = "salient in two or more" if masks else "no vertex is salient in two"
        ax.set_title(f"{name}: {finding} atlases")
    add_panel_letters(axes)
    return figure


def _format_spin_verdict(tests: pd.DataFrame, overlap_type: str) -> str:
    if overlap_type not in tests.index:
        return ""
    if not tests.loc[overlap_type, "above_chance"]:
        return " (model at chance or confounded)"
    return f" (spin test, FDR: {format_p_statement(tests.loc[overlap_type, 'p_spin_fdr'])})"
