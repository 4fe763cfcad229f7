"""One metric's points, and how those of a later start of the task continue them."""

import bisect
import itertools
from array import array
from collections.abc import Mapping, Sequence

from msgspec import Struct, field


class Curve(Struct, eq=False, weakref=True):
    steps: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    # False if the task gave no steps, so that the points were counted instead.
    has_steps: bool = False
    in_order: bool = True

    def extend(self, steps: Sequence[float] | None, values: "array[float]") -> None:
        """A point with no step comes one step after the last."""
        if steps is None:
            first = self.steps[-1] + 1 if self.steps else 0.0
            steps = list(itertools.islice(itertools.count(first), len(values)))
        else:
            self.has_steps = True
            joined = [*self.steps[-1:], *steps]
            self.in_order = self.in_order and sorted(joined) == joined
        self.steps += array("d", steps)
        self.values += values

    def sorted_copy(self) -> "Curve":
        """Points of the same step keep their order."""
        if self.in_order:
            return Curve(self.steps[:], self.values[:], self.has_steps)
        order = sorted(range(len(self.steps)), key=self.steps.__getitem__)
        steps, values = (array("d", map(column.__getitem__, order)) for column in (self.steps, self.values))
        return Curve(steps, values, self.has_steps)


Curves = dict[str, Curve]


def continued(earlier: Mapping[str, Curve], later: Mapping[str, Curve], from_checkpoint: bool) -> Curves:
    """The curves after a restart, which replaces the steps that it goes back over. All must be sorted."""
    shared = earlier.keys() & later.keys()
    started_over = all(later[name].steps[0] <= earlier[name].steps[0] for name in shared)
    if later and started_over and not from_checkpoint:
        return dict(later)
    curves = {**earlier, **later}
    for name in shared:
        old, new = earlier[name], later[name]
        steps = new.steps
        if from_checkpoint and not new.has_steps:
            steps = array("d", map((old.steps[-1] + 1).__add__, steps))
        kept = bisect.bisect_left(old.steps, steps[0])
        curves[name] = Curve(old.steps[:kept] + steps, old.values[:kept] + new.values, new.has_steps)
    return curves
