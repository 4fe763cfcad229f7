import threading
from datetime import timedelta

import pytest
from kube.samples import (
    CONFIG_MAP,
    GADGET,
    RBAC,
    Gadget,
    config_map,
    copy_value,
    gadget,
    manifest,
    operator_of,
    run_with,
    wait_idle,
    wait_reason,
)

from trimtab import Desired, Effect, Model, Resource

ROLE = f"{RBAC}/ClusterRole"


def finalizers(obj):
    return set(obj["metadata"].get("finalizers", ()))


def cleaning(cleaned):
    return lambda parent, _: Desired(effects=[Effect("forget it", lambda: cleaned.append(parent))])


def test_two_operators_and_a_foreign_finalizer_share_an_object(cluster, proxy):
    cleaned = []
    first = operator_of(name="first", cleanup=cleaning(cleaned))
    second = operator_of(
        lambda *_: Desired(children=[config_map("second")]), name="second", cleanup=cleaning(cleaned)
    )
    with (
        run_with(cluster, first, proxy.kubeconfig) as one,
        run_with(cluster, second, proxy.kubeconfig) as two,
    ):
        cluster.apply(manifest(GADGET, "a", {"finalizers": ["example.com/hold"]}))
        everyone = {"example.com/hold", "trimtab.dev/first", "trimtab.dev/second"}
        cluster.wait(GADGET, "a", lambda obj: finalizers(obj) == everyone and obj["status"]["seen"])
        wait_idle(cluster, one)
        wait_idle(cluster, two)
        assert cluster.get(CONFIG_MAP, "a") and cluster.get(CONFIG_MAP, "second")
        cluster.delete(Gadget, "a")
        cluster.wait(GADGET, "a", lambda obj: finalizers(obj) == {"example.com/hold"})
    assert len(cleaned) >= 2
    assert len(proxy.writes("/gadgets/")) < 20


def test_a_parent_deleted_in_mid_reconcile_stays_deleted_and_leaves_nothing(cluster):
    entered, deleted = threading.Event(), threading.Event()

    def reconcile(parent, context):
        entered.set()
        deleted.wait(60)
        return copy_value(parent, context)

    running = cluster.run(operator_of(reconcile))
    cluster.apply(gadget())
    cluster.eventually(entered.is_set)
    cluster.delete(Gadget, "a")
    deleted.set()
    wait_idle(cluster, running)
    cluster.wait_gone(CONFIG_MAP, "a")
    assert (cluster.get(Gadget, "a"), cluster.events("a")) == (None, [])


def test_no_effect_runs_for_a_parent_that_went_before_its_finalizer_was_on(cluster):
    made, passes = [], []

    def reconcile(*_):
        passes.append(cluster.delete(Gadget, "a"))
        return Desired(effects=[Effect("make it", lambda: made.append(1))])

    running = cluster.run(operator_of(reconcile, cleanup=lambda *_: None))
    cluster.apply(gadget())
    cluster.eventually(lambda: passes)
    wait_idle(cluster, running)
    assert made == []


def test_a_parent_deleted_while_the_operator_is_down_is_cleaned_up_everywhere(cluster):
    cleaned, name = [], cluster.namespace

    def reconcile(*_):
        return Desired(children=[config_map(name, namespace="default"), manifest(ROLE, name)])

    # A kind of its own, since this operator sees the objects of every test.
    class Spreader(Resource[Model, Model], group="tests.trimtab.dev", version="v1"):
        pass

    operator = operator_of(reconcile, kind=Spreader, owns=[CONFIG_MAP, ROLE], cleanup=cleaning(cleaned))
    with cluster.run(operator, all_namespaces=True):
        cluster.apply(Spreader(name="a", spec=Model()))
        cluster.wait(Spreader, "a")
    assert "ownerReferences" not in cluster.get(CONFIG_MAP, name, "default")["metadata"]
    cluster.delete(Spreader, "a")
    cluster.run(operator, all_namespaces=True)
    cluster.wait_gone(Spreader, "a")
    assert (cluster.get(CONFIG_MAP, name, "default"), cluster.get(ROLE, name), cleaned[0].name) == (
        None,
        None,
        "a",
    )


def test_a_cluster_scoped_child_brings_a_finalizer_for_as_long_as_it_exists(cluster):
    def reconcile(parent, _):
        return Desired(children=[manifest(ROLE, cluster.namespace)] if parent.spec.value == "one" else [])

    cluster.run(operator_of(reconcile, owns=[ROLE]))
    for value, expected in (
        ("one", {"trimtab.dev/gadgets"}),
        ("none", set()),
        ("one", {"trimtab.dev/gadgets"}),
    ):
        cluster.apply(gadget(value=value))
        cluster.wait(Gadget, "a")
        assert finalizers(cluster.get(GADGET, "a")) == expected
    cluster.delete(Gadget, "a")
    cluster.wait_gone(Gadget, "a")
    assert cluster.get(ROLE, cluster.namespace) is None


def test_a_cleanup_that_fails_or_asks_for_time_holds_the_object(cluster):
    state = ["down"]

    def remove():
        if state == ["down"]:
            raise ConnectionError("no route")

    def cleanup(*_):
        return Desired(
            effects=[Effect("remove the record", remove)],
            wake=None if state == ["done"] else timedelta(seconds=0.05),
        )

    cluster.run(operator_of(cleanup=cleanup))
    cluster.apply(gadget())
    cluster.wait(Gadget, "a")
    cluster.delete(Gadget, "a")
    assert wait_reason(cluster, "EffectFailed")["message"] == "remove the record: ConnectionError: no route"
    state[0] = "draining"
    wait_reason(cluster, "Deleting")
    state[0] = "done"
    cluster.wait_gone(Gadget, "a")


@pytest.mark.parametrize("with_cleanup", [False, True])
@pytest.mark.parametrize(
    ("field", "choice"), [("labels", {"labels": "mirror"}), ("annotations", {"annotation": "mirror"})]
)
def test_a_built_in_kind_is_chosen_and_released_by_its_mark(cluster, field, choice, with_cleanup):
    cleaned = []

    def reconcile(account, _):
        return Desired(children=[config_map(account["metadata"]["name"])])

    operator = operator_of(
        reconcile, kind="v1/ServiceAccount", cleanup=cleaning(cleaned) if with_cleanup else None, **choice
    )
    with cluster.run(operator):
        for name in "ab":
            cluster.apply(manifest("v1/ServiceAccount", name, {field: {"mirror": "yes"}}))
            cluster.wait(CONFIG_MAP, name)
        cluster.apply(manifest("v1/ServiceAccount", "a"))
        cluster.wait_gone(CONFIG_MAP, "a")
    cluster.apply(manifest("v1/ServiceAccount", "b"))
    cluster.run(operator)
    cluster.wait_gone(CONFIG_MAP, "b")
    cluster.wait("v1/ServiceAccount", "b", lambda obj: not finalizers(obj))
    assert {parent["metadata"]["name"] for parent in cleaned} == ({"a", "b"} if with_cleanup else set())
    assert cluster.get(CONFIG_MAP, "default") is None


def test_a_parent_that_fails_a_validator_is_still_cleaned_up(cluster):
    cleaned = []
    cluster.run(operator_of(cleanup=cleaning(cleaned)))
    cluster.apply(gadget())
    cluster.wait(Gadget, "a")
    cluster.apply(gadget(value="invalid"))
    wait_reason(cluster, "InvalidSpec")
    cluster.delete(Gadget, "a")
    cluster.wait_gone(GADGET, "a")
    assert (cleaned[0].spec.value, cleaned[0].status.seen) == ("invalid", "one")
