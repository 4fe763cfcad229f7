"""Computes the result of an apply locally, for when the server cannot be asked. It does no I/O."""

from typing import Any

import msgspec

from trimtab.kube.objects import Object

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def three_way(earlier: Any, wanted: Object) -> Object:
    """A merge patch that sets what is wanted, and removes what only the earlier apply had set."""
    earlier = earlier if isinstance(earlier, dict) else {}
    patch: Object = {key: None for key in earlier if key not in wanted}
    for key in patch.keys() & {"labels", "annotations"}:  # Others have entries there too.
        patch[key] = three_way(earlier[key], {})
    for key, value in wanted.items():
        patch[key] = three_way(earlier.get(key), value) if isinstance(value, dict) else value
    return patch


def applied_by(live: Object, manager: str) -> Object:
    """The part of the object that a manager set by server-side apply."""
    for record in _applies(live):
        if record["manager"] == manager:
            part: Object = _part(live, record.get("fieldsV1", {}))
            return part
    return {}


def last_applied(live: Object, operator: str) -> Object:
    """What its user applied last: with kubectl's annotation, or else on the server."""
    try:
        earlier = msgspec.json.decode(live["metadata"]["annotations"][LAST_APPLIED], type=Object)
    except (KeyError, msgspec.DecodeError):
        records = [record for record in _applies(live) if record["manager"].partition("/")[0] != operator]
        largest = max(records, key=lambda record: len(str(record.get("fieldsV1"))), default=None)
        return applied_by(live, largest["manager"]) if largest else {}
    metadata = earlier.get("metadata", {})
    earlier["metadata"] = {key: metadata[key] for key in ("labels", "annotations") if metadata.get(key)}
    earlier.pop("status", None)
    if isinstance(plain := earlier.pop("stringData", None), dict):
        earlier["data"] = {**plain, **earlier.get("data", {})}
    return earlier


def _applies(live: Object) -> list[Object]:
    records = live["metadata"].get("managedFields", ())
    return [r for r in records if r.get("operation") == "Apply" and not r.get("subresource")]


def _part(value: Any, fields: Object) -> Any:
    if fields and isinstance(value, dict):
        return {key: _part(item, fields[f"f:{key}"]) for key, item in value.items() if f"f:{key}" in fields}
    if not isinstance(value, list) or not any(name.startswith("k:") for name in fields):
        return value
    keyed = [(msgspec.json.decode(name[2:]), inner) for name, inner in fields.items() if name != "."]
    return [_part(item, inner) for item in value for key, inner in keyed if key.items() <= item.items()]
