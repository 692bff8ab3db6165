"""The case and control classes of an analysis, and the terms that identify them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from asd_bidsapp.io.derivatives.summary import DEFAULT_CONTROL_NAME
from asd_bidsapp.utils.text import normalise_name

AUTISM_TERMS = {
    *("asd", "asc", "aut", "autism", "autistic", "autisticdisorder", "pddnos"),
    *("asperger", "aspergersyndrome", "aspergerssyndrome"),
    *("autismspectrum", "autismspectrumdisorder", "autismspectrumcondition"),
}
CONTROL_TERMS = {
    *("control", "ctrl", "ctl", "con", "cn", "nc", "hc", "tc", "td", "tdc", "nt"),
    *("healthy", "healthycontrol", "normalcontrol", "neurotypical", "neurotypicalcontrol"),
    *("typical", "typicalcontrol", "typicaldevelopment"),
    *("typicallydeveloping", "typicallydevelopingcontrol"),
}
GENERIC_CASE_TERMS = {"case", "patient", "clinical", "clinicalgroup", "patientgroup"}
AUTISM_SUBTYPE_TERMS = {
    *("hfa", "lfa", "hfasd", "highfunctioningautism", "lowfunctioningautism"),
    *("highfunctioningasd", "childhoodautism", "atypicalautism", "pdd", "aspergersdisorder"),
}
"""Subtypes keep their name in the outputs, but match the autism class of a reference study."""


@dataclass(frozen=True)
class DiagnosticClass:
    """A class of the classification problem, which may pool several diagnoses."""

    name: str
    """The name of the class in the outputs."""
    terms: frozenset[str] = frozenset()
    """The canonical term of each pooled diagnosis; empty if the table has only codes."""

    def select_values(self, terms_by_value: Mapping[str, str]) -> list[str]:
        """Return the diagnosis values of another study that belong to this class.

        `terms_by_value` maps each value to its canonical term. Matching tries `name` first, and
        then `terms`, all of which must be present.
        """
        for terms in ({to_canonical_term(self.name)}, self.terms):
            if terms and terms <= set(terms_by_value.values()):
                return [value for value, term in terms_by_value.items() if term in terms]
        return []


class DiagnosticClasses(NamedTuple):
    """The case class and the control class."""

    case: DiagnosticClass = DiagnosticClass("ASD")
    control: DiagnosticClass = DiagnosticClass(DEFAULT_CONTROL_NAME)

    @property
    def control_names(self) -> tuple[str, str]:
        """The singular and the plural name of the control class."""
        return self.control.name, f"{self.control.name}s"


def to_canonical_term(name: str) -> str:
    """Return the canonical term for a diagnosis `name`, which is equal for all its synonyms."""
    if is_in_terms(name, AUTISM_TERMS | AUTISM_SUBTYPE_TERMS):
        return "autism"
    return "control" if is_in_terms(name, CONTROL_TERMS) else normalise_name(name)


def is_in_terms(text: str, terms: set[str]) -> bool:
    """Return whether `text` and each of its parenthesised parts are in `terms`, or are plurals."""
    parts = list(filter(None, map(normalise_name, re.split(r"[()]", text))))
    return bool(parts) and all(part in terms or part.removesuffix("s") in terms for part in parts)
