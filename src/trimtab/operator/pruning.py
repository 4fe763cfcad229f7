"""Decides which of a parent's live children are deleted. It does no I/O."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from trimtab.errors import UserError
from trimtab.kube.objects import Object
from trimtab.operator.desired import LEFT_OUT, Desired, Event
from trimtab.operator.failures import Failure, title
from trimtab.operator.family import Family
from trimtab.operator.ownership import PRUNABLE
from trimtab.operator.store import Entry
from trimtab.operator.target import Target

_EVENT_BYTES = 1000  # An event's note holds 1 kB.
_HOLDS_DATA = {
    "v1/PersistentVolumeClaim",
    "v1/PersistentVolume",
    "v1/Namespace",
    "apiextensions.k8s.io/v1/CustomResourceDefinition",
    "snapshot.storage.k8s.io/v1/VolumeSnapshot",
    "snapshot.storage.k8s.io/v1/VolumeSnapshotContent",
}
# Deleting one of these before its replacement exists is an outage.
_SERVES = {
    "apps/v1/Deployment",
    "apps/v1/StatefulSet",
    "apps/v1/DaemonSet",
    "v1/Service",
    "networking.k8s.io/v1/Ingress",
}


class Pruning(NamedTuple):
    dropped: Sequence[Entry] = ()  # No longer returned, and to be deleted.
    named: Sequence[Entry] = ()  # In `Desired.delete`, and to be deleted.
    retained: Sequence[Entry] = ()  # No longer returned, but stateful.
    left: Sequence[Entry] = ()  # All that stay although they were not returned.
    failures: Sequence[Failure] = ()


_NONE = Pruning()


def holds_data(kind: str, obj: Object) -> bool:
    """Whether deleting it destroys something that no manifest can bring back."""
    if kind == "apps/v1/StatefulSet":
        policy = obj.get("spec", {}).get("persistentVolumeClaimRetentionPolicy", {})
        return bool(policy.get("whenDeleted") == "Delete")
    return kind in _HOLDS_DATA


def is_stateful(kind: str, child: Object) -> bool:
    """A Secret counts until it is known to be returned without `once`."""
    if kind == "v1/Secret":
        return PRUNABLE not in child["metadata"].get("annotations", ())
    return holds_data(kind, child)


def plan_pruning(family: Family, desired: Desired, targets: Sequence[Target]) -> Pruning:
    # By uid, because one object can be served under two versions of its kind.
    wanted = {target.live.uid for target in targets if target.live}
    others = [child for child in family.children() if child.uid not in wanted]
    if not others and not desired.delete:
        return _NONE
    chosen = _named(family, desired, targets, others)
    named, dropped, retained, left, failures = [], [], [], [], []
    for child in others:
        if child.keep:
            left.append(child)
            if child.uid in chosen:
                advice = "is kept, so it is not deleted. First return it without keep=True."
                failures.append(Failure._of(child.kind, child.key, "Kept", advice))
        elif child.uid in chosen:
            named.append(child)
        elif (desired.wake is not None) if family.leaving else (desired.children is LEFT_OUT):
            left.append(child)  # The cleanup is not finished, or the reconcile said nothing of children.
        elif family.entry.deleting:
            # The garbage collector deletes those that it can, or spares them for `--cascade=orphan`.
            if not family.can_own(child.key) and "orphan" not in family.finalizers:
                dropped.append(child)
        elif is_stateful(child.kind, child.read()) and not child.deleting:
            retained.append(child)
            left.append(child)
        else:
            dropped.append(child)
    return Pruning(dropped, named, retained, left, failures)


def _named(family: Family, desired: Desired, targets: Sequence[Target], others: list[Entry]) -> set[str]:
    """The uids of the live children that `delete` names."""
    places = set()
    for text in desired.delete:
        bare, *namespace, name = text.split("/")
        kinds = [kind for kind in family.reconciler.owns if kind.endswith(f"/{bare}")]
        if not kinds:
            raise UserError(
                f'Desired.delete has "{text}", but {bare} is not in `owns` '
                f"of the reconciler of {family.reconciler.kind}."
            )
        places |= {(kind, family.key_for(kind, name, "".join(namespace))) for kind in kinds}
    for target in targets if places else ():
        if (target.kind, target.key) in places:
            raise UserError(f"{target} is in both Desired.children and Desired.delete.")
    return {child.uid for child in others if (child.kind, child.key) in places}


def retained_message(family: Family, child: Entry) -> str:
    home = family.entry.key[0]
    bare, (namespace, name) = child.kind.rpartition("/")[2], child.key
    spelling = f"{bare}/{name}" if namespace in ("", home) else f"{bare}/{namespace}/{name}"
    return (
        f"{title(child.kind, child.key, home)} is no longer returned, and stays because it cannot be made "
        f'again. Delete it by hand, or return Desired(delete=["{spelling}"]).'
    )


def deletion_events(family: Family, deleted: Sequence[Entry]) -> list[Event]:
    """As few as can name them all, since each is a write."""
    batches: list[list[str]] = [[]]
    for child in deleted:
        name = title(child.kind, child.key, family.entry.key[0])
        if len(", ".join([*batches[-1], name]).encode()) > _EVENT_BYTES:
            batches.append([])
        batches[-1].append(name)
    return [Event("Deleted", f"Deleted {', '.join(names)}.") for names in batches if names]


def unaffected(dropped: Sequence[Entry], targets: Sequence[Target]) -> Sequence[Entry]:
    """Leaves out what a failed or held child still uses, and what a missing one may be meant to replace."""
    if not dropped or not any(target.failure for target in targets):
        return dropped
    stuck = [target for target in targets if target.failure or target.held]
    missing = {(t.kind, t.key[0]) for t in stuck if t.kind in _SERVES and not (t.live and t.live.parent)}
    used = {(t.key[0], name) for t in stuck if t.live for name in _names_in(t.live.read().get("spec"))}
    return [child for child in dropped if child.key not in used and (child.kind, child.key[0]) not in missing]


def _names_in(value: Any) -> Iterator[str]:
    """Kubernetes refers to other objects by `name`, `secretName`, `claimName` and the like."""
    if isinstance(value, list):
        for item in value:
            yield from _names_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(item, str):
                yield from _names_in(item)
            elif key == "name" or key.endswith("Name"):
                yield item
