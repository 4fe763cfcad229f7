"""Copies what a task logs, as it logs it, to chunks beside its log. No secret's value is copied."""

import contextlib
import json
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterator

from trimtab.workflow.metrics import chunks, event_records
from trimtab.workflow.metrics.chunks import ChunkWriter, LaunchName
from trimtab.workflow.runner.context import Listener
from trimtab.workflow.runner.masking import MASK, Masker
from trimtab.workflow.spec.values import METRICS
from trimtab.workflow.store.backends import disk

_POLL = 0.25
# A search for event files takes at most one part in this many of the task's time.
_SEARCH_SPACING = 100
_READ, _LONGEST_LINE = 2**22, 2**24
# While the task runs, a poll reads this often at most, so that its output and a cancel are not held up.
_READS_PER_POLL = 4
# A file that no longer starts with these bytes has been overwritten.
_HEAD = 256
# A larger event is an image, a graph or the like, and holds no scalar.
_LARGEST_EVENT = 2**13
_ESCAPES = r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+'


class _GrowingFile:
    def __init__(self, path: str, offset: int = 0) -> None:
        self.path, self.offset = path, offset
        self._head = b""

    def read(self) -> tuple[bytes, bool]:
        """Some of the new bytes, and whether they start a new file that has replaced the old one."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return b"", False
        try:
            # A pod keeps the store's keys in files with no name. A task must not get them through a link.
            if not (stat.S_ISREG((status := os.fstat(descriptor)).st_mode) and status.st_nlink):
                return b"", False
            head = os.pread(descriptor, _HEAD, 0)
            if is_new := not (head.startswith(self._head) or self._head.startswith(head)):
                self.offset = 0
            self._head = head if is_new else max(head, self._head, key=len)
            data = os.pread(descriptor, min(_READ, max(0, status.st_size - self.offset)), self.offset)
        finally:
            os.close(descriptor)
        self.offset += len(data)
        return data, is_new


class MetricsTail:
    def __init__(
        self, path: str, folder: str | None, launch: LaunchName, masker: Masker | None, listener: Listener
    ) -> None:
        """`path` is $TRIMTAB_METRICS, and the chunks go to `folder`."""
        self._folder, self._launch, self._masker, self._listener = folder, launch, masker, listener
        self._lines, self._torn_line = _GrowingFile(path), b""
        self._writers: dict[str, ChunkWriter] = {}
        self._event_files: dict[str, _GrowingFile] = {}
        self._root = ""
        self._places: Collection[str] = ()
        self._may_have_events: Callable[[], bool] = lambda: False
        self._next_poll = self._next_search = time.monotonic() + _POLL
        self._warned: set[str] = set()

    def watch_for_events(
        self, root: str, places: Collection[str], may_have_events: Callable[[], bool]
    ) -> None:
        """`places` are searched for TensorBoard's files only while the task may have written one."""
        self._root, self._places, self._may_have_events = f"{root}/", places, may_have_events
        # The events in a checkpoint were copied by the launch that wrote them.
        for path, size in self._search() if self._launch.from_checkpoint else ():
            self._event_files[path] = _GrowingFile(path, size)

    def tick(self) -> None:
        if time.monotonic() >= self._next_poll:
            self._copy(_READS_PER_POLL)
            self._next_poll = time.monotonic() + _POLL

    def finish(self) -> None:
        """Call this when the task's processes have ended."""
        self._next_search = 0.0
        self._copy(2**20)
        if self._torn_line:
            self._write(chunks.LINES, self._hidden(self._torn_line + b"\n"))
        if self._lines.offset:
            # The file may hold a secret.
            with contextlib.suppress(OSError):
                disk.remove(self._lines.path)

    def succeeded(self, stamp: str) -> None:
        if self._writers:
            self._write(chunks.SUCCESS + stamp, b"")

    def _copy(self, most_reads: int) -> None:
        try:
            if (now := time.monotonic()) >= self._next_search and self._may_have_events():
                for path, _ in self._search():
                    self._event_files.setdefault(path, _GrowingFile(path))
                self._next_search = now + _SEARCH_SPACING * (time.monotonic() - now)
        except OSError as error:
            self._warn(f"its outputs cannot be searched for TensorBoard's files: {error.strerror}")
        all(self._copy_lines() for _ in range(most_reads))
        for number, file in enumerate(self._event_files.values()):
            all(self._copy_events(f"{chunks.EVENTS}{number}", file) for _ in range(most_reads))

    def _search(self) -> Iterator[tuple[str, int]]:
        for place in self._places:
            for below, status in disk.files_in(place):
                if "tfevents" in os.path.basename(path := os.path.join(place, below).rstrip("/")):
                    yield path, status.st_size

    def _copy_lines(self) -> bool:
        """Returns whether there may be more."""
        data, is_new = self._lines.read()
        if is_new:
            self._warn(f'it overwrote ${METRICS}, so points may be lost. Append to it, with >> or mode "a"')
        torn = self._torn_line + b"\n" * (is_new and bool(self._torn_line))
        whole, newline, self._torn_line = (torn + data).rpartition(b"\n")
        if newline:
            self._write(chunks.LINES, self._hidden(whole + newline))
        if len(self._torn_line) > _LONGEST_LINE:
            self._torn_line = b"..."
        return len(data) == _READ

    def _hidden(self, lines: bytes) -> bytes:
        if not self._masker:
            return lines
        text = self._masker.hide(os.fsdecode(lines))
        if "\\" in text:
            # JSON can spell a secret in many ways.
            unescaped = ((line, re.sub(_ESCAPES, _unescape, line)) for line in text.split("\n"))
            text = "\n".join(
                MASK.decode() if self._holds_secret(plain) else line for line, plain in unescaped
            )
        return os.fsencode(text)

    def _holds_secret(self, text: str) -> bool:
        return self._masker is not None and self._masker.hide(text) != text

    def _copy_events(self, series: str, file: _GrowingFile) -> bool:
        """Returns whether there may be more."""
        data, _ = file.read()
        records, used = [], 0
        for start, end in event_records.spans(data):
            if end - start <= _LARGEST_EVENT:
                if end > len(data):
                    break
                records.append(data[start:end])
            used = end
        # Read an incomplete record again next time, and pass over a large one.
        file.offset = min(file.offset + used - len(data), 2**62)
        if self._masker:
            records = [record for record in records if not self._holds_secret(os.fsdecode(record))]
        if records and series not in self._writers:
            path = file.path.removeprefix(self._root)
            records.insert(
                0, event_records.wrap(os.fsencode(self._masker.hide(path) if self._masker else path))
            )
        if records:
            self._write(series, b"".join(records))
        return len(data) == _READ

    def _write(self, series: str, data: bytes) -> None:
        if self._folder is None:
            return self._warn("its metrics are not kept, since this run has no store. Give --store")
        if series not in self._writers:
            written = self._listener.wrote_metrics
            self._writers[series] = ChunkWriter(self._folder, self._launch, series, written)
        try:
            return self._writers[series].append(data)
        except OSError as error:
            return self._warn(f"some of its metrics are lost: {error.strerror}")

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._listener.notice(f"warning: {text}")


def _unescape(escapes: re.Match[str]) -> str:
    return str(json.loads(f'"{escapes[0]}"')).encode(errors="replace").decode()
