"""Removes old runs, and the data in the folder's store that no other run needs."""

import contextlib
import functools
import os
import time
from collections.abc import Iterator
from typing import NoReturn

from msgspec import structs

from trimtab.errors import UserError
from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.local import history
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.gc.retention import EVERY_RUN, Candidate, Cleaned, Policy, choose, success
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.store import Store, blob_paths, paths_to_reuse
from trimtab.workflow.store.tree import Damaged


def collect(state: StateFolder, policy: Policy, dry_run: bool) -> Cleaned:
    if not state.path.is_dir():
        return Cleaned([], 0, 0, 0)
    with state.lock(_refuse):
        store, now = state.store(None), time.time()
        store.check(create=False)
        # Cache entries are deleted first and blobs last, so that a crash leaves no dangling reference.
        held = {
            item.name: item.size
            for part in ("cache", "manifests", "blobs")
            for item in store.backend.list(f"{store.top}/{part}")
        }

        def own(run: str) -> dict[str, int]:
            return {item.name: item.size for item in store.backend.list(str(state.runs / run))}

        @functools.cache
        def needs(run: str) -> dict[str, int]:
            names = (f"{store.top}/{path}" for path in _paths(store, RunFolder(state.runs / run)))
            return own(run) | {name: held[name] for name in names if name in held}

        candidates = [
            Candidate(
                s.run, s.file, max(0.0, now - s.started), s.state == "running", success(s.state, s.only)
            )
            for s in history.summaries(state)
        ]
        # A run whose run.json is damaged is no candidate, and its journal may still name outputs.
        everything = policy == EVERY_RUN
        kept = set(history.names(state)) if everything else choose(candidates, policy, needs)
        needed = {name: size for run in kept for name, size in needs(run).items()}
        # gc holds the folder's lock, so a live run is a queued one. It starts when gc has finished.
        runs = sorted(
            run for run in set(history.names(state)) - kept if not RunFolder(state.runs / run).is_live()
        )
        unneeded = [name for name in held if name not in needed]
        size = sum(map(held.__getitem__, unneeded)) + sum(sum(own(run).values()) for run in runs)
        if not dry_run:
            for name in unneeded:
                store.backend.delete(name)
            disk.remove_if_empty({os.path.dirname(name) for name in unneeded})
            for path in (*(state.runs / run for run in runs), state.scratch):
                disk.remove(path)
            _forget_missing_files(state)
        entries = sum(name.startswith(f"{store.top}/cache/") for name in unneeded)
        note = f"Your own files that runs set aside stay in {state.replaced}, until you delete them."
        return Cleaned(runs, entries, size, sum(needed.values()), (note,) if state.replaced.is_dir() else ())


def _refuse() -> NoReturn:
    raise UserError("a run is using this folder. Try again when it has ended.")


def _paths(store: Store, run: RunFolder) -> Iterator[str]:
    for record in run.earlier().values():
        with contextlib.suppress(Damaged):
            yield from paths_to_reuse(structs.replace(record, outputs={}))
        # One at a time, so that a damaged digest does not hide the other outputs.
        for path, artifact in record.outputs.items():
            with contextlib.suppress(Damaged):
                yield from paths_to_reuse(TaskOutcome(state=record.state, outputs={path: artifact}))
                yield from blob_paths(store.tree_of(artifact))


def _forget_missing_files(state: StateFolder) -> None:
    digests = Ledger(state.digests)
    digests.delete([path for path in digests.items if not os.path.exists(state.root / path)])
