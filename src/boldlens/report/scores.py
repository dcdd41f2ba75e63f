"""The tables of prediction performance and of the confound checks."""

from collections.abc import Iterable

import pandas as pd

from boldlens.figures.formatting import capitalise_first, count_decimals
from boldlens.figures.inputs import (
    METRIC_TITLES,
    filter_rows,
    format_measure_title,
    format_model_title,
)
from boldlens.report.results import Results
from boldlens.report.tables import (
    Cell,
    Column,
    Table,
    drop_constant_columns,
    make_count_column,
    make_estimate_column,
    make_flag_column,
    make_number_column,
    make_p_value_column,
    make_text_column,
)

_MAX_MODEL_COLUMNS = 6  # so that the table of sites fits a page


def make_model_columns(results: Results, rows: pd.DataFrame) -> list[Column]:
    """Make the column of models, and that of atlases if the study has several."""
    columns = [make_text_column("Model", map(format_model_title, rows["model"]))]
    if len(results.atlases) > 1:
        titles = [capitalise_first(results.format_atlas_title(atlas)) for atlas in rows["atlas"]]
        columns.append(make_text_column("Atlas", titles))
    return columns


def sort_by_model_and_atlas(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Sort by the study's order of models, and then of atlases, with all of them together first."""
    orders = {"model": list(results.models), "atlas": ["all", *results.atlases]}

    def get_sort_indices(column: pd.Series) -> pd.Series:
        order = orders[str(column.name)]
        return column.map(lambda name: order.index(name) if name in order else len(order))

    return rows.sort_values(["model", "atlas"], key=get_sort_indices, kind="stable")


def tabulate_performance(results: Results) -> Table | None:
    """Tabulate every metric of every model."""
    if not results.verdict:
        return None
    table = sort_by_model_and_atlas(results, results.tables["performance"])
    rows = filter_rows(table, metric=results.outcome.metric)
    columns = make_model_columns(results, rows)
    columns += drop_constant_columns(
        make_text_column("Run", rows["run"]), make_text_column("Protocol", rows["protocol"])
    )
    titles = METRIC_TITLES | (
        {"recall": "Sensitivity"} if len(results.outcome.classes) == 2 else {}
    )
    metrics = results.outcome.metrics
    metric_order = [*metrics[:2], "recall", "specificity", *metrics]
    for metric in sorted(metrics, key=metric_order.index):
        metric_rows = filter_rows(table, metric=metric)
        decimals = count_decimals(metric_rows["value"].max()) if metric == "mae" else 2
        columns.append(
            make_estimate_column(titles[metric], metric_rows, "value", decimals=decimals)
        )
    note = f"Each score has its {results.confidence_level} confidence interval. "
    if len(results.outcome.classes) == 2:
        negative, positive = results.class_titles
        note += (
            f"Sensitivity is the share of {positive} that is recognised, specificity that of "
            f"{negative}, and balanced accuracy their mean. Precision is the share of those called "
            f"{positive} that is right, and F1 its harmonic mean with sensitivity."
        )
    elif results.outcome.classes:
        note += (
            "Recall is the share of a class that is recognised, precision the share of those "
            "given a class that is right, and F1 their harmonic mean. All are means over the "
            "classes, so recall equals balanced accuracy."
        )
    else:
        note += (
            "R² is the share of variance that is predicted, and is below 0 if guessing the mean "
            f"does better. The mean absolute error is in the units of {results.outcome.name}."
        )
    return Table("performance", "Performance of each model", note, columns)


def tabulate_chance(results: Results) -> Table | None:
    """Tabulate each model's test against chance."""
    if not results.verdict:
        return None
    rows = sort_by_model_and_atlas(results, results.tables["chance"])
    columns = [
        *make_model_columns(results, rows),
        make_estimate_column(results.metric_symbol, rows, results.outcome.metric),
        make_flag_column("Above chance", rows["above_chance"]),
        make_p_value_column("p", rows["p"]),
        make_p_value_column("Adjusted p", rows["p_adjusted"]),
        make_text_column("Test", rows["test"]),
    ]
    note = (
        f"A model is above chance if its adjusted p is at most {results.alpha:g}. The test is "
        f"one-sided, so the two-sided interval can still include {results.outcome.chance:g}. The "
        "primary analysis was named in advance and is not adjusted; the others are, by Holm's "
        "method."
    )
    return Table("chance", "Each model against chance", note, columns)


def tabulate_class_pairs(results: Results) -> Table | None:
    """Tabulate how well the primary model separates each pair of several classes."""
    if not (results.verdict and results.has_table("class_pairs")):
        return None
    rows = results.select_primary_analysis("class_pairs")
    columns = [
        make_text_column("Class", map(results.format_class_title, rows["class_a"])),
        make_text_column("Against", map(results.format_class_title, rows["class_b"])),
        make_count_column("Subjects", rows["subjects"]),
        make_estimate_column("AUROC", rows, "value"),
        make_p_value_column("Adjusted p", rows["p_adjusted"]),
        make_flag_column("Above chance", rows["above_chance"]),
    ]
    analysis = _format_primary_analysis(results)
    note = f"{analysis}, among the subjects of two classes. p is adjusted for the pairs."
    return Table("class_pairs", "Each pair of classes", note, columns)


def tabulate_differences(results: Results) -> Table | None:
    """Tabulate the paired comparisons of models."""
    if not (results.verdict and results.has_table("differences")):
        return None
    rows = results.tables["differences"]
    models = map(results.format_model_on_atlas, rows["model_atlas"], rows["model"], strict=True)
    comparators = map(
        results.format_model_on_atlas, rows["versus_atlas"], rows["versus"], strict=True
    )
    rankings = map(classify_difference, rows["ci_low"], rows["ci_high"], strict=True)
    value_column = f"{results.outcome.metric}_difference"
    columns = [
        make_text_column("Model", models),
        make_text_column("Against", comparators),
        make_estimate_column(
            f"Difference in {results.metric_symbol}", rows, value_column, decimals=3
        ),
        make_text_column("Verdict", rankings),
    ]
    note = (
        "This is the one test of whether a model is better: both are scored on the same subjects, "
        f"and the {results.confidence_level} interval of their difference is held against 0. It "
        "can differ from the difference of the scores above by rounding, or if a model lacks some "
        "subjects."
    )
    if results.uses_paper("fxpnet"):
        note += " The FXP-Net paper's tests treat folds as independent, so they are too lenient."
    return Table("differences", "One model against another", note, columns)


def classify_difference(low: float, high: float) -> str:
    """Classify a difference as ahead, behind, level or undetermined, by its confidence interval."""
    if pd.isna(low):
        return "undetermined"
    if low > 0:
        return "ahead"
    return "behind" if high < 0 else "level"


def tabulate_subgroups(results: Results) -> Table | None:
    """Tabulate the primary model's score by sex and age."""
    if not (results.verdict and results.has_table("subgroups")):
        return None
    rows = results.select_primary_analysis("subgroups", metric=results.outcome.metric)
    columns = [
        make_text_column("Subgroup", rows["by"].str.capitalize() + ": " + rows["subgroup"]),
        make_count_column("Subjects", rows["subjects"]),
        make_estimate_column(results.metric_symbol, rows, "value"),
    ]
    analysis = _format_primary_analysis(results)
    note = f"{analysis}. The model is the same throughout; only the scoring is split."
    return Table("subgroups", "Performance by sex and age", note, columns)


def tabulate_across_runs(results: Results) -> Table | None:
    """Tabulate the score of each run's models on the other runs."""
    if not results.has_table("across_runs"):
        return None
    rows = sort_by_model_and_atlas(
        results, results.select_rows("across_runs", metric=results.outcome.metric)
    )
    columns = [
        *make_model_columns(results, rows),
        make_text_column("Trained on", rows["run"]),
        make_text_column("Tested on", rows["tested_run"]),
        make_estimate_column(results.metric_symbol, rows, "value"),
    ]
    note = "Models are trained on one run, and tested on another run of other subjects."
    return Table("across_runs", "Performance across runs", note, columns)


def tabulate_optimism(results: Results) -> Table | None:
    """Tabulate the optimism of the published protocol: its scores minus the default ones."""
    if not results.has_table("optimism"):
        return None
    rows = sort_by_model_and_atlas(results, results.tables["optimism"])
    columns = [
        *make_model_columns(results, rows),
        make_text_column("Metric", rows["metric"].map(METRIC_TITLES)),
        make_number_column("Default", rows["default"], 3),
        make_number_column("Published", rows["published"], 3),
        make_estimate_column("Optimism", rows, "optimism", decimals=3),
    ]
    note = "What a score gains when test subjects choose the epoch, as means over the folds."
    return Table("optimism", "Optimism of the published protocol", note, columns)


def tabulate_confound_checks(results: Results) -> Table | None:
    """Tabulate the primary model's check against each confound."""
    if not (results.verdict and results.verdict.by_confound):
        return None
    rows, metric = results.select_primary_analysis("confound_checks"), results.outcome.metric
    fractions = [Cell(f"{value:z.1%}", sort_key=value) for value in rows["variance_explained"]]
    columns = [
        make_text_column(
            "Confound", (capitalise_first(format_measure_title(name)) for name in rows["confound"])
        ),
        make_count_column("Known for", rows["subjects"]),
        Column("Share of the outcome's variance", fractions, is_number=True),
        make_p_value_column("p", rows["p"]),
        make_estimate_column(f"{results.metric_symbol} without it", rows, f"{metric}_adjusted"),
        make_text_column(
            "Verdict", _format_verdicts(rows, [results.verdict.above_chance] * len(rows))
        ),
    ]
    analysis = _format_primary_analysis(results)
    note = (
        f"{analysis}, with {results.format_primary_score(results.verdict.score)}. A confound "
        "explains the result if the predictions follow it among subjects with the same outcome, "
        "and no relation to the outcome is left without it."
    )
    return Table("confound_checks", "Each confound on its own", note, columns)


def tabulate_confounds(results: Results) -> Table | None:
    """Tabulate every model's check against all confounds together."""
    if not results.has_table("confounds"):
        return None
    chance = results.tables["chance"][["atlas", "model", "above_chance"]]
    rows = sort_by_model_and_atlas(results, results.tables["confounds"].merge(chance))
    metric = results.outcome.metric
    columns = [
        *make_model_columns(results, rows),
        make_number_column(results.metric_symbol, rows[metric]),
        make_number_column("Confounds alone", rows[f"{metric}_confounds"]),
        make_estimate_column("Without confounds", rows, f"{metric}_adjusted"),
        make_text_column("Verdict", _format_verdicts(rows, rows["above_chance"])),
    ]
    note = (
        f"The {results.metric_symbol} of each model, of the confounds with no brain data, and of "
        "the model once they are regressed out of its predictions. A model that is not above "
        "chance leaves nothing to explain. The first and the last score are of the subjects whose "
        "confounds are known, so they can differ from those in the table of performance."
    )
    return Table("confounds", "All confounds together", note, columns)


def tabulate_sites(results: Results) -> Table | None:
    """Tabulate every model's score within each site."""
    if not (results.verdict and results.has_table("sites")):
        return None
    rows = results.select_rows("sites", metric=results.outcome.metric)
    rows = sort_by_model_and_atlas(results, results.select_primary_atlas_rows(rows))
    if rows["site"].nunique() < 2:
        return None
    by_model = dict(iter(rows.groupby(["atlas", "model"], sort=False)))
    site_rows = next(iter(by_model.values()))
    columns = [
        make_text_column("Site", site_rows["site"]),
        make_count_column("Subjects", site_rows["subjects"]),
    ]
    for (atlas, model), model_rows in list(by_model.items())[:_MAX_MODEL_COLUMNS]:
        model_rows = model_rows.set_index("site").reindex(site_rows["site"])
        heading = results.format_model_on_atlas(atlas, model)
        columns.append(make_estimate_column(heading, model_rows, "value"))
    note = (
        f"{results.metric_symbol} among one site's subjects, which no difference between sites "
        "can raise. A site with too few subjects has no interval."
    )
    note += " A site that lacks a class has none." if results.outcome.classes else ""
    return Table("sites", "Performance within each site", note, columns)


def _format_verdicts(rows: pd.DataFrame, are_above_chance: Iterable[bool]) -> list[str]:
    reasons = (": " + rows["reason"]).str.removesuffix(": ")
    verdicts = rows["verdict"].str.replace("_", " ") + reasons
    return [
        text if is_above else "" for text, is_above in zip(verdicts, are_above_chance, strict=True)
    ]


def _format_primary_analysis(results: Results) -> str:
    assert results.verdict
    return results.format_model_on_atlas(results.verdict.atlas, results.verdict.model)
