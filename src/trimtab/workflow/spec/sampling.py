"""Checks paths with a few values of each matrix, which finds most mistakes for little work."""

import contextlib
import math
from collections.abc import Iterator, Mapping

from trimtab.workflow.spec import budget, paths, values
from trimtab.workflow.spec.problems import Problems
from trimtab.workflow.spec.tasks import Declared, Draft

Axes = Mapping[str, tuple[str, ...] | str]

_INSTANCES, _PATHS = 64, 1000
# What the full check may spend on one path of one instance. A glob has to be compiled.
_PATH_STEPS, _GLOB_STEPS = 80, 400
_COMPARISONS = 200_000


@contextlib.contextmanager
def few_instances(drafts: Mapping[str, Draft], problems: Problems) -> Iterator[None]:
    """Shortens each matrix inside the block, and then estimates the work of the full check."""
    whole = {name: draft.task.matrix for name, draft in drafts.items() if draft.task.matrix}
    files = [(name, file) for name in whole for file in (*drafts[name].inputs, *drafts[name].outputs)]
    size = max(2, min(_INSTANCES, _PATHS // (len(files) or 1)))
    short = {name: _shorten(axes, size) for name, axes in whole.items()}
    for name in whole:
        drafts[name].task.matrix = short[name]
    yield
    for name in whole:
        drafts[name].task.matrix = whole[name]
    counts = [(file, _count(file, whole[name]), _count(file, short[name])) for name, file in files]
    growth = max((full / few for _, full, few in counts), default=1)
    comparisons = steps = 0.0
    for file, full, few in counts:
        steps += full * (_GLOB_STEPS if paths.MAGIC.search(file.path.text) else _PATH_STEPS)
        # An input that each instance compares with a whole matrix of outputs grows with the square.
        if few > 1 and (each := problems.comparisons[file.path.place] / few) >= _INSTANCES / 2:
            comparisons += full * each * growth
    if comparisons > _COMPARISONS:
        raise budget.Exceeded
    budget.expect(steps + 3 * comparisons)


def _shorten(axes: Axes, size: int) -> dict[str, tuple[str, ...] | str]:
    long = [name for name, axis in axes.items() if not isinstance(axis, str) and len(axis) > 1]
    each = max(2, round(size ** (1 / (len(long) or 1))))
    kept = dict.fromkeys(long[: size.bit_length()], each)
    return {name: axis if isinstance(axis, str) else axis[: kept.get(name, 1)] for name, axis in axes.items()}


def _count(file: Declared, axes: Axes) -> int:
    """How many paths it stands for."""
    named = set(values.mentions(f"{file.path.text} {file.url and file.url.text}"))
    sizes = (len(axis) for name in named if not isinstance(axis := axes.get(name, ""), str))
    return math.prod(filter(None, sizes))
