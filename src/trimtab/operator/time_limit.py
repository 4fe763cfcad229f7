"""Gives up on a reconcile, cleanup or effect that does not end."""

import asyncio
import contextvars
import inspect
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from trimtab.errors import UserError
from trimtab.operator import deciding
from trimtab.operator.store import Key

MOST_ABANDONED = 3  # For one parent, so that a function which always hangs cannot use up the threads.

# It grows on demand. The workers limit how many run, and an abandoned thread must not take a worker's place.
_threads = ThreadPoolExecutor(sys.maxsize, "reconcile")


class TimeLimitError(UserError):
    _exit_code = 1


class TimeLimit:
    """A coroutine is cancelled. A thread cannot be, so it is abandoned and its result is ignored."""

    def __init__(self, seconds: float | None, on_late_end: Callable[[Key], None]) -> None:
        self.abandoned: dict[Key, dict[Future[Any], str]] = {}  # With what was said of each.
        self._seconds = seconds
        self._on_late_end = on_late_end
        self._since: dict[Key, float] = {}

    def check_free(self, key: Key) -> None:
        """An abandoned thread gets the time limit once more to end, before a new pass runs beside it."""
        if (threads := self.abandoned.get(key)) and (
            len(threads) >= MOST_ABANDONED or time.monotonic() < self._since[key] + (self._seconds or 0)
        ):
            raise TimeLimitError(next(reversed(threads.values())))

    async def call(self, key: Key, what: str, function: Callable[..., Any], *arguments: Any) -> Any:
        thread, task = None, asyncio.current_task()
        try:
            async with asyncio.timeout(self._seconds) as deadline:
                if inspect.iscoroutinefunction(function):
                    return await deciding.call(function, *arguments)
                run = contextvars.copy_context().run
                thread = _threads.submit(run, deciding.in_thread, task, function, *arguments)
                result = await asyncio.wrap_future(thread)
                return await deciding.awaited(result) if inspect.isawaitable(result) else result
        except TimeoutError as error:
            if not deadline.expired():  # The author's own.
                raise
            running = thread if thread and not thread.done() else None
            assert task
            line = deciding.waiting_line(task) if running else deciding.authors_line(error.__cause__ or error)
            where = f" It was waiting at {line}." if line else ""
            message = f"{what} did not end within {self._seconds:g} s.{where}"
            if running:
                self._abandon(key, running, message)
            raise TimeLimitError(message) from None

    def _abandon(self, key: Key, thread: Future[Any], message: str) -> None:
        deciding.forget_thread(asyncio.current_task())
        self.abandoned.setdefault(key, {})[thread] = message
        self._since[key] = time.monotonic()

        def ended(waiter: asyncio.Future[Any]) -> None:
            if not waiter.cancelled():
                waiter.exception()  # Or asyncio would log it as never retrieved.
            del self.abandoned[key][thread]
            if not self.abandoned[key]:
                del self.abandoned[key], self._since[key]
            self._on_late_end(key)  # A late effect may have undone a newer one.

        asyncio.wrap_future(thread).add_done_callback(ended)
