"""Decides what a schedule does at a given moment. It reads no clock and does no I/O."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim

from trimtab.workflow.spec.model import Schedule


class Decision(NamedTuple):
    # "replace" cancels the active runs, and leaves the tick due until they have ended.
    action: Literal["wait", "start", "skip", "replace"]
    tick: datetime | None
    due: datetime | None


def after(schedule: Schedule, moment: datetime) -> Iterator[datetime]:
    """The ticks that follow `moment`, in UTC."""
    for local in CronSim(schedule.cron, moment.astimezone(ZoneInfo(schedule.timezone))):
        # cronsim counts by the wall clock. So in an hour that repeats it offers a tick that has passed,
        # and for an hour that is left out it may offer one moment twice.
        if (tick := local.astimezone(UTC)) > moment:
            yield (moment := tick)


def decide(schedule: Schedule, due: datetime | None, now: datetime, busy: bool) -> Decision:
    """`due` is the first tick not yet handled. Of several that have passed, only the last counts."""
    if due is None or due > now:
        return Decision("wait", None, due)
    tick = _latest(schedule, due, now)
    if busy and schedule.overlap == "replace":
        return Decision("replace", tick, due)
    action: Literal["start", "skip"] = "skip" if busy and schedule.overlap == "skip" else "start"
    return Decision(action, tick, next(after(schedule, now), None))


def _latest(schedule: Schedule, due: datetime, now: datetime) -> datetime:
    """Searches back in growing steps, so that a year of missed minutes costs no more than an hour of them."""
    span, start, latest = timedelta(hours=1), now, due
    while latest == due and start > due:
        start, span = max(due, now - span), span * 8
        for tick in after(schedule, start):
            if tick > now:
                break
            latest = tick
    return latest
