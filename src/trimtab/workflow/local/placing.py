"""Decides where a run works: in the workflow's folder, or in a copy of it as it is now."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from trimtab.errors import UserError
from trimtab.workflow.core.planner import Planner
from trimtab.workflow.core.records import Summary
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.request import RunRequest
from trimtab.workflow.local.state import RUNS_LOCK, try_lock

if TYPE_CHECKING:
    from trimtab.workflow.local.own_folder import OwnFolder


class Place:
    """Holds the locks that keep gc away from a run, and other runs away from the folder that it works in."""

    def __init__(self, request: RunRequest, run: RunFolder, stack: contextlib.ExitStack) -> None:
        self._request, self._shared, self._run, self._stack = request, request.state, run, stack
        self.own: OwnFolder | None = None
        # The folder, with its scratch space and the ledgers that describe it.
        self.state = request.state
        self._shared.refuse_own_task()
        self._against_gc = stack.enter_context(self._shared.open_lock(RUNS_LOCK))
        try_lock(self._against_gc, shared=True)
        self.locks = [self._against_gc.fileno()]

    def take(
        self,
        summary: Summary,
        planner: Planner,
        detached: bool,
        wait: Callable[[str | None], None],
        notify: Callable[[str], None],
    ) -> None:
        """Calls `wait` while the run cannot start. It gives the reason, unless the wait will be brief."""
        earlier = self._request.earlier
        # A resume needs the checkpoints where they were left. Roiergasias steps run in the current folder.
        must_stay = bool(earlier and not earlier.outputs_folder) or self._request.workflow.roiergasias
        may_stay = must_stay or not (detached or earlier)
        if not (may_stay and self._take_folder(summary, must_stay, wait)):
            self._take_copy(summary, planner, wait, notify)
        while not try_lock(self._against_gc, shared=True):
            wait("Waiting for trimtab gc to end.")

    def _launching(self, wait: Callable[[str | None], None]) -> contextlib.AbstractContextManager[int]:
        """While one run copies the folder, no other begins to work in it."""
        return self._shared.hold("launch.lock", functools.partial(wait, None))

    def _take_folder(self, summary: Summary, must: bool, wait: Callable[[str | None], None]) -> bool:
        lock = self._stack.enter_context(self._shared.open_lock("lock"))
        while True:
            with self._launching(wait):
                if try_lock(lock):
                    lock.truncate(0)
                    lock.write(f"{self._run.name}\n{summary.file}".encode())
                    self.locks.append(lock.fileno())
                    return True
                holder = self._holder()
            if holder and not must:
                return False
            # With no holder, the tasks of a run that was killed are still being stopped.
            name = holder[0].name if holder else "another run"
            wait(f"Waiting for {name} to end, since it uses this folder.")

    def _holder(self) -> tuple[RunFolder, str] | None:
        """The run that is working in the workflow's folder, and its file."""
        with self._shared.open_lock("lock") as lock:
            if try_lock(lock, shared=True):
                return None
            lock.seek(0)
            name, _, file = lock.read().decode(errors="replace").partition("\n")
        run = RunFolder(self._shared.runs / name)
        return (run, file) if name and name != self._run.name and run.is_live() else None

    def _take_copy(
        self,
        summary: Summary,
        planner: Planner,
        wait: Callable[[str | None], None],
        notify: Callable[[str], None],
    ) -> None:
        from trimtab.workflow.local import copy_plan
        from trimtab.workflow.local.own_folder import OwnFolder

        own = OwnFolder(self._shared, self._run, notify)
        # If the run was killed, its watchdog has this lock until the tasks have stopped.
        stopping = functools.partial(wait, None)
        self.locks.append(self._stack.enter_context(own.state.hold("work.lock", stopping)))
        # Not UTF-8 text, a path could not be saved. It is then given from the workflow's folder.
        place = str(own.outputs)
        is_text = place.encode(errors="replace").decode() == place
        summary.outputs_folder = place if is_text else str(own.outputs.relative_to(self._shared.root))
        summary.queued = self._request.earlier is not None
        self._run.save(summary)
        self.own, self.state = own, own.state
        self._stack.callback(
            own.finish, lambda: {path for g in planner.groups.values() for path in g.claimed}
        )
        try:
            with self._launching(wait):
                copy_plan.make(own, self._request, planner, self._holder())
        except OSError as error:
            raise UserError(f"cannot copy {error.filename} for this run: {error.strerror}.") from None
