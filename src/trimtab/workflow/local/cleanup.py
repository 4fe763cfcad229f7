"""Removes old runs, and what only they kept in the folder's own store."""

import contextlib
import os
import time
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from trimtab.errors import UserError
from trimtab.workflow.local import history
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.store import disk
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.tree import Damaged


class Cleaned(NamedTuple):
    runs: list[str]
    entries: int
    size: int


def collect(state: StateFolder, keep: int, older_than: float, dry_run: bool) -> Cleaned:
    """A run goes if it is both older than `older_than` seconds, and not among its file's `keep` newest."""
    if not state.path.is_dir():
        return Cleaned([], 0, 0)
    with state.lock(_refuse):
        store, kept, seen = state.store(None), set(), dict[str, int]()
        store.check(create=False)
        for summary in history.summaries(state):
            seen[summary.file] = seen.get(summary.file, 0) + 1
            if seen[summary.file] <= keep or time.time() - summary.started < older_than:
                kept.add(summary.run)
        runs = sorted(set(history.names(state)) - kept)
        needed = _needed(store, (RunFolder(state.runs / run) for run in kept))
        entries, blobs = (
            [item for item in store.backend.list(f"{store.top}/{part}") if item.name not in needed]
            for part in ("cache", "blobs")
        )
        in_runs = [item for run in runs for item in store.backend.list(str(state.runs / run))]
        if not dry_run:
            # What names something goes before what it names, so a crash leaves no promise that is not kept.
            for item in (*entries, *sorted(blobs, key=lambda blob: not _is_manifest(blob.name))):
                store.backend.delete(item.name)
            for path in (*(state.runs / run for run in runs), state.scratch):
                disk.remove(path)
            _forget_missing_files(state)
        return Cleaned(runs, len(entries), sum(item.size for item in (*entries, *blobs, *in_runs)))


def _refuse() -> NoReturn:
    raise UserError("a run is using this folder. Try again when it has ended.")


def _needed(store: Store, runs: Iterable[RunFolder]) -> set[str]:
    needed = set()
    for run in runs:
        for record in run.earlier().values():
            needed |= {store.entry_name(record.key)} if record.key else set()
            for artifact in record.outputs.values():
                with contextlib.suppress(Damaged):
                    needed.add(store.blob_name(artifact.digest))
                    files = (entry for entry in store.tree_of(artifact).values() if entry.kind == "file")
                    needed.update(store.blob_name(entry.content) for entry in files)
    return needed


def _is_manifest(blob: str) -> bool:
    with open(blob, "rb") as file:
        return file.read(4) == b'[[""'


def _forget_missing_files(state: StateFolder) -> None:
    digests = Ledger(state.digests)
    digests.items = {
        path: known for path, known in digests.items.items() if os.path.exists(state.root / path)
    }
    digests.rewrite()
