"""Turns a matrix into its instances."""

import itertools
import json
import math
from collections.abc import Container, Iterator, Mapping, Sequence

import msgspec

from trimtab.workflow.spec import budget, limits
from trimtab.workflow.spec.diagnostics import quote, suggest
from trimtab.workflow.spec.fields import parse_count
from trimtab.workflow.spec.model import Matrix
from trimtab.workflow.spec.values import BadValue

_PUNCTUATION = frozenset(' ,=[]"')


def text_of(value: msgspec.Raw) -> str:
    """A JSON value as a task receives it: a string's content, and anything else as it was written."""
    data = bytes(value)
    return msgspec.json.decode(data, type=str) if data.startswith(b'"') else data.decode()


def axis_from(text: str, source: str) -> tuple[str, ...]:
    """The values in a count or a JSON list."""
    budget.spend(text.count(",") + len(text) / 100)
    if (count := parse_count(text.strip())) is not None:
        check_size(count)
        budget.spend(count / 10)
        return tuple(map(str, range(count)))
    try:
        return distinct([text_of(item) for item in msgspec.json.decode(text, type=list[msgspec.Raw])])
    except (msgspec.DecodeError, RecursionError):
        raise BadValue(
            f'{source} is {quote(text)}. A matrix needs a count, or a JSON list: ["a", "b"]'
        ) from None


def list_or_one(text: str, source: str) -> tuple[str, ...]:
    """The axis for a param whose default is a list. A number is then one value, not a count."""
    if text.lstrip().startswith("["):
        return axis_from(text, source)
    if "," in text or not text.strip():
        raise BadValue(f'{source} is {quote(text)}. Give one value, or a JSON list: ["a", "b"]')
    return (text,)


def distinct(values: Sequence[str]) -> tuple[str, ...]:
    seen: set[str] = set()
    for value in values:
        if value in seen:
            raise BadValue(f"the matrix holds {quote(value)} twice. Each instance needs a value of its own")
        if "\0" in value:
            raise BadValue(f"the matrix holds {quote(value)}, and a program cannot be given a NUL character")
        seen.add(value)
    return tuple(values)


def check_size(instances: int) -> None:
    if instances > limits.INSTANCES:
        many = f"{instances:,}" if instances < 10**18 else "countless"
        raise BadValue(f"this makes {many} task instances, and a run's limit is {limits.INSTANCES:,}")


def known_axes(axes: Matrix, names: Container[str]) -> dict[str, tuple[str, ...]]:
    """Those of the named axes whose values are known before the run, and are not empty."""
    return {name: axis for name, axis in axes.items() if axis and not isinstance(axis, str) and name in names}


def size(axes: Mapping[str, Sequence[str]]) -> int:
    return math.prod(map(len, axes.values()))


def combinations(axes: Mapping[str, Sequence[str]]) -> Iterator[dict[str, str]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def instance_name(task: str, values: Mapping[str, str]) -> str:
    if not values:
        return task
    return f"{task}[{','.join(f'{name}={_quote_value(value)}' for name, value in values.items())}]"


def check_named(task: str, axes: Mapping[str, Sequence[str]], wanted: Sequence[str]) -> None:
    """Checks that the instances which `--only` names exist."""
    names = dict.fromkeys(instance_name(task, values) for values in combinations(axes)) if wanted else {}
    for name in wanted:
        if name not in names:
            fix = suggest(name, names) or f" Name the whole task: {quote(task)}."
            raise BadValue(f"--only: there is no instance {quote(name)}.{fix}")


def _quote_value(value: str) -> str:
    """Quotes a value that could be mistaken for the name's own punctuation, so that names stay distinct."""
    printable = value.isprintable()
    plain = value and printable and _PUNCTUATION.isdisjoint(value)
    return value if plain else json.dumps(value, ensure_ascii=not printable)
