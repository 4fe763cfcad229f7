"""Times the passes that are running, and reports one that is slow."""

import asyncio
import logging
import time
from dataclasses import dataclass
from typing import Any

from trimtab.errors import UserError
from trimtab.operator.cache.store import Key, KindStore
from trimtab.operator.logs import formatting
from trimtab.operator.reconcile.client_protocol import ClientProtocol
from trimtab.operator.reconcile.invoke import waiting_line

SLOW_SECONDS = 90.0  # Longer than a request's timeout, which has its own error.
REMINDER_SECONDS = 1800.0  # An event is kept for an hour.

log = logging.getLogger("trimtab")


@dataclass(slots=True)
class _RunningPass:
    task: asyncio.Task[Any]
    began: float
    report_at: float


class SlowReconcileMonitor:
    def __init__(self, parents: KindStore, client: ClientProtocol) -> None:
        self._parents = parents
        self._client = client
        self._passes: dict[Key, _RunningPass] = {}

    def start(self, key: Key) -> None:
        task, now = asyncio.current_task(), time.monotonic()
        assert task
        self._passes[key] = _RunningPass(task, now, now + SLOW_SECONDS)

    def stop(self, key: Key) -> float:
        return time.monotonic() - self._passes.pop(key).began

    def ages(self) -> list[float]:
        return [time.monotonic() - each.began for each in self._passes.values()]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SLOW_SECONDS / 10)
            for key, each in list(self._passes.items()):
                if self._passes.get(key) is each and time.monotonic() >= each.report_at:
                    each.report_at += REMINDER_SECONDS
                    await self._report(key, each)

    async def _report(self, key: Key, slow: _RunningPass) -> None:
        place = waiting_line(slow.task)
        message = (
            f"The reconcile has run for {time.monotonic() - slow.began:.0f} s, and waits "
            f"{f'at {place}' if place else 'for the API server'}. No change is acted on until it ends."
        )
        formatting.subject.set((self._parents.kind, *key))
        log.warning("%s", message)
        if parent := self._parents.get(key):
            try:
                await self._client.record_event(parent.read(), "SlowReconcile", message, warning=True)
            except UserError as error:
                log.warning("Could not record the event SlowReconcile: %s", error)
