"""Render the summary and the methods from the Jinja templates in resources/report/.

A template renders one paragraph of plain text, and may export variables such as its heading. It
reads its own `Summary`, the variables of `_build_shared_context`, and the filters in `_FILTERS`.

Its layout is free. A line break becomes a space, or nothing before punctuation. The `bullets`
filter turns lines that start with "- " into a list, for an enumeration with optional items.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2

from boldlens.atlases.anatomy import expand_network_label
from boldlens.figures.formatting import (
    capitalise_first,
    format_count,
    format_fixed,
    format_interval,
    format_list,
    format_p_statement,
    format_percent,
    format_quantity,
    get_past_tense_verb,
)
from boldlens.figures.inputs import format_measure_title, format_model_title
from boldlens.report.results import RESOURCE_DIRECTORY, Results, Summary, read_resource
from boldlens.study.verdict import Conclusion


@dataclass(frozen=True)
class Paragraph:
    text: str
    exports: dict[str, Any]  # the variables that the template sets at its top level


class ProseRenderer:
    """Renders templates for one study."""

    def __init__(self, results: Results) -> None:
        self._shared_context = _build_shared_context(results)

    def render_paragraph(self, name: str, summary: Summary) -> Paragraph:
        """Render resources/report/`name`.jinja with the variables of `summary`."""
        template = _create_environment().get_template(f"{name}.jinja")
        module = template.make_module(self._shared_context | summary)
        return Paragraph(_join_lines(str(module)), vars(module))


def _build_shared_context(results: Results) -> Summary:
    study = {
        "outcome": results.outcome.name,
        "classes": results.outcome.classes,  # empty for a continuous outcome
        "class_titles": results.class_titles,
        "metric": results.metric_symbol,
        "contrast": results.contrast,
        "alpha": results.alpha,
        "confidence_level": results.confidence_level,
        "primary_model": results.models[0],
        "model_count": len(results.models),
        "is_prediction": results.is_prediction,
        "is_simulated": results.settings.simulated,
        "unit": "session" if results.provenance["data"]["per_session"] else "subject",
        "subject_count": len(results.tables["subjects"]),
        "has_motion": results.tables["subjects"]["motion"].notna().any(),
        "feature_blocks": [
            results.settings.get_display_name(name)
            for name in results.settings.features
            if results.models[0] == "stack"
        ],
        "scan_types": _infer_scan_types(results),
    }
    return {
        "study": study,
        "verdict": results.verdict,
        "settings": results.settings,
        "provenance": results.provenance,
        "texts": read_resource("texts"),
        "atlas_title": results.format_atlas_title,
        "class_title": results.format_class_title,
        "analysis_title": results.format_model_on_atlas,
        "format_score": results.format_primary_score,
    }


def _infer_scan_types(results: Results) -> list[str]:
    """Classify the runs as rest, movie or task by name. Return [] if any name is uninformative."""
    scan_types = []
    for run in results.tables["runs"]["run"].str.lower().unique():
        match = re.search(r"(?<=task-)[^_]+|rest|movie", run)
        if not match:
            return []
        if match[0].startswith("rest"):
            scan_types.append("rest")
        else:
            scan_types.append("movie" if match[0] == "movie" else "task")
    return list(dict.fromkeys(scan_types))


def _join_lines(text: str) -> str:
    text = re.sub(r"\s*\n\s*(?=[.,;:)]+(\s|$))", "", text)
    return re.sub(r"\s*\n\s*", " ", text).strip()


def _split_bullets(text: str) -> list[str]:
    return [_join_lines(bullet) for bullet in re.split(r"(?m)^\s*- ", text)[1:]]


def _get_confound_title(name: str) -> str:
    return read_resource("texts")["confounds"].get(name) or format_measure_title(name)


_FILTERS: dict[str, Any] = {
    "bullets": _split_bullets,
    "join_words": format_list,  # a, b and c
    "with_noun": format_count,  # 1,035 subjects
    "was_or_were": get_past_tense_verb,
    "sentence_case": capitalise_first,
    "thousands": "{:,}".format,
    "compact": "{:g}".format,  # 0.5, 3
    "fixed": format_fixed,  # 0.50, 3.00
    "quantity": format_quantity,  # three significant digits
    "percent": "{:.0%}".format,
    "exact_percent": format_percent,  # 99.5%
    "p_value": format_p_statement,  # p = 0.012, p < 0.001
    "confound_title": _get_confound_title,
    "measure_title": format_measure_title,
    "model_title": format_model_title,
    "network_title": expand_network_label,
}


@cache
def _create_environment() -> jinja2.Environment:
    # The output is plain text. page.html escapes it.
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(RESOURCE_DIRECTORY), undefined=jinja2.StrictUndefined
    )
    environment.filters |= _FILTERS
    environment.globals |= {"Conclusion": Conclusion, "format_range": format_interval}
    return environment
