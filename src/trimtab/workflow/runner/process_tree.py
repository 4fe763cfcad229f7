"""Finds and signals every process that a task started, those that left its process group too."""

import contextlib
import os
import signal
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil


class ProcessTree:
    def __init__(self, sessions: Collection[int], variable: str, prefix: str) -> None:
        """A member is in one of `sessions`, descends from a member, or has `prefix` in `variable`."""
        self._sessions, self._variable, self._prefix = sessions, variable, prefix
        # psutil also compares start times, so a reused process id does not match.
        self._known: set[psutil.Process] = set()

    def members(self) -> list[int]:
        import psutil

        children: dict[int, list[psutil.Process]] = {}
        pending = []
        for pid in psutil.pids():
            # On macOS psutil 7.2.2 raises SystemError for an environment that may not be read.
            with contextlib.suppress(psutil.Error, OSError, SystemError):
                process = psutil.Process(pid)
                if pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                    continue
                children.setdefault(process.ppid(), []).append(process)
                if (
                    os.getsid(pid) in self._sessions
                    or process in self._known
                    or process.environ().get(self._variable, "").startswith(self._prefix)
                ):
                    pending.append(process)
        found = set()
        while pending:
            process = pending.pop()
            found.add(process)
            pending += children.pop(process.pid, [])
        self._known |= found
        return [process.pid for process in found]

    def terminate(self, announce: Callable[[], None] = lambda: None) -> None:
        """Sends each member one TERM. A second could interrupt the handler that is saving a checkpoint."""
        outside_group = []
        for pid in self.members():
            with contextlib.suppress(OSError):
                outside_group += [] if os.getpgid(pid) in self._sessions else [pid]
        announce()
        for target in (*(-session for session in self._sessions), *outside_group):
            _send(target, signal.SIGTERM)
            _send(target, signal.SIGCONT)

    def descendants(self) -> "list[psutil.Process]":
        """The sessions' leaders and their descendants, parents first. It is much cheaper than `members`."""
        import psutil

        found = []
        for session in self._sessions:
            with contextlib.suppress(psutil.Error):
                found += [leader := psutil.Process(session), *leader.children(recursive=True)]
        return found

    def pause(self) -> None:
        for session in self._sessions:
            _send(-session, signal.SIGSTOP)
        # A member outside those groups may fork between being listed and being stopped.
        stopped: set[int] = set()
        for _ in range(10):
            if not (new := set(self.members()) - stopped):
                break
            stopped |= new
            for pid in new:
                _send(pid, signal.SIGSTOP)

    def resume(self) -> None:
        for target in (*self.members(), *(-session for session in self._sessions)):
            _send(target, signal.SIGCONT)

    def kill(self, announce: Callable[[], None] = lambda: None) -> None:
        # A member may fork between being listed and being killed.
        for _ in range(10):
            if not (members := self.members()):
                break
            announce()
            for target in (*(-session for session in self._sessions), *members):
                _send(target, signal.SIGKILL)


def _send(target: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(target, number)


def has_members(group: int) -> bool:
    """macOS refuses with EPERM if only zombies are left."""
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True
