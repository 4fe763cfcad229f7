"""Schedules on a real control plane. The operator's clock is moved, so that no test waits for a minute."""

import dataclasses
import os
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from support.in_process import command
from support.stand_in import end

from trimtab import ApiError
from trimtab.workflow.cluster.controller.operator import build
from trimtab.workflow.cluster.resource import ENDED, Workflow
from trimtab.workflow.cluster.schedules import reconciler
from trimtab.workflow.cluster.schedules.resource import LABEL, CronWorkflow, CronWorkflowSpec

JOB, POD = "batch/v1/Job", "v1/Pod"


class Clock:
    """Runs on from wherever it is set. `stale` stands for a cache that is behind."""

    def __init__(self, cluster, monkeypatch):
        self._cluster, self._ahead, self.stale, self.seen = cluster, timedelta(), None, {}
        real, self.died = reconciler.reconcile, False

        def reconcile(cron, context):
            if self.died:
                raise ConnectionError("this operator is as good as dead")
            ahead = self._ahead
            context.now += ahead
            desired = real(self.stale or cron, context)
            self.seen[cron.name] = cron.annotations.get("poke")
            return dataclasses.replace(desired, wake=desired.wake and desired.wake - ahead)

        monkeypatch.setattr(reconciler, "reconcile", reconcile)

    def set(self, moment, *names):
        self._ahead = datetime.fromisoformat(moment).replace(tzinfo=UTC) - datetime.now(UTC)
        for name in names:
            self.poke(name)

    def poke(self, name):
        """Returns once a whole pass has been made."""
        for mark in (os.urandom(4).hex(), os.urandom(4).hex()):
            self._cluster.patch(CronWorkflow, name, {"metadata": {"annotations": {"poke": mark}}})
            self._cluster.eventually(lambda mark=mark: self.seen.get(name) == mark)


@pytest.fixture
def clock(cluster, monkeypatch):
    return Clock(cluster, monkeypatch)


@pytest.fixture
def operator(cluster, clock):
    return cluster.run(build("trimtab:test"))


def nightly(cluster, name="nightly", **schedule):
    text = yaml.dump({"schedule": {"cron": "30 2 * * *", **schedule}, "tasks": {"t": {"run": "x"}}})
    cluster.apply(CronWorkflow(name=name, spec=CronWorkflowSpec(workflow=text)))
    return cluster.wait(CronWorkflow, name, lambda cron: cron.status.next_time)


def runs(cluster, name="nightly"):
    return sorted(run.name for run in cluster.list(Workflow, labels=f"{LABEL}={name}"))


def running_pod(cluster, run):
    def find():
        pods = cluster.list(POD, labels=f"trimtab.dev/workflow={run}")
        return next((pod for pod in pods if pod["status"]["phase"] == "Running"), None)

    return cluster.eventually(find)


def reasons(cluster, name):
    return {event["reason"] for event in cluster.events(name)}


def test_the_commands_make_list_suspend_trigger_and_delete_a_schedule(project, cluster, clock, remote):
    here = ["-n", cluster.namespace]
    project.write("word", "shipped")
    project.write("params.yaml", "m: {a: a, b: b}")
    project.write("other.yaml", "m: {b: B}")
    project.workflow("""
        name: Nightly job
        schedule: {cron: 30 2 * * *, timezone: America/New_York}
        params: [params.yaml, {p: null}]
        tasks:
          t: {run: 'echo "$(cat word) $p ${m.a}${m.b} $TRIMTAB_SCHEDULED_TIME" | tee out', outputs: [out]}
    """)
    assert "Scheduled nightly-job" in project.trimtab("schedule", "workflow.yaml", "-pp=1.10", *here).out
    cluster.wait(CronWorkflow, "nightly-job")
    # Years have been missed, and 02:30 is left out on that day.
    clock.set("2050-03-13T12:00", "nightly-job")
    cluster.wait(Workflow, "nightly-job-205003130700")
    assert runs(cluster, "nightly-job") == ["nightly-job-205003130700"]
    assert command(project, "logs", "t", *remote).out == "shipped 1.10 ab 2050-03-13T07:00:00Z\n"
    row = command(project, "schedule", "list", *here).out.splitlines()[1]
    assert row.startswith("nightly-job") and row.endswith("2050-03-13 03:00 EDT  2050-03-14 02:30 EDT")

    command(project, "schedule", "suspend", "nightly-job", *here)
    project.write("word", "edited")
    assert "still suspended" in command(project, "schedule", "-pp=2", "--params=other.yaml", ".", *remote).out
    clock.set("2050-03-20T12:00", "nightly-job")
    triggered = command(project, "schedule", "trigger", "nightly-job", *here).out.strip()
    created = cluster.wait(Workflow, triggered).created
    assert (
        command(project, "logs", triggered, "t", *remote).out == f"edited 2 aB {created:%Y-%m-%dT%H:%M:%SZ}\n"
    )
    newest = command(project, "runs", "--json", *remote).json["runs"][0]
    assert newest["params"] == {"m.a": "a", "m.b": "B", "p": "2"}
    command(project, "schedule", "resume", "nightly-job", *here)
    cluster.wait(CronWorkflow, "nightly-job", lambda cron: cron.status.next_time)
    (listed,) = command(project, "schedule", "list", "--json", *here).json["schedules"]
    assert (listed["last_time"], listed["next_time"]) == ("2050-03-13T07:00:00Z", "2050-03-21T06:30:00Z")
    assert len(runs(cluster, "nightly-job")) == 2

    project.workflow("{name: Nightly job, schedule: {cron: 30 2 * * *}, tasks: {t: {run: x}}}")
    assert "no longer has -p m.b, -p p." in command(project, "schedule", ".", *here).err
    assert '"nightly-job"' in project.trimtab("schedule", "delete", "nightly-jo", *here, code=2).err
    command(project, "schedule", "delete", "nightly-job", *here)
    assert not cluster.list(CronWorkflow)
    owners = [run["metadata"]["ownerReferences"] for run in cluster.list("trimtab.dev/v1alpha1/Workflow")]
    assert all(owner["kind"] == "CronWorkflow" for (owner,) in owners)
    cluster.delete(CronWorkflow, "nightly-job")  # This has the garbage collector learn of the new kind now.
    cluster.eventually(lambda: not runs(cluster, "nightly-job"))


@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        ("schedule: {cron: 61 * * * *}", ":1:18: "),
        ("schedule: {cron: '0 0 */31 2 1#2'}", "no such day"),
        ("schedule: {cron: 0 0 * * *, timezone: localtime}", "no time zone"),
        ("", 'no "schedule"'),
        ("schedule: {cron: 0 0 * * *}\nname: 夜間", "Give --name"),
    ],
)
def test_a_bad_schedule_is_refused_before_any_cluster_is_asked(project, schedule, words):
    project.environment["KUBECONFIG"] = str(project / "none")
    project.workflow(f"{schedule}\ntasks: {{t: {{run: x}}}}")
    assert words in project.trimtab("schedule", "workflow.yaml", code=2).err


def test_kubectl_applies_a_schedule_and_shows_its_times_or_its_mistake(
    project, cluster, control_plane, clock, operator
):
    def kubectl(*words, **options):
        program = [
            control_plane.program("kubectl"),
            "--kubeconfig",
            cluster.kubeconfig,
            "-n",
            cluster.namespace,
        ]
        return subprocess.run(
            [*program, *words], capture_output=True, text=True, check=True, **options
        ).stdout

    project.environment["KUBECONFIG"] = str(cluster.kubeconfig)
    project.workflow("schedule: {cron: 30 2 * * *, timezone: Asia/Tokyo}\ntasks: {t: {run: x}}")
    printed = command(project, "schedule", ".", "--name", "nightly", "--dry-run", "-n", cluster.namespace).out
    kubectl("apply", "-f", "-", input=printed.replace("Tokyo", "Tokio"))
    refused = cluster.wait(CronWorkflow, "nightly", lambda cron: cron.conditions)
    assert refused.conditions[0].reason == "InvalidSpec" and "Asia/Tokyo" in refused.conditions[0].message

    clock.set("2050-01-01T17:29:00")
    kubectl("apply", "-f", "-", input=printed)
    cluster.wait(CronWorkflow, "nightly")
    # Nothing but its own alarm wakes it for the tick.
    clock.set("2050-01-01T17:29:59", "nightly")
    cluster.wait(CronWorkflow, "nightly", lambda cron: cron.status.last_time)
    header, row = (line.split() for line in kubectl("get", "cronworkflows.trimtab.dev").splitlines())
    assert header[-4:] == ["ACTIVE", "LAST", "NEXT", "AGE"]
    assert row[-4:-1] == ["1", "2050-01-01T17:30:00Z", "2050-01-02T17:30:00Z"]


def test_overlap_skips_allows_or_replaces_and_keep_prunes_for_good(cluster, clock, operator):
    cluster.simulate_nodes()
    names = ("skip", "allow", "replace")
    for overlap in names:
        nightly(cluster, overlap, overlap=overlap, keep=1)
    clock.set("2050-01-01T03:00", *names)
    first = {name: running_pod(cluster, f"{name}-205001010230") for name in names}
    clock.set("2050-01-02T03:00", *names)

    second = running_pod(cluster, "replace-205001020230")
    replaced = cluster.get(Workflow, "replace-205001010230")
    assert replaced.status.phase == "Cancelled"
    assert replaced.status.finished_at <= cluster.get(Workflow, "replace-205001020230").created
    running_pod(cluster, "allow-205001020230")
    assert cluster.get(CronWorkflow, "allow").status.active == 2
    cluster.eventually(lambda: "Skipped" in reasons(cluster, "skip"))
    end(cluster, first["skip"])
    cluster.wait(CronWorkflow, "skip", lambda cron: cron.status.active == 0)
    clock.poke("skip")
    assert runs(cluster, "skip") == ["skip-205001010230"]

    end(cluster, second, code=1)
    cluster.wait_gone(Workflow, "replace-205001010230")
    assert cluster.get(Workflow, "replace-205001020230").status.phase in ENDED
    nightly(cluster, "replace", keep=0)
    cluster.wait_gone(Workflow, "replace-205001020230")
    cluster.delete(Workflow, "allow-205001020230")
    clock.set("2050-01-02T02:30:01", "replace", "allow")
    assert runs(cluster, "replace") == [] and runs(cluster, "allow") == ["allow-205001010230"]


def test_a_restart_or_a_new_leader_at_the_tick_runs_it_once(cluster, clock, operator, monkeypatch):
    cluster.simulate_nodes()
    before, start = nightly(cluster, overlap="allow"), reconciler._start

    async def start_and_die(*arguments):
        await start(*arguments)
        clock.died = True
        raise ConnectionError("it stopped between the run and the status")

    monkeypatch.setattr(reconciler, "_start", start_and_die)
    clock.set("2050-01-01T03:00")
    cluster.patch(CronWorkflow, "nightly", {"metadata": {"labels": {"wake": "up"}}})
    made = cluster.wait(Workflow, "nightly-205001010230", lambda run: run.conditions)
    operator.stop()
    # Had it started, and somebody deleted it now, the next leader would run the tick a second time.
    assert not cluster.list(JOB) and cluster.get(CronWorkflow, "nightly").status.last_time is None

    monkeypatch.setattr(reconciler, "_start", start)
    clock.died = False
    clock.set("2050-01-03T03:00")
    cluster.run(build("trimtab:test"))
    end(cluster, running_pod(cluster, made.name))
    assert cluster.wait(Workflow, made.name).uid == made.uid and runs(cluster) == [made.name]
    assert cluster.get(CronWorkflow, "nightly").status.next_time == "2050-01-04T02:30:00Z"

    cluster.delete(Workflow, made.name)
    clock.set("2050-01-01T03:00", "nightly")
    clock.stale = before
    clock.poke("nightly")
    assert runs(cluster) == []


def test_a_schedule_s_patches_reach_its_runs_jobs(cluster, clock, operator):
    nightly(cluster)
    patch = {"kind": "Job", "merge": {"spec": {"template": {"spec": {"nodeSelector": {"pool": "night"}}}}}}
    with pytest.raises(ApiError, match="only be of the kind Job"):
        cluster.patch(CronWorkflow, "nightly", {"spec": {"patches": [patch | {"kind": "ConfigMap"}]}})
    cluster.patch(CronWorkflow, "nightly", {"spec": {"patches": [patch]}})
    clock.set("2050-01-01T03:00", "nightly")
    (job,) = cluster.eventually(lambda: cluster.list(JOB))
    assert job["spec"]["template"]["spec"]["nodeSelector"] == {"pool": "night"}
    assert all(condition.status for condition in cluster.get(CronWorkflow, "nightly").conditions)


def test_a_schedule_made_while_the_operator_is_down_catches_up_once(cluster, clock, operator):
    operator.stop()
    text = "schedule: {cron: '* * * * *', overlap: allow}\ntasks: {t: {run: x}}"
    cluster.apply(CronWorkflow(name="often", spec=CronWorkflowSpec(workflow=text)))
    clock.set("2050-01-01T03:00")
    cluster.run(build("trimtab:test"))
    cluster.wait(CronWorkflow, "often", lambda cron: cron.status.last_time)
    assert runs(cluster, "often")[0] == "often-205001010300"
