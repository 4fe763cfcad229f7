"""Works out a parent's next status, and whether it differs from the stored one. It does no I/O."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

import msgspec

from trimtab.kube.objects import Object, clipped, timestamp
from trimtab.operator.api.desired import LEFT_OUT, Child, Condition, condition_from_wire, condition_to_wire
from trimtab.operator.api.failures import title
from trimtab.operator.cache.parent_view import ParentView
from trimtab.operator.cache.store import owned_in
from trimtab.operator.logs.password_search import without_passwords
from trimtab.operator.logs.redaction import redact
from trimtab.operator.objects.ownership import PAUSED, pause_of
from trimtab.operator.objects.readiness import Unready
from trimtab.operator.reconcile.plan import Plan

_READY = Condition("Ready", True, "Reconciled")
_NAMED_CHILDREN = 3  # More would make the message unreadable, and change it more often.


def conditions_after(view: ParentView, plan: Plan, ours: Sequence[Condition]) -> list[Condition]:
    """The author's conditions and `ours`, and unless Ready is among them, one that follows the children."""
    conditions = [*plan.desired.conditions, *filter(None, [plan.patched])]
    if ours:
        if any(condition.type == "Ready" for condition in ours):  # The author's must not hide a failed child.
            conditions = [condition for condition in conditions if condition.type != "Ready"]
        theirs = {condition.type for condition in conditions}
        conditions += [condition for condition in ours if condition.type not in theirs]
    if any(condition.type == "Ready" for condition in conditions):
        return conditions
    if view.leaving:
        return [Condition("Ready", False, "Deleting", "Cleanup has not finished."), *conditions]
    if plan.patched and plan.patched.reason == "PatchFailed":
        return [Condition("Ready", False, plan.patched.reason, plan.patched.message), *conditions]
    problems: list[Unready] = []
    home = view.entry.key[0]
    for target in plan.targets:
        if target.waiting:
            problems.append(Unready(f"{title(target.kind, target.key, home)} {target.waiting}"))
        elif isinstance(target.options, Child):
            live = view.cache.stores[target.kind].get(target.key)
            state = live.unready if live else Unready("does not exist")
            # If it turned ready during this reconcile, wait for the next one, so that the whole status
            # agrees.
            if state := state or view.turned_ready.get((target.kind, target.key)):
                problems.append(Unready(f"{title(target.kind, target.key, home)} {state.why}", state.failed))
    for child in plan.pruning.left if plan.desired.children is LEFT_OUT else ():
        if state := child.unready:
            problems.append(Unready(f"{title(child.kind, child.key, home)} {state.why}", state.failed))
    if not problems:
        return [_READY, *conditions]
    problems.sort(key=lambda problem: not problem.failed)
    message = "; ".join(problem.why for problem in problems[:_NAMED_CHILDREN])
    more = "; and more" if len(problems) > _NAMED_CHILDREN else ""
    reason = "ChildFailed" if problems[0].failed else "Waiting"
    return [Condition("Ready", False, reason, message + more), *conditions]


def next_status(
    view: ParentView, now: datetime, conditions: Sequence[Condition], fields: Object | None, added: Object
) -> Object | None:
    """The whole status, or None if it would not change. What others wrote stays.

    With `fields` None, so do the fields that we wrote before.
    """
    live: Object = view.parent.get("status") or {}
    our_fields, our_conditions = _owned(view)
    generation = view.parent["metadata"].get("generation", 1)
    before = {entry["type"]: entry for entry in live.get("conditions", ())}
    written = {c.type: _on_wire(c, before.get(c.type), generation, now) for c in conditions}
    dropped = our_conditions - written.keys()
    unchanged = {key: value for key, value in live.items() if fields is None or key not in our_fields}
    returned = without_passwords({**(fields or {}), **added}, view.parent)
    status = {**unchanged, **returned, "observedGeneration": generation}
    status["conditions"] = [entry for name, entry in (before | written).items() if name not in dropped]
    return None if status == live else status


def paused_status(view: ParentView, now: datetime) -> Object | None:
    """`observedGeneration` stays behind, since nothing has acted on the spec."""
    live: Object = view.parent.get("status") or {}
    note = pause_of(view.parent) or "true"
    message = f"Remove the annotation {PAUSED} to resume."
    paused = Condition("Paused", True, "Paused", message if note.lower() == "true" else f"{note}. {message}")
    conditions = {entry["type"]: entry for entry in live.get("conditions", ())}
    generation = view.parent["metadata"].get("generation", 1)
    conditions["Paused"] = _on_wire(paused, conditions.get("Paused"), generation, now)
    status = {**live, "conditions": list(conditions.values())}
    return None if status == live else status


def failure_conditions(view: ParentView, reason: str, message: str, *, permanent: bool) -> list[Condition]:
    """The author's other conditions stay as they were. kstatus reads Stalled as a failure."""
    ours = _owned(view)[1] - {"Ready", "Stalled", "Paused"}
    live = (view.parent.get("status") or {}).get("conditions", ())
    unchanged = [condition_from_wire(entry) for entry in live if entry["type"] in ours]
    stalled = [Condition("Stalled", True, reason, message)] if permanent else []
    return [Condition("Ready", False, reason, message), *stalled, *unchanged]


def _owned(view: ParentView) -> tuple[frozenset[str], frozenset[str]]:
    """The names of the status fields that we wrote, and the types of our conditions."""
    return _names_owned(view.entry.managed, view.reconciler.operator)


@lru_cache(maxsize=64)  # Every pass asks, and nearly all parents of a kind have the same answer.
def _names_owned(managed: bytes, operator: str) -> tuple[frozenset[str], frozenset[str]]:
    fields = owned_in(managed, operator, "status").get("f:status", {})
    keys = (name[2:] for name in fields.get("f:conditions", ()) if name.startswith("k:"))
    types = (msgspec.json.decode(key)["type"] for key in keys)
    return frozenset(name[2:] for name in fields), frozenset(("Stalled", *types))


def _on_wire(condition: Condition, before: Object | None, generation: int, now: datetime) -> Object:
    entry = condition_to_wire(condition)
    since = before.get("lastTransitionTime") if before and before["status"] == entry["status"] else None
    entry["message"] = condition.message and clipped(redact(condition.message), 32768)
    return {**entry, "lastTransitionTime": since or timestamp(now), "observedGeneration": generation}
