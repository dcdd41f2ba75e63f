"""Render report.html. Jinja escapes all text that came from a user."""

import base64
import io
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup, escape
from PIL import Image

from boldlens.figures import FIGURES, REGION_SECTIONS, TABLES
from boldlens.report import cohort, findings, new_cohort, scores, sources
from boldlens.report.brain import build_viewer_data
from boldlens.report.methods import render_methods
from boldlens.report.results import RESOURCE_DIRECTORY, Results, read_resource
from boldlens.report.summary import render_answers, render_headline
from boldlens.report.tables import MAX_ROWS, Table

# The order of each section's figures (by name) and tables. Its other figures come after these.
_LAYOUT: dict[str, list[str | Callable[[Results], Table | None]]] = {
    "cohort": [
        cohort.tabulate_demographics,
        "exclusions",
        cohort.tabulate_exclusions,
        cohort.tabulate_excluded_runs,
    ],
    "prediction": [
        "predictions",
        new_cohort.tabulate_predictions,
        "shift",
        new_cohort.tabulate_shift,
    ],
    "performance": [
        "performance",
        scores.tabulate_performance,
        "roc",
        "confusion",
        "predicted",
        "permutations",
        scores.tabulate_chance,
        scores.tabulate_class_pairs,
        scores.tabulate_differences,
        sources.tabulate_holdout,
        "sources",
        sources.tabulate_sources,
        sources.tabulate_source_differences,
        "learning_curve",
        sources.tabulate_sample_sizes,
        "subgroups",
        scores.tabulate_subgroups,
        scores.tabulate_across_runs,
    ],
    "confounds": [
        "confounds",
        scores.tabulate_confound_checks,
        scores.tabulate_confounds,
        "added_value",
        sources.tabulate_added_value,
        "sites",
        scores.tabulate_sites,
    ],
    "regions": ["top_regions", findings.tabulate_regions],
    "connections": [
        "networks",
        findings.tabulate_networks,
        "connectogram",
        findings.tabulate_components,
        "edges",
        findings.tabulate_edges,
        findings.tabulate_profiles,
    ],
    "overlap": ["overlap", findings.tabulate_overlap],
    "papers": [findings.tabulate_salient_regions, scores.tabulate_optimism],
}
_MAX_PNG_BYTES = 300_000  # a larger image is encoded again as WebP, which takes 0.2 s
_MAX_WIDTH = 1600  # pixels
_MAX_HEIGHT = 16_000  # pixels; near the limit of WebP
_PIXELS_PER_INCH = 120  # on the screen, at which a figure's type is about as large as a table's


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    caption: str
    uri: str
    size: tuple[int, int]  # width and height on the screen, in pixels
    pdf: str  # the vector files, in base64
    deflated_svg: str


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    introduction: str
    blocks: Sequence[Figure | Table]


def render_report(
    results: Results, figures: Mapping[str, Path], paper_tables: Sequence[str] = ()
) -> dict[str, str]:
    """Render the report, its methods and their references.

    Parameters
    ----------
    figures : mapping of Path
        The PNG files to embed, by their names in `FIGURES`.
    paper_tables : sequence of str
        The names in `TABLES` of the tables that were formatted as in the papers.

    Returns
    -------
    dict of str
        The contents of report.html, methods.txt and references.bib, by file name.
    """
    methods = render_methods(results)
    empty_figures = [
        name for name in _list_empty_figures(results.without_stack()) if name in figures
    ]
    figures = {name: path for name, path in figures.items() if name not in empty_figures}
    page = load_page_template("page.html").render(
        settings=results.settings,
        provenance=results.provenance,
        remark=results.remark,
        atlas_title=results.format_atlas_title,
        headline=render_headline(results),
        answers=render_answers(results),
        sections=_build_sections(results, figures),
        paper_tables={name: TABLES[name].title for name in paper_tables},
        brain=build_viewer_data(results.without_stack()),
        absent=_group_absent_outputs(results, empty_figures),
        methods=methods,
        max_rows=MAX_ROWS,
    )
    return {"report.html": page, "methods.txt": methods.text, "references.bib": methods.bibtex}


@cache
def load_page_template(name: str) -> jinja2.Template:
    """Load an HTML template of resources/report, which escapes its variables."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(RESOURCE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["code"] = _format_code_spans
    environment.filters["base64"] = lambda text: _encode_base64(text.encode())
    environment.tests["figure"] = lambda block: isinstance(block, Figure)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals["verbatim"] = lambda name: Markup(
        (RESOURCE_DIRECTORY / name).read_text("utf-8")
    )
    return environment.get_template(name)


def _build_sections(all_results: Results, figures: Mapping[str, Path]) -> list[Section]:
    sections, region_results = [], all_results.without_stack()
    for name, texts in read_resource("texts")["sections"].items():
        results = region_results if name in REGION_SECTIONS else all_results
        section_figures = [figure for figure in FIGURES if FIGURES[figure].section == name]
        blocks: list[Figure | Table] = []
        for part in dict.fromkeys([*_LAYOUT[name], *section_figures]):
            if isinstance(part, str):
                if part in figures:
                    title, caption = FIGURES[part].title, FIGURES[part].format_caption(results)
                    blocks.append(embed_figure(part, title, caption, figures[part]))
            elif table := part(results):
                blocks.append(table)
        if blocks:
            text = texts.get("prediction" if results.is_prediction else "study", texts["study"])
            sections.append(
                Section(name, texts["title"], text.format(**results.get_caption_fields()), blocks)
            )
    return sections


def embed_figure(name: str, title: str, caption: str, path: Path) -> Figure:
    """Encode the PNG at `path`, downscaled if it is large, and the PDF and SVG beside it."""
    data = path.read_bytes()
    image_format = "png"
    with Image.open(path) as image:
        scale = _PIXELS_PER_INCH / image.info["dpi"][0]
        size = round(image.width * scale), round(image.height * scale)
        if len(data) > _MAX_PNG_BYTES:
            image_format = "webp"
            thumbnail = image.convert("RGB")
            thumbnail.thumbnail((_MAX_WIDTH, _MAX_HEIGHT), Image.Resampling.HAMMING)
            buffer = io.BytesIO()
            thumbnail.save(buffer, image_format, quality=90, method=0)
            data = buffer.getvalue()
    uri = f"data:image/{image_format};base64,{_encode_base64(data)}"
    pdf, svg = (path.with_suffix(suffix).read_bytes() for suffix in (".pdf", ".svg"))
    return Figure(
        name, title, caption, uri, size, _encode_base64(pdf), _encode_base64(zlib.compress(svg))
    )


def _list_empty_figures(results: Results) -> list[str]:
    """List the figures of significant findings for which the study has no finding."""
    names = []
    if (
        results.has_table("regions")
        and results.select_significant("regions", model=results.models[0]).empty
    ):
        names.append("significant")
    tables = (name for name in ("edges", "components") if results.has_table(name))
    if all(results.select_significant(name).empty for name in tables):
        names += ["connectogram", "edges"]
    return names


def _group_absent_outputs(
    results: Results, empty_figures: Sequence[str]
) -> dict[str, dict[str, list[str]]]:
    """Group the titles of the absent outputs into "papers" and "main", and then by reason."""
    products = FIGURES | TABLES
    titles = read_resource("texts")["absent"]
    groups: dict[str, dict[str, list[str]]] = {"main": {}, "papers": {}}
    reasons = dict.fromkeys(empty_figures, "there is nothing significant to show")
    for name, reason in (reasons | results.provenance["absent"]).items():
        is_from_paper = name in products and products[name].section == "papers"
        if is_from_paper and not results.uses_paper(name.partition("_")[0]):
            continue
        if title := titles.get(name) or (name in products and products[name].title):
            groups["papers" if is_from_paper else "main"].setdefault(reason, []).append(title)
    if results.has_table("regions") and not results.mapped_atlases:
        groups["main"]["no atlas has a known place in the brain"] = ["The searchable brain"]
    return groups


def _format_code_spans(text: str) -> Markup:
    """Escape `text`, and wrap each setting name in backticks in a <code> element."""
    return Markup(re.sub(r"`([\w.]+)`", r"<code>\1</code>", str(escape(text))))


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
