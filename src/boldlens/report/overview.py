"""The report on a list of outcomes, which links to the report of each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from boldlens.cohort.outcome_lists import is_reported, name_outcome_directory
from boldlens.figures.formatting import format_percent
from boldlens.figures.inputs import METRIC_TITLES, format_model_title
from boldlens.figures.sources import MAX_DRAWN_OUTCOMES
from boldlens.report.page import embed_figure, load_page_template
from boldlens.report.tables import (
    MAX_ROWS,
    Cell,
    Column,
    Table,
    make_count_column,
    make_estimate_column,
    make_flag_column,
    make_p_value_column,
    make_text_column,
)
from boldlens.settings import Settings


def render_overview(
    table: pd.DataFrame, figure_path: Path, provenance: Mapping[str, Any], remark: str
) -> str:
    """Render report.html from outcomes.tsv, its figure and the study's provenance."""
    settings = Settings.model_validate(provenance["settings"])
    level = format_percent(1 - settings.statistics.alpha)
    model = format_model_title(table["model"].iloc[0])
    names = []
    for label, is_above in zip(table["label"], table["above_chance"], strict=True):
        has_report = is_reported(label, is_above, settings.reported_outcomes)
        link = f"outcomes/{name_outcome_directory(label)}/report.html" if has_report else ""
        names.append(Cell(settings.get_display_name(label), link=link))
    columns = [
        Column("Outcome", names),
        make_count_column("Subjects", table["subjects"]),
        make_text_column("Metric", table["metric"].map(METRIC_TITLES)),
        make_estimate_column("Score", table, "value"),
        make_p_value_column("p", table["p"]),
        make_p_value_column("Adjusted p", table["p_adjusted"]),
        make_flag_column("Above chance", table["above_chance"]),
        make_text_column("By confounds", table["verdict"].str.replace("_", " ")),
    ]
    note = f"{model}, with {level} confidence intervals. "
    note += "A linked outcome has a report of its own, in the results directory."
    caption = (
        f"The score of {model} in held-out subjects, with its {level} confidence interval. Dotted "
        "lines mark chance."
    )
    if table["metric"].value_counts().max() > MAX_DRAWN_OUTCOMES:
        caption += f" Each panel shows its {MAX_DRAWN_OUTCOMES} highest scores."
    above = table[table["above_chance"]]
    return load_page_template("overview.html").render(
        settings=settings,
        provenance=provenance,
        remark=remark,
        model=model,
        outcome_count=len(table),
        above_count=len(above),
        verdict_counts=above["verdict"].value_counts().to_dict(),
        figure=embed_figure("outcomes", "Prediction of each outcome", caption, figure_path),
        table=Table("outcomes", "All outcomes", note, columns),
        max_rows=MAX_ROWS,
    )
