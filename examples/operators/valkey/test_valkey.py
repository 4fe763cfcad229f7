"""Real servers and a real control plane. tests/lab/test_valkey.py adds real nodes, backups and restores."""

import base64
import itertools
import re
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import valkey
import yaml

from trimtab import ApiError
from trimtab.testing import reconcile_once

from .app import Server, User, Valkey, choose_primary, operator

CACHE, SHOP = yaml.safe_load_all((Path(__file__).parent / "sample.yaml").read_text())


@pytest.fixture
def running(cluster, node):
    """The sample, settled, and its operator."""
    running = cluster.run(operator)
    cluster.apply(CACHE)
    cluster.apply(SHOP)
    cluster.wait(Valkey, "cache")
    cluster.eventually(lambda: all("shop" in node.connect(f"cache-{n}").acl_users() for n in range(3)))
    yield running
    cluster.delete(User, "shop")  # While there is an operator to take its finalizer off.
    cluster.wait_gone(User, "shop")


def change(cluster, **spec):
    cluster.patch(Valkey, "cache", {"spec": spec})
    return cluster.wait(Valkey, "cache").status


def target(cluster):
    (pod,) = cluster.get("v1/Service", "cache")["spec"]["selector"].values()
    return pod


def ready(resource):
    return {condition.type: condition for condition in resource.conditions}["Ready"]


@contextmanager
def no_write_lost(cluster, node):
    """Writes all the while to where the Service points, and then looks for what was acknowledged."""
    acknowledged, done = [], threading.Event()

    def write():
        numbers = map(str, itertools.count())
        while not done.wait(0.02):
            try:
                with node.connect(target(cluster), "shop") as client:
                    while not done.wait(0.01):
                        client.rpush("cart:log", number := next(numbers))
                        acknowledged.append(number)
            except valkey.ValkeyError as error:
                print(f"Not written: {error}")  # pytest shows it if the test fails.

    def more_are_written():
        so_far = len(acknowledged)
        cluster.eventually(lambda: len(acknowledged) > so_far + 10)

    (writer := threading.Thread(target=write)).start()
    try:
        more_are_written()
        yield
        more_are_written()
    finally:
        done.set()
        writer.join()
    assert set(acknowledged) - set(node.connect(target(cluster)).lrange("cart:log", 0, -1)) == set()


def test_upgrading_and_scaling_lose_no_write_and_take_the_primary_last(cluster, node, running):
    with no_write_lost(cluster, node):
        node.starts.clear()
        cluster.patch(Valkey, "cache", {"spec": {"image": "missing"}})
        cluster.wait(Valkey, "cache", lambda cache: ready(cache).message == "Not serving: cache-2")
        assert change(cluster, image="valkey/valkey:9.1").primary == "cache-1"
        assert node.starts == ["cache-2", "cache-1", "cache-0"]

        assert change(cluster, replicas=1).primary == "cache-0"
        assert len(cluster.list("v1/Pod")) == 1
        assert change(cluster, replicas=2).replicas == 2
        assert node.connect("cache-1").lindex("cart:log", 0) is not None

        cluster.delete("v1/Pod", "cache-0")  # As when its node is drained.
        cluster.wait(Valkey, "cache", lambda cache: cache.status.primary == "cache-1" and ready(cache).status)

        node.starts.clear()
        label = {"spec": {"template": {"metadata": {"labels": {"tier": "gold"}}}}}
        change(cluster, patches=[{"kind": "StatefulSet", "merge": label}])
        cluster.wait(Valkey, "cache", lambda cache: len(node.starts) > 1 and ready(cache).status)
        assert node.starts == ["cache-0", "cache-1"]


def test_a_deleted_pod_is_left_to_its_node(cluster, node, running):
    """The pod garbage collector takes one with no node, and its late request can restart the next pod too."""
    assert all(cluster.get("v1/Node", pod["spec"]["nodeName"]) for pod in cluster.list("v1/Pod"))
    node.starts.clear()
    cluster.delete("v1/Pod", "cache-2")
    cluster.wait(Valkey, "cache", lambda cache: node.starts and ready(cache).status)
    assert node.starts == ["cache-2"]


def test_a_crashed_primary_is_replaced_but_never_by_a_server_that_may_be_behind(cluster, node, running):
    with node.connect("cache-0") as first:
        first.set("first", 1)
        assert first.wait(2, 30_000) == 2
    node.held = {"cache-0"}
    node.crash("cache-0")
    cluster.wait(
        Valkey, "cache", lambda cache: (cache.status.primary, cache.status.replicas) == ("cache-1", 2)
    )
    node.connect("cache-1").set("second", 2)

    node.held = {"cache-0", "cache-1", "cache-2"}
    node.crash("cache-1", "cache-2")
    node.held = {"cache-1", "cache-2"}
    cluster.eventually(lambda: node.starts.count("cache-0") == 2)
    cluster.wait(Valkey, "cache", lambda cache: cache.status.primary is None)
    cluster.eventually(
        lambda: info(node, "cache-0") and node.connect("cache-0").config_get()["maxmemory"] != "0"
    )
    assert (target(cluster), node.connect("cache-0").info()["role"]) == ("cache-1", "slave")

    node.held = set()
    cluster.wait(Valkey, "cache")
    assert node.connect("cache-0").mget("first", "second") == ["1", "2"]


def test_a_valkey_made_again_waits_for_the_primary_of_the_old_one():
    service = reconcile_once(operator, CACHE).children["Service/cache"]
    assert "ownerReferences" not in service["metadata"]
    service["spec"]["selector"] = dict.fromkeys(service["spec"]["selector"], "cache-1")
    assert (
        reconcile_once(operator, CACHE, children=[service]).children["Service/cache"]["spec"]
        == service["spec"]
    )


def test_the_heir_of_a_handover_leads_though_a_replica_that_was_asked_later_has_more():
    def server(number, offset, **info):
        made = Server({"metadata": {"name": f"cache-{number}"}, "status": {}}, "")
        made.address = f"address-{number}"
        made.info = {"master_repl_offset": offset, "master_failover_state": "no-failover", **info}
        return made

    following = {"role": "slave", "master_host": "address-1", "master_port": 6379}
    servers = [server(0, 100, **following), server(1, 100, role="master"), server(2, 114, **following)]
    assert choose_primary(servers, "cache-0").name == "cache-1"


def info(node, pod):
    with suppress(valkey.ValkeyError):
        return node.connect(pod).info()
    return {}


def test_a_stuck_handover_is_called_off_and_a_second_primary_demoted(cluster, node, running):
    running.stop()
    primary, heir = node.connect("cache-0"), node.connect("cache-1")
    address = heir.connection_pool.connection_kwargs["host"]
    heir.client_pause(60_000, all=False)  # So that it cannot catch up.
    primary.set("kept", 1)
    primary.execute_command("FAILOVER", "TO", address, 6379)
    assert primary.info()["master_failover_state"] == "waiting-for-sync"
    node.connect("cache-2").execute_command("REPLICAOF", "NO", "ONE")
    cluster.run(operator)
    cluster.eventually(lambda: primary.info()["master_failover_state"] == "no-failover")
    assert (primary.incr("kept"), target(cluster)) == (2, "cache-0")
    cluster.eventually(lambda: info(node, "cache-2").get("master_link_status") == "up")


def test_live_settings_restart_nothing_and_the_others_roll_as_planned(cluster, node, running, plan):
    def on_all(name):
        return {node.connect(f"cache-{number}").config_get(name)[name] for number in range(3)}

    def edited(**spec):
        return CACHE | {
            "metadata": {"name": "cache", "namespace": cluster.namespace},
            "spec": CACHE["spec"] | spec,
        }

    settled = plan()
    assert (settled.changes, settled.effects) == (set(), [])

    node.starts.clear()
    live = plan(edit := edited(settings={"maxmemory": CACHE["spec"]["settings"]["maxmemory"]}))
    assert live.effects == [f"set maxmemory-policy to noeviction on cache-{number}" for number in range(3)]
    assert (live.changes, on_all("maxmemory-policy")) == ({"update Valkey/cache"}, {"allkeys-lru"})
    cluster.apply(edit)
    cluster.wait(Valkey, "cache")
    assert (on_all("maxmemory-policy"), node.starts) == ({"noeviction"}, [])

    reader = SHOP | {"metadata": {"name": "reader", "namespace": cluster.namespace}}
    rolling = plan(edit := edited(settings=edit["spec"]["settings"] | {"databases": 4}), reader)
    assert {"update StatefulSet/cache", "create Secret/reader-login"} <= rolling.changes
    assert set(rolling.effects) == {"restart cache-2", *(f"set reader on cache-{n}" for n in range(3))}
    assert node.starts == [] and "reader" not in node.connect("cache-0").acl_users()
    cluster.apply(edit)
    cluster.wait(Valkey, "cache")
    assert (on_all("databases"), node.starts) == ({"4"}, ["cache-2", "cache-1", "cache-0"])

    for name in ("cache-admin", "shop-login"):
        encoded = cluster.get("v1/Secret", name)["data"]["password"]
        for password in (encoded, base64.b64decode(encoded).decode()):
            assert password not in settled.output + live.output + rolling.output
    assert not re.search("[0-9a-f]{48}", rolling.output)  # Nor one that it has just made up.

    with pytest.raises(ApiError, match="appendfsync"):
        change(cluster, settings={"appendfsync": "sometimes"})
    with pytest.raises(ApiError, match="must be below replicas"):
        change(cluster, settings={"minReplicasToWrite": 3})
    with pytest.raises(ApiError, match="storage in body should match"):
        cluster.apply(CACHE | {"metadata": {"name": "other"}, "spec": {"storage": "1GB"}})
    with pytest.raises(ApiError, match="only a new Valkey can be restored"):
        change(cluster, restore={"file": "s3://bucket/old.rdb", "secret": "keys"})


def test_a_user_has_its_rights_on_every_server_until_it_is_deleted(cluster, node, running):
    shop = node.connect("cache-0", "shop")
    shop.set("cart:1", "tea")
    for refused in (["SET", "prices", 0], ["FLUSHALL"], ["REPLICAOF", "NO", "ONE"]):
        with pytest.raises(valkey.exceptions.NoPermissionError):
            shop.execute_command(*refused)

    cluster.patch(User, "shop", {"spec": {"access": "read"}})
    cluster.wait(User, "shop")
    with pytest.raises(valkey.exceptions.NoPermissionError):
        shop.set("cart:1", "coffee")
    cluster.eventually(lambda: node.connect("cache-2", "shop").get("cart:1") == "tea")

    cluster.apply(SHOP | {"metadata": {"name": "default"}})
    cluster.wait(User, "default", lambda user: ready(user).reason == "ReservedName")
    for name in ("shop", "default"):
        cluster.delete(User, name)
        cluster.wait_gone(User, name)
    assert [node.connect(f"cache-{number}").acl_users() for number in range(3)] == [["default"]] * 3
