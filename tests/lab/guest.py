"""A real node (kubelet, containerd, runc) in an emulated machine, where it can do the host no harm."""

import shutil
import subprocess
from urllib.parse import urlsplit

import yaml
from lab.images import BUILD, run

from trimtab.testing.control_plane import free_port

GATEWAY = "10.0.2.100"  # Exists only in a guest: where the host's forwarded loopback ports appear.
UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
BOOT_SECONDS = 400  # It takes under a minute on an idle machine.


class Guest:
    """`machine` is what `build guest` made. The guest reaches the API server and `ports`, and no more."""

    def __init__(self, machine, number, kubeconfig, images, ports):
        self.name = f"node{number}"
        self._machine, self._number, self._kubeconfig, self._images = machine, number, kubeconfig, images
        server = yaml.safe_load(kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        self._api_port = urlsplit(server).port
        self._ports = [self._api_port, *ports]
        self._kubelet_port = free_port()
        self._log = machine / f"{self.name}.log"

    def __enter__(self):
        disk = self._write_disk()
        # The emulator joins this shell's group. It ends it when its input closes, even if we are killed.
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                self._command(disk),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._reaper.pid,
            )
        return self

    def __exit__(self, *_):
        self._reaper.communicate()
        self._process.wait()

    def join(self, cluster):
        """Waits for the node, then does a cloud provider's part: `logs` needs an address on loopback."""

        def ready():
            assert self._process.poll() is None, f"{self.name} stopped:\n{self._log.read_text()[-3000:]}"
            node = cluster.get("v1/Node", self.name) or {}
            conditions = node.get("status", {}).get("conditions", [])
            taints = {taint["key"] for taint in node.get("spec", {}).get("taints", [])}
            is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
            return is_ready and taints <= {UNINITIALIZED}

        cluster.eventually(ready, timeout=BOOT_SECONDS)
        addresses = [{"type": "InternalIP", "address": "127.0.0.1"}]
        cluster.patch("v1/Node", self.name, {"status": {"addresses": addresses}}, subresource="status")
        cluster.patch("v1/Node", self.name, {"spec": {"taints": None}})

    def _write_disk(self):
        """What guest-init finds in /config."""
        folder = self._machine / self.name
        folder.mkdir()
        shutil.copy(self._kubeconfig, folder / "kubeconfig")
        settings = {
            "name": self.name,
            "number": self._number,
            "labels": f"trimtab.dev/node={self.name}",
            "ports": " ".join(map(str, self._ports)),
            "api_port": self._api_port,
            "kubelet_port": self._kubelet_port,
            "gateway": GATEWAY,
        }
        (folder / "node.env").write_text("".join(f'{name}="{value}"\n' for name, value in settings.items()))
        run(BUILD, "disk", folder)
        return folder.with_suffix(".ext4")

    def _command(self, disk):
        network = [
            "user,restrict=on,ipv6=off,model=virtio-net-pci",
            f"hostfwd=tcp:127.0.0.1:{self._kubelet_port}-:{self._kubelet_port}",
            *(f"guestfwd=tcp:{GATEWAY}:{port}-cmd:socat - TCP:127.0.0.1:{port}" for port in self._ports),
        ]
        return [
            "qemu-system-x86_64",
            *("-accel", "tcg", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16"),
            *("-smp", "2", "-m", "3G", "-no-reboot"),
            *("-display", "none", "-monitor", "none", "-serial", "stdio"),
            *("-nic", ",".join(network)),
            *("-drive", f"file={self._machine}/root.ext4,format=raw,if=none,id=root,snapshot=on"),
            *("-device", "nvme,drive=root,serial=root"),
            *("-drive", f"file={disk},format=raw,if=virtio,readonly=on"),
            *("-drive", f"file={self._images},format=raw,if=virtio,readonly=on"),
            *("-kernel", self._machine / "vmlinuz"),
            *("-append", "root=/dev/nvme0n1 rw init=/init console=ttyS0 quiet panic=1 mitigations=off"),
        ]
