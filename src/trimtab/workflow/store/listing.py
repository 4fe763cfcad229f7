"""Reads a folder of small objects, and fetches only those that have changed since it last did."""

import contextlib
import hashlib
import os
import re
import threading
import time
from typing import NamedTuple

import msgspec

from trimtab.workflow.store.backends.backend import Backend, Item
from trimtab.workflow.store.backends.disk import read_chunks, write_whole
from trimtab.workflow.store.formats import UNREADABLE
from trimtab.workflow.store.store import in_parallel

# Fewer objects than this are fetched in one round of requests, so they need no copy on disk.
_THREADS = 32
_SECONDS_BETWEEN_SAVES = 60.0
# Each object's version and text, by its name.
_Copies = dict[str, tuple[str | None, str]]


class Listed(NamedTuple):
    text: str
    modified: float


class Listing:
    def __init__(self, backend: Backend, folder: str, pattern: str, url: str | None = None) -> None:
        """With the store's `url`, copies are kept in the user's cache folder for the next process."""
        self._backend, self._folder, self._pattern = backend, folder, re.compile(pattern)
        self._file = url and _cache_file(f"{url} {folder}")
        self._copies: _Copies | None = None
        self._next_save, self._lock = 0.0, threading.Lock()

    def read(self) -> dict[str, Listed]:
        """The objects whose names match the pattern."""
        start = len(self._folder) + 1
        with self._lock:
            items = {item.name[start:]: item for item in self._backend.list(self._folder)}
            items = {name: item for name, item in items.items() if self._pattern.fullmatch(name)}
            known = self._load() if self._copies is None else self._copies
            copies = {
                name: copy
                for name, item in items.items()
                if item.version and (copy := known.get(name)) and copy[0] == item.version
            }
            changed = [item for name, item in items.items() if name not in copies]
            for item, text in zip(changed, self._fetch_all(changed), strict=True):
                if text is not None:
                    copies[item.name[start:]] = item.version, text
            self._copies = copies
            if copies != known and len(copies) > _THREADS:
                self._save()
        return {name: Listed(text, items[name].modified) for name, (_, text) in copies.items()}

    def _fetch_all(self, items: list[Item]) -> list[str | None]:
        at_once = self._backend.remote and len(items) > 1
        return in_parallel(self._fetch, items, _THREADS) if at_once else list(map(self._fetch, items))

    def _fetch(self, item: Item) -> str | None:
        """None if it has been deleted since it was listed."""
        with contextlib.suppress(FileNotFoundError):
            return b"".join(self._backend.read(item.name)).decode(errors="replace")
        return None

    def _load(self) -> _Copies:
        with contextlib.suppress(OSError, *UNREADABLE):
            return msgspec.json.decode(b"".join(read_chunks(self._file)), type=_Copies) if self._file else {}
        return {}

    def _save(self) -> None:
        if self._file and time.monotonic() >= self._next_save:
            self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES
            with contextlib.suppress(OSError, UnicodeError):
                write_whole(self._file, [msgspec.json.encode(self._copies)], 0o600)


def _cache_file(key: str) -> str:
    top = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return f"{top}/trimtab/listings/{hashlib.sha256(os.fsencode(key)).hexdigest()[:32]}.json"
