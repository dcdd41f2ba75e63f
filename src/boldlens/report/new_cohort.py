"""The summaries and tables of stored models that were applied to a new cohort."""

import numpy as np
import pandas as pd

from boldlens.figures.formatting import capitalise_first, format_quantity
from boldlens.figures.inputs import format_model_title
from boldlens.report.results import Results, Summary
from boldlens.report.scores import make_model_columns, sort_by_model_and_atlas
from boldlens.report.tables import (
    Cell,
    Column,
    Row,
    Table,
    drop_constant_columns,
    make_count_column,
    make_flag_column,
    make_number_column,
    make_text_column,
)
from boldlens.study.registry import describe_matches
from boldlens.study.shift import MIN_SHIFT_SDS
from boldlens.study.trust import select_primary_row

# Between a class's mean probability and its observed fraction. A continuous outcome may be off by
# twice this many standard deviations.
_MAX_CALIBRATION_ERROR = 0.1
_UNITS = {"tr": " s", "duration": " s", "motion": " mm"}


def select_trust(results: Results) -> Summary:
    """Select the primary model's row of trust.tsv. A missing value becomes None."""
    row = select_primary_row(results.tables["trust"], results.models[0])
    return {name: None if pd.isna(value) else value for name, value in row.items()}


def summarize_predictions(results: Results) -> Summary:
    """Summarize the primary model's predictions, with one per subject."""
    rows = results.select_primary_analysis("predictions").drop_duplicates("subject")
    summary = {
        "atlas": rows["atlas"].iloc[0],
        "is_withheld": select_trust(results)["withheld"],
        "training_matches": describe_matches(results.tables["known_subjects"]),
    }
    if not results.outcome.classes:
        return summary | rows["predicted"].agg(["mean", "min", "max"]).to_dict()
    counts = rows["predicted_class"].value_counts().to_dict()
    return summary | {"class_counts": results.order_class_counts(counts)}


def summarize_unscored_cohort(results: Results) -> Summary:
    """Count the labelled subjects of an unscored cohort, and the correct predictions by class."""
    predictions = results.select_primary_analysis("predictions").drop_duplicates("subject")
    labels = results.tables["subjects"][["subject", "label", "class"]].dropna()
    labelled_rows = predictions.merge(labels, on="subject")
    class_recalls = []
    if results.outcome.classes:
        for name, rows in labelled_rows.groupby("class"):
            correct_count = (rows["predicted_class"] == name).sum()
            class_recalls.append({"name": str(name), "correct": correct_count, "total": len(rows)})
    return {"labelled_count": len(labelled_rows), "class_recalls": class_recalls}


def summarize_shift(results: Results) -> Summary:
    """List the measures in which the new cohort differs from the training cohort.

    `large_shifts` exceed `MIN_SHIFT_SDS`. `significant_shifts` also exceed sampling variability.
    """
    shifts = results.select_shifts()
    return {
        "has_training_statistics": results.tables["shift"]["training_mean"].notna().any(),
        "significant_shifts": _list_shifts(results, shifts[shifts["differs"]]),
        "large_shifts": _list_shifts(results, shifts[shifts["difference"].abs() > MIN_SHIFT_SDS]),
    }


def summarize_calibration(results: Results) -> Summary:
    """Compare the primary model's mean prediction with the observed mean.

    With classes, return the class whose mean probability is furthest from its observed fraction.
    """
    rows = results.select_primary_analysis("calibration")
    if results.outcome.classes:
        means = {
            name: _average_bins(bins, ["probability", "share_positive"])
            for name, bins in rows.groupby("class", sort=False)
        }
        class_name = max(means, key=lambda name: abs(means[name][0] - means[name][1]))
        predicted, observed = means[class_name]
        tolerance = _MAX_CALIBRATION_ERROR
    else:
        class_name = None
        predicted, observed = _average_bins(rows, ["predicted", "observed"])
        tolerance = 2 * _MAX_CALIBRATION_ERROR * results.tables["subjects"]["label"].std()
    return {
        "is_calibrated": abs(predicted - observed) <= tolerance,
        "class_name": class_name,
        "predicted": predicted,
        "observed": observed,
    }


def tabulate_predictions(results: Results) -> Table | None:
    """Tabulate what each model predicted. No subject is named, since a report is shared."""
    if not results.is_prediction:
        return None
    table = sort_by_model_and_atlas(results, results.tables["predictions"])
    groups = table.groupby(["atlas", "model", "run"], sort=False)
    rows = groups.size().rename("subjects").reset_index()
    columns = [
        *make_model_columns(results, rows),
        *drop_constant_columns(make_text_column("Trained on", rows["run"])),
        make_count_column("Subjects", rows["subjects"]),
    ]
    flags = groups["withheld"].any()
    for name in results.outcome.classes:
        counts = [(classes == name).sum() for _, classes in groups["predicted_class"]]
        cells = [
            Cell("withheld") if is_withheld else Cell(f"{count:,}", sort_key=count)
            for count, is_withheld in zip(counts, flags, strict=True)
        ]
        columns.append(Column(f"Called {results.format_class_title(name)}", cells, is_number=True))
    if not results.outcome.classes:
        columns.append(_make_quantity_column("Mean", groups["predicted"].mean()))
        columns.append(_make_quantity_column("SD", groups["predicted"].std()))
    note = "Each subject's own prediction and top regions are in the file."
    return Table("predictions", "What each model predicted", note, columns)


def tabulate_shift(results: Results) -> Table | None:
    """Tabulate the new cohort against the training cohort."""
    if not results.has_table("shift"):
        return None
    rows = results.select_shifts()
    measures = [
        Cell(capitalise_first(results.format_shift_title(row.measure)), _format_scope(results, row))
        for row in rows.itertuples()
    ]
    columns = [
        Column("Measure", measures),
        _make_moment_column("Training cohort", rows, "training"),
        _make_moment_column("New cohort", rows, "new"),
        make_number_column("Difference, SD", rows["difference"]),
        make_flag_column("Differs", rows["differs"]),
    ]
    note = (
        "A measure differs if the means are over half of the training cohort's standard deviation "
        "(SD) apart, and further than sampling explains. For connectivity, the means are Fisher's "
        "z, and the difference is that of the typical connection."
    )
    return Table("shift", "The new cohort against the training cohort", note, columns)


def _list_shifts(results: Results, rows: pd.DataFrame) -> list[Summary]:
    """Keep one row per variable, of the primary model or of no model, preferring all atlases."""
    rows = rows[rows["model"].isin([results.models[0], ""])]
    rows = rows.iloc[np.argsort(rows["atlas"] != "all", kind="stable")]
    variables = rows["measure"].str.extract(r"^(.*?)(?:=|$)")[0]  # sex=f and sex=m are one
    return [
        {
            "measure": row.measure,
            "title": results.format_shift_title(row.measure),
            "new_mean": _format_mean(row.measure, row.new_mean),
            "training_mean": _format_mean(row.measure, row.training_mean),
            "difference": row.difference,
        }
        for row in rows[~variables.duplicated()].itertuples()
    ]


def _average_bins(bins: pd.DataFrame, columns: list[str]) -> np.ndarray:
    return np.average(bins[columns], axis=0, weights=bins["subjects"].clip(1))


def _make_quantity_column(heading: str, values: pd.Series) -> Column:
    cells = [Cell(format_quantity(value), sort_key=value) for value in values]
    return Column(heading, cells, is_number=True)


def _make_moment_column(heading: str, rows: pd.DataFrame, cohort: str) -> Column:
    cells = []
    for measure, mean, sd in rows[["measure", f"{cohort}_mean", f"{cohort}_sd"]].to_numpy():
        detail = "" if _is_fraction(measure) or pd.isna(sd) else f"SD {format_quantity(sd)}"
        cells.append(Cell(_format_mean(measure, mean), detail))
    return Column(heading, cells, is_number=True)


def _format_scope(results: Results, row: Row) -> str:
    if row.model:
        return f"{format_model_title(row.model)} on {results.format_atlas_title(row.atlas)}"
    return results.format_atlas_title(row.atlas) if row.measure == "connectivity" else ""


def _is_fraction(measure: str) -> bool:
    return "=" in measure or measure.startswith("share called ")


def _format_mean(measure: str, value: float) -> str:
    if pd.isna(value):
        return ""
    return (
        f"{value:.0%}"
        if _is_fraction(measure)
        else format_quantity(value) + _UNITS.get(measure, "")
    )
