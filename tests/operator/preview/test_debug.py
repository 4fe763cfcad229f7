import asyncio
from datetime import timedelta

import pytest
from kube.faults import edited_kubeconfig
from kube.samples import (
    CONFIG_MAP,
    GADGET,
    SECRET,
    Gadget,
    account,
    config_map,
    copy_value,
    deployment,
    gadget,
    operator_of,
    wait_idle,
    wait_reason,
    wait_value,
)
from kube.serving import as_client

from trimtab import Child, Desired, Effect, Event, Model, Resource
from trimtab.cli.operator.explain_view import lines
from trimtab.errors import UserError
from trimtab.kube.client import ToolkitClient
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.preview.explain import explain_object

PAUSED = "trimtab.dev/paused"


def explained(kubeconfig, operator, subject, namespace=""):
    async def work():
        async with ToolkitClient(kubeconfig) as client:
            return await explain_object(declaration_of(operator), client, subject, namespace)

    return asyncio.run(work())


def pause(cluster, name, value, kind=Gadget):
    cluster.patch(kind, name, {"metadata": {"annotations": {PAUSED: value}}})


def conditions(obj):
    return {entry["type"]: entry for entry in obj["status"]["conditions"]}


def test_a_paused_object_is_left_alone_until_it_is_resumed(cluster):
    cleaned = []
    operator = operator_of(
        copy_value, cleanup=lambda *_: Desired(effects=[Effect("x", lambda: cleaned.append(1))])
    )
    running = cluster.run(operator)
    for name in "ab":
        cluster.apply(gadget(name))
        cluster.wait(Gadget, name)
    pause(cluster, "a", "Looking into it")
    cluster.wait(GADGET, "a", lambda obj: conditions(obj)["Paused"]["message"].startswith("Looking into it."))
    cluster.patch(CONFIG_MAP, "a", {"data": {"value": "by hand"}})
    for name in "ab":
        cluster.apply(gadget(name, value="two"))
    wait_value(cluster, "b", "two")
    paused = cluster.wait(GADGET, "a", lambda obj: conditions(obj)["Paused"]["observedGeneration"] == 2)
    assert paused["status"]["observedGeneration"] == 1
    assert cluster.get(CONFIG_MAP, "a")["data"] == {"value": "by hand"}

    pause(cluster, "a", "false")
    wait_value(cluster, "a", "two")
    cluster.wait(GADGET, "a", lambda obj: list(conditions(obj)) == ["Ready"])

    pause(cluster, "a", "true")
    cluster.delete(Gadget, "a")
    cluster.wait(GADGET, "a", lambda obj: conditions(obj)["Paused"]["observedGeneration"] == 3)
    wait_idle(cluster, running)
    assert explained(cluster.kubeconfig, operator, "gadget/a", cluster.namespace).waits_for == [
        f"The annotation {PAUSED} to be removed",
        "The finalizer trimtab.dev/gadgets to come off",
    ]
    assert not cleaned
    pause(cluster, "a", None)
    cluster.delete(Gadget, "b")
    for name in "ab":
        cluster.wait_gone(Gadget, name)


def test_a_pause_stops_a_reconcile_that_is_under_way(cluster):
    def reconcile(parent, context):
        pause(cluster, "a", "true")
        cluster.eventually(lambda: PAUSED in context.get(Gadget, "a").annotations)
        return copy_value(parent, context)

    cluster.run(operator_of(reconcile, reads=[Gadget]))
    cluster.apply(gadget())
    cluster.wait(GADGET, "a", lambda obj: conditions(obj)["Paused"])
    assert cluster.get(CONFIG_MAP, "a") is None


def test_a_paused_object_of_a_built_in_kind_says_so_in_an_event(cluster):
    cluster.run(operator_of(lambda *_: Desired(children=[config_map("made")]), kind=SECRET, labels="chosen"))
    marks = {"name": "a", "labels": {"chosen": "yes"}, "annotations": {PAUSED: "true"}}
    cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": marks})
    assert cluster.eventually(lambda: cluster.events("a"))[0]["reason"] == "Paused"
    assert cluster.get(CONFIG_MAP, "made") is None
    pause(cluster, "a", None, SECRET)
    cluster.wait(CONFIG_MAP, "made")


def test_the_last_error_has_its_own_time_though_the_object_was_unready_before(cluster):
    operator = operator_of(lambda *_: {}["missing"])
    long_ago = "2020-01-01T00:00:00Z"
    with cluster.run(operator):
        cluster.apply(gadget())
        ready = wait_reason(cluster, "ReconcileError")
        cluster.eventually(lambda: cluster.events("a"))
    status = {"status": {"conditions": [{**ready, "lastTransitionTime": long_ago}]}}
    as_client(
        cluster.kubeconfig,
        lambda client: client.patch(GADGET, "a", status, cluster.namespace, subresource="status"),
    )
    found = explained(cluster.kubeconfig, operator, "gadget/a", cluster.namespace)
    assert found.last_error.time == found.events[0].time > long_ago
    assert next(lines(found)).endswith(": KeyError: 'missing'") and "not ready" not in next(lines(found))


def test_explain_shows_the_tree_what_it_waits_for_the_last_error_and_the_events(cluster, proxy, tmp_path):
    def reconcile(parent, context):
        if parent.spec.value == "broken":
            raise RuntimeError("the \x1b[31mroof is on fire")
        if parent.name == "inner":
            return Desired(children=[config_map("leaf")])
        context.get(SECRET, "licence")
        web = deployment("web")
        web["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "none"}
        children = [web, gadget("inner"), Child(config_map("later"), after=["Deployment/web"])]
        return Desired(children=children, events=[Event("Began", "It began.")], wake=timedelta(hours=1))

    operator = operator_of(reconcile, owns=[CONFIG_MAP, Gadget, "apps/v1/Deployment"], reads=[SECRET])
    with cluster.run(operator):
        cluster.apply(gadget(value="broken"))
        wait_reason(cluster, "ReconcileError")
        broken = explained(proxy.kubeconfig, operator, "Gadget/a")
        assert "which fails here at" in broken.waits_for[0] and "test_debug.py:" in broken.waits_for[0]
        assert "RuntimeError: the \\x1b[31mroof" in "\n".join(lines(broken)).partition("Last error")[2]
        cluster.apply(gadget())
        cluster.wait(Gadget, "inner")
        cluster.eventually(lambda: any(pod["status"].get("conditions") for pod in cluster.list("v1/Pod")))
        cluster.eventually(lambda: len(cluster.events("a")) > 1)
    cluster.apply(gadget(value="unseen"))

    found = explained(proxy.kubeconfig, operator, "gadgets.tests.trimtab.dev/a")
    web, inner, later = found.tree.children
    pod = web.children[0].children[0]
    assert [node.state for node in (web, pod, inner, inner.children[0], later)] == [
        *("waiting", "waiting", "ready", "ready", "absent")
    ]
    assert found.waits_for[0] == "The operator, which has not reconciled the latest spec. Is it running?"
    assert {"ConfigMap/later waits for Deployment/web", "Secret/licence does not exist"} < set(
        found.waits_for
    )
    assert found.waits_for[-1].startswith(f"Pod/{pod.name} is not scheduled: ")
    assert "roof is on fire" in found.last_error.message
    assert [event.reason for event in found.events] == ["ReconcileError", "Began"]
    assert proxy.writes() == []

    # Somebody who may only read, and only here.
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]
    token = account(cluster, "reader", rules)()
    config = edited_kubeconfig(cluster.kubeconfig, tmp_path / "reader", user={"token": token})
    assert explained(config, operator, "gadget/a", cluster.namespace).tree.children[1] == inner
    for subject, message in (
        ("gadget/iner", 'Did you mean "inner"'),
        ("widget/a", "does not reconcile"),
        ("a", "must be a kind and a name"),
    ):
        with pytest.raises(UserError, match=message):
            explained(proxy.kubeconfig, operator, subject)

    class Absent(Resource[Model, Model], group="tests.trimtab.dev", version="v1"):
        pass

    with pytest.raises(UserError, match="Its CRD comes with the operator"):
        explained(proxy.kubeconfig, operator_of(kind=Absent), "absent/a")
