"""The operator behind a proxy that holds back its watches, or delivers a write late."""

import asyncio
import urllib.error
import urllib.request
from contextlib import closing, suppress

import pytest
from kube.faults import FaultProxy
from support.runs import CHAIN, JOB, POD, reach, running, submit
from support.stand_in import end

from trimtab.testing import Cluster
from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.controller.operator import build
from trimtab.workflow.cluster.resource import Workflow

THREE = "tasks: {a: {run: x}, b: {run: x, needs: [a]}, c: {run: x, needs: [b]}}"


@pytest.fixture
def proxy(cluster, tmp_path):
    async def hold(request, line):
        while request.path.rpartition("/")[2] in made.held:
            await asyncio.sleep(0.05)
        return [line]

    cluster.simulate_nodes()
    with closing(FaultProxy(cluster, tmp_path / "kubeconfig")) as made, Cluster(made.kubeconfig) as behind:
        made.held, made.on_event, behind.namespace = set(), hold, cluster.namespace
        made.run = behind.run
        yield made


def test_a_late_write_does_not_take_the_journal_back(cluster, proxy):
    writes = []

    async def note(request):
        if request.method == "PATCH" and request.path.endswith(names.journal("run", 0)):
            headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
            writes.append(
                urllib.request.Request(str(request.url), await request.read(), headers, method="PATCH")
            )

    proxy.intercept = note
    proxy.run(build("trimtab:test"))
    submit(cluster, THREE)
    for task in "abc":
        end(cluster, running(cluster, task))
    reach(cluster, "Succeeded")
    for write in writes[:-1]:
        with suppress(urllib.error.HTTPError):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(write).close()
    assert cluster.get("v1/ConfigMap", names.journal("run", 0))["data"]["entries"].count("\n") == 3


def test_an_operator_that_takes_over_with_an_old_cache_goes_on(cluster, proxy):
    proxy.run(build("trimtab:next"), operator_class="next")
    proxy.held.add("configmaps")
    cluster.run(build("trimtab:test"))
    submit(cluster, THREE)
    end(cluster, running(cluster, "a"))
    second = running(cluster, "b")
    cluster.wait(Workflow, "run", lambda run: run.status.recorded)
    cluster.patch(Workflow, "run", {"metadata": {"labels": {"trimtab.dev/class": "next"}}})
    end(cluster, second)
    end(cluster, running(cluster, "c"))
    reach(cluster, "Succeeded")
    assert len(cluster.list(POD)) == 3


def test_a_job_whose_pod_is_unseen_runs_again_only_if_the_pod_is_gone(cluster, proxy, monkeypatch):
    monkeypatch.setattr("trimtab.workflow.cluster.controller.operator._FIRST_LOOKUP", 0.2)
    monkeypatch.setattr("trimtab.workflow.cluster.controller.operator._LONGEST_LOOKUP_INTERVAL", 0.2)
    proxy.run(build("trimtab:test"))
    proxy.held.add("pods")
    submit(cluster, "tasks: {a: {run: x}, gone: {run: x}}")
    finished = running(cluster, "a")
    end(cluster, finished)
    cluster.wait(JOB, finished["metadata"]["labels"][names.PART], lambda job: job["status"]["completionTime"])
    cluster.delete(POD, running(cluster, "gone")["metadata"]["name"])
    end(cluster, running(cluster, "gone", 2))
    proxy.held.clear()
    reach(cluster, "Succeeded")
    (job,) = cluster.list(JOB, labels="trimtab.dev/task=a")
    assert job["metadata"]["name"] == names.part("run", "a", 1)


def test_a_job_that_arrives_after_its_run_ended_is_removed(cluster, proxy):
    proxy.run(build("trimtab:test"))
    submit(cluster, CHAIN)
    running(cluster, "a")
    (job,) = cluster.list(JOB)
    cluster.patch(Workflow, "run", {"spec": {"cancel": True}})
    reach(cluster, "Cancelled")
    cluster.eventually(lambda: not cluster.list(JOB) and not cluster.list(POD))
    marks = {key: job["metadata"][key] for key in ("name", "labels", "annotations", "ownerReferences")}
    cluster.apply(job | {"metadata": marks, "spec": job["spec"] | {"manualSelector": True}, "status": {}})
    cluster.wait_gone(JOB, marks["name"])
