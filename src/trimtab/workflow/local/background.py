"""Starts a local run in a process of its own, which can outlive the one that asked for it."""

import contextlib
import os
import socket
import subprocess
import sys
import threading

import msgspec

from trimtab.errors import UserError
from trimtab.workflow.local import unattended
from trimtab.workflow.local.request import RunRequest


def start(request: RunRequest, *, attached: bool, may_fork: bool) -> str:
    """Returns the run's name as soon as the run can be read."""
    ours, theirs = socket.socketpair()
    if may_fork and _has_one_thread():
        unattended.fork(descriptor := theirs.detach(), ours)
        os.close(descriptor)
    else:
        with theirs:
            _server.fork(theirs)
    order, answer = unattended.Order(str(request.file), request.options, request.earlier, attached), b""
    try:
        with contextlib.suppress(ConnectionError):
            ours.sendall(msgspec.json.encode(order) + b"\n")
            while not answer.endswith(unattended.END) and (more := ours.recv(2**16)):
                answer += more
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):
            ours.sendall(unattended.CANCEL)
        _wait_for_end(ours)
        raise
    if attached:
        # The run cancels itself when this end closes.
        threading.Thread(target=_wait_for_end, args=[ours], daemon=True).start()
    else:
        ours.close()
    if not answer.endswith(unattended.END):
        raise UserError(answer.decode(errors="replace").strip() or "the run's process was killed.")
    return answer.removesuffix(unattended.END).rpartition(unattended.STARTED)[2].decode()


def _wait_for_end(connection: socket.socket) -> None:
    with contextlib.suppress(OSError), connection:
        while connection.recv(2**16):
            pass


def _has_one_thread() -> bool:
    """Threads of compiled libraries count too, and only Linux shows those."""
    return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1


class _ForkServer:
    """A process that has imported trimtab, which takes most of a launch's time, and forks for each run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._control: socket.socket | None = None
        self._inherited: object = None

    def fork(self, connection: socket.socket) -> None:
        here = os.stat(".")
        inherited = (os.getpid(), here.st_dev, here.st_ino, dict(os.environ))
        with self._lock:
            if self._control and inherited == self._inherited:
                with contextlib.suppress(ConnectionError):  # It has been killed.
                    socket.send_fds(self._control, [b"."], [connection.fileno()])
                    return
            if self._control:
                self._control.close()
            (self._control, theirs), self._inherited = socket.socketpair(), inherited
            socket.send_fds(self._control, [b"."], [connection.fileno()])
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-X", "utf8", "-m", unattended.__name__],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=connection.fileno(),
                    start_new_session=True,
                )
            threading.Thread(target=process.wait, daemon=True).start()


_server = _ForkServer()
