"""What a user sees of a run on a cluster while it goes on."""

import subprocess
import threading

from support.project import eventually
from support.terminal import Terminal

from trimtab import ApiError, Client
from trimtab.kube.errors import UnreachableError
from trimtab.workflow.cluster import journal
from trimtab.workflow.cluster.client.connection import Connection
from trimtab.workflow.cluster.resource import KIND, Workflow


def test_ctrl_c_asks_whether_to_detach_or_cancel(project, cluster, remote):
    project.workflow("tasks: {ship: {approve: true, run: 'true'}, hold: {run: sleep 300}}")

    def interrupt(terminal, answer):
        terminal.type(b"\x03")
        terminal.expect("[D/c]")
        terminal.wait_for_raw_mode()
        terminal.type(answer)

    terminal = Terminal(project, "run", *remote)
    terminal.expect("Run ship? [y/n]")
    terminal.type(b"y\n")
    cluster.eventually(lambda: cluster.list(Workflow)[0].spec.approved == ["ship"])
    interrupt(terminal, b"d")
    (left,) = cluster.list(Workflow)
    assert left.name in terminal.finish(130)

    terminal = Terminal(project, "run", *remote)
    terminal.expect("Run ship? [y/n]")
    interrupt(terminal, b"c\n")
    assert "hold cancelled" in terminal.finish(130)
    phases = {run.name == left.name: run.status.phase for run in cluster.list(Workflow)}
    assert phases == {True: "Running", False: "Cancelled"}


def test_a_printed_manifest_runs_by_kubectl_and_its_log_can_be_followed(
    project, cluster, control_plane, remote, tmp_path
):
    project.write("words", "on: 1e-5\n")
    project.workflow("params: {v: 1.10}\ntasks: {t: {run: 'echo $v $(cat words)'}}")
    manifest = project.trimtab("run", "--dry-run", "-p", "v=010", *remote).raw
    assert cluster.list(Workflow) == []
    assert b"  workflow: |-\n    params: {v: 1.10}\n" in manifest
    kubectl = [control_plane.program("kubectl"), "--kubeconfig", cluster.kubeconfig, "--cache-dir="]
    subprocess.run([*kubectl, "apply", "-f", "-"], input=manifest, check=True)
    eventually(lambda: cluster.list(Workflow))
    assert "010 on: 1e-5" in project.trimtab("logs", "-f", *remote).out


def test_output_that_a_pod_cannot_give_comes_from_the_store(project, remote, on_cluster):
    # The simulated node serves no logs.
    project.workflow("tasks: {a: {run: echo fine}, b: {needs: [a], run: printf broken; false}}")
    failed = on_cluster("run", code=1)
    assert failed.out == "a | fine\nb | broken\n"
    assert "broken" in failed.err


def test_a_connection_lost_between_journal_pages_loses_no_output(project, remote, on_cluster, monkeypatch):
    get, failures = Client.get, [UnreachableError("the cluster is away.")]

    async def flaky(client, kind, name, *rest, **options):
        is_follower = threading.current_thread().name == "trimtab-cluster"
        if is_follower and "journal" in name and name.endswith("-1") and failures:
            raise failures.pop()
        return await get(client, kind, name, *rest, **options)

    async def refuses(connection, pod, write, follow):
        raise ApiError(502, "", "no logs")

    monkeypatch.setattr(journal, "PAGE_BYTES", 1)
    monkeypatch.setattr(Client, "get", flaky)
    monkeypatch.setattr(Connection, "copy_log", refuses)
    project.workflow("tasks: {a: {run: echo fine}}")
    followed = on_cluster("run")
    assert followed.out == "a | fine\n" and "Trying again" in followed.err


def test_logs_follow_says_when_a_live_log_breaks_off(project, cluster, operator, on_cluster, monkeypatch):
    async def breaks(connection, pod, write, follow):
        write(b"first\n")
        await connection.client.patch(KIND, name, {"spec": {"approved": ["gate"]}})
        raise ApiError(502, "", "dropped")

    monkeypatch.setattr(Connection, "copy_log", breaks)
    cluster.simulate_nodes(exit_code=lambda pod: 0)
    project.workflow("tasks: {t: {run: x}, gate: {approve: true, run: x}}")
    name = on_cluster("run", "--detach").out.strip()
    assert "t: its live output broke off" in on_cluster("logs", "-f", name).err


def test_a_live_log_that_breaks_off_is_said_to(project, cluster, operator, on_cluster, monkeypatch):
    async def breaks(connection, pod, write, follow):
        write(b"first\n")
        raise ApiError(502, "", "dropped")

    monkeypatch.setattr(Connection, "copy_log", breaks)
    cluster.simulate_nodes(exit_code=lambda pod: 0)
    project.workflow("tasks: {t: {run: x}}")
    followed = on_cluster("run")
    assert followed.out == "t | first\n" and "t: its live output broke off" in followed.err
