"""Each scenario plans, checks that nothing was stored, and then holds the real operator to the plan."""

import base64
import secrets
from datetime import timedelta

import msgspec
import pytest
import yaml
from kube.samples import (
    CONFIG_MAP,
    GADGET,
    RBAC,
    SECRET,
    Gadget,
    GadgetStatus,
    config_map,
    deployment,
    gadget,
    kubectl,
    manifest,
    operator_of,
    wait_idle,
    wait_value,
)
from support.plans import assert_comes_true, changes

from trimtab import Child, Desired, Edit, Effect, Event
from trimtab.errors import UserError
from trimtab.operator.reconcile.children.manifest import as_manifest

DEPLOYMENT = "apps/v1/Deployment"


def versions(cluster, *kinds):
    return {
        (k, o["metadata"]["name"]): o["metadata"]["resourceVersion"] for k in kinds for o in cluster.list(k)
    }


def test_an_edited_resource_is_planned_as_it_is_then_carried_out(cluster, plan):
    ran = []

    def reconcile(parent, context):
        value = parent.spec.value
        token = manifest(SECRET, "token", stringData={"token": f"sesame-{value}", "user": "constant"})
        children = [
            *(config_map(name, value) for name in parent.spec.parts or ["default"]),
            config_map("same"),
            Child(config_map("once", value), once=True),
            Child(config_map(f"kept-{value}"), keep=True),
            Child({**config_map("frozen", value), "immutable": True}, replace=True),
            token,
            config_map("leak", f"https://sesame-{value}@example.com"),
            Child(config_map("held", value), after=["Secret/token"]),
            Edit(config_map("theirs", value)),
        ]
        news = not parent.status or parent.status.seen != value
        effects = [Effect(f"announce sesame-{value}", lambda: ran.append(value))] if news else []
        events = [Event("Saw", value)]
        return Desired(children=children, status=GadgetStatus(seen=value), effects=effects, events=events)

    operator = operator_of(reconcile, owns=[CONFIG_MAP, SECRET], edits=[CONFIG_MAP])
    cluster.apply(config_map("theirs", "mine"))
    with cluster.run(operator) as running:
        kubectl(cluster, "apply", "-f", "-", input=yaml.safe_dump(as_manifest(gadget(parts=["x", "z"]))))
        cluster.wait(Gadget, "a")
        wait_idle(cluster, running)
    assert not plan(operator).changed
    stored = versions(cluster, GADGET, CONFIG_MAP, SECRET, "v1/Event")

    edited = manifest(GADGET, "a", spec={"value": "two"})
    report = plan(operator, edited)
    planned = changes(report)
    assert sorted(planned) == [
        "create ConfigMap/default",
        "create ConfigMap/kept-two",
        "delete ConfigMap/x",
        "delete ConfigMap/z",
        "replace ConfigMap/frozen",
        "update ConfigMap/held",
        "update ConfigMap/leak",
        "update ConfigMap/theirs",
        "update Gadget/a",
        "update Secret/token",
    ]
    assert "-  parts:\n" in report.applied[0].diff
    assert planned["update Gadget/a"].after["status"]["seen"] == "two"
    assert [line for line in planned["replace ConfigMap/frozen"].diff.splitlines() if line[0] in "+-"] == [
        "-  value: one",
        "+  value: two",
    ]
    assert planned["update Secret/token"].after["data"] == {
        "token": "[redacted] (after)",
        "user": "[redacted]",
    }
    printed = msgspec.json.encode(report).decode()
    assert "sesame" not in printed and base64.b64encode(b"sesame-two").decode() not in printed
    assert report.parents[0].effects == ["announce [redacted]"]
    assert [event["message"] for event in report.parents[0].events] == [
        "two",
        "Deleted ConfigMap/frozen, ConfigMap/x, ConfigMap/z.",
    ]
    assert (versions(cluster, GADGET, CONFIG_MAP, SECRET, "v1/Event"), ran) == (stored, ["one"])

    frozen = cluster.get(CONFIG_MAP, "frozen")["metadata"]["uid"]
    planned["update ConfigMap/leak"].after["data"]["value"] = "https://sesame-two@example.com"
    with cluster.run(operator) as running:
        kubectl(cluster, "apply", "-f", "-", input=yaml.safe_dump(edited))
        assert_comes_true(cluster, report)
        wait_idle(cluster, running)
    written = versions(cluster, GADGET, CONFIG_MAP, SECRET).items() ^ stored.items()
    assert {name for (kind, name), _ in written if kind != "v1/Event"} == {c.name for c in planned.values()}
    assert cluster.get(CONFIG_MAP, "frozen")["metadata"]["uid"] != frozen and ran == ["one", "two"]
    assert not plan(operator, edited).changed


def test_an_edited_object_is_planned_for_the_parents_that_read_it(cluster, plan):
    def reconcile(parent, context):
        source = context.get(SECRET, parent.spec.value)
        return Desired(children=[config_map(parent.name, ",".join(source["data"]) if source else "none")])

    operator = operator_of(reconcile, reads=[SECRET])
    with cluster.run(operator):
        for name in "ab":
            cluster.apply(gadget(name, value=f"source-{name}"))
            wait_value(cluster, name, "none")
    report = plan(operator, manifest(SECRET, "source-b", stringData={"key": "open sesame"}))
    assert [parent.name for parent in report.parents] == ["b"]
    assert changes(report)["update ConfigMap/b"].after["data"] == {"value": "key"}
    assert report.applied[0].after["data"] == {"key": "[redacted]"}


def test_two_parents_edits_of_one_object_add_up(cluster, plan):
    cluster.apply(config_map("shared"))
    operator = operator_of(
        lambda parent, _: Desired(children=[Edit(manifest(CONFIG_MAP, "shared", data={parent.name: "x"}))]),
        edits=[CONFIG_MAP],
    )
    planned = changes(plan(operator, gadget("a"), gadget("b")))
    assert planned["update ConfigMap/shared"].after["data"] == {"value": "one", "a": "x", "b": "x"}


def test_children_that_need_a_new_namespace_or_account_are_planned_unchecked(cluster, plan):
    home = f"{cluster.namespace}-new"

    def reconcile(*_):
        spec = {"serviceAccountName": "new", "containers": [{"name": "main", "image": "app:1"}]}
        return Desired(
            children=[
                manifest("v1/Namespace", home),
                config_map("inside", namespace=home),
                manifest("v1/ServiceAccount", "new"),
                manifest("v1/Pod", "user", spec=spec),
                manifest(f"{RBAC}/ClusterRole", home),
                Child(manifest("absent.example.com/v1/Thing", "left-out"), optional=True),
            ]
        )

    owns = [
        "v1/Namespace",
        "v1/ServiceAccount",
        "v1/Pod",
        f"{RBAC}/ClusterRole",
        "absent.example.com/v1/Thing",
    ]
    report = plan(operator_of(reconcile, owns=[CONFIG_MAP, *owns]), gadget(), namespace="")
    assert {c.name: c.unchecked for c in report.parents[0].changes if c.action == "create"} == {
        home: None,
        "inside": f"it needs Namespace/{home}, which is new",
        "new": None,
        "user": "it needs ServiceAccount/new, which is new",
    }
    assert "trimtab.dev/gadgets" in changes(report)["update Gadget/a"].diff


def test_what_would_fail_is_an_error_of_its_own_parent(cluster, plan):
    def reconcile(parent, context):
        if parent.name == "restless":
            return Desired(status=GadgetStatus(seen=secrets.token_hex()), wake=timedelta(0))
        if parent.name == "writes":
            return context.client.delete(CONFIG_MAP, "taken")
        made = {
            "refused": deployment("app", image=""),
            "blocked": config_map("taken"),
            "fine": config_map("ok"),
        }
        return Desired(children=[made[parent.name]])

    operator = operator_of(reconcile, owns=[CONFIG_MAP, DEPLOYMENT])
    cluster.run(operator).stop()
    cluster.apply(config_map("taken"))
    for name in ("refused", "blocked", "fine", "raises", "restless", "writes"):
        cluster.apply(gadget(name))
    cluster.apply(gadget("wrong", value="invalid"))
    parents = {parent.name: parent for parent in plan(operator).parents}
    assert "containers[0].image: Required value" in parents["refused"].error
    assert "already exists and is not a child" in parents["blocked"].error
    assert (
        parents["raises"].error.startswith("KeyError: 'raises' (")
        and "test_plan.py:" in parents["raises"].error
    )
    assert "is not a usable value" in parents["wrong"].error
    assert "A reconcile only reads" in parents["writes"].error and cluster.get(CONFIG_MAP, "taken")
    assert "does not come to rest" in parents["restless"].notes[0]
    assert parents["fine"].error is None and parents["fine"].changes[0].name == "ok"
    for spec, message in (({"value": 3}, "must be of type string"), ({"valeu": "x"}, "unknown field")):
        with pytest.raises(UserError, match=f"file:1: Gadget/fine: the server refuses it: [^{{]*{message}"):
            plan(operator, manifest(GADGET, "fine", spec=spec))
