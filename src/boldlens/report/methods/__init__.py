"""The methods section, rendered from the settings, the provenance and the tables.

Each paragraph has a template in resources/report/methods/, and a function here that computes its
variables. A step that did not run has no sentence.
"""

from collections.abc import Callable
from dataclasses import dataclass

from boldlens.report.methods import analysis, data, inference
from boldlens.report.methods.references import Bibliography, Reference
from boldlens.report.prose import ProseRenderer
from boldlens.report.results import Results, Summary

# By template name, in reading order. A function returns None if its paragraph does not apply.
_PARAGRAPHS: dict[str, Callable[[Results], Summary | None]] = {
    "participants": data.summarize_participants,
    "preprocessing": data.summarize_preprocessing,
    "parcellation": data.summarize_parcellation,
    "models": analysis.summarize_models,
    "application": analysis.summarize_application,
    "cross_validation": analysis.summarize_cross_validation,
    "performance": inference.summarize_scoring,
    "confounds": inference.summarize_confound_tests,
    "regions": inference.summarize_region_tests,
    "connections": inference.summarize_connection_tests,
    "experiments": analysis.summarize_experiments,
    "software": analysis.summarize_software,
}


@dataclass(frozen=True)
class Methods:
    paragraphs: dict[str, str]  # by heading
    references: list[Reference]

    @property
    def text(self) -> str:
        """The contents of methods.txt. A paragraph is one line, so that it can be pasted."""
        paragraphs = [f"{heading}\n\n{text}" for heading, text in self.paragraphs.items()]
        entries = [f"{reference.text} {reference.link}".strip() for reference in self.references]
        return "\n\n".join([*paragraphs, "References", *entries]) + "\n"

    @property
    def bibtex(self) -> str:
        return "\n".join(reference.bibtex for reference in self.references)


def render_methods(results: Results) -> Methods:
    """Render the paragraphs that apply to the study, and collect the references that they cite."""
    renderer = ProseRenderer(results)
    bibliography = Bibliography()
    paragraphs = {}
    for name, summarize in _PARAGRAPHS.items():
        summary = summarize(results)
        if summary is None:
            continue
        summary |= {"cite": bibliography.format_citation}
        paragraph = renderer.render_paragraph(f"methods/{name}", summary)
        if paragraph.text:
            paragraphs[paragraph.exports["heading"]] = paragraph.text
    return Methods(paragraphs, bibliography.list_references())
