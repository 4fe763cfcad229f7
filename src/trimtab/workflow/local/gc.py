"""Removes old runs, and the data in the folder's store that no other run needs."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from msgspec import structs

from trimtab.errors import UserError
from trimtab.workflow.core.records import Record, Summary, TaskOutcome
from trimtab.workflow.lineage import origin
from trimtab.workflow.local import history, tags
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.backends.backend import StoreError
from trimtab.workflow.store.gc.retention import EVERY_RUN, Candidate, Cleaned, Policy, choose, success
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.store import Store, blob_paths, paths_to_reuse
from trimtab.workflow.store.tag_folder import TagFolder
from trimtab.workflow.store.tree import Damaged


def collect(state: StateFolder, policy: Policy, dry_run: bool) -> Cleaned:
    if not state.path.is_dir():
        return Cleaned([], 0, 0, 0)
    with state.lock(_refuse), tags.lock(state):
        store = state.store(None)
        store.check(create=False)
        # Cache entries are deleted first and blobs last, so that a crash leaves no dangling reference.
        held = {
            item.name: item.size
            for part in ("cache", "manifests", "blobs")
            for item in store.backend.list(f"{store.top}/{part}")
        }

        def files(folder: Path) -> dict[str, int]:
            return {item.name: item.size for item in store.backend.list(str(folder))}

        @functools.cache
        def needs(run: str) -> dict[str, int]:
            records = RunFolder(state.runs / run).earlier().values()
            paths = (*_paths(store, records), *_origin_paths(store, origins.get(run)))
            names = (f"{store.top}/{path}" for path in paths)
            found = files(state.runs / run) | {name: held[name] for name in names if name in held}
            # A cached task shows the log and the curves of the run that made it.
            for maker in {os.path.basename(r.cached_from) for r in records if r.cached_from}:
                found |= files(RunFolder(state.runs / maker).logs)
            return found

        summaries, notes = history.summaries(state), list[str]()
        origins = {summary.run: summary.origin for summary in summaries}
        every = {name for name in history.names(state) if history.exists(state, name)}
        # A run whose run.json is damaged is no candidate, and its journal may still name outputs.
        kept = every if policy == EVERY_RUN else _choose(state, summaries, policy, needs, notes)
        # gc holds the folder's lock, so a live run is a queued one. It starts when gc has finished.
        removed = [
            folder
            for run in sorted(set(history.names(state)) - kept)
            if not (folder := RunFolder(state.runs / run)).is_live()
        ]
        needed = {name: size for run in kept for name, size in needs(run).items()}
        held |= {name: needed.pop(name) for name in _half_written(state, needed)}
        unneeded = [name for name in held if name not in needed]
        size = sum(map(held.__getitem__, unneeded))
        size += sum(n for run in removed for name, n in files(run.path).items() if name not in needed)
        if not dry_run:
            for name in unneeded:
                store.backend.delete(name)
            disk.remove_if_empty({os.path.dirname(name) for name in unneeded})
            for run in removed:
                _remove(run, keep_logs=not needed.keys().isdisjoint(files(run.logs)))
            for path in (state.scratch, state.path / "shared"):
                disk.remove(path)
            _forget_missing_files(state)
            # The next run builds what it needs from uv's cache, and the locks say with which versions.
            for path in state.environments.glob("*"):
                if path.suffix != ".lock":
                    disk.remove(path)
        entries = sum(name.startswith(f"{store.top}/cache/") for name in unneeded)
        if state.replaced.is_dir():
            notes.append(
                f"Your own files that runs set aside stay in {state.replaced}, until you delete them."
            )
        if disk.has_content(str(state.unstored)):
            notes.append(
                f"Outputs that a shared store refused stay in {state.unstored}, until a run uploads them."
            )
        runs = [run.name for run in removed if run.name in every]
        return Cleaned(runs, entries, size, sum(needed.values()), tuple(notes))


def _choose(
    state: StateFolder,
    summaries: list[Summary],
    policy: Policy,
    needs: Callable[[str], dict[str, int]],
    notes: list[str],
) -> set[str]:
    """The runs to keep. A teammate may have tagged one in its store, so the stores are asked too."""
    tagged, now = {tag.run for tag in tags.in_folder(state).all()}, time.time()

    def keep() -> set[str]:
        candidates = [
            Candidate(
                s.run,
                s.file,
                max(0.0, now - _last_active(s)),
                s.state == "running" or s.run in tagged,
                success(s.state, s.only),
            )
            for s in sorted(summaries, key=_last_active, reverse=True)
        ]
        return choose(candidates, policy, needs) | tagged

    kept = keep()
    for url in sorted({s.store for s in summaries if s.store and s.run not in kept}):
        try:
            tagged |= {tag.run for tag in TagFolder.of(Store.at(url)).all()}
        except (StoreError, OSError) as error:
            tagged |= {s.run for s in summaries if s.store == url}
            notes.append(f"The runs that used {url} stay, since its tags cannot be read: {error}")
    return keep() & set(history.names(state))


def _half_written(state: StateFolder, names: Iterable[str]) -> list[str]:
    """The temporary files that killed runs left in their own folders."""
    found = (Path(name) for name in names if f"/{disk.PARTIAL}" in name and name.startswith(f"{state.runs}/"))
    return [
        str(path)
        for path in found
        if not RunFolder(state.runs / path.relative_to(state.runs).parts[0]).is_live()
    ]


def _last_active(summary: Summary) -> float:
    """Its last end, since a resumed run may have started long before."""
    return (summary.timed_from or summary.started) + (summary.seconds or 0)


def _remove(run: RunFolder, *, keep_logs: bool) -> None:
    for path in [path for path in run.path.iterdir() if path != run.logs] if keep_logs else [run.path]:
        disk.remove(path)


def _refuse() -> NoReturn:
    raise UserError("a run is using this folder. Try again when it has ended.")


def _paths(store: Store, records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        with contextlib.suppress(Damaged):
            yield from paths_to_reuse(structs.replace(record, outputs={}))
        # One at a time, so that a damaged digest does not hide the other outputs.
        for path, artifact in record.outputs.items():
            with contextlib.suppress(Damaged):
                yield from paths_to_reuse(TaskOutcome(state=record.state, outputs={path: artifact}))
                yield from blob_paths(store.tree_of(artifact))


def _origin_paths(store: Store, digest: str | None) -> Iterator[str]:
    with contextlib.suppress(Damaged):
        yield from origin.paths(store, digest) if digest else ()


def _forget_missing_files(state: StateFolder) -> None:
    digests = Ledger(state.digests)
    digests.delete([path for path in digests.items if not os.path.exists(state.root / path)])
