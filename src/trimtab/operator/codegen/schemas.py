"""Turns CRDs' schemas into one JSON Schema, with a named definition for each class to generate.

Bounds, patterns and defaults are left to the API server. Go's patterns are not Python's, and a default in a
class would make the operator the manager of a field that its author never set.
"""

import keyword
import re
from typing import Any

from trimtab.errors import UserError
from trimtab.kube.objects import Object
from trimtab.operator.codegen.sources import KindSchema
from trimtab.operator.crd.schema import FREE_FORM

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool}
_TEXT: Object = {"type": "string"}
_TIME: Object = {"type": "string", "format": "date-time"}
# The class that built-in kinds use, so that one operator needs only one.
_METADATA: Object = {"type": "object", "customTypePath": "lightkube.models.meta_v1.ObjectMeta"}
# What the generated file imports or defines for every kind.
_RESERVED = {"Annotated", "Any", "AwareDatetime", "ConfigDict", "Field", "ImportedModel", "Literal"}


class Definitions:
    def __init__(self) -> None:
        self.by_name: dict[str, Object] = {}
        self._taken = {*_RESERVED, "ObjectMeta", *keyword.kwlist}

    def reserve(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._taken:
            name = f"{wanted}{(number := number + 1)}"
        self._taken.add(name)
        return name

    def add_kind(self, kind: KindSchema, name: str) -> str:
        """Returns the name of the class that holds the kind's fields."""
        try:
            root = self._object(kind.schema, name, "", skip=("apiVersion", "kind", "metadata"))
        except UserError as error:
            raise UserError(f"{kind.place}: {error}") from None
        root["properties"] = {"metadata": _METADATA, **root["properties"]}
        root["required"].append("metadata")
        self.by_name[fields := self.reserve(f"{name}Fields")] = root
        return fields

    def _object(self, schema: Object, name: str, path: str, skip: tuple[str, ...] = ()) -> Object:
        given = _part(schema, "properties", dict, path)
        if schema.get("x-kubernetes-embedded-resource"):
            given = {**given, "apiVersion": _TEXT, "kind": _TEXT, "metadata": {"type": "object"}}
        # `Spec` is in the name of the spec's own class, and not in those below it.
        prefix = name.removesuffix("Spec") if path == ".spec" else name
        properties = {
            key: self._convert(inner, prefix + _capitalised(key), f"{path}.{key}")
            for key, inner in sorted(given.items())  # As a cluster returns them.
            if key not in skip
        }
        required = _part(schema, "required", list, path)
        return {
            "type": "object",
            "properties": properties,
            "required": [key for key in properties if key in required and "default" not in given[key]],
            **({"additionalProperties": True} if schema.get(FREE_FORM) else {}),
        }

    def _convert(self, schema: Any, name: str, path: str) -> Object:
        if not isinstance(schema, dict):
            raise UserError(f"the schema of {path[1:]} must be a map.")
        converted = self._type(schema, name, path)
        if schema.get("nullable") and converted:
            converted = {"anyOf": [converted, {"type": "null"}]}
        text = _part(schema, "description", str, path)
        return {**converted, "description": docstring_text(text)} if text else converted

    def _type(self, schema: Object, name: str, path: str) -> Object:
        kind = _part(schema, "type", str, path)
        if schema.get("x-kubernetes-int-or-string"):
            return {"anyOf": [{"type": "integer"}, _TEXT]}
        if kind == "array":
            return {"type": "array", "items": self._convert(schema.get("items", {}), name, f"{path}[]")}
        if kind == "object" and schema.get("properties"):
            unique = self.reserve(name)
            self.by_name[unique] = self._object(schema, unique, path)
            return {"$ref": f"#/$defs/{unique}"}
        if kind == "object":
            values = schema.get("additionalProperties")
            inner = self._convert(values, name, f"{path}.*") if isinstance(values, dict) else {}
            return {"type": "object", "additionalProperties": inner or True}
        if not kind:
            return {}
        if kind not in _SCALARS:
            raise UserError(f'the schema of {path[1:]} has the unknown type "{kind}".')
        choices = [each for each in _part(schema, "enum", list, path) if type(each) is _SCALARS[kind]]
        if choices and kind in ("string", "integer"):
            return {"type": kind, "enum": choices}
        return _TIME if kind == "string" and schema.get("format") == "date-time" else {"type": kind}


def docstring_text(text: str) -> str:
    """Without the characters that could end a docstring, or that Python's source cannot hold."""
    printable = "".join(each if each.isprintable() or each == "\n" else " " for each in text)
    return re.sub('"{2,}', lambda quotes: "'" * len(quotes[0]), printable).strip()


def _part(schema: Object, key: str, wanted: type, path: str) -> Any:
    value = schema.get(key) or wanted()
    if not isinstance(value, wanted):
        word = {"dict": "a map", "list": "a list", "str": "a string"}[wanted.__name__]
        raise UserError(f'"{key}" in the schema of {path[1:] or "the kind"} must be {word}.')
    return value


def _capitalised(key: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", key))
