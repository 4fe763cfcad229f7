"""The Patch field type, and the Patchable annotation that widens what patches may change."""

import functools
import re
from typing import Any, get_args, get_origin

from pydantic import BaseModel, Field

from trimtab.errors import UserError
from trimtab.operator.api.model import Model

GROUPS = ("sidecars", "volumes")


class Patch(Model):
    """A change to the objects that the operator makes. The condition Patched says how it went."""

    kind: str = Field(min_length=1, max_length=63)
    """The kind of the objects, such as Deployment."""
    name: str = Field(default="*", min_length=1, max_length=253)
    """Their name, in which * stands for any text."""
    merge: dict[str, Any] | None = None
    """Part of an object, merged in by list keys. Give this or jsonPatch."""
    json_patch: list[dict[str, Any]] | None = Field(default=None, max_length=100)
    """JSON Patch operations (RFC 6902)."""


class Patchable:
    """Lets patches change more: `Annotated[list[Patch], Patchable("sidecars", "Service:spec.type")]`."""

    def __init__(self, allowed: str, /, *more: str) -> None:
        self._allowed = (allowed, *more)
        for entry in self._allowed:
            if entry not in GROUPS and not re.fullmatch(r"[A-Z]\w*:[\w*/-]+(\.[\w*/-]+)*", str(entry)):
                raise UserError(
                    f'Patchable takes "sidecars", "volumes" or a kind and a path, such as '
                    f'"Service:spec.type". "{entry}" is none of these.'
                )


@functools.cache
def opted_in(spec: type[BaseModel]) -> tuple[str, tuple[str, ...]] | None:
    """The name of the spec's `list[Patch]` in the cluster, and what its author allows besides the default."""
    for name, field in spec.model_fields.items():
        parts = list(_parts(field.annotation))
        if any(get_origin(part) is list and get_args(part) == (Patch,) for part in parts):
            marks = [mark for mark in (*field.metadata, *parts) if isinstance(mark, Patchable)]
            return field.alias or name, tuple(entry for mark in marks for entry in mark._allowed)
    return None


def _parts(annotation: Any) -> list[Any]:
    """What is inside `Annotated` and `| None`."""
    inner = () if get_origin(annotation) in (list, dict) else get_args(annotation)
    return [annotation, *(part for argument in inner for part in _parts(argument))]
