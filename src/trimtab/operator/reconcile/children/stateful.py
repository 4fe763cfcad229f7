"""Says whether deleting a child would lose data, its own or its descendants'. It does no I/O."""

from collections.abc import Callable

from trimtab.kube.kinds import split_kind
from trimtab.kube.objects import Object
from trimtab.operator.api.failures import title
from trimtab.operator.cache.parent_view import ParentView
from trimtab.operator.cache.store import CachedObject
from trimtab.operator.objects.ownership import PRUNABLE

_HOLDS_DATA = {
    "v1/PersistentVolumeClaim",
    "v1/PersistentVolume",
    "v1/Namespace",
    "apiextensions.k8s.io/v1/CustomResourceDefinition",
    "snapshot.storage.k8s.io/v1/VolumeSnapshot",
    "snapshot.storage.k8s.io/v1/VolumeSnapshotContent",
}
# Listed one by one, since some other groups in k8s.io are custom resources that own data.
_BUILT_IN_GROUPS = {
    "admissionregistration.k8s.io",
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
}
# Common custom resources that only configure something. A route that stayed would keep serving.
_SETTINGS_GROUPS = {"gateway.networking.k8s.io", "networking.istio.io", "security.istio.io"}
_SETTINGS_KINDS = {
    ("autoscaling.k8s.io", "VerticalPodAutoscaler"),
    ("monitoring.coreos.com", "PodMonitor"),
    ("monitoring.coreos.com", "PrometheusRule"),
    ("monitoring.coreos.com", "ServiceMonitor"),
    ("route.openshift.io", "Route"),
}


def is_stateful(kind: str, read: Callable[[], Object]) -> bool:
    """Whether deleting it destroys something that no manifest can bring back. Few kinds need to be read."""
    if kind == "v1/Secret":  # A Secret may hold a generated password, unless it is marked prunable.
        return PRUNABLE not in read()["metadata"].get("annotations", ())
    if kind == "apps/v1/StatefulSet":
        policy = read().get("spec", {}).get("persistentVolumeClaimRetentionPolicy", {})
        return bool(policy.get("whenDeleted") == "Delete")
    return kind in _HOLDS_DATA


def holds_data(view: ParentView, child: CachedObject) -> bool:
    """Whether replacing the child loses data. A replaced Secret does not: it is returned with its values."""
    return child.kind != "v1/Secret" and bool(why_stateful(view, child))


def why_stateful(view: ParentView, child: CachedObject) -> str:
    """The reason, as a clause to follow "because", or "" if deleting the child loses nothing."""
    going, seen = [child], {child.uid}
    for entry in going:
        group, _, bare = split_kind(entry.kind)
        reconcilers = view.cache.reconcilers_of(entry.kind)
        name = title(entry.kind, entry.key, view.entry.key[0])
        subject = "it" if entry is child else f"{name} would go with it, and"
        if is_stateful(entry.kind, entry.read):
            return f"{subject} cannot be made again"
        if not _is_known(group, bare) and not any(each.resource for each in reconcilers):
            return f"{subject} is a custom resource whose operator may delete data with it"
        for reconciler in reconcilers:
            reference = "/".join((reconciler.title, *entry.key))
            view.dependencies.note_children(view.entry.key, reference)
            for kind in reconciler.owns:
                for below in view.cache.stores[kind].children_of(reference):
                    if not below.keep and not below.deleting and below.uid not in seen:
                        seen.add(below.uid)
                        going.append(below)
    return ""


def _is_known(group: str, bare: str) -> bool:
    """A CRD's group always has a dot."""
    built_in = "." not in group or group in _BUILT_IN_GROUPS
    return built_in or group in _SETTINGS_GROUPS or (group, bare) in _SETTINGS_KINDS
