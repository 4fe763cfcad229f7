"""Turns a Python value into the text of a param."""

import json
import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from trimtab.errors import UserError

# The `struct` format of each NumPy or torch type that is narrower than Python's float.
_NARROW_FLOATS = {"float16": "e", "float32": "f"}


def of(name: str, value: object) -> str:
    """A string stays as it is, and anything else is written as JSON. Only a key of a map may be None."""
    try:
        text = json.dumps(value, default=_convert, ensure_ascii=False)
    except (AttributeError, TypeError, ValueError, RecursionError):
        text = None
    if text is None or (text == "null" and "." not in name):
        raise UserError(
            f'the param "{name}" must be text, a number, a boolean, a list or a dict, not {value!r}.'
        )
    return str(json.loads(text)) if text.startswith('"') else text


def _convert(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return list(value)
    # NumPy's and torch's numbers and arrays have `tolist`.
    code = _NARROW_FLOATS.get(str(getattr(value, "dtype", "")).removeprefix("torch."))
    return _shorten(value.tolist(), code) if code else value.tolist()


def _shorten(value: Any, code: str) -> object:
    """The fewest digits that give the same narrow float: 0.1, and not 0.10000000149011612."""
    if isinstance(value, list):
        return [_shorten(item, code) for item in value]
    for digits in range(1, 10):
        short = float(f"{value:.{digits}g}")
        try:
            if struct.pack(f"<{code}", short) == struct.pack(f"<{code}", value):
                return short
        except OverflowError:  # It was rounded up past the largest value of its type.
            continue
    return value
