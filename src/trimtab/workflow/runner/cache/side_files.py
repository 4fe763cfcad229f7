"""Notices a file that one task writes outside its outputs and another task reads.

A hit restores only outputs. So such a file has to count for its writer too, or the reader could get the
outputs of one execution with the side file of another.
"""

import heapq
import os
from collections.abc import Callable, Iterable, Iterator

from trimtab.workflow.runner.observe import events
from trimtab.workflow.runner.observe.trace import Trace
from trimtab.workflow.store.ledger import Ledger

# Only this many are kept for one execution, since a task that unpacks an archive may write millions.
_MOST_FILES = 100


def written_by(trace: Trace, inside: str, name_of: Callable[[str], str | None]) -> list[str]:
    """The files that the task left in the folder, outside its outputs. Those nearest the top come first."""
    written = (path for path, how in trace.uses.items() if how & events.CHANGES and path.startswith(inside))
    names = [name for path in written if (name := name_of(path)) and "__pycache__" not in name]
    nearest = heapq.nsmallest(_MOST_FILES, names, key=lambda name: name.count("/"))
    return [name for name in nearest if os.path.isfile(inside + name)]


class SideFiles:
    def __init__(self, ledger: Ledger) -> None:
        """The ledger holds each path's writer, and whether another task has read it."""
        self._ledger = ledger

    def is_shared(self, path: str) -> bool:
        return self._entry(path)[1]

    def note_writes(self, task: str, paths: Iterable[str]) -> None:
        for path in paths:
            self._ledger.set(path, [task, self.is_shared(path)])

    def note_reads(self, task: str, trace: Trace, inside: str) -> Iterator[tuple[str, str]]:
        """Yields each file that the task opened and another task wrote, with that task."""
        for path in list(self._ledger.items):
            is_opened = trace.uses.get(inside + path, 0) & events.OPENED
            if is_opened and (writer := self._entry(path)[0]) not in (task, ""):
                self._ledger.set(path, [writer, True])
                yield path, writer

    def _entry(self, path: str) -> tuple[str, bool]:
        match self._ledger.items.get(path):
            case [str(writer), bool(is_shared)]:
                return writer, is_shared
        return "", False
