"""The text that a search looks for, and a quick test that spares most of a log from being drawn."""

import re

from trimtab.workflow.web.logs import escapes

_COLOUR = re.compile(rb"\x1b\[[0-9;:]*m")
_SIDEWAYS = re.compile(rb"\x1b(?:8|\[[0-9]*(?:[CDGu]|(?<=1)K))")
# Lower case, with a NUL for each control character but the line feed.
_FOLDED = bytes(0 if code in escapes.UNSEEN + b"\r\b\x1b" else code for code in range(256)).lower()
_ENDS_ALIKE = bytes.maketrans(b"\0", b"\n")
# Without these characters, every colour is an escape and an "m".
_IN_COLOURS = b"[0123456789;:"


class Needle:
    def __init__(self, text: str) -> None:
        self.pattern = re.compile(re.escape(text), re.IGNORECASE)
        self._is_ascii = text.isascii()
        self._bytes = self._fold(text.encode(errors="replace"))
        self._letters = self._bytes.translate(None, _IN_COLOURS)

    def may_be_in(self, data: bytes) -> bool:
        """False only if a terminal that is sent the data would not show the text."""
        if b"\x1b" in data and b"\r" not in data:
            letters = self._fold(data.translate(None, _IN_COLOURS).replace(b"\x1bm", b""))
            if b"\0" not in letters and self._letters not in letters:
                return False
        if b"\b" in data or (b"\x1b" in data and _SIDEWAYS.search(data)):
            return True
        # Taking the colours out is slow, so it is done only to confirm a find.
        return self._is_pieced(data) and (b"\x1b" not in data or self._is_pieced(_COLOUR.sub(b"", data)))

    def _fold(self, data: bytes) -> bytes:
        if not (self._is_ascii or data.isascii()):
            data = data.decode(errors="replace").casefold().encode()
        return data.translate(_FOLDED)

    def _is_pieced(self, data: bytes) -> bool:
        """Whether the text is there, or pieces of it of which all but the last end at a control character.

        On a row, what follows a piece is the next piece, or what it left of a longer drawing.
        """
        text, folded = self._bytes, self._fold(data)
        if (is_whole := text in folded) or b"\0" not in folded:
            return is_whole
        folded = folded.translate(_ENDS_ALIKE) + b"\n"
        start = end = len(text)
        while start > 1 and text[start - 1 :] in folded:
            start -= 1
        while 0 < start <= (end := end - 1):
            while start and text[start - 1 : end] + b"\n" in folded:
                start -= 1
        return not start
