"""Describes how two runs' code, data and packages differ, within limits that keep the page quick."""

from trimtab.workflow.api import Engine, lineage
from trimtab.workflow.lineage.diff import Change
from trimtab.workflow.lineage.recorded_run import Content

_MOST_ROWS, _MOST_LINES, _LONGEST_LINE = 200, 3000, 1000


def describe(engine: Engine, a: str, b: str) -> dict[str, object]:
    found = lineage.compare(engine, a, b)
    parts: dict[str, list[Change[str]] | list[Change[Content]]] = {
        "Data": found.data,
        "Packages": found.packages,
        "Variables": found.variables,
        "Git": found.git,
        "Hardware": found.hardware,
    }
    tables = [
        {"title": title, "rows": rows[:_MOST_ROWS], "more": max(len(rows) - _MOST_ROWS, 0)}
        for title, rows in parts.items()
        if rows
    ]
    files, room = [], _MOST_LINES
    for change in found.code:
        # The first two lines name the file.
        lines = change.diff.removesuffix("\n").split("\n")[2:]
        shown = [line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…" for line in lines[:room]]
        files.append(
            {"path": change.path, "read": change.read, "lines": shown, "more": len(lines) - len(shown)}
        )
        room -= len(shown)
    return {"a": found.a, "b": found.b, "tables": tables, "files": files, "notes": found.notes}
