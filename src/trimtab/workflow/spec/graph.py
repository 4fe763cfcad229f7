"""Puts tasks in order, and reports the cycles that prevent it."""

from itertools import pairwise

from trimtab.workflow.spec import budget
from trimtab.workflow.spec.diagnostics import Diagnostics, quote
from trimtab.workflow.spec.model import Task
from trimtab.workflow.spec.tasks import Draft


def upstream(drafts: dict[str, Draft], task: str, until: str) -> set[str]:
    """The task and all that it comes after. The search stops once it has found `until`."""
    seen, pending = {task}, [task]
    while pending and until not in seen:
        edges = drafts[pending.pop()].edges
        budget.spend(1 + len(edges) / 10)
        new = {name for name in edges if name not in seen}
        seen |= new
        pending += new
    return seen


def order(drafts: dict[str, Draft], problems: Diagnostics) -> dict[str, Task]:
    """The tasks in the file's order, but with each after those that it needs."""
    ordered: dict[str, Task] = {}
    for first in drafts:
        # A loop and not recursion, since a chain can be 100,000 long.
        trail = {} if first in ordered else {first: iter(drafts[first].edges)}
        while trail:
            name = next(reversed(trail))
            need = next(trail[name], None)
            if need is None:
                trail.popitem()
                ordered[name] = _finish(drafts[name])
            elif drafts[need].task.final and not drafts[name].task.final:
                place, why = drafts[name].edges[need]
                problems.error(
                    place,
                    f'task {quote(name)} {why} {quote(need)}, which runs last. Move that out of "finally".',
                )
            elif need in trail:
                budget.spend(20 + len(trail) / 10)
                names = list(trail)
                _report_cycle(drafts, [*names[names.index(need) :], need], problems)
            elif need not in ordered:
                trail[need] = iter(drafts[need].edges)
    return ordered


def _finish(draft: Draft) -> Task:
    draft.task.needs = tuple(draft.edges)
    draft.task.follows = tuple(name for name in draft.edges if name not in draft.reads)
    return draft.task


def _report_cycle(drafts: dict[str, Draft], cycle: list[str], problems: Diagnostics) -> None:
    links = [(name, *drafts[name].edges[need], need) for name, need in pairwise(cycle[:20])]
    reasons = "; ".join(f"{name} {why} {need} (line {place.line})" for name, place, why, need in links)
    shown = cycle if len(cycle) <= 20 else [*cycle[:19], "...", cycle[-1]]
    problems.error(links[0][1], f"tasks form a cycle: {' -> '.join(shown)}. Remove one link: {reasons}.")
