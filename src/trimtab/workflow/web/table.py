"""Filters, sorts and pages rows that have params and results: runs, or a run's task instances."""

import contextlib
import math
import operator
import re
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec import Raw, Struct, structs

from trimtab.workflow.core.columns import choose
from trimtab.workflow.core.records import Record, Summary
from trimtab.workflow.spec.matrix import text_of

T = TypeVar("T")

PAGE = 50
CELL = 200
_MOST_COLUMNS = 20
_COMPARISON = re.compile(r"([^<>=!\[]+)(<=|>=|!=|=|<|>)(.*)", re.DOTALL)
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Row(Struct, kw_only=True):
    name: str
    # Its workflow, or its task.
    group: str
    state: str
    started: float | None
    seconds: float | None
    params: dict[str, str]
    results: dict[str, str]
    counts: dict[str, int] = {}

    def value(self, key: str) -> str | float | None:
        """The key is `params.NAME`, `results.NAME`, `name`, `state`, `started` or `seconds`."""
        part, _, name = key.partition(".")
        if part in ("params", "results"):
            return (self.params if part == "params" else self.results).get(name)
        return getattr(self, key) if key in ("name", "state", "started", "seconds") else None


def of_run(summary: Summary) -> Row:
    waits = summary.state == "running" and summary.counts.get("waiting")
    return Row(
        name=summary.run,
        group=summary.workflow,
        state="waiting" if waits else summary.state,
        started=summary.started,
        seconds=summary.seconds,
        params=summary.params,
        results=summary.results or {},
        counts=summary.counts,
    )


def of_instance(record: Record) -> Row:
    return Row(
        name=record.name,
        group=record.task,
        state=record.state,
        started=record.started,
        seconds=record.seconds or None,
        params=record.matrix,
        results={name: brief(value) for name, value in record.results.items()},
    )


def clip(text: str, most: int = CELL) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def brief(value: Raw, most: int = CELL) -> str:
    """A result may take megabytes, which are not worth decoding."""
    if len(value) <= 6 * most:
        return clip(text_of(value), most)
    return clip(bytes(memoryview(value)[: 6 * most]).decode(errors="ignore").removeprefix('"'), most)


def number(value: str | float | None) -> float | None:
    if isinstance(value, str):
        try:
            # Python reads "1_0" as ten, which a user would not expect.
            value = None if "_" in value else float(value)
        except ValueError:
            return None
    return value if value is not None and math.isfinite(value) else None


def search(rows: Sequence[Row], text: str) -> Sequence[Row]:
    """The rows that meet every word: a comparison such as `trees>=200`, or a part of a name or a value."""
    words = text.split()
    with contextlib.suppress(ValueError):
        words = shlex.split(text)
    for word in words:
        found = _COMPARISON.fullmatch(word)
        rows = list(filter(_comparing(*found.groups()) if found else _containing(word.casefold()), rows))
    return rows


def _containing(word: str) -> Callable[[Row], bool]:
    return lambda row: word in "\n".join((row.name, row.group, *row.params.values())).casefold()


def _comparing(name: str, sign: str, wanted: str) -> Callable[[Row], bool]:
    holds, wanted_number, ending = _OPERATORS[sign], number(wanted), f".{name}"

    def meets(value: str | float | None) -> bool:
        if wanted_number is not None and (found := number(value)) is not None:
            return holds(found, wanted_number)
        # A loss of NaN is neither above nor below a number.
        return isinstance(value, str) and (wanted_number is None or sign == "!=") and holds(value, wanted)

    def test(row: Row) -> bool:
        values = [known[name] for known in (row.params, row.results) if name in known]
        values = values or [value for key, value in row.results.items() if key.endswith(ending)]
        return any(map(meets, values)) if values else meets(row.value(name))

    return test


def ordered(rows: Sequence[Row], sort: str) -> Sequence[Row]:
    """Sorts by a key, descending with a leading "-". Numbers always come first, and missing values last."""
    if not sort:
        return rows
    key, downwards = sort.removeprefix("-"), sort.startswith("-")
    numbers, texts, missing = [], [], []
    for row in rows:
        value = row.value(key)
        if (found := number(value)) is not None:
            numbers.append((found, row))
        elif value is not None:
            texts.append((str(value), row))
        else:
            missing.append(row)
    numbers.sort(key=operator.itemgetter(0), reverse=downwards)
    texts.sort(key=operator.itemgetter(0), reverse=downwards)
    return [*(row for _, row in numbers), *(row for _, row in texts), *missing]


def select(rows: Sequence[Row], query: Mapping[str, str]) -> tuple[Sequence[Row], Counter[str]]:
    """The rows that the query asks for, and how many each choice of state would give."""
    if workflow := query.get("workflow"):
        rows = [row for row in rows if row.group == workflow]
    rows = search(rows, query.get("q", ""))
    states = Counter(row.state for row in rows)
    if state := query.get("state"):
        rows = [row for row in rows if row.state == state]
    return ordered(rows, query.get("sort", "")), states


def paged(items: Sequence[T], asked: str | None, size: int) -> tuple[Sequence[T], dict[str, int]]:
    """The page nearest to the one asked for, and where it lies."""
    pages = max(1, math.ceil(len(items) / size))
    page = min(max(1, int(number(asked) or 1)), pages)
    where = {"page": page, "pages": pages, "size": size, "matching": len(items)}
    return items[(page - 1) * size : page * size], where


def describe(rows: Sequence[Row], query: Mapping[str, str]) -> dict[str, object]:
    matching, states = select(rows, query)
    shown, where = paged(matching, query.get("page"), PAGE)
    params, _ = choose((row.params for row in shown), _MOST_COLUMNS)
    results, _ = choose((row.results for row in shown), _MOST_COLUMNS)
    return {
        **where,
        "total": len(rows),
        "states": states,
        "params": params,
        "results": results,
        "rows": [
            structs.replace(row, params=_cells(row.params, params), results=_cells(row.results, results))
            for row in shown
        ],
    }


def _cells(values: Mapping[str, str], columns: Sequence[str]) -> dict[str, str]:
    return {name: clip(values[name]) for name in columns if name in values}
