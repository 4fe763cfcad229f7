"""The entries of a webhook configuration: which writes the API server asks one copy of an operator about."""

import json
from collections.abc import Callable

from trimtab.kube.kinds import split_kind
from trimtab.kube.objects import Object
from trimtab.kube.selectors import Selector
from trimtab.operator.declaration import Operator
from trimtab.operator.serving.declared import Hook
from trimtab.operator.serving.deployment import Service

CLASS = "trimtab.dev/class"
TIMEOUT_SECONDS = 10
_NAMESPACE_NAME = "kubernetes.io/metadata.name"


def hook_path(hook: Hook) -> str:
    """With no version, so that replicas of two releases understand each other's registrations."""
    group, _, bare = split_kind(hook.kind)
    return f"/{hook.stage}/{bare.lower()}.{group or 'core'}"


def selector_of(operator: Operator, hook: Hook, operator_class: str) -> Selector:
    terms = [hook.labels.text]
    if operator_class:
        terms.append(f"{CLASS}={operator_class}")
    elif hook.resource or hook.kind in operator._reconcilers:
        # Not for other kinds, or anybody could exempt a Pod from a policy by giving it a class.
        terms.append(f"!{CLASS}")
    return Selector.parse(",".join(filter(None, terms)))


def webhook(
    operator: Operator,
    hook: Hook,
    plural_of: Callable[[str], str],
    *,
    namespace: str = "",
    operator_class: str = "",
    service: Service | None = None,
) -> Object:
    """All but its `clientConfig`."""
    group, version, _ = split_kind(hook.kind)
    rule = {
        "apiGroups": [group],
        "apiVersions": [version],
        "resources": [plural_of(hook.kind)],
        "operations": sorted({operation.upper() for operation in hook.operations}),
        "scope": "*",
    }
    entry: Object = {
        "name": f"{hook_path(hook).rpartition('/')[2]}.{operator.name}.trimtab.dev",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore" if hook.fail_open else "Fail",
        "matchPolicy": "Equivalent",
        "timeoutSeconds": TIMEOUT_SECONDS,
        "rules": [rule],
        "objectSelector": selector_of(operator, hook, operator_class).structured(),
        "namespaceSelector": {},
    }
    # While the operator is down, its own webhook must not stop the cluster from starting it again.
    built_in = "." not in group or group.endswith(".k8s.io")
    if namespace:
        entry["namespaceSelector"] = Selector.parse(f"{_NAMESPACE_NAME}={namespace}").structured()
        if built_in and service and service.namespace == namespace:
            entry["matchConditions"] = [_not_its_own(service.name, operator.name)]
    elif built_in:
        spared = ",".join({"kube-system", service.namespace} if service else ["kube-system"])
        entry["namespaceSelector"] = Selector.parse(f"{_NAMESPACE_NAME} notin ({spared})").structured()
    return entry


def _not_its_own(*prefixes: str) -> Object:
    metadata = "(object == null ? oldObject : object).metadata"
    name = f"(has({metadata}.name) ? {metadata}.name : {metadata}.generateName)"
    return {
        "name": "not-the-operator",
        "expression": f"!{json.dumps(prefixes)}.exists(p, {name}.startsWith(p))",
    }
