"""Installs the workflow operator. The Helm chart makes the same objects, and a test holds it to that."""

from collections.abc import AsyncIterator

from trimtab import ApiError, Client
from trimtab.errors import UserError
from trimtab.kube.errors import UnknownKindError
from trimtab.kube.objects import Object
from trimtab.operator.installing import install_crd
from trimtab.operator.rbac import role_rules
from trimtab.workflow.cluster.operator import build

NAME = "trimtab"
HOME = "trimtab-system"  # Where an operator for all namespaces runs.
LABELS = {"app.kubernetes.io/name": NAME, "app.kubernetes.io/component": "operator"}
_RBAC = "rbac.authorization.k8s.io"


def crds(roiergasias: bool = False) -> list[Object]:
    return [resource.__crd__ for resource in build(NAME, roiergasias)._resources.values()]


def rules(roiergasias: bool = False) -> list[Object]:
    return role_rules(build(NAME, roiergasias))


def manifests(image: str, namespace: str = "", roiergasias: bool = False) -> list[Object]:
    """In the order to apply them. With a namespace, the operator runs in it and may touch no other."""
    home = namespace or HOME
    lease = ".".join(filter(None, (build(image).name, namespace)))
    leases = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}
    election = [
        {**leases, "verbs": ["create"]},  # RBAC cannot limit a create by name.
        {**leases, "resourceNames": [lease], "verbs": ["get", "patch"]},
    ]
    return [
        *crds(roiergasias),
        *([] if namespace else [_own_namespace()]),
        _object("v1", "ServiceAccount", NAME, home),
        *_grant(NAME, rules(roiergasias), namespace, home),
        *_grant(f"{NAME}-election", election, home, home),
        _deployment(image, namespace, home, roiergasias),
    ]


async def install(
    client: Client, image: str, namespace: str = "", roiergasias: bool = False
) -> AsyncIterator[Object]:
    """Applies the manifests, and yields each once it is in place."""
    if namespace:
        await _require_namespace(client, namespace)
    await _refuse_a_second_operator(client, namespace)
    for manifest in manifests(image, namespace, roiergasias):
        if manifest["kind"] == "CustomResourceDefinition":
            await _ensure_crd(client, manifest)
        else:
            await client.apply(manifest)
        yield manifest


async def _require_namespace(client: Client, namespace: str) -> None:
    if await client.get("v1/Namespace", namespace) is None:
        raise UserError(f'There is no namespace "{namespace}". Run: kubectl create namespace {namespace}')


async def _refuse_a_second_operator(client: Client, namespace: str) -> None:
    """Operators of different scopes hold different Leases, so both would run the same workflows."""
    labels = ",".join(f"{key}={value}" for key, value in LABELS.items())
    try:
        deployments = await client.list("apps/v1/Deployment", labels=labels)
    except ApiError as error:
        if error.code != 403:  # Whoever administers one namespace cannot look, and may still install.
            raise
        return
    for deployment in deployments:
        home = deployment["metadata"]["namespace"]
        confined = "--namespace" in deployment["spec"]["template"]["spec"]["containers"][0].get("args", ())
        same = (home, confined) == (namespace or HOME, bool(namespace))
        if not same and not (confined and namespace):
            served = f"namespace {home}" if confined else "all namespaces"
            raise UserError(
                f"An operator already serves {served}, and two would run the same workflows. To replace it, "
                f"first run: kubectl delete deployment {deployment['metadata']['name']} -n {home}"
            )


async def _ensure_crd(client: Client, crd: Object) -> None:
    await install_crd(client, crd)  # It passes over a refusal, since someone else may have installed it.
    spec = crd["spec"]
    try:
        await client._discover(f"{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['kind']}")
    except UnknownKindError:
        raise UserError(
            f"The cluster lacks the CRD {crd['metadata']['name']}, and you may not install it. "
            "Ask an administrator to apply what `trimtab install --dry-run` prints."
        ) from None


def _object(version: str, kind: str, name: str, namespace: str, **fields: object) -> Object:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": dict(LABELS)}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def _own_namespace() -> Object:
    namespace = _object("v1", "Namespace", HOME, "")
    namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "restricted"
    return namespace


def _grant(name: str, granted: list[Object], namespace: str, home: str) -> list[Object]:
    kind = "Role" if namespace else "ClusterRole"
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": home}],
    }
    return [
        _object(f"{_RBAC}/v1", kind, name, namespace, rules=granted),
        _object(f"{_RBAC}/v1", f"{kind}Binding", name, namespace, **binding),
    ]


def _deployment(image: str, namespace: str, home: str, roiergasias: bool) -> Object:
    def probe(path: str, period: int, failures: int) -> Object:
        timing = {"periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}
        return {"httpGet": {"path": path, "port": "http"}, **timing}

    scope = ["--namespace", namespace] if namespace else []
    container = {
        "name": "operator",
        "image": image,
        "args": ["serve", "--runner-image", image, *scope, *(["--roiergasias"] if roiergasias else [])],
        "ports": [{"name": "http", "containerPort": 8080}],
        "startupProbe": probe("/healthz", 2, 90),
        "livenessProbe": probe("/healthz", 20, 3),
        "readinessProbe": probe("/readyz", 5, 3),
        # No CPU limit: throttling would only delay every task's start.
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    pod = {
        "serviceAccountName": NAME,
        "enableServiceLinks": False,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "securityContext": {
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    spec = {
        "replicas": 1,
        "selector": {"matchLabels": dict(LABELS)},
        "template": {"metadata": {"labels": dict(LABELS)}, "spec": pod},
    }
    return _object("apps/v1", "Deployment", NAME, home, spec=spec)
