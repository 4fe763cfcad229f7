"""Reads a run's logs: from its folder, from the store, or from the run that a cached task came from."""

import os
from collections.abc import Iterator

from trimtab.workflow.core.records import Record, Summary
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.store.backends.backend import CHUNK, Backend
from trimtab.workflow.store.backends.disk import Disk
from trimtab.workflow.store.store import file_stem, index_logs


class Logs:
    def __init__(self, state: StateFolder, run: Summary) -> None:
        """The run's folder need not exist, as for a run that another machine published."""
        self._state, self._run, self._store_url = state, RunFolder(state.runs / run.run), run.store
        self._offsets: dict[tuple[str, int], int] = {}
        self._listings: dict[str, dict[str, dict[int, str]]] = {}

    def look_again(self) -> None:
        """Call this after each reading of the run, since it may have stored more logs."""
        self._listings.pop(self._run.name, None)

    def read_more(self, record: Record, last: bool) -> Iterator[tuple[int, bytes]]:
        """The chunks since the last call, with their attempts. If `last`, an empty one follows."""
        if record.cached_from:
            yield from ((0, chunk) for chunk in self._elsewhere(record.cached_from, record.name, None))
        for attempt in range(1, record.attempts + 1):
            try:
                with self._run.log(record.name, attempt).open("rb") as log:
                    log.seek(self._offsets.get((record.name, attempt), 0))
                    while chunk := log.read(CHUNK):
                        yield attempt, chunk
                    self._offsets[record.name, attempt] = log.tell()
            except FileNotFoundError:
                if self._store_url and not self._run.logs.is_dir() and (last or not self._run.path.is_dir()):
                    yield from ((attempt, chunk) for chunk in self._more_from_store(record.name, attempt))
        if last:
            yield record.attempts, b""

    def _more_from_store(self, instance: str, attempt: int) -> Iterator[bytes]:
        if not (found := self._find(self._run.name, instance, attempt)):
            return
        backend, name = found
        if offset := self._offsets.get((instance, attempt), 0):
            size = item.size if (item := backend.stat(name)) else 0
            chunks = (backend.read_part(name, at, min(at + CHUNK, size)) for at in range(offset, size, CHUNK))
        for chunk in chunks if offset else backend.read(name):
            self._offsets[instance, attempt] = self._offsets.get((instance, attempt), 0) + len(chunk)
            yield chunk

    def locate(self, record: Record, attempt: int) -> tuple[Backend, str] | None:
        """Where an attempt's log is. Attempt 0 is the last, or the one that a cached task came from."""
        if not attempt and record.cached_from:
            return self._find(record.cached_from, record.name, None)
        attempt = attempt or record.attempts
        if self._run.logs.is_dir() or not self._store_url:
            return Disk(), str(self._run.log(record.name, attempt))
        return self._find(self._run.name, record.name, attempt)

    def _elsewhere(self, run: str, instance: str, attempt: int | None) -> Iterator[bytes]:
        if found := self._find(run, instance, attempt):
            yield from found[0].read(found[1])

    def _find(self, run: str, instance: str, attempt: int | None) -> tuple[Backend, str] | None:
        """One attempt's log, by default the last's."""
        folder = RunFolder(self._state.runs / os.path.basename(run))
        store = self._state.store(None if folder.logs.is_dir() else self._store_url)
        if run not in self._listings:
            here = index_logs(store.backend.list(str(folder.logs))) if folder.logs.is_dir() else None
            self._listings[run] = here or store.logs_of(folder.name)
        by_attempt = self._listings[run].get(file_stem(instance), {})
        name = by_attempt.get(attempt or max(by_attempt, default=0))
        return (store.backend, name) if name else None
