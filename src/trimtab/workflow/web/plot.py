"""The points of one result across rows, with sensible axes where none are asked for."""

from collections.abc import Mapping, Sequence

from trimtab.workflow.web.table import Row, clip, number

_MOST_POINTS = 10_000
_MOST_CHOICES = 100
# More colours would be hard to tell apart.
_MOST_COLOURS = 8
# Such params only number the repeats of a trial, and make a dull axis.
_REPEATS = ("seed", "fold", "repeat")


def describe(rows: Sequence[Row], query: Mapping[str, str]) -> dict[str, object]:
    values: dict[str, set[str]] = {}
    numeric: dict[str, set[float]] = {}
    for row in rows:
        for name, value in row.params.items():
            values.setdefault(f"params.{name}", set()).add(value)
        for name, value in row.results.items():
            if (found := number(value)) is not None:
                numeric.setdefault(f"results.{name}", set()).add(found)
    results = sorted(numeric, key=lambda key: len(numeric[key]) == 1)[:_MOST_CHOICES]
    params = sorted(values, key=lambda key: (key.endswith(_REPEATS), -len(values[key])))[:_MOST_CHOICES]
    ys, xs = [*results, "seconds"], [*params, "started", "seconds", *results]
    colours = [key for key in params if 1 < len(values[key]) <= _MOST_COLOURS]

    y = _chosen(query.get("y"), ys, ys[0])
    measured = [(row, found) for row in rows if (found := number(row.value(y))) is not None]
    varied = (key for key in params if len({row.value(key) for row, _ in measured}) > 1)
    x = _chosen(query.get("x"), xs, next(varied, "started"))
    other = next((key for key in varied if key in colours and key != x), "none")
    colour = _chosen(query.get("color"), [*colours, "none"], other)

    points = [(row, at, found) for row, found in measured if (at := row.value(x)) is not None]
    scale = "number" if all(number(at) is not None for _, at, _ in points) else "category"
    return {
        "x": x,
        "y": y,
        "color": colour,
        "xs": xs,
        "ys": ys,
        "colors": colours,
        "scale": "time" if x == "started" else scale,
        "rows": len(rows),
        "measured": len(points),
        "points": [
            (row.name, number(at) if scale == "number" else clip(str(at)), found, _label(row.value(colour)))
            for row, at, found in _thinned(points)
        ],
    }


def _chosen(asked: str | None, choices: Sequence[str], default: str) -> str:
    return asked if asked and asked in choices else default


def _label(value: str | float | None) -> str:
    return "" if value is None else clip(str(value))


def _thinned(points: list[tuple[Row, str | float, float]]) -> list[tuple[Row, str | float, float]]:
    """Samples the points evenly by rank, so the best and the worst stay."""
    if len(points) <= _MOST_POINTS:
        return points
    ranked = sorted(points, key=lambda point: point[2])
    return [ranked[n * (len(ranked) - 1) // (_MOST_POINTS - 1)] for n in range(_MOST_POINTS)]
