"""Chooses the runs that `trimtab gc` keeps."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple


class Policy(NamedTuple):
    """A run stays if it is among the `keep` newest, or is within each of the limits that are set."""

    keep: int = 0
    older_than: float | None = None
    max_size: int | None = None


EVERY_RUN = Policy(keep=sys.maxsize)


class Candidate(NamedTuple):
    run: str
    workflow: str
    age: float
    # It stays whatever the policy says.
    pinned: bool = False
    # None if that is not known, or if it ran only some of its tasks.
    succeeded: bool | None = None


class Cleaned(NamedTuple):
    runs: list[str]
    entries: int
    size: int
    # The bytes that stay.
    left: int
    notes: tuple[str, ...] = ()


def choose(
    newest_first: Iterable[Candidate],
    policy: Policy,
    needs: Callable[[str], Mapping[str, int]],
    spared: Collection[str] = (),
) -> set[str]:
    """`needs` gives the size of each object that a run needs. A shared object counts once.

    The `spared` runs stay whatever the policy says, and count towards its limits.
    """
    optional, seen = [], Counter[str]()
    newest_first = list(newest_first)
    kept = _newest_successes(newest_first).union(spared)
    for candidate in newest_first:
        # Pinned runs do not count towards `keep`, so a running one cannot displace a finished one.
        seen[candidate.workflow] += not candidate.pinned
        if candidate.run in kept or candidate.pinned or seen[candidate.workflow] <= policy.keep:
            kept.add(candidate.run)
        elif policy.max_size is not None if policy.older_than is None else candidate.age < policy.older_than:
            optional.append(candidate.run)
    if policy.max_size is None:
        return kept.union(optional)
    counted = {name: size for run in kept for name, size in needs(run).items()}
    total = sum(counted.values())
    for run in optional:
        added = {name: size for name, size in needs(run).items() if name not in counted}
        if (total := total + sum(added.values())) > policy.max_size:
            break
        counted |= added
        kept.add(run)
    return kept


def _newest_successes(newest_first: list[Candidate]) -> set[str]:
    """Each workflow's newest success, or else its newest run that may have succeeded."""
    found: dict[str, str] = {}
    for wanted in (True, None):
        for candidate in newest_first:
            if candidate.succeeded is wanted and not (candidate.pinned and wanted is None):
                found.setdefault(candidate.workflow, candidate.run)
    return set(found.values())


def success(state: str, only: Collection[str]) -> bool | None:
    return state == "succeeded" and (None if only else True)
