"""Reduces a curve to what can be drawn, and keeps every spike."""

import bisect
import math
from collections.abc import Sequence

from msgspec import Struct

from trimtab.workflow.metrics.curve import Curve


class Downsampled(Struct):
    """An entry for each group of neighbouring points. A curve with few points has one in each group."""

    steps: list[float] = []
    means: list[float] = []
    lows: list[float] = []
    highs: list[float] = []
    # The first and the last step, unless there is no point.
    ends: list[float] = []
    # How many points it stands for, and how many of those are NaN or infinite.
    points: int = 0
    not_finite: int = 0
    # A step in each group that has such a point.
    gaps: list[float] = []

    def add(self, steps: Sequence[float], values: list[float]) -> None:
        if not math.isfinite(total := sum(values)):
            bad = [step for step, value in zip(steps, values, strict=True) if not math.isfinite(value)]
            self.not_finite += len(bad)
            self.gaps += bad[:1]
            values = list(filter(math.isfinite, values))
        if values:
            count = len(values)
            self.steps.append((steps[0] + steps[-1]) / 2)
            self.means.append(total / count if math.isfinite(total) else sum(v / count for v in values))
            self.lows.append(min(values))
            self.highs.append(max(values))


def downsample(curve: Curve, groups: int, low: float = -math.inf, high: float = math.inf) -> Downsampled:
    """The points from step `low` to `high`, in at most that many groups of equal width."""
    steps = curve.steps
    first, last = bisect.bisect_left(steps, low), bisect.bisect_right(steps, high)
    if last - first <= groups:
        ends = list(range(first + 1, last + 1))
    else:
        width = (steps[last - 1] - steps[first]) / groups
        edges = (steps[first] + width * number for number in range(1, groups))
        ends = [*(bisect.bisect_left(steps, edge, first, last) for edge in edges), last]
    reduced = Downsampled(points=max(0, last - first))
    reduced.ends = [steps[first], steps[last - 1]] if reduced.points else []
    for start, end in zip([first, *ends], ends, strict=False):
        if start < end:
            reduced.add(steps[start:end], curve.values[start:end].tolist())
    return reduced
