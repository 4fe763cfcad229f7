"""Which run a command means when it names none."""

from collections.abc import Sequence

from trimtab.errors import UserError
from trimtab.workflow.core.records import Summary

_MOST_NAMED = 10


def choose(newest_first: Sequence[Summary], purpose: str) -> str:
    """The only run that can be cancelled or approved, or else the newest."""
    running = [run for run in newest_first if run.state == "running"]
    waiting = [run for run in running if "waiting" in run.counts]
    fitting = {"cancel": running, "approve": waiting}.get(purpose, [])
    if len(fitting) > 1:
        listed = ", ".join(run.run for run in fitting[:_MOST_NAMED])
        raise UserError(f"that could mean {len(fitting)} runs. Name one: {listed}.")
    return (fitting or newest_first)[0].run
