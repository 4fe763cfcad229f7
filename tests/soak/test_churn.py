"""The operator's memory, while runs are made, finished, cancelled and deleted at a steady rate."""

import random
import statistics
import time

import psutil
import pytest
from soak import audit
from soak.pods import Pods
from soak.replicas import Replica
from soak.shapes import random_workflow

from trimtab import ApiError
from trimtab.workflow.cluster.resource import KIND, Workflow, WorkflowSpec


def cancel(cluster, name):
    try:
        cluster.patch(KIND, name, {"spec": {"cancel": True}})
    except ApiError as error:
        # A short run may have ended and expired already.
        if error.code != 404:
            raise


@pytest.mark.timeout(3600)
def test_the_operators_memory_stays_flat_under_churn(cluster, soak, seed, tmp_path):
    runs, pause = (600, 2.0) if soak else (8, 0.2)
    dice, sizes = random.Random(seed), []
    with (
        Pods(cluster, evicted_share=0.05) as pods,
        Replica(cluster.kubeconfig, cluster.namespace, tmp_path / "operator.log") as operator,
    ):
        cluster.eventually(lambda: "Watching" in operator.log)
        process, began = psutil.Process(operator.process.pid), time.monotonic()
        for number in range(runs):
            name, fate = f"churn-{seed}-{number}", number % 8
            spec = WorkflowSpec(workflow=random_workflow(dice, 2), ttl_seconds_after_finished=1)
            cluster.apply(Workflow(name=name, spec=spec))
            time.sleep(pause / 4)
            if fate == 3:
                cancel(cluster, name)
            elif fate == 7:
                cluster.delete(KIND, name)
            time.sleep(max(0, began + (number + 1) * pause - time.monotonic()))
            pods.check()
            assert operator.alive, operator.log[-2000:]
            # Without the libraries' pages, which the kernel drops and reads again by the megabyte.
            memory = process.memory_info()
            sizes.append(memory.rss - memory.shared)
        cluster.eventually(lambda: not cluster.list(KIND), timeout=600)
        assert "Traceback" not in operator.log
        cpu = sum(process.cpu_times()[:2])
        cluster.eventually(lambda: not audit.objects(cluster), timeout=600)
    quarters = [statistics.median(sizes[runs * n // 4 : runs * (n + 1) // 4]) for n in range(4)]
    attempts = sum(map(len, pods.finished.values()))
    print(f"\nSeed {seed}: {runs} runs and {attempts} attempts in {time.monotonic() - began:.0f} s.")
    print(f"The operator took {cpu:.0f} s of CPU.")
    print("Its MB in each quarter:", *(f"{size / 1e6:.1f}" for size in quarters))
    assert attempts > runs / 2
    # 7 kB a run. The first quarter is for warming up, which the short version never finishes.
    assert quarters[3] - quarters[1] < (2e6 if soak else 5e6)
    assert quarters[3] - quarters[2] < (1e6 if soak else 3e6)
