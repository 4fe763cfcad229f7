"""Keeps an old child until its successor is written. It does no I/O."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from trimtab.kube.objects import Object
from trimtab.operator.api.desired import Child
from trimtab.operator.cache.store import CachedObject, Key
from trimtab.operator.reconcile.children.target import ChildTarget

_WORKLOADS = {"apps/v1/Deployment", "apps/v1/StatefulSet", "apps/v1/DaemonSet", "batch/v1/CronJob"}
# Deleting one of these before its replacement exists is an outage.
_SERVES = {*_WORKLOADS, "v1/Service", "networking.k8s.io/v1/Ingress"}
# These replace nothing, and deleting an old one may free the quota that a new one needs.
_RUNS_ONCE = {"batch/v1/Job", "v1/Pod"}
# References that a pod cannot start without: the field, and the key in it that holds the name.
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


def in_turn(targets: Sequence[ChildTarget]) -> Iterator[ChildTarget]:
    """Yields each for writing, but holds back a workload whose pods need a child that could not be made."""
    failed = {(t.kind, t.key): t for t in targets if t.failure and _is_missing(t)}
    for target in targets:
        if failed and target.action and target.kind in _WORKLOADS:
            for place in sorted(_needs(target) & failed.keys())[:1]:
                target.action, target.waiting = None, f"waits for {failed[place]}"
        yield target
        if target.failure and _is_missing(target):
            failed[target.kind, target.key] = target


def unaffected(dropped: Sequence[CachedObject], targets: Sequence[ChildTarget]) -> Sequence[CachedObject]:
    """The dropped children that are safe to delete: not in use, and not waiting for a replacement."""
    stuck = [target for target in targets if target.failure or target.waiting] if dropped else []
    if not stuck:
        return dropped
    missing = {(t.kind, t.key): t for t in stuck if _is_missing(t) and t.kind not in _RUNS_ONCE}
    needs = [(t, _needs(t) & missing.keys()) for t in targets if missing and t.kind in _WORKLOADS]
    needed = {place for _, places in needs for place in places}
    # Do not wait for other failed children: they may need the quota that the old ones use.
    awaited = [t for place, t in missing.items() if t.kind in _SERVES or not t.failure or place in needed]
    awaited += [t for t, places in needs if places]  # Its pods cannot start.
    candidates = [child for child in dropped if child.kind not in _RUNS_ONCE]
    staying = {child.uid: child for child in candidates if _awaits_successor(child, awaited, targets)}
    users = [*(target.live for target in stuck if target.live), *staying.values()]
    for user in users:
        names = _named_by(user.read())
        for child in candidates:
            if child.uid not in staying and child.key[0] == user.key[0] and _is_among(child, names):
                staying[child.uid] = child
                users.append(child)
    return [child for child in dropped if child.uid not in staying]


def _is_missing(target: ChildTarget) -> bool:
    return isinstance(target.options, Child) and not (target.live and target.live.parent)


def _needs(target: ChildTarget) -> set[tuple[str, Key]]:
    """The objects that the target's pods cannot start without."""
    return {
        (_NEEDED[field, key], (target.key[0], holder[key]))
        for field, key, holder in _names("spec", target.manifest.get("spec"))
        if (field, key) in _NEEDED and not holder.get("optional")
    }


def _named_by(obj: Object) -> set[tuple[str, str]]:
    """The kind and name of each object that the spec may refer to. The kind is "" if it is not stated."""
    found = _names("spec", obj.get("spec"))
    return {(str(holder.get("kind", "")) if key == "name" else "", holder[key]) for _, key, holder in found}


def _is_among(child: CachedObject, names: set[tuple[str, str]]) -> bool:
    """A workload often shares its name with a container or a ConfigMap, so its kind must be stated."""
    bare, name = child.kind.rpartition("/")[2], child.key[1]
    return (bare, name) in names or (child.kind not in _WORKLOADS and ("", name) in names)


def _awaits_successor(old: CachedObject, awaited: list[ChildTarget], targets: Sequence[ChildTarget]) -> bool:
    """Whether an unwritten child may replace `old`. False if a newer child has a more similar name."""

    def alike(among: Sequence[ChildTarget]) -> list[ChildTarget]:
        return [t for t in among if t.kind == old.kind and t.key[0] == old.key[0]]

    def likeness(target: ChildTarget) -> float:
        return SequenceMatcher(None, old.key[1], target.key[1]).ratio()

    if not (possible := alike(awaited)):
        return False
    best, born = max(map(likeness, possible)), _created(old.read())
    others = alike(targets)
    if old.kind in _SERVES:  # A wrong guess is an outage, so guess only where waiting might never end.
        holds = (t.options.after for t in targets if t.held and isinstance(t.options, Child))
        blocking = {name for after in holds for name in after}
        others = [t for t in others if str(t) in blocking]
    return not any(likeness(t) > best and (not t.live or _created(t.live.read()) > born) for t in others)


def _created(obj: Object) -> str:
    return str(obj["metadata"].get("creationTimestamp", ""))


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
