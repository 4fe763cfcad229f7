"""Kubernetes objects as plain data, and decoding that one bad object cannot break."""

import json
import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec

Object = dict[str, Any]

# No object has this resourceVersion (etcd starts at 2), and the server ignores it on a create. So an apply
# with it either creates or conflicts, and never takes over an existing object. A POST would do that too, but
# a later apply could not remove the fields that a POST set.
ONLY_IF_ABSENT = "1"

DEEPEST = 200  # The server stores JSON nested up to 10,000 deep, and Python may give up before 1,000.

_decode = msgspec.json.Decoder(Object).decode
_skim = msgspec.json.Decoder(msgspec.Raw).decode
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[][{}]')


def decode(content: bytes) -> Object:
    """Raises ValueError only for what is not a JSON object at all."""
    try:
        if len(content) > 6 * DEEPEST and content.count(b"{") + content.count(b"[") > 3 * DEEPEST:
            # Check the depth with a margin, since the object is later decoded from deeper in the stack.
            _skim(b"[" * DEEPEST + content + b"]" * DEEPEST)
        return _decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        # Broken characters are replaced, as Go's decoder does, and numbers out of range become text.
        lenient = json.loads(_shallow(content).decode(errors="replace"), parse_float=_finite)
        return _decode(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))


def _shallow(content: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(content):
        if token[0] in b"[{":
            depth += 1
            if depth == DEEPEST + 1:
                kept += [content[start : token.start()], b'"(nested too deeply)"']
                start = len(content)
        elif token[0] in b"]}":
            depth -= 1
            if depth == DEEPEST:
                start = token.end()
    return b"".join([*kept, content[start:]])


def _finite(number: str) -> float | str:
    return float(number) if math.isfinite(float(number)) else number


def kind_of(obj: Object) -> str:
    """The kind with its API version, as it is written everywhere here: `apps/v1/Deployment`."""
    return f"{obj['apiVersion']}/{obj['kind']}"


def timestamp(moment: datetime, *, micro: bool = False) -> str:
    """Leases and events insist on exactly six fractional digits; other times have none."""
    text = moment.astimezone(UTC).isoformat(timespec="microseconds" if micro else "seconds")
    return text.replace("+00:00", "Z")


def clipped(text: str, limit: int) -> str:
    """Fits text into a field of `limit` bytes."""
    encoded = text.encode(errors="replace")
    return encoded.decode() if len(encoded) <= limit else encoded[: limit - 3].decode(errors="ignore") + "..."


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def field_at(value: Any, path: Iterable[str]) -> Any:
    """The value under these nested keys, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
