"""A run's latest record of each task instance, as built from the planner's changes."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from msgspec import Raw

from trimtab.errors import UserError
from trimtab.workflow.core.records import Record, Summary
from trimtab.workflow.spec.diagnostics import quote, suggest
from trimtab.workflow.spec.matrix import text_of

# Limits on a summary's results, so that thousands of runs can be listed.
_BRIEF_RESULTS, _BRIEF_LENGTH = 50, 100


class TaskStates:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.tasks: dict[str, dict[str, Record]] = {}
        self.counts: Counter[str] = Counter()
        self.update(records)

    def update(self, records: Iterable[Record]) -> None:
        for record in records:
            instances = self.tasks.setdefault(record.task, {})
            # A matrix's first instance replaces the placeholder that has the task's name.
            if old := instances.get(record.name) or (record.matrix and instances.pop(record.task, None)):
                self.counts[old.state] -= 1
            instances[record.name] = record
            self.counts[record.state] += 1

    def records(self) -> Iterator[Record]:
        return (record for instances in self.tasks.values() for record in instances.values())

    def copy(self) -> "TaskStates":
        states = TaskStates()
        states.tasks = {task: instances.copy() for task, instances in self.tasks.items()}
        states.counts = self.counts.copy()
        return states

    def _raw_results(self) -> Iterator[tuple[str, Raw]]:
        for task, instances in self.tasks.items():
            if record := instances.get(task):
                yield from ((f"{task}.{name}", value) for name, value in record.results.items())

    def results(self) -> Iterator[tuple[str, str]]:
        """`task.result` and its text, for the tasks that have no matrix."""
        return ((name, text_of(value)) for name, value in self._raw_results())

    def non_strings(self, names: Collection[str]) -> list[str]:
        return [name for name, value in self._raw_results() if name in names and bytes(value)[:1] != b'"']

    def summarise(self, summary: Summary) -> None:
        """Fills in the summary's counts and results."""
        summary.counts, summary.results = dict(+self.counts), self.brief_results()
        summary.non_strings = self.non_strings(summary.results)

    def brief_results(self) -> dict[str, str]:
        """The results that fit a column in a list of runs."""
        short = (pair for pair in self.results() if max(map(len, pair)) <= _BRIEF_LENGTH)
        return dict(itertools.islice(short, _BRIEF_RESULTS))

    def named(self, name: str | None) -> list[Record]:
        """The instances of a task, or one instance, or all."""
        found = [record for record in self.records() if name in (None, record.task, record.name)]
        if name is not None and not found:
            choices = [record.name for record in self.records()] if "[" in name else self.tasks
            raise UserError(f"this run has no task {quote(name)}.{suggest(name, choices)}")
        return found

    def waiting_task(self, name: str | None) -> str:
        """The task to approve: the one named, or the only one that waits."""
        records = self.named(name)
        waiting = sorted({record.task for record in records if record.state == "waiting"})
        if not waiting:
            why = f"{name} is {records[0].state}, not waiting" if name else "no task is waiting"
            raise UserError(f"{why} for approval.")
        if len(waiting) > 1:
            raise UserError(f"several tasks are waiting. Name one: {', '.join(waiting)}.")
        if name not in (None, waiting[0]):
            raise UserError(f'approval is for all instances of a task. Name "{waiting[0]}".')
        return waiting[0]
