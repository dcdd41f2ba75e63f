"""Figures of a result's validity: confounds, sites, subgroups and explanation checks."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boldlens.figures.charts import (
    compute_dodge,
    configure_score_axis,
    draw_intervals,
    draw_note,
    label_rows,
    limit_ticks,
    select_largest_sites,
)
from boldlens.figures.inputs import FigureInputs, filter_rows, format_measure_title
from boldlens.figures.style import (
    COLUMN_AND_A_HALF,
    GREY,
    add_panel_letters,
    add_top_legend,
    create_figure,
    get_colour,
    get_series_style,
    truncate_label,
)


def plot_confounds(inputs: FigureInputs) -> Figure:
    """Plot the scores adjusted for all confounds, and the primary model's for each confound."""
    table, outcome = inputs.tables["confounds"], inputs.outcome
    metric, adjusted_column = outcome.metric, f"{outcome.metric}_adjusted"
    primary = {"atlas": inputs.get_primary_atlas(table), "model": inputs.models[0]}
    checks = inputs.select_rows("confound_checks", **primary)
    heights = 0.3 * max(len(table), 1.5), 0.17 * max(len(checks), 2)
    figure = create_figure(1.5 + sum(heights), COLUMN_AND_A_HALF)
    joint_ax, single_ax = figure.subplots(2, height_ratios=heights)
    columns = {
        metric: "The model",
        adjusted_column: "Confounds regressed out",
        f"{metric}_confounds": "Confounds alone",
    }
    caveats = map(inputs.find_caveat, table["atlas"], table["model"], strict=True)
    table = table.assign(is_confounded=[caveat == "confounded" for caveat in caveats])
    _draw_model_rows(joint_ax, table, columns, inputs, "is_confounded")
    joint_ax.hlines(range(len(table)), table["ci_low"], table["ci_high"], color=get_colour(1))
    draw_intervals(
        single_ax, checks.assign(value=checks[adjusted_column]), np.arange(len(checks)), 1, ""
    )
    for value in filter_rows(table, **primary)[metric]:
        single_ax.axvline(value, color=get_colour(0), clip_on=False)
    names = [truncate_label(format_measure_title(name)) for name in checks["confound"]]
    if inputs.find_caveat(**primary) != "not above chance":
        verdicts = checks["verdict"].str.replace("_", " ")
        names = [f"{name} ({verdict})" for name, verdict in zip(names, verdicts, strict=True)]
    label_rows(single_ax, names)
    interval_columns = ["ci_low", "ci_high"]
    values = np.append(table[[*columns, *interval_columns]], checks[interval_columns])
    titles = "All confounds together", f"One at a time: {inputs.format_model_on_atlas(**primary)}"
    for ax, title in zip(figure.axes, titles, strict=True):
        configure_score_axis(ax, metric, values, outcome.chance)
        ax.set_title(title if len(table) else "")
    if table.empty:
        draw_note(joint_ax, "No confound could be tested")
    add_top_legend(figure, joint_ax)
    add_panel_letters(figure.axes)
    return figure


def plot_sites(inputs: FigureInputs) -> Figure:
    """Plot the scores within each site. A site with one class has no AUROC, and no point."""
    scores = inputs.select_rows("sites", metric=inputs.outcome.metric)
    return _plot_stratified_scores(inputs, scores.assign(stratum=scores["site"]), "site")


def plot_subgroups(inputs: FigureInputs) -> Figure:
    """Plot the scores within each sex and age group."""
    scores = inputs.select_rows("subgroups", metric=inputs.outcome.metric)
    scores = scores[scores.groupby("by")["value"].transform("count") > 0]  # sex, if it is the label
    names = [f"{row.by.capitalize()}: {row.subgroup}" for row in scores.itertuples()]
    return _plot_stratified_scores(
        inputs, scores.assign(stratum=names).astype({"stratum": str}), "subgroup"
    )


def plot_explanation_checks(inputs: FigureInputs) -> Figure:
    """Plot each model's scores after deleting regions, and its weight randomisation check."""
    table, metric = inputs.tables["explanation_checks"], inputs.outcome.metric
    figure = create_figure(1.1 + 0.3 * len(table))
    deletion_ax, random_ax = figure.subplots(1, 2, width_ratios=(3, 2))
    columns = {
        metric: "All regions",
        f"{metric}_without_random": "A random tenth deleted",
        f"{metric}_without_top": "The top tenth deleted",
    }
    _draw_model_rows(deletion_ax, table, columns, inputs, other_axes=[random_ax])
    configure_score_axis(deletion_ax, metric, table[list(columns)], inputs.outcome.chance)
    deletion_ax.set_title("Deleting regions")
    random_ax.barh(range(len(table)), table["correlation_with_random_weights"], 0.5, color=GREY)
    random_ax.axvline(0, color="k", linewidth=0.6)
    random_ax.set(title="Against random weights", xlabel="Rank correlation", xlim=(-1, 1))
    limit_ticks(random_ax, "x")
    add_top_legend(figure, deletion_ax)
    add_panel_letters(figure.axes)
    return figure


def _plot_stratified_scores(
    inputs: FigureInputs, scores: pd.DataFrame, stratum_kind: str
) -> Figure:
    """Plot a row per `stratum` of the subjects, with a point per model."""
    scores = inputs.select_primary_atlas_rows(scores)
    strata = select_largest_sites(scores.drop_duplicates("stratum"))
    models = scores.groupby(["atlas", "model"], sort=False)
    row_height = 0.1 + 0.05 * models.ngroups
    figure = create_figure(1 + max(len(strata), 2) * row_height, COLUMN_AND_A_HALF)
    ax = figure.add_subplot()
    for index, ((atlas, model), model_scores) in enumerate(models):
        rows = strata[["stratum"]].merge(model_scores, how="left")
        title = inputs.format_model_on_atlas(atlas, model)
        positions = np.arange(len(strata)) + compute_dodge(index, models.ngroups, 0.75)
        draw_intervals(ax, rows, positions, inputs.get_model_index(model), title)
        ax.set_title(title if models.ngroups == 1 else "")
    values = scores[["ci_low", "value", "ci_high"]][scores["stratum"].isin(strata["stratum"])]
    configure_score_axis(ax, inputs.outcome.metric, values, inputs.outcome.chance)
    ax.set_xlabel(f"{inputs.metric_title} within the {stratum_kind}")
    label_rows(
        ax, [f"{truncate_label(row.stratum)} (n = {row.subjects:,})" for row in strata.itertuples()]
    )
    is_scored = strata["stratum"].isin(scores.dropna(subset="value")["stratum"])
    for row in np.flatnonzero(~is_scored).tolist():
        style: dict = {"transform": ax.get_yaxis_transform(), "va": "center", "color": GREY}
        ax.text(0.02, row, "cannot be scored", fontsize="small", **style)
    if strata.empty:
        draw_note(ax, f"No {stratum_kind} can be scored")
    add_top_legend(figure, ax)
    return figure


def _draw_model_rows(
    ax: Axes,
    table: pd.DataFrame,
    columns: Mapping[str, str],
    inputs: FigureInputs,
    confounded_column: str = "",
    other_axes: list[Axes] | None = None,
) -> None:
    """Draw a row per atlas and model, with a point for each of `columns`."""
    for index, (column, label) in enumerate(columns.items()):
        positions = np.arange(len(table)) + compute_dodge(index, len(columns), 0.7)
        ax.plot(table[column], positions, linestyle="", label=label, **get_series_style(index))
    names = list(map(inputs.format_model_on_atlas, table["atlas"], table["model"], strict=True))
    names = (
        _mark_flagged_names(names, table[confounded_column], "confounded")
        if confounded_column
        else names
    )
    label_rows(ax, names, other_axes or ())


def _mark_flagged_names(names: list[str], flags: pd.Series, suffix: str) -> list[str]:
    return [f"{name} ({suffix})" if flag else name for name, flag in zip(names, flags, strict=True)]
