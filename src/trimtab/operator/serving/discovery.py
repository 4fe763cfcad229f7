"""What clients are told about aggregated kinds: discovery, OpenAPI, and the Tables that kubectl prints."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from trimtab.kube.objects import Object, field_at
from trimtab.operator.api.declaration import Api
from trimtab.operator.api.resource import schema_of

_UNITS = (("y", 365 * 86400), ("d", 86400), ("h", 3600), ("m", 60))


def verbs_of(api: Api) -> list[str]:
    verbs: set[str] = {"get", *api.functions}
    return sorted(verbs | {"patch"} if "update" in verbs else verbs)


def documents(apis: Mapping[str, Api]) -> dict[str, Object]:
    """The documents by path. /apis has none, so the API server does not use aggregated discovery."""
    found: dict[str, Object] = {"/openapi/v3": {"paths": {}}}
    for kind, api in apis.items():
        definition, api_version = api.resource.__definition__, kind.rpartition("/")[0]
        root = f"/apis/{api_version}"
        listing = {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version}
        found.setdefault(root, {**listing, "resources": []})["resources"].append(
            {
                "name": definition.plural,
                "singularName": definition.kind.lower(),
                "shortNames": list(definition.short_names),
                "kind": definition.kind,
                "namespaced": definition.scope == "Namespaced",
                "verbs": verbs_of(api),
            }
        )
        found["/openapi/v3"]["paths"][root[1:]] = {"serverRelativeURL": f"/openapi/v3{root}"}
        empty = {
            "openapi": "3.0.0",
            "info": {"title": definition.group, "version": definition.version},
            "paths": {},
            "components": {"schemas": {}},
        }
        _describe(api, root, found.setdefault(f"/openapi/v3{root}", empty))
    return found


def _describe(api: Api, root: str, document: Object) -> None:
    definition = api.resource.__definition__
    identity = {"group": definition.group, "version": definition.version, "kind": definition.kind}
    name = ".".join([*reversed(definition.group.split(".")), definition.version, definition.kind])
    schema = schema_of(api.resource)
    envelope = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    document["components"]["schemas"][name] = {
        **schema,
        "properties": envelope | schema["properties"],
        "x-kubernetes-group-version-kind": [identity],
    }
    content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}
    operation = {
        "responses": {"200": {"description": "OK", "content": content}},
        "x-kubernetes-group-version-kind": identity,
    }
    operations = {"get": operation}
    if "update" in api.functions:  # By this parameter kubectl knows that it may leave validation to us.
        strict = {"name": "fieldValidation", "in": "query", "schema": {"type": "string"}}
        operations["patch"] = {**operation, "parameters": [strict]}
    scope = "/namespaces/{namespace}" if definition.scope == "Namespaced" else ""
    document["paths"][f"{root}{scope}/{definition.plural}/{{name}}"] = operations


def table(api: Api, objects: Sequence[Object], include: str) -> Object:
    columns = {"Name": "metadata.name", **api.resource.__definition__.columns}
    if any("creationTimestamp" in obj["metadata"] for obj in objects):
        columns.setdefault("Age", "metadata.creationTimestamp")
    typed = api.resource.__crd__["spec"]["versions"][0]["additionalPrinterColumns"]
    types = {column["name"]: column["type"] for column in typed}
    rows = []
    for obj in objects:
        brief = {"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": obj["metadata"]}
        cells = [_cell(obj, path) for path in columns.values()]
        rows.append({"cells": cells, "object": {"Object": obj, "None": None}.get(include, brief)})
    definitions = [
        {"name": title, "type": types.get(title, "string"), "format": "name" if title == "Name" else ""}
        for title in columns
    ]
    return {
        "apiVersion": "meta.k8s.io/v1",
        "kind": "Table",
        "metadata": {},
        "columnDefinitions": definitions,
        "rows": rows,
    }


def _cell(obj: Object, path: str) -> Any:
    value = field_at(obj, path.removeprefix(".").split("."))
    if value and path.endswith("metadata.creationTimestamp"):
        seconds = max(0, int((datetime.now(UTC) - datetime.fromisoformat(value)).total_seconds()))
        ages = (f"{seconds // size}{unit}" for unit, size in _UNITS if seconds >= 2 * size)
        return next(ages, f"{seconds}s")
    return value
