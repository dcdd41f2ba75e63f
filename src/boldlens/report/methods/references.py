"""The references of the methods: as citations, as a reference list, and as BibTeX."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from boldlens.report.results import read_resource

_EN_DASH = "\N{EN DASH}"
_TEX_ESCAPES = str.maketrans(
    {"&": r"\&", "ö": r"{\"o}", "ü": r"{\"u}", "é": r"{\'e}", "š": r"{\v s}"}
)
_SOURCE_FIELDS = ("journal", "booktitle", "volume", "pages")


@dataclass(frozen=True)
class Reference:
    key: str
    fields: Mapping[str, Any]  # by BibTeX field name

    @property
    def authors(self) -> list[str]:
        return self.fields["author"].split(" and ")

    @property
    def citation(self) -> str:
        """The author-year citation, without parentheses."""
        surnames = [author.partition(",")[0] for author in self.authors]
        if len(surnames) > 2 or "others" in surnames:
            return f"{surnames[0]} et al., {self.fields['year']}"
        return f"{' and '.join(surnames)}, {self.fields['year']}"

    @property
    def text(self) -> str:
        """The entry in the reference list, without its `link`."""
        fields = self.fields
        authors = ", ".join(self.authors).replace("others", "et al.")
        source = ", ".join(str(fields[name]) for name in _SOURCE_FIELDS if fields.get(name))
        source = re.sub(r"(?<=\d)-(?=\d)", _EN_DASH, source)
        return f"{authors} ({fields['year']}). {fields['title']}. {source}."

    @property
    def link(self) -> str:
        return f"https://doi.org/{self.fields['doi']}" if "doi" in self.fields else ""

    @property
    def bibtex(self) -> str:
        fields = {name: str(value).translate(_TEX_ESCAPES) for name, value in self.fields.items()}
        fields["title"] = f"{{{fields['title']}}}"  # braces preserve the case of fMRI
        if "pages" in fields:
            fields["pages"] = fields["pages"].replace("-", "--")
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
        entry_type = "article" if "journal" in fields else "inproceedings"
        return f"@{entry_type}{{{self.key},\n{lines}}}\n"


class Bibliography:
    """Formats citations, and records which references were cited."""

    def __init__(self) -> None:
        self._cited: dict[str, Reference] = {}

    def format_citation(self, *keys: str) -> str:
        """Cite `keys` of references.yaml in parentheses. Without any key, return ""."""
        cited = {key: Reference(key, read_resource("references")[key]) for key in keys}
        self._cited |= cited
        citations = "; ".join(reference.citation for reference in cited.values())
        return f"({citations})" if cited else ""

    def list_references(self) -> list[Reference]:
        """List the cited references, sorted by author."""
        return sorted(self._cited.values(), key=lambda reference: reference.citation.casefold())
