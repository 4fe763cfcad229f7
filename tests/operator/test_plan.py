"""Each scenario plans, checks that nothing was stored, and then holds the real operator to the plan."""

import asyncio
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
    GadgetSpec,
    GadgetStatus,
    config_map,
    deployment,
    gadget,
    job,
    kubectl,
    manifest,
    operator_of,
    wait_idle,
    wait_value,
)

from trimtab import Child, Client, Desired, Edit, Effect, Event, Model, Operator, PermanentError, Resource
from trimtab.errors import UserError
from trimtab.operator.manifest import as_manifest
from trimtab.operator.preview.files import Given
from trimtab.operator.preview.plan import preview

JOB, DEPLOYMENT = "batch/v1/Job", "apps/v1/Deployment"


@pytest.fixture
def plan(cluster, proxy):
    def make(operator, *objects, namespace=cluster.namespace):
        given = [Given("file:1", as_manifest(obj)) for obj in objects]

        async def work():
            async with Client(proxy.kubeconfig, field_manager=operator.name) as client:
                return await preview(operator, client, given, namespace, "")

        report = asyncio.run(work())
        # A delete says that it is a dry run in its body. The scenarios look for what it would delete.
        assert [w for w in proxy.writes() if "dryRun=All" not in w[1] and w[0] != "DELETE"] == []
        return report

    return make


def changes(report):
    every = [*report.applied, *(change for parent in report.parents for change in parent.changes)]
    return {f"{c.action} {c.kind.rpartition('/')[2]}/{c.name}": c for c in every}


def holds(part, whole):
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(holds(value, whole.get(key)) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole or ()) and all(map(holds, part, whole))
    return part == whole or str(part).startswith("[redacted]")


def assert_comes_true(cluster, report):
    for change in changes(report).values():
        if change.after is None:
            cluster.wait_gone(change.kind, change.name)
        else:
            wanted = {key: value for key, value in change.after.items() if key != "status"}
            cluster.wait(change.kind, change.name, lambda live, wanted=wanted: holds(wanted, live))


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
    assert [event["message"] for event in report.parents[0].events] == ["two"]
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


def test_a_new_operator_is_planned_from_its_crds_to_its_grandchildren_and_back(cluster, plan):
    group = f"{cluster.namespace}.trimtab.dev"

    class Inner(Resource[GadgetSpec, Model], group=group, version="v1"):
        pass

    class Outer(Resource[GadgetSpec, Model], group=group, version="v1"):
        pass

    operator, forgotten = Operator("nested"), []

    @operator.reconciler(Outer, owns=[Inner, CONFIG_MAP, JOB])
    def outer(parent, context):
        inners = [Inner(name=name, spec=GadgetSpec()) for name in parent.spec.parts]
        later = [config_map("later")] if context.child(JOB, "migrate") else []
        held = Child(config_map("held"), after=["Job/migrate"])
        return Desired(children=[*inners, Child(job("migrate"), once=True), held, *later])

    operator.reconciler(Inner, owns=[CONFIG_MAP])(
        lambda parent, _: Desired(children=[config_map(parent.name)])
    )
    operator.cleanup(Inner)(lambda *_: Desired(effects=[Effect("forget it", lambda: forgotten.append(1))]))
    new = Outer(name="top", spec=GadgetSpec(parts=["mid"]))

    report = plan(operator, new)
    planned = changes(report)
    assert sorted(name for name in planned if name.startswith("create")) == [
        "create ConfigMap/held",
        "create ConfigMap/later",
        "create ConfigMap/mid",
        f"create CustomResourceDefinition/inners.{group}",
        f"create CustomResourceDefinition/outers.{group}",
        "create Inner/mid",
        "create Job/migrate",
        "create Outer/top",
    ]
    assert planned["create ConfigMap/held"].waiting == "waits for Job/migrate"
    assert planned["create Inner/mid"].unchecked == "its CRD is not installed yet"
    assert planned["create Job/migrate"].unchecked is None
    assert "trimtab.dev/" not in planned["create Job/migrate"].diff
    assert group not in kubectl(cluster, "get", "crds")
    with pytest.raises(UserError, match=r'file:1: Outer/top: unknown field "spec\.valeu"'):
        plan(operator, manifest(f"{group}/v1/Outer", "top", spec={"valeu": "x"}))

    cluster.simulate_nodes(exit_code=lambda _: 0)
    with cluster.run(operator) as running:
        cluster.apply(new)
        assert_comes_true(cluster, report)
        cluster.wait(Outer, "top")
        wait_idle(cluster, running)

    emptied = Outer(name="top", spec=GadgetSpec(parts=[]))
    report = plan(operator, emptied)
    assert sorted(changes(report)) == ["delete ConfigMap/mid", "delete Inner/mid", "update Outer/top"]
    assert [effect for parent in report.parents for effect in parent.effects] == ["forget it"]
    assert cluster.get(CONFIG_MAP, "mid") and not forgotten
    cluster.run(operator)
    cluster.apply(emptied)
    cluster.wait_gone(Inner, "mid")
    assert forgotten


def test_new_code_is_planned_over_every_live_object_with_its_crd_and_finalizer(cluster, plan):
    def release(spec, colour):
        class Lamp(Resource[spec, Model], group=f"{cluster.namespace}.trimtab.dev", version="v1"):
            pass

        return Lamp, operator_of(lambda p, _: Desired(children=[config_map(p.name, colour(p))]), kind=Lamp)

    class WiderSpec(GadgetSpec):
        colour: str = "amber"

    lamp, old = release(GadgetSpec, lambda _: "white")
    with cluster.run(old):
        for name in "ab":
            cluster.apply(lamp(name=name, spec=GadgetSpec()))
            cluster.wait(lamp, name)
    lamp, new = release(WiderSpec, lambda parent: parent.spec.colour)
    new.cleanup(lamp)(lambda *_: None)

    report = plan(new)
    planned = changes(report)
    assert [name.split("/")[0] for name in sorted(planned)] == [
        *["update ConfigMap"] * 2,
        "update CustomResourceDefinition",
        *["update Lamp"] * 2,
    ]
    assert "colour:" in report.applied[0].diff
    assert "+  - trimtab.dev/gadgets\n" in planned["update Lamp/b"].diff
    blue = changes(plan(new, lamp(name="a", spec=WiderSpec(colour="blue"))))
    assert blue["update ConfigMap/a"].after["data"] == {"value": "blue"} and "update ConfigMap/b" not in blue
    assert [change.name for change in plan(new, lamp(name="a", spec=WiderSpec())).applied][1:] == ["a"]

    cluster.run(new)
    assert_comes_true(cluster, report)
    for name in "ab":
        cluster.delete(lamp, name)
        cluster.wait_gone(lamp, name)


def test_a_release_with_a_new_version_and_admission_is_planned_before_it_is_served(cluster, plan):
    group = f"{cluster.namespace}.trimtab.dev"

    class Bell(Resource[GadgetSpec, Model], group=group, version="v1"):
        pass

    class ToneSpec(Model):
        tone: str

    class NewBell(Resource[ToneSpec, Model], group=group, version="v2", kind="Bell"):
        pass

    with cluster.run(operator_of(lambda p, _: Desired(children=[config_map("a", p.spec.value)]), kind=Bell)):
        cluster.apply(Bell(name="a", spec=GadgetSpec(value="low")))
        cluster.wait(Bell, "a")
    new = operator_of(lambda p, _: Desired(children=[config_map("a", f"{p.spec.tone}!")]), kind=NewBell)

    @new.converter(Bell, NewBell)
    def up(bell):
        if bell.spec.value == "cracked":
            raise ValueError
        return NewBell(name=bell.name, spec=ToneSpec(tone=bell.spec.value))

    new.converter(NewBell, Bell)(lambda bell: Bell(name=bell.name, spec=GadgetSpec(value=bell.spec.tone)))
    new.defaulter(NewBell)(
        lambda bell, _: bell.model_copy(update={"spec": ToneSpec(tone=bell.spec.tone.lower())})
    )

    @new.validator(NewBell)
    def validate(bell, _):
        if bell.spec.tone == "mute":
            raise PermanentError("a bell must ring")

    def value(*objects):
        return changes(plan(new, *objects))["update ConfigMap/a"].after["data"]["value"]

    assert value() == "low!"
    assert value(NewBell(name="a", spec=ToneSpec(tone="HIGH"))) == "high!"
    assert value(Bell(name="a", spec=GadgetSpec(value="MID"))) == "mid!"
    with pytest.raises(UserError, match="refuses it: a bell must ring"):
        plan(new, NewBell(name="a", spec=ToneSpec(tone="MUTE")))
    with pytest.raises(UserError, match=r"no kind .*v2/Bell.* would leave the installed CRD"):
        plan(operator_of(kind=NewBell))

    for name in ("b", "c"):
        cluster.apply(Bell(name=name, spec=GadgetSpec(value="cracked")))
    with pytest.raises(UserError, match=r"would reconcile none.*\n.*/b: up\(\) failed.*\n.*/c: up"):
        plan(new)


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
