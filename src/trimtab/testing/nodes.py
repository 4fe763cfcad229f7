"""Simulated nodes: they run nothing, and only set the status of the pods scheduled to them."""

import asyncio
import hashlib
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from trimtab.kube.client import Client, rest_of
from trimtab.kube.errors import ApiError, UnreachableError
from trimtab.kube.objects import Object, timestamp
from trimtab.kube.watch import Watch
from trimtab.operator.cache.store import CachedObject, Key, KindStore
from trimtab.operator.runtime.queue import WorkQueue

PodOutcome = Callable[[Object], int | None]

HEARTBEAT_SECONDS = 10  # As a kubelet. After 50 s of silence a node counts as lost.
WORKERS = 8
_CAPACITY = {"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "100Ti", "pods": "10000"}


class SimulatedNodes:
    def __init__(
        self, client: Client, count: int, labels: Mapping[str, str], exit_code: PodOutcome | None
    ) -> None:
        batch = secrets.token_hex(3)
        self.names = [f"simulated-{batch}-{number}" for number in range(1, count + 1)]
        self._client = client
        self._labels = labels
        self._exit_code = exit_code
        self._pods = KindStore("v1/Pod", "")
        self._queue: WorkQueue[Key] = WorkQueue()

    async def add(self) -> None:
        for name in self.names:
            labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **self._labels}
            metadata = {"name": name, "labels": labels}
            await self._client.create(
                {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": _node_status()}
            )
            # A new node has the not-ready taint.
            await self._client.patch("v1/Node", name, {"spec": {"taints": None}})

    async def remove(self) -> None:
        for name in self.names:
            await self._client.delete("v1/Node", name)

    async def run(self) -> None:
        self._pods.on_change.append(self._pod_changed)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Watch(self._client, "v1/Pod", self._pods).run())
            tasks.create_task(self._beat())
            for _ in range(WORKERS):
                tasks.create_task(self._work())

    def _pod_changed(self, _: CachedObject | None, pod: CachedObject | None) -> None:
        if pod:
            self._queue.add(pod.key)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            for name in self.names:
                # The test may have deleted the node, or be restarting the API server.
                with suppress(ApiError, UnreachableError):
                    await self._client.patch(
                        "v1/Node", name, {"status": _node_status()}, subresource="status"
                    )

    async def _work(self) -> None:
        while True:
            key = await self._queue.take()
            try:
                if entry := self._pods.get(key):
                    await self._advance(entry)
            except (ApiError, UnreachableError):
                self._queue.done(key, failed=True)
            else:
                self._queue.done(key)

    async def _advance(self, entry: CachedObject) -> None:
        pod, (namespace, name) = entry.read(), entry.key
        phase = pod["status"].get("phase")
        if pod["spec"].get("nodeName") not in self.names:
            return
        if phase in ("Succeeded", "Failed"):
            # A deletion that was cut short leaves a pod with no grace and no finalizer.
            metadata = pod["metadata"]
            removable = metadata.get("deletionGracePeriodSeconds") or not metadata.get("finalizers")
            if entry.deleting and removable:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": entry.uid}}
                await rest_of(self._client).call("delete", "v1/Pod", namespace, name, None, options)
            return
        code = None
        if entry.deleting:
            code = 143  # As if ended by TERM.
        elif phase == "Running" and (code := self._exit_code(pod) if self._exit_code else None) is None:
            return
        patch = {"metadata": {"resourceVersion": entry.version}, "status": _pod_status(pod, code)}
        answer = await self._client.patch("v1/Pod", name, patch, namespace, subresource="status")
        self._pods.record_write(answer)


def _node_status() -> Object:
    now = timestamp(datetime.now(UTC))
    ready = {"type": "Ready", "status": "True", "reason": "Simulated", "lastHeartbeatTime": now}
    return {"capacity": _CAPACITY, "allocatable": _CAPACITY, "conditions": [ready]}


def _pod_status(pod: Object, code: int | None) -> Object:
    now = timestamp(datetime.now(UTC))
    started = pod["status"].get("startTime", now)
    running = code is None
    reason = "Error" if code else "Completed"
    ended = {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}
    state = {"running": {"startedAt": started}} if running else {"terminated": ended}
    truths = {"PodScheduled": True, "Initialized": True, "ContainersReady": running, "Ready": running}
    return {
        "phase": "Running" if running else "Failed" if code else "Succeeded",
        "startTime": started,
        "conditions": [
            {"type": name, "status": str(true), "lastTransitionTime": now} for name, true in truths.items()
        ],
        "containerStatuses": [
            {
                "name": c["name"],
                "image": c["image"],
                "imageID": f"sha256:{hashlib.sha256(c['image'].encode()).hexdigest()}",
                "ready": running,
                "restartCount": 0,
                "state": state,
            }
            for c in pod["spec"]["containers"]
        ],
    }
