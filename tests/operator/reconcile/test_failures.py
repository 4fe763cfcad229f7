"""One child that fails holds up only what depends on it."""

import base64
from datetime import timedelta

import pytest
from kube.faults import refusal
from kube.samples import (
    CONFIG_MAP,
    GADGET,
    SECRET,
    Gadget,
    GadgetSpec,
    GadgetStatus,
    config_map,
    deployment,
    gadget,
    manifest,
    operator_of,
    ready_of,
    run_with,
    wait_reason,
    wait_value,
)

from trimtab import Child, Condition, Desired, Effect, Failure, Resource
from trimtab.operator.runtime import queue
from trimtab.testing import Cluster, reconcile_once

DEPLOYMENT = "apps/v1/Deployment"


def test_a_foreign_secret_stops_neither_rotation_nor_revocation_in_other_namespaces(cluster):
    class Copier(Resource[GadgetSpec, GadgetStatus], group="tests.trimtab.dev", version="v1"):
        pass

    def reconcile(copier, context):
        data = context.get(SECRET, "source")["data"]
        copies = [manifest(SECRET, "token", {"namespace": name}, data=data) for name in copier.spec.parts]
        seen = ",".join(f"{each.namespace}:{each.reason}" for each in context.failures)
        ready = Condition("Ready", True, "Copied")  # It must not hide a copy that fails.
        return Desired(children=copies, status=GadgetStatus(seen=f"[{seen}]"), conditions=[ready])

    def copy_to(*namespaces):
        cluster.apply(Copier(name="a", spec=GadgetSpec(parts=list(namespaces))))

    with Cluster(cluster.kubeconfig) as taken, Cluster(cluster.kubeconfig) as later:
        foreign = taken.apply(manifest(SECRET, "token", stringData={"token": "theirs"}))
        cluster.run(operator_of(reconcile, kind=Copier, owns=[SECRET], reads=[SECRET]), all_namespaces=True)
        for token in (b"first-token", b"second-token"):
            data = {"token": base64.b64encode(token).decode()}
            cluster.apply(manifest(SECRET, "source", data=data))
            copy_to(taken.namespace, later.namespace)
            later.wait(SECRET, "token", lambda copy, data=data: copy["data"] == data)
        copier = cluster.wait(Copier, "a", lambda c: c.status.seen == f"[{taken.namespace}:AlreadyExists]")
        assert ready_of(copier).status is False
        assert ready_of(copier).message.startswith(f"Secret/token in {taken.namespace}: already exists")
        copy_to(taken.namespace)
        later.wait_gone(SECRET, "token")
        assert taken.get(SECRET, "token") == foreign
        taken.delete(SECRET, "token")
        cluster.wait(Copier, "a", lambda copier: copier.status.seen == "[]" and ready_of(copier).status)
        cluster.delete(Copier, "a")
        cluster.wait_gone(Copier, "a")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([config_map("Bad_Name")], 'ConfigMap/Bad_Name: ConfigMap "Bad_Name" is invalid'),
        ([config_map("a/b")], "its name or namespace is invalid"),
        ([config_map("far", namespace="default")], "ConfigMap/far in default: The operator runs for"),
        ([Child(config_map("x"), after=["Job/typo"])], 'ConfigMap/x: it comes after "Job/typo"'),
        ([Child(config_map("x"), after="ConfigMap/one")], "ConfigMap/x: `after` is a list"),
        ([Child(config_map("x"), after=["ConfigMap/x"])], "wait for each other"),
        ([config_map("x"), config_map("x")], "ConfigMap/x is returned twice"),
        ([manifest("absent.trimtab.dev/v1/Thing", "x")], "The cluster has no kind"),
        ([manifest(SECRET, "x", stringData={"pin": 1234})], 'the value of "pin" must be a string'),
        (
            [config_map("x", 80)],
            'ConfigMap/x: "value" in data is invalid: it must be a string, not a number.',
        ),
        ([config_map("x", labels={"on": True})], '"on" in metadata.labels is invalid'),
        ([deployment("x", env=[{"name": "PORT", "value": 80}])], '"PORT" in the env of the container "main"'),
    ],
)
def test_a_bad_child_is_named_and_the_others_are_written_and_pruned(cluster, bad, message):
    def reconcile(parent, _):
        return Desired(
            children=[*bad, config_map(parent.spec.value)], status=GadgetStatus(seen="all is well")
        )

    cluster.run(operator_of(reconcile, owns=[CONFIG_MAP, SECRET, DEPLOYMENT, "absent.trimtab.dev/v1/Thing"]))
    for value in ("one", "two"):
        cluster.apply(gadget(value=value))
        assert message in wait_reason(cluster, "ReconcileError")["message"]
        assert cluster.get(CONFIG_MAP, value)
    assert cluster.get(CONFIG_MAP, "one") is None
    assert "seen" not in cluster.get(GADGET, "a")["status"]


def test_what_depends_on_a_failed_child_waits_for_it(cluster):
    ran = []

    def reconcile(parent, _):
        if parent.spec.value == "one":
            return Desired(children=[config_map("old")])
        children = [config_map("first", 1 if parent.spec.value == "bad" else "1"), config_map("free")]
        children.append(Child(config_map("second"), after=["ConfigMap/first"]))
        backup = Effect("back it up", lambda: ran.append(1))
        return Desired(children=children, effects=[backup], delete=["ConfigMap/old"])

    cluster.run(operator_of(reconcile))
    cluster.apply(gadget())
    cluster.wait(Gadget, "a")
    cluster.apply(gadget(value="bad"))
    wait_reason(cluster, "ReconcileError")
    assert [bool(cluster.get(CONFIG_MAP, name)) for name in ("free", "second", "old")] == [True, False, True]
    assert ran == []
    cluster.apply(gadget(value="good"))
    cluster.wait(Gadget, "a")
    assert ran and cluster.get(CONFIG_MAP, "second") and not cluster.get(CONFIG_MAP, "old")


def test_what_a_failed_child_still_uses_or_was_to_replace_is_not_pruned(cluster):
    def reconcile(parent, _):
        version = parent.spec.value
        image = "" if version == "two" else "app:1"
        web = deployment("web", image=image, envFrom=[{"configMapRef": {"name": f"settings-{version}"}}])
        maps = [config_map(f"{name}-{version}") for name in ("settings", "unused")]
        return Desired(children=[*maps, web, deployment(f"api-{version}", image=image)])

    def of_first_version():
        places = ((CONFIG_MAP, "settings-one"), (DEPLOYMENT, "api-one"), (CONFIG_MAP, "unused-one"))
        return [bool(cluster.get(*place)) for place in places]

    cluster.run(operator_of(reconcile, owns=[CONFIG_MAP, DEPLOYMENT]))
    cluster.apply(gadget())
    wait_reason(cluster, "Waiting")
    cluster.apply(gadget(value="two"))
    assert wait_reason(cluster, "ReconcileError")["message"].endswith("(also failed: Deployment/api-two)")
    assert of_first_version() == [True, True, False]
    cluster.apply(gadget(value="three"))
    wait_reason(cluster, "Waiting")
    assert of_first_version() == [False] * 3


def test_a_refused_deletion_stops_no_other(cluster, proxy):
    async def refuse(request):
        return (
            refusal(400, "BadRequest") if request.method == "DELETE" and request.path[-2:] == "/x" else None
        )

    proxy.intercept = refuse
    with run_with(cluster, operator_of(), proxy.kubeconfig):
        cluster.apply(gadget(parts=["x", "y"]))
        cluster.wait(Gadget, "a")
        cluster.apply(gadget(parts=[]))
        assert "ConfigMap/x: could not be deleted" in wait_reason(cluster, "ReconcileError")["message"]
        assert cluster.get(CONFIG_MAP, "y") is None


def test_a_timer_fires_although_a_child_fails(cluster, monkeypatch):
    monkeypatch.setattr(queue, "FIRST_RETRY_SECONDS", 1000)
    passes = []

    def reconcile(*_):
        passes.append(1)
        count = config_map("count", str(min(len(passes), 3)))
        return Desired(children=[config_map("bad", 1), count], wake=timedelta(microseconds=1))

    cluster.run(operator_of(reconcile))
    cluster.apply(gadget())
    wait_value(cluster, "count", "3")


def test_a_reconcile_can_be_given_failures_with_no_cluster():
    failure = Failure(kind=SECRET, namespace="b", name="token", reason="Forbidden", message="no")
    operator = operator_of(
        lambda _, context: Desired(status=GadgetStatus(seen=context.failures[0].namespace))
    )
    assert reconcile_once(operator, gadget(), failures=[failure]).desired.status.seen == "b"
