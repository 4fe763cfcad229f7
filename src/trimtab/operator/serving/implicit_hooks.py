"""The webhooks that trimtab adds to the author's: for writes to `/scale`, and for saved fields."""

import copy
from collections.abc import Iterator
from dataclasses import replace

from trimtab.kube.client import Client
from trimtab.kube.kinds import is_custom_group, split_kind, unversioned
from trimtab.kube.objects import Object, field_at
from trimtab.kube.selectors import Selector
from trimtab.operator.api.declaration import Declaration, Hook
from trimtab.operator.crd.build import CRD
from trimtab.operator.serving.round_trip import carried_over

IN_CRD = "?"  # Stands for the replicas field of another project's kind, which its CRD names.
_BUILT_IN = ("apps/v1/Deployment", "apps/v1/StatefulSet", "apps/v1/ReplicaSet", "v1/ReplicationController")


def all_hooks(operator: Declaration) -> Iterator[Hook]:
    # First, since a defaulter is given a converted object, which must have its saved fields.
    for kind in {unversioned(source): source for source, _ in operator.converters}.values():
        yield Hook(
            "default", kind, None, carried_over, ["update"], Selector.parse(""), {}, False, restores=True
        )
    for hook in operator.hooks:
        yield hook
        # The API server sends a write to `/scale` only to a webhook that names it, and without the object.
        if hook.stage == "validate" and "update" in hook.operations and (field := _replicas_field(hook)):
            yield replace(hook, operations=("update",), scaled_field=field)


async def replicas_field(client: Client, hook: Hook, plural: str) -> str:
    if hook.scaled_field != IN_CRD:
        return hook.scaled_field
    group, version, _ = split_kind(hook.kind)
    crd = await client.get(CRD, f"{plural}.{group}")
    served = (
        next((each for each in crd["spec"]["versions"] if each["name"] == version), None) if crd else None
    )
    return str(field_at(served, ("subresources", "scale", "specReplicasPath")) or "spec.replicas")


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
    if is_custom_group(split_kind(hook.kind)[0]):
        return IN_CRD
    return "spec.replicas" if hook.kind in _BUILT_IN else ""
