"""Chooses the places at which a log is cut into pieces that can be drawn apart."""

import re

from trimtab.workflow.api import LogFile

# A line is cut in its middle only if no break is this near.
REACH = 2**15
# This much is drawn before a piece, for its colour and for the text that it partly covers.
CONTEXT = 2**12
_RETURNS = (b"\r", b"\x1b[G", b"\x1b[0G", b"\x1b[1G")
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[[0-?]*|\][^\x07\x1b\r\n]*\x1b?|[ -/]*)"
    rb"|[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
)
_LONGEST_SEQUENCE = 2**11


class CutLog:
    """A break is a place where the cursor's column does not depend on what came before."""

    def __init__(self, log: LogFile, read_ahead: int = 0) -> None:
        self._log, self._read_ahead, self.size = log, read_ahead, log.size()
        self._start, self._held = 0, b""

    def read(self, start: int, end: int) -> bytes:
        start, end = max(0, start), min(end, self.size)
        # Each request to a bucket takes a while, so it asks for more than is needed now.
        if start < self._start or end > self._start + len(self._held):
            self._start = max(0, start - 4 * REACH)
            self._held = self._log.read(self._start, min(self.size, end + 4 * REACH + self._read_ahead))
        return self._held[start - self._start : end - self._start]

    def drawable(self, start: int, end: int) -> bytes:
        """Leaves out a last character or sequence that the task has only begun to write."""
        return self.read(start, max(start, self._between_characters(end)) if end == self.size else end)

    def is_break(self, offset: int) -> bool:
        return (
            not offset
            or self.read(offset - 1, offset) == b"\n"
            or self.read(offset, offset + 4).startswith(_RETURNS)
        )

    def cut_before(self, offset: int) -> int:
        if offset <= 0 or self.is_break(offset):
            return max(0, offset)
        start = max(0, offset - REACH)
        data = self.read(start, offset + 3)
        last = data.rfind(b"\n", 0, offset - start) + 1
        for mark in _RETURNS:
            last = max(last, data.rfind(mark, last, offset - start + len(mark)))
        return start + last if last or not start else self._between_characters(offset)

    def cut_after(self, offset: int) -> int:
        if offset >= self.size or self.is_break(offset):
            return min(offset, self.size)
        data = self.read(offset, offset + REACH)
        first = data.find(b"\n") + 1 or len(data)
        for mark in _RETURNS:
            first = found if (found := data.find(mark, 0, first)) >= 0 else first
        return offset + first if first < REACH else self._between_characters(offset)

    def _between_characters(self, offset: int) -> int:
        data = self.read(offset - _LONGEST_SEQUENCE, offset)
        unfinished = _UNFINISHED.search(data, 0 if b"\x1b" in data else max(0, len(data) - 3))
        return offset - len(unfinished[0]) if unfinished else offset
