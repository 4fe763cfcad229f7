"""Serves the Kubernetes REST API for the kinds that an operator implements with functions."""

import asyncio
import re
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from aiohttp import web

from trimtab.errors import UserError
from trimtab.kube.client import ToolkitClient
from trimtab.kube.errors import Access, ApiError
from trimtab.kube.objects import Object
from trimtab.kube.selectors import Selector
from trimtab.kube.transport import JSON_PATCH, MERGE_PATCH
from trimtab.operator.api.declaration import Api, Declaration
from trimtab.operator.api.resource import schema_of
from trimtab.operator.crd.schema import RULES
from trimtab.operator.patches.merging import merge_patched
from trimtab.operator.patches.operations import PatchBudget, PatchError, json_patched
from trimtab.operator.serving.collection import Collection, as_served
from trimtab.operator.serving.discovery import documents, table, verbs_of
from trimtab.operator.serving.front_proxy import FrontProxy

_PATH = re.compile(
    "/apis/(?P<group>[^/]+)/(?P<version>[^/]+)(?:/namespaces/(?P<namespace>[^/]+))?"
    "/(?P<plural>[^/]+)(?:/(?P<name>[^/]+))?"
)
# By method, and whether the path has a name.
_VERBS = {
    ("GET", False): "list",
    ("GET", True): "get",
    ("POST", False): "create",
    ("PUT", True): "update",
    ("PATCH", True): "patch",
    ("DELETE", True): "delete",
}


class Aggregated:
    def __init__(self, operator: Declaration, client: ToolkitClient) -> None:
        self.front_proxy: FrontProxy | None = None
        self._client = client
        self._documents = documents(operator.apis)
        self._apis: dict[tuple[str, ...], Api] = {}
        for api in operator.apis.values():
            definition = api.resource.__definition__
            self._apis[definition.group, definition.version, definition.plural] = api
        self._locks: WeakValueDictionary[Access, asyncio.Lock] = WeakValueDictionary()

    async def handle(self, request: web.Request) -> web.Response:
        warnings: list[str] = []
        try:
            body = await self._answer(request, warnings)
            code = 201 if request.method == "POST" else 200
        except UserError as error:
            code, reason = (error.code, error.reason) if isinstance(error, ApiError) else (503, "")
            body = _status("Failure", code=code, reason=reason, message=str(error))
        response = web.Response(status=code, body=msgspec.json.encode(body), content_type="application/json")
        for warning in warnings:
            quoted = msgspec.json.encode(" ".join(warning.split())).decode()
            response.headers.add("Warning", f"299 - {quoted}")
        return response

    async def _answer(self, request: web.Request, warnings: list[str]) -> Object:
        if self.front_proxy is None:
            raise ApiError(503, "ServiceUnavailable", "The operator is starting.")
        caller = self.front_proxy.identify(request)
        if request.method == "GET" and request.path in self._documents:
            return self._documents[request.path]
        parts = _PATH.fullmatch(request.path)
        if not parts or not (api := self._apis.get(parts.group("group", "version", "plural"))):
            raise ApiError(404, "NotFound", "the server could not find the requested resource")
        namespace, name = parts["namespace"] or "", parts["name"] or ""
        verb = _VERBS.get((request.method, bool(name)), request.method.lower() + " a collection of")
        if request.query.get("watch", "false").lower() not in ("false", "0"):
            verb = "watch"
        if verb not in verbs_of(api):
            raise ApiError(405, "MethodNotAllowed", f"One cannot {verb} {parts['plural']}.")
        namespaced = api.resource.__definition__.scope == "Namespaced"
        if namespaced != bool(namespace) and (namespace or verb != "list"):
            raise ApiError(
                404, "NotFound", f"{parts['plural']} {'need a' if namespaced else 'have no'} namespace."
            )
        fields = _field_terms(request.query.get("fieldSelector", "")) if verb == "list" else []
        # RBAC counts a list that selects one name as being about that name.
        named = name or next((value for key, equal, value in fields if key == "name" and equal), "")
        access = Access(verb, parts["group"], parts["plural"], namespace, named)
        await caller.authorize(self._client, access, parts["version"])
        body = await _body(request) if verb not in ("get", "list") else {}
        dry_run = "dryRun" in request.query or (verb == "delete" and bool(_mapping(body).get("dryRun")))
        collection = Collection(api, self._client, caller, namespace, dry_run, warnings)
        if verb == "list":
            return _listing(api, request, fields, [as_served(each) for each in await collection.list()])
        if verb == "get":
            obj = as_served(await collection.get(name))
            return _as_table(api, request, [obj]) or obj
        # Lock the object, so that no other request to this replica writes between the read and the write.
        async with self._locks.setdefault(access._replace(verb=""), asyncio.Lock()):
            return await _write(collection, verb, name, body, request.content_type)


async def _write(collection: Collection, verb: str, name: str, body: Any, content_type: str) -> Object:
    if verb == "create":
        return as_served(await collection.create(_object(body)))
    if verb == "delete":
        await collection.delete(name, _mapping(_mapping(body).get("preconditions") or {}))
        return _status("Success", details={"name": name})
    old = await collection.get(name)
    if verb == "patch":
        body = _patched(as_served(old), body, content_type)
    return as_served(await collection.update(old, _object(body)))


def _listing(
    api: Api, request: web.Request, fields: list[tuple[str, bool, str]], found: list[Object]
) -> Object:
    try:
        labels = Selector.parse(request.query.get("labelSelector", ""))
    except UserError as error:
        raise ApiError(400, "BadRequest", str(error)) from None
    items = [
        obj
        for obj in found
        if labels.matches(obj["metadata"].get("labels", {}))
        and all((obj["metadata"].get(key, "") == value) == equal for key, equal, value in fields)
    ]
    definition = api.resource.__definition__
    return _as_table(api, request, items) or {
        "apiVersion": f"{definition.group}/{definition.version}",
        "kind": f"{definition.kind}List",
        "metadata": {},
        "items": items,
    }


def _as_table(api: Api, request: web.Request, objects: list[Object]) -> Object | None:
    preferred = set(request.headers.get("Accept", "").partition(",")[0].replace(" ", "").split(";"))
    wanted = {"as=Table", "v=v1"} <= preferred
    return table(api, objects, request.query.get("includeObject", "")) if wanted else None


def _field_terms(text: str) -> list[tuple[str, bool, str]]:
    terms = []
    for term in filter(None, text.split(",")):
        if not (parts := re.fullmatch(r"metadata\.(name|namespace)(!=|==?)(.*)", term)):
            raise ApiError(
                400, "BadRequest", f'"{term}": only metadata.name and metadata.namespace can select.'
            )
        terms.append((parts[1], parts[2] != "!=", parts[3]))
    return terms


async def _body(request: web.Request) -> Any:
    if not (content := await request.read()):
        return {}
    if not request.content_type.endswith(("json", "octet-stream")):  # The latter stands for no type.
        raise _unsupported(request.content_type)
    try:
        return msgspec.json.decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ApiError(400, "BadRequest", f"The body is not JSON: {error}") from None


def _mapping(value: Any) -> Object:
    if not isinstance(value, dict):
        raise ApiError(400, "BadRequest", f"Expected an object, and found {type(value).__name__}.")
    return value


def _object(body: Any) -> Object:
    return {**_mapping(body), "metadata": _mapping(body.get("metadata", {}))}


def _patched(obj: Object, patch: Any, content_type: str) -> Any:
    if content_type == MERGE_PATCH:
        return merge_patched(obj, patch)
    if content_type != JSON_PATCH:
        raise _unsupported(content_type)
    if not isinstance(patch, list):
        raise ApiError(422, "Invalid", "A JSON Patch is a list of operations.")
    try:
        return json_patched(obj, [_mapping(operation) for operation in patch], PatchBudget())
    except PatchError as error:
        raise ApiError(422, "Invalid", f"The patch does not apply: {error}.") from None


def _unsupported(content_type: str) -> ApiError:
    return ApiError(
        415, "UnsupportedMediaType", f"Send JSON, a merge patch or a JSON Patch, not {content_type}."
    )


def _status(outcome: str, **more: Any) -> Object:
    return {"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": outcome, **more}


def check_apis(operator: Declaration) -> None:
    """Rejects, at start-up, an aggregated API that declares something unsupported."""
    stored = {kind.rpartition("/")[0] for kind in operator.resources if kind not in operator.apis}
    watched = {kind for r in operator.reconcilers.values() for kind in (r.kind, *r.owns, *r.reads, *r.edits)}
    for kind, api in operator.apis.items():
        writable = api.functions.keys() & {"create", "update"}
        mistakes = {
            'needs a "list" function.': "list" not in api.functions,
            "shares its group and version with a CRD. Give it a group of its own.": (
                kind.rpartition("/")[0] in stored
            ),
            "cannot be watched, so no reconciler can have it.": kind in watched,
            "is never seen by webhooks. Check it in its create and update functions.": any(
                hook.kind == kind for hook in operator.hooks
            ),
            "has a Rule or Immutable, which only a CRD enforces. Check it in its functions.": (
                writable and f'"{RULES}"'.encode() in msgspec.json.encode(schema_of(api.resource))
            ),
            "cannot have `scale`.": api.resource.__definition__.scale,
            "can have only plain paths as columns, such as spec.size.": any(
                "[" in path or "\\" in path for path in api.resource.__definition__.columns.values()
            ),
        }
        for mistake, made in mistakes.items():
            if made:
                raise UserError(f"{kind} is an aggregated API, and {mistake}")
