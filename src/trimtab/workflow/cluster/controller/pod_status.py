"""Reads from a part's pod how it is doing. The Job's own status comes a second later, and says less."""

from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from trimtab.workflow.cluster.controller.manifests import MAIN
from trimtab.workflow.core.records import DONE, TaskOutcome

Object = dict[str, Any]

# Time for a registry to come back, or for somebody to create the Secret.
START_GRACE = 120.0
# How long after its deadline a deleted pod counts as lost with its node.
LOST_AFTER = 10.0
_STUCK = (
    *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
    *("CreateContainerConfigError", "CreateContainerError"),
)


class PartStatus(NamedTuple):
    """With neither an outcome nor a disruption, it goes on."""

    outcome: TaskOutcome | None = None
    disrupted: str | None = None
    running: bool = False
    stalled: str | None = None
    look_again: float | None = None


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def main_status(pod: Object) -> Object:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((status for status in statuses if status["name"] == MAIN), {})


def main_state(pod: Object) -> Object:
    state: Object = main_status(pod).get("state", {})
    return state


def is_busy(pod: Object) -> bool:
    """Whether it would go on holding its node's resources, for a sidecar or for a start that never comes."""
    status = pod.get("status", {})
    ended = [
        ("terminated" in container.get("state", {})) for container in status.get("containerStatuses", ())
    ]
    return status.get("phase") not in ("Succeeded", "Failed") and not (ended and all(ended))


def judge(pod: Object, now: float) -> PartStatus:
    status, deadline = pod.get("status", {}), pod["metadata"].get("deletionTimestamp")
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    target = conditions.get("DisruptionTarget", {})
    disruption = (target.get("message") or target.get("reason")) if target.get("status") == "True" else None
    if ended := main_state(pod).get("terminated"):
        return _of_ended(pod, ended, disruption)
    if status.get("phase") == "Failed":
        return _of_failed_start(pod, disruption)
    if deadline:
        lost_at = seconds(deadline) + LOST_AFTER
        if now >= lost_at:
            return PartStatus(disrupted=disruption or "its pod's node stopped answering")
        return PartStatus(stalled="its pod is being deleted", look_again=lost_at)
    if "running" in main_state(pod):
        return PartStatus(running=True)
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if (waiting := container.get("state", {}).get("waiting", {})).get("reason") in _STUCK:
            pulling = f"cannot pull {container['image']}: " if "Image" in waiting["reason"] else ""
            cause = pulling + waiting.get("message", waiting["reason"])
            give_up = _ready_to_start(pod) + START_GRACE
            if now >= give_up:
                return PartStatus(TaskOutcome(state="failed", reason=cause[:600]))
            return PartStatus(stalled=cause, look_again=give_up)
    scheduled = conditions.get("PodScheduled", {})
    # An autoscaler may be at work, so this never fails.
    return PartStatus(stalled=scheduled.get("message") if scheduled.get("status") == "False" else None)


def _ready_to_start(pod: Object) -> float:
    status = pod["status"]
    ends = (
        init.get("state", {}).get("terminated", {}).get("finishedAt")
        for init in status.get("initContainerStatuses", ())
    )
    return max(
        map(seconds, filter(None, (pod["metadata"]["creationTimestamp"], status.get("startTime"), *ends)))
    )


def _of_failed_start(pod: Object, disruption: str | None) -> PartStatus:
    status = pod["status"]
    if not disruption and "deletionTimestamp" not in pod["metadata"]:
        for init in status.get("initContainerStatuses", ()):
            if code := init.get("state", {}).get("terminated", {}).get("exitCode"):
                return PartStatus(
                    TaskOutcome(
                        state="failed", reason=f"its init container {init['name']} exited with {code}"
                    )
                )
    return PartStatus(disrupted=disruption or status.get("message") or "its pod was deleted")


def _of_ended(pod: Object, ended: Object, disruption: str | None) -> PartStatus:
    code, status = ended["exitCode"], pod["status"]
    outcome = _reported(ended)
    if outcome and outcome.state in DONE and not code:
        return PartStatus(outcome)
    if status.get("reason") == "Evicted" and not disruption:
        # The kubelet evicts a pod that passes its own disk limit, which a rerun would pass too.
        return PartStatus(
            TaskOutcome(state="failed", exit_code=code, reason=status.get("message", "evicted")[:600])
        )
    if ended.get("reason") == "OOMKilled":
        main = next(container for container in pod["spec"]["containers"] if container["name"] == MAIN)
        limit = main.get("resources", {}).get("limits", {}).get("memory")
        fix = f'the limit is {limit}. Raise "memory"' if limit else 'its node had no more. Set "memory"'
        return PartStatus(
            TaskOutcome(state="failed", exit_code=code, reason=f'out of memory: {fix} in "resources"')
        )
    if outcome and outcome.state == "failed":
        return PartStatus(outcome)
    vanished = "deletionTimestamp" in pod["metadata"] or ended.get("reason") == "ContainerStatusUnknown"
    if disruption or vanished or (outcome and outcome.state == "cancelled"):
        return PartStatus(disrupted=disruption or "its pod was deleted")
    detail = f": {ended['message'][:500]}" if ended.get("message") else ""
    return PartStatus(TaskOutcome(state="failed", exit_code=code, reason=f"exit code {code}{detail}"))


def _reported(ended: Object) -> TaskOutcome | None:
    if not ended.get("message"):
        took = [seconds(ended[key]) for key in ("startedAt", "finishedAt") if ended.get(key)] or [0]
        return (
            None
            if ended["exitCode"]
            else TaskOutcome(state="succeeded", exit_code=0, seconds=took[-1] - took[0])
        )
    try:
        # A result may span lines as it was written, and the journal has one entry to a line.
        return msgspec.json.decode(msgspec.json.format(ended["message"], indent=-1), type=TaskOutcome)
    except (msgspec.DecodeError, RecursionError):
        return None
