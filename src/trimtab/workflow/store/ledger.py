"""Key-value maps that last between runs. Each is loaded into memory, and saved in its own SQLite file."""

import contextlib
import json
import os
import threading
import weakref
from collections.abc import Callable, Collection
from json.encoder import encode_basestring_ascii
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from trimtab.workflow.store.line_file import LineFile

if TYPE_CHECKING:
    import sqlite3

# Not WAL, which needs shared memory that some disks lack, and makes even a reader write files.
# Names and values are JSON in ASCII, so a file's name need not be UTF-8.
_SET_UP = """
    PRAGMA synchronous = OFF;
    PRAGMA journal_mode = PERSIST;
    PRAGMA journal_size_limit = 65536;
    CREATE TABLE IF NOT EXISTS items (name TEXT PRIMARY KEY, value TEXT);
"""
_READ = "SELECT CAST('{' || ifnull(group_concat(name || ':' || value), '') || '}' AS BLOB) FROM items"
_SET, _DELETE = "REPLACE INTO items VALUES (?, CAST(? AS TEXT))", "DELETE FROM items WHERE name = ?"
_UNREADABLE = (ValueError, TypeError, RecursionError)
_BATCH = 50_000


class Ledger:
    """Losing an item may cost time, and never gives a wrong result. So a failed write is not an error."""

    def __init__(self, path: Path | None = None, *, writable: bool = True) -> None:
        """With no `path` nothing is saved, and sqlite3 is not imported. A pod's Python does not have it."""
        self.items: dict[str, Any] = {}
        self.path, self._writable = path, writable and path is not None
        self._database: sqlite3.Connection | None = None
        # The changes since the last commit, in order. None is a deletion.
        self._unsaved: list[tuple[str, str | bytes | None]] = []
        self._lock, self._failed = threading.RLock(), False
        if path and os.path.exists(path):
            self._transact(
                lambda database: self.items.update(json.loads(*database.execute(_READ).fetchone()))
            )
        if path and os.path.exists(old := path.with_suffix(".jsonl")):
            self._migrate(old)

    def set(self, name: str, value: Any, *, commit: bool = True) -> None:
        """None deletes the item. Without `commit`, a crash before the next commit loses the change."""
        if self.items.get(name) == value:
            return
        if value is None:
            self.items.pop(name, None)
        else:
            self.items[name] = value
        if self._writable:
            self._unsaved.append((json.dumps(name), None if value is None else json.dumps(value)))
        if commit:
            self.flush()

    def delete(self, names: Collection[str]) -> None:
        for name in list(names):
            self.set(name, None, commit=False)
        self.flush()

    def set_soon(self, name: str, value: list[str]) -> None:
        """A faster `set` without a commit, for the digests of many files."""
        self.items[name] = value
        if self._writable:
            self._unsaved.append((encode_basestring_ascii(name), msgspec.json.encode(value)))
            if len(self._unsaved) >= _BATCH:
                self.flush()

    def flush(self) -> None:
        """Commits all changes so far."""

        def write(database: "sqlite3.Connection") -> None:
            database.executemany(_SET, [(name, value) for name, value in changes.items() if value])
            database.executemany(_DELETE, [(name,) for name, value in changes.items() if not value])

        with self._lock:
            # Other threads may append meanwhile.
            count = len(self._unsaved)
            changes, self._unsaved[:count] = dict(self._unsaved[:count]), []
            if changes:
                self._transact(write)

    def _transact(self, work: "Callable[[sqlite3.Connection], object]") -> None:
        import sqlite3

        assert self.path
        with self._lock:
            try:
                if self._database is None:
                    if self._writable:
                        self.path.parent.mkdir(exist_ok=True)
                    uri = f"{self.path.absolute().as_uri()}?mode={'rwc' if self._writable else 'ro'}"
                    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
                    weakref.finalize(self, database.close)
                    database.executescript(_SET_UP if self._writable else "")
                    self._database = database
                with self._database:
                    work(self._database)
            except (sqlite3.OperationalError, OSError):
                self._failed = True  # The file is locked, or the disk is full.
            except (sqlite3.DatabaseError, *_UNREADABLE):
                # The file is damaged. The next write starts a new one.
                self._database, self._failed = None, True
                if self._writable:
                    with contextlib.suppress(OSError):
                        self.path.unlink()

    def _migrate(self, old: Path) -> None:
        """Converts a format 1 ledger, which has a line of JSON for each change."""
        found: dict[str, Any] = {}
        for line in LineFile(old).lines():
            with contextlib.suppress(*_UNREADABLE):
                name, found[name] = json.loads(line)
        for name, value in found.items():
            if isinstance(name, str) and name not in self.items:
                self.set(name, value, commit=False)
        self.flush()
        if self._writable and not self._failed:
            with contextlib.suppress(OSError):
                old.unlink()
