"""Asks a run that another process executes to stop, or to let a task start."""

from trimtab.errors import UserError
from trimtab.workflow.local.history import RunFolder


def cancel(run: RunFolder) -> None:
    _require_live(run)
    run.request("cancel")


def approve(run: RunFolder, name: str | None) -> str:
    """Approves the named task, or the only one that waits. Returns its name."""
    _require_live(run)
    task = run.board().waiting_task(name)
    run.request("approve", task)
    return task


def _require_live(run: RunFolder) -> None:
    if not run.is_live():
        raise UserError(f"{run.name} is not running: it ended as {run.summary().state}.")
