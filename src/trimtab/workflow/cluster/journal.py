"""What has happened in a run, in order. It lives in ConfigMaps, since a Workflow must stay small."""

from collections.abc import Iterable
from typing import Any

import msgspec

from trimtab.errors import UserError
from trimtab.workflow.core.records import Outcome

FORMAT = "1"
# The last page is written whole for each batch of entries, so this bounds the cost of one.
PAGE_BYTES = 2**16


class Entry(msgspec.Struct, omit_defaults=True, kw_only=True):
    """An outcome, a disruption, an answer to a waiting task, an image's digest, or the cancellation."""

    at: float
    instance: str | None = None
    outcome: Outcome | None = None
    started: float | None = None
    node: str | None = None
    disrupted: str | None = None
    approved: str | None = None
    declined: str | None = None
    cancelled: bool = False
    # An instance whose pod has started, and the digest of its image.
    image: tuple[str, str | None] | None = None


class Reader:
    """Remembers how far it has read. Every page but the last is full, and never changes again."""

    def __init__(self) -> None:
        self.page = 0
        self.text = ""
        self.count = 0

    @property
    def page_is_full(self) -> bool:
        return len(self.text) >= PAGE_BYTES

    def read(self, config_map: dict[str, Any] | None) -> list[Entry]:
        """The new entries on the current page."""
        data = (config_map or {}).get("data") or {}
        if data.get("format", FORMAT) != FORMAT:
            raise UserError(f"this run's journal has format {data['format']}. Upgrade trimtab.")
        text = data.get("entries", "")
        if not text.startswith(self.text):
            return []
        try:
            entries = _decoder.decode_lines(text[len(self.text) :])
        except msgspec.DecodeError:
            raise UserError(f"page {self.page} of this run's journal is damaged.") from None
        self.text = text
        self.count += len(entries)
        return entries

    def turn(self) -> None:
        self.page, self.text = self.page + 1, ""

    def with_more(self, entries: Iterable[Entry]) -> dict[str, str]:
        """The current page's data, with as many of the entries as fit."""
        text = self.text
        for entry in entries:
            if len(text) < PAGE_BYTES:
                text += msgspec.json.encode(entry).decode() + "\n"
        return {"format": FORMAT, "entries": text}


_decoder = msgspec.json.Decoder(Entry)
