"""Reads a window of a log, or searches a stretch of it. The cost does not depend on the log's size."""

import re
from collections.abc import Callable

from trimtab.workflow.api import LogFile

WINDOW = 2**16
MOST_LINES = 400
_LINES_ABOVE = 100
_BLOCK = 4 * 2**20
# One request searches this much, so the page can show progress, and an abandoned search stops.
STRETCH = 64 * 2**20
MOST_MATCHES = 100
_CONTEXT = 200
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_BREAK = re.compile(rb"[\r\n]")
_INSIDE_CHARACTER = bytes(range(0x80, 0xC0))
_CUT_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z")

# A line's offset and its bytes.
Line = tuple[int, bytes]


def after(log: LogFile, start: int) -> dict[str, object]:
    size = log.size()
    start = min(start, size)
    lines = _whole_at_end(_lines(log, start, min(start + WINDOW, size)), size)
    return _window(lines[:MOST_LINES], start, size)


def before(log: LogFile, end: int | None) -> dict[str, object]:
    """By default the log's last lines."""
    size = log.size()
    end = size if end is None else min(end, size)
    lines = _whole_at_start(_lines(log, max(0, end - WINDOW), end), end - 1)
    return _window(lines[-MOST_LINES:], end, size)


def around(log: LogFile, offset: int) -> dict[str, object]:
    size = log.size()
    offset = min(offset, max(0, size - 1))
    lines = _lines(log, max(0, offset - WINDOW // 4), min(offset + WINDOW * 3 // 4, size))
    lines = _whole_at_start(lines, offset)
    above = sum(start <= offset for start, _ in lines)
    lines = lines if above == len(lines) else _whole_at_end(lines, size)
    return _window(lines[max(0, above - _LINES_ABOVE) :][:MOST_LINES], offset, size)


def _lines(log: LogFile, start: int, end: int) -> list[Line]:
    return [(start + found.start(), found[0]) for found in _LINE.finditer(log.read(start, end))]


def _whole_at_start(lines: list[Line], keep: int) -> list[Line]:
    """Drops a first line whose start may be missing, unless it holds the offset to keep."""
    if not lines or not lines[0][0]:
        return lines
    if len(lines) > 1 and lines[1][0] <= keep:
        return lines[1:]
    start, data = lines[0]
    rest = data[:3].lstrip(_INSIDE_CHARACTER) + data[3:]
    return [(start + len(data) - len(rest), rest), *lines[1:]]


def _whole_at_end(lines: list[Line], size: int) -> list[Line]:
    """Drops a last line that the window cut. A line that fills the window comes in pieces."""
    if not lines or lines[-1][1].endswith(b"\n") or lines[-1][0] + len(lines[-1][1]) == size:
        return lines
    start, data = lines[-1]
    return lines[:-1] or [(start, data[: data.rfind(b"\r") + 1] or _CUT_CHARACTER.sub(b"", data))]


def _window(lines: list[Line], otherwise: int, size: int) -> dict[str, object]:
    end = lines[-1][0] + len(lines[-1][1]) if lines else otherwise
    return {
        "size": size,
        "start": lines[0][0] if lines else otherwise,
        "end": end,
        # A line that is still being written is asked for again.
        "next": lines[-1][0] if lines and end == size and not lines[-1][1].endswith(b"\n") else end,
        "lines": [(start, _shown(data)) for start, data in lines],
    }


def _shown(line: bytes) -> str:
    """Keeps only the text after the last carriage return, as a terminal shows a progress bar."""
    return line.rstrip(b"\r\n").rpartition(b"\r")[2].decode(errors="replace")


def search(log: LogFile, text: str, start: int) -> dict[str, object]:
    """The lines from `start` on that hold the text in any case, and where to continue."""
    size, position, matches = log.size(), start, list[tuple[int, str]]()
    overlap = 4 * len(text) + _CONTEXT
    while position < min(size, start + STRETCH) and len(matches) < MOST_MATCHES:
        base = max(0, position - _CONTEXT)
        block = log.read(base, min(size, position + _BLOCK + overlap))
        find, cursor, limit = _finder(block, text), position - base, position - base + _BLOCK
        while len(matches) < MOST_MATCHES and 0 <= (at := find(cursor)) < limit:
            head = _BREAK.split(block[max(0, at - _CONTEXT) : at])[-1]
            tail = _BREAK.split(block[at : at + overlap], 1)[0]
            matches.append((base + at, (head + tail).decode(errors="replace")))
            cursor = at + max(1, len(tail))
        position = base + (cursor if len(matches) == MOST_MATCHES else max(cursor, limit))
    return {"size": size, "next": min(position, size), "matches": matches}


def _finder(block: bytes, text: str) -> Callable[[int], int]:
    if text.isascii():
        # Several times as fast as a pattern that ignores case.
        lowered, needle = block.lower(), text.lower().encode()
        return lambda start: lowered.find(needle, start)
    spellings = ({form.encode() for form in (c, c.lower(), c.upper())} for c in text)
    pattern = re.compile(b"".join(b"(?:%b)" % b"|".join(map(re.escape, forms)) for forms in spellings))
    return lambda start: found.start() if (found := pattern.search(block, start)) else -1
