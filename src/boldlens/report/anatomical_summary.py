"""The variables of the summary's answers on regions, connections and overlap between atlases."""

from collections import Counter

import pandas as pd

from boldlens.report.results import Results, Summary

_MAX_REGIONS = 5
_MAX_NETWORK_PAIRS = 3


def summarize_regions(results: Results) -> Summary:
    """Summarize the primary model's regions, on the first atlas where any is significant.

    If none is, rank the regions of the first atlas on which the model may be interpreted.
    """
    model = results.models[0]
    significant = results.select_significant("regions", model=model, level="decision")
    if significant.empty:
        caveats = {name: results.find_caveat(name, model) for name in results.atlases}
        atlas = next((name for name, caveat in caveats.items() if not caveat), None)
        rows = results.select_rows("regions", model=model, level="decision", atlas=atlas)
        return {
            "significant_count": 0,
            "atlas": atlas,
            "caveats": sorted(set(caveats.values())),
            "top_regions": _group_top_regions(results, rows),
        }

    counts = significant["atlas"].value_counts()
    atlas = next(name for name in results.atlases if name in counts)
    rows = significant[significant["atlas"] == atlas]
    return {
        "significant_count": len(rows),
        "atlas": atlas,
        "region_counts": {name: len(results.atlases[name]) for name in results.atlases},
        "other_counts": {name: counts.get(name, 0) for name in results.atlases if name != atlas},
        "top_regions": _group_top_regions(results, rows),
        "is_truncated": len(rows) > _MAX_REGIONS,
        "is_widespread": len(rows) > len(results.atlases[atlas]) / 4,
        "direction_counts": _count_values(rows["direction"], ignored=[""]),
        "network_counts": _count_values(rows["network"], ignored=["", "None"]),
    }


def summarize_connections(results: Results) -> Summary:
    """Summarize the tests of connectivity, on the first atlas where any is significant."""
    tested_edges = results.tables["edges"].dropna(subset="t")
    if tested_edges.empty:
        return {"is_tested": False}
    significant_atlases = set()
    for table in filter(results.has_table, ("networks", "edges", "components", "profiles")):
        significant_atlases.update(results.select_significant(table)["atlas"])
    atlas = min(results.atlases, key=lambda name: name not in significant_atlases)

    def count_significant(table: str) -> int:
        return (
            len(results.select_significant(table, atlas=atlas)) if results.has_table(table) else 0
        )

    pairs = results.select_significant("networks", atlas=atlas)
    pair_count = len(results.select_rows("networks", atlas=atlas))
    top_pairs = pairs.iloc[(-pairs["t"].abs()).argsort()].head(_MAX_NETWORK_PAIRS)
    by_sign = top_pairs.groupby(top_pairs["effect"] > 0, sort=False)
    components = results.select_significant("components", atlas=atlas)
    return {
        "is_tested": True,
        "is_adjusted": results.has_table("confounds"),
        "has_findings": bool(significant_atlases),
        "atlas": atlas,
        "pair_count": pair_count,
        "significant_pair_count": len(pairs),
        "edge_count": (tested_edges["atlas"] == atlas).sum(),
        "significant_edge_count": count_significant("edges"),
        "significant_profile_count": count_significant("profiles"),
        "top_pairs": {is_higher: rows.to_dict("records") for is_higher, rows in by_sign},
        "is_truncated": len(pairs) > len(top_pairs),
        "is_widespread": len(pairs) > pair_count / 2,
        "largest_components": components.drop_duplicates("direction").to_dict("records"),
    }


def summarize_overlap(results: Results) -> Summary:
    """Summarize the spin tests of the primary model's salient regions between atlases."""
    tests = results.select_rows("overlap_tests", model=results.models[0], level="decision")
    significant = results.select_significant(
        "overlap_tests", model=results.models[0], level="decision"
    )
    atlas_sets = [name.split("&") for name in significant["overlap_type"]]
    atlas_pairs = [names for names in atlas_sets if len(names) == 2]
    return {
        "is_interpretable": tests["above_chance"].any(),
        "is_unanimous": len(significant) == len(tests),
        "overlaps": [
            list(map(results.format_atlas_title, names)) for names in atlas_pairs or atlas_sets
        ],
    }


def _group_top_regions(results: Results, rows: pd.DataFrame) -> list[Summary]:
    """Count the top regions by anatomical name, since several can lie in one gyrus."""
    top = rows.nsmallest(_MAX_REGIONS, "rank")
    counts = Counter(results.anatomy[row.atlas][row.key] for row in top.itertuples())
    atlas_labels = set(top["name"])
    return [
        {"name": name, "count": count, "is_atlas_label": name in atlas_labels}
        for name, count in counts.items()
    ]


def _count_values(values: pd.Series, ignored: list[str]) -> dict[str, int]:
    return values[~values.isin(ignored)].value_counts().to_dict()
