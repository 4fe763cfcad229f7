"""Holds back each child until those that its `after` names are ready. It does no I/O."""

import graphlib
from collections.abc import Collection

from trimtab.operator.api.desired import Child, Desired
from trimtab.operator.cache.parent_view import ParentView
from trimtab.operator.objects.readiness import gets_status
from trimtab.operator.reconcile.children.manifest import as_manifest
from trimtab.operator.reconcile.children.target import ChildTarget


def hold_back(view: ParentView, targets: list[ChildTarget], desired: Desired) -> None:
    needs = {
        index: target.options.after
        for index, target in enumerate(targets)
        if isinstance(target.options, Child) and target.options.after
    }
    if not needs:
        return
    named: dict[str, list[int]] = {}
    for index, target in enumerate(targets):
        named.setdefault(str(target), []).append(index)
    graph = {index: _indexes(targets[index], names, named, desired) for index, names in needs.items()}
    order = _in_order(graph, targets)
    for index in order:
        target = targets[index]
        awaited = (_awaited(view, targets[i]) for i in graph.get(index, ()))
        if target.action and (blocker := next(filter(None, awaited), "")):
            target.action, target.held, target.waiting = None, target.action, f"waits for {blocker}"
            view.dependencies.note_children(view.entry.key, view.reference)


def _in_order(graph: dict[int, list[int]], targets: list[ChildTarget]) -> list[int]:
    """Children that wait for each other fail, and are taken out of the graph."""
    while True:
        try:
            return list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            cycle = " > ".join(str(targets[index]) for index in error.args[1])
            for index in set(error.args[1]):
                targets[index].fail("Invalid", f"these children wait for each other: {cycle}.")
                del graph[index]


def _indexes(
    target: ChildTarget, names: Collection[str], named: dict[str, list[int]], desired: Desired
) -> list[int]:
    if isinstance(names, str):
        target.fail("Invalid", f'`after` is a list: ["{names}"].')
        return []
    if unknown := [name for name in names if name not in named]:
        optional = (as_manifest(c.manifest) for c in desired.children if isinstance(c, Child) and c.optional)
        left_out = {f"{manifest['kind']}/{manifest['metadata']['name']}" for manifest in optional}
        if wrong := [name for name in unknown if name not in left_out]:
            known = ", ".join(named)
            target.fail("Invalid", f'it comes after "{wrong[0]}", which is not a child. There are: {known}.')
    return [index for name in names for index in named.get(name, ())]


def _awaited(view: ParentView, target: ChildTarget) -> str:
    """How to name a child that is not ready, or "" if it is ready."""
    live = target.live
    if target.action or target.waiting or target.failure or live is None or live.unready:
        return str(target)
    endpoint = view.cache.stores[target.kind].endpoint
    if not live.has_status and endpoint and endpoint.has_status and gets_status(target.kind):
        return f"{target}, which has no status yet"
    return ""
