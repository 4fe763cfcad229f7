"""Says what starts next, given what has ended. It does no I/O and reads no clock."""

import heapq
from collections import deque
from collections.abc import Collection, Iterator, Mapping

from msgspec import structs

from trimtab.workflow.core.records import DONE, UNFINISHED, Outcome, Record, RunState, State
from trimtab.workflow.core.scope import Scope
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.core.task_instances import Group
from trimtab.workflow.spec import condition, limits, matrix, paths, values
from trimtab.workflow.spec.model import Workflow
from trimtab.workflow.spec.values import BadValue

LONGEST_BACKOFF = 60.0


def backoff(failures: int) -> float:
    return min(2.0 ** min(failures - 1, 30), LONGEST_BACKOFF)


class Planner:
    """The work is in proportion to what changes, so a step costs the same in a run of any size."""

    def __init__(
        self,
        workflow: Workflow,
        run: str,
        scheduled_time: str,
        only: Collection[str] = (),
        earlier: Mapping[str, Record] | None = None,
    ) -> None:
        selected = self._selected = workflow.select(only)
        self.groups = {name: Group(task) for name, task in workflow.tasks.items() if name in selected}
        # The tasks that wait for approval.
        self.waiting: dict[str, None] = {}
        self.values = {**workflow.params, values.RUN: run, values.SCHEDULED_TIME: scheduled_time}
        self._earlier = earlier or {}
        self._changes: dict[str, Record] = {}
        self._claims = paths.PathOwners()
        self._failures: dict[str, int] = {}
        self._retries: list[tuple[float, str, str]] = []
        # By the GPUs that they need, so that a task which must wait for one holds up no other.
        self._ready: dict[int, deque[Group]] = {}
        self._queued: set[Group] = set()
        self._opening: deque[Group] = deque()
        self._instances = 0
        self._cancelled = self._failed = self._stopping = self._in_finally = False
        self._unfinished = sum(not group.task.final for group in self.groups.values())
        for group in self.groups.values():
            needs = [self.groups[name] for name in group.task.needs if name in selected]
            for need in needs:
                need.dependents.append(group)
            # A final task also waits for the end of all the others.
            group.unmet = len(needs) + group.task.final
            axes = {name: axis for name, axis in group.task.matrix.items() if not isinstance(axis, str)}
            self._list_instances(group, axes if len(axes) == len(group.task.matrix) else {})
            if not group.unmet:
                self._opening.append(group)
        self._settle()

    @property
    def state(self) -> RunState:
        return "running" if self._unfinished else self._outcome()

    @property
    def next_retry(self) -> float | None:
        return self._retries[0][0] if self._retries else None

    def records(self) -> Iterator[Record]:
        return (record for group in self.groups.values() for record in group.records.values())

    def changes(self) -> list[Record]:
        """The records that changed since the last call. A matrix's instances replace its own record."""
        changes, self._changes = self._changes, {}
        return list(changes.values())

    def take(self, now: float, gpus: int = limits.INSTANCES) -> Part | None:
        """Marks one instance as running, and returns it. It needs at most `gpus` GPUs."""
        while self._retries and self._retries[0][0] <= now:
            _, task, name = heapq.heappop(self._retries)
            self._make_ready(self.groups[task], name)
        while queue := next((q for need, q in sorted(self._ready.items())[::-1] if q and need <= gpus), None):
            group = queue[0]
            if not group.ready or group.running == group.task.parallel:
                self._queued.remove(queue.popleft())
            elif part := self._start(group, group.records[group.ready.popleft()], now):
                return part
        return None

    def finish(self, part: Part, outcome: Outcome, now: float) -> None:
        group = self.groups[part.task.name]
        group.running -= 1
        self._queue(group)
        record = group.records[part.name]
        if isinstance(outcome, Record):
            record = outcome
        else:
            ran = outcome.state not in ("cached", "waiting")
            record = structs.replace(record, **structs.asdict(outcome), attempts=part.attempt - (not ran))
        failures = self._failures.get(part.name, 0) + 1
        retry = record.state == "failed" and failures <= group.task.retries
        if self._stopping and (retry or record.state == "waiting"):
            self._end(group, record, "cancelled")
        elif retry:
            self._failures[part.name] = failures
            heapq.heappush(self._retries, (now + backoff(failures), group.task.name, part.name))
            self._put(group, structs.replace(record, state="pending"))
        elif record.state == "waiting":
            self._admit(group, record, wait=not group.approved)
        else:
            self._end(group, record, record.state, record.reason)
        self._settle()

    def answer(self, task: str, approved: bool) -> None:
        if task in self.waiting:
            del self.waiting[task]
            group = self.groups[task]
            group.approved = approved
            for record in [record for record in group.records.values() if record.state == "waiting"]:
                if approved:
                    self._admit(group, record, wait=False)
                else:
                    self._end(group, record, "skipped", "it was not approved")
            self._settle()

    def cancel(self) -> None:
        """Starts nothing more but `finally`, or ends that if it has begun. The caller stops what runs."""
        if not self._unfinished:
            return
        self._cancelled = self._stopping = True
        self._retries.clear()
        self.waiting.clear()
        for group in self.groups.values():
            if not group.unmet:
                group.ready = None
                self._end_idle(group, "cancelled")
        self._settle()

    def _outcome(self) -> RunState:
        return "cancelled" if self._cancelled else "failed" if self._failed else "succeeded"

    def scope(self, matrix_values: Mapping[str, str]) -> Scope:
        return Scope(matrix_values, self.values, self.groups)

    def _put(self, group: Group, record: Record) -> None:
        group.records[record.name] = self._changes[record.name] = record

    def _list_instances(self, group: Group, axes: Mapping[str, tuple[str, ...]]) -> None:
        task, wanted = group.task.name, self._selected[group.task.name]
        # An empty matrix keeps a record under the task's own name until its turn comes.
        for combination in list(matrix.combinations(axes)) or [{}]:
            name = matrix.instance_name(task, combination)
            if wanted and combination and name not in wanted:
                continue
            attempts = self._earlier[name].attempts if name in self._earlier else 0
            self._put(
                group, Record(name=name, task=task, matrix=combination, state="pending", attempts=attempts)
            )
        group.unfinished = len(group.records)
        self._instances += group.unfinished

    def _settle(self) -> None:
        while self._opening or not (self._unfinished or self._in_finally):
            if self._opening:
                self._open(self._opening.popleft())
                continue
            self._in_finally, self._stopping = True, False
            self.values[values.OUTCOME] = self._outcome()
            for group in self.groups.values():
                if group.task.final:
                    self._unfinished += 1
                    self._meet(group)

    def _meet(self, group: Group) -> None:
        group.unmet -= 1
        if not group.unmet:
            self._opening.append(group)

    def _open(self, group: Group) -> None:
        task = group.task
        if self._stopping:
            return self._end_idle(group, "cancelled")
        for need in map(self.groups.get, task.needs):
            if (
                need
                and need.blocks
                and need.task.final == task.final
                and need.task.name not in task.tolerates
            ):
                became = "failed" if need.state == "failed" else "was skipped"
                return self._end_idle(group, "skipped", f"it needs {need.task.name}, which {became}")
        per_instance = not task.matrix.keys().isdisjoint(values.mentions(task.when or ""))
        try:
            if not per_instance and not self._holds(group, {}):
                return self._end_idle(group, "skipped", f'"when" is false: {task.when}')
            if task.matrix and task.name in group.records and not self._expand(group):
                return None
        except BadValue as error:
            return self._end_idle(group, "failed", str(error))
        for record in list(group.records.values()):
            self._open_instance(group, record, per_instance)
        return None

    def _holds(self, group: Group, matrix_values: Mapping[str, str]) -> bool:
        when = group.task.when
        return when is None or condition.holds(condition.parse(when), self.scope(matrix_values))

    def _expand(self, group: Group) -> bool:
        """Lists the instances of a matrix that was not known at the start. Says whether there are any."""
        scope = self.scope({})
        axes = {
            name: matrix.axis_from(scope[axis], f"${{{axis}}}") if isinstance(axis, str) else axis
            for name, axis in group.task.matrix.items()
        }
        matrix.check_size(self._instances - 1 + matrix.size(axes))
        matrix.check_named(group.task.name, axes, self._selected[group.task.name])
        if not matrix.size(axes):
            self._end_idle(group, "succeeded", "its matrix is empty")
            group.records.clear()
            return False
        self._instances -= 1
        group.records.clear()
        self._changes.pop(group.task.name, None)
        self._list_instances(group, axes)
        return True

    def _open_instance(self, group: Group, record: Record, check_condition: bool) -> None:
        try:
            if check_condition and not self._holds(group, record.matrix):
                return self._end(group, record, "skipped", f'"when" is false: {group.task.when}')
            for file in group.task.outputs:
                path = paths.locate_output(file, self.scope(record.matrix)).path
                self._claims.add(path, record.name)
                group.claimed.add(path)
        except BadValue as error:
            return self._end(group, record, "failed", str(error))
        # What succeeded before a resume needs no second approval, unless it turns out to have changed.
        return self._admit(group, record, wait=not (group.approved or self._succeeded_earlier(group, record)))

    def _succeeded_earlier(self, group: Group, record: Record) -> Record | None:
        earlier = self._earlier.get(record.name)
        return earlier if earlier and earlier.state in DONE and not group.task.final else None

    def _admit(self, group: Group, record: Record, wait: bool) -> None:
        if wait:
            self.waiting[group.task.name] = None
        else:
            self._make_ready(group, record.name)
        if wait or record.state != "pending":
            self._put(group, structs.replace(record, state="waiting" if wait else "pending"))

    def _make_ready(self, group: Group, name: str) -> None:
        group.ready = group.ready or deque()
        group.ready.append(name)
        self._queue(group)

    def _queue(self, group: Group) -> None:
        if group.ready and group not in self._queued:
            self._queued.add(group)
            self._ready.setdefault(group.task.gpus, deque()).append(group)

    def _start(self, group: Group, record: Record, now: float) -> Part | None:
        group.ready = group.ready or None
        try:
            part = self.scope(record.matrix).part(group, record)
        except BadValue as error:
            self._end(group, record, "failed", str(error))
            self._settle()
            return None
        part.earlier = self._succeeded_earlier(group, record)
        part.is_retry = record.name in self._failures
        group.running += 1
        identity = Record(name=record.name, task=record.task, matrix=record.matrix, state="running")
        self._put(group, structs.replace(identity, attempts=part.attempt, started=now))
        return part

    def _end_idle(self, group: Group, state: State, reason: str | None = None) -> None:
        for record in list(group.records.values()):
            if record.state in UNFINISHED and record.state != "running":
                self._end(group, record, state, reason)

    def _end(self, group: Group, record: Record, state: State, reason: str | None = None) -> None:
        self._put(group, structs.replace(record, state=state, reason=reason))
        self._failed |= state == "failed" and not group.task.allow_failure
        self._cancelled |= state == "cancelled"
        group.unfinished -= 1
        if not group.unfinished:
            group.upstream = None
            self._unfinished -= 1
            for dependent in group.dependents:
                self._meet(dependent)
