"""A work queue that merges duplicates, hands out each key to one worker at a time, and backs off."""

import asyncio
import random
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

FIRST_RETRY_SECONDS = 0.05
LONGEST_RETRY_SECONDS = 300.0


def backoff(failures: int) -> float:
    """Jittered, so that objects which failed together do not all come back together."""
    doubled = FIRST_RETRY_SECONDS * 2.0 ** min(failures - 1, 32)
    return min(doubled, LONGEST_RETRY_SECONDS) * random.uniform(0.8, 1)


class WorkQueue(Generic[K]):
    def __init__(self) -> None:
        self.active: set[K] = set()
        self.failures: dict[K, int] = {}
        self.adds = 0
        self.retries = 0
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._wanted: set[K] = set()  # Waiting in line, or to join it when their worker is done.
        self._timers: dict[K, asyncio.TimerHandle] = {}

    def __len__(self) -> int:
        return len(self._wanted)

    def is_wanted(self, key: K) -> bool:
        return key in self._wanted

    def add(self, key: K) -> None:
        if key not in self._wanted:
            self.adds += 1
            self._wanted.add(key)
            if key not in self.active:
                self._ready.put_nowait(key)

    async def take(self) -> K:
        key = await self._ready.get()
        self._wanted.remove(key)
        self.active.add(key)
        if timer := self._timers.pop(key, None):  # The coming pass sets its own.
            timer.cancel()
        return key

    def done(self, key: K, *, again_in: float | None = None, failed: bool = False) -> None:
        if failed:
            self.retries += 1
            self.failures[key] = self.failures.get(key, 0) + 1
            retry_in = backoff(self.failures[key])
            again_in = min(again_in, retry_in) if again_in else retry_in  # A timer still fires on time.
        else:
            self.failures.pop(key, None)
        self.active.remove(key)
        if key in self._wanted:
            self._ready.put_nowait(key)
        elif again_in is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again_in, self.add, key)
