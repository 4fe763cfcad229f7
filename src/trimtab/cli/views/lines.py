"""Cuts a task's output into whole lines in bounded memory. A redrawn line keeps only its last text."""

import time

_LONGEST = 2**16
# In a pipe, a progress bar is printed as a line this often.
_PROGRESS_SECONDS = 10.0


class Lines:
    def __init__(self, prefix: str, *, show_progress: bool = False) -> None:
        self._prefix = prefix.encode()
        self._partial = b""
        self._next_progress = time.monotonic() + _PROGRESS_SECONDS if show_progress else float("inf")

    @property
    def current(self) -> bytes:
        return _last_drawing(self._partial)

    def feed(self, data: bytes) -> bytes:
        whole, newline, partial = (self._partial + data).rpartition(b"\n")
        lines = whole.split(b"\n") if newline else []
        if b"\r" in whole:
            lines = list(map(_last_drawing, lines))
        if b"\r" in partial:
            partial = _last_drawing(partial) + b"\r" * partial.endswith(b"\r")
            if time.monotonic() > self._next_progress:
                self._next_progress = time.monotonic() + _PROGRESS_SECONDS
                lines.append(_last_drawing(partial))
        if len(partial) > _LONGEST:
            lines.append(partial)
            partial = b""
        self._partial = partial
        return self._prefix + (b"\n" + self._prefix).join(lines) + b"\n" if lines else b""

    def flush(self) -> bytes:
        return self.feed(b"\n") if self.current else b""


def _last_drawing(line: bytes) -> bytes:
    return line.rstrip(b"\r").rpartition(b"\r")[2]
