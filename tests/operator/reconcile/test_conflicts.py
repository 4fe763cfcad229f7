"""Other writers: those that undo our writes, and those that scale our workloads."""

import asyncio
import itertools
import threading

import pytest
from kube.samples import (
    CONFIG_MAP,
    GADGET,
    Gadget,
    deployment,
    gadget,
    kubectl,
    manifest,
    operator_of,
    run_with,
    wait_idle,
    wait_reason,
    wait_value,
)

from trimtab import Child, Desired, Edit
from trimtab.operator.reconcile import conflicts

ACCOUNT, DEPLOYMENT = "v1/ServiceAccount", "apps/v1/Deployment"
WRITES_BEFORE_A_PAUSE = conflicts.FREE_REPAIRS + 1


@pytest.fixture
def endless_pause(monkeypatch):
    for name in ("FIRST_PAUSE_SECONDS", "LONGEST_PAUSE_SECONDS", "QUIET_SECONDS"):
        monkeypatch.setattr(conflicts, name, 1000)


def conditions(parent):
    return {entry["type"]: entry for entry in parent.get("status", {}).get("conditions", ())}


def wait_condition(cluster, wanted, name="a"):
    return conditions(cluster.wait(GADGET, name, lambda parent: wanted in conditions(parent)))[wanted]


def pulling(suffix=lambda: ""):
    def reconcile(parent, context):
        live = context.get(ACCOUNT, "default").get("imagePullSecrets", [{"name": ""}])[0]["name"]
        name = live if live.startswith(f"{parent.name}-") else f"{parent.name}-{suffix()}x"
        return Desired(children=[Edit(manifest(ACCOUNT, "default", imagePullSecrets=[{"name": name}]))])

    return operator_of(reconcile, edits=[ACCOUNT])


@pytest.mark.parametrize("suffix", [str, itertools.count().__next__], ids=["same value", "new each time"])
def test_two_parents_that_edit_one_field_slow_down_and_name_each_other(cluster, proxy, endless_pause, suffix):
    with run_with(cluster, pulling(suffix), proxy.kubeconfig) as running:
        for name in "ab":
            cluster.apply(gadget(name))
        (held,) = cluster.eventually(lambda: [p for p in cluster.list(GADGET) if "Conflict" in conditions(p)])
        wait_idle(cluster, running)
    other = "b" if held["metadata"]["name"] == "a" else "a"
    rival = f'"gadgets/Gadget.tests.trimtab.dev/{cluster.namespace}/{other}" keeps changing imagePullSecrets'
    assert conditions(held)["Conflict"]["message"] == f"ServiceAccount/default: {rival}"
    assert conditions(held)["Ready"]["status"] == "False" and rival in conditions(held)["Ready"]["message"]
    assert len(proxy.writes("/serviceaccounts/")) <= 2 * WRITES_BEFORE_A_PAUSE


def test_both_parents_report_a_conflict_until_it_is_over(cluster, monkeypatch):
    monkeypatch.setattr(conflicts, "FIRST_PAUSE_SECONDS", 0.2)
    monkeypatch.setattr(conflicts, "LONGEST_PAUSE_SECONDS", 0.2)
    cluster.run(pulling())
    for name in "ab":
        cluster.apply(gadget(name))
    for name in "ab":
        wait_condition(cluster, "Conflict", name)
    monkeypatch.setattr(conflicts, "QUIET_SECONDS", 0.5)
    cluster.patch(ACCOUNT, "default", {"imagePullSecrets": None})
    cluster.delete(Gadget, "b")
    cluster.patch(Gadget, "a", {"metadata": {"labels": {"woken": "yes"}}})
    cluster.wait(GADGET, "a", lambda parent: list(conditions(parent)) == ["Ready"])
    cluster.wait(ACCOUNT, "default", lambda account: account["imagePullSecrets"] == [{"name": "a-x"}])


@pytest.mark.parametrize(
    ("undo", "said"),
    [
        (lambda c: c.patch(CONFIG_MAP, "a", {"data": {"value": "x"}}), '"test" keeps changing data.value'),
        (lambda c: c.patch(CONFIG_MAP, "a", {"data": None}), "another writer keeps removing fields"),
        (lambda c: c.delete(CONFIG_MAP, "a"), "another writer keeps deleting it"),
    ],
)
def test_a_child_that_keeps_being_undone_waits_but_a_new_spec_does_not(cluster, endless_pause, undo, said):
    cluster.run(operator_of())
    cluster.apply(gadget())
    for _ in range(WRITES_BEFORE_A_PAUSE):
        wait_value(cluster, "a", "one")
        undo(cluster)
    assert wait_condition(cluster, "Conflict")["message"] == f"ConfigMap/a: {said}"
    assert "Conflict" in [event["reason"] for event in cluster.eventually(lambda: cluster.events("a"))]
    cluster.apply(gadget(value="two"))
    wait_value(cluster, "a", "two")


def test_many_changes_of_our_own_are_no_conflict(cluster, endless_pause):
    cluster.run(operator_of())
    for value in ["one", "two"] * WRITES_BEFORE_A_PAUSE:
        cluster.apply(gadget(value=value, parts=["a", "b"] if value == "one" else ["a"]))
        assert [condition.type for condition in cluster.wait(Gadget, "a").conditions] == ["Ready"]


def web(parent, _):
    """The value is `replicas image`, with `-` for no replicas."""
    replicas, image = parent.spec.value.split()
    child = deployment("web", image=image)
    child["spec"] |= {} if replicas == "-" else {"replicas": int(replicas)}
    return Desired(children=[child])


def replicas_after(cluster, value):
    generation = cluster.apply(gadget(value=value))["metadata"]["generation"]
    cluster.wait(GADGET, "a", lambda parent: parent["status"]["observedGeneration"] == generation)
    spec = cluster.get(DEPLOYMENT, "web")["spec"]
    assert spec["template"]["spec"]["containers"][0]["image"] == value.split()[1]
    return spec["replicas"]


def autoscale(cluster, replicas):
    """With no metrics, a real autoscaler still enforces its minimum."""
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"minReplicas": replicas, "maxReplicas": 9, "scaleTargetRef": target}
    cluster.apply(manifest("autoscaling/v2/HorizontalPodAutoscaler", "web", spec=spec))


def scale(cluster, replicas):
    kubectl(cluster, "scale", "deployment/web", f"--replicas={replicas}")


def test_an_autoscalers_replicas_stay_through_a_rollout_and_a_restart(cluster):
    with cluster.run(operator_of(web, owns=[DEPLOYMENT])):
        assert replicas_after(cluster, "2 app:1") == 2
        autoscale(cluster, 5)
        said = wait_condition(cluster, "Scaled")["message"]
        assert said == 'Deployment/web keeps the replicas that "kube-controller-manager" set'
        cluster.delete("autoscaling/v2/HorizontalPodAutoscaler", "web")  # Or it would hide a revert.
        assert replicas_after(cluster, "2 app:2") == 5
    cluster.run(operator_of(web, owns=[DEPLOYMENT]))
    assert replicas_after(cluster, "2 app:3") == 5
    assert replicas_after(cluster, "- app:3") == 5


@pytest.mark.parametrize("size", [0, 5])
@pytest.mark.parametrize("first_release", [False, True])
def test_a_scale_stays_until_the_reconcile_changes_its_own_number(cluster, size, first_release):
    running = cluster.run(operator_of(web, owns=[DEPLOYMENT]))
    replicas_after(cluster, "2 app:1")
    if first_release:
        cluster.patch(DEPLOYMENT, "web", {"metadata": {"annotations": {"trimtab.dev/replicas": None}}})
    scale(cluster, size)
    wait_condition(cluster, "Scaled")
    assert [replicas_after(cluster, value) for value in ("2 app:2", "2 app:3", "3 app:3")] == [size, size, 3]
    wait_idle(cluster, running)
    assert "Scaled" not in conditions(cluster.get(GADGET, "a"))
    cluster.patch(DEPLOYMENT, "web", {"spec": {"replicas": 7}})  # Not a scale, but drift.
    cluster.wait(DEPLOYMENT, "web", lambda live: live["spec"]["replicas"] == 3)


def test_dropping_replicas_keeps_the_pods_and_leaves_them_to_an_autoscaler(cluster):
    cluster.run(operator_of(web, owns=[DEPLOYMENT]))
    assert [replicas_after(cluster, value) for value in ("5 app:1", "- app:1", "- app:2")] == [5, 5, 5]
    scale(cluster, 7)
    assert [replicas_after(cluster, value) for value in ("- app:3", "5 app:3")] == [7, 5]


def test_a_scale_that_the_watch_has_not_brought_yet_is_not_undone(cluster, proxy):
    released = threading.Event()

    async def hold(request, line):
        if "deployments" in request.path:
            await asyncio.to_thread(released.wait, 60)
        return [line]

    proxy.on_event = hold
    with run_with(cluster, operator_of(web, owns=[DEPLOYMENT]), proxy.kubeconfig):
        try:
            replicas_after(cluster, "2 app:1")
            scale(cluster, 5)
            assert replicas_after(cluster, "2 app:2") == 5
        finally:
            released.set()


def test_a_replaced_child_starts_at_the_size_that_it_was_scaled_to(cluster):
    def reconcile(parent, _):
        child = deployment(parent.spec.value, image=parent.labels.get("image", "app"))
        child["metadata"]["name"], child["spec"]["replicas"] = "web", 2
        return Desired(children=[Child(child, replace=True)])

    cluster.run(operator_of(reconcile, owns=[DEPLOYMENT]))
    cluster.apply(gadget())
    wait_reason(cluster, "Waiting")
    scale(cluster, 5)
    wait_condition(cluster, "Scaled")
    cluster.apply(gadget(value="two"))
    new = cluster.wait(
        DEPLOYMENT, "web", lambda live: live["spec"]["selector"]["matchLabels"]["app"] == "two"
    )
    assert new["spec"]["replicas"] == 5
    cluster.patch(Gadget, "a", {"metadata": {"labels": {"image": "newer"}}})
    assert cluster.wait(DEPLOYMENT, "web", lambda live: "newer" in str(live["spec"]))["spec"]["replicas"] == 5


def test_an_edit_says_when_it_replaces_a_scale_and_dropping_its_replicas_keeps_them(cluster):
    def reconcile(parent, _):
        spec = {"replicas": 3} if parent.spec.value == "one" else {"minReadySeconds": 1}
        return Desired(children=[Edit(manifest(DEPLOYMENT, "web", spec=spec))])

    cluster.apply(deployment("web"))
    cluster.run(operator_of(reconcile, edits=[DEPLOYMENT]))
    cluster.apply(gadget())
    cluster.wait(Gadget, "a")
    scale(cluster, 5)
    assert [event["reason"] for event in cluster.eventually(lambda: cluster.events("a"))] == ["ScaleReplaced"]
    cluster.apply(gadget(value="two"))
    assert (
        cluster.wait(DEPLOYMENT, "web", lambda live: live["spec"]["minReadySeconds"])["spec"]["replicas"] == 3
    )
