"""Collects a file's mistakes, so that they are reported together with their places."""

from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from trimtab.errors import UserError
from trimtab.workflow.spec import limits


class Place(NamedTuple):
    line: int
    column: int


START = Place(1, 1)


class Problems:
    def __init__(self, file: str) -> None:
        self.file = file
        self.lines: list[str] = []
        self._errors: set[tuple[Place, str]] = set()
        self._warnings: set[tuple[Place, str]] = set()

    def error(self, place: Place, message: str) -> None:
        self._errors.add((place, message))
        if len(self._errors) >= limits.REPORTED_PROBLEMS:
            raise UserError("\n".join([*self._describe(self._errors), "Stopped: too many mistakes."]))

    def fatal(self, place: Place, message: str) -> NoReturn:
        """Reports a mistake after which the rest of the file cannot be read."""
        self._errors.add((place, message))
        raise UserError("\n".join(self._describe(self._errors)))

    def warn(self, place: Place, message: str) -> None:
        self._warnings.add((place, f"warning: {message}"))

    def raise_errors(self) -> None:
        if self._errors:
            raise UserError("\n".join(self._describe(self._errors)))

    def warnings(self) -> tuple[str, ...]:
        return tuple(self._describe(self._warnings))

    def find(self, start: Place, text: str) -> Place:
        """Where `text` stands in the scalar that begins at `start`."""
        for number in range(start.line - 1, min(start.line + 1000, len(self.lines))):
            column = self.lines[number].find(text, start.column - 1 if number == start.line - 1 else 0)
            if column >= 0:
                return Place(number + 1, column + 1)
        return start

    def _describe(self, problems: set[tuple[Place, str]]) -> list[str]:
        return [f"{self.file}:{line}:{column}: {message}" for (line, column), message in sorted(problems)]


def quote(text: str) -> str:
    """Users' text as it stands in a message: on one line, and not too long."""
    short = text if len(text) <= 200 else text[:197] + "..."
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in short) + '"'


def closest(word: str, options: Iterable[str], cutoff: float = 0.65) -> str | None:
    import difflib

    by_folded = {option.casefold(): option for option in options if len(option) <= 300}
    matches = difflib.get_close_matches(word[:300].casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, options: Iterable[str], otherwise: str = "") -> str:
    """The sentence that follows "there is no such thing": the likely spelling, or else the choices."""
    choices = list(options)
    if match := closest(word, choices):
        return f" Did you mean {quote(match)}?"
    if otherwise:
        return f" {otherwise}"
    return f" Choose from: {', '.join(choices)}." if 0 < len(choices) <= 25 else ""
