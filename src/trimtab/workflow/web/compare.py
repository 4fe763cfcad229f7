"""Runs side by side. What differs is judged across all of them, and not page by page."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Context
from typing import NamedTuple

from msgspec import structs

from trimtab.errors import UserError
from trimtab.workflow.core.rows import Row, number
from trimtab.workflow.web import plot, table
from trimtab.workflow.web.run_list import Chosen
from trimtab.workflow.web.table import ReadResults

_RUNS_ON_A_PAGE, _LINES_ON_A_PAGE = 12, 300
# Of more runs than this, only those on the page are read. The others are known by their summaries.
_MOST_READ = 100
_MOST_NOTED = 5
_PRECISE, _ROUGH = Context(prec=15, traps=[]), Context(prec=3, traps=[])


class _Line(NamedTuple):
    part: str
    name: str
    # None if it is the same wherever it is known, and some runs were not read.
    differs: bool | None


def describe(chosen: Chosen, query: Mapping[str, str], read: ReadResults) -> dict[str, object]:
    on_page, where = table.paged(chosen.rows, query.get("page"), _RUNS_ON_A_PAGE)
    # Every page starts with the first run, from which the differences are measured.
    names = list(dict.fromkeys(row.name for row in (*chosen.rows[:1], *on_page)))
    rows, failures = _with_results(chosen.rows, names, read)
    by_name = {row.name: row for row in rows}
    shown = [by_name[name] for name in names]
    lines = [*_lines("params", rows), *_lines("results", rows)]
    if query.get("only") == "differences":
        lines = [line for line in lines if line.differs is not False]
    lines_on_page, where_lines = table.paged(lines, query.get("lines"), _LINES_ON_A_PAGE)
    return {
        **where,
        "runs": [structs.replace(row, params={}, results={}) for row in shown],
        "lines": [_cells(line, shown) for line in lines_on_page],
        "linePages": where_lines,
        "missing": chosen.missing,
        "failures": failures[:_MOST_NOTED],
        "unread": sum(map(_is_partial, rows)),
    }


def points(chosen: Chosen, query: Mapping[str, str], read: ReadResults) -> dict[str, object]:
    rows, _ = _with_results(chosen.rows, (), read)
    return {**plot.describe(rows, query), "unread": sum(map(_is_partial, rows))}


def _is_partial(row: Row) -> bool:
    return row.more_results or row.matrix_results


def _with_results(
    rows: Sequence[Row], shown: Sequence[str], read: ReadResults
) -> tuple[list[Row], list[str]]:
    """The rows with all their results if they could be read, and why some could not."""
    found, failures = list(rows), []
    for index, row in enumerate(rows):
        if len(rows) <= _MOST_READ or row.name in shown:
            try:
                found[index] = structs.replace(
                    row, results=read(row), more_results=False, matrix_results=False
                )
            except (UserError, OSError) as error:
                found[index] = structs.replace(row, more_results=True)
                failures.append(f"The results of {row.name} could not be read: {error}")
    return found, failures


def _lines(part: str, rows: Sequence[Row]) -> Iterable[_Line]:
    first: dict[str, str] = {}
    differing: set[str] = set()
    # The names that every whole row has, and those that every row has.
    in_whole: set[str] | None = None
    in_all: set[str] | None = None
    for row in rows:
        values: dict[str, str] = getattr(row, part)
        differing.update(name for name, value in values.items() if first.setdefault(name, value) != value)
        in_all = set(values) if in_all is None else in_all & values.keys()
        if part == "params" or not _is_partial(row):
            in_whole = set(values) if in_whole is None else in_whole & values.keys()
    for name in first:
        if name in differing or (in_whole is not None and name not in in_whole):
            yield _Line(part, name, True)
        else:
            yield _Line(part, name, False if name in (in_all or ()) else None)


def _cells(line: _Line, shown: Sequence[Row]) -> dict[str, object]:
    values = [row.value(f"{line.part}.{line.name}") for row in shown]
    return {
        "part": line.part,
        "name": line.name,
        "differs": line.differs,
        "values": [value and table.clip(value) for value in values],
        "changes": [_change(value, values[0]) if line.part == "results" else None for value in values],
    }


def _change(value: str | None, first: str | None) -> str | None:
    """Decimal arithmetic, since a float cannot tell long numbers apart."""
    one, other = number(value), number(first)
    if one is None or other is None:
        return None
    change = _PRECISE.subtract(one, other)
    if not (change.is_finite() and change):
        return None
    return f"{float(change if change == change.to_integral() else _ROUGH.plus(change)):+.15g}"
