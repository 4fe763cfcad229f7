"""Decides which of a parent's live children are deleted. It does no I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from trimtab.errors import UserError
from trimtab.operator.api.desired import LEFT_OUT, Desired, Event
from trimtab.operator.api.failures import Failure, title
from trimtab.operator.cache.parent_view import Family
from trimtab.operator.cache.store import Entry
from trimtab.operator.reconcile.children.stateful import why_stateful
from trimtab.operator.reconcile.children.target import Target

_EVENT_BYTES = 1000  # An event's note holds 1 kB.


class Pruning(NamedTuple):
    dropped: Sequence[Entry] = ()  # No longer returned, and to be deleted.
    named: Sequence[Entry] = ()  # In `Desired.delete`, and to be deleted.
    retained: Sequence[Entry] = ()  # No longer returned, but stateful.
    left: Sequence[Entry] = ()  # All that stay although they were not returned.
    failures: Sequence[Failure] = ()


_NONE = Pruning()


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
        elif not child.deleting and why_stateful(family, child):
            retained.append(child)
            left.append(child)
        else:
            dropped.append(child)
    return Pruning(dropped, named, retained, left, failures)


def _named(family: Family, desired: Desired, targets: Sequence[Target], others: list[Entry]) -> set[str]:
    """The uids of the live children that `delete` names."""
    places = set()
    for text in desired.delete:
        kinds, rest = _kinds_in(family, text)
        namespace, _, name = rest.rpartition("/")
        places |= {(kind, family.key_for(kind, name, namespace)) for kind in kinds}
    for target in targets if places else ():
        if (target.kind, target.key) in places:
            raise UserError(f"{target} is in both Desired.children and Desired.delete.")
    return {child.uid for child in others if (child.kind, child.key) in places}


def _kinds_in(family: Family, text: str) -> tuple[list[str], str]:
    """The owned kinds that it begins with, with or without their API version, and what follows."""
    owns = family.reconciler.owns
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
        f"The reconciler of {family.reconciler.kind} owns: {', '.join(known) or 'nothing'}."
    )


def retained_message(family: Family, child: Entry) -> str:
    home = family.entry.key[0]
    bare, (namespace, name) = child.kind.rpartition("/")[2], child.key
    spelling = f"{bare}/{name}" if namespace in ("", home) else f"{bare}/{namespace}/{name}"
    why = why_stateful(family, child) or "it held data"
    return (
        f"{title(child.kind, child.key, home)} is no longer returned, and stays because {why}. "
        f'Delete it by hand, or return Desired(delete=["{spelling}"]).'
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
