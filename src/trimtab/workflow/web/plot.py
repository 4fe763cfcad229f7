"""The points of one result across rows, with sensible axes where none are asked for."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence

from trimtab.workflow.core.rows import Row, number
from trimtab.workflow.web.table import clip

_MOST_POINTS = 10_000
_MOST_CHOICES = 300
# More colours would be hard to tell apart.
_MOST_COLOURS = 8
# Such params only number the repeats of a trial, and make a dull axis.
_REPEATS = ("seed", "fold", "repeat")


def describe(rows: Sequence[Row], query: Mapping[str, str]) -> dict[str, object]:
    values, numeric = _distinct(rows)
    results = sorted(numeric, key=lambda key: len(numeric[key]) == 1)
    params = sorted(values, key=lambda key: (key.endswith(_REPEATS), -len(values[key])))
    ys, xs = [*results, "seconds"], [*params, "started", "seconds", *results]
    # The rows that lack the param take a colour too.
    having = Counter(itertools.chain.from_iterable(row.params for row in rows))
    kinds = {key: len(values[key]) + (having[key.partition(".")[2]] < len(rows)) for key in params}
    colours = [key for key in params if 1 < kinds[key] <= _MOST_COLOURS]

    y = _chosen(query.get("y"), ys, ys[0])
    measured = [(row, found) for row in rows if (found := _finite(_value(row, y))) is not None]
    varied = [key for key in params if kinds[key] > 1 and len({row.value(key) for row, _ in measured}) > 1]
    x = _chosen(query.get("x"), xs, next(iter(varied), "started"))
    other = next((key for key in varied if key in colours and key != x), "none")
    colour = _chosen(query.get("color"), [*colours, "none"], other)

    points = [(row, at, found) for row, found in measured if (at := _value(row, x)) is not None]
    is_numeric = all(_finite(at) is not None for _, at, _ in points)
    axes = {"x": x, "y": y, "color": colour}
    return {
        **axes,
        "xs": _offered(xs, x),
        "ys": _offered(ys, y),
        "colors": colours[:_MOST_CHOICES] + [colour] * (colour in colours[_MOST_CHOICES:]),
        "moreChoices": max(0, len(ys) - len(_offered(ys, y))),
        "refused": [clip(query[name]) for name, key in axes.items() if query.get(name, key) not in (key, "")],
        "scale": "time" if x == "started" else "number" if is_numeric else "category",
        "rows": len(rows),
        "measured": len(points),
        "points": [
            (row.name, float(at) if is_numeric else at, found, _group(row, colour))
            for row, at, found in _thinned(points)
        ],
    }


def _distinct(rows: Sequence[Row]) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    """The values of each param, and up to two numbers of each result that has any."""
    values: dict[str, set[str]] = {}
    numeric: dict[str, set[str]] = {}
    for row in rows:
        for name, value in row.params.items():
            values.setdefault(f"params.{name}", set()).add(value)
        for name, value in row.results.items():
            known = numeric.get(key := f"results.{name}", ())
            if len(known) < 2 and value not in known and _finite(value) is not None:
                numeric.setdefault(key, set()).add(value)
    return values, numeric


def _value(row: Row, key: str) -> str | None:
    return row.value(key if "." in key else f"run.{key}")


def _finite(text: str | None) -> float | None:
    found = number(text)
    return float(found) if found is not None and math.isfinite(found) else None


def _chosen(asked: str | None, choices: Sequence[str], default: str) -> str:
    return asked if asked and asked in choices else default


def _offered(choices: Sequence[str], chosen: str) -> list[str]:
    return [
        key for at, key in enumerate(choices) if at < _MOST_CHOICES or key in (chosen, "started", "seconds")
    ]


def _group(row: Row, colour: str) -> str | None:
    return None if colour == "none" else row.value(colour)


def _thinned(points: list[tuple[Row, str, float]]) -> list[tuple[Row, str, float]]:
    """Samples the points evenly by rank, so the best and the worst stay."""
    if len(points) <= _MOST_POINTS:
        return points
    ranked = sorted(points, key=lambda point: point[2])
    return [ranked[n * (len(ranked) - 1) // (_MOST_POINTS - 1)] for n in range(_MOST_POINTS)]
