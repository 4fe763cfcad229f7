"""Chooses which params or results get a column in a table of runs."""

from collections.abc import Iterable, Mapping


def choose(rows: Iterable[Mapping[str, str]], most: int) -> tuple[list[str], int]:
    """The names in order of appearance, and how many were left out. Constant columns go first."""
    first: dict[str, str] = {}
    differing = set()
    for row in rows:
        for name, value in row.items():
            if first.setdefault(name, value) != value:
                differing.add(name)
    kept = set(sorted(first, key=lambda name: name not in differing)[:most])
    return [name for name in first if name in kept], len(first) - len(kept)
