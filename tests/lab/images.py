"""Builds the lab's images, with no container engine.

An emulated processor takes minutes to unpack a real layer. So each archive's layer holds only a marker,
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

TRIMTAB, RAIN, BARE = "localhost/trimtab:test", "localhost/rain:test", "localhost/busybox:test"
PAUSE = "localhost/pause:1"  # guest-init names it.
BUILD = REPOSITORY / "tests/lab/build"
PATH = {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]}


def run(*command):
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"


def trimtab_image(folder):
    run(REPOSITORY / "image/build", folder / "trimtab")
    _write_archive(folder / "trimtab", TRIMTAB, _dockerfile_settings())


def rain_image(folder):
    # The versions of the local run, so that both grow the same forest.
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in ("scikit-learn", "numpy", "scipy")]
    run(BUILD, "python", folder / "rain", *pins)
    _write_archive(folder / "rain", RAIN, PATH)


def busybox_images(folder):
    run(BUILD, "busybox", folder / "busybox")
    _write_archive(folder / "busybox", BARE, PATH)
    shutil.copytree(folder / "busybox", folder / "pause", symlinks=True)
    _write_archive(folder / "pause", PAUSE, {"Entrypoint": ["/bin/sleep", "inf"]})


def _dockerfile_settings():
    """What the Dockerfile's last stage adds to the files of image/build."""
    lines = (REPOSITORY / "Dockerfile").read_text().partition("FROM scratch\n")[2].splitlines()
    stage = dict(line.split(" ", 1) for line in lines)
    assert list(stage) == ["COPY", "ENV", "USER", "ENTRYPOINT"] and len(lines) == len(stage), lines
    return {"Env": stage["ENV"].split(), "User": stage["USER"], "Entrypoint": json.loads(stage["ENTRYPOINT"])}


def _write_archive(root, name, settings):
    """In the format of `docker save`."""
    layer = _tar({f"{root.name}.marker": b""})
    layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    documents = {
        "config.json": {"architecture": "amd64", "os": "linux", "rootfs": layers, "config": settings},
        "manifest.json": [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}],
    }
    files = {file: json.dumps(document).encode() for file, document in documents.items()}
    root.with_suffix(".tar").write_bytes(_tar(files | {"layer.tar": layer}))


def _tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
