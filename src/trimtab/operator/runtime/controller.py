"""Decides when each parent of one kind is reconciled, and runs the workers that do it."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import msgspec

from trimtab import tracing
from trimtab.errors import UserError
from trimtab.operator.api.declaration import Reconciler
from trimtab.operator.cache.cache import Cache
from trimtab.operator.cache.dependencies import Dependencies
from trimtab.operator.cache.parent_view import ParentView
from trimtab.operator.cache.store import CachedMetadata, CachedObject, Key, KindStore
from trimtab.operator.logs import buffering, formatting, redaction
from trimtab.operator.objects.shards import shard_of
from trimtab.operator.reconcile.children.stateful import is_stateful
from trimtab.operator.reconcile.client_protocol import ClientProtocol
from trimtab.operator.reconcile.conflicts import WriteHistory
from trimtab.operator.reconcile.loops import LoopDetector
from trimtab.operator.reconcile.reconciliation import (
    NO_STATE,
    ParentState,
    ReconcileResult,
    Reconciliation,
    SharedState,
)
from trimtab.operator.reconcile.time_limit import TimeLimit
from trimtab.operator.runtime.queue import WorkQueue
from trimtab.operator.runtime.slow_reconciles import SlowReconcileMonitor
from trimtab.operator.runtime.wake_causes import WakeCauses

log = logging.getLogger("trimtab")


class Controller:
    def __init__(
        self, reconciler: Reconciler, cache: Cache, client: ClientProtocol, check_leading: Callable[[], None]
    ) -> None:
        buffering.watch_all_loggers()
        self.reconciler = reconciler
        self.queue: WorkQueue[Key] = WorkQueue()
        self.on_result: Callable[[ReconcileResult, float], None] | None = None
        self.draining = False
        self.slow_reconciles = SlowReconcileMonitor(cache.stores[reconciler.kind], client)
        seconds = reconciler.timeout.total_seconds() if reconciler.timeout else None
        self.time_limit = TimeLimit(seconds, self.queue.add)
        self._cache = cache
        self._client = client
        self._shared = SharedState(client, check_leading, self.time_limit, WriteHistory())
        self._parents = cache.stores[reconciler.kind]
        self._dependencies = Dependencies()
        self._loops = LoopDetector()
        self._causes = WakeCauses() if tracing.tracer else None
        self._states: dict[Key, ParentState] = {}
        # What changed during a parent's pass. A watch can report our own write before its answer does.
        self._seen_changes: dict[Key, set[tuple[str, str]]] = {}
        self._views: dict[Key, ParentView] = {}  # Of the passes that are running.
        self._lost: dict[Key, list[CachedObject]] = {}  # Stateful children that have disappeared.
        self._shards: frozenset[int] | None = None  # Those whose parents it reconciles, or None for all.
        self._synced = asyncio.Event()
        kinds = {reconciler.kind, *cache.descendant_kinds(reconciler), *reconciler.reads, *reconciler.edits}
        self._stores = [cache.stores[kind] for kind in kinds]
        self._missing: set[str] = set()
        self._parents.on_change.append(self._parent_changed)
        for store in self._stores:
            store.on_change.append(self._related_changed)
            store.on_state.append(self._state_changed)

    async def work(self) -> None:
        await self._synced.wait()
        while True:
            key = await self.queue.take()
            if self.draining:
                self.queue.done(key)
                return
            if self._shards is not None and self._shard_of(key) not in self._shards:
                self._forget(key)
                self.queue.done(key)
                continue
            if pause := self._loops.pause(key):
                self.queue.done(key, again_in=pause)
                continue
            self.slow_reconciles.start(key)
            result = await (self._traced(key, self._causes) if self._causes else self._reconcile(key))
            elapsed = self.slow_reconciles.stop(key)
            self.queue.done(key, again_in=result.wake_in, failed=result.outcome in ("error", "stale"))
            if self.on_result:
                self.on_result(result, elapsed)
            await asyncio.sleep(0)  # Passes that write nothing never wait, and would starve the watches.

    def retry_failed(self) -> None:
        for key in list(self.queue.failures):
            self.queue.add(key)

    def serve_shards(self, shards: frozenset[int]) -> None:
        """Starts no more passes in other shards, and queues every parent of the new ones."""
        gained, self._shards = shards - (self._shards or frozenset()), shards
        if not gained:
            return
        keys = [entry.key for entry in self._parents.all() if self._concerns(entry)]
        # A parent that is no longer selected is known only through its children, which must be pruned.
        for kind in self.reconciler.owns if self.reconciler.selective else ():
            keys += filter(None, map(self._parent_key, self._cache.stores[kind].all()))
        for key in keys:
            if self._shard_of(key) in gained:
                self._forget(key)  # Another replica may have served it since.
                if self._causes:
                    self._causes.note(key, "shard")
                self.queue.add(key)

    def busy_shards(self) -> set[int]:
        return {self._shard_of(key) for key in (*self.queue.active, *self.time_limit.abandoned)}

    def _shard_of(self, key: Key) -> int:
        return shard_of("/".join((self.reconciler.title, *key)))

    def _forget(self, key: Key) -> None:
        self._dependencies.forget(key)
        self._loops.discard_causes(key)
        self._states.pop(key, None)
        self._lost.pop(key, None)
        if self._causes:
            self._causes.take(key)

    def _parent_key(self, child: CachedObject) -> Key | None:
        title, _, place = child.parent.partition("/")
        namespace, _, name = place.partition("/")
        return (namespace, name) if title == self.reconciler.title else None

    async def _traced(self, key: Key, causes: WakeCauses) -> ReconcileResult:
        kind = self.reconciler.kind
        woken_by = causes.take(key) or ["retry" if key in self.queue.failures else "timer"]
        about = {"trimtab.kind": kind, "k8s.namespace.name": key[0], "trimtab.name": key[1]}
        with tracing.span(f"reconcile {kind.rpartition('/')[2]}", {**about, "trimtab.woken_by": woken_by}):
            result = await self._reconcile(key)
            tracing.annotate({"trimtab.outcome": result.outcome})
            return result

    async def _reconcile(self, key: Key) -> ReconcileResult:
        self._dependencies.forget(key)
        depth, looping = self._loops.begin(key)
        formatting.subject.set((self.reconciler.kind, *key))
        redaction.handled.set({})
        try:
            entry = self._parents.get(key) or await self._deselected(key)
        except UserError as error:
            log.error("%s", error)
            return ReconcileResult("error")
        state, lost = self._states.pop(key, NO_STATE), self._lost.pop(key, [])
        if entry is None:
            return ReconcileResult("success")
        view = ParentView(self.reconciler, self._cache, self._dependencies, entry)
        if not view.served:  # Its children and its finalizer stay, for the copy of its class.
            return ReconcileResult("success")
        reconciliation = self._reconciliation(view, state)
        reconciliation.looping = looping
        seen = self._seen_changes[key] = set()
        self._views[key] = view
        result = await reconciliation.run()
        await reconciliation.report_recreated(lost)
        del self._seen_changes[key], self._views[key]
        if others := [c for c in self._lost.pop(key, ()) if (c.uid, "") not in reconciliation.commit.written]:
            self._lost[key] = others
        self._states[key] = reconciliation.state
        if self._causes:
            self._causes.discard_writes(key, reconciliation.commit.written)
        # Run again after changes that we did not make. For a deleted parent, that run frees its state.
        if not seen <= reconciliation.commit.written or (entry.uid, "") in seen or view.turned_ready:
            self.queue.add(key)
        if not self.queue.is_wanted(key):  # Only its own writes were seen, and they did not queue it.
            self._loops.discard_causes(key)
        if result.outcome == "stale":  # It is tried again, and says nothing about a loop.
            return result
        return result._replace(wake_in=self._loops.end(key, depth, reconciliation.commit, result.wake_in))

    def _reconciliation(self, view: ParentView, state: ParentState) -> Reconciliation:
        return Reconciliation(view, state, self._shared)

    async def _deselected(self, key: Key) -> CachedObject | None:
        """The parent, if it only lost its label. A watch reports that as a deletion."""
        if not self.reconciler.selective or self._parents.missing:
            return None
        if key[0] and self._cache.namespace not in ("", key[0]):  # The parent belongs to another copy.
            return None
        live = await self._client.get(self.reconciler.kind, key[1], key[0])
        # The watch will deliver a selected one.
        if live is None or self.reconciler.selects(live["metadata"]):
            return None
        return CachedObject.of(self.reconciler.kind, live, self.reconciler.operator)

    def _wake(self, key: Key, entry: CachedObject, gone: bool) -> None:
        if (seen := self._seen_changes.get(key)) is not None:
            seen.add((entry.uid, "" if gone else entry.version))
        else:
            self.queue.add(key)

    def _parent_changed(self, old: CachedObject | None, new: CachedObject | None) -> None:
        if old and new and self.reconciler.resource and _only_status_differs(old, new):
            return  # A status is a reconcile's output. Waking for it would let two writers fight for ever.
        entry = new or old
        if entry and (self._concerns(entry) or (old and self._concerns(old))):
            self._loops.woken(entry.key, old, new, exact=self.reconciler.resource is not None)
            if self._causes:
                self._causes.note_change(entry.key, old, new)
            self._wake(entry.key, entry, gone=new is None)

    def _concerns(self, entry: CachedObject) -> bool:
        """The store may hold other objects of the kind, for reconcilers that read or own it."""
        if not self.reconciler.selective:
            return True
        metadata = entry.metadata()
        marks = {"labels": metadata.labels, "annotations": metadata.annotations}
        return self.reconciler.selects(marks) or self.reconciler.finalizer in metadata.finalizers

    def _related_changed(self, old: CachedObject | None, new: CachedObject | None) -> None:
        for entry in (old, new):
            if entry is None:
                continue
            for reader in self._dependencies.readers_of(entry):
                self._loops.woken(reader, old, new)
                if self._causes:
                    self._causes.note_change(reader, old, new, read=True)
                self.queue.add(reader)
            if key := self._parent_key(entry):
                self._loops.woken(key, old, new)
                if self._causes:
                    self._causes.note_change(key, old, new)
                has_served = key in self._states or key in self._views
                if new is None and has_served and is_stateful(entry.kind, entry.read):
                    self._lost.setdefault(key, []).append(entry)
                self._wake(key, new or entry, gone=new is None)
                if old and old.unready and new and not new.unready and (view := self._views.get(key)):
                    view.turned_ready[old.kind, old.key] = old.unready

    def _state_changed(self, _: KindStore) -> None:
        missing = {store.kind for store in self._stores if store.missing}
        if missing != self._missing:
            self._missing = missing
            for entry in self._parents.all():
                if self._concerns(entry):
                    self.queue.add(entry.key)
        if all(store.synced for store in self._stores):
            self._synced.set()


class _StatusAndMetadata(msgspec.Struct):
    """Without the spec, which may be large."""

    metadata: CachedMetadata
    status: dict[str, Any] = {}


_decode_status = msgspec.json.Decoder(_StatusAndMetadata).decode


def _only_status_differs(old: CachedObject, new: CachedObject) -> bool:
    """False too if the status is for an older generation, so that a wiped status is written again."""
    latest = _decode_status(new.content)
    current = latest.status.get("observedGeneration") == latest.metadata.generation
    return current and old.metadata() == latest.metadata
