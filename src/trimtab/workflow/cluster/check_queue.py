"""Checks small workflows at once and larger ones in the background, so that small ones never wait."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import Generic, TypeVar

from trimtab import Condition, Desired
from trimtab.errors import UserError
from trimtab.workflow.cluster import checking
from trimtab.workflow.spec import budget
from trimtab.workflow.spec.budget import Budget

T = TypeVar("T")

# A check starts with a small budget, on the caller's thread. Each time that it runs out, it starts again in
# the next thread with a larger one. So an ordinary workflow never waits for a huge one.
_QUICK_STEPS = 5_000
_MEDIUM_STEPS, _MEDIUM_EXTENSION = 20_000, 600_000
_MEDIUM, _LARGE = ThreadPoolExecutor(1, "check-medium"), ThreadPoolExecutor(1, "check-large")
# A reconcile that waits occupies a worker. When more checks than this are queued, it comes back later.
_MOST_WAITING = 4
# Deletion triggers no reconcile, so the oldest results are evicted.
_KEPT = 64


class Check(Generic[T]):
    def __init__(self, function: Callable[[], T], limited: bool) -> None:
        """`function` raises UserError to refuse the workflow."""
        self._limited = limited
        # A refusal is kept as text, since its traceback would keep all that was parsed alive.
        self._outcome: Future[tuple[T] | str] = Future()
        self.quick = self._attempt(function, Budget(_QUICK_STEPS, _QUICK_STEPS))
        if not self.quick:
            _MEDIUM.submit(self._medium, function)

    @property
    def done(self) -> bool:
        return self._outcome.done()

    def result(self) -> T:
        """Blocks until the check has ended."""
        if isinstance(outcome := self._outcome.result(), str):
            raise UserError(outcome)
        return outcome[0]

    async def wait(self) -> T:
        if not self.done:
            await asyncio.shield(asyncio.wrap_future(self._outcome))
        return self.result()

    def _medium(self, function: Callable[[], T]) -> None:
        if not self._attempt(function, Budget(_MEDIUM_STEPS, _MEDIUM_EXTENSION)):
            _LARGE.submit(self._large, function)

    def _large(self, function: Callable[[], T]) -> None:
        if not self._attempt(function, checking.full_budget() if self._limited else None):
            self._outcome.set_result(checking.TOO_COSTLY)

    def _attempt(self, function: Callable[[], T], allowed: Budget | None) -> bool:
        """Says whether the budget was enough."""
        try:
            with budget.limited(allowed):
                self._outcome.set_result((function(),))
        except budget.Exceeded:
            return False
        except UserError as error:
            self._outcome.set_result(str(error))
        except Exception as error:
            self._outcome.set_exception(error)
        return True


class CheckQueue(Generic[T]):
    def __init__(self) -> None:
        self._checks: OrderedDict[Hashable, Check[T]] = OrderedDict()
        self._lock = threading.Lock()

    def start(self, key: Hashable, function: Callable[[], T], limited: bool = True) -> Check[T]:
        """The check that was started for `key`, or else a new one."""
        with self._lock:
            if key not in self._checks:
                for old in [old for old, other in self._checks.items() if other.done][:-_KEPT]:
                    del self._checks[old]
                self._checks[key] = Check(function, limited)
            self._checks.move_to_end(key)
            return self._checks[key]

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._checks.pop(key, None)

    def postponed(self, check: Check[T]) -> Desired | None:
        """What a reconcile returns in place of waiting, if many checks are queued."""
        with self._lock:
            queued = 0 if check.done else sum(not other.done for other in self._checks.values())
        if queued <= _MOST_WAITING:
            return None
        pending = Condition("Ready", False, "Pending", "waiting for its file to be checked")
        # However many wait, together they come back 50 times a second.
        return Desired(conditions=[pending], wake=timedelta(seconds=queued / 50))
