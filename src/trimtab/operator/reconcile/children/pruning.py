"""Decides which of a parent's live children are deleted. It does no I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from trimtab.errors import UserError
from trimtab.operator.api.desired import LEFT_OUT, Desired, Event
from trimtab.operator.api.failures import Failure, title
from trimtab.operator.cache.parent_view import ParentView
from trimtab.operator.cache.store import CachedObject
from trimtab.operator.reconcile.children.stateful import why_stateful
from trimtab.operator.reconcile.children.target import ChildTarget, failure_of

_EVENT_BYTES = 1000  # An event's note holds 1 kB.


class Pruning(NamedTuple):
    dropped: Sequence[CachedObject] = ()  # No longer returned, and to be deleted.
    named: Sequence[CachedObject] = ()  # In `Desired.delete`, and to be deleted.
    retained: Sequence[CachedObject] = ()  # No longer returned, but stateful.
    left: Sequence[CachedObject] = ()  # All that stay although they were not returned.
    failures: Sequence[Failure] = ()


_NONE = Pruning()


def plan_pruning(view: ParentView, desired: Desired, targets: Sequence[ChildTarget]) -> Pruning:
    # By uid, because one object can be served under two versions of its kind.
    wanted = {target.live.uid for target in targets if target.live}
    others = [child for child in view.children() if child.uid not in wanted]
    if not others and not desired.delete:
        return _NONE
    chosen = _named(view, desired, targets, others)
    named, dropped, retained, left, failures = [], [], [], [], []
    for child in others:
        if child.keep:
            left.append(child)
            if child.uid in chosen:
                advice = "is kept, so it is not deleted. First return it without keep=True."
                failures.append(failure_of(child.kind, child.key, "Kept", advice))
        elif child.uid in chosen:
            named.append(child)
        elif (desired.wake is not None) if view.leaving else (desired.children is LEFT_OUT):
            left.append(child)  # The cleanup is not finished, or the reconcile said nothing of children.
        elif view.entry.deleting:
            # The garbage collector deletes those that it can, or spares them for `--cascade=orphan`.
            if not view.can_own(child.key) and "orphan" not in view.finalizers:
                dropped.append(child)
        elif not child.deleting and why_stateful(view, child):
            retained.append(child)
            left.append(child)
        else:
            dropped.append(child)
    return Pruning(dropped, named, retained, left, failures)


def _named(
    view: ParentView, desired: Desired, targets: Sequence[ChildTarget], others: list[CachedObject]
) -> set[str]:
    """The uids of the live children that `delete` names."""
    places = set()
    for text in desired.delete:
        kinds, rest = _kinds_in(view, text)
        namespace, _, name = rest.rpartition("/")
        places |= {(kind, view.key_for(kind, name, namespace)) for kind in kinds}
    for target in targets if places else ():
        if (target.kind, target.key) in places:
            raise UserError(f"{target} is in both Desired.children and Desired.delete.")
    return {child.uid for child in others if (child.kind, child.key) in places}


def _kinds_in(view: ParentView, text: str) -> tuple[list[str], str]:
    """Splits a `Desired.delete` entry into the owned kinds that it may mean, and the rest of the text."""
    owns = view.reconciler.owns
    bare, _, rest = text.partition("/")
    kinds = [kind for kind in owns if kind.endswith(f"/{bare}")]
    if not kinds and (kinds := [kind for kind in owns if text.startswith(f"{kind}/")]):
        rest = text.removeprefix(f"{kinds[0]}/")
    if kinds and rest.count("/") <= 1:
        return kinds, rest
    meant = next((part for part in text.split("/") if part[0].isupper()), bare)
    known = [kind.rpartition("/")[2] for kind in owns]
    problem = "" if meant in known else f", but {meant} is not in `owns`"
    raise UserError(
        f'Desired.delete has "{text}"{problem}. Write "Kind/name" or "Kind/namespace/name". '
        f"The reconciler of {view.reconciler.kind} owns: {', '.join(known) or 'nothing'}."
    )


def retained_message(view: ParentView, child: CachedObject) -> str:
    home = view.entry.key[0]
    bare, (namespace, name) = child.kind.rpartition("/")[2], child.key
    spelling = f"{bare}/{name}" if namespace in ("", home) else f"{bare}/{namespace}/{name}"
    why = why_stateful(view, child) or "it held data"
    return (
        f"{title(child.kind, child.key, home)} is no longer returned, and stays because {why}. "
        f'Delete it by hand, or return Desired(delete=["{spelling}"]).'
    )


def deletion_events(view: ParentView, deleted: Sequence[CachedObject]) -> list[Event]:
    """Names the deleted children in as few events as possible, since each event is a write."""
    batches: list[list[str]] = [[]]
    for child in deleted:
        name = title(child.kind, child.key, view.entry.key[0])
        if len(", ".join([*batches[-1], name]).encode()) > _EVENT_BYTES:
            batches.append([])
        batches[-1].append(name)
    return [Event("Deleted", f"Deleted {', '.join(names)}.") for names in batches if names]
