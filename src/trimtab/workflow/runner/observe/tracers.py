"""Starts tracers, and keeps the idle ones for the next attempt."""

import contextlib
import gc
import os
import re
import subprocess
import sys
import threading

from trimtab.workflow.runner.observe.channel import Channel
from trimtab.workflow.store.backends import disk

_PACKAGES = __file__.rsplit("/", __name__.count(".") + 1)[0]
_PROGRAM = f"""
import sys
sys.path.append(sys.argv[1])
from {__package__}.tracer import main
main(int(sys.argv[2]))
"""
# From this version on, a listener learns that its last process has ended.
_OLDEST_KERNEL = (5, 8)


class Tracers:
    def __init__(self, scratch: str, *, fork: bool = False) -> None:
        """With `fork`, a tracer is a copy of this process. In a pod, Python cannot be started by its path."""
        self._hook, self._fork = f"{scratch}/python", fork
        self._idle: list[Channel] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        # Why no task can be observed here.
        self.why_unavailable = _why_unavailable()

    def take(self) -> Channel:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            ours, theirs = Channel.pair()
            with contextlib.closing(theirs):
                _fork_tracer(theirs.fileno()) if self._fork else self._spawn_tracer(theirs.fileno())
            return ours

    def prepare(self) -> None:
        """Starts one if none is idle, so that it loads while the caller does other work."""
        if not self.why_unavailable:
            self.give_back(self.take())

    def _spawn_tracer(self, descriptor: int) -> None:
        nowhere = subprocess.DEVNULL
        self._processes.append(
            subprocess.Popen(
                [sys.executable, "-ISc", _PROGRAM, _PACKAGES, str(descriptor)],
                stdin=nowhere,
                stdout=nowhere,
                stderr=nowhere,
                cwd="/",
                pass_fds=[descriptor],
                start_new_session=True,
            )
        )

    def give_back(self, channel: Channel) -> None:
        self._idle.append(channel)

    def hook_folder(self) -> str:
        """The folder that holds the hook as `sitecustomize`. A task may have cleaned it away."""
        if not os.path.exists(file := f"{self._hook}/sitecustomize.py"):
            # Unlike `open`, the loader also reads from the archive that a pod's runtime is.
            source = __loader__.get_data(f"{os.path.dirname(__file__)}/python_hook.py")  # type: ignore[name-defined]
            disk.write_whole(file, [source])
        return self._hook

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        for process in self._processes:
            # Do not block: a tracer stays for as long as any process that escaped its task.
            threading.Thread(target=process.wait, daemon=True).start()


def _why_unavailable() -> str | None:
    system = os.uname()
    if sys.platform != "linux" or system.machine not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        return f"reads cannot be observed on {system.sysname} {system.machine}"
    if tuple(map(int, re.findall(r"\d+", system.release)[:2])) < _OLDEST_KERNEL:
        return f"reads cannot be observed on Linux {system.release}"
    return None


def _fork_tracer(descriptor: int) -> None:
    from trimtab.workflow.runner.observe.tracer import main

    if not os.fork():
        try:
            # Collecting the runner's objects would close descriptors whose numbers are in use again.
            gc.freeze()
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.closerange(3, descriptor)
            os.closerange(descriptor + 1, 2**16)
            main(descriptor)
        finally:
            os._exit(0)
