"""One store and one watch for each kind that an operator touches, however many reconcilers share it."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from trimtab.kube.kinds import unversioned
from trimtab.kube.selectors import Selector
from trimtab.operator.api.declaration import Declaration, Reconciler
from trimtab.operator.cache.store import KindStore
from trimtab.operator.objects.ownership import OPERATOR


class _Interest(NamedTuple):
    selector: str  # What the server can filter by.
    wants: Callable[[Mapping[str, Any]], bool]


class Cache:
    def __init__(self, operator: Declaration, namespace: str = "", operator_class: str = "") -> None:
        self.operator_class = operator_class
        self.namespace = namespace  # "" for all of them.
        self.reconcilers = operator.reconcilers
        self.stores: dict[str, KindStore] = {}
        self.selectors: dict[str, str] = {}
        ours = _by_labels(Selector.parse(f"{OPERATOR}={operator.name}"))
        interests: dict[str, list[_Interest]] = defaultdict(list)
        for reconciler in operator.reconcilers.values():
            interests[reconciler.kind].append(_in_parents(reconciler))
            for kind in reconciler.owns:
                interests[kind].append(ours)
            for kind, selector in reconciler.reads.items():
                interests[kind].append(_by_labels(selector))
            for kind in reconciler.edits:
                interests[kind].append(_Interest("", lambda _: True))
        for kind, listed in interests.items():
            # Selectors cannot be joined by "or". If they differ, watch all objects and filter here.
            selectors = {interest.selector for interest in listed}
            self.selectors[kind] = selectors.pop() if len(selectors) == 1 else ""
            self.stores[kind] = KindStore(kind, operator.name, _any_of(listed))
        for kind, reconciler in operator.reconcilers.items():
            self.stores[kind].expects_status = reconciler.resource is not None

    def reconcilers_of(self, kind: str) -> list[Reconciler]:
        """The reconcilers of any version of the kind."""
        wanted = unversioned(kind)
        return [each for each in self.reconcilers.values() if unversioned(each.kind) == wanted]

    def descendant_kinds(self, reconciler: Reconciler) -> list[str]:
        """The kinds of its children, grandchildren and so on. Pruning looks at them all."""
        kinds = list(reconciler.owns)
        for kind in kinds:
            for nested in self.reconcilers_of(kind):
                kinds += [each for each in nested.owns if each not in kinds]
        return kinds


def _any_of(interests: list[_Interest]) -> Callable[[Mapping[str, Any]], bool]:
    if len(interests) == 1:
        return interests[0].wants
    return lambda metadata: any(interest.wants(metadata) for interest in interests)


def _by_labels(selector: Selector) -> _Interest:
    return _Interest(selector.text, lambda metadata: selector.matches(metadata.get("labels", {})))


def _in_parents(reconciler: Reconciler) -> _Interest:
    # With a cleanup, watch all objects: one that lost its label while the operator was down still needs it.
    return _Interest(
        "" if reconciler.cleanup else reconciler.labels.text,
        lambda metadata: (
            reconciler.selects(metadata) or reconciler.finalizer in metadata.get("finalizers", ())
        ),
    )
