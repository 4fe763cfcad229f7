import json
import shlex
import signal
import sys
import threading
from contextlib import ExitStack

import pytest
from hypothesis import example, given
from kube.faults import edited_kubeconfig
from kube.samples import (
    CONFIG_MAP,
    GADGET,
    SECRET,
    WIDGET_APP,
    Gadget,
    account,
    config_map,
    copy_value,
    gadget,
    manifest,
    operator_of,
    process,
    run_with,
    wait_value,
)
from support.fuzzing import DEEP, fuzz, mutations, with_other_number
from support.operator_manual import block
from support.shipping import by_name, container_of, helm, operator_command, refusal

from trimtab import Desired, UserError
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.api.rbac import rule
from trimtab.operator.cache.cache import Cache
from trimtab.operator.objects.shards import SHARDS, shard_of
from trimtab.operator.packaging.access import roles
from trimtab.operator.packaging.install import Install
from trimtab.operator.runtime.leader_election import LEASE, LostLeaseError, Timing
from trimtab.operator.runtime.shard_election import OWNERS, _owners, fair_share

LABEL = "shard.trimtab.dev/gadgets"
QUICK = Timing(duration=15, deadline=10, retry=0.1)
NAMES = [f"g{number}" for number in range(24)]

# Each pass holds a lock on its parent, which the kernel frees if the replica is killed.
REPLICA = """
import asyncio, fcntl
from datetime import timedelta
from dataclasses import replace
from kube.samples import copy_value, operator_of
from trimtab import Effect
from trimtab.operator.runtime import manager
from trimtab.operator.runtime.leader_election import Timing

manager.SHARD_TIMING = Timing(duration=6, deadline=5, retry=0.15)

def reconcile(parent, context):
    async def hold():
        with open(f"{parent.name}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                open(f"{parent.name}.overlap", "w").close()
            await asyncio.sleep(0.6)

    return replace(copy_value(parent, context), effects=[Effect("hold", hold)], wake=timedelta(0))

operator = operator_of(reconcile)
"""


@pytest.fixture
def config(cluster, tmp_path):
    """With the rights that the manifests give."""
    cluster.run(operator_of()).stop()  # It installs the CRD.
    declared = declaration_of(operator_of(owns=[CONFIG_MAP]))
    rules = [
        each
        for role in roles(Install(declared, "a", "a", cluster.namespace, shards=True))
        for each in role.rules
    ]
    user = {
        "token": account(
            cluster, "replica", [*rules, rule("", "secrets", ["get", "list", "watch", "patch"])]
        )()
    }
    return edited_kubeconfig(
        cluster.kubeconfig, tmp_path / "kubeconfig", user=user, namespace=cluster.namespace
    )


@pytest.fixture
def replica(cluster, config, monkeypatch):
    monkeypatch.setattr("trimtab.operator.runtime.manager.SHARD_TIMING", QUICK)
    with ExitStack() as stack:
        yield lambda operator, **settings: stack.enter_context(
            run_with(cluster, operator, config, **{"shards": True, **settings})
        )


def shard(cluster, name):
    return shard_of(f"Gadget.tests.trimtab.dev/{cluster.namespace}/{name}")


def wait_shares(cluster, *shares):
    def has_them(lease):
        owners = json.loads(lease["metadata"]["annotations"][OWNERS])["owners"]
        return sorted(map(len, owners.values())) == sorted(shares)

    cluster.wait(LEASE, f"gadgets.{cluster.namespace}", has_them)


def set_all(cluster, value):
    for name in NAMES:
        cluster.apply(gadget(name, value=value))


def wait_all(cluster, value):
    for name in NAMES:
        wait_value(cluster, name, value)


def held(running, kind):
    async def names():
        return {entry.key[1] for entry in running._runtime._cache.stores[kind].all()}

    return running._background.call(names())


def test_no_parent_is_reconciled_twice_at_once_or_forgotten_as_replicas_join_leave_and_die(
    cluster, config, tmp_path, pytestconfig
):
    (tmp_path / "app.py").write_text(REPLICA)
    command = [
        sys.executable,
        "-m",
        *shlex.split(block("sharding.md", "operator run")),
        "-n",
        cluster.namespace,
    ]
    environment = {"KUBECONFIG": str(config), "PYTHONPATH": str(pytestconfig.rootpath / "tests")}
    with ExitStack() as stack:

        def start(name):
            return stack.enter_context(process(command, tmp_path / name, cwd=tmp_path, env=environment))

        first = start("first")
        wait_shares(cluster, 60)
        set_all(cluster, "alone")
        second, third = start("second"), start("third")
        wait_shares(cluster, 20, 20, 20)
        wait_all(cluster, "alone")
        first.terminate()
        set_all(cluster, "left")
        assert first.wait(60) == 0
        wait_shares(cluster, 30, 30)
        wait_all(cluster, "left")
        second.send_signal(signal.SIGKILL)
        set_all(cluster, "killed")
        wait_all(cluster, "killed")
        cluster.eventually(lambda: len(cluster.list(LEASE)) == 2)  # The shared one, and the survivor's.
        assert third.poll() is None and len(list(tmp_path.glob("*.lock"))) == len(NAMES)
    assert list(tmp_path.glob("*.overlap")) == []


def test_replicas_take_over_from_a_leader_and_each_holds_only_its_own(cluster, replica):
    seen = []

    def reconcile(parent, context):
        seen.append(parent.labels)
        return copy_value(parent, context)

    leader = replica(operator_of(reconcile), shards=False, leader_elect=True, lease_timing=QUICK)
    set_all(cluster, "one")
    wait_all(cluster, "one")
    pair = [replica(operator_of(reconcile)) for _ in range(2)]
    set_all(cluster, "two")
    wait_all(cluster, "two")
    assert [held(each, GADGET) for each in pair] == [set(), set()]
    leader.stop()
    wait_shares(cluster, 30, 30)
    for kind in (GADGET, CONFIG_MAP):
        for name in NAMES:
            cluster.wait(
                kind,
                name,
                lambda obj, name=name: obj["metadata"]["labels"][LABEL] == str(shard(cluster, name)),
            )
    for each in pair:
        cluster.eventually(lambda each=each: len(each._runtime._sharding.served) == 30)
        own = {name for name in NAMES if shard(cluster, name) in each._runtime._sharding.served}
        assert held(each, GADGET) == held(each, CONFIG_MAP) == own
        sent = cluster.list(GADGET, labels=each._runtime._cache.selector(GADGET))
        assert {obj["metadata"]["name"] for obj in sent} == own

    # As when somebody copies an object of the other replica, labels and all.
    wrong = min(
        next(s for each in pair if shard(cluster, "copy") not in (s := each._runtime._sharding.served))
    )
    cluster.apply(manifest(GADGET, "copy", {"labels": {LABEL: str(wrong)}}, spec={"value": "copied"}))
    assert wait_value(cluster, "copy", "copied")["metadata"]["labels"][LABEL] == str(shard(cluster, "copy"))
    assert not any(seen)

    back = replica(operator_of(), shards=False, leader_elect=True, lease_timing=QUICK)
    pair[0].stop()
    wait_shares(cluster, 60)
    assert not back._runtime._election.leading
    pair[1].stop()
    cluster.apply(gadget("g0", value="led"))
    wait_value(cluster, "g0", "led")


def test_a_shard_moves_only_when_its_running_pass_has_ended(cluster, replica):
    name = next(name for name in map(str, range(999)) if shard(cluster, name) == SHARDS - 1)
    entered, go_on = [], threading.Event()

    def reconcile(parent, context):
        entered.append(parent.spec.value)
        go_on.wait(60)
        return copy_value(parent, context)

    replica(operator_of(reconcile))
    cluster.apply(gadget(name))
    cluster.eventually(lambda: entered)
    try:
        replica(operator_of(reconcile))
        wait_shares(cluster, 31, 29)
        cluster.apply(gadget(name, value="meanwhile"))
        assert entered == ["one"]
    finally:
        go_on.set()
    wait_shares(cluster, 30, 30)
    wait_value(cluster, name, "meanwhile")


def test_a_replica_stops_when_its_shards_are_given_to_another(cluster, replica):
    running = replica(operator_of())
    wait_shares(cluster, 60)
    taken = json.dumps({"version": 1, "owners": {"other": [0]}})
    cluster.patch(LEASE, f"gadgets.{cluster.namespace}", {"metadata": {"annotations": {OWNERS: taken}}})
    with pytest.raises(LostLeaseError):
        cluster.eventually(running.check)


def test_a_parent_that_was_deselected_while_nobody_served_it_loses_its_children(cluster, replica):
    def operator():
        return operator_of(lambda *_: Desired(children=[config_map("child")]), kind=SECRET, labels="serve")

    cluster.apply(manifest(SECRET, "parent", {"labels": {"serve": "yes"}}))
    first = replica(operator())
    wait_value(cluster, "child", "one")
    assert cluster.get(SECRET, "parent")["metadata"]["labels"] == {"serve": "yes"}
    first.stop()
    cluster.apply(manifest(SECRET, "parent"))
    replica(operator())
    cluster.wait_gone(CONFIG_MAP, "child")


def test_what_is_read_or_may_hold_a_childs_data_is_not_divided():
    operator = operator_of(owns=[CONFIG_MAP, "v1/Service", "v1/Pod"], reads=[("v1/Pod", "app")])
    operator.reconciler("v1/Service", owns=[SECRET])(copy_value)
    cache = Cache(declaration_of(operator), sharded=True)
    assert cache.labelled_kinds == {GADGET, CONFIG_MAP}
    ours = {"uid": "1", "labels": {"trimtab.dev/operator": "gadgets"}}
    for kind in cache.stores:
        cache.stores[kind].changed(manifest(kind, "a", ours))
    cache.stores["v1/Pod"].changed(manifest("v1/Pod", "read", {"labels": {"app": "a"}}))
    kept = {f"{entry}" for store in cache.stores.values() for entry in store.all()}
    assert kept == {"Service/a", "Secret/a", "Pod/read"}
    assert Cache(declaration_of(operator_of(reads=[Gadget])), sharded=True).labelled_kinds == {CONFIG_MAP}


def test_the_shares_add_up_and_the_hash_never_changes():
    for count in range(1, 70):
        members = [f"m{number}" for number in range(count)]
        shares = [fair_share(member, members) for member in members]
        assert sum(shares) == SHARDS and max(shares) - min(shares) <= 1
    assert [shard_of(f"Widget.example.com/default/{name}") for name in "abc"] == [39, 1, 23]


def test_the_manifests_and_the_chart_take_the_flag(project):
    words = shlex.split(block("sharding.md", "operator manifests").partition("|")[0])[2:]
    words[1] = WIDGET_APP
    sharded = by_name(operator_command(*words).stdout)
    key = "Deployment", "widgets-operator-system", "widgets-operator"
    deployment = sharded[key]
    assert (container_of(deployment)["args"], deployment["spec"]["replicas"]) == (["--shards"], 2)
    operator_command(*words[:-1], "--helm", project / "chart")
    rendered = by_name(
        helm(project, "template", project / "chart", "-n", key[1], "--set=shards=true,replicas=2")
    )
    role = "Role", key[1], "widgets-operator:own"
    assert (rendered[key], rendered[role]) == (deployment, sharded[role])
    assert "needs the Lease" in refusal("run", WIDGET_APP, "--shards", "--no-leader-elect")


RECORD = b'{"version":1,"owners":{"a":[0,1],"b":[2]}}'


@fuzz
@given(mutations(RECORD) | with_other_number(RECORD))
@example(RECORD)
@example(b'{"later":' + DEEP)
@example(RECORD.replace(b"[2]", b"[1]"))
def test_a_damaged_record_of_owners_is_refused_or_gives_each_shard_at_most_one(record):
    try:
        owners = _owners({"metadata": {"annotations": {OWNERS: record.decode(errors="replace")}}})
    except UserError as error:
        assert record != RECORD and "Delete the Lease" in str(error)
    else:
        owned = [shard for shards in owners.values() for shard in shards]
        assert len(owned) == len(set(owned)) and set(owned) <= set(range(SHARDS))
