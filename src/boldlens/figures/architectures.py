"""Figures 2 to 8 of the architecture paper. Points are scores, and lines their intervals."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boldlens.atlases.region_sets import WHOLE_BRAIN
from boldlens.figures.charts import REFERENCE_LINE_STYLE, compute_dodge, configure_score_axis
from boldlens.figures.formatting import format_fixed
from boldlens.figures.inputs import FigureInputs, filter_rows, format_model_title
from boldlens.figures.style import (
    LIGHT_GREY,
    add_panel_letters,
    count_legend_columns,
    create_figure,
    get_colour,
    get_series_style,
)
from boldlens.training.views import SHUFFLES

_PANEL_COLUMNS = ["atlas", "task"]


def plot_networks_by_run(inputs: FigureInputs, is_rest: bool) -> Figure:
    """Plot Figure 2 (rest) or 3 (task): scores per network, with a panel per run."""
    scores = _select_scores(inputs, "networks")
    scores = scores[(scores["task"] == "rest") == is_rest]
    return _plot_point_panels(
        inputs, scores, ["atlas", "run"], "region_set", "model", _sort_region_sets_by_size(scores)
    )


def plot_network_comparison(inputs: FigureInputs) -> Figure:
    """Plot Figure 4 for the first model: by run, against random regions, and rest against task."""
    scores = _select_scores(inputs, "networks", "random_sets")
    first = scores.sort_values("experiment", ascending=False, kind="stable").iloc[0]
    scores = filter_rows(scores, atlas=first["atlas"], model=first["model"])
    network_scores = filter_rows(scores, experiment="networks")
    network_means = network_scores.groupby("region_set")["value"].mean()
    order = list(network_means.sort_values(ascending=False).index)
    means = _average_over_runs(scores, ["task", "experiment", "region_set"])
    means["series"] = means["task"] + np.where(
        means["experiment"] == "networks", "", ", as many random regions"
    )
    tasks = sorted(set(network_scores["task"]), key=lambda task: task != "rest")

    layout = [["runs", "runs"]] if network_scores["run"].nunique() > 1 else []
    layout += [["means", "means"], ["pairs", "key"]] if len(tasks) > 1 else [["means", "means"]]
    figure = create_figure(2.6 * len(layout))
    axes = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    model_label = (
        f"{format_model_title(first['model'])} on {inputs.format_atlas_title(first['atlas'])}"
    )
    panels = {
        "runs": (network_scores, "run", "by run"),
        "means": (means, "series", "mean over runs"),
    }
    for name, (rows, series, title) in panels.items():
        if name not in axes:
            continue
        _draw_points(axes[name], rows, "region_set", series, order)
        _configure_y_axis(axes[name], inputs, rows)
        axes[name].set_title(f"{model_label}, {title}")
        axes[name].legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    if len(tasks) > 1:
        by_task = filter_rows(means, experiment="networks").pivot_table(
            "value", "region_set", "task"
        )
        _draw_task_against_rest(
            axes["pairs"], axes.pop("key"), inputs, by_task.loc[order, tasks[:2]]
        )
    add_panel_letters(axes.values())
    return figure


def plot_univariate(inputs: FigureInputs) -> Figure:
    """Plot Figure 5: scores from each network's mean series."""
    scores = _select_scores(inputs, "univariate")
    means = _average_over_runs(scores, [*_PANEL_COLUMNS, "region_set", "model"])
    return _plot_point_panels(
        inputs,
        means,
        _PANEL_COLUMNS,
        "region_set",
        "model",
        _sort_region_sets_by_size(scores),
        "mean series",
    )


def plot_shuffles(inputs: FigureInputs) -> Figure:
    """Plot Figure 6: scores after shuffling the training data, and the test data too."""
    panels = [*_PANEL_COLUMNS, "model", "region_set"]
    means = _average_over_runs(_select_scores(inputs, "shuffles"), [*panels, "condition"])
    condition_parts = means["condition"].str.partition(" ")
    series = {"": "Not shuffled", "training": "Training data shuffled", "both": "All data shuffled"}
    means = means.assign(shuffle=condition_parts[0], series=condition_parts[2].map(series))
    return _plot_point_panels(inputs, means, panels, "shuffle", "series", ["intact", *SHUFFLES])


def plot_durations(inputs: FigureInputs) -> Figure:
    """Plot Figure 7: scores against the duration of the cropped runs."""
    panels = [*_PANEL_COLUMNS, "model"]
    means = _average_over_runs(
        _select_scores(inputs, "durations"), [*panels, "region_set", "condition"]
    )

    def draw_panel(ax: Axes, rows: pd.DataFrame) -> None:
        for index, (name, line) in enumerate(rows.groupby("region_set", sort=False)):
            seconds = line["condition"].astype(float)
            ax.fill_between(
                seconds, line["ci_low"], line["ci_high"], color=get_colour(index), alpha=0.12, lw=0
            )
            ax.plot(seconds, line["value"], label=_format_name(name), **get_series_style(index))
        ax.set(xlabel="Duration (s)", xlim=(0, None))

    return _plot_stacked_panels(inputs, means, panels, draw_panel)


def plot_across_regions(inputs: FigureInputs) -> Figure:
    """Plot Figure 8: scores when convolving across time or across regions."""
    scores = _select_scores(inputs, "across_regions")
    panels = [*_PANEL_COLUMNS, "model"]
    means = _average_over_runs(scores, [*panels, "region_set", "condition"])
    means["series"] = "Convolved across " + means["condition"]
    return _plot_point_panels(
        inputs, means, panels, "region_set", "series", _sort_region_sets_by_size(scores)
    )


def plot_readout(inputs: FigureInputs) -> Figure:
    """Plot each model's score with the mean readout and the single-frame readout."""
    means = _average_over_runs(
        _select_scores(inputs, "readout"), [*_PANEL_COLUMNS, "model", "condition"]
    )
    means["series"] = np.where(means["condition"] == "mean", "Mean over time", "One frame")
    return _plot_point_panels(
        inputs, means, _PANEL_COLUMNS, "model", "series", list(means["model"].unique())
    )


def _select_scores(inputs: FigureInputs, *experiments: str) -> pd.DataFrame:
    scores = inputs.select_rows("architectures", metric=inputs.outcome.metric)
    return scores[scores["experiment"].isin(experiments)]


def _average_over_runs(scores: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Runs share their subjects, so their intervals are averaged, not narrowed."""
    return scores.groupby(keys, sort=False, as_index=False)[["value", "ci_low", "ci_high"]].mean()


def _sort_region_sets_by_size(scores: pd.DataFrame) -> list[str]:
    return list(
        scores.sort_values("regions", ascending=False, kind="stable")["region_set"].unique()
    )


def _plot_point_panels(
    inputs: FigureInputs,
    scores: pd.DataFrame,
    panels: list[str],
    category: str,
    series: str,
    order: Sequence[str],
    title_suffix: str = "",
) -> Figure:
    def draw_panel(ax: Axes, rows: pd.DataFrame) -> None:
        _draw_points(ax, rows, category, series, order)

    width_fraction = min(1, 0.35 + 0.11 * len(order))
    return _plot_stacked_panels(inputs, scores, panels, draw_panel, title_suffix, width_fraction)


def _plot_stacked_panels(
    inputs: FigureInputs,
    scores: pd.DataFrame,
    panels: list[str],
    draw_panel: Callable[[Axes, pd.DataFrame], None],
    title_suffix: str = "",
    width_fraction: float = 1,
) -> Figure:
    """Stack one panel per combination of the `panels` columns, under one legend."""
    groups = scores.groupby(panels, sort=False)
    figure = create_figure(1.2 + 1.5 * max(groups.ngroups, 1), width_fraction)
    axes = figure.subplots(max(groups.ngroups, 1), sharex=True, sharey=True, squeeze=False)[:, 0]
    for ax, (key, rows) in zip(axes, groups, strict=False):
        draw_panel(ax, rows)
        _configure_y_axis(ax, inputs, scores)
        title_parts = [
            inputs.format_atlas_title(key[0]),
            *(_format_name(name) for name in key[1:] if name != "all"),
        ]
        ax.set_title(", ".join([*title_parts, title_suffix] if title_suffix else title_parts))
        ax.label_outer()
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(
        handles, labels, loc="outside upper left", ncols=count_legend_columns(figure, labels)
    )
    add_panel_letters(axes)
    return figure


def _draw_points(
    ax: Axes, scores: pd.DataFrame, category: str, series: str, order: Sequence[str]
) -> None:
    groups = scores.groupby(series, sort=False)
    for index, (name, rows) in enumerate(groups):
        positions = rows[category].map(list(order).index) + compute_dodge(
            index, groups.ngroups, 0.7
        )
        ax.vlines(
            positions, rows["ci_low"], rows["ci_high"], color=get_colour(index), linewidth=0.7
        )
        ax.plot(
            positions,
            rows["value"],
            linestyle="",
            ms=3,
            label=_format_name(name),
            **get_series_style(index),
        )
    for index in range(1, len(order), 2):
        ax.axvspan(index - 0.5, index + 0.5, color=LIGHT_GREY, zorder=0, linewidth=0)
    rotation: dict = (
        {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if len(order) > 7 else {}
    )
    names = [
        _format_name(name) if rotation else _format_name(name).replace(" per", "\nper")
        for name in order
    ]
    ax.set_xticks(range(len(order)), names, **rotation)
    ax.set_xlim(-0.5, len(order) - 0.5)


def _draw_task_against_rest(
    ax: Axes, legend_ax: Axes, inputs: FigureInputs, by_task: pd.DataFrame
) -> None:
    for index, (name, (rest, task)) in enumerate(by_task.iterrows()):
        style: dict = get_series_style(index) | {"marker": "os"[index // 10 % 2]}
        ax.plot(rest, task, linestyle="", label=_format_name(name), mec="k", mew=0.3, **style)
    for axis in "xy":
        configure_score_axis(ax, inputs.outcome.metric, by_task, None, axis)
    ax.plot(ax.get_xlim(), ax.get_xlim(), **REFERENCE_LINE_STYLE)
    first, second = by_task.columns
    ax.set(xlabel=f"{inputs.metric_title}, {first}", ylabel=f"{inputs.metric_title}, {second}")
    ax.set_title(f"Across region sets, r = {format_fixed(by_task.corr().iloc[0, 1])}")
    legend_ax.legend(*ax.get_legend_handles_labels(), loc="center left", ncols=2)
    legend_ax.axis("off")


def _configure_y_axis(ax: Axes, inputs: FigureInputs, scores: pd.DataFrame) -> None:
    values = scores[["ci_low", "value", "ci_high"]]
    configure_score_axis(ax, inputs.outcome.metric, values, inputs.outcome.chance, "y")


def _format_name(name: str) -> str:
    """Return the display name of a built-in name. A user's name is unchanged."""
    is_builtin = name in (WHOLE_BRAIN, "intact", *SHUFFLES)
    return name.replace("_", " ").capitalize() if is_builtin else format_model_title(name)
