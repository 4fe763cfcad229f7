"""Works out when each instance waited and ran, from a run's changes and their times."""

from collections.abc import Iterable, Mapping

from msgspec import Struct, structs

from trimtab.workflow.core.records import UNFINISHED, Record, Shape


class TimedAttempt(Struct, kw_only=True):
    number: int
    # The log's number. An evicted pod does not count as an attempt, but leaves a log.
    log: int
    # When it became ready to start.
    ready: float
    started: float | None
    ended: float | None = None
    state: str = "running"
    exit_code: int | None = None
    reason: str | None = None
    node: str | None = None


class Period(Struct):
    start: float
    end: float | None = None


def covered(periods: Iterable[tuple[float, float]]) -> float:
    """The seconds that lie in at least one of the periods."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(periods):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def running_time(records: Iterable[Record], now: float) -> float:
    """A matrix's time: for how long at least one of these instances ran."""
    return covered(
        (record.started, now if record.state == "running" else record.started + record.seconds)
        for record in records
        # A running instance has a reason only while it waits for resources.
        if record.started and not (record.state == "running" and record.reason)
    )


class AttemptTimes:
    def __init__(self, shapes: Mapping[str, Shape], start: float, *, in_pods: bool) -> None:
        """With `in_pods`, an attempt starts later than its "running" record, and `place` says when."""
        self.shapes, self.now, self._in_pods = shapes, start, in_pods
        # One for the start, and one for each resume.
        self.passes = [Period(start)]
        self.attempts: dict[str, list[TimedAttempt]] = {}
        self.approvals: dict[str, list[Period]] = {}
        self._node: str | None = None
        self._released: dict[str, float] = {}
        self._task_ended: dict[str, float] = {}
        self._before_finally = start

    def begin(self, at: float, node: str) -> None:
        if self._node is None:
            self.passes.clear()
        else:
            self.passes[-1].end = self.now
        # End the attempts and approvals that a crash left open.
        for name in {*self.attempts, *self.approvals}:
            self._release(name, "failed")
        self.passes.append(Period(at))
        self.now, self._node = at, node

    def observe(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.state == "running":
                self._open(record)
                continue
            attempt = self.current(record.name)
            if attempt and self._was_only_checked(record):
                self.attempts[record.name].pop()
            elif attempt:
                attempt.exit_code, attempt.reason = record.exit_code, record.reason
            # An instance that is pending again has failed, and will be retried.
            self._release(record.name, "failed" if record.state == "pending" else record.state)
            if record.state == "waiting":
                self.approvals.setdefault(record.name, []).append(Period(self.now))
            elif record.state not in UNFINISHED:
                self._task_ended[record.task] = self.now
                if not self.shapes.get(record.task, Shape()).final:
                    self._before_finally = self.now

    def place(self, name: str, started: float | None, node: str | None) -> None:
        if attempt := self.current(name):
            # Kubernetes' times are whole seconds.
            attempt.started = max(started, attempt.ready) if started else attempt.started
            attempt.node = node or attempt.node

    def disrupt(self, name: str, reason: str) -> None:
        if attempt := self.current(name):
            again = structs.replace(attempt, log=attempt.log + 1, ready=self.now, started=None, node=None)
            attempt.ended, attempt.state, attempt.reason = self.now, "disrupted", reason
            self.attempts[name].append(again)

    def current(self, name: str) -> TimedAttempt | None:
        attempts = self.attempts.get(name)
        return attempts[-1] if attempts and attempts[-1].ended is None else None

    def ready(self, record: Record) -> float:
        """For an instance whose needs have all ended."""
        shape = self.shapes.get(record.task, Shape())
        return max(
            self.passes[-1].start,
            self._released.get(record.name, 0),
            self._before_finally * shape.final,
            *(self._task_ended.get(need, 0) for need in shape.needs),
        )

    def _open(self, record: Record) -> None:
        attempt = self.current(record.name)
        # On this machine, an attempt that waits for resources is recorded again: with a reason, then without.
        if attempt and attempt.number == record.attempts and not self._in_pods:
            attempt.started = None if record.reason else self.now
            return
        self._release(record.name, "failed")
        attempts = self.attempts.setdefault(record.name, [])
        attempts.append(
            TimedAttempt(
                number=record.attempts,
                log=record.attempts + sum(attempt.state == "disrupted" for attempt in attempts),
                ready=self.ready(record),
                started=None if self._in_pods else self.now,
                node=self._node,
            )
        )

    def _was_only_checked(self, record: Record) -> bool:
        """Whether a resume only checked an earlier success, and kept it or asked for approval again."""
        kept = not self._in_pods and (record.started or self.now) < self.passes[-1].start
        return record.state == "waiting" or kept

    def _release(self, name: str, state: str) -> None:
        if attempt := self.current(name):
            attempt.ended, attempt.state = self.now, state
            self._released[name] = self.now
        if (approvals := self.approvals.get(name)) and approvals[-1].end is None:
            approvals[-1].end = self._released[name] = self.now
