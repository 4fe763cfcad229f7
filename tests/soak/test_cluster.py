"""Random workflows on simulated nodes, while the operator, the API server, the network and pods fail."""

import random
import time
from collections import Counter
from contextlib import suppress
from subprocess import TimeoutExpired

import pytest
from soak import audit
from soak.network import FAULTS, Network
from soak.pods import Pods
from soak.replicas import Replica
from soak.shapes import WIDE, random_workflow

from trimtab.testing import Cluster
from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.resource import KIND, Workflow, WorkflowSpec

AT_ONCE = 25
WATCHED = ("pods", "jobs", "configmaps", "workflows")
# Longer than a Lease, so that a new leader starts from a cache that is behind.
LAG_SECONDS = 25
# Longer than a replica may go on without renewing its Lease.
CUT_OFF_SECONDS = 14


class Campaign:
    def __init__(self, plane, cluster, network, pods, replicas, seconds):
        self.counts = Counter()
        self._plane, self._cluster, self._network = plane, cluster, network
        self._pods, self._replicas = pods, replicas
        self._deadline = time.monotonic() + seconds

    def until(self, reached):
        while not (found := reached()):
            self._pods.check()
            assert time.monotonic() < self._deadline, f"Out of time. Still going: {self.going()}"
            for replica in self._replicas:
                if not replica.alive:
                    self.counts["replica gave up"] += 1
                    replica.start()
            time.sleep(1)
        return found

    def going(self):
        statuses = {run["metadata"]["name"]: run.get("status", {}) for run in self._cluster.list(KIND)}
        return {name: status for name, status in statuses.items() if "finishedAt" not in status}

    def leader(self):
        return self.until(lambda: next((replica for replica in self._replicas if replica.leading), None))

    def strike(self, fault, lagging):
        leader = self.leader()
        if lagging:
            self._network.hold(lagging, LAG_SECONDS)
            time.sleep(3)
        if fault == "API server restarted":
            self._plane.restart("kube-apiserver")
        elif fault == "leader cut off":
            # Waited for, or the next fault might kill the replica before it has had to give up.
            self._network.hold("leases", CUT_OFF_SECONDS)
            with suppress(TimeoutExpired):
                leader.process.wait(4 * CUT_OFF_SECONDS)
            assert not leader.alive, f"It went on without its Lease: {leader.log[-2000:]}"
        else:
            for replica in self._replicas:
                if fault == "both killed" or replica is leader:
                    replica.kill()
                    replica.start()
        self.counts[fault] += 1


def plan_faults(dice, runs, soak):
    """By the number of the run after which each strikes, with the kind whose watches lag meanwhile."""
    faults = [("leader killed", "configmaps"), ("API server restarted", None)]
    if soak:
        faults += [("leader killed", kind) for kind in (*WATCHED, "pods", None)]
        faults += [("both killed", None), ("leader cut off", None), ("API server restarted", None)] * 2
    dice.shuffle(faults)
    return {runs * (2 * turn + 1) // (2 * len(faults)): fault for turn, fault in enumerate(faults)}


def check_that_the_audit_notices_damage(cluster, run, pods):
    next(iter(pods.finished[run.name].values())).add("a second Job")
    assert any(audit.wrong_attempts([run], pods.finished))
    cluster.patch("v1/ConfigMap", names.journal(run.name, 0), {"data": {"entries": ""}})
    assert any(audit.wrong_ends(cluster, [run]))
    stray = {"name": "stray", "labels": {names.RUN: run.uid}}
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": stray})
    assert list(audit.leftovers(cluster, pods.evicted)) == ["ConfigMap/stray is left behind"]
    cluster.delete("v1/ConfigMap", "stray")


@pytest.mark.timeout(3600)
@pytest.mark.long
@pytest.mark.parametrize("flag", ["--leader-elect", "--shards"])
def test_runs_end_as_planned_whatever_fails(control_plane, soak, seed, tmp_path, flag):
    count, dice, began = 100 if soak else 6, random.Random(seed), time.monotonic()
    texts = [WIDE if number % 50 == 20 else random_workflow(dice) for number in range(count)]
    faults = plan_faults(dice, count, soak)
    print(f"\nSeed {seed}. The replicas' logs are in {tmp_path}")
    with (
        Cluster(control_plane) as cluster,
        Network(cluster, tmp_path / "kubeconfig", seed, period=15 if soak else 4) as network,
        Pods(cluster, evicted_share=0.15) as pods,
        Replica(network.kubeconfig, cluster.namespace, tmp_path / "first.log", flag) as first,
        Replica(network.kubeconfig, cluster.namespace, tmp_path / "second.log", flag) as second,
    ):
        campaign = Campaign(control_plane, cluster, network, pods, (first, second), 2400 if soak else 400)
        campaign.leader()
        for number, text in enumerate(texts):
            campaign.until(lambda: len(campaign.going()) < AT_ONCE)
            cluster.apply(Workflow(name=f"soak-{seed}-{number}", spec=WorkflowSpec(workflow=text)))
            if number in faults:
                campaign.strike(*faults[number])
        campaign.until(lambda: not campaign.going())
        network.calm()
        campaign.leader()
        with suppress(AssertionError):  # What is still there is named below.
            cluster.eventually(lambda: time.sleep(1) or not any(audit.leftovers(cluster, pods.evicted)))

        runs = cluster.list(Workflow)
        counts = campaign.counts + network.counts + Counter({"pod evicted": len(pods.evicted)})
        print(
            f"{count} runs in {time.monotonic() - began:.0f} s:", dict(Counter(r.status.phase for r in runs))
        )
        print(f"{sum(map(len, pods.finished.values()))} attempts. Faults:", dict(counts))
        problems = [
            *audit.wrong_ends(cluster, runs),
            *audit.wrong_attempts(runs, pods.finished),
            *audit.leftovers(cluster, pods.evicted),
        ]
        assert len(runs) == count and not problems, "\n".join(problem[:400] for problem in problems)
        assert "Traceback" not in first.log + second.log
        expected = {*FAULTS, "pod evicted", "held watch", *(fault for fault, _ in faults.values())}
        assert counts.keys() >= expected | ({"held renewal", "replica gave up"} if soak else set())

        check_that_the_audit_notices_damage(cluster, runs[0], pods)
        for run in runs:
            cluster.delete(KIND, run.name)
        campaign.until(lambda: not audit.objects(cluster))
