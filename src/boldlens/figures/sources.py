"""Figures with a row per source, baseline or outcome."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from boldlens.figures.charts import (
    REFERENCE_LINE_STYLE,
    compute_dodge,
    configure_score_axis,
    draw_intervals,
    draw_note,
    label_rows,
    limit_ticks,
)
from boldlens.figures.formatting import format_p_value
from boldlens.figures.inputs import FigureInputs
from boldlens.figures.style import (
    add_panel_letters,
    add_top_legend,
    create_figure,
    get_colour,
    get_series_style,
    truncate_label,
)

MAX_DRAWN_OUTCOMES = 40  # per metric
_ESTIMATE_COLUMNS = ["ci_low", "value", "ci_high"]


def plot_sources(inputs: FigureInputs) -> Figure:
    """Plot the score of the stack and of each source, beside each source's weight."""
    outcome, sources = inputs.outcome, inputs.tables["sources"]
    stack = inputs.select_rows("chance", model="stack").rename(columns={outcome.metric: "value"})
    rows = np.arange(1, len(sources) + 1)
    figure = create_figure(0.9 + 0.22 * (len(sources) + 1))
    score_ax, weight_ax = figure.subplots(1, 2, width_ratios=[2, 1])
    draw_intervals(score_ax, stack, np.zeros(1), 1, "Stack")
    draw_intervals(score_ax, sources, rows, 0, "Source")
    values = pd.concat([stack, sources])[_ESTIMATE_COLUMNS]
    configure_score_axis(score_ax, outcome.metric, values, outcome.chance)
    weight_ax.barh(rows, sources["weight"], 0.6, color=get_colour(0))
    weight_ax.set_xlabel("Weight in the stack")
    limit_ticks(weight_ax, "x")
    weight_ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    label_rows(score_ax, ["Stack", *map(truncate_label, sources["source"])], [weight_ax])
    add_panel_letters([score_ax, weight_ax])
    return figure


def plot_added_value(inputs: FigureInputs) -> Figure:
    """Plot each baseline's score, the brain's and that of both, beside the paired gain."""
    outcome, table = inputs.outcome, inputs.tables["added_value"]
    rows = np.arange(len(table))
    figure = create_figure(1.2 + 0.4 * len(table))
    score_ax, gain_ax = figure.subplots(1, 2)
    titles = {
        "baseline_value": "Baseline alone",
        "brain_value": "fMRI alone",
        "combined_value": "Both",
    }
    for index, (column, title) in enumerate(titles.items()):
        positions = rows + compute_dodge(index, len(titles))
        score_ax.plot(
            table[column], positions, linestyle="", label=title, **get_series_style(index)
        )
    configure_score_axis(score_ax, outcome.metric, table[list(titles)], outcome.chance)
    draw_intervals(gain_ax, table.rename(columns={"difference": "value"}), rows, 2, "Gain")
    gain_ax.axvline(0, **REFERENCE_LINE_STYLE)
    gain_ax.set_xlabel(f"Gain in {inputs.metric_title} over the baseline")
    limit_ticks(gain_ax, "x")
    label_rows(score_ax, list(map(truncate_label, table["baseline"])), [gain_ax])
    if table.empty:
        draw_note(score_ax, "No baseline is known")
    add_top_legend(figure, score_ax)
    add_panel_letters([score_ax, gain_ax])
    return figure


def plot_outcomes(table: pd.DataFrame, display_names: Mapping[str, str] = frozendict()) -> Figure:
    """Plot the rows of outcomes.tsv with the highest scores, in a panel per metric."""
    titles = {name.casefold(): title for name, title in display_names.items()}
    table = table.assign(label=table["label"].str.casefold().map(titles).fillna(table["label"]))
    ranked = table.sort_values("value", ascending=False, kind="stable")
    panels = dict(iter(ranked.groupby("metric").head(MAX_DRAWN_OUTCOMES).groupby("metric")))
    counts = [len(rows) for rows in panels.values()]
    figure = create_figure(0.3 + 0.7 * len(panels) + 0.2 * sum(counts), 0.75)
    axes = figure.subplots(len(panels), squeeze=False, height_ratios=counts)[:, 0]
    for ax, (metric, rows) in zip(axes, panels.items(), strict=True):
        for index, (is_above, title) in enumerate(
            ((True, "Above chance"), (False, "Not above chance"))
        ):
            mask = (rows["above_chance"] == is_above).to_numpy()
            draw_intervals(ax, rows[mask], np.flatnonzero(mask), index, title)
        configure_score_axis(ax, metric, rows[_ESTIMATE_COLUMNS], 0.5 if metric == "auroc" else 0)
        label_rows(ax, list(map(truncate_label, rows["label"])))
        style: dict = {"transform": ax.get_yaxis_transform(), "va": "center", "fontsize": "small"}
        for position, p in enumerate(rows["p_adjusted"]):
            ax.text(1.02, position, format_p_value(p), **style)
    axes[0].text(
        1.02, 1.02, "Adjusted p", transform=axes[0].transAxes, va="bottom", fontsize="small"
    )
    add_top_legend(figure, axes[0])
    add_panel_letters(axes)
    return figure
