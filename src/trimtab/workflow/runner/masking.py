"""Hides secrets' values in output, also when a value is cut between two reads."""

import os
import re
from collections.abc import Iterable

MASK = b"***"


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        whole = {os.fsencode(secret.strip()) for secret in secrets}
        # A key of several lines may be printed a line at a time. Its short lines, such as "}", are no secret.
        lines = {line.strip() for secret in whole for line in secret.splitlines() if len(line.strip()) >= 8}
        self._secrets = sorted((whole | lines) - {b""}, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets))) if self._secrets else None
        self._pending = b""

    def feed(self, data: bytes) -> bytes:
        if not self._pattern:
            return data
        data = self._pending + data
        first = max(0, len(data) - len(self._secrets[0]) + 1)
        cut = next((at for at in range(first, len(data)) if self._may_begin(data[at:])), len(data))
        for match in self._pattern.finditer(data):
            if match.start() < cut < match.end():
                cut = match.start()
        self._pending = data[cut:]
        return self._pattern.sub(MASK, data[:cut])

    def _may_begin(self, tail: bytes) -> bool:
        return any(len(secret) > len(tail) and secret.startswith(tail) for secret in self._secrets)

    def flush(self) -> bytes:
        pending, self._pending = self._pending, b""
        return self._pattern.sub(MASK, pending) if self._pattern else pending

    def hide(self, text: str) -> str:
        return os.fsdecode(self._pattern.sub(MASK, os.fsencode(text))) if self._pattern else text
