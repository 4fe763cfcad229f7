"""Lets a validator see a write to `/scale`, which the API server sends without the object."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace

from trimtab.kube.objects import Object
from trimtab.operator.api.declaration import Hook

_BUILT_IN = ("apps/v1/Deployment", "apps/v1/StatefulSet", "apps/v1/ReplicaSet", "v1/ReplicationController")


def with_scale_hooks(hooks: Iterable[Hook]) -> Iterator[Hook]:
    """Each hook, and a second one for each validator of updates to a kind that can be scaled."""
    for hook in hooks:
        yield hook
        if hook.stage == "validate" and "update" in hook.operations and (field := _replicas_field(hook)):
            yield replace(hook, operations=("update",), scaled_field=field)


def scaled(obj: Object, field: str, scale: Object) -> Object:
    """The object as it would be after that write."""
    result = holder = copy.deepcopy(obj)
    *parents, name = field.removeprefix(".").split(".")
    for parent in parents:
        holder = holder.setdefault(parent, {})
    holder[name] = scale.get("spec", {}).get("replicas", 0)  # The server leaves out a zero.
    return result


def _replicas_field(hook: Hook) -> str:
    if hook.resource:
        return next(iter(hook.resource.__definition__.scale), "")
    return "spec.replicas" if hook.kind in _BUILT_IN else ""
