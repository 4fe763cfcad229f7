"""A run or a task instance as a row of values, and the names by which a user finds those values."""

import re
from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct

from trimtab.errors import UserError
from trimtab.workflow.core.records import Summary
from trimtab.workflow.spec.condition import NUMBER
from trimtab.workflow.spec.messages import closest, quote

# What a row has besides its params and results.
_FACTS = ("name", "workflow", "state", "started", "seconds", "tag", "user")
_MOST_CHOICES = 8
_is_number = re.compile(NUMBER).fullmatch


class Row(Struct, kw_only=True):
    name: str
    workflow: str
    state: str
    started: float | None
    seconds: float | None
    params: dict[str, str]
    results: dict[str, str]
    # As in a summary: the moment from which a resumed run's time is counted.
    timed_from: float | None = None
    counts: dict[str, int] = {}
    tags: list[str] = []
    user: str | None = None
    # As in a summary: whether `results` is cut, and whether a matrix has others.
    more_results: bool = False
    matrix_results: bool = False

    @classmethod
    def of(cls, summary: Summary) -> "Row":
        return cls(
            name=summary.run,
            workflow=summary.workflow,
            state="waiting"
            if summary.state == "running" and summary.counts.get("waiting")
            else summary.state,
            started=summary.started,
            seconds=summary.seconds,
            timed_from=summary.timed_from,
            params=summary.params,
            results=summary.results or {},
            counts=summary.counts,
            tags=summary.tags,
            user=summary.user,
            more_results=summary.more_results,
            matrix_results=summary.matrix_results,
        )

    def value(self, key: str) -> str | None:
        """The key is `params.NAME`, `results.NAME` or `run.FACT`."""
        part, _, name = key.partition(".")
        if part != "run":
            return (self.params if part == "params" else self.results).get(name)
        fact = min(self.tags, default=None) if name == "tag" else getattr(self, name)
        return None if fact is None else str(fact)


def number(text: str | None) -> Decimal | None:
    """The number that `when` would read, which may be infinite or NaN."""
    return Decimal(text.strip()) if text and _is_number(text.strip()) else None


class UnknownName(UserError):
    pass


class Names:
    """The names that these rows have. The end of a dotted name stands for it, if it fits no other."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._parts: dict[str, set[str]] = {
            "params": set().union(*(row.params for row in rows)),
            "results": set().union(*(row.results for row in rows)),
            "run": set(_FACTS),
        }

    def matches(self, name: str) -> list[str]:
        """The key of each value that the name could mean."""
        part, _, rest = name.partition(".")
        if rest in self._parts.get(part, ()):
            return [name]
        name, ending = ("tag" if name == "tags" and not self._has(name) else name), f".{name}"
        return [
            f"{part}.{found}"
            for part, known in self._parts.items()
            for found in ([name] if name in known else sorted(one for one in known if one.endswith(ending)))
        ]

    def _has(self, name: str) -> bool:
        return any(name in known for known in self._parts.values())

    def key(self, name: str) -> str:
        if len(keys := self.matches(name)) == 1:
            return keys[0]
        if not keys:
            raise UnknownName(f"there is no param or result {quote(name)}.{self._hint(name)}")
        *others, last = (quote(self._shortest(key)) for key in keys[:_MOST_CHOICES])
        more = f", or one of {len(keys) - _MOST_CHOICES:,} more" * (len(keys) > _MOST_CHOICES)
        raise UserError(f"{quote(name)} is ambiguous. Write {', '.join(others)} or {last}{more}.")

    def _shortest(self, key: str) -> str:
        name = key.partition(".")[2]
        return name if self.matches(name) == [key] else key

    def _hint(self, name: str) -> str:
        whole = sorted(set().union(*self._parts.values()), key=lambda one: (one.count("."), one))
        part, _, rest = name.partition(".")
        name = rest if rest and part in self._parts else name
        # Compare like with like: "acuracy" is near the end of "evaluate.accuracy".
        endings = {".".join(one.split(".")[-name.count(".") - 1 :]): one for one in reversed(whole)}
        near = closest(name, reversed(endings), 0.7)
        hint = f" Did you mean {quote(endings[near])}?" if near else ""
        if any(row.matrix_results for row in self._rows):
            return f"{hint} A matrix's results belong to its instances, and not to the run."
        return hint or (f" Choose from: {', '.join(map(quote, whole))}." if len(whole) <= 25 else "")
