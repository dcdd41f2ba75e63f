"""The data of the page's brain viewer (brain.js): the mesh, the atlases, and the region maps."""

import base64
import zlib
from typing import Any

import numpy as np
import pandas as pd

from boldlens.atlases.anatomy import expand_network_label, is_deep
from boldlens.atlases.atlas import Atlas
from boldlens.figures.formatting import (
    format_fixed,
    format_interval,
    format_p_statement,
    join_sentences,
)
from boldlens.io import fslr
from boldlens.report.findings import PROTOTYPE_DEFINITION, format_partners, get_level_title
from boldlens.report.results import Results
from boldlens.report.scores import sort_by_model_and_atlas

_UNITS_PER_MM = 20  # finer than a pixel, and coarse enough to compress
_OUTLINE_STEP = 12  # the stride of the vertices that outline the cortex in the subcortical view


def build_viewer_data(results: Results) -> dict[str, Any] | None:
    """Build the viewer's `data` and its menu's `choices`, or return None without a mapped atlas."""
    if not (results.mapped_atlases and results.has_table("regions")):
        return None
    rows = results.tables["regions"]
    rows = rows[rows["atlas"].isin([atlas.name for atlas in results.mapped_atlases])]
    rows = sort_by_model_and_atlas(results, rows)
    maps, choices = {}, {}
    for (model, atlas), map_rows in rows.groupby(["model", "atlas"], sort=False):
        name = f"{atlas}/{model}"
        maps[name] = _serialize_map(results, map_rows.sort_values("key"))
        title = results.format_model_on_atlas(atlas, model)
        caveat = results.find_caveat(atlas, model)
        title += f" ({caveat})" if caveat else ""
        choices[title] = {
            f"{name}/{key}": f"{title}: {layer['title']}"
            for key, layer in maps[name]["layers"].items()
        }
    triangles = [fslr.load_mesh("inflated", side)[1] for side in "LR"]
    data = {
        "unitsPerMm": _UNITS_PER_MM,
        "points": _pack_integers(np.rint(_UNITS_PER_MM * fslr.load_coordinates("inflated"))),
        "triangles": _pack_integers(
            np.vstack([triangles[0], triangles[1] + fslr.VERTICES_PER_HEMISPHERE])
        ),
        "outline": _pack_integers(
            np.rint(_UNITS_PER_MM * fslr.load_coordinates("midthickness")[::_OUTLINE_STEP])
        ),
        "atlases": {
            atlas.name: _serialize_atlas(results, atlas) for atlas in results.mapped_atlases
        },
        "maps": maps,
    }
    return {"data": data, "choices": choices}


def _serialize_atlas(results: Results, atlas: Atlas) -> dict[str, Any]:
    centres = atlas.compute_centroids()
    has_centre = np.isfinite(centres).all(1)
    return {
        "keys": atlas.keys.tolist(),
        "names": list(results.anatomy[atlas.name].values()),
        "labels": atlas.names.tolist(),
        "networks": [expand_network_label(label) for label in atlas.networks],
        "centres": [
            [round(x) for x in centre] if is_finite else None
            for centre, is_finite in zip(centres.tolist(), has_centre, strict=True)
        ],
        "deep": np.flatnonzero(is_deep(atlas) & has_centre).tolist(),
        "regions": _pack_integers(atlas.find_region_indices(atlas.vertices)[:, None]),
    }


def _serialize_map(results: Results, rows: pd.DataFrame) -> dict[str, Any]:
    """Serialize one model's map of one atlas. Every list is in the order of the regions' keys."""
    tested = rows[rows["level"] == "decision"]
    anatomy = results.anatomy[tested["atlas"].iloc[0]]
    names = dict(zip(tested["name"], tested["key"].map(anatomy), strict=True))
    layers = {
        "effect": _serialize_layer("effect size", "Effect (partial correlation)", tested, "effect")
    }
    if (tested["direction"] != "").any():
        legend = f"Direction {results.contrast}"
        layers["direction"] = layers["effect"] | {"title": "direction", "legend": legend}
    for level, level_rows in rows.groupby("level", sort=False):
        title = f"evidence ({get_level_title(str(level))})"
        layer = _serialize_layer(title, "Evidence (size of attribution)", level_rows, "evidence")
        ranks = level_rows["evidence"].rank(method="first", ascending=False).fillna(len(level_rows))
        layers[f"evidence-{level}"] = layer | {"ranks": ranks.astype(int).tolist()}
        if level != "decision":
            definition = f" {PROTOTYPE_DEFINITION}" * (level == "prototype")
            layers[f"evidence-{level}"]["note"] = f"This level is not tested.{definition}"
    return {
        "layers": layers,
        "significant": tested["significant"].eq(True).tolist(),
        "directions": tested["direction"].tolist(),
        "descriptions": [_describe_region(results, row, names) for row in tested.itertuples()],
    }


def _serialize_layer(title: str, legend: str, rows: pd.DataFrame, column: str) -> dict[str, Any]:
    values = [float(f"{value:.3g}") for value in rows[column].astype(float).fillna(0)]
    return {"title": title, "legend": legend, "values": values, "ranks": rows["rank"].tolist()}


def _describe_region(results: Results, row: Any, names: dict[str, str]) -> str:
    if pd.isna(row.effect):
        return "Not tested."
    partners = format_partners(row.partners, names)
    return join_sentences(
        f"Effect {format_fixed(row.effect)} ({format_interval(row.effect_low, row.effect_high)}), "
        f"{format_p_statement(row.p_fdr, 'q')}: "
        f"{'significant' if row.significant else 'not significant'}.",
        row.direction and f"Direction {results.contrast}: {row.direction}.",
        partners and f"Its connections that differ most are with: {partners}.",
    )


def _pack_integers(values: np.ndarray) -> str:
    """Deflate rows x columns of 16-bit integers, delta-encoded along the rows, as base64."""
    deltas = np.diff(values.astype(np.int64), axis=0, prepend=0).astype("<u2")
    return base64.b64encode(zlib.compress(deltas.tobytes())).decode()
