"""Finds the other objects that a spec names."""

from collections.abc import Iterator
from typing import Any

from trimtab.kube.objects import Object

# A pod cannot start without these. Each is a field, and the key in it that holds the name.
_NEEDED = {
    ("configMap", "name"): "v1/ConfigMap",
    ("configMapKeyRef", "name"): "v1/ConfigMap",
    ("configMapRef", "name"): "v1/ConfigMap",
    ("persistentVolumeClaim", "claimName"): "v1/PersistentVolumeClaim",
    ("secret", "name"): "v1/Secret",
    ("secret", "secretName"): "v1/Secret",
    ("secretKeyRef", "name"): "v1/Secret",
    ("secretRef", "name"): "v1/Secret",
    ("spec", "serviceAccountName"): "v1/ServiceAccount",
}


def needed_by(obj: Object) -> set[tuple[str, str]]:
    """The kind and name of each object that its pods need."""
    return {
        (_NEEDED[field, key], holder[key])
        for field, key, holder in _names("spec", obj.get("spec"))
        if (field, key) in _NEEDED and not holder.get("optional")
    }


def named_by(obj: Object) -> set[tuple[str, str]]:
    """Each name that may be another object's, after the bare kind if that is stated, or else ""."""
    found = _names("spec", obj.get("spec"))
    return {(str(holder.get("kind", "")) if key == "name" else "", holder[key]) for _, key, holder in found}


def _names(field: str, value: Any) -> Iterator[tuple[str, str, Object]]:
    """Kubernetes refers to other objects by `name`, `secretName`, `claimName` and the like."""
    if isinstance(value, list):
        for item in value:
            yield from _names(field, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(item, str):
                yield from _names(key, item)
            elif key == "name" or str(key).endswith("Name"):
                yield field, key, value
