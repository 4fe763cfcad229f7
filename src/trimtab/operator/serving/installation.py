"""What a pod that serves webhooks, conversion or an API needs around it.

The manifests make every registration, so uninstalling removes them all. The operator may only fill in
those that they name: a webhook configuration is empty, and blocks nothing, until a replica answers.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from trimtab.kube.kinds import split_kind
from trimtab.kube.objects import Object
from trimtab.operator.api.crds import converted_crds, crds
from trimtab.operator.api.declaration import Declaration, Permissions, Stage
from trimtab.operator.api.rbac import declared_grants, merged_rules, plural_of, rule
from trimtab.operator.crd.versions import CONVERSION_PATH, with_webhook
from trimtab.operator.serving.implicit_hooks import IN_CRD, all_hooks

PORT = 9443
SERVICE_PORT = 443
FRONT_PROXY_SETTINGS = "extension-apiserver-authentication"
CONFIGURATIONS: dict[Stage, str] = {
    "default": "MutatingWebhookConfiguration",
    "validate": "ValidatingWebhookConfiguration",
}


@dataclass(frozen=True)
class Service:
    """The Service in front of one copy's pods. Its Secret and webhooks are named after it."""

    name: str
    namespace: str
    port: int = SERVICE_PORT

    @property
    def secret(self) -> str:
        return f"{self.name}-tls"

    @property
    def configuration(self) -> str:
        return f"{self.name}.{self.namespace}.trimtab.dev"

    def reference(self) -> Object:
        return {"name": self.name, "namespace": self.namespace, "port": self.port}


def stages(operator: Declaration) -> list[Stage]:
    return [stage for stage in CONFIGURATIONS if any(hook.stage == stage for hook in all_hooks(operator))]


def api_versions(operator: Declaration) -> list[str]:
    """Each aggregated `group/version`."""
    return sorted({kind.rpartition("/")[0] for kind in operator.apis})


def api_service(api_version: str, service: Object) -> Object:
    group, _, version = api_version.partition("/")
    # The priorities are those of a CRD.
    spec = {"group": group, "version": version, "groupPriorityMinimum": 1000, "versionPriority": 100}
    return {
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": f"{version}.{group}"},
        "spec": {**spec, "service": service},
    }


def empty_configuration(stage: Stage, name: str) -> Object:
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": CONFIGURATIONS[stage],
        "metadata": {"name": name},
    }


def objects(operator: Declaration, service: Service, pod_labels: Object) -> list[Object]:
    """To install beside a Deployment whose pods are run with `--service NAME`."""
    if not operator.serves_https:
        return []
    port = {"name": "https", "port": service.port, "targetPort": PORT}
    return [
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": service.name, "namespace": service.namespace},
            "spec": {"selector": pod_labels, "ports": [port]},
        },
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": service.secret, "namespace": service.namespace},
        },
        *(empty_configuration(stage, service.configuration) for stage in stages(operator)),
        *(api_service(version, service.reference()) for version in api_versions(operator)),
    ]


def crds_with_webhook(operator: Declaration, service: Service) -> list[Object]:
    """The CRDs with this Service as their conversion webhook, so that applying them again keeps it."""
    config = {"service": {**service.reference(), "path": CONVERSION_PATH}}
    return [with_webhook(crd, config) for crd in crds(operator)]


def home_rules(operator: Declaration, service: Service) -> list[Object]:
    """For a Role in the pods' own namespace."""
    return [rule("", "secrets", ["get", "patch"], [service.secret])] if operator.serves_https else []


def served_rules(operator: Declaration) -> list[Object]:
    """The rules for webhooks and migration. They go in the same role as the reconcilers' rules."""
    migrating = [{crd["metadata"]["name"]: ["list", "patch"]} for crd in converted_crds(operator)]
    scalable = [hook.kind for hook in all_hooks(operator) if hook.scaled_field]
    scaling = [{_resource(operator, kind): ["get"]} for kind in scalable]
    return _declared([*(hook.permissions for hook in operator.hooks), *migrating, *scaling])


def cluster_rules(operator: Declaration, service: Service | None) -> list[Object]:
    """For a ClusterRole. With no Service, somebody else registers the operator, as under `--tls-dir`."""
    rules = _declared(granted for api in operator.apis.values() for granted in api.permissions.values())
    converted = [crd["metadata"]["name"] for crd in converted_crds(operator)]
    if converted:
        verbs = ["get", "patch"] if service else ["get"]
        rules.append(rule("apiextensions.k8s.io", "customresourcedefinitions", verbs, converted))
        rules.append(rule("apiextensions.k8s.io", "customresourcedefinitions/status", ["patch"], converted))
    if foreign := [_resource(operator, h.kind) for h in all_hooks(operator) if h.scaled_field == IN_CRD]:
        rules.append(rule("apiextensions.k8s.io", "customresourcedefinitions", ["get"], foreign))
    if operator.apis:
        rules.append(rule("", "configmaps", ["get"], [FRONT_PROXY_SETTINGS]))
        rules.append(rule("authorization.k8s.io", "subjectaccessreviews", ["create"]))
    if service is None:
        return rules
    for stage in stages(operator):
        plural = f"{CONFIGURATIONS[stage].lower()}s"
        rules.append(rule("admissionregistration.k8s.io", plural, ["get", "patch"], [service.configuration]))
    if names := [api_service(version, {})["metadata"]["name"] for version in api_versions(operator)]:
        rules.append(rule("apiregistration.k8s.io", "apiservices", ["get", "patch"], names))
    if converted or names:  # To see whether the copy that answers for the whole cluster is still there.
        rules.append(rule("discovery.k8s.io", "endpointslices", ["list"]))
    return rules


def _resource(operator: Declaration, kind: str) -> str:
    return f"{plural_of(operator, kind)}.{split_kind(kind)[0]}"


def _declared(declarations: Iterable[Permissions]) -> list[Object]:
    return merged_rules(map(declared_grants, declarations))
