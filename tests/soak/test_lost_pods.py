"""Pods that run the real runner vanish in mid-training. The result is that of an unbroken run."""

import contextlib
import json
import random
import time

import psutil
import pytest
from support.stand_in import StandIn

from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.controller.operator import build

# A save is two files with a pause between them. Half of a save, or shards of two saves, give another sum.
TRAIN = """
import os, pathlib, socket, sys, time
import beta

steps, pause = int(sys.argv[2]), float(sys.argv[3])
rank, nodes = int(os.environ.get("TRIMTAB_RANK", 0)), int(os.environ.get("TRIMTAB_NODES", 1))
if nodes > 1:
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if rank == 0:
        peer = socket.create_server(address).accept()[0]
    while rank and (peer := socket.socket()).connect_ex(address):
        time.sleep(0.1)
    lines = peer.makefile()
folder = pathlib.Path(os.environ["TRIMTAB_CHECKPOINT"])
model, counter = folder / f"model-rank{rank}", folder / f"step-rank{rank}"
total, first = (int(file.read_text()) if file.exists() else 0 for file in (model, counter))
for step in range(first, steps):
    time.sleep(2 * pause)
    total = (total * 31 + step + rank + 1) % 10**9
    if nodes > 1:
        peer.sendall(b"%d\\n" % total)
        total += int(lines.readline())
    model.write_text(str(total))
    time.sleep(pause)
    counter.write_text(str(step + 1))
os.makedirs(sys.argv[1], exist_ok=True)
pathlib.Path(sys.argv[1], str(rank)).write_text(f"{total} {beta.VERSION}")
pathlib.Path(os.environ["TRIMTAB_RESULTS"]).write_text(f"first={first}")
"""
OUTPUTS = ("lone/0", "group/0", "group/1")
# A pod's first upload comes after 30 s, if it has seen a whole save by then.
LIFETIME = (55, 70)


def lose(cluster, name, process):
    """As when a node is lost: nothing in the pod gets to say a word."""
    tree = [runner := psutil.Process(process.pid), *runner.children(recursive=True)]
    for each in tree:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.suspend()
    cluster.delete("v1/Pod", name)
    cluster.eventually(lambda: not cluster.get("v1/Pod", name))
    for each in tree:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_training_goes_on_from_whole_saves(project, cluster, index, tmp_path, soak, seed):
    dice, losses = random.Random(seed), 2 if soak else 1
    tasks = {
        name: {"nodes": nodes, "run": f"python train.py {name} {losses * 25 + 4} $pause", "outputs": [name]}
        for name, nodes in (("lone", 1), ("group", 2))
    }
    del tasks["lone"]["nodes"]
    project.workflow(json.dumps({"python": ["beta"], "params": {"pause": 1}, "tasks": tasks}))
    project.write("train.py", TRAIN)
    project.run("--no-cache", "-p", "pause=0")
    expected = {path: project.read(path) for path in OUTPUTS}

    project.environment["KUBECONFIG"] = str(cluster.kubeconfig)
    there = ["--cluster", "-n", cluster.namespace]
    with cluster.run(build("trimtab:test")), StandIn(cluster, tmp_path / "pods", project.environment) as node:
        started = project.start("run", "--json", *there, "--store", f"file://{tmp_path}/store")
        due, lost = {}, dict.fromkeys(tasks, 0)
        while started.process.poll() is None:
            running = dict(node.processes)
            pods = {pod["metadata"]["name"]: pod["metadata"] for pod in cluster.list("v1/Pod")}
            for name, process in running.items():
                if name not in pods:
                    process.terminate()  # The kubelet's part.
                elif process.poll() is None:
                    task, part = (pods[name]["labels"][label] for label in ("trimtab.dev/task", names.PART))
                    deadline = due.setdefault(part, time.monotonic() + dice.uniform(*LIFETIME))
                    if lost[task] < losses and time.monotonic() > deadline and dice.random() < 0.5:
                        lost[task], due[part] = lost[task] + 1, float("inf")
                        lose(cluster, name, process)
            time.sleep(0.5)
        result = started.finish()
        project.trimtab("outputs", *there, "--to", "../got")
        cluster.eventually(lambda: not cluster.list("v1/Service"))
    assert {path: project.read(f"../got/{path}") for path in OUTPUTS} == expected
    for name, task in result.tasks.items():
        assert lost[name] and task["attempts"] == 1 and int(task["results"]["first"]) > 0, result
    assert not list(tmp_path.glob("store/*/checkpoints/*/*"))
    print(f"\nLost pods: {lost}", {name: task["results"] for name, task in result.tasks.items()})
