"""Faults of the network and the API server that operator frameworks have shipped."""

import asyncio
import base64
import json
import secrets
import sys
import threading
from typing import Any

import msgspec
import pytest
from kube.faults import edited_kubeconfig, refusal
from kube.samples import (
    CONFIG_MAP,
    SECRET,
    Gadget,
    GadgetStatus,
    account,
    config_map,
    gadget,
    manifest,
    operator_of,
    run_with,
    wait_idle,
    wait_reason,
    wait_value,
)
from kube.serving import as_client

from trimtab import Child, Desired, Model, Resource
from trimtab.kube import watch
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.api.rbac import role_rules


def test_a_watch_that_goes_silent_is_opened_again(cluster, proxy, monkeypatch):
    monkeypatch.setattr(watch, "WATCH_SECONDS", 1)
    monkeypatch.setattr(watch, "SILENCE_MARGIN_SECONDS", 1)
    silenced = []

    async def fall_silent(_, line):
        if b'"two"' in line and not silenced:
            silenced.append(line)
            await asyncio.Future()
        return [line]

    proxy.on_event = fall_silent
    with run_with(cluster, operator_of(), proxy.kubeconfig):
        cluster.apply(gadget(value="two"))
        wait_value(cluster, "a", "two")
    assert silenced


@pytest.mark.parametrize("where", ["stream", "status"])
def test_after_410_a_deleted_child_returns_and_a_recreated_one_is_repaired(cluster, proxy, where):
    damaged, expired = threading.Event(), []
    gone = {
        "type": "ERROR",
        "object": {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"},
    }

    async def expire(request, line):
        if "configmaps" in request.path and not expired:
            await asyncio.to_thread(damaged.wait, 60)
            expired.append(len(proxy.lists("configmaps")))
            if where == "stream":
                return [json.dumps(gone).encode() + b"\n"]
            request.transport.close()
            return []
        return [line]

    async def refuse_to_resume(request):
        stale = expired == [len(proxy.lists("configmaps"))] and "watch" in request.query
        return refusal(410, "Expired") if stale else None

    with run_with(cluster, operator_of(), proxy.kubeconfig):
        cluster.apply(gadget(parts=["deleted", "recreated"]))
        cluster.wait(Gadget, "a")
        proxy.on_event, proxy.intercept = expire, refuse_to_resume
        old = cluster.get(CONFIG_MAP, "recreated")
        cluster.delete(CONFIG_MAP, "deleted")
        cluster.delete(CONFIG_MAP, "recreated")
        new = cluster.apply({**old, "data": {"value": "tampered"}})
        damaged.set()
        wait_value(cluster, "deleted", "one")
        assert wait_value(cluster, "recreated", "one")["metadata"]["uid"] == new["metadata"]["uid"]
    assert len(proxy.lists("configmaps")) > expired[0]


def test_a_throttled_operator_converges_without_reporting_an_error(cluster, proxy):
    throttled = set()

    async def throttle_each_once(request):
        key = (request.method, request.path)
        if key not in throttled and f"{cluster.namespace}/" in request.path:
            throttled.add(key)
            return refusal(429, "TooManyRequests", {"Retry-After": "1"})
        return None

    proxy.intercept = throttle_each_once
    with run_with(cluster, operator_of(), proxy.kubeconfig):
        cluster.apply(gadget())
        cluster.wait(Gadget, "a")
    assert (len(throttled), cluster.events("a")) == (4, [])


def test_a_rotated_token_is_picked_up_under_exactly_the_declared_access(cluster, proxy, tmp_path):
    cluster.run(operator_of()).stop()  # For the CRD.
    new_token = account(cluster, "robot", role_rules(declaration_of(operator_of())))
    old, link = new_token(), tmp_path / "token"
    (tmp_path / "old").write_text(old)
    (tmp_path / "new").write_text(new_token())
    link.symlink_to("old")

    async def expire_old(request):
        return refusal(401, "Unauthorized") if request.headers["Authorization"].endswith(old) else None

    config = edited_kubeconfig(proxy.kubeconfig, tmp_path / "config", user={"tokenFile": str(link)})
    with run_with(cluster, operator_of(), config):
        (tmp_path / "next").symlink_to("new")
        (tmp_path / "next").replace(link)
        proxy.intercept = expire_old
        cluster.apply(gadget(parts=["x", "y"]))
        cluster.wait(Gadget, "a")
        cluster.apply(gadget(parts=["x"]))
        cluster.wait_gone(CONFIG_MAP, "y")
    assert [event["message"] for event in cluster.events("a")] == ["Deleted ConfigMap/y."]


def test_a_mebibyte_event_cut_inside_a_character_arrives_whole(cluster, proxy):
    text, sizes = "\u2028" + "€" * 360_000, []

    async def cut(_, line):
        middle = line.find("€".encode(), len(line) // 2) + 1
        sizes.append(len(line))
        return [line[:middle], line[middle:]] if middle else [line]

    def compare(parent, _):
        return Desired(status=GadgetStatus(seen=str(parent.spec.value == text)))

    proxy.on_event = cut
    with run_with(cluster, operator_of(compare), proxy.kubeconfig):
        lists = len(proxy.lists("gadgets"))
        cluster.apply(gadget(value=text))
        assert cluster.wait(Gadget, "a").status.seen == "True"
        cluster.delete(Gadget, "a")
    assert max(sizes) > 2**20
    assert len(proxy.lists("gadgets")) == lists


def test_one_undecodable_object_holds_up_no_other(cluster, proxy):
    damage = b'\xff\xfe \\ud800", "huge": 1e999, "x": "'

    async def corrupt(_, line):
        return [line.replace(b"DAMAGE", damage)]

    cluster.run(operator_of()).stop()
    for name, value in (("a", "one"), ("b", "DAMAGE"), ("c", "invalid"), ("d", "one")):
        cluster.apply(gadget(name, value=value))
    proxy.on_event, proxy.on_body = corrupt, lambda _, body: body.replace(b"DAMAGE", damage)
    with run_with(cluster, operator_of(), proxy.kubeconfig):
        cluster.apply(gadget("e", value="DAMAGE"))
        cluster.apply(gadget("f"))
        for name in "adf":
            wait_value(cluster, name, "one")
        assert "spec.value" in wait_reason(cluster, "InvalidSpec", "c")["message"]


def test_objects_nested_as_deeply_as_the_server_allows_stop_nothing(cluster, proxy):
    class NestSpec(Model):
        content: Any = None

    class Nest(Resource[NestSpec, Model], group="tests.trimtab.dev", version="v1"):
        pass

    async def create(client, depth):
        head = f'"apiVersion": "tests.trimtab.dev/v1", "kind": "Nest", "metadata": {{"name": "n{depth}"}}'
        body = msgspec.Raw(f'{{{head}, "spec": {{"content": {"[" * depth}"]\\""{"]" * depth}}}}}')
        await client._rest.call("create", "tests.trimtab.dev/v1/Nest", None, None, None, body)

    depths = [5000, *range(sys.getrecursionlimit() - 24, sys.getrecursionlimit() - 8, 3)]
    with run_with(cluster, operator_of(lambda *_: Desired(), kind=Nest), proxy.kubeconfig):
        as_client(proxy.kubeconfig, lambda client: asyncio.gather(*(create(client, n) for n in depths)))
        cluster.apply(Nest(name="plain", spec=NestSpec()))
        cluster.wait(Nest, "plain")


def test_a_kind_that_discovery_leaves_out_for_a_moment_costs_no_child(cluster, proxy, monkeypatch):
    monkeypatch.setattr(watch, "RECHECK_SECONDS", 0.1)
    gone = {"type": "ERROR", "object": {"code": 410}}
    refusals, lists = [refusal(404, "NotFound")], []

    async def expire(request, line):
        if "serviceaccounts" in request.path and not lists:
            lists.append(len(proxy.lists("serviceaccounts")))
            return [json.dumps(gone).encode() + b"\n"]
        return [line]

    async def still_starting(request):
        return refusals.pop() if refusals and request.path == "/api/v1" else None

    def reconcile(_, context):
        return Desired(children=[config_map("a")] if context.get("v1/ServiceAccount", "default") else [])

    with run_with(cluster, operator_of(reconcile, reads=["v1/ServiceAccount"]), proxy.kubeconfig) as running:
        cluster.apply(gadget())
        cluster.wait(Gadget, "a")
        proxy.on_event, proxy.intercept = expire, still_starting
        cluster.apply(manifest("v1/ServiceAccount", "other"))
        cluster.eventually(lambda: lists and len(proxy.lists("serviceaccounts")) > lists[0])
        wait_idle(cluster, running)
    assert (refusals, len(proxy.writes("/configmaps/"))) == ([], 1)


@pytest.mark.parametrize("once", [True, False], ids=["once", "read-back"])
def test_a_generated_password_is_made_once_though_events_come_late(cluster, proxy, once):
    async def delay(request, line):
        await asyncio.sleep(2 if "secrets" in request.path else 0)
        return [line]

    def reconcile(parent, context):
        live = None if once else context.child(SECRET, "password")
        password = base64.b64decode(live["data"]["password"]).decode() if live else secrets.token_hex()
        secret = Child(manifest(SECRET, "password", stringData={"password": password}), once=once)
        return Desired(children=[secret], status=GadgetStatus(seen=parent.spec.value))

    proxy.on_event = delay
    with run_with(cluster, operator_of(reconcile, owns=[SECRET]), proxy.kubeconfig) as running:
        for value in ("one", "two", "three"):
            cluster.apply(gadget(value=value))
            cluster.wait(Gadget, "a")
        cluster.eventually(lambda: not running._runtime._cache.stores[SECRET]._ahead)  # The event has come.
        wait_idle(cluster, running)
    assert len(proxy.writes("/secrets/")) == 1


def test_a_write_whose_answer_is_lost_is_not_taken_for_a_strangers_object(cluster, proxy):
    lost = []

    def lose_first_answer(request, body):
        if request.method == "PATCH" and "configmaps" in request.path and not lost:
            lost.append(request.transport.close())
        return body

    proxy.on_body = lose_first_answer
    with run_with(cluster, operator_of(), proxy.kubeconfig):
        cluster.apply(gadget())
        cluster.wait(Gadget, "a")
    assert (len(lost), cluster.events("a")) == (1, [])


def test_the_operator_outlives_a_restart_of_the_api_server(cluster, control_plane):
    cluster.run(operator_of())
    cluster.apply(gadget())
    cluster.wait(Gadget, "a")
    control_plane.restart("kube-apiserver")
    control_plane.restart("kube-controller-manager")  # Spares later tests its back-off.
    control_plane.restart("kube-scheduler")
    cluster.apply(gadget(value="two"))
    wait_value(cluster, "a", "two")
    cluster.delete(CONFIG_MAP, "a")
    wait_value(cluster, "a", "two")
