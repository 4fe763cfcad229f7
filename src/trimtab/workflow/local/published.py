"""Reads the runs that machines have published in a shared store. publishing.py writes them."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import structs

from trimtab.errors import UserError
from trimtab.workflow.core import naming
from trimtab.workflow.core.records import Record, Shape, Summary
from trimtab.workflow.local import history
from trimtab.workflow.local.history import Moment
from trimtab.workflow.store.backends.backend import Item
from trimtab.workflow.store.formats import UNREADABLE
from trimtab.workflow.store.listing import Listing
from trimtab.workflow.store.store import RUN_NAME, SUMMARIES, Store, history_path, summary_path
from trimtab.workflow.store.tree import join

# A run rewrites its summary this often. One that has missed several turns counts as crashed.
HEARTBEAT, SILENCE = 30.0, 180.0
_ABANDONED = {"running": "failed", "pending": "cancelled", "waiting": "cancelled"}
_summaries = msgspec.json.Decoder(Summary)


class PublishedRuns:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._listing = Listing(store.backend, join(store.top, SUMMARIES), rf"{RUN_NAME}\.json", store.label)
        self._decoded: dict[str, tuple[str, Summary | None]] = {}

    def summaries(self) -> list[Summary]:
        """Leaves out a damaged one, as the list of a folder's runs does."""
        decoded, found = {}, []
        for file, (text, modified) in self._listing.read().items():
            known, summary = self._decoded.get(file, (None, None))
            if known != text:
                summary = _decode(text, file.removesuffix(".json"), self._store)
            decoded[file] = text, summary
            if summary:
                found.append(crashed(summary) if _is_silent(summary, modified) else summary)
        self._decoded = decoded
        return found


class PublishedRun:
    """Once the run has ended, reading it again takes one request."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._folder = join(store.top, history_path(name))
        self._known: tuple[Item, Summary] | None = None
        # The summary's version when each file was last read, if the run had ended by then.
        self._journal_at: str | None = None
        self._notices: tuple[str | None, list[str]] = None, []

    def stat(self) -> Item | None:
        return self._store.backend.stat(join(self._store.top, summary_path(self._name)))

    def summary(self) -> Summary:
        if (item := self.stat()) is None:
            raise UserError(f"gc has removed {self._name} from {self._store.label}.")
        if self._known and item.version and item.version == self._known[0].version:
            summary = self._known[1]
        elif found := _decode(self._read(item.name).decode(errors="replace"), self._name, self._store):
            summary = found
        else:
            raise UserError(f"the history of {self._name} in {self._store.label} is damaged.")
        self._known = item, summary
        return crashed(summary) if _is_silent(summary, item.modified) else structs.replace(summary)

    @property
    def _ended_version(self) -> str | None:
        return self._known[0].version if self._known and self._known[1].state != "running" else None

    def graph(self) -> dict[str, Shape]:
        return self._store.get(f"{self._folder}/{history.GRAPH}", dict[str, Shape]) or {}

    def notices(self) -> list[str]:
        if not (version := self._ended_version) or version != self._notices[0]:
            text = self._read(f"{self._folder}/{history.NOTICES}").decode(errors="replace")
            self._notices = version, text.splitlines()
        if self._known and _is_silent(self._known[1], last := self._known[0].modified):
            silence = (
                f"{self._name} has not reported since {naming.timestamp(last)}, so it counts as failed. "
                "It has crashed or is paused, or its machine is asleep or offline."
            )
            return [*self._notices[1], silence]
        return self._notices[1]

    def events_since(self, offset: int) -> tuple[Iterator[Record | Moment | None], int]:
        backend, data = self._store.backend, b""
        if not (version := self._ended_version) or version != self._journal_at:
            item = backend.stat(f"{self._folder}/{history.JOURNAL}")
            if item and item.size > offset:
                data = backend.read_part(item.name, offset, item.size)
            else:
                # Only now, so that a reader that was interrupted gets the same lines again.
                self._journal_at = version
        return history.events_in(data, offset)

    def _read(self, name: str) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return b"".join(self._store.backend.read(name))
        return b""


def crashed(summary: Summary) -> Summary:
    counts = Counter[str]()
    for state, count in summary.counts.items():
        counts[_ABANDONED.get(state, state)] += count
    return structs.replace(summary, state="failed", counts=dict(counts))


def _is_silent(summary: Summary, modified: float) -> bool:
    return summary.state == "running" and time.time() - modified > SILENCE


def _decode(text: str, name: str, store: Store) -> Summary | None:
    try:
        summary = _summaries.decode(text)
    except UNREADABLE:
        return None
    # The writer may know the store by another URL, and its folders are not on this machine.
    summary.run, summary.store, summary.outputs_folder, summary.tags = name, store.label, None, []
    return summary
