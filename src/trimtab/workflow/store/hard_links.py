"""Tells a change of a file from trimtab's own hard links to it, which move its ctime too."""

import contextlib
import fcntl
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from trimtab.workflow.store.ledger import Ledger

# Takes a file's path. Link to the file, or remove a link to it, inside the `with`.
Relinking = Callable[[str], contextlib.AbstractContextManager[None]]


class HardLinks:
    """For each inode, the first and the last ctime between which only its links changed."""

    def __init__(self, ledgers: Path) -> None:
        self._path, self._lock = ledgers / "hard-links.sqlite", ledgers / "hard-links.lock"
        # The lock's file holds a new token after each change, so that a reader knows when to load again.
        self._loaded = (b"", Ledger())

    def _load(self, token: bytes) -> Ledger:
        if token != self._loaded[0] or not token:
            self._loaded = (token, Ledger(self._path))
        return self._loaded[1]

    @contextlib.contextmanager
    def changing(self) -> Iterator[Relinking]:
        @contextlib.contextmanager
        def relinking(path: str) -> Iterator[None]:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                before = os.fstat(descriptor)
                yield
                after = os.fstat(descriptor)
            finally:
                os.close(descriptor)
            span = _span(spans, before.st_ino)
            first = span[0] if span and span[1] == before.st_ctime_ns else before.st_ctime_ns
            spans.set(str(before.st_ino), [first, after.st_ctime_ns], commit=False)

        self._lock.parent.mkdir(exist_ok=True)
        with self._lock.open("a+b", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            spans = self._load(os.pread(lock.fileno(), 16, 0))
            lock.truncate(0)
            lock.write(token := os.urandom(16))
            self._loaded = (token, spans)
            try:
                yield relinking
            finally:
                spans.flush()

    def explain(self, inode: int, earlier: int, now: int) -> bool:
        """Whether nothing but trimtab's links took the file's ctime from `earlier` to `now`."""
        try:
            with self._lock.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH)
                span = _span(self._load(lock.read(16)), inode)
        except OSError:
            return False
        return span is not None and span[0] <= earlier <= now <= span[1]


def _span(spans: Ledger, inode: int) -> tuple[int, int] | None:
    match spans.items.get(str(inode)):
        case [int(first), int(last)]:
            return first, last
    return None


in_folder = functools.lru_cache(maxsize=8)(HardLinks)


def only_relinked(digests: Ledger, earlier: str, now: str) -> bool:
    """Compares two signatures of a file, by the links that are recorded beside that ledger."""
    old, new = earlier.split(), now.split()
    if digests.path is None or len(old) != 4 or (old[:2], old[3]) != (new[:2], new[3]):
        return False
    return old[2].isdecimal() and in_folder(digests.path.parent).explain(
        int(new[3]), int(old[2]), int(new[2])
    )
