"""Finds the outputs that overlap an input, without comparing every pair."""

import bisect
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from msgspec import Struct

from trimtab.workflow.spec import budget
from trimtab.workflow.spec.paths import MAGIC, Location
from trimtab.workflow.spec.values import UNKNOWN

_WILD = rf"[*?{UNKNOWN}]|\[[^/]*\]"
# Called with the number of comparisons made. It raises when the total is too high.
OnCompare = Callable[[int], None]


class Match(Struct, frozen=True, order=True):
    task: str
    # False when it depends on a value that is not known yet, or on what an output folder will hold.
    certain: bool
    # Whether the output equals the input or contains it.
    encloses: bool


class OutputIndex:
    """A tree of path segments. UNKNOWN in a segment stands for any text."""

    __slots__ = ("_children", "_sorted", "_tasks", "_unknown")

    def __init__(self) -> None:
        self._children: dict[str, OutputIndex] = {}
        self._unknown: list[str] = []
        self._sorted: list[str] = []
        self._tasks: set[str] = set()

    def add(self, path: str, task: str) -> None:
        node = self
        for segment in path.split("/"):
            if segment not in node._children:
                node._children[segment] = OutputIndex()
                if UNKNOWN in segment:
                    node._unknown.append(segment)
            node = node._children[segment]
        node._tasks.add(task)

    def matches(self, location: Location, on_compare: OnCompare) -> set[Match]:
        certain = UNKNOWN not in location.path
        segments = [] if location.path == "." else location.path.split("/")
        found = set(self._walk(segments, False, certain, on_compare))
        if location.glob:
            found.update(self._walk(location.glob.split("/"), True, certain, on_compare))
        return found

    def _walk(
        self, segments: list[str], is_glob: bool, certain: bool, on_compare: OnCompare
    ) -> Iterator[Match]:
        pending, seen = [(self, 0, certain, True)], set()
        while pending:
            step = node, at, certain, encloses = pending.pop()
            if step in seen:
                continue
            seen.add(step)
            on_compare(1 + len(node._unknown))
            budget.spend(5 + 2 * len(node._tasks))
            below_any_depth = is_glob and at < len(segments) and "**" in segments[: at + 1]
            exact = certain and not (below_any_depth and not encloses)
            yield from (Match(task, exact, encloses and at > 0) for task in node._tasks)
            if at == len(segments) or (is_glob and segments[at] == "**"):
                budget.spend(len(node._children) / 2)
                pending += [(child, at, certain, False) for child in node._children.values()]
                pending += [(node, at + 1, certain, encloses)] if at < len(segments) else []
                continue
            for name in node._names_like(segments[at], is_glob, on_compare):
                pending.append((node._children[name], at + 1, certain and UNKNOWN not in name, encloses))

    def _names_like(self, segment: str, is_glob: bool, on_compare: OnCompare) -> Iterator[str]:
        wild = UNKNOWN in segment or (is_glob and MAGIC.search(segment) is not None)
        if not wild:
            yield from [segment] if segment in self._children else []
            yield from (name for name in self._unknown if could_be(name, segment))
            return
        budget.spend(5 + len(segment) * (1 + segment.count("[")) / 100)
        pieces = re.split(_WILD, segment) if is_glob else segment.split(UNKNOWN)
        if len(self._sorted) != len(self._children):
            self._sorted = sorted(self._children)
        first, end = (bisect.bisect_left(self._sorted, pieces[0] + rest) for rest in ("", "\U0010ffff"))
        on_compare(end - first)
        for name in self._sorted[first:end]:
            if _fits(name, segment.replace(UNKNOWN, "*")) if is_glob else could_be(segment, name):
                yield name
        budget.spend(sum(1 + len(name) / 50 for name in self._unknown))
        yield from (name for name in self._unknown if _ends_agree(pieces, name.split(UNKNOWN)))


def could_be(template: str, text: str) -> bool:
    """Whether some values in place of each UNKNOWN would turn `template` into `text`."""
    budget.spend(2 + len(template) / 10)
    return _fits(text, MAGIC.sub(r"[\g<0>]", template).replace(UNKNOWN, "*"))


def _fits(name: str, pattern: str) -> bool:
    budget.spend_on_glob(pattern)
    budget.spend(1 + len(name) * len(pattern) / 300)
    return fnmatchcase(name, pattern)


def _ends_agree(one: list[str], other: list[str]) -> bool:
    """Two wildcard patterns can match the same name if their fixed prefixes and suffixes agree."""
    starts = one[0].startswith(other[0]) or other[0].startswith(one[0])
    return starts and (one[-1].endswith(other[-1]) or other[-1].endswith(one[-1]))
