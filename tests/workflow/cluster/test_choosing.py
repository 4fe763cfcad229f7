"""Which run a command takes in a shared namespace, and what it says of one that has not begun."""

import pytest

from trimtab.workflow.cluster.resource import Workflow

GATE = "tasks: {ship: {approve: true, run: 'true'}}"


def create(cluster, name, text):
    metadata = {"name": name, "namespace": cluster.namespace}
    cluster.apply(
        {
            "apiVersion": "trimtab.dev/v1alpha1",
            "kind": "Workflow",
            "metadata": metadata,
            "spec": {"workflow": text},
        }
    )


@pytest.fixture
def flags(project, cluster, operator):
    project.environment["KUBECONFIG"] = str(cluster.kubeconfig)
    return ["--cluster", "-n", cluster.namespace]


def test_a_command_with_no_run_leaves_other_workflows_runs_alone(project, cluster, flags):
    def start(name, text, phase):
        create(cluster, name, text)
        cluster.wait(Workflow, name, lambda run: run.status and run.status.phase == phase)

    project.workflow(f"name: mine\n{GATE}")
    start("theirs-1", GATE, "Running")
    assert 'no runs of "mine"' in project.trimtab("cancel", *flags, code=2).err

    start("mine-1", GATE, "Running")
    start("mine-2", "tasks: {ship: {run: x}}", "Pending")
    start("theirs-2", GATE, "Running")
    assert project.trimtab("status", "--json", *flags).json["run"] == "mine-2"
    assert "Name one: mine-2, mine-1." in project.trimtab("cancel", *flags, code=2).err
    assert project.trimtab("approve", "ship", *flags).out == "Approved ship in mine-1.\n"

    project.workflow("tasks: [half written")
    assert "no runs of" in project.trimtab("cancel", *flags, code=2).err
    assert not any(run.spec.cancel for run in cluster.list(Workflow))


def test_a_run_that_has_not_begun_says_why(project, cluster, operator, flags):
    create(cluster, "bad", "tasks: {t: {run: x, need: [u]}}")
    cluster.wait(Workflow, "bad", lambda run: run.status)
    refused = project.trimtab("status", "bad", "--json", *flags)
    assert refused.json["state"] == "failed" and 'Did you mean "needs"?' in refused.err

    operator.stop()
    create(cluster, "alone", "tasks: {t: {run: x}}")
    task = project.trimtab("status", "alone", "--json", *flags).tasks["t"]
    assert task["state"] == "pending" and "no operator" in task["reason"]
    assert "has no store" in project.trimtab("logs", "alone", *flags).err


def test_a_mistyped_namespace_or_store_is_named_as_it_was_typed(project, flags):
    project.workflow(GATE)
    assert 'no namespace "typo"' in project.run("--cluster", "-n", "typo", code=2).err
    assert '"bucket/x" must be a URL' in project.run("--store", "bucket/x", *flags, code=2).err
