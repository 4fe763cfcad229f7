"""Executes a local run in a process of its own, which can outlive the one that asked for it."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import msgspec

from trimtab.errors import UserError
from trimtab.workflow.core.events import RunObserver, StopRequest
from trimtab.workflow.core.records import Summary
from trimtab.workflow.core.run_state import TaskStates
from trimtab.workflow.local import engine
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.request import Options, RunRequest

# The process answers with this and the run's name. Any other output says why the run did not start.
_STARTED = "\0"


def start(request: RunRequest, attached: bool) -> str:
    """Returns the run's name as soon as the run can be read."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-X", "utf8", "-m", __name__, request.file, *["attached"] * attached],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    try:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(msgspec.json.encode((request.options, request.earlier)) + b"\n")
            process.stdin.flush()
        problem, _, name = process.stdout.read().decode(errors="replace").partition(_STARTED)
    except KeyboardInterrupt:
        process.terminate()
        process.wait()
        raise
    finally:
        threading.Thread(target=_reap, args=[process], daemon=True).start()
    if not name:
        raise UserError(problem.strip() or f"the run's process ended with status {process.wait()}.")
    return name


def _reap(process: "subprocess.Popen[bytes]") -> None:
    """Holds stdin open until the run ends, since an attached run cancels itself when stdin closes."""
    with contextlib.suppress(OSError), process:
        process.wait()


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
                os.write(1, f"{_STARTED}{run}".encode())
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)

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


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _main(file: str, attached: str = "") -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options, earlier = msgspec.json.decode(sys.stdin.buffer.readline(), type=tuple[Options, Summary | None])
    if attached:
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    observer = RunObserver()
    try:
        request = RunRequest(Path(file), options, earlier)
        engine.run(request, observer := _Unattended(request), detached=not attached)
    except (UserError, OSError) as error:
        observer.notice(str(error))
        sys.exit(str(error))


if __name__ == "__main__":
    _main(*sys.argv[1:])
