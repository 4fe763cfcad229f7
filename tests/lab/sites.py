"""Where the tests run: the emulated lab, or a cluster that the caller names."""

import contextlib
import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from lab import images
from lab.guest import GATEWAY, Guest
from support.s3 import seaweedfs, url_of

from trimtab.testing import Cluster, ControlPlane

TOOLS = ("apt-get", "depmod", "mke2fs", "qemu-system-x86_64", "socat")


@dataclass
class Site:
    kubeconfig: Path
    trimtab_image: str
    rain_image: str
    bare_image: str
    store: str
    keys: dict[str, str]  # The variables with which this machine reaches the store.
    pod_keys: dict[str, str]


@contextlib.contextmanager
def emulated(folder):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    has_tools = all(shutil.which(tool, path=path) for tool in TOOLS)
    # The guests' kernel is a package that Ubuntu lacks.
    if not has_tools or (platform.machine(), platform.freedesktop_os_release()["ID"]) != ("x86_64", "debian"):
        pytest.exit(
            "The lab needs Debian 12 on x86-64, after `apt-get install e2fsprogs kmod qemu-system-x86 "
            "socat`. Or use a cluster of your own: see tests/lab/README.md.",
            returncode=2,
        )
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder)  # Gigabytes, which pytest would keep.
        with ThreadPoolExecutor() as pool:
            builders = (images.trimtab_image, images.rain_image, images.busybox_images)
            building = [pool.submit(build, folder / "images") for build in builders]
            plane = stack.enter_context(ControlPlane(folder / "control-plane"))
            images.run(images.BUILD, "guest", folder / "guest", plane.program("kubelet"))
            for built in building:
                built.result()
        images.run(images.BUILD, "disk", folder / "images")
        disk = folder / "images.ext4"
        (folder / "s3").mkdir()
        s3 = stack.enter_context(seaweedfs(folder / "s3"))
        guests = [
            stack.enter_context(Guest(folder / "guest", number, plane.kubeconfig, disk, [s3.port]))
            for number in (1, 2)
        ]
        with Cluster(plane) as cluster:
            for guest in guests:
                guest.join(cluster)
        yield Site(
            kubeconfig=plane.kubeconfig,
            trimtab_image=images.TRIMTAB,
            rain_image=images.RAIN,
            bare_image=images.BARE,
            store=url_of(s3.new_bucket(), "lab"),
            keys=s3.environment,
            pod_keys=s3.environment | {"AWS_ENDPOINT_URL": f"http://{GATEWAY}:{s3.port}"},
        )


def given():
    needed = [f"TRIMTAB_TEST_{name}" for name in ("KUBECONFIG", "IMAGE", "RAIN_IMAGE", "STORE")]
    needed += ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    if missing := [name for name in needed if not os.environ.get(name)]:
        pytest.exit(f"Set {', '.join(missing)} too: see tests/lab/README.md.", returncode=2)
    names = (*needed[-2:], "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_ENDPOINT_URL")
    keys = {name: os.environ[name] for name in names if name in os.environ}
    keys["AWS_EC2_METADATA_DISABLED"] = "true"
    pod_endpoint = os.environ.get("TRIMTAB_TEST_POD_ENDPOINT_URL")
    return Site(
        kubeconfig=Path(os.environ["TRIMTAB_TEST_KUBECONFIG"]).absolute(),
        trimtab_image=os.environ["TRIMTAB_TEST_IMAGE"],
        rain_image=os.environ["TRIMTAB_TEST_RAIN_IMAGE"],
        bare_image=os.environ.get("TRIMTAB_TEST_BARE_IMAGE", "busybox:musl"),
        store=os.environ["TRIMTAB_TEST_STORE"].rstrip("/"),
        keys=keys,
        pod_keys=keys | ({"AWS_ENDPOINT_URL": pod_endpoint} if pod_endpoint else {}),
    )
