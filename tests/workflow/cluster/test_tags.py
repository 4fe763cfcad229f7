"""Tags of a cluster's runs, on a real control plane."""

import asyncio

from support.in_process import command
from support.runs import reach, submit

from trimtab import Client
from trimtab.workflow.cluster import tags
from trimtab.workflow.cluster.resource import KIND, Workflow
from trimtab.workflow.cluster.schedules.resource import CronWorkflow, CronWorkflowSpec

NEVER = "schedule: {cron: 0 0 29 2 *, keep: 1}\ntasks: {t: {run: x}}"


def test_a_tag_names_a_run_and_keeps_it_from_gc_and_its_ttl(cluster, operator, on_cluster):
    for name in ("kept", "other"):
        submit(cluster, "tasks: {}", name)
        reach(cluster, "Failed", name)
    stale = cluster.get(Workflow, "kept")
    on_cluster("tag", "other", "Best")
    assert "add --move" in on_cluster("tag", "kept", "Best", code=2).err
    assert "the name of a run" in on_cluster("tag", "kept", "other", code=2).err
    on_cluster("tag", "kept", "Best", "--move")
    assert [run["run"] for run in on_cluster("runs", "--where", "tag == Best", "--json").json["runs"]] == [
        "kept"
    ]
    assert on_cluster("gc", "--keep=0").out.splitlines()[:-1] == ["other"]

    async def delete_as_if_it_had_no_tag():
        async with Client(cluster.kubeconfig) as client:
            client.namespace = cluster.namespace
            return await tags.delete_unless_tagged(client, stale)

    assert not asyncio.run(delete_as_if_it_had_no_tag())
    cluster.patch(Workflow, "kept", {"spec": {"ttlSecondsAfterFinished": 0}})
    submit(cluster, "tasks: {}", "later", ttl_seconds_after_finished=0)
    cluster.wait_gone(Workflow, "later")
    assert on_cluster("status", "Best", "--json").json["run"] == "kept"
    on_cluster("tag", "--remove", "Best")
    cluster.wait_gone(Workflow, "kept")
    assert 'there is no namespace "nope"' in on_cluster("runs", "-n", "nope", code=2).err


def test_a_tagged_run_outlives_the_keep_of_its_schedule_and_the_schedule(
    project, cluster, operator, on_cluster
):
    cluster.simulate_nodes(exit_code=lambda pod: 0)
    cluster.apply(CronWorkflow(name="nightly", spec=CronWorkflowSpec(workflow=NEVER)))

    def trigger():
        return command(project, "schedule", "trigger", "nightly", "-n", cluster.namespace).out.strip()

    on_cluster("tag", tagged := trigger(), "best")
    assert not cluster.get(KIND, tagged)["metadata"].get("ownerReferences")
    reach(cluster, "Succeeded", tagged)
    later = {trigger(), trigger()}
    cluster.eventually(lambda: len(later & {run.name for run in cluster.list(Workflow)}) == 1)
    cluster.delete(CronWorkflow, "nightly")
    cluster.eventually(lambda: [run.name for run in cluster.list(Workflow)] == [tagged])
