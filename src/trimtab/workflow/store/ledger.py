"""Files that only grow by lines, so that a crash or a full disk costs at most the last line."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trimtab.workflow.store.backends.disk import write_whole

_UNREADABLE = (ValueError, TypeError, RecursionError)
_BATCH = 1000


class LineFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None
        # A line that was cut short must not swallow the next one.
        self._maybe_torn = True
        self._lock = threading.Lock()

    def lines(self) -> Iterator[bytes]:
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            yield from (line for line in file if len(line) > 1)

    def append(self, lines: bytes) -> None:
        with self._lock:
            if self._descriptor is None:
                self.path.parent.mkdir(exist_ok=True)
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            rest, self._maybe_torn = b"\n" * self._maybe_torn + lines, True
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
            self._maybe_torn = False

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


class Ledger:
    """A map that outlives the run. Losing an item may cost time, and never gives a wrong result."""

    def __init__(self, path: Path | None = None, *, writable: bool = True) -> None:
        self.items: dict[str, Any] = {}
        self._file = LineFile(path) if path else None
        self._unwritten: list[tuple[str, Any]] = []
        lines = list(self._file.lines()) if self._file else []
        count = len(lines)
        try:
            self.items = dict(json.loads(b"[%b]" % b",".join(lines)))
        except _UNREADABLE:
            for line in lines:
                with contextlib.suppress(*_UNREADABLE):
                    name, self.items[name] = json.loads(line)
        self.items = {n: value for n, value in self.items.items() if value is not None and isinstance(n, str)}
        if not writable:
            self._file = None
        if count > 2 * len(self.items) + 1000:
            self.rewrite()

    def set(self, name: str, value: Any) -> None:
        """None forgets the name."""
        if self.items.get(name) == value:
            return
        if value is None:
            self.items.pop(name, None)
        else:
            self.items[name] = value
        if self._file:
            with contextlib.suppress(OSError):
                self._file.append(_line(name, value))

    def set_soon(self, name: str, value: list[str]) -> None:
        """For items that are many and cheap to find again. They are written in batches, or by `flush`."""
        self.items[name] = value
        if self._file:
            self._unwritten.append((name, value))
            if len(self._unwritten) >= _BATCH:
                self.flush()

    def flush(self) -> None:
        batch, self._unwritten = self._unwritten, []
        if self._file and batch:
            # One call encodes all. A quote in a string is escaped, so this matches only between items.
            lines = json.dumps(batch)[1:-1].replace('"]], ["', '"]]\n["')
            with contextlib.suppress(OSError):
                self._file.append(f"{lines}\n".encode())

    def rewrite(self) -> None:
        if self._file:
            self._file.close()
            with contextlib.suppress(OSError):
                write_whole(str(self._file.path), (_line(*item) for item in self.items.items()))

    def close(self) -> None:
        if self._file:
            self._file.close()


def _line(name: str, value: Any) -> bytes:
    return json.dumps([name, value]).encode() + b"\n"
