"""Fits an outcome into a termination message. What does not fit goes through the store."""

from collections.abc import Collection

import msgspec
from msgspec import structs

from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.spec import nested
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.store import Store

_LONGEST_NOTE = 600
# A pod's containers share the size limit, and a webhook may add some. With six, each has this much.
SURE_ROOM = 2048


def encode(outcome: TaskOutcome, room: int, steering: Collection[str], store: Store | None) -> bytes:
    note = min(_LONGEST_NOTE, room // 4)
    outcome = structs.replace(outcome, reason=_clip(outcome.reason, note), miss=_clip(outcome.miss, note))
    whole, sure = msgspec.json.encode(outcome), min(room, SURE_ROOM)
    if len(whole) <= (sure if store else room):
        return whole
    if store is None:
        raise BadValue(
            f"its results take {len(whole):,} bytes, and past {room:,} they need a store. Give --store"
        )
    small = structs.replace(outcome, results={}, outputs={}, spilled=store.save_bytes(whole))
    used = len(msgspec.json.encode(small)) + len('"results":{},')
    if used > room:
        raise BadValue(f"its pod has so many containers that it may report only {room:,} bytes")
    # Results that decide what runs next come first. Then short ones, which may name an output's path.
    results = outcome.results | nested.pick(outcome.results, steering)
    for name in sorted(results, key=lambda name: (name not in steering, len(results[name]))):
        used += len(msgspec.json.encode(name)) + len(results[name]) + 2
        if used <= (room if name in steering else sure):
            small.results[name] = results[name]
        elif name in steering:
            raise BadValue(f"its result {name} does not fit in the {room:,} bytes that this pod may report")
    return msgspec.json.encode(small)


def _clip(note: str | None, most: int) -> str | None:
    """Cuts the text to `most` bytes of JSON, in which one character can take six bytes."""
    note = note and note.encode(errors="backslashreplace")[:most].decode(errors="ignore")
    while note and (over := len(msgspec.json.encode(note)) - most) > 0:
        note = note[: -max(1, over // 6)]
    return note
