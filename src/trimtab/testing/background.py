"""Event loops in threads, so that a test itself can be a plain function."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from trimtab.operator.runtime.manager import DRAIN_SECONDS, Runtime

T = TypeVar("T")


class Background:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return self.start(work).result()

    def close(self) -> None:
        self.call(_cancel_others())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()


async def _cancel_others() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


class RunningOperator:
    """Stops with `stop()`, at the end of a `with` block, or when the test ends."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._background = Background()
        self._run = self._background.start(runtime.run())
        self._stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Lets running reconciles finish. Raises whatever killed the operator, if something did."""
        if not self._stopped:
            self._stopped = True
            self._background.loop.call_soon_threadsafe(self._runtime.stopping.set)
            try:
                self._run.result(2 * DRAIN_SECONDS)
            finally:
                self._background.close()

    def check(self) -> None:
        if self._run.done():
            self.stop()

    def problems(self) -> list[str]:
        async def ask() -> list[str]:
            return self._runtime.problems()

        self.check()
        return self._background.call(ask())
