"""The model card of an export (Mitchell et al. 2019), as Markdown."""

import re
from collections.abc import Mapping
from typing import Any

import jinja2
import pandas as pd

from boldlens.cohort.outcome import parse_outcome
from boldlens.figures.formatting import format_fixed, format_quantity
from boldlens.figures.inputs import METRIC_TITLES, filter_rows
from boldlens.models import ALL_ATLASES
from boldlens.report.results import RESOURCE_DIRECTORY
from boldlens.study.manifest import MIN_GROUP_SIZE


def render_model_card(
    manifest: Mapping[str, Any],
    model_title: str,
    checksum: str,
    tables: Mapping[str, pd.DataFrame],
    provenance: Mapping[str, Any],
) -> str:
    """Render the card from an export's `manifest` and the study's aggregate `tables`."""
    outcome, (model,) = parse_outcome(manifest["outcome"]), manifest["settings"]["models"]
    atlas = min(manifest["models"], key=lambda name: name != ALL_ATLASES)

    def select_rows(table: str, **filters: object) -> list[dict[str, Any]]:
        rows = filter_rows(tables[table], atlas=atlas, model=model, **filters)
        return rows.to_dict("records")

    demographics = tables["demographics"]
    demographics = demographics[demographics["subjects"] >= MIN_GROUP_SIZE]
    totals = demographics[demographics["class"] == tables["demographics"]["class"].iloc[-1]]
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _escape_markdown, "quantity": format_quantity}
    environment.filters["estimate"] = _format_estimate
    template = environment.from_string((RESOURCE_DIRECTORY / "model_card.md").read_text("utf-8"))
    return template.render(
        manifest=manifest,
        provenance=provenance,
        outcome=outcome,
        model_title=model_title,
        checksum=checksum,
        metric_titles=METRIC_TITLES,
        counts=filter_rows(demographics, variable="subjects").to_dict("records"),
        means=totals[totals["sd"] > 0].to_dict("records"),
        levels=totals.query("level != '' and variable != 'site'").to_dict("records"),
        site_count=filter_rows(tables["demographics"], variable="site")["level"].nunique(),
        scores=select_rows("performance", protocol="default"),
        chance=select_rows("chance")[0],
        confounds=select_rows("confounds"),
        subgroups=[
            row | {"subgroup": _round_numbers(row["subgroup"])}
            for row in select_rows("subgroups", metric=outcome.metric)
            if pd.notna(row["ci_low"])
        ],
    )


def _round_numbers(text: str) -> str:
    """Round the limits of an age group to whole years, since each is one subject's age."""
    return re.sub(r"\d+\.\d+", lambda match: f"{float(match[0]):.0f}", text)


def _format_estimate(row: Mapping[str, Any]) -> str:
    limits = f" ({format_fixed(row['ci_low'])} to {format_fixed(row['ci_high'])})"
    return format_fixed(row["value"]) + limits * bool(pd.notna(row["ci_low"]))


def _escape_markdown(text: Any) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&~!])", r"\\\1", " ".join(str(text).split()))
