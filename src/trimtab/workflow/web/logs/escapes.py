"""The escape sequences and control characters in a program's output."""

import re

# The cursor is taken to move at most this many rows up or down, since a terminal has a height.
HEIGHT = 100
# The control characters that do nothing to the text or the cursor.
UNSEEN = bytes(code for code in (*range(32), 127) if code not in b"\b\t\n\r\x1b")
# A command to the terminal, a title or a link, or a short sequence. A lone escape counts too.
ANY = re.compile(
    rb"\x1b(?:\[(?P<arguments>[0-?]{0,60})[ -/]{0,4}(?P<command>[@-~])"
    rb"|\][^\x07\x1b\r\n]{0,2000}(?:\x07|\x1b\\)|[ -/]{0,4}[0-~]|)"
)
SAVE, RESTORE = (b"\x1b7", b"\x1b[s"), (b"\x1b8", b"\x1b[u")
TO_ANY_ROW = (b"H", b"f")
_DOWN = {b"A": -1, b"F": -1, b"B": 1, b"E": 1}


def number(sequence: re.Match[bytes]) -> int:
    first = sequence["arguments"].partition(b";")[0]
    return int(first) if first.isdigit() else 0


def rows_moved(sequence: re.Match[bytes]) -> int:
    direction = _DOWN.get(sequence["command"], 0)
    return direction and direction * min(number(sequence) or 1, HEIGHT)
