"""Expands one input or output for all matrix instances at once, much faster than the full check does."""

import itertools
import math
import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from trimtab.workflow.spec import budget, matrix, paths, values
from trimtab.workflow.spec.model import Task
from trimtab.workflow.spec.tasks import DeclaredFile
from trimtab.workflow.spec.values import UNKNOWN

# These segments change a path's structure. Any other segment is just a name.
_SPECIAL = ("", ".", "..")


class PathList:
    def __init__(self, task: Task, declared: DeclaredFile, params: Mapping[str, str]) -> None:
        self.task, self.declared, self.file = task, declared, declared.file
        named = values.mentions(f"{self.file.path} {self.file.url}")
        # For each axis in the path: its values, and those of its keys that the path mentions.
        self._axes = matrix.known_columns(task, named)
        self._fixed = {name: params.get(name, UNKNOWN) for name in named}
        self.count = math.prod(len(columns[axis]) for axis, columns in self._axes.items())
        self._columns = {name: texts for columns in self._axes.values() for name, texts in columns.items()}
        budget.spend(10 + sum(map(len, self._columns.values())) / 15)
        self._longest = {name: max(map(len, texts)) for name, texts in self._columns.items()}
        self._columns = {name: texts for name, texts in self._columns.items() if name in named}
        self._above: dict[int, set[str]] = {}
        self.longest = self.length(self.file.path)
        self.is_glob = self.is_output = False
        self.shapes: list[paths.Location] = []
        self.written = self.filled(self.file.path)
        self.paths = self.written

    def locate(self, is_output: bool) -> None:
        """Sets `shapes`: the forms of the path, with UNKNOWN for each segment of a value. Raises BadValue."""
        kinds = [_shapes(texts) for texts in self._columns.values()]
        plain = True
        for combination in itertools.product(*kinds):
            given = self._fixed | dict(zip(self._columns, combination, strict=True))
            self.shapes.append((paths.locate_output if is_output else paths.locate_input)(self.file, given))
            plain &= self.shapes[-1].path == values.fill(self.file.path, given)
        self.is_glob, self.is_output = self.shapes[0].glob is not None, is_output
        if not plain:
            budget.spend(self.count * (0.3 + self.longest / 200))
            self.paths = list(map(posixpath.normpath, self.written))

    def length(self, text: str) -> int:
        """The greatest length of `text` once its values are filled in."""
        names = filter(None, map(values.name_in, values.MENTION.finditer(text)))
        return len(text) + sum(self._longest.get(name, len(self._fixed[name])) for name in names)

    def filled(self, text: str) -> list[str]:
        budget.spend(5 + self.count * (0.15 + text.count("$") / 15 + self.length(text) / 500))
        slots = {
            name: f"{{{at}[{column}]}}"
            for at, columns in enumerate(self._axes.values())
            for column, name in enumerate(columns)
        }
        rows = [zip(*columns.values(), strict=True) for columns in self._axes.values()]
        form, end = "", 0
        for match in values.MENTION.finditer(text):
            form += _literal(text[end : match.start()])
            form += slots.get(values.name_in(match) or "") or _literal(values.fill(match[0], self._fixed))
            end = match.end()
        form += _literal(text[end:])
        return list(itertools.starmap(form.format, itertools.product(*rows)))

    @cached_property
    def distinct(self) -> set[str]:
        budget.spend(self.count / 10)
        return set(self.paths)

    @cached_property
    def lines(self) -> str:
        return "\n".join(["", *self.paths, ""])

    @cached_property
    def depths(self) -> set[int]:
        return {shape.path.count("/") for shape in self.shapes}

    @cached_property
    def prefix(self) -> str:
        """The prefix that all of its paths share."""
        if any(shape.path == "." for shape in self.shapes):
            return ""
        first, last = min(shape.path for shape in self.shapes), max(shape.path for shape in self.shapes)
        same = itertools.takewhile(lambda pair: pair[0] == pair[1] != UNKNOWN, zip(first, last, strict=False))
        start = "".join(character for character, _ in same)
        return paths.MAGIC.split(start)[0] if self.is_glob else start

    def above(self, depth: int) -> set[str]:
        """Its paths, cut off after the segment at that depth."""
        if depth >= max(self.depths):
            return self.distinct
        if depth not in self._above:
            budget.spend(10 + self.count * (0.4 + self.longest / 200))
            self._above[depth] = {"/".join(path.split("/", depth + 1)[: depth + 1]) for path in self.paths}
        return self._above[depth]

    def contains(self, other: "PathList") -> str | None:
        """One of its paths that equals or contains one of the other list's paths, if there is any."""
        for depth in sorted(self.depths):
            if depth <= max(other.depths):
                budget.spend(1 + min(self.count, other.count) / 15)
                if shared := self.distinct & other.above(depth):
                    return min(shared)
        return None

    def search(self, pattern: str) -> re.Match[str] | None:
        budget.spend(1 + len(self.lines) / 200)
        return re.search(pattern, self.lines)


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _shapes(axis: Sequence[str]) -> list[str]:
    if "/" not in "".join(axis):
        special = [value for value in _SPECIAL if value in axis]
        return [UNKNOWN] * (len(special) < len(axis)) + special
    budget.spend(sum(1 + value.count("/") / 5 for value in axis))
    return sorted({"/".join([s if s in _SPECIAL else UNKNOWN for s in value.split("/")]) for value in axis})
