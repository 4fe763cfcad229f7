"""Installs an operator's CRDs where it may, and never an older one over a newer."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from trimtab.kube.client import Client, rest_of
from trimtab.kube.errors import ApiError, UnknownKindError
from trimtab.kube.objects import ONLY_IF_ABSENT, Object, without_nulls
from trimtab.operator.crd.build import COLUMNS, CRD, DIGEST, READY_COLUMN, REVISION
from trimtab.operator.crd.schema import BOUNDS, FREE_FORM
from trimtab.operator.crd.versions import maturity, storage_version

log = logging.getLogger("trimtab")


async def install_crd(client: Client, crd: Object) -> None:
    if await write_crd(client, crd, rest_of(client).field_manager):
        await _await_discovery(client, crd["spec"])


async def write_crd(client: Client, crd: Object, manager: str) -> bool:
    """Returns whether the cluster now has this very CRD. `manager` is the client's field manager."""
    name = crd["metadata"]["name"]
    while True:
        try:
            live = await client.get(CRD, name)
            if live and live["metadata"].get("annotations", {}).items() >= _marks(crd).items():
                await _share_ownership(client, live, manager)
                return True
            if live and (objection := _objection(live, crd)):
                log.warning("Left the CRD %s as it is: %s", name, objection)
                return False
            await _write(client, _with_others_column(crd, live, manager) if live else crd, live)
        except ApiError as error:
            if error.code == 409:
                continue
            if error.code != 403:
                raise
            log.info("Left the CRD %s as it is, since this account may not install it", name)
            return False
        log.info("Installed the CRD %s", name)
        return True


async def _share_ownership(client: Client, live: Object, manager: str) -> None:
    """Becomes a second field manager of the CRD. Otherwise Helm 4 would replace it with an older one."""
    metadata = live["metadata"]
    if all(record.get("manager") != manager for record in metadata.get("managedFields", ())):
        same = {"name": metadata["name"], "resourceVersion": metadata["resourceVersion"]}
        with contextlib.suppress(ApiError):  # Few operators may write their CRD.
            header = {key: live[key] for key in ("apiVersion", "kind")}
            await client.apply({**header, "metadata": same, "spec": {"versions": live["spec"]["versions"]}})


def _with_others_column(crd: Object, live: Object, manager: str) -> Object:
    """Keeps the Ready column if another operator, which reconciles the kind, installed it."""
    shared = any(
        record.get("manager") != manager and "f:versions" in record.get("fieldsV1", {}).get("f:spec", ())
        for record in live["metadata"].get("managedFields", ())
    )
    if not shared or not any(READY_COLUMN in each.get(COLUMNS, ()) for each in live["spec"]["versions"]):
        return crd
    versions = [
        each
        if any(column["name"] == "Ready" for column in each[COLUMNS])
        else {**each, COLUMNS: [READY_COLUMN, *each[COLUMNS]]}
        for each in crd["spec"]["versions"]
    ]
    return {**crd, "spec": {**crd["spec"], "versions": versions}}


async def _write(client: Client, crd: Object, live: Object | None) -> None:
    # The resourceVersion makes the write fail if another operator has changed the CRD since we read it.
    version = live["metadata"]["resourceVersion"] if live else ONLY_IF_ABSENT
    metadata = {**crd["metadata"], "resourceVersion": version}
    if live and live["spec"].get("conversion", {}).get("webhook"):
        # An apply would leave the fields of the old webhook that other managers wrote.
        spec = {"conversion": {"strategy": "None", "webhook": None}, **crd["spec"]}
        await client.patch(CRD, metadata["name"], {"metadata": metadata, "spec": spec})
    else:
        spec = {
            key: without_nulls(value) if key == "conversion" else value for key, value in crd["spec"].items()
        }
        await client.apply({**crd, "metadata": metadata, "spec": spec})


def _marks(crd: Object) -> dict[str, str]:
    return {key: crd["metadata"]["annotations"][key] for key in (REVISION, DIGEST)}


async def _await_discovery(client: Client, spec: Object) -> None:
    """Waits briefly for the new kind to be served, only to keep the watch from logging a warning."""
    for _ in range(100):
        try:
            for version in spec["versions"]:
                await rest_of(client).discover(f"{spec['group']}/{version['name']}/{spec['names']['kind']}")
        except UnknownKindError:
            await asyncio.sleep(0.05)
        else:
            return


def _objection(live: Object, ours: Object) -> str:
    written = live["metadata"].get("annotations", {}).get(REVISION, "1")
    theirs, mine = int(written) if written.isdecimal() else 1, int(_marks(ours)[REVISION])
    if theirs > mine:
        return f"it has revision {theirs}, and this operator has {mine}."
    if theirs == mine and (loss := next(_version_losses(live, ours), None)):
        return (
            f"it may be newer, since this operator's would {loss}. "
            f"If that is meant, set revision={mine + 1} on the class."
        )
    names = {version["name"] for version in ours["spec"]["versions"]}
    if stranded := sorted(set(live.get("status", {}).get("storedVersions") or ()) - names):
        return (
            f"objects may still be stored as {stranded[0]}, which this operator does not have. "
            "First run a release that has both versions, without --namespace, until it has migrated them."
        )
    return ""


def _version_losses(live: Object, ours: Object) -> Iterator[str]:
    versions = {version["name"]: version for version in ours["spec"]["versions"]}
    for old in live["spec"]["versions"]:
        if (new := versions.get(old["name"])) is None:
            yield f"drop version {old['name']}"
            continue
        for name in old.get("subresources", {}):
            if name not in new["subresources"]:
                yield f"drop /{name}"
        for part in ("spec", "status"):
            before, after = (
                v["schema"]["openAPIV3Schema"].get("properties", {}).get(part, {}) for v in (old, new)
            )
            yield from _losses(before, after, part)
    if maturity(storage_version(ours)) < maturity(storage_version(live)):
        yield f"store {storage_version(ours)} in place of {storage_version(live)}"


def _losses(old: Object, new: Object, path: str) -> Iterator[str]:
    """What `old` stores or accepts and `new` does not."""
    if old and (old.get("type") != new.get("type") or (old.get(FREE_FORM) and not new.get(FREE_FORM))):
        yield f"change the type of {path}"
    for name, field in old.get("properties", {}).items():
        if name in new.get("properties", {}):
            yield from _losses(field, new["properties"][name], f"{path}.{name}")
        else:
            yield f"drop {path}.{name}"
    for inner in ("items", "additionalProperties"):
        if isinstance(old.get(inner), dict):
            yield from _losses(old[inner], new.get(inner, {}), f"{path}[*]")
    yield from (
        f"require {path}.{name}" for name in new.get("required", []) if name not in old.get("required", [])
    )
    if "enum" in new and ("enum" not in old or any(value not in new["enum"] for value in old["enum"])):
        yield f"allow fewer values for {path}"
    for bound in BOUNDS:
        tighter = max if bound.startswith("min") else min
        if bound in new and (bound not in old or tighter(old[bound], new[bound]) != old[bound]):
            yield f"tighten the {bound} of {path}"
