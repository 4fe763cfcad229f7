"""The roles that one copy of an operator needs, each as narrow as RBAC can say it."""

from dataclasses import dataclass

from trimtab.kube.objects import Object
from trimtab.operator.offline import offline_endpoint
from trimtab.operator.packaging.install import Install
from trimtab.operator.rbac import role_rules, rule

RBAC = "rbac.authorization.k8s.io"


@dataclass(frozen=True)
class Role:
    name: str
    namespace: str  # "" for a ClusterRole.
    rules: list[Object]


def roles(install: Install) -> list[Role]:
    operator = install.operator
    if install.namespace:
        found = [
            Role(install.name, install.home, role_rules(operator, namespaced=True)),
            Role(install.cluster_name, "", role_rules(operator, namespaced=False)),
        ]
        if has_cluster_scoped_parents(install):  # Kubernetes keeps their events in `default`.
            events = rule("events.k8s.io", "events", ["create"])
            found.append(Role(f"{install.cluster_name}:events", "default", [events]))
    else:
        found = [Role(install.cluster_name, "", role_rules(operator))]
    found.append(Role(f"{install.name}:own", install.home, own_rules(install)))
    return [role for role in found if role.rules]


def own_rules(install: Install) -> list[Object]:
    """For what the toolkit keeps beside the pod."""
    return [
        rule("coordination.k8s.io", "leases", ["create"]),  # RBAC cannot limit a POST by name.
        rule("coordination.k8s.io", "leases", ["get", "patch"], [install.lease]),
    ]


def has_cluster_scoped_parents(install: Install) -> bool:
    operator = install.operator
    return any(not offline_endpoint(operator, kind).namespaced for kind in operator._reconcilers)
