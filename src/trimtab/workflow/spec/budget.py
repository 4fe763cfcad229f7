"""Counts the work of checking a workflow, so that the operator can stop at a limit.

Work is counted and not timed, so a workflow gets the same answer on every machine. The weights were
measured so that a step takes about a microsecond. Outside `limited`, nothing is counted.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from msgspec import Struct


class Exceeded(Exception):
    pass


class Budget(Struct):
    limit: float
    # How much `reserve` may still allow.
    extension: float = 0
    spent: float = 0
    # Work that a later stage will need.
    expected: float = 0
    compiled: set[str] = set()


_current: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextlib.contextmanager
def limited(budget: Budget | None) -> Iterator[None]:
    token = _current.set(budget)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Budget | None:
    return _current.get()


def spend(steps: float) -> None:
    """Raises Exceeded at the limit. Call it before the work, if the amount is known by then."""
    if (budget := _current.get()) is not None:
        if budget.spent + steps > budget.limit:
            raise Exceeded
        budget.spent += steps


def expect(steps: float) -> None:
    if (budget := _current.get()) is not None:
        budget.expected += steps


def reserve(steps: float) -> None:
    """Charges the estimated work that follows once a workflow is accepted, such as planning its run."""
    if (budget := _current.get()) is not None:
        if steps > budget.extension:
            raise Exceeded
        budget.extension -= steps


def spend_on_glob(pattern: str) -> None:
    """Charges for compiling the pattern, the first time that it is seen."""
    if (budget := _current.get()) is not None and pattern not in budget.compiled:
        budget.compiled.add(pattern)
        brackets = pattern.count("[")
        # fnmatch searches to the end for each "[", and `re` visits each character of a range.
        ranges = pattern.count("-") * (15 if pattern.isascii() else 8000) if brackets else 0
        spend(60 + 40 * (pattern.count("*") + brackets) + len(pattern) * (3 + brackets / 10) + ranges)
