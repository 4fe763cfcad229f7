"""Builds the CustomResourceDefinition of a resource class."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
from pydantic import BaseModel

from trimtab.errors import UserError
from trimtab.kube.objects import Object
from trimtab.operator.crd.schema import LIST_KEYS, LIST_TYPE, RULES, structural_schema

CRD = "apiextensions.k8s.io/v1/CustomResourceDefinition"
REVISION = "trimtab.dev/revision"
DIGEST = "trimtab.dev/definition"
COLUMNS = "additionalPrinterColumns"
READY_COLUMN = {
    "name": "Ready",
    "type": "string",
    "jsonPath": '.status.conditions[?(@.type=="Ready")].status',
}

_LABEL = "[a-z]([a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = r"[a-z0-9][a-z0-9-]*(\.[a-z0-9][a-z0-9-]*)+"
_CONDITIONS = {
    "description": "What the operator last saw. Ready is true when the object is as its spec asks.",
    "type": "array",
    LIST_TYPE: "map",
    LIST_KEYS: ["type"],
    "items": {
        "type": "object",
        "required": ["type", "status"],
        "properties": {
            "type": {"type": "string"},
            "status": {"type": "string"},
            "reason": {"type": "string"},
            "message": {"type": "string"},
            "lastTransitionTime": {"type": "string", "format": "date-time"},
            "observedGeneration": {"type": "integer", "format": "int64"},
        },
    },
}
_FREE_STATUS = {
    "conditions": _CONDITIONS,
    "observedGeneration": {
        "description": "The generation that this status describes.",
        "type": "integer",
        "format": "int64",
    },
}


@dataclass(frozen=True)
class Definition:
    """What the class statement of a resource says."""

    kind: str
    description: str
    group: str
    version: str
    plural: str
    scope: Literal["Namespaced", "Cluster"]
    short_names: Sequence[str]
    columns: Mapping[str, str]
    scale: Sequence[str]
    revision: int


def build_crd(definition: Definition, spec: type[BaseModel], status: type[BaseModel]) -> Object:
    _check_names(definition)
    schema = _root_schema(definition, spec, status)
    subresources: Object = {"status": {}}
    if definition.scale:
        subresources["scale"] = _scale(definition, schema)
    version = {
        "name": definition.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": subresources,
        COLUMNS: _columns(definition, schema),
    }
    kind = definition.kind
    names: Object = {"kind": kind, "plural": definition.plural, "singular": kind.lower()}
    if definition.short_names:
        names["shortNames"] = list(definition.short_names)
    body = {"group": definition.group, "scope": definition.scope, "names": names, "versions": [version]}
    return crd_of(body, definition.revision)


def crd_of(body: Object, revision: int) -> Object:
    encoded = msgspec.json.encode(body)
    annotations = {REVISION: str(revision), DIGEST: f"v1:{hashlib.sha256(encoded).hexdigest()[:24]}"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{body['names']['plural']}.{body['group']}", "annotations": annotations},
        "spec": msgspec.json.decode(encoded),  # A copy that shares no part with another CRD.
    }


def _check_names(definition: Definition) -> None:
    if isinstance(definition.short_names, str):
        raise UserError(f'{definition.kind}: short_names is a list: ["{definition.short_names}"].')
    checks = [
        ("class name", definition.kind, "[A-Za-z][A-Za-z0-9]{0,58}", "letters and digits"),
        ("group", definition.group, _DOMAIN, "a domain, such as example.com"),
        ("version", definition.version, "v[0-9][a-z0-9]*", "like v1 or v1alpha1"),
        ("scope", definition.scope, "Namespaced|Cluster", '"Namespaced" or "Cluster"'),
        ("revision", str(definition.revision), "[1-9][0-9]*", "a whole number from 1"),
    ]
    for name in (definition.plural, *definition.short_names):
        checks.append(("plural or short name", name, _LABEL, "lower case"))
    for what, value, pattern, advice in checks:
        if not re.fullmatch(pattern, value):
            raise UserError(f'{definition.kind}: the {what} "{value}" must be {advice}.')


def _root_schema(definition: Definition, spec: type[BaseModel], status: type[BaseModel]) -> Object:
    spec_schema = structural_schema(spec, f"{definition.kind}.spec")
    # A failure is reported before any other status exists, so a status has no defaults and requires nothing.
    status_schema = structural_schema(status, f"{definition.kind}.status", defaults=False)
    status_schema.pop("required", None)
    fields = status_schema.setdefault("properties", {})
    if taken := sorted(fields.keys() & _FREE_STATUS.keys()):
        raise UserError(
            f"{definition.kind}.status.{taken[0]} is kept by trimtab. Remove it from {status.__name__}."
        )
    fields.update(_FREE_STATUS)
    root: Object = {"type": "object", "properties": {"spec": spec_schema, "status": status_schema}}
    if "required" in spec_schema:
        root["required"] = ["spec"]
    elif RULES not in spec_schema:  # The API server would check the empty default against the rules.
        spec_schema["default"] = {}
    return {"description": definition.description, **root} if definition.description else root


def _field(definition: Definition, schema: Object, path: str) -> Object:
    for name in path.removeprefix(".").split("."):
        fields = schema.get("properties", {})
        if name not in fields:
            known = ", ".join(fields) or "no fields"
            raise UserError(
                f'{definition.kind}: "{path}" names no field. In place of "{name}" there is: {known}.'
            )
        schema = fields[name]
    return schema


def _columns(definition: Definition, schema: Object) -> list[Object]:
    columns = {"Ready": ("string", READY_COLUMN["jsonPath"])}
    for title, written in definition.columns.items():
        path = "." + written.removeprefix(".")
        checkable = "[" not in path and not path.startswith(".metadata.")
        field = _field(definition, schema, written) if checkable else {}
        shown = field.get("type") if field.get("type") in ("integer", "number", "boolean") else "string"
        columns[title] = (str(shown), path)
    columns.setdefault("Age", ("date", ".metadata.creationTimestamp"))
    return [{"name": title, "type": shown, "jsonPath": path} for title, (shown, path) in columns.items()]


def _scale(definition: Definition, schema: Object) -> Object:
    slots = [
        ("specReplicasPath", ".spec.", "integer"),
        ("statusReplicasPath", ".status.", "integer"),
        ("labelSelectorPath", ".", "string"),
    ]
    usage = f'{definition.kind}: scale is ("spec.<int>", "status.<int>"), and optionally a selector field.'
    if len(definition.scale) not in (2, 3):
        raise UserError(usage)
    scale = {}
    for written, (slot, prefix, wanted) in zip(definition.scale, slots, strict=False):
        scale[slot] = "." + written.removeprefix(".")
        if _field(definition, schema, written).get("type") != wanted or not scale[slot].startswith(prefix):
            raise UserError(f'{usage} "{written}" does not fit.')
    return scale
