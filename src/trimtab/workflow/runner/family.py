"""Finds and signals every process that a task started, those that left its process group too."""

import contextlib
import os
import signal
from collections.abc import Collection


class Family:
    def __init__(self, sessions: Collection[int], variable: str, prefix: str) -> None:
        """A member is in one of `sessions`, descends from a member, or has `prefix` in `variable`."""
        self._sessions, self._variable, self._prefix = sessions, variable, prefix
        self._known: set[tuple[int, float]] = set()

    def members(self) -> list[int]:
        import psutil

        children: dict[int, list[psutil.Process]] = {}
        pending = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                    continue
                children.setdefault(process.ppid(), []).append(process)
                if (
                    os.getsid(pid) in self._sessions
                    or (pid, process.create_time()) in self._known
                    or process.environ().get(self._variable, "").startswith(self._prefix)
                ):
                    pending.append(process)
        found: dict[int, float] = {}
        while pending:
            process = pending.pop()
            found[process.pid] = process.create_time()
            pending += children.pop(process.pid, [])
        self._known.update(found.items())
        return list(found)

    def terminate(self) -> None:
        """Sends each member one TERM. A second could interrupt the handler that is saving a checkpoint."""
        strays = []
        for pid in self.members():
            with contextlib.suppress(OSError):
                strays += [] if os.getpgid(pid) in self._sessions else [pid]
        for target in (*(-session for session in self._sessions), *strays):
            _send(target, signal.SIGTERM)
            _send(target, signal.SIGCONT)

    def kill(self) -> None:
        # A member may fork between being listed and being killed.
        for _ in range(10):
            if not (members := self.members()):
                break
            for target in (*(-session for session in self._sessions), *members):
                _send(target, signal.SIGKILL)


def _send(target: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(target, number)


def has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True
