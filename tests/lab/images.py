"""Builds the lab's images, with no container engine.

An emulated processor takes minutes to unpack a real layer. So each image's layer holds only a marker,
and guest-init mounts the image's files, from the folder beside the archive, in that layer's place.
"""

import hashlib
import importlib.metadata
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile

from support.project import REPOSITORY

from trimtab.testing.conda import fetch_programs

TRIMTAB, RAIN, BARE = "localhost/trimtab:test", "localhost/rain:test", "localhost/busybox:test"
OLD_VALKEY, NEW_VALKEY = "localhost/valkey:9.0", "localhost/valkey:9.1"
VALKEY_OPERATOR, RCLONE = "localhost/valkey-operator:test", "localhost/rclone:test"
PAUSE = "localhost/pause:1"  # guest-init names it.
BUILD = REPOSITORY / "tests/lab/build"
PATH = {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]}


def run(*command):
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"


def blank_disk(folder):
    """The guests boot with this, and wait until `write_disk` has filled it."""
    with (disk := folder.with_suffix(".ext4")).open("wb") as file:
        file.truncate(8 * 2**30)
    return disk


def write_disk(folder, images):
    """`images` is what the functions in BUILDERS returned."""
    files, manifest = {}, []
    for root, name, settings in images:
        layer = _tar({f"{root}.marker": b""})
        layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
        config = {"architecture": "amd64", "os": "linux", "rootfs": layers, "config": settings}
        files |= {f"{root}.json": json.dumps(config).encode(), f"{root}.tar": layer}
        manifest.append({"Config": f"{root}.json", "RepoTags": [name], "Layers": [f"{root}.tar"]})
    # In the format of `docker save`.
    (folder / "images.tar").write_bytes(_tar(files | {"manifest.json": json.dumps(manifest).encode()}))
    run(BUILD, "disk", folder)
    with folder.with_suffix(".ext4").open("r+b") as disk:
        disk.write(b"written")  # In the boot sector, which ext4 leaves free.


def trimtab_images(folder):
    run(REPOSITORY / "image/build", folder / "trimtab")
    settings = _dockerfile_settings()
    return [("trimtab", TRIMTAB, settings), valkey_operator_image(folder, settings)]


def valkey_operator_image(folder, settings):
    root = _copy(folder / "trimtab", "valkey-operator")
    pins = [f"valkey=={importlib.metadata.version('valkey')}", "async-timeout"]  # For Debian's Python 3.11.2.
    run(BUILD, "packages", root, *pins)
    shutil.copytree(REPOSITORY / "examples/operators/valkey", root / "app")
    return (
        root.name,
        VALKEY_OPERATOR,
        settings | {"Entrypoint": ["trimtab", "operator", "run", "/app/app.py"]},
    )


def rain_image(folder):
    # The versions of the local run, so that both grow the same forest.
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in ("scikit-learn", "numpy", "scipy")]
    run(BUILD, "python", folder / "rain", *pins)
    return [("rain", RAIN, PATH)]


def busybox_images(folder):
    run(BUILD, "busybox", folder / "busybox")
    _copy(folder / "busybox", "pause")
    return [("busybox", BARE, PATH), ("pause", PAUSE, {"Entrypoint": ["/bin/sleep", "inf"]})]


def conda_images(folder):
    run(BUILD, "libc", folder / "libc")
    made = []
    for name, package, programs in (
        (OLD_VALKEY, "valkey-server=9.0", ["valkey-server", "valkey-cli"]),
        (NEW_VALKEY, "valkey-server=9.1", ["valkey-server", "valkey-cli"]),
        (RCLONE, "rclone", ["rclone"]),
    ):
        root, fetched = _copy(folder / "libc", package), fetch_programs([package])
        for program in programs:
            shutil.copy(fetched / program, root / "usr/bin")
        made.append((root.name, name, PATH))
    return made


# Each makes roots in a folder, and returns the root, the name and the settings of each of its images.
BUILDERS = (rain_image, trimtab_images, conda_images, busybox_images)


def _copy(root, name):
    return shutil.copytree(root, root.with_name(name), symlinks=True, copy_function=os.link)


def _dockerfile_settings():
    """What the Dockerfile's last stage adds to the files of image/build."""
    lines = (REPOSITORY / "Dockerfile").read_text().partition("FROM scratch\n")[2].splitlines()
    stage = dict(line.split(" ", 1) for line in lines)
    assert list(stage) == ["COPY", "ENV", "USER", "ENTRYPOINT"] and len(lines) == len(stage), lines
    return {"Env": stage["ENV"].split(), "User": stage["USER"], "Entrypoint": json.loads(stage["ENTRYPOINT"])}


def _tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
