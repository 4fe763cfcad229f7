"""Deletes unclaimed objects from a shared store while runs use it. claims.py explains the protocol."""

import contextlib
import itertools
import os
import time
from collections.abc import Collection, Iterator
from typing import Self

from trimtab.workflow.core import naming
from trimtab.workflow.spec.paths import STATE_FOLDER
from trimtab.workflow.store import formats
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.backends.backend import Item, StoreError
from trimtab.workflow.store.gc import claims, inventory, retention
from trimtab.workflow.store.gc.inventory import Inventory, at_once
from trimtab.workflow.store.gc.retention import Candidate, Cleaned, Policy
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.tree import join

# A run may have to read a sweep and wait for it, and gc lists all claims for each one.
_SWEEP_NAMES = 20_000


def collect_local_runs(store: Store, policy: Policy, dry_run: bool) -> Cleaned:
    """Keeps every cluster run, because only the cluster knows which of them are still running."""
    collector = Collector(store)
    collector.list_contents(policy)
    runs = [collector.candidate(run, pinned=not _is_local(run)) for run in collector.newest_first()]
    kept, notes = retention.choose(runs, policy, collector.sizes), []
    if (spared := collector.possible_last_successes()) - kept:
        kept = retention.choose(runs, policy, collector.sizes, spared)
        notes.append(
            "The store does not say how the runs of release 0.1.0 ended, so each stays until a later run of "
            "its workflow succeeds. To give one up sooner, delete its folder in "
            f"{store.label}/{claims.CLAIMS}/{claims.LOCAL}/"
        )
    if not all(_is_local(run.run) for run in runs):
        notes.append("What a cluster's runs and schedules use stays. For that, add --cluster.")
    return collector.sweep(kept, dry_run)._replace(notes=tuple(notes))


def _is_local(run: str) -> bool:
    return run.startswith(f"{claims.LOCAL}/")


class Collector:
    """Lists the claims before the objects, so any object that is written later has a newer claim."""

    def __init__(self, store: Store) -> None:
        if store.top.endswith(f"/{STATE_FOLDER}/store"):
            raise StoreError(
                f"{store.label} is a folder's own store. Run gc in that folder, with no --store."
            )
        store.check(create=False)
        if not store.backend.stat(join(store.top, formats.MARKER)):
            raise StoreError(
                f"there is no store at {store.label}: it has no {formats.MARKER}. "
                "For that of a cluster's namespace, add --cluster."
            )
        self._store, self._backend, self._now = store, store.backend, time.time()
        self.inventory = Inventory(store)
        self._tagged = self.inventory.tagged()
        self._contents: dict[str, list[Item]] = {}
        self._adopted: set[str] = set()

    def list_contents(self, policy: Policy) -> None:
        self._contents = inventory.contents(self._store)
        if policy.max_size is not None:
            # Read all claims in parallel now, since each run's size is then computed in turn.
            self.inventory.needs(self.inventory.runs)

    def newest_first(self) -> list[str]:
        def last_written(run: str) -> tuple[float, str]:
            return max(
                (item.modified, os.path.basename(name)) for name, item in self.inventory.runs[run].items()
            )

        return sorted(self.inventory.runs, key=last_written, reverse=True)

    def candidate(self, run: str, pinned: bool) -> Candidate:
        ages = {name: max(0.0, self._now - item.modified) for name, item in self.inventory.runs[run].items()}
        is_running = any(
            name.endswith(claims.RUNNING) and age < claims.RUN_IS_DEAD for name, age in ages.items()
        )
        last = self._last_mark(run)
        succeeded = None if not last or last.endswith(claims.PARTLY) else last.endswith(claims.SUCCEEDED)
        named = (name.removesuffix(claims.WORKFLOW)[-16:] for name in ages if name.endswith(claims.WORKFLOW))
        origin, _, name = run.partition("/")
        workflow = max(named, default=claims.workflow_id(naming.workflow_of(name)))
        pinned = pinned or is_running or run in self._tagged
        return Candidate(run, f"{origin}/{workflow}", min(ages.values()), pinned, succeeded)

    def _last_mark(self, run: str) -> str:
        """A resumed run has several marks, and the last one counts."""
        marks = (name for name in self.inventory.runs[run] if not name.endswith((".json", claims.WORKFLOW)))
        return max(marks, default="")

    def possible_last_successes(self) -> set[str]:
        """The local runs with no mark, as those of 0.1.0, after which no run is known to have succeeded."""
        found, succeeded = set(), set()
        for run in filter(_is_local, self.newest_first()):
            # By the run's name, since one with no mark may not have stored its workflow's name either.
            workflow, mark = naming.workflow_of(run), self._last_mark(run)
            if mark.endswith(claims.SUCCEEDED):
                succeeded.add(workflow)
            elif not mark and workflow not in succeeded:
                found.add(run)
        return found

    def sizes(self, *runs: str) -> dict[str, int]:
        items = [item for name in self.inventory.needs(runs) for item in self._contents.get(name, ())]
        items += [item for run in runs for item in self.inventory.runs.get(run, {}).values()]
        return {item.name: item.size for item in items}

    def adopt(self, run: str, paths: Collection[str], dry_run: bool) -> None:
        """Keeps these objects. If the run has no claim yet, writes one, so that any other gc keeps them."""
        self._adopted.update(paths)
        if run not in self.inventory.runs and not dry_run:
            origin, _, name = run.partition("/")
            claims.Claims(self._backend, self._store.top, origin, name, lambda _: None).add(paths)

    def sweep(self, kept: Collection[str], dry_run: bool) -> Cleaned:
        kept = set(kept)
        needed = self.inventory.needs(kept) | self.inventory.with_files(self._adopted)
        unneeded = [name for name in self._contents if name not in needed]
        abandoned = self._abandoned_files()
        if not dry_run:
            unneeded = self._delete_unless_claimed(unneeded, kept)
            kept |= self._wanted_since(kept, unneeded)
        runs = sorted(self.inventory.runs.keys() - kept)
        # Claims go last, so that the next gc finishes what this one could not.
        rest = [*abandoned, *(item for run in runs for item in self.inventory.runs[run].values())]
        gone = [item for name in unneeded for item in self._contents[name]] + rest
        if not dry_run:
            at_once(self._backend.delete, [item.name for item in rest])
            disk.remove_if_empty(() if self._backend.remote else {os.path.dirname(i.name) for i in gone})
        everything = itertools.chain(
            abandoned, *self._contents.values(), *(r.values() for r in self.inventory.runs.values())
        )
        size = sum(item.size for item in gone)
        return Cleaned(
            runs=[run.partition("/")[2] for run in runs if not claims.is_folder(run)],
            entries=sum(name.startswith("cache/") for name in unneeded),
            size=size,
            left=sum(item.size for item in everything) - size,
        )

    def _wanted_since(self, kept: set[str], deleted: list[str]) -> set[str]:
        """The runs that have just written something or got a tag. A tag is too late once deletion began."""
        changed, tagged = self.inventory.refresh(), self.inventory.tagged() - kept
        return changed | {run for run in tagged if self.inventory.needs([run]).isdisjoint(deleted)}

    def _delete_unless_claimed(self, unneeded: list[str], kept: set[str]) -> list[str]:
        """Returns what it deleted, and adds to `kept` the runs that have changed."""
        deleted: list[str] = []
        spared: set[str] = set()
        if unneeded:
            # Test the permission to delete with an empty sweep, which blocks no run if it is left behind.
            with _Sweep(self._store, ()).published():
                pass
        for start in range(0, len(unneeded), _SWEEP_NAMES):
            batch = unneeded[start : start + _SWEEP_NAMES]
            with _Sweep(self._store, batch).published() as sweep:
                changed = self._wanted_since(kept, deleted)
                kept |= changed
                spared |= self.inventory.needs(changed)
                batch = [name for name in batch if name not in spared]
                for _, names in itertools.groupby(batch, key=lambda name: name.partition("/")[0]):
                    at_once(sweep.delete, [item.name for name in names for item in self._contents[name]])
            deleted += batch
        return deleted

    def _abandoned_files(self) -> list[Item]:
        """The sweeps and half-written files that dead processes have left."""
        found = [item for _, item in inventory.below(self._store, claims.SWEEPS)]
        if not self._backend.remote:
            blobs = inventory.below(self._store, "blobs")
            found += [item for path, item in blobs if path[3:].startswith(disk.PARTIAL)]
        return [item for item in found if self._now - item.modified > claims.RUN_IS_DEAD]


class _Sweep:
    """A file that lists the objects which gc is about to delete. It is a lease, so it must be renewed."""

    def __init__(self, store: Store, names: Collection[str]) -> None:
        self._backend, self._names = store.backend, names
        self._name = join(store.top, f"{claims.SWEEPS}/{claims.unique()}.json")
        self._written = _clocks()
        self._in_doubt = False

    @contextlib.contextmanager
    def published(self) -> Iterator[Self]:
        try:
            self._renew()
            with claims.repeating(self._renew, claims.SWEEP_LEASE / 6):
                yield self
        finally:
            # A deletion that got no answer may still happen, so then the sweep is left to expire.
            if not self._in_doubt:
                self._backend.delete(self._name)

    def _renew(self) -> None:
        began = _clocks()
        self._check_lease()
        claims.write_names(self._backend, self._name, self._names)
        self._check_lease()
        self._written = began

    def _check_lease(self) -> None:
        if any(now - then > claims.SWEEP_LEASE for now, then in zip(_clocks(), self._written, strict=True)):
            raise StoreError("gc was held up for so long that runs no longer wait for it. Run it again.")

    def delete(self, name: str) -> None:
        self._check_lease()
        try:
            self._backend.delete(name)
        except StoreError:
            self._in_doubt = True
            raise


def _clocks() -> tuple[float, float]:
    """Both are needed: wall time may be set back, and monotonic time stops while a laptop sleeps."""
    return time.time(), time.monotonic()
