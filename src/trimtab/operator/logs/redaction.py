"""Keeps the Secrets that a reconcile handles out of its logs, conditions and events."""

import base64
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from trimtab.kube.objects import Object
from trimtab.operator.objects.ownership import is_secret

SHORTEST = 4  # Hiding every "1" would ruin a message and protect nothing.
HIDDEN = "[redacted]"

# The base64 Secret values that this reconcile has seen, each with the keys that it is stored under.
handled: ContextVar[dict[str, set[str]]] = ContextVar("handled")


def notice(obj: Object) -> Object:
    if is_secret(obj) and (values := handled.get(None)) is not None and isinstance(obj.get("data"), dict):
        for key, value in obj["data"].items():
            values.setdefault(str(value), set()).add(key)
    return obj


def notice_answer(kind: str, answer: Object) -> None:
    """For one object or a list, whose items come without their kind."""
    if kind == "v1/Secret":
        for item in answer.get("items") or [answer]:
            notice({**item, "apiVersion": "v1", "kind": "Secret"})


def notice_plain(values: Iterable[str | bytes]) -> None:
    if (known := handled.get(None)) is not None:
        raw = (value.encode(errors="replace") if isinstance(value, str) else value for value in values)
        for value in raw:
            known.setdefault(base64.b64encode(value).decode(), set())


def redact(text: str) -> str:
    return redactor(tuple(handled.get(())))(text)


def redactor(values: Iterable[str]) -> Callable[[str], str]:
    forms = {form for value in values for form in _forms(value) if len(form) >= SHORTEST}
    longest_first = sorted(forms, key=len, reverse=True)

    def hide(text: str) -> str:
        for form in longest_first:
            text = text.replace(form, HIDDEN)
        return text

    return hide


def hidden_in(value: Any, hide: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: hidden_in(item, hide) for key, item in value.items()}
    if isinstance(value, list):
        return [hidden_in(item, hide) for item in value]
    return hide(value) if isinstance(value, str) else value


def _forms(encoded: str) -> Iterator[str]:
    yield encoded
    try:
        raw = base64.b64decode(encoded)
    except ValueError:
        return
    yield repr(raw)[2:-1]
    for line in raw.decode(errors="replace").splitlines():
        yield line.strip()
        yield repr(line.strip())[1:-1]
