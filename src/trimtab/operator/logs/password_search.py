"""Finds passwords in a function's variables, in case it logs one or fails before returning its Secret."""

import base64
import os
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FrameType, MemberDescriptorType, SimpleNamespace
from typing import Any
from urllib.parse import unquote

import msgspec

from trimtab.kube.objects import Object
from trimtab.operator.api.desired import Child, Desired, Edit
from trimtab.operator.logs import redaction

_DEEPEST = 6
_WIDEST = 200
_MOST_OBJECTS = 200  # A client or a connection pool can lead to thousands.
_LONGEST = 20_000  # Characters searched in one string. The search is repeated for each log line.
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|pwd?|secret|token|credentials?|(api|private)_?key)$", re.I
)
_SECRET_KEY = re.compile(
    rf"{_SECRET_NAME.pattern}|(pass|auth|(?<!public)(?<!public.)key|dockerconfigjson)$", re.I
)
# What `secrets`, `uuid` and base64 give: one long word, in hex, or with digits or many capitals in it.
_WORD = re.compile(r"[\w+/=-]{12,512}", re.ASCII)
_HEX = re.compile(r"[0-9a-f]{12,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_KIND_AND_NAME = re.compile(r"([A-Z][a-z]+)+/[a-z0-9/-]+")
_PART = re.compile(r"[\w+-]{12,}", re.ASCII)
_BASE64 = re.compile(r"[A-Za-z0-9+/]{16,}=*")
_IN_URL = re.compile(r"://[^\s:/@]*:([^\s@]+)@")
_ASSIGNED = re.compile(r"""(?:password|passwd|pwd|secret|token|api_?key)=["']?([^\s"'&;,]+)""", re.I)
_OURS = str(Path(__file__).parents[2]) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep


def search_frames(frames: Iterable[FrameType], public: bytes) -> None:
    for frame in frames:
        file = frame.f_code.co_filename
        library = file.startswith(_OURS) or (file.startswith(_STANDARD) and "-packages" not in file)
        if not library and frame.f_code.co_name != "<module>":
            search(dict(frame.f_locals), public)


def search(value: object, public: bytes) -> None:
    found = (each.encode(errors="replace") if isinstance(each, str) else each for each in _passwords(value))
    redaction.notice_plain(each for each in found if each not in public)


def without_passwords(status: Object, parent: Object) -> Object:
    """Redacts passwords in a status. A Secret's hosts, user names and certificates stay visible."""
    if not (handled := redaction.handled.get(None)):
        return status
    found: set[str] = set()
    for encoded, keys in handled.items():
        with suppress(ValueError):
            text = base64.b64decode(encoded).decode(errors="replace").strip()
            if any(map(_SECRET_KEY.search, keys)) or (keys and _looks_generated(text)):
                found |= {text, encoded} if len(text) >= redaction.SHORTEST else set()
            if keys:
                found.update(_stated_in(text[:_LONGEST]))
    public = msgspec.json.encode([parent["metadata"]["name"], parent.get("spec")]).decode()
    passwords = [each for each in found if len(each) >= redaction.SHORTEST and each not in public]
    if not passwords:
        return status
    # A short one counts only as a whole word, so that the password "test" does not change "latest".
    forms = (
        re.escape(each) if len(each) >= 8 else rf"(?<!\w){re.escape(each)}(?!\w)"
        for each in sorted(passwords, key=len, reverse=True)
    )
    return dict(redaction.hidden_in(status, partial(re.compile("|".join(forms)).sub, redaction.HIDDEN)))


def _passwords(start: object) -> Iterator[str | bytes]:
    """Breadth first, so that the limit on objects cuts off only the farthest."""
    waiting: deque[tuple[str, Any, int]] = deque([("", start, _DEEPEST)])
    objects: set[int] = set()
    while waiting:
        name, value, depth = waiting.popleft()
        inside: Iterable[tuple[object, object]] = ()
        if isinstance(value, (str, bytes)):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            if _SECRET_NAME.search(name) or _looks_generated(text):
                yield value
            yield from _within(text[:_LONGEST])
        elif depth == 0:
            continue
        elif isinstance(value, Desired):
            waiting.append(("", value.children, depth))
        elif isinstance(value, (Child, Edit)):
            waiting.append(("", value.manifest, depth))
        elif isinstance(value, dict) and isinstance(value.get("apiVersion"), str):
            if value.get("kind") == "Secret":  # Other objects have uids and hashes, but no passwords.
                redaction.notice(value)
                plain = value.get("stringData")
                waiting += (("secret", v, 0) for v in (plain.values() if isinstance(plain, dict) else ()))
        elif isinstance(value, dict):
            inside = list(value.items())[:_WIDEST]
        elif isinstance(value, tuple) and hasattr(value, "_fields"):
            inside = zip(value._fields, value, strict=False)
        elif isinstance(value, (list, tuple, set, frozenset, deque)):
            inside = [(name.removesuffix("s"), item) for item in list(value)[:_WIDEST]]
        elif len(objects) < _MOST_OBJECTS and id(value) not in objects and _may_hold_one(value):
            objects.add(id(value))
            inside = _attributes(value)[:_WIDEST]
        waiting += ((key if isinstance(key, str) else "", item, depth - 1) for key, item in inside)


def _may_hold_one(value: object) -> bool:
    """False for a module, a logger or a context, from which the search would reach the whole process."""
    package = str(type(value).__module__).partition(".")[0]
    ours_or_standard = package == "trimtab" or package in sys.stdlib_module_names
    return isinstance(value, SimpleNamespace) or not (ours_or_standard or isinstance(value, type))


def _attributes(value: object) -> list[tuple[str, object]]:
    """Only what is stored, since a property could block or raise."""
    found: list[tuple[str, object]] = []
    with suppress(AttributeError, TypeError):
        found += dict(object.__getattribute__(value, "__dict__")).items()
    for base in type(value).__mro__:
        for name, slot in list(vars(base).items()):
            if isinstance(slot, MemberDescriptorType) and not name.endswith("__"):
                with suppress(AttributeError):
                    found.append((name, slot.__get__(value)))
    return found


def _within(text: str) -> Iterator[str]:
    """The passwords in a longer text, such as a URL, a command or a settings file."""
    yield from _stated_in(text)
    yield from filter(_looks_generated, _PART.findall(text))
    # A path has slashes too, but few capitals.
    yield from (word for word in _BASE64.findall(text) if sum(map(str.isupper, word)) * 5 >= len(word))


def _stated_in(text: str) -> Iterator[str]:
    for stated in (*_IN_URL.findall(text), *_ASSIGNED.findall(text)):
        yield from (stated, unquote(stated))


def _looks_generated(text: str) -> bool:
    if not _WORD.fullmatch(text) or _KIND_AND_NAME.fullmatch(text):
        return False
    digits, capitals = sum(map(str.isdigit, text)), sum(map(str.isupper, text))
    if _HEX.fullmatch(text) or (text.isalnum() and digits):
        return True
    return 0 < capitals < sum(map(str.isalpha, text)) and (digits > 0 or capitals * 5 >= len(text))
