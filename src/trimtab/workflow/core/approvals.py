"""Works out which instances an approval, or a refusal of one, is for."""

from typing import NamedTuple

from trimtab.errors import UserError
from trimtab.workflow.core.records import Record, State
from trimtab.workflow.core.run_state import TaskStates


class Waiting(NamedTuple):
    # A task, which stands for all of its instances that wait, or else one instance.
    name: str
    records: list[Record]

    def __str__(self) -> str:
        if len(self.records) < 2:
            return self.records[0].name if self.records else self.name
        return f"all {len(self.records):,} waiting instances of {self.name}"


def waiting(states: TaskStates, name: str | None) -> Waiting:
    """The task or instance that is named, or else the only task that waits."""
    named = states.named(name)
    records = [record for record in named if record.state == "waiting"]
    tasks = sorted({record.task for record in records})
    if not tasks:
        why = f"{name} is {named[0].state}, not waiting" if name else "no task is waiting"
        raise UserError(f"{why} for approval.")
    if len(tasks) > 1:
        raise UserError(f"several tasks are waiting. Name one: {', '.join(tasks)}.")
    # After a resume, more instances may come to wait. An answer for one must not cover those.
    return Waiting(records[0].name if len(records) == 1 else tasks[0], records)


def states_of(states: TaskStates, name: str | None) -> set[State]:
    """An instance counts as pending while the run has no tasks, or its matrix is not known yet."""
    task = (name or "").partition("[")[0]
    placeholder = states.tasks.get(task, {}).get(task)
    if not states.tasks or (placeholder and placeholder.state == "pending"):
        return {"pending"}
    return {record.state for record in states.named(name)}
