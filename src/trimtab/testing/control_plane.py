"""A real etcd, API server, controller manager and scheduler, as processes on loopback."""

import base64
import os
import random
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import urllib3
import yaml

from trimtab.errors import UserError
from trimtab.kube.certificates import KeyPair, issue
from trimtab.testing.conda import fetch_programs

PACKAGES = ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
START_SECONDS = 120  # It takes about five on an idle machine.


def free_port() -> int:
    """A free port below the ephemeral range, so that no connection takes it while a server restarts."""
    while True:
        port = random.SystemRandom().randrange(10000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


class ControlPlane:
    """Runs from `with` to its end, and keeps its data, keys and logs in `folder`, which must be empty."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).absolute()
        self.kubeconfig = self._folder / "kubeconfig"
        self._port = free_port()
        self._token = secrets.token_hex(16)
        self._authority = issue("trimtab-ca")
        self._commands: dict[str, list[str]] = {}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._collected_kinds: set[str] = set()

    def program(self, name: str) -> Path:
        """The path of a Kubernetes program, such as `kubectl`."""
        if all(map(shutil.which, PROGRAMS)) and (found := shutil.which(name)):
            return Path(found)
        return fetch_programs(PACKAGES) / name

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True, exist_ok=True)
        if any(self._folder.iterdir()):
            raise UserError(f"{self._folder}: a control plane needs an empty folder.")
        self._folder.chmod(0o700)
        self._write_credentials()
        self._commands = {name: [str(self.program(name)), *flags] for name, flags in self._flags().items()}
        # The programs join this shell's group. It ends them when its input closes, even if we are killed.
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        try:
            self._start("etcd")
            self._start("kube-apiserver")
            self._await("/readyz")
            self._start("kube-controller-manager")
            self._start("kube-scheduler")
            self._await("/api/v1/namespaces/default/serviceaccounts/default")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._reaper.communicate()
        for process in self._processes.values():
            process.wait()

    def restart(self, program: str) -> None:
        """Kills one of the four programs, starts it again and waits for the API server."""
        if program not in PROGRAMS:
            raise UserError(f'"{program}" is not one of {", ".join(PROGRAMS)}.')
        self._processes[program].kill()
        self._processes[program].wait()
        self._start(program)
        self._await("/readyz")

    def check(self) -> None:
        """Raises, with the end of its log, if one of the programs has stopped."""
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise UserError(
                    f"{name} stopped with exit code {process.returncode}:\n{self._log_tail(name)}"
                )

    def _start(self, name: str) -> None:
        with (self._folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                self._commands[name],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._reaper.pid,
            )

    def _log_tail(self, name: str) -> str:
        return "\n".join((self._folder / f"{name}.log").read_text(errors="replace").splitlines()[-10:])

    def _await(self, path: str) -> None:
        headers = {"Authorization": f"Bearer {self._token}"}
        deadline = time.monotonic() + START_SECONDS
        with urllib3.HTTPSConnectionPool(
            "127.0.0.1", self._port, ca_certs=str(self._folder / "ca.crt")
        ) as pool:
            while time.monotonic() < deadline:
                self.check()
                with suppress(urllib3.exceptions.HTTPError):
                    if pool.request("GET", path, headers=headers, timeout=5, retries=False).status == 200:
                        return
                time.sleep(0.1)
        raise UserError(
            f"The API server did not serve {path} in {START_SECONDS} s:\n{self._log_tail('kube-apiserver')}"
        )

    def _write_credentials(self) -> None:
        front_proxy = issue("front-proxy-ca")
        hosts = ["127.0.0.1", "localhost", "10.96.0.1", "kubernetes.default.svc"]
        pairs: dict[str, KeyPair] = {
            "ca": self._authority,
            "server": issue("kube-apiserver", self._authority, hosts),
            "accounts": issue("service-accounts"),
            "front-proxy-ca": front_proxy,
            "front-proxy": issue("front-proxy", front_proxy),
        }
        for name, pair in pairs.items():
            (self._folder / f"{name}.crt").write_bytes(pair.certificate_pem)
            (self._folder / f"{name}.key").write_bytes(pair.key_pem)
        (self._folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority-data": base64.b64encode(self._authority.certificate_pem).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "trimtab",
            "contexts": [{"name": "trimtab", "context": {"cluster": "trimtab", "user": "admin"}}],
            "clusters": [{"name": "trimtab", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self._token}}],
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(yaml.safe_dump(config))

    def _flags(self) -> dict[str, list[str]]:
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        component = ["--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"]
        # The defaults, 20 and 50 requests a second, would be what a test at scale measures.
        component += ["--kube-api-qps=500", "--kube-api-burst=1000"]
        return {
            "etcd": [
                "--data-dir=etcd",
                "--unsafe-no-fsync",  # The data is thrown away.
                f"--listen-client-urls={etcd}",
                f"--advertise-client-urls={etcd}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
            ],
            "kube-apiserver": [
                f"--etcd-servers={etcd}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                f"--secure-port={self._port}",
                "--endpoint-reconciler-type=none",  # It refuses a loopback address.
                "--service-cluster-ip-range=10.96.0.0/16",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--client-ca-file=ca.crt",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-key-file=accounts.key",
                "--service-account-signing-key-file=accounts.key",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--kubelet-preferred-address-types=InternalIP",
                "--requestheader-client-ca-file=front-proxy-ca.crt",
                "--requestheader-allowed-names=front-proxy",
                "--requestheader-username-headers=X-Remote-User",
                "--requestheader-group-headers=X-Remote-Group",
                "--requestheader-extra-headers-prefix=X-Remote-Extra-",
                "--proxy-client-cert-file=front-proxy.crt",
                "--proxy-client-key-file=front-proxy.key",
            ],
            "kube-controller-manager": [
                *component,
                "--service-account-private-key-file=accounts.key",
                "--root-ca-file=ca.crt",
            ],
            "kube-scheduler": component,
        }


def collect_garbage_of(plane: ControlPlane, crd_uid: str, all_crd_uids: set[str]) -> None:
    """Restarts the garbage collector if the CRD is new to it. It looks for new kinds only every 30 s."""
    if crd_uid not in plane._collected_kinds:
        plane._collected_kinds = all_crd_uids
        plane.restart("kube-controller-manager")
