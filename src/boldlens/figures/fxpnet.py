"""Figures 5 to 7 of the FXP-Net paper."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boldlens.figures.brain import plot_ranked_maps
from boldlens.figures.charts import compute_dodge, limit_ticks
from boldlens.figures.inputs import METRIC_TITLES, FigureInputs, filter_rows, format_model_title
from boldlens.figures.style import (
    COLUMN,
    GREY,
    add_panel_letters,
    add_top_legend,
    create_figure,
    get_colour,
    get_series_style,
    truncate_label,
)

_NAMED_VOTE_RATIO = 0.95


def plot_models_by_atlas(inputs: FigureInputs) -> Figure:
    """Plot Figure 5: scores by model and atlas, as box plots above interaction plots."""
    units = inputs.tables["units"]
    atlas_count = len(inputs.atlases)
    units = units[units["atlas"].isin(inputs.atlases)]
    models = list(units["model"].unique())
    unit_kind = units["unit_kind"].iloc[0]
    metrics = ("balanced_accuracy", "f1") if inputs.outcome.classes else ("r", "mae")
    factor, label_suffix = (100, " (%)") if inputs.outcome.classes else (1, "")
    names = [format_model_title(model).replace(" ", "\n") for model in models]
    figure = create_figure(5)
    axes = figure.subplots(2, 2, sharey="col")
    for (box_ax, mean_ax), metric in zip(axes.T, metrics, strict=True):
        for index, atlas in enumerate(inputs.atlases.values()):
            rows = filter_rows(units, atlas=atlas.name)
            samples = [factor * filter_rows(rows, model=model)[metric].dropna() for model in models]
            _draw_box_plots(box_ax, samples, index, atlas_count)
            mean_ax.errorbar(
                np.arange(len(models)) + compute_dodge(index, atlas_count, 0.2),
                [sample.mean() for sample in samples],
                [sample.std() for sample in samples],
                capsize=2,
                label=atlas.title,
                **get_series_style(index) | {"clip_on": True},
            )
        for ax, title in (
            (box_ax, f"Each {unit_kind}"),
            (mean_ax, f"Mean and SD over {unit_kind}s"),
        ):
            ax.set_xticks(range(len(models)), names, rotation=45 if len(models) > 5 else 0)
            ax.set(
                title=title,
                ylabel=METRIC_TITLES[metric] + label_suffix,
                xlim=(-0.5, len(models) - 0.5),
            )
        low, high = (-1, 1) if metric == "r" else (0, np.inf if metric == "mae" else 100)
        box_ax.set_ylim(np.clip(box_ax.get_ylim(), low, high))
    add_top_legend(figure, axes[1, 0], 5)
    add_panel_letters(axes.flat)
    return figure


def plot_strength_and_stability(inputs: FigureInputs) -> Figure:
    """Plot Figure 6: evidence against vote ratio, with the stable regions in the legends."""
    atlas_count = len(inputs.atlases)
    figure = create_figure(6.4, min(1, COLUMN * atlas_count))
    axes = figure.subplots(2, atlas_count, squeeze=False)
    for row, level in zip(axes, ("prototype", "decision"), strict=True):
        for ax, atlas in zip(row, inputs.atlases.values(), strict=True):
            regions = inputs.select_rows("regions", atlas=atlas.name, model="fxpnet", level=level)
            is_named = regions["vote_ratio"] > _NAMED_VOTE_RATIO
            is_named = is_named if is_named.any() else regions["salient"]
            salient = regions[is_named].nsmallest(10, "salience_rank")
            other_regions = regions.drop(salient.index)
            faint_style = {"color": GREY, "alpha": 0.4, "markeredgewidth": 0, "clip_on": False}
            ax.plot(
                100 * other_regions["vote_ratio"],
                other_regions["evidence"],
                ".",
                markersize=5,
                **faint_style,
            )
            for index, region in enumerate(salient.itertuples()):
                style: dict = get_series_style(index) | {
                    "label": truncate_label(region.name),
                    "mec": "k",
                    "mew": 0.3,
                }
                ax.plot(100 * region.vote_ratio, region.evidence, linestyle="", **style)
            ax.set(title=f"{atlas.title}, {level} level", xlabel="Vote ratio (%)")
            ax.set(xlim=(0, 100), ylim=np.clip(ax.get_ylim(), 0, None))
            limit_ticks(ax)
            if len(salient):
                anchor: dict = {"loc": "upper left", "bbox_to_anchor": (-0.1, -0.2)}
                ax.legend(fontsize="small", labelspacing=0.25, **anchor)
        row[0].set_ylabel("Mean evidence, |gradient \N{MULTIPLICATION SIGN} input|")
    add_panel_letters(axes.flat)
    return figure


def plot_example_subject(inputs: FigureInputs) -> Figure:
    """Plot Figure 7: the top regions of one example subject, for each atlas."""
    rows = {}
    for atlas in inputs.mapped_atlases:
        regions = inputs.select_rows("example_subject", atlas=atlas.name, model="fxpnet")
        subject = regions["subject"].iloc[0]
        rows[atlas] = f"{atlas.title}: the top regions of subject {subject}", regions
    return plot_ranked_maps(rows)


def _draw_box_plots(
    ax: Axes, samples: list[pd.Series], series_index: int, series_count: int
) -> None:
    positions = np.arange(len(samples)) + compute_dodge(series_index, series_count, 0.8)
    line_style = {"color": get_colour(series_index), "linewidth": 0.8}
    ax.boxplot(
        samples,
        positions=positions,
        widths=0.65 / series_count,
        patch_artist=True,
        showfliers=False,
        manage_ticks=False,
        boxprops={
            "facecolor": (get_colour(series_index), 0.25),
            "edgecolor": get_colour(series_index),
            "linewidth": 0.8,
        },
        medianprops=line_style | {"linewidth": 1.4},
        whiskerprops=line_style,
        capprops=line_style,
    )
    for position, sample in zip(positions, samples, strict=True):
        ax.plot(
            [position] * len(sample),
            sample,
            ".",
            color=get_colour(series_index),
            markersize=3,
            clip_on=False,
        )
