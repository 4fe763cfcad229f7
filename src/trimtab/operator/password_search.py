"""Finds passwords among a function's variables, for a pass that logs one or fails before it returns it."""

import os
import re
import sysconfig
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from trimtab.operator import redaction
from trimtab.operator.desired import Child, Desired, Edit

_DEEPEST = 6
_WIDEST = 200
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|pwd?|secret|token|credentials?|(api|private)_?key)$", re.I
)
# What `secrets`, `uuid` and base64 give: one long word, in hex, or with digits or many capitals in it.
_WORD = re.compile(r"[\w+/=-]{12,512}", re.ASCII)
_HEX = re.compile(r"[0-9a-f]{12,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_KIND_AND_NAME = re.compile(r"([A-Z][a-z]+)+/[a-z0-9/-]+")
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep


def search_frames(frames: Iterable[FrameType], public: bytes) -> None:
    for frame in frames:
        file = frame.f_code.co_filename
        library = file.startswith(_OURS) or (file.startswith(_STANDARD) and "-packages" not in file)
        if not library and frame.f_code.co_name != "<module>":
            search(dict(frame.f_locals), public)


def search(value: object, public: bytes) -> None:
    found = _passwords("", value, _DEEPEST)
    redaction.notice_plain(
        each
        for each in found
        if (each.encode(errors="replace") if isinstance(each, str) else each) not in public
    )


def _passwords(name: str, value: Any, depth: int) -> Iterator[str | bytes]:
    if isinstance(value, (str, bytes)):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        if _SECRET_NAME.search(name) or _looks_generated(text):
            yield value
    elif depth == 0:
        return
    elif isinstance(value, Desired):
        yield from _passwords("", value.children, depth)
    elif isinstance(value, (Child, Edit)):
        yield from _passwords("", value.manifest, depth)
    elif isinstance(value, dict) and isinstance(value.get("apiVersion"), str):
        if value.get("kind") == "Secret":  # Other objects are full of uids and hashes, and hold no secret.
            redaction.notice(value)
            plain = value.get("stringData")
            yield from (v for v in (plain.values() if isinstance(plain, dict) else ()) if isinstance(v, str))
    elif isinstance(value, dict):
        for key, item in list(value.items())[:_WIDEST]:
            yield from _passwords(key if isinstance(key, str) else "", item, depth - 1)
    elif isinstance(value, (list, tuple)):
        for item in value[:_WIDEST]:
            yield from _passwords(name.removesuffix("s"), item, depth - 1)


def _looks_generated(text: str) -> bool:
    if not _WORD.fullmatch(text) or _KIND_AND_NAME.fullmatch(text):
        return False
    digits, capitals = sum(map(str.isdigit, text)), sum(map(str.isupper, text))
    if _HEX.fullmatch(text) or (text.isalnum() and digits):
        return True
    return 0 < capitals < sum(map(str.isalpha, text)) and (digits > 0 or capitals * 5 >= len(text))
