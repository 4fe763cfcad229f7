"""Copies pods' logs to files as they grow, since Kubernetes cannot give a log from an offset."""

import asyncio
import contextlib
import os
import tempfile
from collections import OrderedDict
from typing import Any, NamedTuple, Self

from trimtab import Client
from trimtab.errors import UserError
from trimtab.workflow.cluster.controller.manifests import MAIN
from trimtab.workflow.store.backends.disk import Disk
from trimtab.workflow.web.logs import Log

_MOST_COPIES = 8
# For what the pod has written so far, so that the first answer is not an empty one.
_HEAD_START = 0.3


class _Copy(NamedTuple):
    path: str
    task: asyncio.Task[UserError | None]


class PodLogs:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._folder = tempfile.TemporaryDirectory(prefix="trimtab-ui-")
        self._copies: OrderedDict[str, _Copy] = OrderedDict()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for copy in self._copies.values():
            copy.task.cancel()
        self._folder.cleanup()

    async def of(self, pod: dict[str, Any]) -> Log:
        uid, name = pod["metadata"]["uid"], pod["metadata"]["name"]
        if (copy := self._copies.get(uid)) is None:
            descriptor, path = tempfile.mkstemp(dir=self._folder.name)
            os.close(descriptor)
            copy = self._copies[uid] = _Copy(path, asyncio.create_task(self._copy(name, path)))
            if len(self._copies) > _MOST_COPIES:
                self._forget(next(iter(self._copies)))
            await asyncio.wait([copy.task], timeout=_HEAD_START)
        if uid in self._copies:
            self._copies.move_to_end(uid)
            if copy.task.done() and (error := copy.task.result()):
                # The next look tries again.
                self._forget(uid)
                raise UserError(f"cannot read the log of the pod {name}: {error}")
        return Log(Disk(), copy.path)

    def _forget(self, uid: str) -> None:
        copy = self._copies.pop(uid)
        copy.task.cancel()
        with contextlib.suppress(OSError):
            os.unlink(copy.path)

    async def _copy(self, pod: str, path: str) -> UserError | None:
        try:
            with open(path, "ab", buffering=0) as file:
                async for line in self._client.logs(pod, container=MAIN, follow=True):
                    file.write(f"{line}\n".encode())
        except (UserError, OSError) as error:
            return UserError(str(error))
        return None
