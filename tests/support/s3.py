"""A real S3 server, SeaweedFS, on loopback."""

import contextlib
import itertools
import os
import random
import shutil
import socket
import subprocess
import tempfile

from obstore.store import S3Store

from support.project import eventually
from trimtab.testing.conda import fetch_programs

KEYS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummysecret"}


def free_ports(count):
    """Ports below the range that the kernel hands out, so that no outgoing connection takes one first."""
    ports = []
    for port in random.SystemRandom().sample(range(20000, 32000), 500):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            ports.append(port)
        if len(ports) == count:
            break
    return ports


class S3Server:
    def __init__(self, weed, ports):
        self._weed, self._ports, self._numbers = weed, ports, itertools.count()
        self.port = ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.environment = {
            **KEYS,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def new_bucket(self):
        name = f"bucket{next(self._numbers)}"
        master = f"127.0.0.1:{self._ports['master.port']}.{self._ports['master.port.grpc']}"
        command = f"s3.bucket.create -name {name}\n".encode()
        subprocess.run(
            [self._weed, "shell", f"-master={master}"],
            input=command,
            capture_output=True,
            timeout=60,
            check=True,
        )
        return S3Store(
            name,
            endpoint=self.endpoint,
            region="us-east-1",
            access_key_id=KEYS["AWS_ACCESS_KEY_ID"],
            secret_access_key=KEYS["AWS_SECRET_ACCESS_KEY"],
            client_options={"allow_http": True},
        )


def url_of(bucket, path=""):
    return f"s3://{bucket.config['bucket']}/{path}"


def names_in(bucket):
    return sorted(item["path"] for item in bucket.list().collect())


def _find_weed():
    if found := shutil.which("weed"):
        return found
    return str(fetch_programs(["seaweedfs"]) / "weed")


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def seaweedfs(folder):
    weed = _find_weed()
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets, (folder / "log").open("wb") as log:
        flags = {
            **ports,
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 1000,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": f"{sockets}/filer",
            "s3.localSocket": f"{sockets}/s3",
        }
        command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        process = subprocess.Popen(command, cwd=folder, env=os.environ | KEYS, stdout=log, stderr=log)
        try:
            eventually(lambda: process.poll() is not None or _listens(ports["s3.port"]), 120)
            assert process.poll() is None, (folder / "log").read_text()[-3000:]
            yield S3Server(weed, ports)
        finally:
            process.kill()
            process.wait()
            shutil.rmtree(folder, ignore_errors=True)
