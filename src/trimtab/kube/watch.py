"""Keeps up with one kind: lists it, watches it, and lists again if the watch cannot resume."""

import asyncio
import logging
import random
import time
from contextlib import aclosing
from typing import Protocol

from trimtab.errors import UserError
from trimtab.kube.client import Client, rest_of
from trimtab.kube.errors import ApiError, UnknownKindError, UnreachableError
from trimtab.kube.kinds import Endpoint
from trimtab.kube.objects import Object, decode
from trimtab.kube.transport import streaming

# The server ends each watch after this long, which serves as a heartbeat: bookmarks are not guaranteed. A
# stream that is silent for longer has lost its connection.
WATCH_SECONDS = 45
SILENCE_MARGIN_SECONDS = 10
LONGEST_PAUSE_SECONDS = 5.0  # Limits how long a newly granted permission or a new CRD goes unnoticed.
RECHECK_SECONDS = 2.0  # A server that is starting may leave a CRD out of its discovery for a moment.

log = logging.getLogger("trimtab")


class WatchListener(Protocol):
    def listing(self, endpoint: Endpoint) -> None:
        """A list begins. Any known object that is not in it was deleted."""

    def listed(self, version: str) -> None: ...

    def changed(self, obj: Object) -> None: ...

    def deleted(self, obj: Object) -> None: ...

    def absent(self, error: UnknownKindError) -> None:
        """The cluster does not serve this kind, for now."""

    def health(self, problem: UserError | None) -> None:
        """Called with the error when an attempt fails, and with None when a watch opens."""


class Watch:
    def __init__(
        self,
        client: Client,
        kind: str,
        observer: WatchListener,
        namespace: str | None = None,
        labels: str = "",
    ) -> None:
        self._rest = rest_of(client)
        self._kind = kind
        self._observer = observer
        self._namespace = namespace
        self._labels = labels
        self._version: str | None = None  # None: the next step is to list.
        self._served = False

    async def run(self) -> None:
        quick_ends = 0
        while True:
            began = time.monotonic()
            try:
                if self._version is None:
                    self._version = await self._list()
                await self._watch(self._version)
            except UnknownKindError as error:
                if self._served:  # Check again before emptying the cache, since reconciles would act on that.
                    self._served = False
                    await asyncio.sleep(RECHECK_SECONDS)
                else:
                    self._observer.absent(error)
            except ValueError as error:
                log.warning("An event about %s was not JSON (%s); listing again", self._kind, error)
                self._version = None
            except UserError as error:
                code = error.code if isinstance(error, ApiError) else None
                # 404: the CRD was deleted. 410: our resourceVersion is too old. 504: it is too new.
                if code in (404, 410, 504):
                    self._version = None
                if code != 410:
                    self._observer.health(error)
            # Back off after any attempt that ends quickly, even without an error, to avoid a busy loop.
            quick_ends = quick_ends + 1 if time.monotonic() - began < 2 * LONGEST_PAUSE_SECONDS else 0
            if quick_ends:
                pause = min(0.05 * 2 ** min(quick_ends, 10), LONGEST_PAUSE_SECONDS)
                await asyncio.sleep(pause * random.uniform(0.7, 1))

    async def _list(self) -> str:
        endpoint = await self._rest.discover(self._kind)
        self._served = True
        self._observer.listing(endpoint)
        version = None
        async with aclosing(self._rest.pages(self._kind, self._namespace, self._labels)) as pages:
            async for first, items, page_version in pages:
                if first and version is not None:
                    self._observer.listing(endpoint)
                version = page_version
                for item in items:
                    self._observer.changed(item)
        self._observer.listed(version or "")
        return version or ""

    async def _watch(self, version: str) -> None:
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
            "labelSelector": self._labels,
        }
        timeout = streaming(WATCH_SECONDS + SILENCE_MARGIN_SECONDS)
        try:
            response = await self._rest.send(
                "watch", self._kind, self._namespace, None, query, timeout=timeout
            )
        except (UnreachableError, ApiError) as error:
            # The server is down, and may come back with etcd restored from a backup. A resumed watch would
            # not report what was rolled back, so list again.
            if not isinstance(error, ApiError) or error.code >= 500:
                self._version = None
            raise
        self._observer.health(None)
        async with aclosing(self._rest.lines(response)) as batches:
            async for batch in batches:
                for line in batch:
                    if line:
                        self._deliver(decode(line))

    def _deliver(self, event: Object) -> None:
        change, obj = event.get("type"), event.get("object")
        if not isinstance(obj, dict):
            raise ValueError("it holds no object")
        if change == "ERROR":
            self._version = None  # Asking again from the same version would meet the same error.
            raise ApiError(obj.get("code", 500), obj.get("reason", ""), obj.get("message", ""))
        if change == "DELETED":
            self._observer.deleted(obj)
        elif change != "BOOKMARK":
            self._observer.changed(obj)
        self._version = obj["metadata"]["resourceVersion"]
