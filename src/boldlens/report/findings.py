"""The tables of regions, connections and overlap."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pandas as pd

from boldlens.atlases.anatomy import expand_network_label
from boldlens.explain.explainers import EXPLAINERS
from boldlens.figures.formatting import (
    capitalise_first,
    count_decimals,
    format_fixed,
    format_percent,
)
from boldlens.figures.inputs import format_model_title
from boldlens.report.results import Results
from boldlens.report.scores import make_model_columns, sort_by_model_and_atlas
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

PROTOTYPE_DEFINITION = (
    "A prototype is a typical pattern that the model has learned for a class, and the prototype "
    "level shows which regions make a subject resemble one."
)
_MIN_ROWS = 10  # the top rows are listed even if they are not significant
_MAX_ROWS_PER_ATLAS = 50


def get_level_title(level: str) -> str:
    """Return the title of an explanation level, which may be the name of an explainer."""
    return EXPLAINERS[level].title if level in EXPLAINERS else capitalise_first(level)


def format_partners(partners: str, anatomical_names: Mapping[str, str]) -> str:
    """Prepend its anatomical name to each label in `partners`, a cell of regions.tsv."""
    texts = []
    for text in filter(None, partners.split("; ")):
        label, *details = re.split(r" (?=\((?:higher|lower): )", text)
        name = anatomical_names.get(label, label)
        details = [detail.replace("-", "\N{MINUS SIGN}") for detail in details]
        texts.append(" ".join([label if name == label else f"{name}, {label}", *details]))
    return "; ".join(texts)


def tabulate_regions(results: Results) -> Table | None:
    """Tabulate each model's significant regions, and the primary model's top ones in any case."""
    if not results.has_table("regions"):
        return None
    rows = results.select_rows("regions", level="decision")
    is_top = (rows["model"] == results.models[0]) & (rows["rank"] <= _MIN_ROWS)
    rows = sort_by_model_and_atlas(results, rows[rows["significant"].eq(True) | is_top])
    columns = [
        *drop_constant_columns(*make_model_columns(results, rows)),
        make_count_column("Rank", rows["rank"]),
        _add_centres(
            _make_region_column("Region", results, rows, "key", "name", rows["model"]),
            results,
            rows,
        ),
        *drop_constant_columns(make_text_column("Network", _format_network_names(rows["network"]))),
        make_estimate_column("Effect", rows, "effect", ("effect_low", "effect_high")),
        make_p_value_column("q", rows["p_fdr"]),
        make_flag_column("Significant", rows["significant"]),
    ]
    has_directions = rows["significant"].eq(True).any() and len(results.outcome.classes) <= 2
    if has_directions:
        columns.insert(-1, Column(f"Direction {results.contrast}", _list_directions(results, rows)))
    note = (
        f"Every significant region, and at least the top {_MIN_ROWS} of "
        f"{format_model_title(results.models[0])}. The effect is a partial correlation, with its "
        f"{results.confidence_level} interval, and q is its p-value corrected for the false "
        "discovery rate."
    )
    if has_directions:
        note += (
            " Connectivity is a region's correlation with others, and autocorrelation is that with "
            "its own next frame. Below each direction are the partners that differ most, with "
            f"their mean Fisher z {_describe_halves(results)}."
        )
    if results.verdict and not results.verdict.is_interpretable:
        note += (
            " The primary model is at chance or may be confounded, so do not interpret its ranks."
        )
    return Table("regions", "The top regions of each model", note, columns)


def tabulate_salient_regions(results: Results) -> Table | None:
    """Tabulate the regions that the FXP-Net paper's ranking selects."""
    is_used = results.has_table("overlap_tests") or "fxpnet" in results.models
    if not (results.has_table("regions") and (is_used or results.settings.explainers)):
        return None
    rows = results.select_rows("regions", salient=True).sort_values(["level", "salience_rank"])
    rows = sort_by_model_and_atlas(results, rows)
    evidence = [
        Cell(f"{value:.{count_decimals(value)}f}", sort_key=value)
        for value in rows["evidence"].astype(float)
    ]
    columns = [
        *drop_constant_columns(
            *make_model_columns(results, rows),
            make_text_column("Level", map(get_level_title, rows["level"])),
        ),
        _make_region_column(
            "Region", results, rows, "key", "name", rows["model"], "evidence-" + rows["level"]
        ),
        Column("Evidence", evidence, is_number=True),
        make_number_column("Vote ratio", rows["vote_ratio"]),
        make_p_value_column("q", rows["p_fdr"]),
        make_flag_column("Significant", rows["significant"]),
    ]
    note = (
        "The regions with the largest and most stable attributions. The top "
        f"{results.settings.regions.top} of each model enter the overlap between atlases. It is no "
        "test, so publish the significant regions instead. Evidence is the size of a region's "
        "attribution, and the vote ratio is the share of fits that have it among their top "
        f"{results.settings.regions.votes}."
    )
    if (rows["level"] != "decision").any():
        note += " Only the decision level, which explains the prediction itself, is tested."
    if (rows["level"] == "prototype").any():
        note += f" {PROTOTYPE_DEFINITION}"
    return Table("salient", "Salient regions", note, columns, "tables/regions")


def tabulate_networks(results: Results) -> Table | None:
    """Tabulate the significant pairs of networks, and the top ones in any case."""
    if not results.has_table("networks"):
        return None
    rows = _sort_by_strength(results, "networks")
    if rows.empty:
        return None
    rows = rows[rows["significant"] | (rows.groupby("atlas").cumcount() < _MIN_ROWS)]
    columns = [
        *_make_atlas_columns(results, rows),
        make_text_column("Network", _format_network_names(rows["network_a"])),
        make_text_column("With network", _format_network_names(rows["network_b"])),
        *_make_mean_columns(results, rows),
        *_make_test_columns(rows),
    ]
    note = f"Every significant pair, and at least the top {_MIN_ROWS}. {_describe_effect(results)}"
    return Table("networks", "Connectivity within and between networks", note, columns)


def tabulate_edges(results: Results) -> Table | None:
    """Tabulate each atlas's strongest significant edges."""
    if not results.has_table("edges") or results.select_significant("edges").empty:
        return None
    rows = _sort_by_strength(results, "edges")
    rows = rows[rows["significant"]].groupby("atlas", sort=False).head(_MAX_ROWS_PER_ATLAS)
    models = [results.models[0]] * len(rows)
    columns = [
        *_make_atlas_columns(results, rows),
        _make_region_column("Region", results, rows, "key_a", "region_a", models),
        _make_region_column("With region", results, rows, "key_b", "region_b", models),
        *_make_mean_columns(results, rows),
        *_make_test_columns(rows)[:-1],
        make_p_value_column("p (FWE)", rows["p_fwe"]),
    ]
    note = (
        f"The strongest significant ones, up to {_MAX_ROWS_PER_ATLAS} per atlas. "
        f"{_describe_effect(results)} p (FWE) is stricter: it is corrected for the family-wise "
        "error, the risk of any false finding at all."
    )
    return Table("edges", "Single connections", note, columns)


def tabulate_profiles(results: Results) -> Table | None:
    """Tabulate the regions whose connections differ as a whole."""
    if not results.has_table("profiles"):
        return None
    rows = results.select_significant("profiles")
    if rows.empty:
        return None
    rows = rows.sort_values("statistic", ascending=False).groupby("atlas").head(_MAX_ROWS_PER_ATLAS)
    columns = [
        *_make_atlas_columns(results, rows),
        _make_region_column(
            "Region", results, rows, "key", "name", [results.models[0]] * len(rows)
        ),
        make_number_column("Mean squared z", rows["statistic"]),
        make_p_value_column("q", rows["p_fdr"]),
    ]
    note = (
        f"The strongest significant ones, up to {_MAX_ROWS_PER_ATLAS} per atlas. All of a region's "
        "connections are tested together, without a model; the mean squared z is 1 without an "
        "effect. A connection has two ends, so the cause may lie in the region's partners."
    )
    return Table("profiles", "Regions whose connections differ", note, columns)


def tabulate_components(results: Results) -> Table | None:
    """Tabulate the significant components of the network-based statistic, and the largest."""
    if not results.has_table("components"):
        return None
    rows = results.tables["components"]
    rows = rows[rows["significant"] | (rows["component"] == 1)]
    direction_titles = {"positive": "higher", "negative": "lower", "any": "different"}
    columns = [
        *_make_atlas_columns(results, rows),
        make_text_column(
            f"Connectivity {results.contrast}", rows["direction"].map(direction_titles)
        ),
        make_count_column("Connections", rows["edges"]),
        make_count_column("Regions", rows["regions"]),
        make_p_value_column("p (FWE)", rows["p"]),
        make_flag_column("Significant", rows["significant"]),
    ]
    note = (
        f"A component is a joined set of connections that each pass t = "
        f"{results.settings.statistics.nbs_threshold:g}. The network-based statistic tests its "
        "size, so it speaks for the whole and for no single connection."
    )
    if len(results.outcome.classes) <= 2:
        note += f" Each direction is tested at {format_percent(results.alpha / 2)}."
    return Table("components", "Components of connections", note, columns)


def tabulate_overlap(results: Results) -> Table | None:
    """Tabulate the spin tests."""
    if not results.has_table("overlap_tests"):
        return None
    rows = results.tables["overlap_tests"]
    columns = [
        make_text_column("Model", map(format_model_title, rows["model"])),
        *drop_constant_columns(make_text_column("Level", map(get_level_title, rows["level"]))),
        make_text_column("Atlases", map(results.format_overlap_title, rows["overlap_type"])),
        make_count_column("Shared vertices", rows["overlap"]),
        make_count_column("Expected", rows["expected"]),
        make_p_value_column("q", rows["p_spin_fdr"]),
        make_flag_column("Significant", rows["significant"]),
    ]
    note = (
        "The cortex that the atlases' salient regions share, against random rotations of the maps "
        "(the spin test). Salient regions are those that a model leans on most, in most folds. "
        "Overlap is significant only for a model that is above chance on each atlas."
    )
    return Table("overlap_tests", "Overlap between atlases", note, columns)


def _sort_by_strength(results: Results, table: str) -> pd.DataFrame:
    """Sort the tested rows by atlas, and then by descending |t|."""
    rows = results.tables[table].dropna(subset="t")
    atlas_indices = rows["atlas"].map(list(results.atlases).index)
    rows = rows.assign(atlas_index=atlas_indices, negative_size=-rows["t"].abs())
    return rows.sort_values(["atlas_index", "negative_size"]).astype({"significant": bool})


def _make_atlas_columns(results: Results, rows: pd.DataFrame) -> list[Column]:
    column = make_text_column("Atlas", map(results.format_atlas_title, rows["atlas"]))
    return [column] if len(results.atlases) > 1 else []


def _make_mean_columns(results: Results, rows: pd.DataFrame) -> list[Column]:
    if len(results.outcome.classes) > 2 or "mean_z_low" not in rows:
        return []
    low, high = results.class_titles or ("lower half", "upper half")
    return [
        make_number_column(f"Mean, {high}", rows["mean_z_high"]),
        make_number_column(f"Mean, {low}", rows["mean_z_low"]),
    ]


def _describe_halves(results: Results) -> str:
    if results.outcome.classes:
        return "in {1} against {0}".format(*results.class_titles)
    return f"above against below the median {results.outcome.name}"


def _list_directions(results: Results, rows: pd.DataFrame) -> list[Cell]:
    names = {
        atlas.name: dict(zip(atlas.names, results.anatomy[atlas.name].values(), strict=True))
        for atlas in results.atlases.values()
    }
    cells = []
    for row in rows.itertuples():
        reason = "no single connection differs" if row.significant is True else "not significant"
        partners = format_partners(row.partners, names[row.atlas])
        cells.append(Cell(row.direction or reason, aside=partners and f"Partners: {partners}"))
    return cells


def _add_centres(column: Column, results: Results, rows: pd.DataFrame) -> Column:
    centres = {
        (atlas.name, key): "MNI " + ", ".join(format_fixed(value, 0) for value in centre)
        for atlas in results.mapped_atlases
        for key, centre in zip(atlas.keys, atlas.compute_centroids(), strict=True)
        if pd.notna(centre).all()
    }
    regions = zip(column.cells, rows["atlas"], rows["key"], strict=True)
    cells = [replace(cell, aside=centres.get((atlas, key), "")) for cell, atlas, key in regions]
    return replace(column, cells=cells)


def _make_test_columns(rows: pd.DataFrame) -> list[Column]:
    return [
        make_number_column("Effect", rows["effect"]),
        make_number_column("t", rows["t"], 1),
        make_p_value_column("q", rows["p_fdr"]),
        make_flag_column("Significant", rows["significant"]),
    ]


def _describe_effect(results: Results) -> str:
    if len(results.outcome.classes) > 2:
        return "The effect is a multiple correlation with the classes, which has no direction."
    return (
        f"The effect is a partial correlation: above 0, connectivity is higher {results.contrast}."
        " The means are of Fisher's z, before the confounds are allowed for."
    )


def _format_network_names(labels: Iterable[str]) -> list[str]:
    return [capitalise_first(expand_network_label(label)) for label in labels]


def _make_region_column(
    heading: str,
    results: Results,
    rows: pd.DataFrame,
    key_column: str,
    label_column: str,
    models: Iterable[str],
    layers: Iterable[str] | None = None,
) -> Column:
    """Make a column of anatomical names over atlas labels, linked to the brain viewer."""
    mapped_atlases = {atlas.name for atlas in results.mapped_atlases}
    layers = ["effect"] * len(rows) if layers is None else layers
    regions = zip(rows["atlas"], models, rows[key_column], rows[label_column], layers, strict=True)
    cells = []
    for atlas, model, key, label, layer in regions:
        name = results.anatomy[atlas][key]
        link = f"{atlas}/{model}/{key}/{layer}" if atlas in mapped_atlases else ""
        text, detail = (label, "") if name == label else (capitalise_first(name), label)
        cells.append(Cell(text, detail, region=link))
    return Column(heading, cells)
