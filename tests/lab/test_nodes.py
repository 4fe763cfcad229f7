"""One task on two real nodes, whose ranks find each other by name."""

import json

import pytest
from support import distributed

# Each rank has a node to itself.
APART = {
    "spec": {
        "affinity": {
            "podAntiAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": [
                    {
                        "labelSelector": {"matchLabels": {"trimtab.dev/task": "train"}},
                        "topologyKey": "kubernetes.io/hostname",
                    }
                ]
            }
        }
    }
}
ALL_REDUCE = """
import os, pathlib, socket, time

rank, port = int(os.environ["TRIMTAB_RANK"]), int(os.environ["MASTER_PORT"])
if rank == 0:
    peer = socket.create_server(("", port)).accept()[0]
while rank and (peer := socket.socket()).connect_ex((os.environ["MASTER_ADDR"], port)):
    time.sleep(0.2)
lines = peer.makefile("rw", buffering=1)
shard = pathlib.Path(os.environ["TRIMTAB_CHECKPOINT"], f"shard-{rank}")
first, total = map(int, shard.read_text().split()) if shard.exists() else (0, 0)
for step in range(first, 5):
    print(own := (rank + 1) * 10**step, file=lines, flush=True)
    total += own + int(lines.readline())
    shard.write_text(f"{step + 1} {total}")
    if step == 2 and not first:
        print(f"rank {rank} is halfway")
    # The emulated nodes' clocks can be 2 s apart, and must agree within half of the pause before a save.
    time.sleep({1: 15, 2: 900}.get(step, 3) if not first else 3)
os.mkdir("sums")
pathlib.Path(f"sums/{rank}").write_text(f"{total} from step {first}")
"""


def delete_rank_1(cluster):
    pods = cluster.list("v1/Pod")
    assert sorted(pod["spec"]["nodeName"] for pod in pods) == ["node1", "node2"]
    (pod,) = (
        p for p in pods if p["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"] == "1"
    )
    cluster.delete("v1/Pod", pod["metadata"]["name"])


def test_two_nodes_sum_together_and_go_on_from_their_shards_after_one_is_deleted(
    project, cluster, start_on_cluster
):
    project.write("sum.py", ALL_REDUCE)
    task = {"nodes": 2, "run": "python sum.py", "outputs": ["sums"], "pod": APART}
    project.workflow(json.dumps({"tasks": {"train": task}}))
    following = start_on_cluster()
    following.await_line("rank 0 is halfway")
    following.await_line("rank 1 is halfway")
    delete_rank_1(cluster)
    assert following.finish().tasks["train"]["attempts"] == 1
    project.trimtab("outputs", "--cluster", "-n", cluster.namespace, "--to", ".")
    assert project.read("sums/0") == project.read("sums/1") == "33333 from step 3"


@pytest.mark.torch
@pytest.mark.timeout(7200)
@pytest.mark.parametrize("pause", ["no", "yes"], ids=["unbroken", "a pod is deleted"])
def test_torch_on_two_nodes_reaches_the_weights_of_one_process(
    project, cluster, start_on_cluster, tmp_path, pause
):
    import torch

    distributed.copy_example(project)
    project.write("requirements.txt", f"torch=={torch.__version__.partition('+')[0]}")
    project.workflow(f"{project.read('workflow.yaml')}    pod: {json.dumps(APART)}\n")
    following = start_on_cluster("-p", f"pause={pause}", seconds=3600)
    if pause == "yes":
        following.await_line("train | Waiting in process")
        delete_rank_1(cluster)
    result = following.finish(may_trace=pause == "yes")  # torchrun prints one when it is stopped.
    assert ("Resuming at epoch 6" in result.err, result.tasks["train"]["attempts"]) == (pause == "yes", 1)
    project.trimtab("outputs", "--cluster", "-n", cluster.namespace, "--to", ".")
    difference = distributed.largest_difference(
        project / "model/weights.pt", distributed.train_alone(tmp_path / "alone")
    )
    print(f"The weights differ by at most {difference:.1e}.")
    assert difference < 1e-4
