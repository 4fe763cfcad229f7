"""Notices a file that one task writes outside its outputs and another task reads.

A hit restores only outputs. So such a file has to count for its writer too, or the reader could get the
outputs of one execution with the side file of another.
"""

from collections.abc import Iterable, Iterator

from trimtab.workflow.store.ledger import Ledger

# Of one execution, those nearest the top. A task that unpacks an archive may write millions.
MOST = 100


class SideFiles:
    def __init__(self, ledger: Ledger) -> None:
        """The ledger holds each path's writer, and whether another task has read it."""
        self._ledger = ledger

    def is_shared(self, path: str) -> bool:
        return self._entry(path)[1]

    def note_writes(self, task: str, paths: Iterable[str]) -> None:
        for path in paths:
            self._ledger.set(path, [task, self.is_shared(path)])

    def note_reads(self, task: str, paths: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Yields each of them that another task wrote, with that task."""
        for path in [path for path in paths if path in self._ledger.items] if self._ledger.items else ():
            if (writer := self._entry(path)[0]) not in (task, ""):
                self._ledger.set(path, [writer, True])
                yield path, writer

    def _entry(self, path: str) -> tuple[str, bool]:
        match self._ledger.items.get(path):
            case [str(writer), bool(is_shared)]:
                return writer, is_shared
        return "", False
