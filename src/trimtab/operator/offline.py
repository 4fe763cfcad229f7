"""What discovery would say of a kind, for when there is no server to ask."""

from trimtab.kube.kinds import Endpoint, guess_plural, split_kind
from trimtab.operator.declaration import Operator

# Any other kind that is not one of the operator's own classes is taken to be namespaced.
_CLUSTER_SCOPED = {
    "": "Namespace Node PersistentVolume",
    "admissionregistration.k8s.io": "*",
    "apiextensions.k8s.io": "*",
    "apiregistration.k8s.io": "*",
    "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
    "flowcontrol.apiserver.k8s.io": "*",
    "networking.k8s.io": "IngressClass IPAddress ServiceCIDR",
    "node.k8s.io": "*",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
    "resource.k8s.io": "DeviceClass ResourceSlice",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
}


def offline_endpoint(operator: Operator, kind: str) -> Endpoint:
    group, version, bare = split_kind(kind)
    if resource := operator._resources.get(kind):
        definition = resource.__definition__
        return Endpoint(group, version, definition.plural, definition.scope == "Namespaced")
    return Endpoint(
        group, version, guess_plural(bare), {"*", bare}.isdisjoint(_CLUSTER_SCOPED.get(group, "").split())
    )
