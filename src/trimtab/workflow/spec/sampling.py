"""Checks paths with a few values of each matrix, which finds most mistakes at little cost."""

import contextlib
from collections.abc import Iterator, Mapping

from trimtab.workflow.spec.tasks import TaskDraft

Axes = Mapping[str, tuple[str, ...] | str]

_INSTANCES, _PATHS = 16, 200


@contextlib.contextmanager
def few_instances(drafts: Mapping[str, TaskDraft]) -> Iterator[None]:
    """Shortens each matrix inside the block."""
    whole = {name: draft.task.matrix for name, draft in drafts.items() if draft.task.matrix}
    files = [(name, file) for name in whole for file in (*drafts[name].inputs, *drafts[name].outputs)]
    size = max(2, min(_INSTANCES, _PATHS // (len(files) or 1)))
    short = {name: _shorten(axes, size) for name, axes in whole.items()}
    for name in whole:
        drafts[name].task.matrix = short[name]
    yield
    for name in whole:
        drafts[name].task.matrix = whole[name]


def _shorten(axes: Axes, size: int) -> dict[str, tuple[str, ...] | str]:
    long = [name for name, axis in axes.items() if not isinstance(axis, str) and len(axis) > 1]
    each = max(2, round(size ** (1 / (len(long) or 1))))
    lengths = dict.fromkeys(long[: size.bit_length()], each)
    return {
        name: axis if isinstance(axis, str) else axis[: lengths.get(name, 1)] for name, axis in axes.items()
    }
