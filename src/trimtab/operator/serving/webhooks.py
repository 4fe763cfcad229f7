"""The entries of a webhook configuration: which writes the API server asks one copy of an operator about."""

import json

from trimtab.kube.kinds import is_custom_group, split_kind
from trimtab.kube.objects import Object
from trimtab.kube.selectors import Selector
from trimtab.operator.api.declaration import Declaration, Hook
from trimtab.operator.objects.ownership import CLASS
from trimtab.operator.serving.installation import Service
from trimtab.operator.serving.round_trip import PREFIX

TIMEOUT_SECONDS = 10
NAMESPACE_NAME = "kubernetes.io/metadata.name"
_METADATA = "(object == null ? oldObject : object).metadata"


def hook_path(hook: Hook) -> str:
    """With no version, so that replicas of two releases understand each other's registrations."""
    group, _, bare = split_kind(hook.kind)
    prefix = "scale." if hook.scaled_field else "restore." if hook.restores else ""
    return f"/{hook.stage}/{prefix}{bare.lower()}.{group or 'core'}"


def is_split_by_class(operator: Declaration, hook: Hook, operator_class: str) -> bool:
    """False if the classless copy checks all objects: for others' kinds, a label must not evade a policy."""
    return bool(operator_class or hook.resource or hook.kind in operator.reconcilers)


def validates_other_classes(hook: Hook, operator_class: str) -> bool:
    """Otherwise a user could avoid a validator by naming a class that nobody runs."""
    return hook.stage == "validate" and not operator_class


def webhook(
    operator: Declaration,
    hook: Hook,
    plural: str,
    *,
    namespace: str = "",
    operator_class: str = "",
    service: Service | None = None,
) -> Object:
    """A webhook configuration's entry for the hook, without its `clientConfig`."""
    group, version, _ = split_kind(hook.kind)
    rule = {
        "apiGroups": [group],
        "apiVersions": [version],
        "resources": [plural],
        "operations": sorted({operation.upper() for operation in hook.operations}),
        "scope": "*",
    }
    by_class = operator_class and f"{CLASS}={operator_class}"
    conditions = (
        [_in_class(operator_class, hook)] if is_split_by_class(operator, hook, operator_class) else []
    )
    name = f"{hook_path(hook).rpartition('/')[2]}.{operator.name}"
    selector = Selector.parse(",".join(filter(None, [hook.labels.text, by_class]))).structured()
    entry: Object = _entry(name, rule, selector, fail_open=hook.fail_open) | {"namespaceSelector": {}}
    if hook.scaled_field:
        # A Scale has no labels, so the operator is asked about all and chooses by itself.
        rule["resources"], entry["objectSelector"], conditions = [f"{plural}/scale"], {}, []
    elif hook.restores:  # For objects of any class, and in the version that is written.
        rule["apiVersions"], entry["objectSelector"], entry["matchPolicy"] = ["*"], {}, "Exact"
        expression = f"{_has_saved_fields('oldObject')} && !{_has_saved_fields('object')}"
        conditions = [{"name": "drops-saved-fields", "expression": expression}]
    # While the operator is down, its own webhook must not stop the cluster from starting it again.
    built_in = not is_custom_group(group)
    if namespace:
        entry["namespaceSelector"] = Selector.parse(f"{NAMESPACE_NAME}={namespace}").structured()
        if built_in and service and service.namespace == namespace:
            conditions.append(_not_its_own(service.name, operator.name))
    elif built_in:
        spared = ",".join({"kube-system", service.namespace} if service else ["kube-system"])
        entry["namespaceSelector"] = Selector.parse(f"{NAMESPACE_NAME} notin ({spared})").structured()
    return {**entry, "matchConditions": conditions} if conditions else entry


def probe_webhook(token: str) -> Object:
    """Matches only `probe_object`, whose dry run shows whether the API server has read a configuration."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}
    selector = {"matchLabels": probe_object(token)["metadata"]["labels"]}
    return _entry("probe", {**rule, "scope": "*"}, selector, fail_open=True)


def _entry(name: str, rule: Object, selector: Object, *, fail_open: bool) -> Object:
    return {
        "name": f"{name}.trimtab.dev",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore" if fail_open else "Fail",
        "matchPolicy": "Equivalent",
        "timeoutSeconds": TIMEOUT_SECONDS,
        "rules": [rule],
        "objectSelector": selector,
    }


def probe_object(token: str) -> Object:
    labels = {"trimtab.dev/probe": token[:8]}
    metadata = {"name": "trimtab-probe", "namespace": "kube-system", "labels": labels}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


def _in_class(operator_class: str, hook: Hook) -> Object:
    """Matches on the new class only. A selector also matches the old, whose copy may be down."""
    labelled = f'has({_METADATA}.labels) && "{CLASS}" in {_METADATA}.labels'
    its_class = f'({labelled} ? {_METADATA}.labels["{CLASS}"] : "")'
    expression = f"{its_class} == {json.dumps(operator_class)}"
    if validates_other_classes(hook, operator_class):
        classes = 'authorizer.group("trimtab.dev").resource("classes")'
        namespace = 'has(request.namespace) ? request.namespace : ""'
        expression += f' || !{classes}.namespace({namespace}).name({its_class}).check("use").allowed()'
    return {"name": "class", "expression": expression}


def _has_saved_fields(name: str) -> str:
    annotations = f"{name}.metadata.annotations"
    return f'(has({annotations}) && {annotations}.exists(key, key.startsWith("{PREFIX}")))'


def _not_its_own(*prefixes: str) -> Object:
    name = f"(has({_METADATA}.name) ? {_METADATA}.name : {_METADATA}.generateName)"
    expression = f"!{json.dumps(prefixes)}.exists(p, {name}.startsWith(p))"
    return {"name": "not-the-operator", "expression": expression}
