"""Resolves what a task instance mentions, from the run's values and the tasks that have ended."""

import contextlib
from collections.abc import Mapping

import msgspec

from trimtab.workflow.core.records import Record, State
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.core.task_instances import Group
from trimtab.workflow.spec import paths, values
from trimtab.workflow.spec.model import Task
from trimtab.workflow.spec.values import BadValue


class Scope(dict[str, str]):
    """Starts as the instance's matrix values, and gains each value that is looked up."""

    def __init__(
        self, matrix: Mapping[str, str], run: Mapping[str, str], groups: Mapping[str, Group]
    ) -> None:
        super().__init__(matrix)
        self._run, self._groups = run, groups

    def __missing__(self, name: str) -> str:
        task, _, result = name.partition(".")
        if not result:
            value = self._run[name]
        elif result == "state":
            value = self._groups[task].state if task in self._groups else "skipped"
        elif task not in self._groups:
            raise BadValue(f"${{{name}}} has no value, because --only left {task} out")
        elif "\0" in (value := self._groups[task].result(result)):
            raise BadValue(f"${{{name}}} holds a NUL character, which a variable or a path cannot")
        self[name] = value
        return value

    def part(self, group: Group, record: Record) -> Part:
        task = group.task
        part = Part(
            run=self._run[values.RUN],
            scheduled_time=self._run[values.SCHEDULED_TIME],
            name=record.name,
            task=task,
            attempt=record.attempts + 1,
            approved=group.approved,
        )
        needs = [self._groups[name] for name in task.needs if name in self._groups]
        if any(need.spilled for need in needs):
            # Only the runner can read those outcomes, so it resolves the rest.
            return part
        part.values = self._mentioned(task)
        part.inputs = tuple(paths.locate_input(file, part.values) for file in task.inputs or ())
        part.outputs = tuple(paths.locate_output(file, part.values) for file in task.outputs)
        part.needs = {need.task.name: need.stamp for need in needs}
        group.upstream = group.upstream or _upstream(needs)
        part.upstream = msgspec.Raw(group.upstream)
        for location in part.inputs:
            for maker in map(self._groups.get, location.made_by):
                part.artifacts |= maker.outputs_for(location) if maker else {}
                part.optional += () if maker and maker.made_everything else (location.path,)
        return part

    def _mentioned(self, task: Task) -> dict[str, str]:
        found = dict(self) | {name: self[name] for name in task.mentions if name not in values.PER_ATTEMPT}
        for name in values.mentions(task.when or ""):
            # A condition may stop early, before a value that is missing.
            with contextlib.suppress(BadValue, KeyError):
                found[name] = self[name]
        cached = [name for name, value in found.items() if name.endswith(".state") and value == "cached"]
        return found | dict.fromkeys(cached, _as_tasks_see("cached"))


def _as_tasks_see(state: State) -> State:
    """A task that could tell these apart would do something else whenever the cache is warm."""
    return "succeeded" if state == "cached" else state


def _upstream(needs: list[Group]) -> bytes:
    return msgspec.json.encode(
        {
            name: {"task": r.task, "state": _as_tasks_see(r.state), "matrix": r.matrix, "results": r.results}
            for need in needs
            for name, r in need.records.items()
        }
    )
