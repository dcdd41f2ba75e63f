"""Figures of the cohort's quality, motion and ages."""

import re

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boldlens.figures.charts import (
    compute_dodge,
    draw_histograms,
    draw_note,
    draw_scatter,
    label_rows,
    limit_ticks,
    select_largest_sites,
)
from boldlens.figures.formatting import format_fixed, format_p_statement
from boldlens.figures.inputs import FigureInputs, filter_rows
from boldlens.figures.style import (
    COLUMN,
    GREY,
    add_panel_letters,
    add_top_legend,
    create_figure,
    get_colour,
    truncate_label,
)
from boldlens.stats.demographics import parse_numeric_cells


def plot_quality(inputs: FigureInputs) -> Figure:
    """Plot the counts of exclusions and dead regions, by class and site."""
    losses = inputs.tables["losses"]
    strata = losses.drop_duplicates(["by", "name"])
    sites = select_largest_sites(filter_rows(strata, by="site"))
    strata = pd.concat([strata[strata["by"] != "site"], sites])
    panels = {"subjects_lost": "Subjects lost", "runs_excluded": "Runs excluded"}
    if losses["runs_excluded"].equals(losses["subjects_lost"]):
        del panels["runs_excluded"]
    panels["dead_regions"] = "Dead regions per run used"
    atlas_count = len(inputs.atlases)
    figure = create_figure(0.9 + len(strata) * (0.1 + 0.035 * atlas_count))
    axes = figure.subplots(1, len(panels))
    for ax, (column, title) in zip(axes, panels.items(), strict=True):
        for index, atlas in enumerate(inputs.atlases.values()):
            rows = strata[["by", "name"]].merge(filter_rows(losses, atlas=atlas.name), how="left")
            rows = rows[rows[column] > 0]
            positions = rows.index + compute_dodge(index, atlas_count, 0.75)
            ax.barh(positions, rows[column], 0.75 / atlas_count, color=get_colour(index))
            ax.plot([], "s", color=get_colour(index), label=atlas.title)
        ax.set(xlabel=title, xlim=(0, max(1, 1.05 * losses[column].max())))
        limit_ticks(ax, "x", integer=column != "dead_regions")
        if not losses[column].any():
            draw_note(ax, "None")
        if len(sites):
            ax.axhline(len(strata) - len(sites) - 0.5, color=GREY, linewidth=0.5)
    formatters = {
        "class": inputs.format_class_title,
        "site": "Site {}".format,
        "cohort": lambda _: "All",
    }
    names = [
        f"{truncate_label(formatters[row.by](row.name))} (n = {row.subjects:,})"
        for row in strata.itertuples()
    ]
    label_rows(axes[0], names, axes[1:])
    add_top_legend(figure, axes[0])
    add_panel_letters(axes)
    return figure


def plot_motion(inputs: FigureInputs) -> Figure:
    """Plot head motion by class, or against a continuous outcome."""
    subjects = inputs.tables["subjects"].dropna(subset="motion")
    label = f"Mean {inputs.motion_measure} (mm)"
    figure = create_figure(2.5 + 0.07 * inputs.outcome.output_count, COLUMN)
    ax = figure.add_subplot()
    if inputs.outcome.classes or subjects["label"].isna().all():
        _draw_class_histograms(ax, inputs, subjects.assign(value=subjects["motion"]))
        ax.set(xlabel=label, xlim=(0, None))
    else:
        draw_scatter(ax, subjects["label"], subjects["motion"])
        ax.set(xlabel=truncate_label(inputs.outcome.name, 50), ylabel=label, ylim=(0, None))
    effect_titles = {"cohens_d": "Cohen's d", "F": "Welch's F", "r": "Pearson's r"}
    for _, test in inputs.select_rows("motion", note="").head(1).iterrows():
        effect_sizes = (
            f"{name} = {format_fixed(test[key])}"
            for key, name in effect_titles.items()
            if key in test
        )
        ax.set_title(", ".join([*effect_sizes, format_p_statement(test["p"])]))
    add_top_legend(figure, ax)
    return figure


def plot_ages(inputs: FigureInputs) -> Figure:
    """Plot FXP-Net's Figure 1: ages in years, or in bands as in HCP's open-access table."""
    subjects = inputs.tables["subjects"].query("age != ''")
    figure = create_figure(2.5 + 0.07 * inputs.outcome.output_count, COLUMN)
    ax = figure.add_subplot()
    years = parse_numeric_cells(subjects["age"])
    if years.notna().all():
        _draw_class_histograms(ax, inputs, subjects.assign(value=years))
    else:
        bands = sorted(
            set(subjects["age"]), key=lambda band: ([*map(int, re.findall(r"\d+", band))], band)
        )
        classes = _group_by_class(inputs, subjects)
        for index, (name, members) in enumerate(classes.items()):
            counts = members["age"].value_counts().reindex(bands, fill_value=0)
            positions = np.arange(len(bands)) + compute_dodge(index, len(classes), 0.8)
            ax.bar(positions, counts, 0.76 / len(classes), color=get_colour(index), label=name)
        ax.set_xticks(range(len(bands)), bands)
        limit_ticks(ax, "y", integer=True)
    ax.set(xlabel="Age (years)", ylabel="Subjects")
    add_top_legend(figure, ax)
    return figure


def _group_by_class(inputs: FigureInputs, subjects: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Group the subjects by class, keyed by legend label. Unlabelled subjects form a group."""
    titles = {name: inputs.format_class_title(name) for name in inputs.outcome.classes} | {
        "": "Unknown"
    }
    members = ((title, subjects[subjects["class"] == name]) for name, title in titles.items())
    return {
        f"{truncate_label(title)} (n = {len(rows):,})": rows for title, rows in members if len(rows)
    }


def _draw_class_histograms(ax: Axes, inputs: FigureInputs, subjects: pd.DataFrame) -> None:
    draw_histograms(
        ax, {name: rows["value"] for name, rows in _group_by_class(inputs, subjects).items()}
    )
