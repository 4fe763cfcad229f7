"""An emulated machine is killed while trimtab runs in it. What trimtab had reported is on its disk."""

import json
import random
import re
import shutil
import subprocess
import sys

import pytest
from lab.images import BUILD, run
from support.in_process import command
from support.project import REPOSITORY, Project
from uv import find_uv_bin

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]
TASKS = 8
# The second run has only to restore the outputs.
INIT = """#!/bin/busybox sh
export PATH=/usr/bin PYTHONPATH=/packages HOME=/tmp
mount -t proc proc /proc; mount -t devtmpfs dev /dev; mount -t tmpfs tmp /tmp
mount /dev/nvme0n2 /work; cd /work
python3 -m trimtab run 2>&1 | cat; echo "the first run ended"
sleep 2
rm -r out; sync
python3 -m trimtab run 2>&1 | cat; echo "the second run ended"
sleep inf
"""


def task(number):
    script = f"mkdir -p out/{number}/deep; seq {number} 9999 > out/{number}/deep/file; echo log {number}"
    script += f'; echo n={number} > "$TRIMTAB_RESULTS"'
    return {"run": script, "inputs": [f"out/{number - 1}"] * bool(number), "outputs": [f"out/{number}"]}


def is_whole(folder, number):
    file = folder / f"out/{number}/deep/file"
    return file.exists() and file.read_text() == "".join(f"{n}\n" for n in range(number, 10000))


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    run(BUILD, "python", folder := tmp_path_factory.mktemp("machine"))
    root = folder / "root"
    target = ["--target", root / "packages", "--python", sys.executable, "--python-version", "3.11"]
    run(find_uv_bin(), "pip", "install", *target, REPOSITORY)
    run(sys.executable, "-m", "compileall", "-qj0", root / "usr/lib/python3.11", root / "packages")
    (root / "work").mkdir()
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    run(BUILD, "disk", root)
    shutil.rmtree(root)
    return folder


def cut_power(machine, disk, last_line):
    """Returns what the console had shown."""
    kernel = "root=/dev/nvme0n1 ro init=/init console=ttyS0 quiet panic=1 mitigations=off"
    qemu = [
        *("qemu-system-x86_64", "-accel", "tcg", "-m", "1G", "-no-reboot", "-nic", "none"),
        *("-display", "none", "-monitor", "none", "-serial", "stdio", "-device", "nvme,serial=disks"),
        *("-drive", f"file={machine}/root.ext4,format=raw,if=none,id=root,snapshot=on"),
        *("-drive", f"file={disk},format=raw,if=none,id=work"),
        *("-device", "nvme-ns,drive=root", "-device", "nvme-ns,drive=work"),
        *("-kernel", machine / "vmlinuz", "-append", kernel),
    ]
    with subprocess.Popen(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as guest:
        try:
            shown = ""
            while last_line not in shown:
                shown += (line := guest.stdout.readline())
                assert line and "Traceback" not in line, shown
        finally:
            guest.kill()
        return shown + guest.stdout.read()


@pytest.mark.parametrize("moment", ["in a run", "after a run", "after a restore"])
def test_what_was_reported_as_succeeded_is_there_after_a_power_cut(machine, project, tmp_path, seed, moment):
    last_line = {
        "in a run": f"t{random.Random(seed).randrange(TASKS - 2)}: succeeded",
        "after a run": "the first run ended",
        "after a restore": "the second run ended",
    }[moment]
    project.workflow(json.dumps({"tasks": {f"t{number}": task(number) for number in range(TASKS)}}))
    disk = tmp_path / "work.ext4"
    run("/usr/sbin/mke2fs", "-q", "-t", "ext4", "-d", project.root, disk, "256M")
    shown = cut_power(machine, disk, last_line)

    assert subprocess.run(["/usr/sbin/e2fsck", "-p", disk]).returncode in (0, 1)
    with Project(tmp_path / "after") as after:
        run("/usr/sbin/debugfs", "-R", f"rdump / {after.root}", disk)
        name, *_ = re.findall(r"Run (\S+)", shown)[::-1]
        reported = re.findall(r"t(\d): (?:succeeded|cached)", shown.rpartition(f"Run {name}")[2])
        status = command(after, "status", name, "--json")
        assert reported and (moment == "in a run" or status.json["state"] == "succeeded")
        command(after, "outputs", name, "--to", str(tmp_path / "copy"))
        for number in map(int, reported):
            assert status.tasks[f"t{number}"]["results"] == {"n": str(number)}
            assert is_whole(after.root, number) and is_whole(tmp_path / "copy", number)
            assert f"log {number}" in command(after, "logs", name, f"t{number}").out
        if moment != "in a run":
            command(after, "checkout", name, "--to", str(tmp_path / "checkout"))
            assert (tmp_path / "checkout/workflow.yaml").read_text() == after.read("workflow.yaml")
        after.run(*["--resume"] * (moment == "in a run"))
        assert all(is_whole(after.root, number) for number in range(TASKS))
