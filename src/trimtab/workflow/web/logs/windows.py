"""Draws a window of a log. The cost does not depend on the log's size.

A window holds the rows that its bytes change, numbered from the cursor's row at its start. The page lays each
window over the one before it, so a progress bar is one line however many windows its redraws fill.
"""

import contextlib
from collections.abc import Iterator

from trimtab.workflow.api import LogFile
from trimtab.workflow.web.logs.cuts import CONTEXT, CutLog
from trimtab.workflow.web.logs.screen import Screen

MOST_LINES = 500
MOST_CHARACTERS = 2**16
# A window is the longest of these whose text is within the limits.
SPANS = tuple(2**power for power in range(9, 24, 2))
_STEP = 2**16

Window = dict[str, object]


class _TooMuchText(Exception):
    pass


def after(log: LogFile, start: int) -> Window:
    cut = CutLog(log)
    return _after(cut, start := min(start, cut.size), start)


def before(log: LogFile, end: int | None) -> Window:
    """By default the log's last lines."""
    cut = CutLog(log)
    return _before(cut, cut.size if end is None else min(end, cut.size))


def around(log: LogFile, offset: int) -> Window:
    """The window that holds the offset. It also gives the offset's row, and the window above."""
    cut = CutLog(log)
    start = cut.cut_before(offset := min(offset, max(0, cut.size - 1)))
    (screen := Screen()).feed(cut.read(start, offset), start)
    return {**_after(cut, start, offset), "target": screen.row, "above": _before(cut, start)}


def _after(log: CutLog, start: int, past: int) -> Window:
    return _longest(log, ((start, max(start, log.cut_after(past + span))) for span in SPANS))


def _before(log: CutLog, end: int) -> Window:
    return _longest(log, ((log.cut_before(end - span), end) for span in SPANS))


def _longest(log: CutLog, bounds: Iterator[tuple[int, int]]) -> Window:
    drawn = next(bounds)
    window = _window(log, *drawn, limited=False)
    with contextlib.suppress(_TooMuchText):
        for longer in bounds:
            if longer != drawn:
                window, drawn = _window(log, *longer, limited=True), longer
    return window


def _window(log: CutLog, start: int, end: int, *, limited: bool) -> Window:
    screen = Screen()
    if log.is_break(start):
        context = log.cut_before(start - CONTEXT)
        screen.feed(log.read(context, start), context)
        screen.changed.clear()
    top = screen.row
    # What follows the last break may still grow, so the next window begins with it.
    following = end if end < log.size else max(start, log.cut_before(end))
    position = start
    while position < following:
        # Short steps at first, so that plain text is soon found to be too much.
        reached = min(following, log.cut_after(position + min(_STEP, position - start + CONTEXT)))
        screen.feed(log.read(position, reached), position)
        position = reached
        if limited and _is_full(screen, top):
            raise _TooMuchText
    # The rest of a line that was cut goes on a new row.
    if following > start and not log.is_break(following):
        screen.row, screen.column = screen.row + 1, 0
    moved = screen.row - top
    screen.feed(log.drawable(following, end), following)
    lines = [(row - top, screen.rows[row].coloured()) for row in sorted(screen.changed)]
    if limited and sum(len(text) for _, text in lines) > MOST_CHARACTERS:
        raise _TooMuchText
    return {"size": log.size, "start": start, "end": end, "next": following, "moved": moved, "lines": lines}


def _is_full(screen: Screen, top: int) -> bool:
    rows = {top, screen.row, *screen.changed}
    characters = sum(len(screen.rows[row]) for row in screen.changed)
    return max(rows) - min(rows) > MOST_LINES or characters > MOST_CHARACTERS
