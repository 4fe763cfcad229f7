"""The rows that some of a log's bytes leave on a terminal of unlimited width."""

import itertools
import re
import unicodedata
from typing import NamedTuple

from trimtab.workflow.web.logs import escapes, redraws

# It follows a wide character, so that each cell has one character.
_FILLER = "\0"
_MAYBE_WIDE = re.compile("[\u1100-\u24ff\u25a0-\U0003ffff]")
_TOKEN = re.compile(
    b"(?P<text>[^\n\r\b\x1b%b]+)|%b|[\n\r]|\b+|[%b]+" % (escapes.UNSEEN, escapes.ANY.pattern, escapes.UNSEEN)
)
# The cursor goes no further than this to the right of a row's text.
_FURTHEST = 500
_MOST_STYLES = 8


class Printed(NamedTuple):
    """Text that was printed in one piece, and where it is in the log and on its row."""

    text: str
    offset: int
    column: int
    # The escape sequences that give its colour.
    style: str


class ScreenRow:
    def __init__(self) -> None:
        self._text = ""
        self._sources: list[Printed] = []

    def __len__(self) -> int:
        return len(self._text)

    def write(self, printed: Printed) -> None:
        text, offset, start, _ = printed
        if start > len(self):
            self.write(Printed(" " * (start - len(self)), offset, len(self), ""))
        end = start + len(text)
        self._text = self._text[:start] + text + self._text[end:]
        self._sources[start:end] = [printed] * len(text)

    def erase_from(self, column: int) -> None:
        self._text = self._text[:column]
        del self._sources[column:]

    @property
    def text(self) -> str:
        return self._text.replace(_FILLER, "")

    def offset_of(self, index: int) -> int:
        """Where in the log the character at this index of `text` is."""
        column = len(_as_cells(self.text[:index])) if _FILLER in self._text else index
        source = self._sources[min(column, len(self) - 1)]
        return source.offset + len(_as_bytes(source.text[: column - source.column]))

    def coloured(self, start: int = 0, end: int | None = None) -> str:
        """The cells' text. Its only escape sequences are for colours."""
        pieces, style, cells = [], "", self._text[:end].rstrip(" ")
        for source, same in itertools.groupby(self._sources[start : len(cells)]):
            if source.style != style:
                pieces.append("\x1b[m" + (style := source.style))
            pieces.append(cells[start : (start := start + len(list(same)))])
        return _as_bytes("".join(pieces)).decode(errors="replace")


class Screen:
    """Rows are numbered from the one on which the cursor began, so those above it are negative."""

    def __init__(self) -> None:
        self.rows: dict[int, ScreenRow] = {}
        # The rows that were written to or erased.
        self.changed: set[int] = set()
        self.row = self.column = 0
        self._saved = (0, 0)
        self._styles: list[str] = []

    def feed(self, data: bytes, offset: int) -> None:
        """`offset` is where the data is in the log."""
        first = self.row
        for start, end, row in redraws.lasting(data):
            self.row = first + row
            for token in _TOKEN.finditer(data, start, end):
                if text := token["text"]:
                    self._print(text.decode(errors="surrogateescape"), offset + token.start())
                else:
                    self._control(token, offset + token.start())

    def _edit(self) -> ScreenRow:
        self.changed.add(self.row)
        if self.row not in self.rows:
            self.rows[self.row] = ScreenRow()
        return self.rows[self.row]

    def _print(self, text: str, offset: int) -> None:
        cells = _as_cells(text)
        self._edit().write(Printed(cells, offset, self.column, "".join(self._styles)))
        self.column += len(cells)

    def _control(self, token: re.Match[bytes], offset: int) -> None:
        sequence, command = token[0], token["command"]
        if sequence == b"\n":
            self.row, self.column = self.row + 1, 0
        elif sequence == b"\r":
            self.column = 0
        elif sequence.startswith(b"\b"):
            self.column = max(0, self.column - len(sequence))
        elif command == b"m":
            kept = [] if sequence.startswith((b"\x1b[m", b"\x1b[0m")) else [*self._styles, sequence.decode()]
            self._styles = kept[-1 if sequence.startswith((b"\x1b[0;", b"\x1b[00")) else -_MOST_STYLES :]
        elif sequence in escapes.SAVE:
            self._saved = self.row, self.column
        elif sequence in escapes.RESTORE:
            self.row, self.column = self._saved
        elif command in (b"J", b"K"):
            self._erase(command, escapes.number(token), offset)
        elif command:
            self._move(token)

    def _move(self, token: re.Match[bytes]) -> None:
        command, steps = token["command"], escapes.number(token) or 1
        width = len(self.rows.get(self.row, ()))
        self.row += escapes.rows_moved(token)
        if command in escapes.TO_ANY_ROW:
            # The terminal's height is not known. What follows goes below, so that nothing is lost.
            self.row, self.column = self.row + bool(width), 0
        elif command in b"CDEFG":
            wanted = {b"C": self.column + steps, b"D": self.column - steps, b"G": steps - 1}.get(command, 0)
            self.column = max(0, min(wanted, width + _FURTHEST))

    def _erase(self, command: bytes, part: int, offset: int) -> None:
        if command == b"K" and part == 1:
            self._edit().write(Printed(" " * (self.column + 1), offset, 0, ""))
        elif command == b"K":
            self._edit().erase_from(0 if part == 2 else self.column)
        elif part == 0:
            self._edit().erase_from(self.column)
            for row in range(self.row + 1, self.row + escapes.HEIGHT):
                if row in self.rows:
                    self.rows[row] = ScreenRow()
                    self.changed.add(row)


def _as_cells(text: str) -> str:
    return text if text.isascii() else _MAYBE_WIDE.sub(_with_filler, text)


def _with_filler(found: re.Match[str]) -> str:
    return found[0] + _FILLER * (unicodedata.east_asian_width(found[0]) in "WF")


def _as_bytes(cells: str) -> bytes:
    return cells.replace(_FILLER, "").encode(errors="surrogateescape")
