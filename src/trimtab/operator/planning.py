"""Compares what a reconcile wants with what exists, and lists the changes. It does no I/O."""

import graphlib
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from trimtab.errors import UserError
from trimtab.kube.objects import Object, kind_of
from trimtab.operator import ownership
from trimtab.operator.desired import Child, Condition, Desired, Edit
from trimtab.operator.drift import drifted, owns_more
from trimtab.operator.family import Family
from trimtab.operator.manifest import as_manifest
from trimtab.operator.patches.patching import Patching
from trimtab.operator.store import Entry, Key

Action = Literal["create", "update", "edit"]


@dataclass(slots=True)
class Target:
    """A child or an edit, resolved: the very object to apply, and what is there now."""

    kind: str
    key: Key
    manifest: Object
    live: Entry | None
    options: Child | Edit
    action: Action | None = None
    waiting: str = ""  # Why it is not written yet.
    patched: bool = False
    held: Action | None = None  # What is done once the children that it comes after are ready.

    def __str__(self) -> str:
        return f"{self.manifest['kind']}/{self.key[1]}"


@dataclass(slots=True)
class Plan:
    """A commit adds the finalizer, writes the targets, runs the effects, prunes and then reports."""

    desired: Desired
    targets: list[Target] = field(default_factory=list)
    prune: list[Entry] = field(default_factory=list)
    hand_over: list[Entry] = field(default_factory=list)  # Children that are parents, of another class.
    patched: Condition | None = None
    finalizer: bool = False  # Whether it is needed even once the pruned are gone.


def make_plan(family: Family, desired: Desired, settled_edits: Collection[str] = ()) -> Plan:
    """`settled_edits` are digests of edits known to be applied, since an edit leaves no mark of its own."""
    plan = Plan(desired)
    places: set[tuple[str, Key]] = set()
    resolved = (_resolve(family, c if isinstance(c, (Child, Edit)) else Child(c)) for c in desired.children)
    plan.targets = [target for target in resolved if target]
    patching = Patching.of(family, [target.manifest for target in plan.targets])
    for target in plan.targets:
        if (target.kind, target.key) in places:
            raise UserError(f"{target} is returned twice.")
        places.add((target.kind, target.key))
        if isinstance(target.options, Edit):
            _plan_edit(family, target, settled_edits)
        else:
            usable = patching is None or _patch(patching, target, target.options)
            _plan_child(family, target, target.options)
            if not usable:  # Without its patches it might lose a limit or a node that it needs.
                target.action, target.waiting = None, "is left as it is, since a patch of it fails"
            plan.finalizer |= not target.options.keep and not family.can_own(target.key)
    plan.patched = patching.condition() if patching else None
    _hold_back(family, plan.targets, desired)
    _pass_class_on(family, plan)
    # By uid, because one object can be served under two versions of its kind.
    wanted = {target.live.uid for target in plan.targets if target.live}
    plan.prune = [child for child in family.children() if child.uid not in wanted and not child.keep]
    if not family.leaving:
        plan.finalizer |= family.reconciler.cleanup is not None
    elif desired.wake is not None:  # The cleanup is not finished.
        plan.prune, plan.finalizer = [], True
    elif family.entry.deleting:
        # The garbage collector deletes those that it can, or spares them if `--cascade=orphan` asked it to.
        plan.prune = [
            c for c in plan.prune if not family.can_own(c.key) and "orphan" not in family.finalizers
        ]
    return plan


def _resolve(family: Family, options: Child | Edit) -> Target | None:
    reconciler = family.reconciler
    declaration, declared = (
        ("edits", reconciler.edits) if isinstance(options, Edit) else ("owns", reconciler.owns)
    )
    manifest = as_manifest(options.manifest, declared)
    kind, metadata = kind_of(manifest), manifest["metadata"]
    if kind not in declared:
        raise family.undeclared(kind, declaration)
    store = family.cache.stores[kind]
    if store.missing:
        if isinstance(options, Child) and options.optional:
            return None
        raise UserError(str(store.missing))
    key = family.key_for(kind, metadata["name"], metadata.pop("namespace", None))
    if key[0]:
        metadata["namespace"] = key[0]
    manifest.pop("status", None)
    return Target(kind, key, manifest, store.get(key), options)


def _patch(patching: Patching, target: Target, options: Child) -> bool:
    patched = patching.apply(target.manifest, final=options.once and target.live is not None)
    if patched is not None and patched is not target.manifest:
        target.manifest, target.patched = patched, True
    return patched is not None


def _plan_child(family: Family, target: Target, options: Child) -> None:
    manifest, live, operator = target.manifest, target.live, family.reconciler.operator
    metadata = manifest["metadata"]
    owners = [
        owner for owner in metadata.pop("ownerReferences", None) or () if owner.get("uid") != family.entry.uid
    ]
    if not options.keep and family.can_own(target.key):
        owners.append(ownership.owner_reference(family.parent))
    if owners:
        metadata["ownerReferences"] = owners
    ownership.mark(manifest, operator, family.reference, keep=options.keep)
    if live is None:
        target.action = "create"
    elif live.parent != family.reference:
        family.reads.note_object(family.entry.key, target.kind, target.key)
        raise not_ours(target)
    elif live.deleting or not family.is_child(live):
        target.waiting = "is being deleted"
    elif not options.once and _outdated(manifest, live, operator):
        target.action = "update"


def _pass_class_on(family: Family, plan: Plan) -> None:
    """These marks are no part of the digest, so a hand-over alone rewrites no child."""
    ours, reconcilers = family.cache.operator_class, family.cache.reconcilers
    nested = [kind for kind in family.reconciler.owns if kind in reconcilers]
    if not ours and not nested:
        return
    assigned = set()  # The author gave these a class.
    for target in plan.targets:
        metadata = target.manifest["metadata"]
        if isinstance(target.options, Edit):
            continue
        if ownership.CLASS in metadata["labels"]:
            assigned.add((target.kind, target.key))
        elif ours and target.kind in nested and reconcilers[target.kind].selects(metadata):
            metadata["labels"][ownership.CLASS] = ours
        if ours:
            metadata["annotations"][ownership.WRITTEN_BY] = ours
    for child in family.children(nested) if nested else ():
        marks = child.metadata()
        if (
            marks.labels.get(ownership.CLASS, "") != ours
            and (child.kind, child.key) not in assigned
            and reconcilers[child.kind].selects({"labels": marks.labels, "annotations": marks.annotations})
        ):
            plan.hand_over.append(child)


def not_ours(target: Target) -> UserError:
    return UserError(
        f"{target} already exists and is not a child of this object. Delete it, or use another name."
    )


def _outdated(manifest: Object, entry: Entry, operator: str) -> bool:
    live = entry.read()
    if (
        live["metadata"]["annotations"][ownership.APPLIED]
        != manifest["metadata"]["annotations"][ownership.APPLIED]
    ):
        return True
    if (
        ownership.is_secret(manifest)
        and not (manifest.get("data") or {}).items() <= live.get("data", {}).items()
    ):
        return True  # The digest leaves these out.
    return drifted(manifest, live, entry.owned(operator))


def _plan_edit(family: Family, target: Target, settled: Collection[str]) -> None:
    family.reads.note_object(family.entry.key, target.kind, target.key)
    if target.live is None:
        target.waiting = "" if family.leaving else "does not exist"
        return
    owned = target.live.owned(ownership.edit_manager(family.reconciler.operator, family.reference))
    # Holding a field says that nobody changed it, but not that we once set it to what we now want.
    trusted = owned if ownership.digest(target.manifest) in settled else None
    if drifted(target.manifest, target.live.read(), trusted) or owns_more(target.manifest, owned):
        target.action = "edit"


def _hold_back(family: Family, targets: list[Target], desired: Desired) -> None:
    needs = {
        index: target.options.after
        for index, target in enumerate(targets)
        if isinstance(target.options, Child) and target.options.after
    }
    if not needs:
        return
    named: dict[str, list[int]] = {}
    for index, target in enumerate(targets):
        named.setdefault(str(target), []).append(index)
    graph = {index: _indexes(targets[index], names, named, desired) for index, names in needs.items()}
    try:
        order = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        raise UserError(
            f"Children wait for each other: {' > '.join(str(targets[i]) for i in error.args[1])}."
        ) from None
    for index in order:
        target = targets[index]
        blocker = next((targets[i] for i in graph.get(index, ()) if not _ready(targets[i])), None)
        if blocker and target.action:
            target.action, target.held, target.waiting = None, target.action, f"waits for {blocker}"
            family.reads.note_children(family.entry.key, family.reference)


def _indexes(
    target: Target, names: Collection[str], named: dict[str, list[int]], desired: Desired
) -> list[int]:
    if isinstance(names, str):
        raise UserError(f'{target}: `after` is a list: ["{names}"].')
    if unknown := [name for name in names if name not in named]:
        optional = (as_manifest(c.manifest) for c in desired.children if isinstance(c, Child) and c.optional)
        left_out = {f"{manifest['kind']}/{manifest['metadata']['name']}" for manifest in optional}
        if wrong := [name for name in unknown if name not in left_out]:
            raise UserError(
                f'{target} comes after "{wrong[0]}", which is not a child. There are: {", ".join(named)}.'
            )
    return [index for name in names for index in named.get(name, ())]


def _ready(target: Target) -> bool:
    return not target.action and not target.waiting and target.live is not None and not target.live.unready
