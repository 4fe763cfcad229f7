"""Decides, without asking the server, whether an object still holds what was applied.

Values cannot tell: the server rewrites some (`1000m` to `1`), adds defaults and drops empty ones.
But whoever changes or removes a field takes it from our field manager. So a field that differs has
drifted only if it is no longer ours. `owned` is that manager's FieldsV1 tree.
"""

from typing import Any

import msgspec

from trimtab.kube.objects import Object


def drifted(wanted: Any, live: Any, owned: Object | None) -> bool:
    if wanted == live:
        return False
    if isinstance(wanted, dict):
        fields, present = owned or {}, live if isinstance(live, dict) else {}
        # This is a hot loop and most fields are equal, so compare before recursing.
        for key, value in wanted.items():
            if value != (actual := present.get(key)) and drifted(value, actual, fields.get(f"f:{key}")):
                return True
        return False
    if isinstance(wanted, list):
        return _list_drifted(wanted, live if isinstance(live, list) else [], owned)
    return owned is None and wanted is not None and not (live is None and not wanted)


def _list_drifted(wanted: list[Any], live: list[Any], owned: Object | None) -> bool:
    if owned == {}:  # An atomic list, and ours as a whole.
        return False
    if owned is None:
        return len(wanted) != len(live) or any(drifted(a, b, None) for a, b in zip(wanted, live, strict=True))
    keyed = [
        (msgspec.json.decode(name[2:]), fields) for name, fields in owned.items() if name.startswith("k:")
    ]
    for item in wanted:
        if not isinstance(item, dict):
            if item not in live:
                return True
        elif all(
            drifted(item, next((other for other in live if key.items() <= other.items()), None), fields)
            for key, fields in keyed
            # The item may leave part of its key to a default, as a port does its protocol.
            if all(item.get(name, value) == value for name, value in key.items())
        ):
            return True
    return False


def owns_more(wanted: Any, owned: Object) -> bool:
    """Whether we hold a field that is no longer wanted, which an apply would remove."""
    for name, fields in owned.items():
        if name.startswith("f:"):
            if not isinstance(wanted, dict) or name[2:] not in wanted or owns_more(wanted[name[2:]], fields):
                return True
        elif name.startswith("v:"):
            if msgspec.json.decode(name[2:]) not in (wanted or ()):
                return True
        elif name.startswith("k:"):
            key = msgspec.json.decode(name[2:])
            same = (item for item in wanted or () if all(item.get(k, v) == v for k, v in key.items()))
            if all(owns_more(item, fields) for item in same):
                return True
    return False
