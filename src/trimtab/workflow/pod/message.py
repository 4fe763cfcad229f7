"""Fits an outcome into a termination message. What does not fit goes through the store."""

from collections.abc import Collection

import msgspec
from msgspec import structs

from trimtab.workflow.records import Outcome
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.store import Store

_LONGEST_NOTE = 600


def encode(outcome: Outcome, room: int, steering: Collection[str], store: Store | None) -> bytes:
    outcome = structs.replace(outcome, reason=_clip(outcome.reason), miss=_clip(outcome.miss))
    whole = msgspec.json.encode(outcome)
    if len(whole) <= room:
        return whole
    if store is None:
        raise BadValue(
            f"its results take {len(whole):,} bytes, and past {room:,} they need a store. Give --store"
        )
    small = structs.replace(outcome, results={}, outputs={}, spilled=store.save_bytes(whole))
    left = room - len(msgspec.json.encode(small)) - len('"results":{},')
    # Those that steer come first. Short ones may name an output's path, which the operator checks.
    for name in sorted(outcome.results, key=lambda name: (name not in steering, len(outcome.results[name]))):
        left -= len(msgspec.json.encode(name)) + len(outcome.results[name]) + 2
        if left >= 0:
            small.results[name] = outcome.results[name]
        elif name in steering:
            raise BadValue(f"its result {name} does not fit in the {room:,} bytes that this pod may report")
    return msgspec.json.encode(small)


def _clip(note: str | None) -> str | None:
    return note and note.encode()[:_LONGEST_NOTE].decode(errors="ignore")
