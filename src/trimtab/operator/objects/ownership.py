"""The labels and annotations that record a child's owner and manifest. They are a stored format."""

import hashlib

import msgspec

from trimtab.kube.objects import Object

OPERATOR = "trimtab.dev/operator"  # A label, by which children are watched.
PARENT = "trimtab.dev/parent"  # `Kind.group/namespace/name`.
APPLIED = "trimtab.dev/applied"  # `v1:<seal>:<digest>`.
KEEP = "trimtab.dev/keep"
PRUNABLE = "trimtab.dev/prunable"  # On a Secret without `once`. Others may hold a generated password.
REPLICAS = "trimtab.dev/replicas"  # The number that the reconcile last stated.
WRITTEN_BY = "trimtab.dev/written-by"  # The class of the copy that last wrote it, if it has one.

# What users put on a parent.
CLASS = "trimtab.dev/class"  # A label.
PAUSED = "trimtab.dev/paused"  # An annotation.

_MARKS = (APPLIED, KEEP, PRUNABLE, REPLICAS, WRITTEN_BY)

canonical = msgspec.json.Encoder(order="sorted").encode


def seal(operator: str, obj: Object) -> str:
    """A hash of the object's identity, to detect annotations that were copied from another object."""
    metadata = obj["metadata"]
    place = f"{operator}/{obj['kind']}/{metadata.get('namespace', '')}/{metadata['name']}"
    return hashlib.sha256(place.encode()).hexdigest()[:8]


def digest(obj: Object) -> str:
    return hashlib.sha256(canonical(obj)).hexdigest()[:24]


def is_secret(obj: Object) -> bool:
    return bool(obj.get("kind") == "Secret" and obj.get("apiVersion") == "v1")


def mark(child: Object, operator: str, parent: str, *, keep: bool) -> None:
    metadata = child["metadata"]
    metadata["labels"] = {**(metadata.get("labels") or {}), OPERATOR: operator}
    given = metadata.get("annotations") or {}
    annotations = {key: value for key, value in given.items() if key not in _MARKS}
    metadata["annotations"] = annotations
    annotations[PARENT] = parent
    if keep:
        annotations[KEEP] = "true"
    # Whoever can read metadata could test guesses against a hash of a Secret's values, so only keys count.
    hashed = {**child, "data": sorted(child.get("data") or ())} if is_secret(child) else child
    annotations[APPLIED] = f"v1:{seal(operator, child)}:{digest(hashed)}"


def parent_of(obj: Object, operator: str) -> str:
    """The parent for which this operator made the object, or "" if it did not make it."""
    annotations = obj["metadata"].get("annotations")
    if not annotations or APPLIED not in annotations:
        return ""
    sealed = annotations[APPLIED].startswith(f"v1:{seal(operator, obj)}:")
    return str(annotations.get(PARENT, "")) if sealed else ""


def copy_name(name: str, namespace: str, operator_class: str) -> str:
    """A name that is unique to one copy of an operator. No part can contain the dots that join them."""
    return ".".join(filter(None, (name, namespace, operator_class and f"class.{operator_class}")))


def class_of(obj: Object) -> str:
    return str((obj["metadata"].get("labels") or {}).get(CLASS, ""))


def pause_of(obj: Object) -> str | None:
    """The annotation's value, which may be a note, or None if the object is not paused."""
    value = (obj["metadata"].get("annotations") or {}).get(PAUSED)
    return None if value is None or str(value).lower() == "false" else str(value)


def owner_reference(parent: Object) -> Object:
    return {
        "apiVersion": parent["apiVersion"],
        "kind": parent["kind"],
        "name": parent["metadata"]["name"],
        "uid": parent["metadata"]["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }


def edit_manager(operator: str, parent: str) -> str:
    """A field manager for each parent, so that two which edit one object leave each other's fields alone."""
    name = f"{operator}/{parent}"
    return name if len(name) <= 128 else f"{name[:111]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
