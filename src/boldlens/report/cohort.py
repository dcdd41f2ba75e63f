"""The summaries and tables of the analysed subjects and of the exclusions."""

import math

import pandas as pd
lazy from scipy.stats import fisher_exact

from boldlens.figures.formatting import (
    capitalise_first,
    count_decimals,
    format_fixed,
    format_interval,
)
from boldlens.report.results import Results, Summary
from boldlens.report.tables import Cell, Column, Row, Table, make_count_column, make_text_column
from boldlens.study.exclusion_causes import SCAN_EXCLUSION_CAUSES, get_exclusion_cause, is_eligible

_VARIABLE_TITLES = {
    "subjects": "Subjects",
    "age": "Age, years",
    "sex": "Sex",
    "site": "Site",
    "duration": "Usable scan duration, s",
    "runs": "Runs per subject",
}


def summarize_cohort(results: Results) -> Summary:
    """Count the subjects by class, or find the range of a continuous outcome."""
    subjects = results.tables["subjects"]
    labels = subjects["label"].dropna()
    summary: Summary = {
        "labelled_count": len(labels),
        "unlabelled_count": len(subjects) - len(labels),
        "site_count": len(set(subjects["site"]) - {""}),
    }
    if results.outcome.classes:
        counts = subjects["class"].value_counts().to_dict()
        summary["class_counts"] = results.order_class_counts(counts)
    elif len(labels):
        summary["label_range"] = format_interval(
            labels.min(), labels.max(), count_decimals(labels.abs().max())
        )
    return summary


def summarize_exclusions(results: Results) -> Summary:
    """Count the excluded subjects by cause and by class, and the partial exclusions."""
    subjects = results.tables["subjects"]
    rows = _read_exclusions(results)
    excluded = rows[is_eligible(rows) & ~rows["subject"].isin(subjects["subject"])]
    excluded = excluded.drop_duplicates("subject")
    _, class_counts = _count_exclusions_by_class(results)
    atlas_sizes = results.tables["runs"].groupby("atlas", sort=False)["subject"].nunique()
    missing_counts = len(subjects) - atlas_sizes
    return {
        "eligible_count": len(excluded) + len(subjects),
        "excluded_count": len(excluded),
        "cause_counts": excluded["cause"].value_counts().to_dict(),
        "class_counts": results.order_class_counts(class_counts.to_dict()),
        "unknown_class_count": len(excluded) - class_counts.sum(),
        "missing_by_atlas": missing_counts[missing_counts > 0].to_dict(),
        "short_run_count": len(rows[rows["models"] != ""].drop_duplicates(["subject", "run"])),
    }


def find_exclusion_imbalance(results: Results) -> Summary | None:
    """Test whether the exclusion rate differs between the classes.

    Fisher's exact test compares the classes with the highest and the lowest rate. Its p-value is
    Bonferroni-corrected for all pairs of classes.

    Returns
    -------
    dict or None
        The two classes, the rate of each class, and p. None unless p < `results.alpha`.
    """
    eligible, excluded = _count_exclusions_by_class(results)
    if len(eligible) < 2 or not excluded.any():
        return None
    rates = excluded / eligible
    extremes = [rates.idxmax(), rates.idxmin()]
    contingency = [excluded[extremes], (eligible - excluded)[extremes]]
    p = math.comb(len(eligible), 2) * fisher_exact(contingency).pvalue
    if p >= results.alpha:
        return None
    return {"highest": extremes[0], "lowest": extremes[1], "rates": rates.to_dict(), "p": p}


def tabulate_demographics(results: Results) -> Table:
    """Tabulate the cohort as a paper's Table 1: a column per class, and one for all subjects."""
    table = results.tables["demographics"]
    groups = list(table["class"].unique())  # the last one is all subjects
    if len(results.outcome.classes) == 2 and len(groups) == 3:
        groups = [*results.display_classes, groups[-1]]

    totals = table[table["class"] == groups[-1]].drop_duplicates(["variable", "level"])
    totals = totals.sort_values("variable", key=lambda names: names == "site", kind="stable")
    totals = totals[(totals["variable"] != "runs") | (totals["max"] > 1)]
    is_repeated = totals["mean"].notna() & totals.duplicated(["mean", "sd"])  # age as the outcome
    total_rows = _index_demographics(totals[~is_repeated])

    titles = _VARIABLE_TITLES | {
        "outcome": results.outcome.name,
        "motion": f"Mean {results.motion_measure}, mm",
    }
    labels = [f"{titles[name]}: {level}" if level else titles[name] for name, level in total_rows]
    columns = [make_text_column("Characteristic", labels)]
    for group in groups:
        group_rows = _index_demographics(table[table["class"] == group])
        cells = [
            _make_demographics_cell(group_rows.get(key), total_row)
            for key, total_row in total_rows.items()
        ]
        heading = "All" if group == groups[-1] else results.format_class_title(group)
        columns.append(Column(heading, cells, is_number=True))
    note = "Quantities are means (standard deviation) and (range); categories are counts (share)."
    return Table("demographics", "The cohort", note, columns, is_sortable=False)


def tabulate_exclusions(results: Results) -> Table | None:
    """Tabulate the number of excluded subjects and runs, by cause."""
    if not results.has_table("excluded"):
        return None
    rows = _read_exclusions(results)
    is_analysed = rows["subject"].isin(results.tables["subjects"]["subject"])
    subject_counts = rows[~is_analysed].drop_duplicates("subject")["cause"].value_counts()
    runs = rows[rows["run"] != ""].drop_duplicates(["cause", "subject", "run"])
    run_counts = runs["cause"].value_counts()
    causes = rows["cause"].unique()
    columns = [
        make_text_column("Cause", map(capitalise_first, causes)),
        make_count_column("Subjects left out", [subject_counts.get(cause, 0) for cause in causes]),
        make_count_column("Runs excluded", [run_counts.get(cause, 0) for cause in causes]),
    ]
    note = (
        "A subject who keeps another run or atlas is not left out. Those who were not selected, "
        "are in none of the classes or have no imaging data were not eligible. The file names "
        "them all; this report names nobody where that could tell of a diagnosis or a family."
    )
    return Table("exclusions", "Exclusions by cause", note, columns, "cohort/excluded")


def tabulate_excluded_runs(results: Results) -> Table | None:
    """List the runs that failed quality control, unless that would disclose a diagnosis.

    The report counts them by class, so it names none if all of an atlas's are of one class, nor if
    the cohort was selected by anything but its sites. Other causes can disclose a subject's label
    or relatives, and are only counted.
    """
    selected_values = {
        value.casefold() for values in results.settings.select.values() for value in values
    }
    if selected_values - set(results.select_rows("losses", by="site")["name"].str.casefold()):
        return None
    by_class = results.select_rows("losses", by="class")
    for column in ("runs_excluded", "subjects_lost"):
        if (by_class[by_class[column] > 0].groupby("atlas").size() == 1).any():
            return None

    rows = _read_exclusions(results)
    rows = rows[rows["cause"].isin(SCAN_EXCLUSION_CAUSES) & (rows["run"] != "")]
    atlas_counts = rows.groupby(["subject", "run"])["atlas"].transform("nunique")
    rows = rows[atlas_counts == len(results.atlases)].drop_duplicates(["subject", "run"])
    if rows.empty:
        return None
    # Remove the file's path, the backticks, and every sentence after the first.
    reasons = rows["reason"].str.replace(r"^[^:]*\.\w+: |`|\. [A-Z].*", "", regex=True)
    reasons = reasons.str.replace(r"quality\.\w+ \((.*?)\)", r"the limit of \1", regex=True)
    reasons = reasons.str.replace(r"quality\.\w+ allows", "the limit", regex=True)
    reasons += rows["models"].map(lambda models: models and f"; only for {models}")
    columns = [
        make_text_column("Subject", rows["subject"]),
        make_text_column("Run", rows["run"]),
        make_text_column("Reason", reasons),
    ]
    note = "Those that were excluded on every atlas for the quality of the scan."
    return Table("excluded", "Excluded runs", note, columns, "cohort/excluded")


def _read_exclusions(results: Results) -> pd.DataFrame:
    excluded = results.tables["excluded"]
    return excluded.assign(cause=[get_exclusion_cause(reason) for reason in excluded["reason"]])


def _count_exclusions_by_class(results: Results) -> tuple[pd.Series, pd.Series]:
    """Count the eligible and the excluded subjects, without those excluded before being read."""
    rows = results.select_rows("losses", by="class", atlas=next(iter(results.atlases)))
    eligible = rows.set_index("name")["subjects"]
    analysed = results.tables["subjects"]["class"].value_counts()
    return eligible, eligible - analysed.reindex(eligible.index, fill_value=0)


def _index_demographics(rows: pd.DataFrame) -> dict[tuple[str, str], Row]:
    return {(row.variable, row.level): row for row in rows.itertuples()}


def _make_demographics_cell(row: Row | None, total_row: Row) -> Cell:
    if row is None:
        return Cell("0 (0%)" if total_row.level else "")
    if row.variable == "subjects":
        return Cell(f"{row.subjects:,}")
    if row.level:
        return Cell(f"{row.subjects:,} ({row.share:.0%})")
    decimals = {"runs": 1, "motion": 3}.get(row.variable, count_decimals(total_row.mean))
    mean = format_fixed(row.mean, decimals)
    if row.min == row.max:
        return Cell(mean)
    sd = format_fixed(row.sd, decimals)
    return Cell(f"{mean} ({sd})" if sd else mean, format_interval(row.min, row.max, decimals))
