"""Decides what a patch may change. It is applied with the operator's rights, so this is an allow list."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from trimtab.kube.objects import Object, field_at
from trimtab.operator.patches.differences import Difference, ListItem, Path, differences
from trimtab.operator.patches.merging import keyed

_TEMPLATES: tuple[Path, ...] = (("spec", "template"), ("spec", "jobTemplate", "spec", "template"))
_MARKS = ("labels", "annotations")
# On these a label or an annotation grants rights: a cloud role, an aggregated rule, a pod security level.
_GRANTING = ("Namespace", "ServiceAccount", "Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding")
_GRANTING_KEYS = re.compile(
    r"([\w.-]*\.)?security\.(alpha|beta)\.kubernetes\.io/|kubernetes\.io/service-account"
)
_FIXED_KEYS = re.compile(
    r"([\w.-]*\.)?trimtab\.dev/|batch\.kubernetes\.io/|statefulset\.kubernetes\.io/"
    r"|(controller-uid|job-name|pod-template-hash|controller-revision-hash)$"
)


_Test = Callable[[Difference], bool]


class _Guardrail(NamedTuple):
    """Allows a path and all below it. `*` is any one step, and `+` an item that the author did not make."""

    steps: Path
    accepts: _Test

    def allows(self, change: Difference, path: Path) -> bool:
        fits = all(
            wanted in ("*", step) if wanted != "+" else isinstance(step, ListItem) and step.new
            for wanted, step in zip(self.steps, path, strict=False)
        )
        if len(path) < len(self.steps):  # A parent of an allowed path may only be added empty.
            return fits and change.added and change.value in ({}, [])
        return fits and self.accepts(change)


def _rules(prefix: str, fields: str, accepts: _Test = lambda _: True) -> list[_Guardrail]:
    return [_Guardrail(tuple(f"{prefix}{field}".split(".")), accepts) for field in fields.split()]


def _literal(change: Difference) -> bool:
    """Rejects `$(NAME)`, which the kubelet replaces with a variable that may come from a Secret."""
    return "$(" not in str(change.value).replace("$$", "")


def _only_probes(change: Difference) -> bool:
    """Rejects `exec`, which could read the pod's Secrets, and `host`, which the node would call."""
    return change.value is None or {"exec", "host"}.isdisjoint(change.path[-2:])


def _one_of(*values: object) -> _Test:
    return lambda change: change.value in values


def _in_containers(item: str, fields: str, accepts: _Test = lambda _: True) -> list[_Guardrail]:
    prefixes = (f"spec.containers.{item}.", f"spec.initContainers.{item}.")
    return [rule for prefix in prefixes for rule in _rules(prefix, fields, accepts)]


# These paths are within a pod, or a template of one.
_DEFAULT = [
    *_rules("spec.", "nodeSelector affinity tolerations topologySpreadConstraints schedulerName"),
    *_rules("spec.", "priorityClassName", lambda change: not str(change.value).startswith("system-")),
    *_rules("spec.", "resources.requests resources.limits"),
    *_in_containers("*", "resources.requests resources.limits env.*.name"),
    *_in_containers("*", "env.*.value", _literal),
    *_in_containers("*", "livenessProbe readinessProbe startupProbe", _only_probes),
]
_GROUPS = {
    "sidecars": [
        *_in_containers("+", "name image imagePullPolicy command args workingDir restartPolicy"),
        *_in_containers("+", "ports.*.containerPort ports.*.name ports.*.protocol"),
        *_in_containers("+", "livenessProbe.exec readinessProbe.exec startupProbe.exec"),
        # Only what tightens it, as the restricted pod security level asks.
        *_in_containers("+", "securityContext.capabilities.drop securityContext.readOnlyRootFilesystem"),
        *_in_containers("+", "securityContext.allowPrivilegeEscalation", _one_of(False)),
        *_in_containers("+", "securityContext.runAsNonRoot", _one_of(True)),
        *_in_containers("+", "securityContext.seccompProfile.type", _one_of("RuntimeDefault")),
        *_in_containers("+", "securityContext.runAsUser", lambda change: change.value != 0),
    ],
    "volumes": [
        *_rules(
            "spec.volumes.+.", "name emptyDir configMap secret persistentVolumeClaim downwardAPI ephemeral"
        ),
        *_in_containers("*", "volumeMounts.+.name volumeMounts.+.mountPath"),
        *_in_containers("*", "volumeMounts.+.subPath volumeMounts.+.readOnly"),
    ],
}


@functools.cache
def _widened(allowed: tuple[str, ...], kind: str) -> list[_Guardrail]:
    rules = [rule for entry in allowed for rule in _GROUPS.get(entry, ())] if kind == "Pod" else []
    paths = [entry.removeprefix(f"{kind}:") for entry in allowed if entry.startswith(f"{kind}:")]
    return rules + _rules("", " ".join(paths))


def selected_labels(manifests: Iterable[Object]) -> set[str]:
    """The labels by which any of these objects chooses others."""
    return {key for manifest in manifests for key in _selected(manifest.get("spec"), "spec")}


def _selected(value: Any, field: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _selected(item, field)
    elif isinstance(value, dict) and field.lower().endswith("selector"):
        if field not in ("nodeSelector", "namespaceSelector"):
            yield from value.get("matchLabels") or (key for key in value if isinstance(value[key], str))
            yield from (term["key"] for term in value.get("matchExpressions") or ())
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _selected(item, key)


def objection(before: Object, after: Object, allowed: tuple[str, ...], selected: Collection[str]) -> str:
    """Why `before` may not become `after`, or "" if it may. It quotes no value, since one may be secret."""
    kind = before["kind"]
    templates = (path for path in _TEMPLATES if field_at(before, (*path, "spec", "containers")) is not None)
    pod = () if kind == "Pod" else next(templates, None)
    for change in differences(before, after):
        path = change.path
        within = path[len(pod) :] if pod is not None and path[: len(pod)] == pod else None
        mark = _metadata_path(path, within)
        if _is_fixed(path, within, mark):
            return f"{change} is fixed"
        if mark[:1] == ("labels",) and mark[-1] in selected and (within is not None or not change.added):
            return f"{change} is fixed, since a selector uses it"
        if len(mark) == 1 and change.value not in ({}, None):
            return f"{change} must be a map"
        if len(mark) > 2 or (len(mark) == 2 and not isinstance(change.value, str | None)):
            return f"{change} must be a string. Put it in quotes"
        if mark and not _GRANTING_KEYS.match(mark[-1]) and kind not in _GRANTING:
            continue
        if within and any(rule.allows(change, within) for rule in (*_DEFAULT, *_widened(allowed, "Pod"))):
            continue
        if not any(rule.allows(change, path) for rule in _widened(allowed, kind)):
            return f"this operator does not let a patch change {change}{_likely_mistake(before, after, path)}"
    return ""


def _likely_mistake(before: Any, after: Any, path: Path) -> str:
    """A hint for two common mistakes: a misspelt container name, and a missing one."""
    for field in path:
        if isinstance(field, ListItem) or not (isinstance(before, dict) and isinstance(after, dict)):
            break
        before, after = before.get(field), after.get(field)
        if field in ("containers", "initContainers") and (known := keyed(field, before)):
            if after is not None and keyed(field, after) is None:
                return f". Give each container a name of its own. There is {', '.join(known)}"
            if new := next((step for step in path if isinstance(step, ListItem)), None):
                return f'. No container is named "{new}". There is {", ".join(known)}' if new.new else ""
    return ""


def _metadata_path(path: Path, within: Path | None) -> Path:
    """The rest of a path to a label or annotation: of the object, of its pods or of a CronJob's Jobs."""
    local = within if within is not None else path[2:] if path[:2] == ("spec", "jobTemplate") else path
    return local[1:] if local[:1] == ("metadata",) and local[1:2] and local[1] in _MARKS else ()


def _is_fixed(path: Path, within: Path | None, mark: Path) -> bool:
    """Identity, ownership and selectors, whatever the author allows."""
    if mark:
        return len(mark) > 1 and bool(_FIXED_KEYS.match(mark[1]))
    if not path or path[0] in ("apiVersion", "kind", "metadata", "status"):
        return True
    if within and (within[1:2] in (("serviceAccountName",), ("serviceAccount",))):
        return True
    if within and within[0] == "metadata":
        return len(within) > 1
    own = path[2:] if path[:2] == ("spec", "jobTemplate") else path
    return own[:1] == ("spec",) and own[1:2] in (("selector",), ("podSelector",), ("manualSelector",))
