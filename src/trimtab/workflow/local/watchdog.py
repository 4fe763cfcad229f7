"""A small process that ends a run's tasks if trimtab itself is killed, since nothing else would."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from trimtab.workflow.runner.process_tree import ProcessTree
from trimtab.workflow.spec import values

# Short, because a resume waits for it.
_GRACE = 5.0
# It is seldom needed, so it loads nothing, not even `site`, until its pipe has closed.
_PROGRAM = f"""
import sys
told = sys.stdin.buffer.read()
import site
site.main()
from {__name__} import clean_up
clean_up(told, *sys.argv[1:])
"""


class Watchdog:
    def __init__(self, root: Path, scratch: Path, links: Path, locks: Callable[[], list[int]]) -> None:
        """It shares the run's locks, so nobody gets its folder or its GPUs until the orphans are gone."""
        self._paths, self._locks = (root, scratch, links), locks
        self._process: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()

    def start(self) -> None:
        """Call this before starting a task or linking a volume. A fully cached run never needs it."""
        with self._starting:
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-SPc", _PROGRAM, *self._paths],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=self._locks(),
                start_new_session=True,
            )

    def tell(self, session: int) -> None:
        """A negative number says that the session has ended."""
        assert self._process and self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(b"%d\n" % session)

    def dismiss(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()


def clean_up(told: bytes, root: str, scratch: str, links: str) -> None:
    sessions: set[int] = set()
    for session in map(int, told.split()):
        if session > 0:
            sessions.add(session)
        else:
            sessions.discard(-session)
    processes = ProcessTree(sessions, values.RESULTS, f"{scratch}/")
    processes.terminate()
    end = time.monotonic() + _GRACE
    while processes.members() and time.monotonic() < end:
        time.sleep(0.05)
    processes.kill()
    if os.path.exists(links):
        from trimtab.workflow.local import volumes
        from trimtab.workflow.store.ledger import Ledger

        volumes.unlink(Path(root), Ledger(Path(links)))
