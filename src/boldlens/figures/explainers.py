"""Figures and tables of the CLCEM paper, and of the comparison of explainers."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from boldlens.explain.explainers import EXPLAINERS
from boldlens.figures.brain import plot_ranked_maps
from boldlens.figures.charts import (
    REFERENCE_LINE_STYLE,
    compute_dodge,
    configure_score_axis,
    draw_intervals,
    label_rows,
    limit_ticks,
)
from boldlens.figures.inputs import METRIC_TITLES, FigureInputs, filter_rows, format_model_title
from boldlens.figures.paper_tables import tabulate_mean_and_sd
from boldlens.figures.style import add_panel_letters, add_top_legend, create_figure, get_colour

_MAX_FEATURES = 50
_ROW_KEY_COLUMNS = ["atlas", "run", "model", "explainer", "explained", "region_set"]


def plot_explainer_comparison(inputs: FigureInputs) -> Figure:
    """Plot the score on each explainer's regions, its gain over all regions, and its stability."""
    scores, metric = inputs.tables["explainers"], inputs.outcome.metric
    row_keys = scores[_ROW_KEY_COLUMNS].drop_duplicates()
    figure = create_figure(1.1 + 0.24 * len(row_keys))
    axes = figure.subplots(1, 3, width_ratios=(3, 3, 2))
    protocols = {"default": "Selected within each training fold"}
    if (scores["protocol"] == "published").any():
        protocols["published"] = "Selected on all subjects, as published (optimistic)"
    positions = np.arange(len(row_keys))
    for index, (protocol, label) in enumerate(protocols.items()):
        rows = row_keys.merge(filter_rows(scores, protocol=protocol, metric=metric), how="left")
        gains = rows.assign(value=rows["gain"], ci_low=rows["gain_low"], ci_high=rows["gain_high"])
        for ax, values in zip(axes, (rows, gains), strict=False):
            draw_intervals(
                ax, values, positions + compute_dodge(index, len(protocols)), index, label
            )
    stability = row_keys.merge(filter_rows(scores, metric="stability"), how="left")["value"]
    axes[2].barh(positions, stability, 0.5, color=get_colour(0))
    axes[2].set_xlim(np.nanmin([0, *stability]), 1)
    configure_score_axis(
        axes[0], metric, filter_rows(scores, metric=metric)[["ci_low", "ci_high"]], None
    )
    labels = (inputs.metric_title, "Gain over all regions", "Stability between folds")
    for ax, label in zip(axes, labels, strict=True):
        ax.set_xlabel(label)
        limit_ticks(ax, "x")
    for ax in axes[1:]:
        ax.axvline(0, **REFERENCE_LINE_STYLE)
    label_rows(axes[0], _format_row_labels(inputs, row_keys), axes[1:])
    add_top_legend(figure, axes[0])
    add_panel_letters(axes)
    return figure


def plot_causal_metric(inputs: FigureInputs) -> Figure:
    """Plot CLCEM's Figure 4, for a seeded sample of the first fit's features, held out."""
    concepts = inputs.tables["concepts"]
    first_fit = filter_rows(
        concepts, **concepts.iloc[0][["atlas", "run", "seed", "fold"]].to_dict()
    )
    sample = first_fit.sample(min(_MAX_FEATURES, len(first_fit)), random_state=0)
    sample = sample.sort_values("feature")
    figure = create_figure(3)
    ax = figure.subplots()
    positions = np.arange(len(sample))
    ax.bar(positions, sample["own"], 0.7, color=get_colour(1), label="The feature's own region")
    box_statistics = {"whislo": "min", "q1": "q1", "med": "median", "q3": "q3", "whishi": "max"}
    boxes = [
        {key: row[f"others_{name}"] for key, name in box_statistics.items()}
        for _, row in sample.iterrows()
    ]
    line_style = {"color": get_colour(0), "linewidth": 0.7}
    box_styles = dict.fromkeys(("boxprops", "whiskerprops", "capprops", "medianprops"), line_style)
    ax.bxp(boxes, positions, widths=0.5, showfliers=False, label="All other regions", **box_styles)  # type: ignore[arg-type]
    ax.set_xticks(positions, sample["feature"], fontsize="small", rotation=90)
    ax.set(
        xlabel="Feature", ylabel="Causal metric, scaled (lower is stronger)", xlim=(-1, len(sample))
    )
    strongest_fraction = (concepts["error_ratio"] < 1).mean()
    ax.set_title(
        "On held-out subjects, the own region is strongest for "
        f"{strongest_fraction:.0%} of all features"
    )
    figure.legend(loc="outside upper left", ncols=2)
    return figure


def plot_clcem_top_regions(inputs: FigureInputs) -> Figure:
    """Plot CLCEM's Figure 5: the ten regions with the highest score."""
    rows = {
        atlas: (
            f"{atlas.title}: the regions with the highest CLCEM score",
            inputs.select_rows("regions", atlas=atlas.name, model="clcem", level="clcem"),
        )
        for atlas in inputs.mapped_atlases
    }
    return plot_ranked_maps(rows)


def format_top_regions_table(inputs: FigureInputs) -> pd.DataFrame:
    """Format CLCEM's Table 1, with scores scaled as in Eq. 14."""
    tables = []
    for atlas in inputs.atlases.values():
        regions = inputs.select_rows("regions", atlas=atlas.name, model="clcem", level="clcem")
        scaled = (regions["evidence"] - regions["evidence"].min()) / np.ptp(regions["evidence"])
        region_numbers = atlas.find_region_indices(regions["key"].to_numpy()) + 1
        table = pd.DataFrame(
            {"Atlas": atlas.title, "No.": region_numbers, "ROI": regions["name"], "Score": scaled}
        )
        tables.append(
            table.assign(**{"Vote ratio": regions["vote_ratio"]}).nlargest(10, "Score").round(3)
        )
    return pd.concat(tables)


def format_comparison_table(inputs: FigureInputs) -> pd.DataFrame:
    """Format CLCEM's Table 2, as mean and SD over the folds."""
    scores = inputs.tables["explainers"].query("metric != 'stability'")
    table = tabulate_mean_and_sd(scores, [*_ROW_KEY_COLUMNS, "protocol"], inputs.outcome)
    table = table.sort_values("protocol", kind="stable")
    table.insert(0, "Regions", _format_row_labels(inputs, table))
    headings = METRIC_TITLES | {"protocol": "Protocol"}
    return table.drop(columns=_ROW_KEY_COLUMNS).rename(columns=headings)


def _format_row_labels(inputs: FigureInputs, rows: pd.DataFrame) -> list[str]:
    """Label each row, with only those of its model, atlas and run that vary between rows."""
    selections = rows[rows["explainer"] != "none"]
    has_several_models = selections.groupby("explainer")["explained"].nunique() > 1
    labels = []
    for row in rows.itertuples():
        label_parts = ["All regions"]
        if row.explainer != "none":
            explained = (
                f" of {format_model_title(row.explained)}"
                if has_several_models[row.explainer]
                else ""
            )
            label_parts = [EXPLAINERS[row.explainer].title + explained, row.region_set]
        titles = {
            "model": format_model_title(row.model),
            "atlas": inputs.format_atlas_title(row.atlas),
            "run": row.run,
        }
        label_parts += [title for column, title in titles.items() if rows[column].nunique() > 1]
        labels.append(", ".join(label_parts))
    return labels
