"""python -m benchmarks.page [TABLE ...]: insert benchmark results into the docs.

A page has a pair of markers for each case. Cases that are absent from the tables are unchanged.
"""

import re
import sys

import pandas as pd

from benchmarks import summary
from boldlens.io import PROJECT_ROOT
from boldlens.io.files import write_text


def format_markdown(rows: pd.DataFrame) -> str:
    """Format a case as a table if it has fields or baselines, and otherwise as a list."""
    notes = rows["case"].str.partition(", ")[2] + ": " + rows["note"].fillna("")
    notes = notes.str.removeprefix(": ").str.replace("|", "\\|")
    if notes.str.fullmatch(r"[^;]+(; [^;:]+: [^;]+){2,}").all():
        return _format_field_table(notes)
    if rows["ratio"].isna().all():
        lines = []
        for note, row in zip(notes, rows.itertuples(), strict=True):
            costs = _format_number(row.seconds, " s"), _format_number(row.peak_mb, " MB")
            lines.append(f"- {note}{''.join(f' ({cost})' for cost in costs if cost)}\n")
        return "".join(lines)
    cells = []
    for note, row in zip(notes, rows.fillna({"baseline": ""}).itertuples(), strict=True):
        baseline = row.baseline and f"{row.baseline}, {_format_number(row.baseline_seconds, ' s')}"
        seconds, memory = _format_number(row.seconds, " s"), _format_number(row.peak_mb, " MB")
        cells.append([note, row.device, seconds, baseline, _format_number(row.ratio), memory])
    return _format_table(["What", "On", "Time", "Against", "Ratio", "Memory"], cells)


def _format_field_table(notes: pd.Series) -> str:
    """Format notes of the form "case; name: value; name: value"."""
    rows = [[field.rpartition(": ") for field in note.split("; ")] for note in notes]
    header = ["Case", *(name[0].upper() + name[1:].replace("_", " ") for name, _, _ in rows[0][1:])]
    return _format_table(header, [[value for *_, value in row] for row in rows])


def _format_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def _format_number(value: float, unit: str = "") -> str:
    if pd.isna(value):
        return ""
    return f"{value:,.0f}{unit}" if value >= 10 else f"{value:.2g}{unit}"


def insert_results(table: pd.DataFrame) -> None:
    """Replace the text between each case's markers."""
    measured = table[~table["note"].fillna("").str.startswith("skipped")]
    for case, rows in measured.groupby(measured["case"].str.partition(",")[0]):
        _replace_block(case, format_markdown(rows))


def _replace_block(case: str, text: str) -> None:
    for path in (PROJECT_ROOT / "docs").glob("*.md"):
        page = path.read_text(encoding="utf-8")
        if block := re.search(rf"(?s)<!-- {case} -->\n(.*?)<!-- end -->", page):
            write_text(path, page[: block.start(1)] + text + page[block.end(1) :])
            return
    print(f"No page has markers for {case}. Add <!-- {case} --> and <!-- end -->.")


if __name__ == "__main__":
    paths = sys.argv[1:] or ["results/benchmarks.tsv"]
    insert_results(pd.concat(pd.read_csv(path, sep="\t") for path in paths))
    header, *rows = summary.summarize_error_rates()
    _replace_block("error_summary", _format_table(header, rows))
    summary.write_plots()
