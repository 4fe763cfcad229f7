"""Takes an attempt from the end of its scripts to its outputs in the store, and its entry in the cache."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.runner import storing
from trimtab.workflow.runner.cache import lookup
from trimtab.workflow.runner.cache.key import Key, listed
from trimtab.workflow.runner.cache.record import UsageRecord, store_for_resume
from trimtab.workflow.runner.cache.state import CurrentState
from trimtab.workflow.runner.context import Listener, RunContext
from trimtab.workflow.runner.storing import Finished, Unstored
from trimtab.workflow.spec.messages import quote
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.backends.backend import StoreError
from trimtab.workflow.store.store import CacheEntry, entry_path
from trimtab.workflow.store.tree import Damaged, Tree
from trimtab.workflow.store.workspace import Workspace

if TYPE_CHECKING:
    from trimtab.workflow.runner.group.rank import Rank


class OutputCollector:
    def __init__(
        self, key: Key, state: CurrentState, context: RunContext, workspace: Workspace, listener: Listener
    ) -> None:
        self._key, self._state, self._part, self._context = key, state, state.part, context
        self._workspace, self._listener = workspace, listener
        self._unstored = Unstored(context, self._part.name)

    def store(self, outcome: TaskOutcome, trees: Mapping[str, Tree], reads: UsageRecord | None) -> None:
        """Fills in the outcome. Its `miss` says why it is not cached this time, if so."""
        key, context = self._key, self._context
        if missing := [quote(path) for path, tree in trees.items() if not tree]:
            raise BadValue(f'it did not write its output {listed(missing)}. Write it, or mend "outputs"')
        outcome.fingerprint, outcome.stamp = key.fingerprint, os.urandom(16).hex()
        is_cached = reads is not None and not (key.uncached or outcome.miss) and context.is_shared
        entry = lookup.entry_name(key, reads, outcome.image) if reads and is_cached else None
        finished = Finished(self._part.run, outcome, reads.encode() if reads else None, entry)

        def send() -> None:
            outcome.outputs = self._workspace.save_trees(
                trees, [entry_path(entry)] if entry else [], finished.run
            )
            self._record(finished, reads)

        try:
            storing.upload(send, self._listener, outcome.seconds)
        except StoreError as error:
            if self._unstored.keep(finished, trees, self._workspace):
                raise StoreError(
                    f"{error} Its outputs are kept, and the next run only uploads them"
                ) from None
            raise
        self._unstored.remove()

    def _record(self, finished: Finished, reads: UsageRecord | None) -> None:
        outcome, context = finished.outcome, self._context
        if not finished.entry:
            outcome.reads = store_for_resume(reads, context) if reads else None
            return
        # Cache the result before publishing it, so that a refused upload does not lose the work.
        entry = CacheEntry(
            finished.run, outcome.outputs, outcome.results, finished.reads or "", outcome.image
        )
        context.store.remember(finished.entry, entry)
        lookup.remember(self._key, self._state, finished.entry)
        outcome.key, outcome.stamp = finished.entry, finished.entry[-32:]

    def keep_unpublished(self, outcome: TaskOutcome) -> None:
        """For a result that is in the store and not in the cache, when its outputs' URLs refuse it."""
        if reads := not outcome.key and lookup.reads_of(outcome, self._state):
            self._unstored.keep(Finished(self._part.run, outcome, reads.encode(), None), {}, self._workspace)

    def store_earlier_work(self, use_cache: bool) -> TaskOutcome | None:
        """Uploads what an earlier attempt made and could not store, if this one would make the same."""
        if not (finished := self._unstored.find(self._key, self._state, use_cache)):
            return None
        self._listener.notice("it has run already, so its outputs are only uploaded")
        try:
            self._unstored.upload_to(self._context.store)
            self._workspace.reuse(finished.outcome, self._part.run)
        except (Damaged, FileNotFoundError):
            return None
        self._record(finished, UsageRecord.decode(finished.reads or ""))
        self._unstored.remove()
        return finished.outcome

    def hand_in(
        self, rank: "Rank", outcome: TaskOutcome, trees: Mapping[str, Tree], reads: UsageRecord
    ) -> None:
        """For a rank other than 0, which need not write any output."""
        from trimtab.workflow.runner.group.rank import RankResult

        def send() -> None:
            outputs = self._workspace.save_trees({path: tree for path, tree in trees.items() if tree})
            costs = outcome.peak_memory, outcome.cpu_seconds
            rank.hand_in(
                RankResult(rank.number, outputs, reads.encode(), outcome.miss, *costs, outcome.image)
            )

        storing.upload(send, self._listener, outcome.seconds)

    def gather(
        self,
        rank: "Rank",
        outcome: TaskOutcome,
        trees: dict[str, Tree],
        reads: UsageRecord,
        base: Mapping[str, Tree],
    ) -> UsageRecord:
        """For rank 0: adds the others' files to `trees`, and returns what all have read."""
        from trimtab.workflow.runner.group import merging

        gathered, store = rank.gather(), self._context.store
        others = [result for result, _ in gathered]
        for path, own in trees.items():
            theirs = {r.rank: store.tree_of(r.outputs[path]) if path in r.outputs else {} for r in others}
            trees[path] = merging.trees(path, {0: own} | theirs, base.get(path, {}))
        reads, why = merging.records([reads, *(their_reads for _, their_reads in gathered)])
        why = "its ranks ran different images" if any(r.image != outcome.image for r in others) else why
        if why and not (outcome.miss or self._key.uncached):
            self._listener.notice(f"its result is not cached: {why}")
        theirs_why = next((f"for rank {r.rank}, {r.uncached}" for r in others if r.uncached), None)
        outcome.miss = outcome.miss or theirs_why or (None if self._key.uncached else why)
        outcome.peak_memory = max(outcome.peak_memory or 0, *(r.peak_memory or 0 for r in others)) or None
        outcome.cpu_seconds = round(sum((r.cpu_seconds or 0 for r in others), outcome.cpu_seconds or 0), 3)
        return reads
