"""Plans for code that is not running yet: a new operator, a wider CRD, a new version."""

import re

import pytest
from kube.samples import (
    CONFIG_MAP,
    GadgetSpec,
    config_map,
    job,
    kubectl,
    manifest,
    operator_of,
    wait_idle,
)
from support.plans import assert_comes_true, changes

from trimtab import Child, Desired, Effect, Model, Operator, PermanentError, Resource
from trimtab.errors import UserError

JOB = "batch/v1/Job"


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


def test_a_release_with_a_new_version_and_admission_is_planned_before_it_is_served(cluster, plan, caplog):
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
            raise ValueError("it is cracked")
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
    with pytest.raises(
        UserError, match=r"not reconcile them.*\n.*/b: up\(\) failed at.*\n.*/c: up"
    ) as failure:
        plan(new)
    assert re.search(r"test_new_code.py:\d+: ValueError: it is cracked", str(failure.value))
    assert "Traceback" not in caplog.text
