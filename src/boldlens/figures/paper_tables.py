"""Results formatted like the tables of the papers."""

import pandas as pd

from boldlens.cohort.outcome import Outcome
from boldlens.figures.inputs import METRIC_TITLES, FigureInputs, format_model_title

_CLASSIFICATION_METRICS = ["auroc", "balanced_accuracy", "accuracy", "f1", "recall", "precision"]


def format_scores_table(inputs: FigureInputs, atlas_index: int) -> pd.DataFrame:
    """Format FXP-Net's Tables 3 to 5: one atlas, as mean and SD over the folds."""
    atlas = list(inputs.atlases.values())[atlas_index]
    performance = inputs.select_rows("performance", atlas=atlas.name)
    table = tabulate_mean_and_sd(performance, ["model", "run", "protocol"], inputs.outcome)
    table.insert(0, "atlas", atlas.title)
    return table.assign(model=table["model"].map(format_model_title)).rename(
        columns=_format_heading
    )


def tabulate_mean_and_sd(
    performance: pd.DataFrame, key_columns: list[str], outcome: Outcome
) -> pd.DataFrame:
    """Pivot to a column of "mean ± SD" per metric. Classification metrics are in per cent."""
    metrics, factor = (
        (_CLASSIFICATION_METRICS, 100) if outcome.classes else (list(outcome.metrics), 1)
    )
    cells = zip(performance["fold_mean"], performance["fold_sd"], strict=True)
    formatted = performance.assign(
        text=[f"{factor * mean:.2f} ± {factor * sd:.2f}" for mean, sd in cells]
    )
    # A spreadsheet would read a leading hyphen as a formula.
    formatted["text"] = formatted["text"].str.replace("-", "\N{MINUS SIGN}")
    wide = formatted.pivot_table("text", key_columns, "metric", aggfunc="first", sort=False)
    return wide[metrics].reset_index()


def format_overlap_table(inputs: FigureInputs, level: str) -> pd.DataFrame:
    """Format FXP-Net's Tables 6 and 7."""
    rows = inputs.select_rows("overlap", model="fxpnet", level=level)
    return pd.DataFrame(
        {
            "Level": rows["level"],
            "Atlas": [inputs.atlases[name].title for name in rows["atlas"]],
            "Overlap type": rows["overlap_type"].map(inputs.format_overlap_title),
            "ROI name": rows["name"],
            "Overlap": rows["overlap"],
            "ROI size": rows["roi_size"],
            "Overlap (%)": rows["overlap_percent"].map("{:.2f}".format),
        }
    )


def format_triples_table(inputs: FigureInputs, level: str) -> pd.DataFrame:
    """Format FXP-Net's Tables 8 and 9, with every triple and the spin test's verdict on it."""
    rows = inputs.select_rows("triple_overlap", model="fxpnet", level=level)
    table = pd.DataFrame(index=rows.index)
    for index in (1, 2, 3):
        regions = zip(rows[f"atlas_{index}"], rows[f"name_{index}"], strict=True)
        table[f"ROI {index}"] = [
            f"{inputs.atlases[atlas].title}: {name}" for atlas, name in regions
        ]
    sizes = {
        "k": "overlap",
        "K": "size_1",
        "Size 2": "size_2",
        "Size 3": "size_3",
        "M": "pair_overlap",
    }
    tests = {"p (hypergeometric)": "p_hypergeometric", "p (FDR)": "p_fdr", "p (spin)": "p_spin"}
    return table.assign(
        **{heading: rows[column] for heading, column in sizes.items()},
        **{heading: rows[column].map("{:.3g}".format) for heading, column in tests.items()},
        Significant=rows["significant"],
    )


def _format_heading(column: str) -> str:
    return METRIC_TITLES.get(column, column.replace("_", " ").capitalize())
