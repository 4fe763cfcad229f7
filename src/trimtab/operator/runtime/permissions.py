"""Tracks the permissions that turned out to be missing, until they are granted."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from trimtab.errors import UserError
from trimtab.kube.client import Client
from trimtab.kube.errors import Access

RECHECK_SECONDS = 2.0

log = logging.getLogger("trimtab")


class Permissions:
    def __init__(self, client: Client, on_granted: Callable[[], None]) -> None:
        self.missing: set[Access] = set()
        self._client = client
        self._on_granted = on_granted
        self._suspects: dict[Access, str] = {}  # With the name of one object that was refused.

    def suspect(self, access: Access) -> None:
        """Queues an access review, since a 403 may also come from a quota or a policy."""
        self._suspects.setdefault(access._replace(name=""), access.name)

    async def run(self) -> None:
        while True:
            for access, name in list(self._suspects.items()):
                with suppress(UserError):  # The watches report an unreachable API server.
                    await self._review(access, name)
            await asyncio.sleep(RECHECK_SECONDS)

    async def _review(self, access: Access, name: str) -> None:
        resource, _, subresource = access.resource.partition("/")
        attributes = {**access._asdict(), "name": name, "resource": resource, "subresource": subresource}
        review = await self._client.create(
            {
                "apiVersion": "authorization.k8s.io/v1",
                "kind": "SelfSubjectAccessReview",
                "spec": {"resourceAttributes": attributes},
            }
        )
        if review["status"]["allowed"]:
            del self._suspects[access]
            if access in self.missing:
                log.info("Now permitted to %s", access)
                self.missing.remove(access)
                self._on_granted()
        elif access not in self.missing:
            log.error("Missing permission to %s", access)
            self.missing.add(access)
