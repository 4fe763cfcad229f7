"""Keeps, in annotations, what one version of a kind holds and another cannot, so a round trip loses nothing.

Each field has an annotation of its own. Server-side apply converts objects with some fields taken out,
and sees only which keys come back.
"""

import copy
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import msgspec
from msgspec import UNSET

from trimtab.kube.objects import Object, field_at
from trimtab.operator.objects.ownership import canonical

PREFIX = "kept.trimtab.dev/"


class _SavedField(msgspec.Struct):
    version: Literal[1]
    path: list[str]
    value: Any = UNSET
    instead_of: Any = msgspec.field(name="insteadOf", default=UNSET)  # What the converters make of it.


def save(version: str, original: Object, returned: Object, *, partial: bool) -> dict[str, str]:
    """The annotations that turn `returned`, the result of a round trip, into `original`."""
    annotations = {
        _key(version, saved.path): msgspec.json.encode(saved).decode()
        for saved in _differences([], original, returned)
    }
    return annotations | {_key(version, ["exact"]): "true"} if annotations or partial else {}


def is_exact(version: str, annotations: Mapping[str, str]) -> bool:
    """Whether the object was converted from that version. If so, its absent fields get no defaults."""
    return _key(version, ["exact"]) in annotations


def restore(version: str, body: Object, annotations: Mapping[str, str]) -> Object:
    """A field that was changed meanwhile, through the other version, keeps its new value."""
    body = copy.deepcopy(body)
    for holder, saved in _places(version, body, annotations):
        if holder.get(saved.path[-1], UNSET) == saved.instead_of:
            holder[saved.path[-1]] = saved.value
            if saved.value is UNSET:
                del holder[saved.path[-1]]
    return body


def restore_items(version: str, body: Object, annotations: Mapping[str, str]) -> Object:
    """In each list that was changed meanwhile, restores the saved fields of the items that remain."""
    body = copy.deepcopy(body)
    for holder, saved in _places(version, body, annotations):
        if isinstance(now := holder.get(saved.path[-1]), list) and now != saved.value:
            holder[saved.path[-1]] = rebased(saved.value, saved.instead_of, now, renames=False)
    return body


def _places(
    version: str, body: Object, annotations: Mapping[str, str]
) -> Iterator[tuple[Object, _SavedField]]:
    """Yields each saved field, with the map in `body` that holds it."""
    for key, text in annotations.items():
        if not _is_for(version, key):
            continue
        try:
            saved = msgspec.json.decode(text, type=_SavedField)
        except msgspec.DecodeError:
            continue
        if len(saved.path) > 1 and isinstance(holder := field_at(body, saved.path[:-1]), dict):
            yield holder, saved


def rebased(original: Any, returned: Any, now: Any, *, renames: bool) -> Any:
    """A three-way merge: `original`, with the edits that turned `returned` into `now`.

    With `renames`, a list item that has a new name at the same position counts as the same item.
    """
    if now == returned:
        return original
    if all(isinstance(each, dict) for each in (original, returned, now)):
        fields = {
            key: rebased(*(each.get(key, UNSET) for each in (original, returned, now)), renames=renames)
            for key in original | now
        }
        return {key: value for key, value in fields.items() if value is not UNSET}
    if all(isinstance(each, list) for each in (original, returned, now)) and len(original) == len(returned):
        pairs = _pairs(returned, now, renames)
        return [
            rebased(original[pairs[at]], returned[pairs[at]], item, renames=renames) if at in pairs else item
            for at, item in enumerate(now)
        ]
    return now


def _pairs(before: list[Any], now: list[Any], renames: bool) -> dict[int, int]:
    """Maps each index in `now` to one in `before`: by equal content, then by name, then by position."""
    pairs: dict[int, int] = {}
    left = dict(enumerate(before))
    identities: list[Callable[[int, Any], Any]] = [
        lambda _, item: item,
        lambda _, item: _name(item),
        lambda at, item: at if len(before) == len(now) and (renames or _name(item) is None) else None,
    ]
    for identify in identities:
        places: dict[bytes, list[int]] = {}
        for at, item in reversed(left.items()):
            if (identity := identify(at, item)) is not None:
                places.setdefault(canonical(identity), []).append(at)
        for at, item in enumerate(now):
            if at not in pairs and (found := places.get(canonical(identify(at, item)))):
                pairs[at] = found.pop()
                del left[pairs[at]]
    return pairs


def _name(item: Any) -> Any:
    return item.get("name") if isinstance(item, dict) else None


def carried_over(old: Object, new: Object) -> Object:
    """`new` with the annotations of `old`, if it replaces the whole object and has none of its own."""
    before, after = (each["metadata"].get("annotations") or {} for each in (old, new))
    saved = {key: text for key, text in before.items() if key.startswith(PREFIX)}
    if not saved or any(key.startswith(PREFIX) for key in after):
        return new
    return {**new, "metadata": {**new["metadata"], "annotations": after | saved}}


def without(annotations: Mapping[str, str], *versions: str) -> dict[str, str]:
    return {k: v for k, v in annotations.items() if not any(_is_for(version, k) for version in versions)}


def _is_for(version: str, key: str) -> bool:
    return key.startswith(f"{PREFIX}{version}.")


def _key(version: str, path: list[str]) -> str:
    name = ".".join([version, *path])
    if len(name) > 63 or not all(re.fullmatch("[A-Za-z0-9]+", part) for part in path):
        name = f"{version}.{hashlib.sha256(msgspec.json.encode(path)).hexdigest()[:16]}"
    return PREFIX + name


def _differences(path: list[str], original: Any, returned: Any) -> Iterator[_SavedField]:
    if isinstance(original, dict) and isinstance(returned, dict):
        for key in original | returned:
            yield from _differences([*path, key], original.get(key, UNSET), returned.get(key, UNSET))
    elif original != returned:
        yield _SavedField(1, path, original, returned)
