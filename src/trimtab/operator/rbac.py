"""The least access that an operator's declarations need."""

from collections import defaultdict
from collections.abc import Callable

from trimtab.kube.kinds import split_kind
from trimtab.kube.objects import Object
from trimtab.operator.declaration import Operator, Reconciler
from trimtab.operator.offline import offline_endpoint

Grants = dict[tuple[str, str], set[str]]  # Group and resource, to verbs.

_READ = ("get", "list", "watch")


def grants(reconciler: Reconciler, plural_of: Callable[[str], str]) -> Grants:
    granted: Grants = defaultdict(set)

    def allow(kind: str, *verbs: str, subresource: str = "") -> None:
        granted[split_kind(kind)[0], plural_of(kind) + subresource].update(verbs)

    allow(reconciler.kind, *_READ)
    if (
        reconciler.cleanup or reconciler.owns
    ):  # For the finalizer, which a child in another namespace needs too.
        allow(reconciler.kind, "patch")
    if reconciler.owns:  # OpenShift asks for this of whoever sets blockOwnerDeletion.
        allow(reconciler.kind, "update", subresource="/finalizers")
    if reconciler.resource:
        allow(reconciler.kind, "update", subresource="/status")
    for kind in reconciler.owns:
        allow(kind, *_READ, "create", "patch", "delete")
    for kind in reconciler.edits:
        allow(kind, *_READ, "patch")
    for kind in reconciler.reads:
        allow(kind, *_READ)
    for target, verbs in reconciler.permissions.items():
        resource, slash, subresource = target.partition("/")
        plural, _, group = resource.partition(".")
        granted[group, plural + slash + subresource].update(verbs)
    granted["events.k8s.io", "events"].add("create")
    return dict(granted)


def role_rules(operator: Operator) -> list[Object]:
    """The rules of a Role or ClusterRole for its reconcilers. Leader election needs its Lease besides."""
    merged: Grants = defaultdict(set)
    for reconciler in operator._reconcilers.values():
        for target, verbs in grants(reconciler, lambda kind: offline_endpoint(operator, kind).plural).items():
            merged[target] |= verbs
    return [
        {"apiGroups": [group], "resources": [resource], "verbs": sorted(verbs)}
        for (group, resource), verbs in sorted(merged.items())
    ]
