"""Tells which task writes a path, and how that task is ordered against another."""

import functools

from trimtab.workflow.local.stale_outputs import StaleOutputs
from trimtab.workflow.spec.model import WorkflowFile


class Writers:
    def __init__(self, workflow: WorkflowFile, stale: StaleOutputs) -> None:
        self._tasks, self.writer_of = workflow.tasks, stale.writer_of
        self.outputs_among = stale.outputs_among
        # A long chain would otherwise hold a set for each of its tasks.
        self._earlier = functools.lru_cache(maxsize=32)(self._find_earlier)

    def precedes(self, first: str, second: str) -> bool:
        one, other = self._tasks[first], self._tasks[second]
        return first in other.needs or (other.final and not one.final) or first in self._earlier(second)

    def _find_earlier(self, task: str) -> set[str]:
        seen, pending = set[str](), [task]
        while pending:
            new = set(self._tasks[pending.pop()].needs) - seen
            seen |= new
            pending += new
        return seen
