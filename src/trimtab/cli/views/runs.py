"""Describes a list of runs, as a table or as JSON."""

import time
from collections.abc import Collection, Mapping, Sequence

from trimtab.cli.views import text
from trimtab.workflow.api import Engine
from trimtab.workflow.core import columns, naming
from trimtab.workflow.core.records import Summary

_MOST_COLUMNS = 8
_WIDEST = 24


def document(engine: Engine, summary: Summary) -> dict[str, object]:
    return {
        "run": summary.run,
        "workflow": summary.workflow,
        "state": summary.state,
        "started": naming.timestamp(summary.started),
        "seconds": summary.seconds,
        "tags": summary.tags,
        "user": summary.user,
        "params": summary.params,
        "results": engine.typed_results(summary),
    }


def table(summaries: Sequence[Summary], named: Collection[str]) -> tuple[str, int]:
    """A table with a column for each param and result, and how many columns did not fit.

    The `named` columns, such as `results.evaluate.accuracy`, are always shown.
    """
    params, more_params = _choose([summary.params for summary in summaries], "params.", named)
    results, more_results = _choose([summary.results or {} for summary in summaries], "results.", named)
    only_mine = {summary.user for summary in summaries} <= {None, naming.user()}
    rows = [
        [
            summary.run,
            ",".join(summary.tags),
            "" if only_mine else summary.user or "",
            summary.state,
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(summary.started)),
            "" if summary.seconds is None else text.duration(summary.seconds),
            text.counts(summary.counts),
            *_cells(summary.params, params),
            *_cells(summary.results or {}, results),
        ]
        for summary in summaries
    ]
    header = ("RUN", "TAGS", "USER", "STATE", "STARTED", "TIME", "TASKS", *params, *results)
    return text.table(header, rows), more_params + more_results


def _choose(rows: list[dict[str, str]], prefix: str, named: Collection[str]) -> tuple[list[str], int]:
    shown, left_out = columns.choose(rows, _MOST_COLUMNS)
    asked = (key.removeprefix(prefix) for key in named if key.startswith(prefix))
    added = [name for name in asked if name not in shown and any(name in row for row in rows)]
    return shown + added, left_out - len(added)


def _cells(values: Mapping[str, str], names: list[str]) -> list[str]:
    cells = [values.get(name, "") for name in names]
    return [cell if len(cell) <= _WIDEST else text.shorten(cell, _WIDEST) for cell in cells]
