"""Carries out a plan. Every write that the toolkit makes for a parent is made here."""

import logging
from collections.abc import Awaitable, Sequence
from typing import TypeVar

from trimtab.errors import UserError
from trimtab.kube.errors import ApiError
from trimtab.kube.objects import ONLY_IF_ABSENT, Object
from trimtab.operator.api.desired import Child, Event
from trimtab.operator.api.failures import NOT_OURS, Failure, title
from trimtab.operator.cache.parent_view import ParentView
from trimtab.operator.cache.store import CachedObject, Key
from trimtab.operator.logs.redaction import redact
from trimtab.operator.objects import ownership
from trimtab.operator.objects.shards import shard_of
from trimtab.operator.reconcile.children import scaling
from trimtab.operator.reconcile.children.stateful import holds_data
from trimtab.operator.reconcile.children.target import ChildTarget, failure_of
from trimtab.operator.reconcile.client_protocol import ClientProtocol

T = TypeVar("T")

log = logging.getLogger("trimtab")


class StaleError(Exception):
    """The cache was behind the cluster and has caught up. Decide again."""


class Commit:
    def __init__(self, view: ParentView, client: ClientProtocol) -> None:
        self.written: set[tuple[str, str]] = set()  # Each uid and its new version, or "" if it is gone.
        self.refused_patched = ""  # The first patched child that the server would not take, and why.
        self.failures: list[Failure] = []  # Of deletions and class changes. Writes fail in their target.
        self.deleted: list[CachedObject] = []
        self.created = False
        self.updated: list[str] = []
        self._view = view
        self._client = client
        self._stores = view.cache.stores
        self._parent_version = self._checked_version = view.entry.version

    def check_ours(self) -> None:
        """Raises StaleError if the cache shows that the parent was paused or changed class meanwhile."""
        entry = self._view.entry
        latest = self._stores[entry.kind].get(entry.key)
        if latest and latest.version != self._checked_version:
            self._check(latest.read())
            self._checked_version = latest.version

    async def confirm_ours(self) -> None:
        """The same check against the server, since with a stale cache two copies could undo each other."""
        entry = self._view.entry
        if live := await self._fetch(entry.kind, entry.key):
            try:
                self._check(live)
            except StaleError:
                self._stores[entry.kind].record_write(live)
                raise

    def _check(self, parent: Object) -> None:
        mine = ownership.class_of(parent) == self._view.cache.operator_class
        if not mine or ownership.pause_of(parent) is not None:
            raise StaleError

    async def hand_over(self, child: CachedObject) -> None:
        """Gives a child this copy's class. It patches, since a `once` or waiting child is not applied."""
        label = {ownership.CLASS: self._view.cache.operator_class or None}
        try:
            await self._patch_metadata(child, {"labels": label})
        except ApiError as error:
            self.failures.append(failure_of(child.kind, child.key, error.reason, str(error)))

    async def set_finalizer(self, present: bool) -> None:
        view = self._view
        held, wanted = view.our_finalizers, [view.reconciler.finalizer] if present else []
        if held == wanted:
            return
        namespace, name = view.entry.key
        finalizers = [*(each for each in view.finalizers if each not in held), *wanted]
        # The whole list is replaced, so the version guards the finalizers of others.
        patch = {"metadata": {"finalizers": finalizers, "resourceVersion": self._parent_version}}
        answer = await self._request(view.entry, self._client.patch(view.entry.kind, name, patch, namespace))
        view.parent["metadata"]["finalizers"] = finalizers
        if view.entry.deleting and not finalizers:
            self._record_gone(view.entry)
        else:
            self._parent_version = self._record(view.entry.kind, answer)

    async def set_shard_label(self) -> None:
        """The other replicas' watches then leave the parent out."""
        view, metadata = self._view, self._view.parent["metadata"]
        label, (namespace, name) = {view.cache.shard_label: str(shard_of(view.reference))}, view.entry.key
        if label.items() <= metadata.get("labels", {}).items():
            return
        patch = {"metadata": {"labels": label, "resourceVersion": self._parent_version}}
        try:
            answer = await self._request(
                view.entry, self._client.patch(view.entry.kind, name, patch, namespace)
            )
        except ApiError as error:  # A webhook may refuse it. The parent is served all the same.
            log.debug("Cannot label it with its shard: %s", error)
            return
        changed = answer["metadata"].get("generation") != metadata.get("generation")
        self._parent_version = self._checked_version = self._record(view.entry.kind, answer)
        if changed:  # By a webhook.
            raise StaleError

    async def adopt(self, target: ChildTarget, patch: Object) -> None:
        self.check_ours()
        try:
            answer = await self._client.patch(target.kind, target.key[1], patch, target.key[0])
        except ApiError as error:
            raise StaleError if error.code in (404, 409) else error from None
        log.info("Adopted %s", title(target.kind, target.key, self._view.entry.key[0]))
        self._record(target.kind, answer)

    async def write(self, target: ChildTarget) -> None:
        """Records an API error in the target, so that the other children are still written."""
        self.check_ours()
        try:
            if target.protect and target.live:
                await self._protect(target, target.live)
            if target.action == "create":
                await self._create(target)
            elif target.action and target.live:
                await self._update(target, target.live)
        except ApiError as error:
            if target.patched and _blames_manifest(error):
                self.refused_patched = self.refused_patched or f"{target}: {error}"
            target.fail(error.reason, error)

    async def prune(self, entries: Sequence[CachedObject], why: str) -> None:
        for entry in entries:
            try:
                if not entry.deleting:
                    await self._delete(entry, why)
            except ApiError as error:
                message = f"could not be deleted: {error}"
                self.failures.append(failure_of(entry.kind, entry.key, error.reason, message))

    async def _delete(self, entry: CachedObject, why: str) -> None:
        self.check_ours()
        namespace, name = entry.key
        lingering = await self._request(
            entry, self._client.delete(entry.kind, name, namespace, uid=entry.uid)
        )
        log.info("Deleted %s, %s", title(entry.kind, entry.key, self._view.entry.key[0]), why)
        self.deleted.append(entry)
        if lingering:
            self._record(entry.kind, lingering)
        else:
            self._record_gone(entry)

    async def set_status(self, status: Object) -> None:
        parent, entry = self._view.parent, self._view.entry
        # With the version, a status worked out from an old one can never replace a newer.
        metadata = {**parent["metadata"], "resourceVersion": self._parent_version}
        obj = {**parent, "metadata": metadata, "status": status}
        try:
            answer = await self._request(entry, self._client.replace_status(obj))
        except ApiError as error:
            if error.code != 404:
                raise
            # The object exists, or that would have been a StaleError.
            raise UserError(
                "Its CRD in the cluster has no status subresource. Install this operator's CRD. "
                "If the log says that the CRD was left as it is, give the class a higher `revision`."
            ) from None
        self._parent_version = self._record(entry.kind, answer)

    async def record_events(self, events: Sequence[Event]) -> None:
        for event in events:
            parent, message = self._view.parent, redact(event.message)
            try:
                await self._client.record_event(parent, event.reason, message, warning=event.warning)
            except UserError as error:  # A lost event is no reason to reconcile again.
                log.warning("Could not record the event %s: %s", event.reason, error)

    async def _protect(self, target: ChildTarget, live: CachedObject) -> None:
        owners = self._view.owners_for(target.key, live.read()["metadata"], keep=target.keep)
        marks = {ownership.KEEP: target.keep, ownership.PRUNABLE: target.prunable}
        metadata = {
            "resourceVersion": live.version,  # The whole list is replaced, and may hold other owners.
            "ownerReferences": owners or None,
            "annotations": {name: "true" if value else None for name, value in marks.items()},
        }
        await self._patch_metadata(live, metadata)
        target.live = self._stores[target.kind].get(target.key) or live

    async def _patch_metadata(self, child: CachedObject, metadata: Object) -> None:
        self.check_ours()
        patch = {"metadata": {"uid": child.uid, **metadata}}
        answer = await self._request(child, self._client.patch(child.kind, child.key[1], patch, child.key[0]))
        self._record(child.kind, answer)

    async def _create(self, target: ChildTarget) -> None:
        try:
            if _never_changes(target):
                answer = await self._client.create_strictly(target.manifest)
            else:
                only_new = _with(target.manifest, resourceVersion=ONLY_IF_ABSENT)
                answer = await self._client.apply(only_new)
        except ApiError as error:
            # An object in the way can fail validation, on an immutable field, before it conflicts.
            if error.code in (409, 422) and (live := await self._fetch(target.kind, target.key)):
                raise await self.explain_existing(target, live) from None
            if error.code == 409:
                raise StaleError from None
            raise
        log.debug("Created %s", target)
        self.created = True
        self._record(target.kind, answer)

    async def explain_existing(self, target: ChildTarget, live: Object) -> Exception:
        operator = self._view.reconciler.operator
        if ownership.parent_of(live, operator) != self._view.reference:
            return ApiError(409, "AlreadyExists", NOT_OURS)
        if live["metadata"].get("labels", {}).get(ownership.OPERATOR) != operator:  # Somebody took it off.
            patch = {"metadata": {"uid": live["metadata"]["uid"], "labels": {ownership.OPERATOR: operator}}}
            live = await self._client.patch(target.kind, target.key[1], patch, target.key[0])
        self._stores[target.kind].record_write(live)
        return StaleError()

    async def _update(self, target: ChildTarget, live: CachedObject) -> None:
        view = self._view
        editing = target.action == "edit"
        manager = ownership.edit_manager(view.reconciler.operator, view.reference) if editing else None
        # With the uid, the apply cannot recreate a deleted object, or change a new one of the same name.
        guards = {"uid": live.uid}
        if not editing and target.kind in ("v1/ConfigMap", "v1/Secret"):
            # These may hold state, which a stale write must not roll back. They have no status to cause
            # conflicts.
            guards["resourceVersion"] = live.version
        elif not editing and scaling.sets_replicas(target.manifest):
            guards["resourceVersion"] = live.version  # An autoscaler may have taken them since we looked.
        try:
            answer = await self._client.apply(_with(target.manifest, **guards), field_manager=manager)
        except ApiError as error:
            problem = await self._explained(error, live)
            replaceable = isinstance(target.options, Child) and target.options.replace
            if problem is not error or error.code != 422 or not replaceable:
                raise problem from None
            if target.keep or holds_data(view, live):
                why = "is kept" if target.keep else "holds data"
                message = f"it {why}, so replace=True does not delete it. The server said: {error}"
                raise ApiError(error.code, error.reason, message) from None
            await self._replace(target, live)
        else:
            log.debug("Updated %s", target)
            self.updated.append(str(target))
            self._record(target.kind, answer)

    async def _replace(self, target: ChildTarget, live: CachedObject) -> None:
        scaling.inherit(target.manifest, live)
        # Delete the old object only if the new one is valid. The server validates before it checks the name.
        try:
            await self._client.create(target.manifest, dry_run=True)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
        await self._delete(live, "to replace it")
        if self._stores[target.kind].get(target.key) is None:  # Otherwise its deletion wakes the parent.
            await self._create(target)

    async def _request(self, entry: CachedObject, request: Awaitable[T]) -> T:
        try:
            return await request
        except ApiError as error:
            raise await self._explained(error, entry) from None

    async def _explained(self, error: ApiError, entry: CachedObject) -> Exception:
        """Returns a StaleError, and updates the cache, if a stale cache caused the error. Else the error."""
        if error.code not in (404, 409, 422):
            return error
        live = await self._fetch(entry.kind, entry.key)
        same = live is not None and live["metadata"]["uid"] == entry.uid
        if same and error.code != 409:
            return error
        if not same:
            self._stores[entry.kind].record_deletion(entry)
        if live:
            self._stores[entry.kind].record_write(live)
        return StaleError()

    async def _fetch(self, kind: str, key: Key) -> Object | None:
        return await self._client.get(kind, key[1], key[0])

    def _record(self, kind: str, answer: Object) -> str:
        version: str = answer["metadata"]["resourceVersion"]
        self.written.add((answer["metadata"]["uid"], version))
        self._stores[kind].record_write(answer)
        return version

    def _record_gone(self, entry: CachedObject) -> None:
        self.written.add((entry.uid, ""))
        self._stores[entry.kind].record_deletion(entry)


def _never_changes(target: ChildTarget) -> bool:
    """Whether the child never changes. A plain create then does, and costs the server far less."""
    immutable = target.kind == "batch/v1/Job" or target.manifest.get("immutable") is True
    return immutable and isinstance(target.options, Child) and target.options.once


def _blames_manifest(error: ApiError) -> bool:
    """A field of the wrong name or type, or a bad quantity, comes back from an apply as a 500."""
    return error.code in (400, 422) or "typed patch" in str(error) or "convert new object" in str(error)


def _with(manifest: Object, **metadata: str) -> Object:
    return {**manifest, "metadata": {**manifest["metadata"], **metadata}}
