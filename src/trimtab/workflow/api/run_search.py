"""Finds the runs that match a filter, and reads a run whose summary lacks a result that is asked for."""

import contextlib
from collections.abc import Callable, Sequence

from msgspec import structs

from trimtab.errors import UserError
from trimtab.workflow.api.engine import Engine
from trimtab.workflow.core.records import Summary
from trimtab.workflow.core.rows import Row, UnknownName
from trimtab.workflow.core.run_filter import Query


def find(engine: Engine, where: str | None = None, sort: str | None = None) -> list[Summary]:
    """Newest first, unless sorted. Each summary holds the results that `where` and `sort` name."""
    query, summaries = Query(where, sort), engine.summaries()
    if not (where or sort):
        return summaries
    by_name = {summary.run: summary for summary in summaries}
    rows, named = completed(list(map(Row.of, summaries)), query, lambda row: all_results(engine, row.name))
    return [_with_results(by_name[row.name], row, named) for row in query.apply(rows)]


def keys(summaries: Sequence[Summary], where: str | None, sort: str | None) -> list[str]:
    """The columns that a table of what `find` returned should keep, such as `results.evaluate.accuracy`."""
    # The runs that matched may lack a name that others had.
    with contextlib.suppress(UserError):
        return Query(where, sort).keys(list(map(Row.of, summaries)))
    return []


def all_results(engine: Engine, run: str) -> dict[str, str]:
    return dict(engine.read(run).states.results())


def completed(
    rows: Sequence[Row], query: Query, read: Callable[[Row], dict[str, str]]
) -> tuple[Sequence[Row], list[str]]:
    """The rows with every result that the query names, and the keys of what it names."""
    try:
        named = query.keys(rows)
        wanted = [key for key in named if key.startswith("results.")]
        cut = {row.name for row in rows if row.more_results and None in map(row.value, wanted)}
        if not cut:
            return rows, named
    except UnknownName:
        cut = {row.name for row in rows if row.more_results}
    rows = [
        structs.replace(row, results=read(row), more_results=False) if row.name in cut else row
        for row in rows
    ]
    return rows, query.keys(rows)


def _with_results(summary: Summary, row: Row, named: list[str]) -> Summary:
    if row.results is summary.results or not row.results:
        return summary
    names = (key.removeprefix("results.") for key in named if key.startswith("results."))
    added = {name: row.results[name] for name in names if name in row.results}
    # Without `non_strings`, the types of the results are read from the run.
    return structs.replace(summary, results=(summary.results or {}) | added, non_strings=None)
