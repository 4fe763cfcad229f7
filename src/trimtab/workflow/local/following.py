"""Follows a run's history as it grows, and reads each line of its journal once."""

import threading
from collections.abc import Iterator
from typing import Protocol

from trimtab.workflow.core.attempt_times import AttemptTimes
from trimtab.workflow.core.records import Record, Shape, Summary
from trimtab.workflow.core.run_state import TaskStates
from trimtab.workflow.local.history import Moment, abandoned


class History(Protocol):
    """A run's folder, or the copy that the run published in a store."""

    def summary(self) -> Summary: ...

    def graph(self) -> dict[str, Shape]: ...

    def notices(self) -> list[str]: ...

    def events_since(self, offset: int) -> tuple[Iterator[Record | Moment | None], int]: ...


class JournalFollower:
    def __init__(self, history: History) -> None:
        self.history = history
        self._offset, self._states = 0, TaskStates()
        self._times = AttemptTimes({}, history.summary().started, in_pods=False)
        self._untimed: list[Record | Moment] = []
        self._lock = threading.Lock()

    def read(self) -> tuple[Summary, TaskStates]:
        with self._lock:
            summary = self.history.summary()
            self._read_new_lines()
            # While a resume is queued, the journal still describes the previous execution.
            states = TaskStates() if summary.queued and summary.state == "running" else self._states.copy()
        if summary.state != "running":
            states.update(abandoned(states))
        if summary.results is None or (states.tasks and not summary.is_complete):
            states.summarise(summary)
        return summary, states

    def times(self) -> AttemptTimes:
        """As of the last read. They are worked out on demand, since only the page shows them."""
        with self._lock:
            events, self._untimed = self._untimed, []
            for event in events:
                if isinstance(event, Record):
                    self._times.observe([event])
                elif event.node is not None:
                    self._times.begin(event.at, event.node)
                else:
                    self._times.now = event.at
        return self._times

    def _read_new_lines(self) -> None:
        events, offset = self.history.events_since(self._offset)
        for event in events:
            if event is None:
                self._states = TaskStates()
                continue
            if isinstance(event, Record):
                # Each start and resume saves the graph before its first record.
                if not self._states.tasks:
                    self._times.shapes = self.history.graph()
                self._states.update([event])
            self._untimed.append(event)
        self._offset = offset  # Last, so that Ctrl-C in the loop loses no line.
