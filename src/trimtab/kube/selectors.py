"""Label selectors, matched here as the server would match them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from trimtab.errors import UserError

_WORD = r"[A-Za-z0-9][\w./-]*"
_TERM = re.compile(
    rf"\s*(?:(?P<absent>!)\s*(?P<lacked>{_WORD})|(?P<key>{_WORD})"
    rf"(?:\s*(?P<sign>!=|==?)\s*(?P<value>[\w.-]*)|\s+(?P<test>in|notin)\s*\((?P<values>[\w\s.,-]*)\))?)\s*(?:,|$)",
    re.ASCII,
)


@dataclass(frozen=True)
class Selector:
    """In kubectl's syntax: `app=db,tier in (a,b),!legacy`. The empty one matches everything."""

    text: str
    _terms: tuple[tuple[str, frozenset[str] | None, bool], ...]  # Key, its values if any, and wanted or not.

    @classmethod
    def parse(cls, text: str) -> "Selector":
        terms = []
        position = 0
        while position < len(text):
            if not (term := _TERM.match(text, position)):
                raise UserError(f'"{text}" is not a label selector, from "{text[position:]}" on.')
            listed = term["value"] if term["sign"] else term["values"]
            values = None if listed is None else frozenset(value.strip() for value in listed.split(","))
            wanted = not (term["absent"] or term["sign"] == "!=" or term["test"] == "notin")
            terms.append((term["key"] or term["lacked"], values, wanted))
            position = term.end()
        return cls(text, tuple(terms))

    def matches(self, labels: Mapping[str, str]) -> bool:
        for key, values, wanted in self._terms:
            if (key in labels if values is None else labels.get(key) in values) != wanted:
                return False
        return True

    def structured(self) -> dict[str, object]:
        """As a LabelSelector in a manifest."""
        expressions = [
            {"key": key, "operator": "Exists" if wanted else "DoesNotExist"}
            if values is None
            else {"key": key, "operator": "In" if wanted else "NotIn", "values": sorted(values)}
            for key, values, wanted in self._terms
        ]
        return {"matchExpressions": expressions} if expressions else {}
