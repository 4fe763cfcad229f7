"""A small process that ends a run's tasks if trimtab itself is killed, since nothing else would."""

import contextlib
import os
import sys
import time

# Short, because a resume waits for it.
_GRACE = 5.0


class Watchdog:
    def __init__(self, variable: str, prefix: str, folder_lock: int) -> None:
        """It shares the folder's lock, so no other run starts until the orphans are gone."""
        import subprocess

        reader, self._writer = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, variable, prefix],
            stdin=reader,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[folder_lock],
            start_new_session=True,
        )
        os.close(reader)

    def tell(self, session: int) -> None:
        """A negative number says that the session has ended."""
        with contextlib.suppress(OSError):
            os.write(self._writer, b"%d\n" % session)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._writer)


def _watch(variable: str, prefix: str) -> None:
    sessions: set[int] = set()
    for session in map(int, sys.stdin.buffer):
        sessions = sessions | {session} if session > 0 else sessions - {-session}

    from trimtab.workflow.runner.family import Family

    family = Family(sessions, variable, prefix)
    family.terminate()
    end = time.monotonic() + _GRACE
    while family.members() and time.monotonic() < end:
        time.sleep(0.05)
    family.kill()


if __name__ == "__main__":
    _watch(*sys.argv[1:])
