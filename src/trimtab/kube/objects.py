"""Kubernetes objects as plain data, and decoding that one bad object cannot break."""

import json
import math
from datetime import UTC, datetime
from typing import Any

import msgspec

Object = dict[str, Any]

_decode = msgspec.json.Decoder(Object).decode


def decode(content: bytes | msgspec.Raw) -> Object:
    """Raises ValueError only for what is not a JSON object at all."""
    try:
        return _decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # Broken characters are replaced, as Go's decoder does, and numbers out of range become text.
        lenient = json.loads(bytes(content).decode(errors="replace"), parse_float=_finite)
        return _decode(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))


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
