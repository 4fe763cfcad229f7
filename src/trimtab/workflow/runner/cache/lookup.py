"""Answers whether an instance needs to run: for a run, a dry run, the check before a submit, and a pod."""

import hashlib
from collections.abc import Iterable, Iterator

from trimtab.workflow.core.records import Outcome, Record
from trimtab.workflow.runner import results
from trimtab.workflow.runner.cache import facts
from trimtab.workflow.runner.cache.facts import Fact
from trimtab.workflow.runner.cache.key import Key, listed
from trimtab.workflow.runner.cache.record import Change, Reads
from trimtab.workflow.runner.cache.state import State
from trimtab.workflow.spec import values
from trimtab.workflow.store.store import CacheEntry
from trimtab.workflow.store.tree import Damaged

# A miss checks this many of the newest entries under its declared key.
MOST_ENTRIES = 100
# In the ledger of last keys, beside the key's parts.
_ENTRY = "entry"
_ATTEMPT = Fact(facts.VARIABLE, values.ATTEMPT)


def look_up(key: Key, state: State, *, use_cache: bool) -> Outcome | str:
    """The outcome from before a resume or from the cache, or else why the instance has to run."""
    part, site = state.part, state.site
    if part.earlier and _still_stands(part.earlier, key, state):
        return part.earlier
    if key.uncached or not use_cache:
        return key.uncached or "--no-cache"
    last = site.keys.items.get(part.name)
    last = last if isinstance(last, dict) and isinstance(last.get(_ENTRY), str) else None
    known: dict[Fact, str] = {}
    why: str | None = None
    for name in _candidates(key, state, last[_ENTRY] if last else ""):
        if not (entry := site.store.look_up(name)) or not (reads := Reads.decode(entry.reads)):
            continue
        changes = _certain(reads.changes(state, key.secret, known), state)
        if first := next(changes, None):
            why = why or explain([first, *changes])
        elif stale := [
            p
            for p in reads.side_files
            if site.side_files.is_shared(p) and f"{facts.FILE} {p}" not in reads.digests
        ]:
            why = why or f"another task reads {listed(stale)}, which is not among its outputs"
        elif not site.image_matches(entry.image):
            why = why or "its image changed"
        elif entry.outputs.keys() != {output.path for output in part.outputs}:
            why = "its entry in the cache names other outputs, and is refused"
        else:
            results.check_steering(entry.results, part.task.steering)
            return _cached(name, entry, key)
    parts = (
        key.differences({label: digest for label, digest in last.items() if label != _ENTRY}) if last else []
    )
    if parts:
        return f"{listed(parts)} changed"
    return why or ("its earlier result is not in this store" if last else "no earlier result")


def remember(key: Key, state: State, name: str) -> None:
    """Notes the entry that the instance last used, to try first and to explain the next miss by."""
    state.site.keys.set(state.part.name, key.summary() | {_ENTRY: name})


def entry_name(key: Key, reads: Reads, image: str | None) -> str:
    return f"{key.digest}/{hashlib.sha256(f'{reads.identity()} {image}'.encode()).hexdigest()[:32]}"


def explain(changes: Iterable[Change]) -> str:
    changes = list(changes)
    if any(change.now is None for change in changes):
        return "only its pod can tell"
    return f"{listed(sorted({text for change in changes for text in change.describe()}))} changed"


def _candidates(key: Key, state: State, last: str) -> Iterator[str]:
    """The last one nearly always holds, which spares a listing of the store."""
    if last.startswith(f"{key.digest}/"):
        yield last
    yield from (name for name in state.site.store.entries_under(key.digest)[:MOST_ENTRIES] if name != last)


def _certain(changes: Iterator[Change], state: State) -> Iterator[Change]:
    """The key covers a pod's variables by its image and its spec, unless the spec points elsewhere."""
    points_elsewhere = state.is_remote and any(
        word in str(state.part.task.pod) for word in ("valueFrom", "envFrom")
    )
    for change in changes:
        own = change.fact.subject.startswith("TRIMTAB_")
        if change.now is not None or change.fact.kind not in facts.VARIABLES or points_elsewhere or own:
            yield change


def _still_stands(earlier: Record, key: Key, state: State) -> bool:
    if earlier.fingerprint != key.fingerprint:
        return False
    if earlier.reads is None and earlier.key is None:
        return True  # Nothing that it read can be known, as for a Roiergasias task.
    if not (reads := _reads_of(earlier, state)):
        return False
    return not any(c.now is not None and c.fact != _ATTEMPT for c in reads.changes(state, key.secret))


def _reads_of(earlier: Record, state: State) -> Reads | None:
    store = state.site.store
    if earlier.key:
        entry = store.look_up(earlier.key)
        return Reads.decode(entry.reads) if entry else None
    try:
        text = earlier.reads or ""
        return Reads.decode(text if text.startswith("{") else b"".join(store.read(text)))
    except Damaged:
        return None


def _cached(name: str, entry: CacheEntry, key: Key) -> Outcome:
    return Outcome(
        state="cached",
        exit_code=0,
        results=entry.results,
        outputs=entry.outputs,
        key=name,
        cached_from=entry.run,
        fingerprint=key.fingerprint,
        stamp=name[-32:],
        image=entry.image,
    )
