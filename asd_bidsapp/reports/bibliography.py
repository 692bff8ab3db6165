"""The publications that a methods text cites."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import pandas as pd


@dataclass(frozen=True)
class Publication:
    """A row of the packaged bibliography, `works.tsv`."""

    authors: str
    """In BibTeX syntax: "Surname, Initials and Surname, Initials"."""
    year: str
    title: str
    source: str
    volume: str
    pages: str

    @property
    def surname(self) -> str:
        """Surname of the first author."""
        return self.authors.partition(",")[0]

    def is_cited_in(self, text: str) -> bool:
        """Return whether `text` has a citation such as "Holm, 1979" or "Yeo et al.'s (2011)".

        If a journal name follows the year, it must match `source`.
        """
        coauthor_pattern = r"(?: et al\.|,? [\w ,]{0,20}and \w+)?"
        journal_pattern = rf"(?!, (?!{re.escape(self.source[:6])})[A-Z])"
        pattern = rf"{self.surname}{coauthor_pattern}(?:'s|,)? \(?{self.year}{journal_pattern}"
        return bool(re.search(pattern, text))

    def __str__(self) -> str:
        authors = self.authors.replace(",", "").replace(" and others", " et al.")
        source = ", ".join(filter(None, [f"{self.source} {self.volume}".strip(), self.pages]))
        return f"{authors.replace(' and', ',')} ({self.year}). {self.title}. {source}."

    def to_bibtex(self) -> str:
        """Return a BibTeX entry: `article` if there is a `volume`, otherwise `misc`."""
        entry_type, source_field = (
            ("article", "journal") if self.volume else ("misc", "howpublished")
        )
        fields = {
            "author": self.authors,
            "year": self.year,
            "title": f"{{{self.title}}}",
            source_field: self.source,
            "volume": self.volume,
            "pages": self.pages.replace("-", "--"),
        }
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
        citation_key = re.sub("[^a-z]", "", self.surname.lower()) + self.year
        return f"@{entry_type}{{{citation_key},\n{lines}}}\n"


def find_cited_publications(paragraphs: list[str]) -> list[Publication]:
    """Return the publications that `paragraphs` cite, in the order of the bibliography."""
    text = " ".join(paragraphs)
    return [publication for publication in _load_publications() if publication.is_cited_in(text)]


@cache
def _load_publications() -> list[Publication]:
    with (
        files("asd_bidsapp.reports")
        .joinpath("templates/group/works.tsv")
        .open(encoding="utf-8") as file
    ):
        table = pd.read_csv(file, sep="\t", dtype=str, keep_default_na=False)
    return [Publication(**row) for row in table.to_dict("records")]
