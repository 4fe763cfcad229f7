"""Rewrites objects in their kind's storage version, so that a later release may drop the older ones."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing

from trimtab.errors import UserError
from trimtab.kube.client import Client, rest_of
from trimtab.kube.errors import ApiError
from trimtab.kube.objects import Object
from trimtab.operator.api.resource import unconverted
from trimtab.operator.crd.build import CRD
from trimtab.operator.crd.versions import storage_version

LONGEST_PAUSE_SECONDS = 600  # Each try writes to every object.

log = logging.getLogger("trimtab")


class Migration:
    def __init__(self, client: Client, crd: Object, namespace: str, poll: float, settle: float) -> None:
        self._client = client
        self._name = crd["metadata"]["name"]
        self._version = storage_version(crd)
        self._kind = f"{crd['spec']['group']}/{self._version}/{crd['spec']['names']['kind']}"
        self._api_versions = {f"{crd['spec']['group']}/{each['name']}" for each in crd["spec"]["versions"]}
        self._namespace = namespace if crd["spec"]["scope"] == "Namespaced" else ""
        self._poll, self._settle = poll, settle
        self._done: object = None
        self._problems: list[str] | None = None  # Of the objects that were last found unconverted.

    async def run(self, leading: Callable[[], bool]) -> None:
        pause = self._poll
        while True:
            try:
                if leading():
                    await self._migrate()
                pause = self._poll
            except UserError as error:
                log.warning("Cannot yet migrate %s to %s: %s", self._name, self._version, error)
                pause = min(pause * 2, LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    async def _migrate(self) -> None:
        crd = await self._client.get(CRD, self._name)
        # If the storage version differs, another release installed the CRD and will do the migration.
        if crd is None or storage_version(crd) != self._version:
            return
        stored = crd["status"].get("storedVersions")
        if self._problems != []:
            self._problems = await self._retry_unconverted()
        if stored == [self._version] or self._done == (crd["metadata"]["uid"], stored):
            if self._problems:  # In a rolling update, the last release may have done the converting.
                raise UserError(self._problems[0])
            return
        await asyncio.sleep(self._settle)  # Until then, an API server may still store the old version.
        count = await self._rewrite()
        if self._namespace:
            self._done = crd["metadata"]["uid"], stored
            log.info(
                "Stored %d %s in namespace %s as %s. Only a run without --namespace updates storedVersions.",
                *(count, self._name, self._namespace, self._version),
            )
            return
        now = await self._client.get(CRD, self._name)
        if now and all(now["metadata"][key] == crd["metadata"][key] for key in ("uid", "generation")):
            patch = {
                "metadata": {"resourceVersion": now["metadata"]["resourceVersion"]},
                "status": {"storedVersions": [self._version]},
            }
            await self._client.patch(CRD, self._name, patch, subresource="status")
            log.info("Stored all %d %s as %s", count, self._name, self._version)

    async def _retry_unconverted(self) -> list[str]:
        """Retries objects that an earlier release failed to convert, which takes a write."""
        problems = []
        async with aclosing(rest_of(self._client).pages(self._kind, self._namespace, "")) as pages:
            async for _, items, _ in pages:
                for obj in items:
                    # Whoever may edit the object can forge the annotation.
                    if (record := unconverted(obj)) and record.api_version in self._api_versions:
                        await self._write_as(f"{record.api_version}/{obj['kind']}", obj)
                        if await self._is_unconverted(obj):
                            problems.append(f"{_place(obj)}: {record.problem}")
        return problems

    async def _is_unconverted(self, obj: Object) -> bool:
        live = await self._client.get(self._kind, obj["metadata"]["name"], obj["metadata"].get("namespace"))
        return live is not None and unconverted(live) is not None

    async def _rewrite(self) -> int:
        count = 0
        failures: list[str] = []
        async with aclosing(rest_of(self._client).pages(self._kind, self._namespace, "")) as pages:
            async for first, items, _ in pages:
                if first:
                    count, failures = 0, []
                for obj in items:
                    count += 1
                    record = unconverted(obj)
                    if problem := record.problem if record else await self._write_as(self._kind, obj):
                        failures.append(f"{_place(obj)}: {problem}")
        if failures:
            raise UserError(f"{len(failures)} of {count} failed. {failures[0]}")
        return count

    async def _write_as(self, kind: str, obj: Object) -> str:
        """An empty patch cannot undo anybody's write, and the server stores only what would differ."""
        try:
            await self._client.patch(kind, obj["metadata"]["name"], {}, obj["metadata"].get("namespace"))
        except ApiError as error:
            if error.code != 404 or error.reason != "NotFound":
                return str(error)
        return ""


def _place(obj: Object) -> str:
    return "/".join(filter(None, [obj["metadata"].get("namespace"), obj["metadata"]["name"]]))
