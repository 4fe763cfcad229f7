"""The process of a background run, which has a socket to the process that asked for it.

Run as a program, it is the server that forks such processes.
"""

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import BinaryIO, NamedTuple, NoReturn

import msgspec

from trimtab.errors import UserError
from trimtab.workflow.core.events import RunObserver, StopRequest
from trimtab.workflow.core.records import Summary
from trimtab.workflow.core.run_state import TaskStates
from trimtab.workflow.local import engine
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.request import Options, RunRequest

# The process answers with the run's name between these two. Any other output says why it did not start.
STARTED, END = b"\0", b"\0\n"
CANCEL = b"."
# A run imports these only when it needs them. The server does it once for all.
_LAZY = ("sqlite3", "trimtab.workflow.local.copy_plan", "trimtab.workflow.runner.launch")


class Order(NamedTuple):
    """The first line on the socket."""

    file: str
    options: Options
    earlier: Summary | None
    attached: bool


class _Unattended(RunObserver):
    """Nobody is watching, so notices are stored with the run."""

    def __init__(self, request: RunRequest) -> None:
        self._request = request
        self._notices: list[str] = []
        self._run: RunFolder | None = None
        self._stop: StopRequest | None = None

    def queued(self, run: str) -> None:
        if self._run is None:
            self._run = RunFolder(self._request.state.runs / run)
            self._run.add_notices(self._notices)
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stop", "cancel"))
            with contextlib.suppress(OSError):
                os.write(1, STARTED + run.encode() + END)
            _silence()

    def began(self, run: str, states: TaskStates) -> None:
        self.queued(run)

    def stop_requested(self) -> StopRequest | None:
        stop, self._stop = self._stop, None
        return stop

    def notice(self, line: str) -> None:
        if line not in self._notices:
            self._notices.append(line)
            if self._run:
                self._run.add_notices([line])


def _silence() -> None:
    with open(os.devnull, "wb") as nowhere:
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)


def _stop_when_told(caller: BinaryIO, attached: bool) -> None:
    with contextlib.suppress(ConnectionError):
        attached |= caller.read(1) == CANCEL
    if attached:
        os.kill(os.getpid(), signal.SIGTERM)


def _run() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    caller, observer = os.fdopen(0, "rb", closefd=False), RunObserver()
    order = msgspec.json.decode(caller.readline(), type=Order)
    try:
        threading.Thread(target=_stop_when_told, args=[caller, order.attached], daemon=True).start()
        request = RunRequest(Path(order.file), order.options, order.earlier)
        engine.run(request, observer := _Unattended(request), detached=not order.attached)
    except (UserError, OSError) as error:
        observer.notice(str(error))
        sys.exit(str(error))
    sys.exit()


def fork(connection: int, other: socket.socket) -> None:
    """Returns only in the parent. The child closes the socket `other`, and all else that it has inherited."""
    if os.fork() == 0:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        other.close()
        for descriptor in (0, 1, 2):
            os.dup2(connection, descriptor)
        for name in os.listdir("/dev/fd"):
            with contextlib.suppress(OSError):
                if int(name) > 2:
                    os.close(int(name))
        _run()


def _serve() -> None:
    """Forks a run for each socket that comes on stdin."""
    for name in _LAZY:
        importlib.import_module(name)
    gc.freeze()
    _silence()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control = socket.socket(fileno=os.dup(0))
    while connections := socket.recv_fds(control, 1, 1)[1]:
        fork(connections[0], control)
        os.close(connections[0])


if __name__ == "__main__":
    _serve()
