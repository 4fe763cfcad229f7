"""One page of a table of runs or of task instances, with the columns that fit."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec import Raw, structs

from trimtab.errors import UserError
from trimtab.workflow.api.run_search import completed
from trimtab.workflow.core.columns import choose
from trimtab.workflow.core.records import Record
from trimtab.workflow.core.rows import Row
from trimtab.workflow.core.run_filter import Query
from trimtab.workflow.spec.matrix import text_of
from trimtab.workflow.spec.nested import leaves

T = TypeVar("T")
# Reads all the results of a row that has more than it holds.
ReadResults = Callable[[Row], dict[str, str]]

PAGE = 50
CELL = 200
_USUAL_COLUMNS, _MOST_COLUMNS = 20, 200


class Selection(NamedTuple):
    rows: Sequence[Row]
    # How many rows each choice of state would give.
    states: Counter[str]
    # The keys that the query names, with that of the sort first.
    named: list[str]


def of_instance(record: Record) -> Row:
    return Row(
        name=record.name,
        workflow="",
        state=record.state,
        started=record.started,
        seconds=record.seconds or None,
        params=matrix_values(record),
        results={name: brief(value) for name, value in leaves(record.results)},
    )


def matrix_values(record: Record) -> dict[str, str]:
    """Leaves out a map whose keys are values of their own."""
    maps = {name[:at] for name in record.matrix if "." in name for at in range(len(name)) if name[at] == "."}
    return {name: value for name, value in record.matrix.items() if name not in maps}


def clip(text: str, most: int = CELL) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def brief(value: Raw, most: int = CELL) -> str:
    """A result may take megabytes, which are not worth decoding."""
    if len(value) <= 6 * most:
        return clip(text_of(value), most)
    return clip(bytes(memoryview(value)[: 6 * most]).decode(errors="ignore").removeprefix('"'), most)


def select(rows: Sequence[Row], query: Mapping[str, str], read: ReadResults | None = None) -> Selection:
    if workflow := query.get("workflow"):
        rows = [row for row in rows if row.workflow == workflow]
    asked = Query(query.get("q"), query.get("sort"), words=True)
    rows, named = completed(rows, asked, read) if read else (rows, asked.keys(rows))
    rows = asked.apply(rows)
    states = Counter(row.state for row in rows)
    if state := query.get("state"):
        rows = [row for row in rows if row.state == state]
    return Selection(rows, states, named)


def paged(items: Sequence[T], asked: str | None, size: int) -> tuple[Sequence[T], dict[str, int]]:
    """The page nearest to the one asked for, and where it lies."""
    pages = max(1, math.ceil(len(items) / size))
    page = min(max(1, int(asked[:18]) if asked and asked.isdecimal() else 1), pages)
    where = {"page": page, "pages": pages, "size": size, "matching": len(items)}
    return items[(page - 1) * size : page * size], where


def describe(
    rows: Sequence[Row], query: Mapping[str, str], read: ReadResults | None = None
) -> dict[str, object]:
    """A filter that is refused gives a `problem` and no rows, so that the page keeps its controls."""
    try:
        selection, problem = select(rows, query, read), None
    except UserError as error:
        selection, problem = Selection([], Counter(), []), str(error)
    shown, where = paged(selection.rows, query.get("page"), PAGE)
    most = _MOST_COLUMNS if query.get("columns") == "all" else _USUAL_COLUMNS
    params, hidden_params = _columns([row.params for row in shown], "params.", selection.named, most)
    results, hidden_results = _columns([row.results for row in shown], "results.", selection.named, most)
    return {
        **where,
        "total": len(rows),
        "problem": problem,
        "states": selection.states,
        "sort": selection.named[0] if selection.named and query.get("sort", "").strip() else None,
        "params": params,
        "results": results,
        "hidden": hidden_params + hidden_results,
        "users": len({row.user for row in rows} - {None}) > 1,
        "rows": [
            structs.replace(row, params=_cells(row.params, params), results=_cells(row.results, results))
            for row in shown
        ],
    }


def _columns(values: list[dict[str, str]], prefix: str, named: list[str], most: int) -> tuple[list[str], int]:
    """The names to show, and how many are left out. What the query names is always shown."""
    chosen, left_out = choose(values, most)
    wanted = [key.removeprefix(prefix) for key in named if key.startswith(prefix)]
    added = [name for name in wanted if name not in chosen]
    return added + chosen, left_out - sum(any(name in row for row in values) for name in added)


def _cells(values: Mapping[str, str], columns: Sequence[str]) -> dict[str, str]:
    return {name: clip(values[name]) for name in columns if name in values}
