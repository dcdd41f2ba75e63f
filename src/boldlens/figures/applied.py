"""Figures of a new cohort that a finished study's models were applied to."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from boldlens.figures.charts import draw_histograms, draw_note, label_rows, limit_ticks
from boldlens.figures.formatting import format_quantity
from boldlens.figures.inputs import FigureInputs, filter_rows, format_model_title
from boldlens.figures.style import (
    COLUMN,
    GREY,
    RED,
    add_top_legend,
    create_figure,
    get_colour,
    truncate_label,
)
from boldlens.study.shift import MIN_SHIFT_SDS


def plot_predictions(inputs: FigureInputs) -> Figure:
    """Plot the distribution of the primary model's predictions for the new subjects."""
    table, outcome = inputs.tables["predictions"], inputs.outcome
    atlas = inputs.get_primary_atlas(table)
    rows = filter_rows(table, atlas=atlas, model=inputs.models[0]).drop_duplicates("subject")
    figure = create_figure(2.5 + 0.07 * outcome.output_count, COLUMN)
    ax = figure.add_subplot()
    if outcome.classes and rows["withheld"].any():
        draw_histograms(ax, {"": rows[outcome.columns].max(axis=1)}, (0, 1))
        target = "the likeliest class" if outcome.width > 1 else outcome.classes[1]
        ax.set(xlabel=f"Probability of {truncate_label(target, 24)}, not calibrated", xlim=(0, 1))
    elif outcome.classes:
        titles = [truncate_label(inputs.format_class_title(name), 24) for name in outcome.classes]
        groups = {}
        for index, name in enumerate(outcome.classes):
            assigned = rows[rows["predicted_class"] == name]
            column = outcome.columns[min(index, outcome.width - 1)]
            groups[f"Called {titles[index]} (n = {len(assigned):,})"] = assigned[column]
        draw_histograms(ax, groups, (0, 1))
        class_label = titles[1] if outcome.width == 1 else "the class called"
        ax.set(xlabel=f"Predicted probability of {class_label}", xlim=(0, 1))
    else:
        draw_histograms(ax, {"": rows["predicted"]})
        ax.set_xlabel(f"Predicted {truncate_label(outcome.name, 40)}")
    ax.set_title(f"{inputs.format_model_on_atlas(atlas, inputs.models[0])} (n = {len(rows):,})")
    add_top_legend(figure, ax)
    return figure


def plot_shift(inputs: FigureInputs) -> Figure:
    """Plot the standardised difference between the new and the training cohort, per measure."""
    table = inputs.select_shifts().dropna(subset="training_mean")
    model_rows = inputs.select_primary_atlas_rows(table[table["model"] != ""])
    rows = pd.concat([filter_rows(table, model=""), model_rows], ignore_index=True)
    figure = create_figure(0.9 + 0.19 * max(len(rows), 2))
    ax = figure.add_subplot()
    ax.axvspan(-MIN_SHIFT_SDS, MIN_SHIFT_SDS, color=get_colour(0), alpha=0.1, linewidth=0)
    ax.axvline(0, color=GREY, linewidth=0.6)
    for differs, group in rows.groupby("differs"):
        style: dict = (
            {"color": RED, "marker": "D"} if differs else {"color": get_colour(0), "marker": "o"}
        )
        ax.plot(group["difference"], group.index, linestyle="", **style)
    text_style: dict = {"transform": ax.get_yaxis_transform(), "va": "center"}
    ax.text(1.02, -1, "Training → new mean", **text_style)
    names = []
    for row in rows.itertuples():
        means = f"{format_quantity(row.training_mean)} → {format_quantity(row.new_mean)}"
        means += ", differs" if row.differs else ""
        ax.text(1.02, row.Index, means, color=RED if row.differs else "k", **text_style)
        if np.isnan(row.difference):
            ax.text(0.01, row.Index, "no SD: constant in training", color=GREY, **text_style)
        name = truncate_label(inputs.format_shift_title(row.measure))
        if row.model or row.measure == "connectivity":
            title = format_model_title(row.model) if row.model else None
            name += f" ({title or inputs.format_atlas_title(row.atlas)})"
        names.append(name)
    if rows.empty:
        draw_note(ax, "The training cohort was too small to be described")
    x_limit = 1.1 * np.nanmax([1, *rows["difference"].abs()])
    ax.set(xlabel="New minus training cohort (training SDs)", xlim=(-x_limit, x_limit))
    limit_ticks(ax, "x")
    label_rows(ax, names)
    return figure
