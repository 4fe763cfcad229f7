"""A client for previews: it sends each write as a server dry run, and keeps the result in memory."""

import copy
import itertools
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from trimtab.errors import UserError
from trimtab.kube.client import ToolkitClient, rest_of
from trimtab.kube.errors import Access, ApiError, UnknownKindError
from trimtab.kube.kinds import unversioned
from trimtab.kube.objects import ONLY_IF_ABSENT, Object, kind_of, timestamp, without_nulls
from trimtab.kube.transport import MERGE_PATCH
from trimtab.operator.api.declaration import Declaration
from trimtab.operator.api.spelling import misspelling
from trimtab.operator.logs import formatting
from trimtab.operator.logs.redaction import notice
from trimtab.operator.objects.ownership import parent_of
from trimtab.operator.patches.merging import merge, merge_patched
from trimtab.operator.preview.applying import applied_by, last_applied, three_way
from trimtab.operator.preview.reading import ConvertingReader
from trimtab.operator.reconcile.adopter import dry_run_takeover
from trimtab.operator.reconcile.children.adoption import release_patch
from trimtab.operator.reconcile.context import NO_CLUSTER

_FIRST_VERSION = 10**19  # Newer than any that a server gives.
_GUARDS = ("uid", "resourceVersion")

Admit = Callable[[Object | None, Object], Awaitable[Object]]


class ObjectRef(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Object) -> "ObjectRef":
        return cls(kind_of(obj), obj["metadata"].get("namespace", ""), obj["metadata"]["name"])

    def __str__(self) -> str:
        return f"{self.kind.rpartition('/')[2]}/{self.name}"


@dataclass
class DryRunObject:
    """One object as it is stored, and as it would be. None is no object."""

    stored: Object | None
    latest: Object | None
    parent: ObjectRef | None = None  # Whose reconcile first wrote it. None for CRDs and the user's objects.
    sent: Object | None = None  # The last manifest that the operator applied.
    given: tuple[Object | None, Object] | None = None  # Before and after the user's apply.
    unchecked: str = ""  # Why the server could not check it.
    waiting: str = ""
    collected: bool = False

    @property
    def on_server(self) -> bool:
        return bool(self.stored and self.latest and _uid(self.stored) == _uid(self.latest))

    def is_adopted(self, operator: str) -> bool:
        before = self.given[1] if self.given else self.stored
        return bool(
            before and self.latest and parent_of(self.latest, operator) and not parent_of(before, operator)
        )


class DryRun:
    def __init__(self, client: ToolkitClient | None, operator: Declaration) -> None:
        self.drafts: dict[ObjectRef, DryRunObject] = {}
        self.events: dict[ObjectRef, list[Object]] = {}
        self.uncheckable: dict[str, str] = {}  # Kinds whose schema the server does not have yet, and why.
        self._client = client
        self._reader = client and ConvertingReader(operator, client)
        self._declaration = operator
        self._operator = operator.name
        self._versions = itertools.count(_FIRST_VERSION)

    async def apply_as_user(self, manifest: Object, admit: Admit) -> Object:
        """Like a strict `kubectl apply`. `admit` runs the webhooks if the server cannot check the object."""
        place = ObjectRef.of(manifest)
        draft = await self._draft(place)
        before = draft.latest
        query = {"fieldManager": "kubectl", "fieldValidation": "Strict", "dryRun": "All"}
        patch = three_way(last_applied(before, self._operator), manifest) if before else manifest
        manifest = without_nulls(manifest)

        def ask(client: ToolkitClient) -> Awaitable[Object]:
            if not draft.on_server:
                return rest_of(client).call("create", place.kind, place.namespace, None, query, manifest)
            return rest_of(client).call("patch", *place, query, patch, content_type=MERGE_PATCH)

        checked = await self._checked(place, ask)
        checked = checked or await admit(before, without_nulls(merge_patched(before, patch)))
        answer = self._keep(draft, checked)
        draft.given = (draft.stored, copy.deepcopy(answer))
        return answer

    async def add_version(self, obj: Object) -> Object:
        """Records another version of an object that the user applies. It is not reported as a change."""
        draft = await self._draft(ObjectRef.of(obj))
        answer = self._keep(draft, obj)
        draft.given = (draft.latest, copy.deepcopy(answer))
        return answer

    # What follows is the ClientProtocol.

    async def get(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        if draft := self.drafts.get(ObjectRef(kind, namespace or "", name)):
            return copy.deepcopy(draft.latest)
        try:
            return await self._reader.get(kind, name, namespace) if self._reader else None
        except UnknownKindError:
            return None

    async def create(self, obj: Object, *, dry_run: bool = False) -> Object:
        return await self._checked(ObjectRef.of(obj), lambda client: client.create(obj, dry_run=True)) or obj

    async def create_strictly(self, obj: Object) -> Object:
        return await self.apply({**obj, "metadata": {**obj["metadata"], "resourceVersion": ONLY_IF_ABSENT}})

    async def apply(self, obj: Object, *, field_manager: str | None = None, dry_run: bool = False) -> Object:
        place, manager = ObjectRef.of(obj), field_manager or self._operator
        draft = await self._draft(place)
        if dry_run:
            return await self._checked(place, lambda client: client.apply(obj, dry_run=True)) or obj
        before, metadata = draft.latest, obj["metadata"]
        if metadata.get("resourceVersion") == ONLY_IF_ABSENT if before else "uid" in metadata:
            raise ApiError(409, "Conflict", "it has changed since it was read")
        manifest = {**obj, "metadata": {k: v for k, v in metadata.items() if k not in _GUARDS}}
        answer = None
        try:
            if draft.on_server and draft.is_adopted(self._operator) and not field_manager:
                answer = await self._checked(place, lambda client: _as_adopted(client, draft, manifest))
            elif draft.on_server or not draft.stored:  # A replacement was checked before the old one went.
                answer = await self._checked(
                    place, lambda client: client.apply(manifest, field_manager=manager, dry_run=True)
                )
        except ApiError as error:
            # The server has the last word on fields, but our message suggests the right one.
            if "field not declared" in str(error) and (problem := misspelling(self._declaration, manifest)):
                raise ApiError(400, "Invalid", problem) from None
            raise
        if answer is None and (problem := misspelling(self._declaration, manifest)):
            raise ApiError(400, "Invalid", problem)
        # The server has not seen what the user, or another parent's edit, would have changed by now.
        if before and (answer is None or draft.given or (field_manager and before is not draft.stored)):
            patch = three_way(applied_by(before, manager), manifest)
            answer = merge(before, patch) if field_manager else merge_patched(before, patch)
        if field_manager is None:
            draft.sent = manifest
        return self._keep(draft, answer or without_nulls(manifest))

    async def patch(
        self, kind: str, name: str, patch: Object, namespace: str | None = None, *, dry_run: bool = False
    ) -> Object:
        """Except in a dry run of its own, the toolkit patches only metadata, which no server refuses."""
        draft = await self._existing(ObjectRef(kind, namespace or "", name))
        if dry_run and self._client and draft.on_server:
            return await self._client.patch(kind, name, patch, namespace, dry_run=True)
        if dry_run:
            return dict(merge_patched(draft.latest, patch))
        answer = self._keep(draft, merge_patched(draft.latest, patch))
        if "deletionTimestamp" in answer["metadata"] and not answer["metadata"].get("finalizers"):
            draft.latest = None
        return answer

    async def delete(
        self, kind: str, name: str, namespace: str | None = None, *, uid: str | None = None
    ) -> Object | None:
        """Only this operator's finalizer delays the deletion. Others are assumed to be removed."""
        draft = await self._draft(ObjectRef(kind, namespace or "", name))
        if self._client and draft.on_server and not draft.collected and kind not in self.uncheckable:
            await self._client.delete(kind, name, namespace, uid=uid, dry_run=True)
        ours = f"trimtab.dev/{self._operator}"
        if draft.latest and ours in draft.latest["metadata"].get("finalizers", ()):
            marks = {"deletionTimestamp": timestamp(datetime.now(UTC)), "finalizers": [ours]}
            return self._keep(draft, merge_patched(draft.latest, {"metadata": marks}))
        draft.latest = None
        return None

    async def collect(self, place: ObjectRef) -> Object | None:
        """Deletes it as the garbage collector would."""
        (await self._draft(place)).collected = True
        return await self.delete(place.kind, place.name, place.namespace)

    async def record_event(self, about: Object, reason: str, message: str, *, warning: bool = False) -> None:
        event = {"reason": reason, "message": message, "warning": warning}
        self.events.setdefault(ObjectRef.of(about), []).append(event)

    async def replace_status(self, obj: Object) -> Object:
        draft = await self._existing(place := ObjectRef.of(obj))
        assert draft.latest
        if self._client and draft.stored and draft.on_server and place.kind not in self.uncheckable:
            await _check_status(self._client, {**draft.stored, "status": obj["status"]})
        answer = {**copy.deepcopy(draft.latest), "status": obj["status"]}
        _claim_status(answer, draft.latest.get("status", {}), self._operator)
        return self._keep(draft, answer)

    def guarded(self, guard: Callable[[Access], None]) -> ToolkitClient:
        """The real client is safe here: only effects may write with it, and a preview runs none."""
        if self._client is None:
            raise UserError(NO_CLUSTER)
        return self._client.guarded(guard)

    async def _draft(self, place: ObjectRef) -> DryRunObject:
        if place not in self.drafts:
            stored = await self.get(place.kind, place.name, place.namespace)
            self.drafts[place] = DryRunObject(stored and notice(stored), stored)
        draft, subject = self.drafts[place], formatting.subject.get()
        draft.parent = draft.parent or (ObjectRef(*subject) if subject else None)
        return draft

    async def _existing(self, place: ObjectRef) -> DryRunObject:
        if (draft := await self._draft(place)).latest is None:
            raise ApiError(404, "NotFound", f"{place} does not exist")
        return draft

    async def _checked(
        self, place: ObjectRef, ask: Callable[[ToolkitClient], Awaitable[Object]]
    ) -> Object | None:
        """The server's answer, or None if the write needs an object that exists only in this preview."""
        reason = self.uncheckable.get(place.kind, "") if self._client else "there is no cluster"
        if self._client and not reason:
            try:
                return await ask(self._client)
            except ApiError as error:
                coming = (p for p, draft in self.drafts.items() if draft.latest and not draft.stored)
                needed = next((p for p in coming if _is_lacking(p, self.drafts[p], place, error)), None)
                if needed is None:
                    raise
                reason = f"it needs {needed}, which is new"
        self.drafts[place].unchecked = reason
        return None

    def _keep(self, draft: DryRunObject, answer: Object) -> Object:
        """Stores the answer, but keeps the object's uid and creation time: a dry run invents new ones."""
        answer, before = copy.deepcopy(notice(answer)), draft.latest
        metadata = answer["metadata"]
        if before:
            metadata.update({key: before["metadata"][key] for key in ("uid", "creationTimestamp")})
            if "generation" in before["metadata"]:
                changed = answer.get("spec") != before.get("spec")
                metadata["generation"] = before["metadata"]["generation"] + changed
        else:
            metadata.setdefault("uid", str(uuid.uuid4()))
            metadata["creationTimestamp"] = timestamp(datetime.now(UTC))
            if draft.unchecked and "spec" in answer:
                metadata["generation"] = 1
        metadata["resourceVersion"] = str(next(self._versions))
        draft.latest = answer
        return copy.deepcopy(answer)


async def _as_adopted(client: ToolkitClient, draft: DryRunObject, manifest: Object) -> Object:
    """On the server, the object still has its old managers and their marks."""
    assert draft.stored
    answer = await dry_run_takeover(client, draft.stored, manifest)
    return dict(merge_patched(answer, release_patch(draft.stored)))


def _uid(obj: Object) -> str:
    return str(obj["metadata"]["uid"])


def _is_lacking(new: ObjectRef, draft: DryRunObject, asked: ObjectRef, error: ApiError) -> bool:
    """Whether the server refused because `new`, such as a namespace or a role, does not exist yet."""
    if isinstance(error, UnknownKindError):
        spec = (draft.latest or {}).get("spec", {}) if new.kind.endswith("/CustomResourceDefinition") else {}
        return bool(spec) and unversioned(asked.kind) == (spec["group"], spec["names"]["kind"])
    return new != asked and new.namespace in ("", asked.namespace) and f'"{new.name}" not found' in str(error)


async def _check_status(client: ToolkitClient, obj: Object) -> None:
    query = {"fieldValidation": "Strict", "dryRun": "All"}
    try:
        await rest_of(client).call("update", *ObjectRef.of(obj), query, obj, subresource="status")
    except ApiError as error:
        # Few people may write a status, and a running operator may have just done so.
        if error.code not in (403, 409):
            raise


def _claim_status(obj: Object, earlier: Object, operator: str) -> None:
    """Updates managedFields as the server would, since a later reconcile drops only fields that it owns."""
    records = obj["metadata"].setdefault("managedFields", [])
    ours: Object = next(
        (r for r in records if (r.get("manager"), r.get("subresource")) == (operator, "status")), {}
    )
    if not ours:
        ours.update(manager=operator, operation="Update", subresource="status")
        records.append(ours)
    held = ours.setdefault("fieldsV1", {}).setdefault("f:status", {})
    for key, value in obj["status"].items():
        if value != earlier.get(key):
            held.setdefault(f"f:{key}", {})
    for condition in obj["status"].get("conditions", ()):
        if condition not in earlier.get("conditions", ()):
            held["f:conditions"][f"k:{msgspec.json.encode({'type': condition['type']}).decode()}"] = {}
