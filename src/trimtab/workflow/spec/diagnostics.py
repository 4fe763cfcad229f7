"""Collects a file's mistakes, to report them together with their places, and stops at the limits."""

import heapq
import itertools
from collections.abc import Iterable
from typing import NoReturn

from msgspec import Struct

from trimtab.errors import UserError
from trimtab.workflow.spec import budget, limits

# A suggestion is looked for among so many names, and the slow comparison is made with so many of those.
SUGGESTED_FROM, _SHORTLIST = 2000, 20


class Place(Struct, frozen=True, order=True, gc=False):
    line: int
    column: int


START = Place(1, 1)
# For a mistake in a flag, which has no place in the file.
FLAGS = Place(0, 0)


class Problems:
    def __init__(self, file: str, warn: bool = True) -> None:
        self.file, self._warn = file, warn
        self.lines: list[str] = []
        self.values = self.characters = self._comparisons = 0
        self._errors: set[tuple[Place, str]] = set()
        self._warnings: set[tuple[Place, str]] = set()

    def error(self, place: Place, message: str) -> None:
        budget.spend(10 + min(len(message), 2000) / 10)
        self._errors.add((place, message))
        if len(self._errors) >= limits.REPORTED_PROBLEMS:
            raise UserError("\n".join([*self._describe(self._errors), "Stopped: too many mistakes."]))

    def fatal(self, place: Place, message: str) -> NoReturn:
        """Reports a mistake after which the rest of the file cannot be read."""
        self._errors.add((place, message))
        raise UserError("\n".join(self._describe(self._errors)))

    @property
    def wants_warnings(self) -> bool:
        return self._warn and len(self._warnings) < limits.REPORTED_PROBLEMS

    def warn(self, place: Place, message: str) -> None:
        if self.wants_warnings:
            self._warnings.add((place, f"warning: {message}"))

    def count(self, place: Place, values: int, characters: int = 0) -> None:
        """Adds to the workflow's size. A short file can stand for a huge one."""
        self.values += values
        self.characters += characters
        if self.values > limits.EXPANDED_NODES or self.characters > limits.EXPANDED_CHARACTERS:
            self.fatal(
                place,
                "with its aliases, defaults, matrices and links written out, the workflow is over the limit "
                f"of {limits.EXPANDED_NODES:,} values or {limits.EXPANDED_CHARACTERS // 2**20} MiB.",
            )
        budget.spend(values / 4 + characters / 200)

    def count_comparisons(self, place: Place, comparisons: int) -> None:
        budget.spend(comparisons / 2)
        self._comparisons += comparisons
        if self._comparisons > limits.COMPARISONS:
            self.fatal(
                place,
                f"checking the workflow takes more than the limit of {limits.COMPARISONS:,} comparisons. "
                "Start each glob with fixed text, or split the workflow.",
            )

    def raise_errors(self) -> None:
        if self._errors:
            raise UserError("\n".join(self._describe(self._errors)))

    def warnings(self) -> tuple[str, ...]:
        return tuple(self._describe(self._warnings))

    def find(self, start: Place, text: str) -> Place:
        """Where `text` stands in the scalar that begins at `start`."""
        for number in range(start.line - 1, min(start.line + 1000, len(self.lines))):
            first = start.column - 1 if number == start.line - 1 else 0
            column = self.lines[number].find(text, first)
            budget.spend(0.5 + ((len(self.lines[number]) if column < 0 else column) - first) / 200)
            if column >= 0:
                return Place(number + 1, column + 1)
        return start

    def _describe(self, problems: set[tuple[Place, str]]) -> list[str]:
        return [f"{self._where(place)}: {_line(text, 2000)}" for place, text in sorted(problems)]

    def _where(self, place: Place) -> str:
        return self.file if place == FLAGS else f"{self.file}:{place.line}:{place.column}"


def _line(text: str, most: int) -> str:
    short = text if len(text) <= most else text[: most - 3] + "..."
    return short if short.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in short)


def quote(text: str) -> str:
    """Users' text as it stands in a message: on one line, and not too long."""
    return f'"{_line(text, 200)}"'


def closest(word: str, options: Iterable[str], cutoff: float = 0.65) -> str | None:
    import difflib

    word = word[:200].casefold()
    by_folded = {o.casefold(): o for o in itertools.islice(options, SUGGESTED_FROM) if len(o) <= 200}
    pairs = {word[at : at + 2] for at in range(len(word))}
    budget.spend(20 + len(by_folded) + len(pairs) * sum(20 + len(o) for o in by_folded) / 300)
    likely = heapq.nlargest(
        _SHORTLIST, by_folded, key=lambda o: sum(map(o.__contains__, pairs)) / (len(o) + len(word) + 1)
    )
    # At worst, difflib's time grows with the cube of the length.
    budget.spend(sum(10 + _alike(word, o) * (1 + min(len(o), len(word)) / 4) / 4 for o in likely))
    matches = difflib.get_close_matches(word, likely, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def _alike(one: str, other: str) -> int:
    """The pairs of equal characters, which are what difflib visits."""
    return sum(map(other.count, one))


def suggest(word: str, options: Iterable[str], otherwise: str = "") -> str:
    """The sentence that follows "there is no such thing": the likely spelling, or else the choices."""
    choices = list(itertools.islice(options, SUGGESTED_FROM))
    budget.spend(len(choices) / 10)
    if match := closest(word, choices):
        return f" Did you mean {quote(match)}?"
    if otherwise:
        return f" {otherwise}"
    return f" Choose from: {', '.join(choices)}." if 0 < len(choices) <= 25 else ""
