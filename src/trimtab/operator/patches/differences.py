"""Lists each single value in which two objects differ, however a patch was worded."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from trimtab.operator.patches.merging import keyed

Path = tuple[str, ...]
ORDER = "(order)"


class ListItem(str):
    """A step into a list, by the key of one of its items."""

    new: bool = False


class Difference(NamedTuple):
    path: Path
    value: Any  # None if it is removed.
    added: bool

    def __str__(self) -> str:
        steps = (
            f"[{step}]" if isinstance(step, ListItem) or "." in step else f".{step}" for step in self.path
        )
        return "".join(steps).removeprefix(".")


def differences(before: Any, after: Any, path: Path = ()) -> Iterator[Difference]:
    if before == after:
        return
    old, new = _as_map(before, path), _as_map(after, path)
    if before is not None and after is not None and (type(before), old is None) != (type(after), new is None):
        yield from differences(before, None, path)
        yield from differences(None, after, path)
    elif not old and not new:
        yield Difference(path, after, before is None)
    else:
        old, new = old or {}, new or {}
        listed = isinstance(before, list) or isinstance(after, list)
        for key in old | new:
            step = key
            if listed:
                step = ListItem(key)
                step.new = key not in old
            yield from differences(old.get(key), new.get(key), (*path, step))
        # Init containers run in order, and the first container is the default one.
        if listed and [key for key in old if key in new] != [key for key in new if key in old]:
            yield Difference((*path, ORDER), list(new), False)


def _as_map(value: Any, path: Path) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return value
    return keyed(path[-1], value) if path else None
