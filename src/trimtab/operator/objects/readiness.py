"""Says whether a live object is ready, by the conventions that kstatus and `kubectl rollout` follow."""

from collections.abc import Callable
from typing import NamedTuple

from trimtab.kube.objects import Object


class Unready(NamedTuple):
    why: str
    failed: bool = False


def unready(obj: Object, *, expects_status: bool = False) -> Unready | None:
    """Most kinds need no status to be ready. Our own resources always get one."""
    metadata, status = obj["metadata"], obj.get("status")
    if "deletionTimestamp" in metadata:
        return Unready("is being deleted")
    status = status if isinstance(status, dict) else {}
    generation = metadata.get("generation")
    if generation and status.get("observedGeneration", None if expects_status else generation) != generation:
        return Unready("has a change that its controller has not seen")
    if rule := _RULES.get((obj["apiVersion"], obj["kind"])):
        return rule(obj.get("spec", {}), status)
    return _by_conditions(status) if status else None


def gets_status(kind: str) -> bool:
    """Whether an object of this kind counts as ready only after its first status is written."""
    api_version, _, bare = kind.rpartition("/")
    # These kinds work without a status, and may not get one until they are used.
    idle = bare == "ResourceClaim" or kind in ("v1/Namespace", "v1/PersistentVolume", "batch/v1/CronJob")
    return not idle and (api_version, bare) not in _RULES


def _condition(status: Object, name: str, value: str) -> Object | None:
    listed = status.get("conditions")
    for entry in listed if isinstance(listed, list) else ():
        if isinstance(entry, dict) and entry.get("type") == name and entry.get("status") == value:
            return entry
    return None


def _message_of(condition: Object) -> str:
    return str(condition.get("message") or condition.get("reason") or condition["type"])


def _by_conditions(status: Object) -> Unready | None:
    if stalled := _condition(status, "Stalled", "True"):
        return Unready(f"is stalled: {_message_of(stalled)}", failed=True)
    signs = (("Reconciling", "True"), ("Ready", "False"), ("Ready", "Unknown"), ("Established", "False"))
    for name, value in signs:
        if found := _condition(status, name, value):
            return Unready(f"is not ready: {_message_of(found)}")
    return None


def _pods(status: Object, wanted: int, **counts: int) -> Unready | None:
    if "observedGeneration" not in status:
        return Unready("has not been seen by its controller")
    if any(status.get(name, 0) != count for name, count in counts.items()):
        # Leave out the current count, or each pod would cause a write of the parent's status.
        return Unready(f"does not have {wanted} up-to-date, ready {'pod' if wanted == 1 else 'pods'}")
    return None


def _deployment(spec: Object, status: Object) -> Unready | None:
    stuck = _condition(status, "Progressing", "False")
    if stuck and stuck.get("reason") == "ProgressDeadlineExceeded":
        return Unready(f"has failed: {_message_of(stuck)}", failed=True)
    wanted = spec.get("replicas", 1)
    return _pods(status, wanted, replicas=wanted, updatedReplicas=wanted, availableReplicas=wanted)


def _stateful_set(spec: Object, status: Object) -> Unready | None:
    wanted, strategy = spec.get("replicas", 1), spec.get("updateStrategy", {})
    rolls_all = strategy.get("type") != "OnDelete" and not strategy.get("rollingUpdate", {}).get("partition")
    updated = {"updatedReplicas": wanted} if rolls_all else {}
    return _pods(status, wanted, replicas=wanted, readyReplicas=wanted, **updated)


def _replica_set(spec: Object, status: Object) -> Unready | None:
    return _pods(status, spec.get("replicas", 1), availableReplicas=spec.get("replicas", 1))


def _daemon_set(_: Object, status: Object) -> Unready | None:
    wanted = status.get("desiredNumberScheduled", 0)
    return _pods(status, wanted, updatedNumberScheduled=wanted, numberAvailable=wanted)


def _job(_: Object, status: Object) -> Unready | None:
    if failure := _condition(status, "Failed", "True"):
        return Unready(f"has failed: {_message_of(failure)}", failed=True)
    return None if _condition(status, "Complete", "True") else Unready("has not completed")


def _pod(_: Object, status: Object) -> Unready | None:
    if status.get("phase") == "Failed":
        return Unready("has failed", failed=True)
    ready = status.get("phase") == "Succeeded" or _condition(status, "Ready", "True")
    return None if ready else Unready("is not ready")


def _claim(_: Object, status: Object) -> Unready | None:
    return None if status.get("phase") == "Bound" else Unready("is not bound")


def _service(spec: Object, status: Object) -> Unready | None:
    waiting = spec.get("type") == "LoadBalancer" and not status.get("loadBalancer", {}).get("ingress")
    return Unready("has no load balancer") if waiting else None


def _crd(_: Object, status: Object) -> Unready | None:
    if _condition(status, "Established", "True"):
        return None
    clash = _condition(status, "NamesAccepted", "False")
    return Unready(f"is not established: {_message_of(clash)}" if clash else "is not established")


_RULES: dict[tuple[str, str], Callable[[Object, Object], Unready | None]] = {
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"): _crd,
    ("apps/v1", "Deployment"): _deployment,
    ("apps/v1", "StatefulSet"): _stateful_set,
    ("apps/v1", "ReplicaSet"): _replica_set,
    ("apps/v1", "DaemonSet"): _daemon_set,
    ("batch/v1", "Job"): _job,
    ("v1", "Pod"): _pod,
    ("v1", "PersistentVolumeClaim"): _claim,
    ("v1", "Service"): _service,
}
