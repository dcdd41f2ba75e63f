"""Figures of predictive performance: scores, permutation tests and learning curves."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from boldlens.figures.charts import (
    compute_dodge,
    configure_score_axis,
    count_score_decimals,
    draw_intervals,
    draw_note,
    label_rows,
    limit_ticks,
)
from boldlens.figures.formatting import format_fixed, format_p_statement
from boldlens.figures.inputs import FigureInputs, filter_rows, format_model_title
from boldlens.figures.style import (
    COLUMN,
    add_panel_letters,
    add_top_legend,
    create_figure,
    create_panel_grid,
    get_colour,
    get_series_style,
    truncate_label,
)

_ESTIMATE_COLUMNS = ["ci_low", "value", "ci_high"]


def plot_performance(inputs: FigureInputs) -> Figure:
    """Plot each model's scores on each atlas, with their confidence intervals."""
    scores, outcome = inputs.tables["performance"], inputs.outcome
    row_keys = scores[["model", "run", "protocol"]].drop_duplicates()
    row_keys = row_keys.sort_values(  # groups the rows by model, in order of first appearance
        "model", key=lambda models: pd.Series(pd.factorize(models)[0]), kind="stable"
    )
    atlases = list(dict.fromkeys([*inputs.atlases, *scores["atlas"]]))
    chances: dict[str, float | None] = {outcome.metric: outcome.chance}
    chances |= {"balanced_accuracy": 1 / outcome.output_count} if outcome.classes else {"mae": None}
    figure = create_figure(0.9 + len(row_keys) * (0.14 + 0.09 * len(atlases)))
    axes = figure.subplots(1, 2)
    for ax, (metric, chance) in zip(axes, chances.items(), strict=True):
        for index, atlas in enumerate(atlases):
            rows = row_keys.merge(filter_rows(scores, atlas=atlas, metric=metric), how="left")
            positions = np.arange(len(row_keys)) + compute_dodge(index, len(atlases), 0.85)
            draw_intervals(ax, rows, positions, index, inputs.format_atlas_title(atlas))
            text_style: dict = {
                "transform": ax.get_yaxis_transform(),
                "va": "center",
                "fontsize": "small",
            }
            for position, value in zip(positions, rows["value"], strict=True):
                if pd.notna(value):
                    ax.text(
                        1.02,
                        position,
                        format_fixed(value, count_score_decimals(metric, value)),
                        **text_style,
                    )
        ax.set_title(inputs.format_atlas_title(atlases[0]) if len(atlases) == 1 else "")
        values = filter_rows(scores, metric=metric)[_ESTIMATE_COLUMNS].to_numpy()
        configure_score_axis(
            ax, metric, np.append(values, 0) if metric == "mae" else values, chance
        )
    names = []
    for row in row_keys.itertuples():
        name = truncate_label(format_model_title(row.model))
        name = name if row.run == "all" else f"{name}, {truncate_label(row.run)}"
        is_published = row.protocol == "published"
        names.append(f"{name}\n(as published: optimistic)" if is_published else name)
    label_rows(axes[0], names, axes[1:])
    add_top_legend(figure, axes[0], 5)
    add_panel_letters(axes)
    return figure


def plot_permutations(inputs: FigureInputs) -> Figure:
    """Plot each permuted model's null distribution, with its observed score."""
    nulls = inputs.select_primary_atlas_rows(inputs.tables["permutations"])
    groups = nulls.groupby(["atlas", "model"], sort=False)
    figure, axes = create_panel_grid(groups.ngroups, 2.1)
    for ax, ((atlas, model), rows) in zip(axes, groups, strict=False):
        observed, *null_scores = rows.sort_values("permutation")["value"]
        bin_count = int(min(len(null_scores) ** 0.5 + 4, 30))
        counts, bins = np.histogram(pd.Series(null_scores).dropna(), bin_count)
        ax.stairs(counts, bins, fill=True, color="#bdbdbd")
        ax.axvline(observed, color=get_colour(0), linewidth=1.5, clip_on=False)
        configure_score_axis(ax, inputs.outcome.metric, rows["value"], inputs.outcome.chance)
        limit_ticks(ax, "y", integer=True)
        p = inputs.select_rows("chance", atlas=atlas, model=model)["p"].iloc[0]
        finding = f"{inputs.format_primary_score(observed)}, {format_p_statement(p)}"
        ax.set(title=f"{inputs.format_model_on_atlas(atlas, model)}\n{finding}")
        ax.set_ylabel(f"Permutations (of {len(null_scores):,})")
    if nulls.empty:
        draw_note(axes[0], "No model was refitted on permuted outcomes")
    add_panel_letters(axes)
    return figure


def plot_learning_curve(inputs: FigureInputs) -> Figure:
    """Plot each model's score against the number of training subjects."""
    curves = inputs.select_primary_atlas_rows(inputs.tables["learning_curve"])
    figure = create_figure(2.6 + 0.14 * curves["model"].nunique(), COLUMN)
    ax = figure.add_subplot()
    for (atlas, model), curve in curves.groupby(["atlas", "model"], sort=False):
        index = inputs.get_model_index(model)
        title = inputs.format_model_on_atlas(atlas, model)
        sizes = curve["training_subjects"]
        ax.fill_between(
            sizes, curve["ci_low"], curve["ci_high"], color=get_colour(index), alpha=0.15, lw=0
        )
        ax.plot(sizes, curve["value"], label=title, **get_series_style(index))
        ax.set_title(title if len(curve) == len(curves) else "")
    configure_score_axis(
        ax, inputs.outcome.metric, curves[_ESTIMATE_COLUMNS], inputs.outcome.chance, "y"
    )
    ax.set_xlabel("Training subjects")
    if curves.empty:
        draw_note(ax, "Too few subjects for a learning curve")
        return figure
    sizes = filter_rows(curves, model=curves["model"].iloc[0])["training_subjects"]
    ax.set_xscale("log")
    ax.set_xticks(sizes, sizes.map("{:,}".format))
    ax.xaxis.set_minor_locator(NullLocator())
    add_top_legend(figure, ax)
    return figure
