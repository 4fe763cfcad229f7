"""`Project` with `cluster=True`."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from support.in_process import command

from trimtab import Project, UserError
from trimtab.kube.errors import UnreachableError
from trimtab.workflow.api import connect
from trimtab.workflow.api.cluster import ClusterEngine
from trimtab.workflow.cluster.client import connection
from trimtab.workflow.cluster.replay import Replay
from trimtab.workflow.cluster.resource import Workflow


@pytest.fixture
def there(project, cluster, remote):
    with mock.patch.dict(os.environ, project.environment, clear=True):
        yield Project(project.root, cluster=True, namespace=cluster.namespace)


def test_a_run_is_the_same_as_on_this_machine_also_inside_an_event_loop(
    project, there, remote, tmp_path, capfd
):
    project.workflow("""
        params: {lr: 1}
        tasks:
          train:
            run: |
              echo $lr | tee model
              echo "{\\"loss\\": $lr, \\"label\\": \\"7\\"}" > "$TRIMTAB_RESULTS"
            outputs: [model]
          publish: {approve: true, needs: [train], run: 'true'}
    """)

    async def in_loop():
        run = there.submit({"lr": 0.25})
        run.approve("publish")
        return run.wait()

    run = asyncio.run(in_loop())
    assert (run.state, run.results["train"]) == ("succeeded", {"loss": 0.25, "label": "7"})
    assert run.logs("train") == run.outputs("train", to=tmp_path / "got")[0].read_text() == "0.25\n"
    assert capfd.readouterr().out == ""
    [row] = [each.row() for each in there.runs()]
    assert (row["workflow"], row["results.train.loss"]) == (project.root.name, 0.25)
    listed = command(project, "runs", "--json", *remote).json["runs"]
    assert listed[0]["results"] == {"train.loss": 0.25, "train.label": "7"}


def test_threads_that_connect_at_once_share_one_event_loop(monkeypatch):
    both, new_loop = threading.Barrier(2), asyncio.new_event_loop

    def together():
        both.wait(60)
        return new_loop()

    async def current():
        return asyncio.get_running_loop()

    monkeypatch.setattr(connection, "_loops", {})
    monkeypatch.setattr(asyncio, "new_event_loop", together)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: connection.blocking(current)(), range(2))
    assert first is second


def test_a_wait_survives_a_lost_connection_and_an_interrupted_read_loses_nothing(project, there):
    project.workflow("tasks: {t: {approve: true, run: 'true'}}")
    run, summary = there.submit(), ClusterEngine.summary
    calls = []

    def flaky(engine, name):
        calls.append(name)
        if len(calls) == 2:
            raise UnreachableError("the cluster is away.")
        if len(calls) == 3:
            connect(project.root, True, engine.place).approve(name, "t")
        return summary(engine, name)

    assert run.tasks == {"t": "waiting"}
    with mock.patch.object(ClusterEngine, "summary", flaky):
        assert run.wait().state == "succeeded"
    with mock.patch.object(Replay, "apply", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        run.outputs()
    assert run.tasks == {"t": "succeeded"} and run.notices[-1] == "the cluster is away. Trying again."


def test_every_way_to_resume_keeps_the_run_s_settings(project, cluster, there, on_cluster):
    project.workflow("tasks: {t: {run: test -e mended}}")
    manifest = on_cluster("run", "--dry-run", "--json", "-j3").json
    patches = [{"kind": "Job", "merge": {"metadata": {"labels": {"team": "vision"}}}}]
    manifest["spec"] |= {"patches": patches, "ttlSecondsAfterFinished": 5000}
    cluster.apply(manifest)
    first = there.get(manifest["metadata"]["name"]).wait()

    from_page = connect(project.root, True, cluster.namespace).resume_as_submitted(first.name)
    from_command = on_cluster("run", "--resume", first.name, "--detach").out.strip()
    project.write("mended", "")
    from_python = first.resume()
    assert (first.state, there.get(from_page).wait().state, from_python.state) == (
        "failed",
        "failed",
        "succeeded",
    )
    settings = {"patches", "ttl_seconds_after_finished", "parallelism", "store"}
    expected = cluster.get(Workflow, first.name).spec.model_dump(include=settings)
    for name in (from_page, from_command, from_python.name):
        assert cluster.get(Workflow, name).spec.model_dump(include=settings) == expected


def test_runs_that_were_named_by_hand_are_not_one_workflow(project, cluster, there, on_cluster):
    for name, header in {"train-a": "", "train-b": "", "one": "name: fit\n", "two": "name: fit\n"}.items():
        spec = {"workflow": header + "tasks: {t: {when: 1 > 2, run: x}}"}
        cluster.apply(
            {
                "apiVersion": "trimtab.dev/v1alpha1",
                "kind": "Workflow",
                "metadata": {"name": name},
                "spec": spec,
            }
        )
        assert there.get(name).wait().state == "succeeded"
    project.workflow("tasks: {t: {run: x}}")
    with pytest.raises(UserError, match="another workflow"):
        there.get("train-a").resume()
    del project.environment["TRIMTAB_STORE"]
    on_cluster("gc", "--keep", "1")
    assert sorted(run.row()["workflow"] for run in there.runs()) == ["fit", "train-a", "train-b"]
