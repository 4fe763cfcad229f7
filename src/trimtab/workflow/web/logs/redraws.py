"""Finds the few drawings of a progress bar that can still be seen, without running code for each."""

import itertools

from trimtab.workflow.web.logs import escapes

_FEW_DRAWINGS = 16
_MOST_SEQUENCES = 32
# These make every character of one cell the same. 0xE2 begins the blocks of which bars are drawn.
_NARROW = bytes((*range(32, 127), 0xE2))
_ALIKE = bytes.maketrans(_NARROW, b"x" * len(_NARROW))
_INSIDE_CHARACTER = bytes(range(0x80, 0xC0))


def lasting(data: bytes) -> list[tuple[int, int, int]]:
    """The start and end of each stretch that matters, and how many rows the cursor has moved before it.

    A drawing runs from one carriage return to the next. It is hidden by a later one that begins on the same
    row and has the same shape, since that one writes to the same cells.
    """
    drawings = data.split(b"\r")
    if len(drawings) <= _FEW_DRAWINGS or (outline := _outline(data)) is None:
        return [(0, len(data), 0)]
    shapes = outline.split(b"\r")
    moves = {shape: _rows_moved(one) for shape, one in dict(zip(shapes, drawings, strict=True)).items()}
    rows = list(itertools.accumulate(map(moves.__getitem__, shapes), initial=0))
    last = dict(zip(zip(rows, shapes, strict=False), itertools.count()))
    # These sums leave out the carriage returns, of which there is one before each drawing but the first.
    sums = list(itertools.accumulate(map(len, drawings), initial=0))
    return [(max(0, sums[n] + n - 1), sums[n + 1] + n, rows[n]) for n in sorted({0, *last.values()})]


def _outline(data: bytes) -> bytes | None:
    """The data with all text made alike. None if it cannot tell where each drawing goes."""
    for count in range(1, _MOST_SEQUENCES):
        if not (found := escapes.ANY.match(data, max(0, data.find(b"\x1b")))):
            return data.translate(_ALIKE, _INSIDE_CHARACTER)
        sequence = found[0]
        is_relative = sequence not in escapes.SAVE + escapes.RESTORE
        # A sequence that was cut short is also the start of others.
        if (
            not is_relative
            or found["command"] in escapes.TO_ANY_ROW
            or sequence in (b"\x1b", b"\x1b[", b"\x1b]")
        ):
            break
        data = data.replace(sequence, b"\0" * count + b"\1")
    return None


def _rows_moved(drawing: bytes) -> int:
    return drawing.count(b"\n") + sum(map(escapes.rows_moved, escapes.ANY.finditer(drawing)))
