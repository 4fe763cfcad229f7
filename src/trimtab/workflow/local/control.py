"""Asks a run that another process executes to stop, or to let a task start."""

from trimtab.errors import UserError
from trimtab.workflow.local.history import RunFolder


def cancel(run: RunFolder) -> None:
    _require_live(run)
    run.request("cancel")


def approve(run: RunFolder, name: str | None) -> str:
    """Approves the named task, or the only one that waits. Returns its name."""
    _require_live(run)
    records = run.board().named(name)
    waiting = sorted({record.task for record in records if record.state == "waiting"})
    if not waiting:
        why = f"{name} is {records[0].state}, not waiting" if name else f"no task of {run.name} is waiting"
        raise UserError(f"{why} for approval.")
    if len(waiting) > 1:
        raise UserError(f"several tasks are waiting. Name one: {', '.join(waiting)}.")
    if name not in (None, waiting[0]):
        raise UserError(f'approval is for all instances of a task. Name "{waiting[0]}".')
    run.request("approve", waiting[0])
    return waiting[0]


def _require_live(run: RunFolder) -> None:
    if not run.is_live():
        raise UserError(f"{run.name} is not running: it ended as {run.summary().state}.")
