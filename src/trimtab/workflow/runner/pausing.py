"""Pauses the tasks of this process, and keeps a clock that stands still meanwhile."""

import contextlib
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Protocol


class Pausable(Protocol):
    def pause(self) -> None: ...

    def resume(self) -> None: ...


class _Pauses:
    def __init__(self) -> None:
        self._change = threading.Condition()
        self._tasks = weakref.WeakSet[Pausable]()
        self._starting = 0
        # The seconds of all earlier pauses, and when the current one began. One value, so it needs no lock.
        self._times: tuple[float, float | None] = (0.0, None)

    def now(self) -> float:
        """As `time.monotonic`, without the time that was paused."""
        paused, since = self._times
        return (since or time.monotonic()) - paused

    @contextlib.contextmanager
    def starting(self, task: Pausable) -> Iterator[None]:
        """Start a process inside this, so that no pause misses it."""
        with self._change:
            self._change.wait_for(lambda: self._times[1] is None)
            self._tasks.add(task)
            self._starting += 1
        try:
            yield
        finally:
            with self._change:
                self._starting -= 1
                self._change.notify_all()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._change:
            earlier, since = self._times = (self._times[0], time.monotonic())
            self._change.wait_for(lambda: not self._starting)
            tasks = list(self._tasks)
            try:
                for task in tasks:
                    task.pause()
                yield
            finally:
                self._times = (earlier + time.monotonic() - since, None)
                for task in tasks:
                    task.resume()
                self._change.notify_all()


_pauses = _Pauses()
now, starting, paused = _pauses.now, _pauses.starting, _pauses.paused
