"""Which run a command takes in a shared namespace, and what it says of one that has not begun."""

import msgspec

from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.journal import Entry
from trimtab.workflow.cluster.resource import Workflow
from trimtab.workflow.core.records import TaskOutcome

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


def test_a_command_with_no_run_leaves_other_workflows_runs_alone(project, cluster, operator, on_cluster):
    def start(name, text, phase):
        create(cluster, name, text)
        cluster.wait(Workflow, name, lambda run: run.status and run.status.phase == phase)

    project.workflow(f"name: mine\n{GATE}")
    start("theirs-1", GATE, "Running")
    assert 'no runs of "mine"' in on_cluster("cancel", code=2).err

    start("mine-1", f"name: mine\n{GATE}", "Running")
    start("mine-2", "name: mine\ntasks: {ship: {run: x}}", "Pending")
    # Its name alone does not make it a run of "mine".
    start("mine-3", GATE, "Running")
    assert on_cluster("status", "--json").json["run"] == "mine-2"
    assert "Name one: mine-2, mine-1." in on_cluster("cancel", code=2).err
    assert on_cluster("approve", "ship").out == "Approved ship in mine-1.\n"

    project.workflow("tasks: [half written")
    assert "no runs of" in on_cluster("cancel", code=2).err
    assert not any(run.spec.cancel for run in cluster.list(Workflow))


def test_a_run_that_has_not_begun_says_why(cluster, operator, on_cluster):
    create(cluster, "bad", "tasks: {t: {run: x, need: [u]}}")
    cluster.wait(Workflow, "bad", lambda run: run.status)
    refused = on_cluster("status", "bad", "--json")
    assert refused.json["state"] == "failed" and 'Did you mean "needs"?' in refused.err

    operator.stop()
    create(cluster, "alone", "tasks: {t: {run: x}}")
    task = on_cluster("status", "alone", "--json").tasks["t"]
    assert task["state"] == "pending" and "no operator" in task["reason"]
    assert "has no store" in on_cluster("logs", "alone").err


def test_a_mistyped_namespace_or_store_is_named_as_it_was_typed(project, operator, on_cluster):
    project.workflow(GATE)
    assert 'no namespace "typo"' in on_cluster("run", "-n", "typo", code=2).err
    store = project.root.parent / "store"
    assert 'no namespace "typo"' in on_cluster("run", "-n", "typo", "--store", f"file://{store}", code=2).err
    assert not store.exists()
    printed = project.trimtab(
        "run", "--cluster", "--dry-run", "--json", "-j5000", "--store", f"file://{store}"
    )
    assert printed.json["spec"]["parallelism"] == 1000
    assert "at most 1000 Jobs" in printed.err and 'only if their "pod" mounts it' in printed.err
    assert '"bucket/x" must be a URL' in on_cluster("run", "--json", "--store", "bucket/x", code=2).err
    assert (
        "elsewhere" in project.trimtab("run", "--cluster", "--dry-run", "--context", "elsewhere", code=2).err
    )


def test_a_run_is_not_shown_with_the_journal_of_a_deleted_namesake(cluster, operator, on_cluster):
    operator.stop()
    create(cluster, "again", "tasks: {t: {run: x}}")
    entry = Entry(at=0, instance="t", outcome=TaskOutcome(state="succeeded"))
    metadata = {"name": names.journal("again", 0), "labels": {names.RUN: "another-uid"}}
    data = {"format": "1", "entries": msgspec.json.encode(entry).decode() + "\n"}
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    assert on_cluster("status", "again", "--json").states == {"t": "pending"}
