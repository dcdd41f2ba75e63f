"""The table and the plots of docs/validation.md, made from the blocks of docs/benchmarks.md."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from boldlens.figures.charts import REFERENCE_LINE_STYLE, label_rows
from boldlens.figures.style import (
    add_top_legend,
    apply_figure_style,
    create_figure,
    get_series_style,
    save_figure,
)
from boldlens.io import PROJECT_ROOT
from boldlens.settings import load_settings

_DOCS = PROJECT_ROOT / "docs"
# A claim, its target, and the case and the column that measure it.
_ERROR_RATES = [
    ("The 95% interval covers the true score", "95%", "score_errors", "Coverage"),
    ("A null result is called above chance", "5%", "score_errors", "False above chance"),
    ("One of two equal models is called better", "5%", "comparison_errors", "False winners"),
    ("A verdict on a confound is false", "5%", "verdict_errors", "False"),
    ("Any null edge is significant by FDR", "5%", "connection_errors", "Edges by FDR"),
    ("Any of 20 null outcomes is reported", "5%", "outcome_errors", "Any, corrected"),
    ("Added value is claimed falsely", "2.5%", "added_value_errors", "False claims"),
    ("A 90% conformal limit covers the truth", "90%", "shift_errors", "Coverage"),
    ("Decisions are withheld without a shift", "1%", "shift_errors", "Withheld without a shift"),
]


def read_block(case: str) -> str:
    page = (_DOCS / "benchmarks.md").read_text(encoding="utf-8")
    return page.partition(f"<!-- {case} -->\n")[2].partition("<!-- end -->")[0]


def read_block_table(case: str) -> pd.DataFrame:
    header, _, *rows = (line[2:-2].split(" | ") for line in read_block(case).splitlines())
    return pd.DataFrame(rows, columns=header)


def summarize_error_rates() -> list[list[str]]:
    """List each claim with the median and the range of its measured rates."""
    rows = []
    for claim, target, case, column in _ERROR_RATES:
        rates = np.array(re.findall(r"([\d.]+)%", " ".join(read_block_table(case)[column])), float)
        limits = f"{rates.min():.1f}% to {rates.max():.1f}%"
        rows.append([claim, target, f"{np.median(rates):.1f}%", limits, str(len(rates))])
    return [["How often", "Nominal", "Median", "Range", "Conditions"], *rows]


def plot_accuracy() -> Figure:
    pattern = r"(?m)^- (.*?), \d+ subjects, (\w+), the same five folds: (.*)$"
    scores = {}
    for task, metric, text in re.findall(pattern, read_block("accuracy")):
        pairs = (entry.rpartition(" ")[::2] for entry in text.split(", "))
        scores[f"{task} ({metric.replace('auroc', 'AUROC')})"] = {k: float(v) for k, v in pairs}
    table = pd.DataFrame(scores).T[["ridge", "nilearn's tangent", "correlation kernel", "cccpm"]]
    figure = create_figure(2.6)
    ax = figure.add_subplot(xlabel="Cross-validated score on the same five folds")
    for index, (name, values) in enumerate(table.items()):
        positions = np.arange(len(table)) + 0.18 * (index - 1.5)
        ax.plot(values, positions, linestyle="", label=name, **get_series_style(index))
    label_rows(ax, list(table.index))
    add_top_legend(figure, ax)
    return figure


def plot_error_rates() -> Figure:
    figure = create_figure(2.8)
    axes = figure.subplots(1, 3)
    for ax, (claim, target, case, column) in zip(axes, _ERROR_RATES, strict=False):
        table = read_block_table(case)
        table["rate"] = pd.to_numeric(table[column].str.rstrip("%"), errors="coerce")
        for index, (design, rows) in enumerate(table.groupby("Case", sort=False)):
            style = get_series_style(index) | {"label": design, "linewidth": 0.6}
            ax.plot(rows["Subjects"].astype(int), rows["rate"], **style)
        ax.axhline(float(target.rstrip("%")), **REFERENCE_LINE_STYLE)
        ax.set(title=claim, xscale="log", xlabel="Subjects", ylabel="Studies (%)")
        counts = sorted(set(table["Subjects"].astype(int)))
        ax.set_xticks(counts, map(str, counts))
        ax.minorticks_off()
    add_top_legend(figure, axes[0])
    return figure


def write_plots(directory: Path = _DOCS) -> None:
    with apply_figure_style(load_settings({"figures": {"dpi": 130}}).figures):
        save_figure(plot_accuracy(), [directory / "accuracy.png"])
        save_figure(plot_error_rates(), [directory / "error-rates.png"])
