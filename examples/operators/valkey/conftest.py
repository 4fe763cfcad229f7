"""Real Valkey servers on loopback addresses, in the place of pods."""

import base64
import json
import random
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import pytest
import valkey

from trimtab import ApiError
from trimtab.testing.conda import fetch_programs

sys.path.append(str(Path(__file__).parent))  # As `trimtab operator run` does, for app.py's imports.

HEARTBEAT_SECONDS = 10  # As a kubelet.


@pytest.fixture
def node(cluster, control_plane, tmp_path):
    if sys.platform != "linux":
        pytest.skip("Only Linux has a loopback address for each server.")
    program = shutil.which("valkey-server") or fetch_programs(["valkey-server=9.1"]) / "valkey-server"
    node = SimulatedNode(cluster, program, control_plane.program("kubectl"), tmp_path)
    node.start()
    yield node
    node.stop()


class SimulatedNode(threading.Thread):
    """Runs each pod's command as a process, restarts it if it dies, and reports its address and readiness."""

    def __init__(self, cluster, program, kubectl, folder):
        super().__init__()
        self.held = set()  # The pods that may not start.
        self.starts = []  # The name of each pod whose server started, in order.
        self._cluster, self._program, self._folder = cluster, program, folder
        self._kubectl_program = kubectl
        self._node = f"valkey-{cluster.namespace}"
        self._network = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
        self._addresses, self._processes = {}, {}
        self._stopping = threading.Event()

    def connect(self, pod, user="default"):
        password = self._password("cache-admin" if user == "default" else f"{user}-login")
        address = self._cluster.wait("v1/Pod", pod, lambda it: it["status"]["podIP"])["status"]["podIP"]
        return valkey.Valkey(
            address, username=user, password=password, decode_responses=True, socket_timeout=40
        )

    def crash(self, *pods):
        for pod in pods:
            self._processes[pod].kill()

    def run(self):
        next_heartbeat = 0
        while not self._stopping.wait(0.1):
            if time.monotonic() > next_heartbeat:
                self._heartbeat()
                next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
            for pod in self._cluster.list("v1/Pod"):
                with suppress(ApiError):  # It went, or was replaced.
                    self._tend(pod)

    def stop(self):
        self._stopping.set()
        self.join()
        for process in self._processes.values():
            process.kill()
            process.wait()
        self._cluster.delete("v1/Node", self._node)

    def _heartbeat(self):
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": self._node}}
        self._cluster.apply(node | {"spec": {"unschedulable": True}})
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        status = {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now}]}
        self._cluster.patch("v1/Node", self._node, {"status": status}, subresource="status")

    def _kubectl(self, *words, given=None):
        """It fails if the pod has just gone, and the next round sees that."""
        where = ["--kubeconfig", self._cluster.kubeconfig, "-n", self._cluster.namespace]
        command = [self._kubectl_program, *where, f"--cache-dir={self._folder}/kubectl", *words]
        return subprocess.run(command, input=given, text=True).returncode == 0

    def _bind(self, pod):
        """Kubernetes deletes a terminating pod that has no node by its name, and may hit its replacement."""
        metadata = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": metadata,
            "target": {"name": self._node},
        }
        return self._kubectl("create", "--validate=false", "-f-", given=json.dumps(binding))

    def _tend(self, pod):
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        process = self._processes.get(name)
        alive = process is not None and process.poll() is None
        if "deletionTimestamp" in pod["metadata"]:
            if not alive:
                self._kubectl("delete", "pod", name, "--force", "--wait=false")
            else:
                process.terminate()
            return
        if uid not in self._addresses:
            if not self._bind(pod):
                return
            self._addresses[uid] = f"{self._network}.{len(self._addresses) + 1}"
        address, (container,) = self._addresses[uid], pod["spec"]["containers"]
        if not alive and name not in self.held and "missing" not in container["image"]:
            self._start(name, address, container)
        ready = {"type": "Ready", "status": str(alive and self._answers(address))}
        if not any(ready.items() <= each.items() for each in pod["status"].get("conditions", [])):
            status = {"phase": "Running", "podIP": address, "conditions": [ready]}
            self._cluster.patch(
                "v1/Pod", name, {"metadata": {"uid": uid}, "status": status}, subresource="status"
            )

    def _start(self, name, address, container):
        (volume := self._folder / name).mkdir(exist_ok=True)
        variables = {"ADDRESS": address, "REDISCLI_AUTH": self._admin_password}
        flags = [re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], word) for word in container["command"][1:]]
        flags[flags.index("/data")] = volume
        self._processes[name] = subprocess.Popen(
            [self._program, *flags, "--bind", address, "--logfile", "log"]
        )
        self.starts.append(name)

    def _answers(self, address):
        client = valkey.Valkey(address, password=self._admin_password, socket_timeout=5)
        with suppress(valkey.ValkeyError), client:
            return client.ping()
        return False

    @cached_property
    def _admin_password(self):
        return self._password("cache-admin")

    def _password(self, secret):
        return base64.b64decode(self._cluster.wait("v1/Secret", secret)["data"]["password"]).decode()
