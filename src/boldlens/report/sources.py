"""The report's tables and summaries of the stack, added value and external validation."""

import pandas as pd

from boldlens.figures.inputs import filter_rows, format_model_title
from boldlens.report.results import Results, Summary
from boldlens.report.scores import classify_difference, make_model_columns, sort_by_model_and_atlas
from boldlens.report.tables import (
    Cell,
    Column,
    Table,
    drop_constant_columns,
    make_count_column,
    make_estimate_column,
    make_flag_column,
    make_number_column,
    make_text_column,
)


def summarize_sources(results: Results) -> Summary:
    """Compare the stack with its best single source."""
    table = results.tables["sources"]
    best = table.loc[table["value"].fillna(-1).idxmax()]
    (pair,) = results.select_rows(
        "source_differences", source="stack", versus=best["source"]
    ).itertuples()
    return {
        "source_count": (table["subjects"] > 0).sum(),
        "stack_score": results.select_rows("chance", model="stack")[results.outcome.metric].item(),
        "best": best.to_dict(),
        "heaviest": table.loc[table["weight"].idxmax()].to_dict(),
        "ranking": classify_difference(pair.ci_low, pair.ci_high),
    }


def summarize_holdout(results: Results) -> Summary:
    """Select the primary model's score in the holdout, if it has one."""
    if not results.has_table("holdout"):
        return {"row": None}
    rows = results.select_primary_analysis("holdout", metric=results.outcome.metric)
    return {"row": next(iter(rows.dropna(subset="value").to_dict("records")), None)}


def find_validation_size(results: Results) -> int | None:
    """Return the subjects who give 80% power if the true score is the interval's lower limit."""
    if not results.has_table("sample_size"):
        return None
    count = results.select_rows("sample_size", assumed="lower limit", power=0.8)["subjects"].item()
    return None if pd.isna(count) else int(count)


def tabulate_sources(results: Results) -> Table | None:
    """Tabulate each source's own score and its weight in the stack."""
    if not results.has_table("sources"):
        return None
    rows = results.tables["sources"]
    weights = [Cell(f"{weight:.0%}", sort_key=weight) for weight in rows["weight"]]
    columns = [
        make_text_column("Source", rows["source"]),
        make_count_column("Subjects", rows["subjects"]),
        make_estimate_column(results.metric_symbol, rows, "value"),
        Column("Weight", weights, is_number=True),
        *drop_constant_columns(make_text_column("Note", rows["note"])),
    ]
    note = (
        "Ridge regression on each source alone. The average pools all runs and atlases. A weight "
        "is the source's share of the stack's scores, as a mean over folds."
    )
    return Table("sources", "The stack's sources", note, columns)


def tabulate_source_differences(results: Results) -> Table | None:
    """Tabulate the paired comparisons of sources."""
    if not results.has_table("source_differences"):
        return None
    rows = results.tables["source_differences"]
    columns = [
        make_text_column("Source", rows["source"]),
        make_text_column("Against", rows["versus"]),
        make_estimate_column(
            f"Difference in {results.metric_symbol}", rows, "difference", decimals=3
        ),
        make_text_column(
            "Verdict", map(classify_difference, rows["ci_low"], rows["ci_high"], strict=True)
        ),
    ]
    note = (
        "Each pair is scored on the same folds, in the subjects who have both. The intervals are "
        "not adjusted for the number of pairs."
    )
    return Table("source_differences", "One source against another", note, columns)


def tabulate_added_value(results: Results) -> Table | None:
    """Tabulate the gain of fMRI over each baseline."""
    if not results.has_table("added_value"):
        return None
    rows = results.tables["added_value"]
    columns = [
        make_text_column("Baseline", rows["baseline"]),
        make_count_column("Subjects", rows["subjects"]),
        make_number_column("Baseline alone", rows["baseline_value"]),
        make_number_column("fMRI alone", rows["brain_value"]),
        make_number_column("Both", rows["combined_value"]),
        make_estimate_column("Gain", rows, "difference"),
        make_flag_column("Adds value", rows["adds_value"]),
    ]
    model_title = format_model_title(rows["model"].iloc[0])
    note = (
        f"Cross-validated {results.metric_symbol}, with {model_title} "
        "as the model of fMRI. The gain is both minus the baseline alone. fMRI adds value if the "
        f"{results.confidence_level} interval of the gain lies above 0."
    )
    return Table("added_value", "What fMRI adds", note, columns)


def tabulate_holdout(results: Results) -> Table | None:
    """Tabulate every model's score in the holdout."""
    if not results.has_table("holdout"):
        return None
    rows = filter_rows(results.tables["holdout"], metric=results.outcome.metric)
    rows = sort_by_model_and_atlas(results, rows)
    columns = [
        *make_model_columns(results, rows),
        *drop_constant_columns(make_text_column("Run", rows["run"])),
        make_count_column("Subjects", rows["subjects"]),
        make_estimate_column(results.metric_symbol, rows, "value"),
    ]
    note = "The models of the whole training cohort, in subjects whom no earlier step had seen."
    return Table("holdout", "Performance in the holdout", note, columns)


def tabulate_sample_sizes(results: Results) -> Table | None:
    """Tabulate the subjects that an external validation needs."""
    if not (results.has_table("sample_size") and results.verdict and results.verdict.above_chance):
        return None
    rows = results.tables["sample_size"].dropna(subset="subjects")
    columns = [
        make_text_column("If the true score is the", rows["assumed"]),
        make_number_column(results.metric_symbol, rows["value"]),
        make_text_column("Power", rows["power"].map("{:.0%}".format)),
        make_count_column("Subjects", rows["subjects"]),
    ]
    note = (
        f"For a one-sided test against chance at {results.alpha:g}, in a cohort like this one. "
        "Scores often fall in a new cohort, so the lower limit is the safer basis."
    )
    return Table(
        "sample_size", "Subjects for an external validation", note, columns, is_sortable=False
    )
