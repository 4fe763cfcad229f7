"""Turns a simulation into the net changes that it made, with nothing secret in them."""

import copy
import difflib
from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec

from trimtab.kube.objects import Object
from trimtab.kube.printing import to_yaml
from trimtab.operator.logs.redaction import HIDDEN, hidden_in, redactor
from trimtab.operator.objects import ownership
from trimtab.operator.preview.applying import LAST_APPLIED, applied_by
from trimtab.operator.preview.dry_run import DryRunObject, ObjectRef
from trimtab.operator.preview.simulation import Simulation
from trimtab.operator.reconcile.children.manifest import SET_BY_SERVER
from trimtab.operator.reconcile.children.stateful import is_stateful

Action = Literal["create", "adopt", "update", "replace", "delete"]
Hide = Callable[[str], str]


class ObjectChange(msgspec.Struct, rename="camel", kw_only=True):
    action: Action
    kind: str
    namespace: str
    name: str
    before: Object | None
    after: Object | None
    diff: str
    waiting: str | None = None
    unchecked: str | None = None
    loses_data: bool = False


class Parent(msgspec.Struct):
    kind: str
    namespace: str
    name: str
    changes: list[ObjectChange] = []
    effects: list[str] = []
    events: list[Object] = []
    notes: list[str] = []
    error: str | None = None


class Report(msgspec.Struct):
    format: int
    changed: bool
    applied: list[ObjectChange]  # CRDs, and the user's own objects.
    parents: list[Parent]


def report_of(simulation: Simulation, operator: str) -> Report:
    hide, applied = redactor(simulation.secrets), []
    parents: dict[ObjectRef, Parent] = {}
    for place, found in simulation.findings.items():
        parents[place] = Parent(
            *place,
            effects=hidden_in(list(found.effects), hide),
            events=hidden_in(simulation.dry_run.events.get(place, []), hide),
            notes=hidden_in(found.notes, hide),
            error=hide(found.error) or None,
        )
    for place, draft in simulation.dry_run.drafts.items():
        if draft.given:
            before, after = (_for_diff(obj, status=False) for obj in draft.given)
            if before != after:
                applied.append(_change("update" if before else "create", place, draft, before, after, hide))
        for owner, change in _changes(place, draft, operator, hide, is_parent=place in parents):
            (parents.setdefault(owner, Parent(*owner)).changes if owner else applied).append(change)
    for place, parent in parents.items():
        parent.changes.sort(key=lambda change: (change.kind, change.namespace, change.name) == place)
    changed = bool(applied) or any(parent.changes or parent.effects for parent in parents.values())
    return Report(1, changed, applied, list(parents.values()))


def _changes(
    place: ObjectRef, draft: DryRunObject, operator: str, hide: Hide, *, is_parent: bool
) -> Iterator[tuple[ObjectRef | None, ObjectChange]]:
    stored, latest = draft.given[1] if draft.given else draft.stored, draft.latest
    if latest is None:
        if stored:
            yield draft.parent, _change("delete", place, draft, _for_diff(stored, status=False), None, hide)
    elif stored is None:
        yield draft.parent, _change("create", place, draft, None, _for_diff(draft.sent, status=False), hide)
    elif stored["metadata"]["uid"] != latest["metadata"]["uid"]:
        after = _for_diff(draft.sent, status=False) or {}
        # Only what the operator had set, or each of the server's defaults would seem to be removed.
        old = applied_by(stored, operator)
        old |= {key: after[key] for key in ("apiVersion", "kind")}
        old["metadata"] = {**after["metadata"], **old.get("metadata", {})}
        yield draft.parent, _change("replace", place, draft, _for_diff(old, status=False), after, hide)
    else:
        before, updated = (_for_diff(obj, status=is_parent) for obj in (stored, latest))
        if before != updated or _digest(stored) != _digest(latest):
            action: Action = "adopt" if draft.is_adopted(operator) else "update"
            yield draft.parent, _change(action, place, draft, before, updated, hide)


def _digest(obj: Object) -> object:
    return obj["metadata"].get("annotations", {}).get(ownership.APPLIED)


def _for_diff(obj: Object | None, *, status: bool) -> Object | None:
    """A copy without the fields that change on every write, or that only the server can set."""
    if obj is None:
        return None
    obj = copy.deepcopy(obj)
    metadata = obj["metadata"] = {k: v for k, v in obj["metadata"].items() if k not in SET_BY_SERVER}
    for annotation in (ownership.APPLIED, ownership.REPLICAS, LAST_APPLIED):
        metadata.get("annotations", {}).pop(annotation, None)
    for owner in metadata.get("ownerReferences", ()):
        owner.pop("uid", None)
    match obj:
        case {"kind": "CustomResourceDefinition", "spec": {"conversion": dict(conversion)}}:
            conversion.pop("webhook", None)  # Its address depends on where the operator runs.
    for field in ("annotations", "labels", "finalizers"):
        if not metadata.get(field):
            metadata.pop(field, None)
    if (shown := obj.pop("status", None)) and status:
        obj["status"] = shown
        for part in (shown, *shown.get("conditions", ())):
            part.pop("observedGeneration", None)
            part.pop("lastTransitionTime", None)
    return obj


def _change(
    action: Action,
    place: ObjectRef,
    draft: DryRunObject,
    before: Object | None,
    after: Object | None,
    hide: Hide,
) -> ObjectChange:
    before, after = (
        before and _without_secrets(before, after, "before", hide),
        after and _without_secrets(after, before, "after", hide),
    )
    lines = difflib.unified_diff(_lines(before), _lines(after if before else _unmarked(after)), lineterm="")
    return ObjectChange(
        action=action,
        **place._asdict(),
        before=before,
        after=after,
        diff="".join(f"{line}\n" for line in list(lines)[2:]),
        waiting=draft.waiting or None,
        unchecked=draft.unchecked or None,
        loses_data=bool(action == "delete" and before and is_stateful(place.kind, lambda: before)),
    )


def _unmarked(child: Object | None) -> Object | None:
    """Removes the labels, annotations and owner that every new child gets, to keep the diff short."""
    if child is None or ownership.PARENT not in child["metadata"].get("annotations", ()):
        return child
    child = copy.deepcopy(child)
    metadata = child["metadata"]
    metadata["annotations"].pop(ownership.PARENT)
    metadata["annotations"].pop(ownership.PRUNABLE, None)
    metadata.get("labels", {}).pop(ownership.OPERATOR, None)
    metadata["ownerReferences"] = [o for o in metadata.get("ownerReferences", ()) if not o.get("controller")]
    return {**child, "metadata": {key: value for key, value in metadata.items() if value}}


def _lines(obj: Object | None) -> list[str]:
    return as_yaml(obj).removesuffix("\n").split("\n") if obj else []


def as_yaml(obj: Object) -> str:
    ordered = msgspec.json.decode(msgspec.json.encode(obj, order="sorted"))
    document = dict.fromkeys(("apiVersion", "kind", "metadata")) | ordered
    return to_yaml([document], blocks=True, width=2**30).removeprefix("---\n")


def _without_secrets(obj: Object, other: Object | None, side: str, hide: Hide) -> Object:
    """As in `kubectl diff`, a hidden value that changes says which side it is from."""

    def walk(value: Any, counterpart: Any, secret: bool) -> Any:
        if isinstance(value, dict):
            others = counterpart if isinstance(counterpart, dict) else {}
            return {key: walk(item, others.get(key), secret) for key, item in value.items()}
        if isinstance(value, list):
            rest = iter(counterpart if isinstance(counterpart, list) else ())
            return [walk(item, next(rest, None), secret) for item in value]
        if not isinstance(value, str):
            return value
        shown = HIDDEN if secret else hide(value)
        differs = isinstance(counterpart, str) and counterpart != value
        return f"{shown} ({side})" if differs and (secret or hide(counterpart) == shown) else shown

    shown = {
        key: walk(value, (other or {}).get(key), key == "data" and ownership.is_secret(obj))
        for key, value in obj.items()
    }
    shown["metadata"] |= {
        key: value for key, value in obj["metadata"].items() if key in ("name", "namespace")
    }
    return shown | {key: obj[key] for key in ("apiVersion", "kind")}
