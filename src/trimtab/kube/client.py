"""The verbs of the Kubernetes API, for any kind that discovery knows."""

import builtins
import copy
import difflib
import os
import re
import socket
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

import aiohttp
import msgspec

from trimtab.errors import UserError
from trimtab.kube.errors import Access, ApiError, UnknownKindError
from trimtab.kube.kinds import Endpoint, api_path, split_kind
from trimtab.kube.kubeconfig import find_connection
from trimtab.kube.objects import Object, clipped, kind_of, timestamp
from trimtab.kube.transport import JSON_PATCH, NETWORK_ERRORS, TIMEOUT, Transport, streaming

PAGE_SIZE = 500  # As kubectl.
_METHODS = {"create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}
_NOT_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Client:
    """An asynchronous client. Objects are dicts, and kinds are written `apps/v1/Deployment`.

    A call on one object uses the kubeconfig's namespace unless given another; `list` covers them all.
    """

    def __init__(
        self,
        kubeconfig: str | os.PathLike[str] | None = None,
        *,
        context: str | None = None,
        field_manager: str = "trimtab",
    ) -> None:
        connection = find_connection(kubeconfig, context)
        self.namespace = connection.namespace
        self._field_manager = field_manager
        self._transport = Transport(connection)
        self._endpoints: dict[str, Endpoint] = {}
        self._guard: Callable[[Access], None] | None = None
        self._on_forbidden: Callable[[Access], None] | None = None
        self._on_answer: Callable[[str, Object], None] | None = None  # Given the kind and the answer.

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    async def get(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        """The object, or None if there is none."""
        try:
            return await self._call("get", kind, namespace, name)
        except ApiError as error:
            if error.code == 404 and not isinstance(error, UnknownKindError):
                return None
            raise

    async def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Object]:
        found: builtins.list[Object] = []
        async with aclosing(self._pages(kind, namespace, labels, fields)) as pages:
            async for first, items, _ in pages:
                if first:
                    found.clear()
                found += items
        return found

    async def create(self, obj: Object, *, dry_run: bool = False) -> Object:
        query = _writing(self._field_manager, dry_run)
        return await self._call(
            "create", kind_of(obj), obj.get("metadata", {}).get("namespace"), None, query, obj
        )

    async def apply(self, obj: Object, *, field_manager: str | None = None, dry_run: bool = False) -> Object:
        """Server-side apply, taking the given fields from any other manager."""
        metadata = obj["metadata"]
        query = {**_writing(field_manager or self._field_manager, dry_run), "force": "true"}
        return await self._call(
            "patch",
            kind_of(obj),
            metadata.get("namespace"),
            metadata["name"],
            query,
            _as_yaml(obj),
            content_type="application/apply-patch+yaml",
        )

    async def patch(
        self,
        kind: str,
        name: str,
        patch: Object | builtins.list[Object],
        namespace: str | None = None,
        *,
        subresource: str = "",
        dry_run: bool = False,
    ) -> Object:
        """A dict is a JSON merge patch, and a list is a JSON Patch."""
        return await self._call(
            "patch",
            kind,
            namespace,
            name,
            _writing(self._field_manager, dry_run),
            patch,
            subresource=subresource,
            content_type="application/merge-patch+json" if isinstance(patch, dict) else JSON_PATCH,
        )

    async def delete(
        self,
        kind: str,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
        dry_run: bool = False,
    ) -> Object | None:
        """Deletes it and its dependents. Returns it if it lingers, as with finalizers, or else None."""
        # Without a policy, deleting a Job would orphan its pods.
        options: Object = {"propagationPolicy": "Background", "dryRun": ["All"] if dry_run else []}
        if uid:
            options["preconditions"] = {"uid": uid}
        try:
            answer = await self._call("delete", kind, namespace, name, None, options)
        except ApiError as error:
            if error.code == 404 and not isinstance(error, UnknownKindError):
                return None
            raise
        return answer if "deletionTimestamp" in answer.get("metadata", {}) else None

    async def logs(
        self, pod: str, namespace: str | None = None, *, container: str = "", follow: bool = False
    ) -> AsyncGenerator[str]:
        """A container's log, a line at a time."""
        query = {"container": container, "follow": str(follow).lower()}
        timeout = streaming(None if follow else TIMEOUT.total)
        response = await self._send(
            "get", "v1/Pod", namespace, pod, query, subresource="log", timeout=timeout
        )
        async with aclosing(self._lines(response)) as batches:
            async for batch in batches:
                for line in batch:
                    yield line.decode(errors="replace")

    # What follows is shared with the rest of trimtab, and is no promise to its users.

    async def _record_event(self, obj: Object, reason: str, message: str, *, warning: bool = False) -> None:
        """Records an event that `kubectl describe` shows on the object."""
        metadata = obj["metadata"]
        regarding = {key: metadata[key] for key in ("name", "namespace", "uid") if key in metadata}
        prefix = re.sub("[^a-z0-9]", "", metadata["name"].lower())[:50] or "event"
        await self.create(
            {
                "apiVersion": "events.k8s.io/v1",
                "kind": "Event",
                "metadata": {"generateName": f"{prefix}-", "namespace": metadata.get("namespace", "default")},
                "regarding": {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **regarding},
                "eventTime": timestamp(datetime.now(UTC), micro=True),
                "type": "Warning" if warning else "Normal",
                "action": "Reconcile",
                "reason": clipped(reason, 128),
                "note": clipped(message, 1024),
                "reportingController": self._field_manager,
                "reportingInstance": clipped(socket.gethostname(), 128),
            }
        )

    def _guarded(self, guard: Callable[[Access], None]) -> Self:
        """The same connection, with a further check before each attempt at a request."""
        earlier = self._guard

        def both(access: Access) -> None:
            guard(access)
            if earlier:
                earlier(access)

        view = copy.copy(self)
        view._guard = both
        return view

    async def _create_strictly(self, obj: Object) -> Object:
        """Refuses an unknown field, as an apply does."""
        query = {"fieldManager": self._field_manager, "fieldValidation": "Strict"}
        return await self._call("create", kind_of(obj), obj["metadata"].get("namespace"), None, query, obj)

    async def _replace_status(self, obj: Object) -> Object:
        """It costs the server a quarter less than applying a status does."""
        namespace, name = obj["metadata"].get("namespace"), obj["metadata"]["name"]
        # Strict, or an out-of-date CRD would drop a field with no error.
        query = {"fieldManager": self._field_manager, "fieldValidation": "Strict"}
        return await self._call("update", kind_of(obj), namespace, name, query, obj, subresource="status")

    async def _discover(self, kind: str) -> Endpoint:
        group, version, bare = split_kind(kind)
        prefix = kind.removesuffix(bare)
        try:
            response = await self._transport.send("GET", api_path(group, version))
            resources = (await self._transport.read_object(response)).get("resources") or []
        except ApiError as error:
            if error.code != 404:
                raise
            resources = []
        names = {entry["name"] for entry in resources}
        served = {
            prefix + entry["kind"]: Endpoint(
                group, version, entry["name"], entry["namespaced"], f"{entry['name']}/status" in names
            )
            for entry in resources
            if "/" not in entry["name"]
        }
        self._endpoints.update(served)
        if kind not in served:
            close = difflib.get_close_matches(kind, served, n=1, cutoff=0.85)
            advice = f'Did you mean "{close[0]}"?' if close else "Is its CRD installed?"
            raise UnknownKindError(f'The cluster has no kind "{kind}". {advice}')
        return served[kind]

    async def _send(
        self,
        verb: str,
        kind: str,
        namespace: str | None,
        name: str | None,
        query: Mapping[str, str] | None = None,
        body: Any = None,
        *,
        subresource: str = "",
        content_type: str = "application/json",
        timeout: aiohttp.ClientTimeout = TIMEOUT,
    ) -> aiohttp.ClientResponse:
        if name == "":  # It would address the whole collection.
            raise UserError(f"Cannot {verb} a {kind} with an empty name.")
        endpoint = self._endpoints.get(kind) or await self._discover(kind)
        default = "" if verb in ("list", "watch") else self.namespace
        namespace = (namespace or default) if endpoint.namespaced else ""
        resource = f"{endpoint.plural}/{subresource}" if subresource else endpoint.plural
        access = Access(verb, endpoint.group, resource, namespace, name or "")
        try:
            return await self._transport.send(
                _METHODS.get(verb, "GET"),
                endpoint.path(namespace, name or "", subresource),
                query,
                None if body is None else msgspec.json.encode(body),
                content_type=content_type,
                timeout=timeout,
                before_attempt=self._guard and partial(self._guard, access),
            )
        except ApiError as error:
            if error.code == 403:
                # An apply that would create needs that verb too. Kubernetes 1.29 then gives no reason.
                if verb == "patch" and re.search(" cannot create resource | is forbidden: *$", str(error)):
                    access = access._replace(verb="create", name="")
                if self._on_forbidden:
                    self._on_forbidden(access)
                raise ApiError(403, error.reason, f"Cannot {access}: {error}") from None
            raise

    async def _call(
        self,
        verb: str,
        kind: str,
        namespace: str | None,
        name: str | None,
        query: Mapping[str, str] | None = None,
        body: Any = None,
        **options: Any,
    ) -> Object:
        response = await self._send(verb, kind, namespace, name, query, body, **options)
        answer = await self._transport.read_object(response)
        if self._on_answer:
            self._on_answer(kind, answer)
        return answer

    async def _pages(
        self, kind: str, namespace: str | None, labels: str, fields: str = ""
    ) -> AsyncGenerator[tuple[bool, builtins.list[Object], str]]:
        """Yields whether a page is the first, its items and the list's version. A list can start over."""
        api_version, _, bare = kind.rpartition("/")
        token = ""
        while True:
            query = {
                "limit": str(PAGE_SIZE),
                "labelSelector": labels,
                "fieldSelector": fields,
                "continue": token,
            }
            try:
                page = await self._call("list", kind, namespace, None, {k: v for k, v in query.items() if v})
            except ApiError as error:
                if error.code != 410 or not token:
                    raise
                token = ""  # The token that the refusal offers would skip what changed meanwhile.
                continue
            items = page.get("items") or []
            for item in items:  # The items of built-in kinds come without these.
                item["apiVersion"], item["kind"] = api_version, bare
            yield not token, items, page["metadata"].get("resourceVersion", "")
            if not (token := page["metadata"].get("continue")):
                return

    async def _lines(self, response: aiohttp.ClientResponse) -> AsyncGenerator[builtins.list[bytes]]:
        """Whole lines as they arrive. aiohttp's own reader refuses long ones, and events exceed 1 MiB."""
        unfinished: builtins.list[bytes] = []
        try:
            async for chunk in response.content.iter_any():
                *lines, rest = chunk.split(b"\n")
                if lines:
                    lines[0] = b"".join([*unfinished, lines[0]])
                    unfinished.clear()
                    yield lines
                if rest:
                    unfinished.append(rest)
            if unfinished:
                yield [b"".join(unfinished)]
        except NETWORK_ERRORS as error:
            raise self._transport.unreachable(error) from None
        finally:
            response.close()


def _as_yaml(obj: Object) -> msgspec.Raw:
    """The server reads an apply as YAML, which refuses some characters and takes others for line breaks."""
    body = msgspec.json.encode(obj)
    if not body.isascii() or b"\x7f" in body:
        body = _NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", body.decode()).encode()
    return msgspec.Raw(body)


def _writing(field_manager: str, dry_run: bool) -> dict[str, str]:
    return {"fieldManager": field_manager, "dryRun": "All"} if dry_run else {"fieldManager": field_manager}
