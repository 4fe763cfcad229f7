"""Finds what an API server rejects but pydantic accepts: unknown fields and wrong types."""

from collections.abc import Iterator
from typing import Any

from trimtab.kube.objects import Object
from trimtab.operator.crd.schema import FREE_FORM

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def unknown_fields(value: Any, schema: Object, path: str) -> Iterator[str]:
    return (place for place, _, wanted in _fields(value, schema, path) if wanted is None)


def mistyped_fields(value: Any, schema: Object, path: str) -> Iterator[str]:
    """Yields a message for each field of the wrong type."""
    for place, item, wanted in _fields(value, schema, path):
        if item is not None and wanted and "type" in wanted:
            whole = type(item) is int or (type(item) is float and item.is_integer())
            if wanted["type"] not in (("integer", "number") if whole else (_TYPES[type(item)],)):
                yield f"{place} must be of type {wanted['type']}, not {_TYPES[type(item)]}"


def _fields(value: Any, schema: Object | None, path: str) -> Iterator[tuple[str, Any, Object | None]]:
    """Yields the path, value and schema of each field. The schema is None for an unknown field."""
    yield path, value, schema
    if isinstance(value, list) and schema and "items" in schema:
        for index, item in enumerate(value):
            yield from _fields(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict) and schema and schema.get("type") == "object":
        for key, item in value.items():
            inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            if inner or not schema.get(FREE_FORM):
                yield from _fields(item, inner, f"{path}.{key}".lstrip("."))
