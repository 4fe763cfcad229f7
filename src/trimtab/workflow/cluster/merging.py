"""Lays a `pod` patch over a pod template."""

from typing import Any

# The lists whose items are told apart by a field. A patch replaces any other list.
_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "volumes", "env", "imagePullSecrets"), "name"),
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}


def merge(base: Any, patch: Any, field: str = "") -> Any:
    """As in a merge patch, null removes a field."""
    if isinstance(patch, dict):
        merged = dict(base) if isinstance(base, dict) else {}
        for key, value in patch.items():
            merged[key] = merge(merged.get(key), value, key)
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(patch, list) and isinstance(base, list):
        if field == "tolerations":
            return base + patch
        if (key := _KEYS.get(field)) and all(isinstance(item, dict) and key in item for item in base + patch):
            items = {str(item[key]): item for item in base}
            return list(
                (items | {str(item[key]): merge(items.get(str(item[key])), item) for item in patch}).values()
            )
    return patch
