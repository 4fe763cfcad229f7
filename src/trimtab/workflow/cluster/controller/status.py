"""Puts a run's state into a status that stays small however large the run is."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from trimtab import Condition, Desired, Effect, Event
from trimtab.workflow.cluster.controller.pod_status import PartStatus
from trimtab.workflow.cluster.replay import Replay
from trimtab.workflow.cluster.resource import ENDED, Phase, TaskStatus, WorkflowStatus
from trimtab.workflow.core.records import UNFINISHED, Record

_LISTED = 50
_PHASES: dict[str, Phase] = {"succeeded": "Succeeded", "failed": "Failed", "cancelled": "Cancelled"}
# Progress is batched for this long, so that a status write does not delay the next Job.
_SHORTEST_DELAY = 1.0
_LONGEST_DELAY = 60.0
_WRITES_PER_SECOND = 5


class StatusThrottle:
    """Limits the rate of status writes across all runs, since on a busy cluster they slow the runs."""

    def __init__(self) -> None:
        self._last = 0.0

    def next(self, now: float) -> float:
        next_slot = max(self._last + 1 / _WRITES_PER_SECOND, now + _SHORTEST_DELAY)
        self._last = min(next_slot, now + _LONGEST_DELAY)
        return self._last


def run_status(
    replay: Replay, statuses: Mapping[str, PartStatus], recorded: int, now: datetime
) -> WorkflowStatus:
    counts = Counter(replay.states.counts)
    idle = sum(not part_status.running for part_status in statuses.values())
    counts.update(running=-idle, pending=idle)
    total = counts.total()
    ended = total - sum(counts[state] for state in UNFINISHED)

    def describe(record: Record) -> TaskStatus:
        part_status, launch = statuses.get(record.name), replay.launches.get(record.name)
        state = "pending" if part_status and not part_status.running else record.state
        reason = part_status.blocked if part_status else record.reason
        return TaskStatus(
            name=record.name[:300],
            state=state,
            reason=reason and reason[:600],
            job=launch.job if launch else None,
        )

    planner = replay.planner
    active = [planner.groups[launch.part.task.name].records[name] for name, launch in replay.launches.items()]
    blocked = [record for record in active if statuses[record.name].blocked]
    failed = list(itertools.islice(replay.failed.values(), _LISTED))
    notable = {record.name: record for record in (*blocked, *failed, *active)}
    shown = replay.states.records() if total <= _LISTED else itertools.islice(notable.values(), _LISTED)
    fatal = (
        record for record in replay.failed.values() if not planner.groups[record.task].task.allow_failure
    )
    cause = next(itertools.chain(blocked, fatal), None)
    waiting = f"waiting for approval: {', '.join(planner.waiting)}"[:600] if planner.waiting else None
    begun = recorded or counts["running"] or waiting
    # A large run reports results only at its end, so that a reconcile's cost does not grow with the run.
    with_results = len(replay.states.tasks) <= _LISTED or planner.state != "running"
    results = replay.states.brief_results() if with_results else {}
    return WorkflowStatus(
        phase=_PHASES.get(planner.state, "Running" if begun else "Pending"),
        progress=f"{ended}/{total}",
        message=f"{cause.name[:300]}: {describe(cause).reason}" if cause else waiting,
        counts=dict(+counts),
        tasks=[describe(record) for record in shown],
        results=results,
        non_string_results=replay.states.non_strings(results),
        more_results=not with_results or replay.states.has_more_results(results),
        matrix_results=replay.states.has_matrix_results()
        if planner.state != "running"
        else total > len(replay.states.tasks),
        recorded=recorded,
        finished_at=None if planner.state == "running" else now.replace(microsecond=0),
    )


def desired(
    status: WorkflowStatus, children: Sequence[object], wake: datetime | None, effects: Sequence[Effect] = ()
) -> Desired:
    """The conditions Complete and Failed match a Job's. Finished lets `kubectl wait` return at either."""
    phase, message = status.phase, status.message or ""
    conditions = [Condition("Ready", phase == "Succeeded", phase, message)]
    if phase in ENDED:
        conditions.append(Condition("Finished", True, phase))
        conditions.append(Condition("Complete" if phase == "Succeeded" else "Failed", True, phase, message))
    if phase in ("Failed", "Cancelled"):
        conditions.append(Condition("Stalled", True, phase, message))
    events = [Event(phase, message, warning=True)] if phase == "Failed" else []
    return Desired(
        status=status, conditions=conditions, events=events, children=children, wake=wake, effects=effects
    )
