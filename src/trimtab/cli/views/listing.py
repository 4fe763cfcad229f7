"""The table of runs, with a column for each param and each result."""

import time
from collections.abc import Sequence

from trimtab.cli.views import text
from trimtab.workflow.core.columns import choose
from trimtab.workflow.core.records import Summary

_MOST_COLUMNS = 8
_WIDEST = 24


def table(summaries: Sequence[Summary]) -> tuple[str, int]:
    """The table, and how many columns did not fit."""
    params, more_params = choose([summary.params for summary in summaries], _MOST_COLUMNS)
    results, more_results = choose([summary.results or {} for summary in summaries], _MOST_COLUMNS)
    rows = [
        [
            summary.run,
            summary.state,
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(summary.started)),
            "" if summary.seconds is None else text.duration(summary.seconds),
            text.counts(summary.counts),
            *(text.shorten(summary.params.get(name, ""), _WIDEST) for name in params),
            *(text.shorten((summary.results or {}).get(name, ""), _WIDEST) for name in results),
        ]
        for summary in summaries
    ]
    header = ("RUN", "STATE", "STARTED", "TIME", "TASKS", *params, *results)
    return text.table(header, rows), more_params + more_results
