"""Searches a stretch of a log for the rows that show some text once nothing more is drawn over them."""

from trimtab.workflow.api import LogFile
from trimtab.workflow.web.logs.cuts import CONTEXT, REACH, CutLog
from trimtab.workflow.web.logs.escapes import HEIGHT
from trimtab.workflow.web.logs.needle import Needle
from trimtab.workflow.web.logs.screen import Screen

# One request searches this much, so the page can show progress, and an abandoned search stops.
STRETCH = 64 * 2**20
MOST_MATCHES = 100
PIECE = 2**16
_READ_AHEAD = 4 * 2**20
_EXCERPT = 60


def search(log: LogFile, text: str, start: int) -> dict[str, object]:
    """The matches from `start` on, as an offset and an excerpt each, and where to continue.

    At the log's end, the matches from `settled` on may change if the log grows.
    """
    return _LogSearch(CutLog(log, _READ_AHEAD), Needle(text), start).run()


class _LogSearch:
    def __init__(self, log: CutLog, needle: Needle, start: int) -> None:
        self._log, self._needle, self._start = log, needle, min(start, log.size)
        # None while nothing within the cursor's reach matches, so that pieces can be skipped.
        self._screen: Screen | None = None
        self._final: dict[int, str] = {}
        # The matches that the cursor can still reach.
        self._open: dict[int, str] = {}

    def run(self) -> dict[str, object]:
        log, position = self._log, self._log.cut_before(self._start)
        while position < log.size:
            end = log.cut_after(position + PIECE)
            self._look_at(position, end)
            position = end
            # The next request must begin at the first open match, to see whether it is drawn over.
            settled = min([position, *self._open])
            has_enough = len(self._final) >= MOST_MATCHES or position >= self._start + STRETCH
            if has_enough and self._start < settled and position < log.size:
                return self._answer({at: line for at, line in self._final.items() if at < settled}, settled)
        return self._answer(self._final | self._open, log.size)

    def _answer(self, found: dict[int, str], following: int) -> dict[str, object]:
        matches = sorted(found.items())
        following = matches[MOST_MATCHES][0] if len(matches) > MOST_MATCHES else following
        last_line = self._log.cut_before(max(0, following - CONTEXT))
        return {
            "size": self._log.size,
            "next": following,
            "settled": min([last_line, *self._open]),
            "matches": matches[:MOST_MATCHES],
        }

    def _look_at(self, start: int, end: int) -> None:
        log = self._log
        if not self._open and not self._needle.may_be_in(log.read(start - CONTEXT, end)):
            self._screen = None
            return
        if self._screen is None:
            self._screen, start = Screen(), log.cut_before(start - CONTEXT)
        screen = self._screen
        screen.feed(log.drawable(start, end), start)
        self._open = {}
        # A line that does not end must not fill the memory. The next piece's context covers the cut.
        is_endless = screen.column > REACH and end < log.size and not log.is_break(end)
        for number, row in list(screen.rows.items()):
            is_final = is_endless or abs(number - screen.row) > HEIGHT
            if (found := self._needle.pattern.search(row.text)) and (
                at := row.offset_of(found.start())
            ) >= self._start:
                excerpt = row.coloured(max(0, found.start() - _EXCERPT), 2 * found.end() + 4 * _EXCERPT)
                (self._final if is_final else self._open)[at] = excerpt
            if is_final:
                del screen.rows[number]
        screen.changed.clear()
        self._screen = None if is_endless else screen
