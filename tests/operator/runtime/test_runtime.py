import asyncio
import gc
import threading
import weakref
from functools import partial

import pytest
from kube.faults import edited_kubeconfig
from kube.samples import (
    CONFIG_MAP,
    Gadget,
    account,
    config_map,
    copy_value,
    gadget,
    manifest,
    operator_of,
    pod_spec,
    run_with,
    wait_reason,
    wait_value,
)

from trimtab import Child, Desired, Effect, Model, Resource
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.api.rbac import role_rules
from trimtab.operator.runtime import slow_reconciles
from trimtab.operator.runtime.leader_election import LEASE, LostLeaseError, Timing

QUICK = Timing(duration=9, deadline=7, retry=0.2)


def holder(cluster):
    lease = cluster.get(LEASE, f"gadgets.{cluster.namespace}")
    return lease and lease["spec"]


def test_a_leader_cut_off_from_its_lease_stops_writing_before_its_successor_starts(cluster, proxy, tmp_path):
    acts, blocked, succeeded = [], threading.Event(), threading.Event()

    async def cut_off(request):
        return await asyncio.Future() if "leases" in request.path else None

    async def as_leader(parent, context):
        if parent.spec.value == "two":
            blocked.set()
            succeeded.wait(
                60
            )  # Blocks its event loop, so that nothing but the check before a write can stop it.
        return Desired(
            children=[config_map("a", f"old-{parent.spec.value}")],
            effects=[Effect("act", lambda: acts.append(parent.spec.value))],
        )

    direct = edited_kubeconfig(cluster.kubeconfig, tmp_path / "direct", namespace=cluster.namespace)
    with run_with(
        cluster, operator_of(as_leader), proxy.kubeconfig, leader_elect=True, lease_timing=QUICK
    ) as old:
        cluster.apply(gadget())
        cluster.wait(Gadget, "a")
        with run_with(cluster, operator_of(), direct, leader_elect=True, lease_timing=QUICK):
            cluster.apply(gadget(value="two"))
            cluster.eventually(blocked.is_set)
            proxy.intercept = cut_off
            before = proxy.writes("/gadgets/"), proxy.writes("/configmaps/")
            wait_value(cluster, "a", "two")
            succeeded.set()
            cluster.eventually(old._run.done)
            with pytest.raises(LostLeaseError):
                old.stop()
    assert (proxy.writes("/gadgets/"), proxy.writes("/configmaps/")) == before
    assert "two" not in acts


def test_a_blocked_event_loop_does_not_cost_the_lease(cluster, proxy):
    renewed = threading.Event()

    async def reconcile(parent, context):
        renewed.wait(60)
        return copy_value(parent, context)

    with run_with(
        cluster, operator_of(reconcile), proxy.kubeconfig, leader_elect=True, lease_timing=Timing(retry=0.1)
    ) as running:
        cluster.apply(gadget())
        cluster.eventually(lambda: running._runtime.busy)
        count = len(proxy.writes("/leases/"))
        cluster.eventually(lambda: len(proxy.writes("/leases/")) > count + 3, timeout=30)
        renewed.set()
        cluster.wait(Gadget, "a")


def test_a_stuck_reconcile_or_effect_is_reported_once_with_its_line(cluster, monkeypatch, caplog):
    monkeypatch.setattr(slow_reconciles, "SLOW_SECONDS", 0.5)
    released = threading.Event()

    def block():
        released.wait(60)

    async def reconcile(parent, _):
        while parent.name == "awaiting" and not released.is_set():
            await asyncio.sleep(0.05)
        return Desired(effects=[Effect("block", block)])

    cluster.run(operator_of(reconcile))
    lines = {"awaiting": reconcile.__code__.co_firstlineno + 2, "blocking": block.__code__.co_firstlineno + 1}
    try:
        for name, line in lines.items():
            cluster.apply(gadget(name))
            [event] = cluster.eventually(partial(cluster.events, name))
            assert (event["reason"], event["type"]) == ("SlowReconcile", "Warning")
            assert f"test_runtime.py:{line}." in event["message"]
        assert sum("has run for" in message for message in caplog.messages) == 2
    finally:
        released.set()


def test_a_lease_expires_by_the_local_clock_and_not_by_its_timestamps(cluster, proxy):
    future = {
        "holderIdentity": "other",
        "leaseDurationSeconds": 1,
        "renewTime": "2999-01-01T00:00:00.000000Z",
    }
    cluster.apply(manifest(LEASE, f"gadgets.{cluster.namespace}", spec={**future, "leaseTransitions": 4}))
    with run_with(
        cluster, operator_of(), proxy.kubeconfig, leader_elect=True, lease_timing=Timing(retry=0.1)
    ):
        cluster.eventually(lambda: holder(cluster)["leaseTransitions"] == 5)
    assert "holderIdentity" not in holder(cluster)


@pytest.mark.parametrize("verb", ["list", "watch", "create", "patch"])
def test_a_missing_permission_is_named_fails_readiness_and_recovers(cluster, tmp_path, verb):
    cluster.run(operator_of()).stop()  # For the CRD.
    rules = role_rules(declaration_of(operator_of()))
    fewer = [
        {**rule, "verbs": [v for v in rule["verbs"] if v != verb or rule["resources"] != ["configmaps"]]}
        for rule in rules
    ]
    config = edited_kubeconfig(
        cluster.kubeconfig, tmp_path / "config", user={"token": account(cluster, "robot", fewer)()}
    )
    cluster.apply(gadget())
    with run_with(cluster, operator_of(), config, wait=False) as running:
        cluster.eventually(
            lambda: f"{verb} configmaps in namespace {cluster.namespace}" in str(running.problems())
        )
        account(cluster, "robot", rules)
        cluster.wait(Gadget, "a")
        cluster.eventually(lambda: not running.problems())


def test_a_refusal_by_policy_is_one_objects_trouble_and_not_the_operators(cluster):
    cluster.patch(
        "v1/Namespace",
        cluster.namespace,
        {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
    )
    running = cluster.run(
        operator_of(lambda *_: Desired(children=[manifest("v1/Pod", "p", spec=pod_spec())]), owns=["v1/Pod"])
    )
    cluster.apply(gadget())
    assert "violates PodSecurity" in wait_reason(cluster, "ReconcileError")["message"]
    cluster.eventually(lambda: not running._runtime._permissions._suspects)
    assert running.problems() == []


def test_reconcilers_share_a_watch_and_one_may_own_what_another_reconciles(cluster, proxy):
    class Kit(Resource[Model, Model], group="tests.trimtab.dev", version="v1"):
        pass

    operator = operator_of()

    @operator.reconciler(Kit, owns=[Gadget, CONFIG_MAP])
    def assemble(*_):
        return Desired(children=[gadget("part"), Child(config_map("manual"), after=["Gadget/part"])])

    with run_with(cluster, operator, proxy.kubeconfig):
        cluster.apply(Kit(name="kit", spec=Model()))
        cluster.wait(Kit, "kit")
        assert cluster.get(Gadget, "part").status.seen == "one"
        assert cluster.get(CONFIG_MAP, "manual")
    [listing] = proxy.lists("configmaps")
    assert "labelSelector=trimtab.dev%2Foperator%3Dgadgets" in listing


def test_a_pass_that_asked_the_server_is_freed_without_the_garbage_collector(cluster):
    clients = []

    async def reconcile(parent, context):
        clients.append(weakref.ref(context.client))
        assert await context.client.get(CONFIG_MAP, "absent") is None
        return Desired()

    gc.disable()
    try:
        with cluster.run(operator_of(reconcile, permissions={"configmaps": ["get"]})):
            cluster.apply(gadget())
            cluster.wait(Gadget, "a")
            cluster.eventually(lambda: clients[0]() is None, timeout=10)
    finally:
        gc.enable()
