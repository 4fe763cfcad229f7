"""Notices when another writer keeps undoing a write, slows ours down, and finds out who it is."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from trimtab.kube.objects import Object
from trimtab.operator.cache.store import CachedObject, Key
from trimtab.operator.objects import ownership
from trimtab.operator.reconcile.children.target import ChildTarget

FREE_REPAIRS = 4  # Repairs made with no pause, as when a person edits a child by hand a few times.
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 60.0
QUIET_SECONDS = 180.0  # Well past the longest pause, since the other writer may be slowed down too.


def doubling_pause(times: int) -> float:
    return min(FIRST_PAUSE_SECONDS * 2.0 ** min(times, 32), LONGEST_PAUSE_SECONDS)


@dataclass(slots=True)
class LastWrite:
    """Our last write to one object for one parent."""

    at: float
    manifest: int  # A hash of what was sent.
    fields: int  # A hash of the fields that we held afterwards.
    repairs: int = 0  # Consecutive writes that restored what another writer had undone.
    steady: bool = True  # Whether the last repair sent the same manifest as the write before it.
    other_writer: str = ""  # Who undoes it, once that has happened too often.
    looked_up_at: float = 0  # The `at` of the write for which `other_writer` was last looked up.

    def pause(self) -> float:
        """How long from now the next repair must wait."""
        if self.repairs < FREE_REPAIRS:
            return 0
        return self.at + doubling_pause(self.repairs - FREE_REPAIRS) - time.monotonic()

    def seconds_left(self) -> float:
        return self.at + QUIET_SECONDS - time.monotonic()


class WriteHistory:
    """One controller's recent writes, by the parent's uid and the object."""

    def __init__(self) -> None:
        self._written: OrderedDict[tuple[str, str, Key], LastWrite] = OrderedDict()

    def get(self, parent: str, target: ChildTarget) -> LastWrite | None:
        written = self._written.get((parent, target.kind, target.key))
        return written if written and written.seconds_left() > 0 else None

    def due(self, parent: str, target: ChildTarget, manager: str) -> LastWrite | None:
        """The last write, if the planned one is a repair that should be slowed down. Otherwise None."""
        last = self.get(parent, target)
        if last is None or last.repairs < FREE_REPAIRS:
            return None
        same = last.manifest == _hash(target.manifest)
        # A changed manifest is written at once, unless the manifest changes at every repair.
        return last if same or (not last.steady and _undone(last, target.live, manager)) else None

    def note(self, parent: str, target: ChildTarget, result: CachedObject, manager: str) -> None:
        new = LastWrite(time.monotonic(), _hash(target.manifest), _hash(result.owned(manager)))
        if last := self.get(parent, target):
            new.steady = last.manifest == new.manifest
            if new.steady or _undone(last, target.live, manager):
                new.repairs, new.other_writer = last.repairs + 1, last.other_writer
        self._written[place := (parent, target.kind, target.key)] = new
        self._written.move_to_end(place)
        while next(iter(self._written.values())).seconds_left() <= 0 and len(self._written) > 1:
            self._written.popitem(last=False)

    def forget(self, parent: str, child: CachedObject) -> None:
        self._written.pop((parent, child.kind, child.key), None)


def _hash(value: Object) -> int:
    return hash(ownership.canonical(value))


def _undone(last: LastWrite, live: CachedObject | None, manager: str) -> bool:
    """Whoever changes or removes a field takes it from our field manager."""
    return live is None or _hash(live.owned(manager)) != last.fields


def describe_other_writer(manifest: Object, live: Object | None, manager: str) -> str:
    """Such as `"kubectl" keeps changing spec.paused`. `live` has its managedFields."""
    if live is None:
        return "another writer keeps deleting it"
    others = [
        record
        for record in live["metadata"].get("managedFields", ())
        if record.get("manager") != manager and record.get("subresource") != "status"
    ]
    for record in others:
        if path := next(_taken(manifest, live, record.get("fieldsV1", {})), ""):
            return f'"{record.get("manager")}" keeps changing {path.removeprefix(".")}'
    # The server does not record who removes a field.
    names = ", ".join(sorted({f'"{record.get("manager")}"' for record in others}))
    return "another writer keeps removing fields" + (f" (it is also written by {names})" if names else "")


def _taken(wanted: Any, live: Any, fields: Object) -> Iterator[str]:
    """The paths in a FieldsV1 tree at which the live value is not the wanted one."""
    for name, inner in fields.items():
        if name.startswith("f:") and isinstance(wanted, dict) and isinstance(live, dict):
            step, ours, theirs = f".{name[2:]}", wanted.get(name[2:]), live.get(name[2:])
        elif name.startswith("k:") and isinstance(wanted, list) and isinstance(live, list):
            key = msgspec.json.decode(name[2:])
            step = f"[{','.join(map(str, key.values()))}]"
            ours, theirs = (
                next((item for item in items if all(item.get(k, v) == v for k, v in key.items())), None)
                for items in (wanted, live)
            )
        else:
            continue
        if ours is not None and ours != theirs:
            yield from (step + rest for rest in (_taken(ours, theirs, inner) if inner else [""]))
