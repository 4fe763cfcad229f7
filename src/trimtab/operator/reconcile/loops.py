"""Detects reconciles whose own updates keep triggering the next reconcile, and slows them down."""

import math
import time
from collections import OrderedDict
from dataclasses import dataclass

from trimtab.operator.cache.store import CachedObject, Key
from trimtab.operator.reconcile import conflicts
from trimtab.operator.reconcile.commit import Commit

FREE_PASSES = 20  # Far more than a reconcile needs to settle.
LOOP_GAP_SECONDS = 2.0  # Passes that are further apart cost little, and are more likely to be real work.


@dataclass(slots=True)
class _LastPass:
    """A parent's last pass, if it only changed objects that already existed."""

    key: Key
    depth: int  # How many such passes led to it, each waking the next.
    written: set[tuple[str, str]]
    what: str
    next_at: float  # When the loop may go on.
    timer_at: float


class LoopDetector:
    """Tracks one controller's reconciles. A loop may involve several of its parents."""

    def __init__(self) -> None:
        self._passes: OrderedDict[Key, _LastPass] = OrderedDict()
        self._writers: dict[str, _LastPass] = {}  # By the uid of what they wrote.
        # What woke each parent: uids, each with its version unless only the status changed. None if it was a
        # change that we did not cause.
        self._causes: dict[Key, set[tuple[str, str]] | None] = {}

    def woken(
        self, key: Key, old: CachedObject | None, new: CachedObject | None, *, exact: bool = False
    ) -> None:
        """Records why a parent was woken. Without `exact`, a status change counts as caused by our write."""
        if not (old and new and new.uid in self._writers):
            self._causes[key] = None
        elif (causes := self._causes.setdefault(key, set())) is not None:
            generation = new.metadata().generation
            reaction = not exact and generation and generation == old.metadata().generation
            causes.add((new.uid, "" if reaction else new.version))

    def pause(self, key: Key) -> float:
        """How long the parent's next reconcile must wait. Outside changes and timers are never delayed."""
        last = self._passes.get(key)
        if last is None or last.depth < FREE_PASSES or self._depth(key) < FREE_PASSES:
            return 0
        return max(min(last.next_at, last.timer_at) - time.monotonic(), 0)

    def begin(self, key: Key) -> tuple[int, str]:
        """The depth of the pass that starts now, and what to report if it is part of a loop."""
        depth, last = self._depth(key), self._passes.get(key)
        self._causes.pop(key, None)
        if last is None or depth < FREE_PASSES:
            return depth, ""
        return depth, (
            f"Each pass changes {last.what}, which starts the next, so passes are slowed down. "
            "Return the same content until something has changed, with no fresh time or random value."
        )

    def discard_causes(self, key: Key) -> None:
        self._causes.pop(key, None)

    def end(self, key: Key, depth: int, commit: Commit, wake_in: float | None) -> float | None:
        """Returns when to look at the parent again."""
        now = time.monotonic()
        self._forget(key)
        while self._passes and next(iter(self._passes.values())).next_at + LOOP_GAP_SECONDS < now:
            self._forget(next(iter(self._passes)))
        # It is no loop if the reconcile created or deleted something, or asked to run again at once.
        if not commit.written or commit.created or commit.deleted or (wake_in is not None and wake_in < 1):
            return 0 if depth >= FREE_PASSES else wake_in  # One more pass takes the condition away.
        pause = conflicts.doubling_pause(depth - FREE_PASSES) if depth >= FREE_PASSES else 0.0
        timer = math.inf if wake_in is None else wake_in
        what = min(commit.updated, default="the status")
        last = self._passes[key] = _LastPass(key, depth, commit.written, what, now + pause, now + timer)
        self._writers.update((uid, last) for uid, _ in commit.written)
        return min(pause, timer) if pause else wake_in

    def _depth(self, key: Key) -> int:
        last, causes = self._passes.get(key), self._causes.get(key, set())
        if causes is None:
            return 0
        if not causes:  # A timer neither starts a loop nor ends one.
            return last.depth + 1 if last and last.depth >= FREE_PASSES else 0
        now, depths = time.monotonic(), []
        for uid, version in causes:
            writer = self._writers.get(uid)
            if writer is None or writer.next_at + LOOP_GAP_SECONDS < now:
                return 0
            if writer is last and version and (uid, version) not in writer.written:
                return 0
            depths.append(writer.depth)
        return min(depths) + 1

    def _forget(self, key: Key) -> None:
        if last := self._passes.pop(key, None):
            for uid, _ in last.written:
                if self._writers.get(uid) is last:
                    del self._writers[uid]
