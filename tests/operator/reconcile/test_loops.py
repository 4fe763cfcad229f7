"""A reconcile that wakes itself for ever is slowed down, and one that gets somewhere is not."""

import itertools
from datetime import timedelta

import pytest
from kube.samples import (
    CONFIG_MAP,
    GADGET,
    Gadget,
    config_map,
    deployment,
    gadget,
    operator_of,
    wait_idle,
    wait_value,
)

from trimtab import Condition, Desired
from trimtab.operator.reconcile import conflicts, loops

DEPLOYMENT = "apps/v1/Deployment"


@pytest.fixture(autouse=True)
def endless_pause(monkeypatch):
    for name in ("FIRST_PAUSE_SECONDS", "LONGEST_PAUSE_SECONDS"):
        monkeypatch.setattr(conflicts, name, 1000)
    monkeypatch.setattr(loops, "LOOP_GAP_SECONDS", 1000)


def looping(parent):
    return next(
        (c["message"] for c in parent.get("status", {}).get("conditions", ()) if c["type"] == "Looping"), ""
    )


def through_a_read(stamp, context):
    context.get(CONFIG_MAP, "child")
    return Desired(children=[config_map("child", stamp)])


def through_a_controller(stamp, context):
    child = deployment("child")
    child["spec"]["minReadySeconds"] = int(stamp)
    return Desired(children=[child])


def through_the_status(stamp, context):
    context.list(Gadget)
    return Desired(conditions=[Condition("Checked", True, "Checked", stamp)])


@pytest.mark.parametrize(
    ("decide", "names", "what"),
    [
        (through_a_read, "a", "ConfigMap/child"),
        (through_a_controller, "a", "Deployment/child"),
        (through_the_status, "a", "the status"),
        (through_the_status, "ab", "the status"),
    ],
)
def test_a_reconcile_that_wakes_itself_is_slowed_until_it_is_mended(cluster, decide, names, what):
    stamps = itertools.count(1)

    def reconcile(parent, context):
        return decide("0" if parent.spec.value == "mended" else str(next(stamps)), context)

    running = cluster.run(operator_of(reconcile, owns=[CONFIG_MAP, DEPLOYMENT], reads=[CONFIG_MAP, Gadget]))
    for name in names:
        cluster.apply(gadget(name))
    assert f"changes {what}," in looping(cluster.wait(GADGET, "a", looping))
    wait_idle(cluster, running)
    for name in names:
        cluster.apply(gadget(name, value="mended"))
    cluster.wait(GADGET, "a", lambda parent: not looping(parent))


def test_two_parents_that_derive_config_maps_from_each_other_are_slowed(cluster, monkeypatch):
    # Short at first, since a parent may get its condition only in the pass after its first pause.
    monkeypatch.setattr(conflicts, "FIRST_PAUSE_SECONDS", 0.1)

    def reconcile(parent, context):
        other = context.get(CONFIG_MAP, parent.spec.value) or config_map("", "0")
        return Desired(children=[config_map(parent.name, str(int(other["data"]["value"]) + 1))])

    running = cluster.run(operator_of(reconcile, owns=[CONFIG_MAP], reads=[CONFIG_MAP]))
    cluster.apply(gadget("a", value="b"))
    cluster.apply(gadget("b", value="a"))
    for name in "ab":
        assert f"changes ConfigMap/{name}," in looping(cluster.wait(GADGET, name, looping))
    wait_idle(cluster, running)
    assert int(cluster.get(CONFIG_MAP, "a")["data"]["value"]) < 5 * loops.FREE_PASSES


@pytest.mark.parametrize("driver", ["wake", "another object"])
def test_a_reconcile_that_makes_progress_is_not_slowed(cluster, driver):
    steps = loops.FREE_PASSES + 10

    def reconcile(parent, context):
        done = int((context.get(CONFIG_MAP, "journal") or config_map("journal", "0"))["data"]["value"])
        if driver == "wake":
            more = timedelta(0) if done < steps else None
            return Desired(children=[config_map("journal", str(min(done + 1, steps)))], wake=more)
        return Desired(children=[config_map("journal", context.get(CONFIG_MAP, "source")["data"]["value"])])

    cluster.apply(config_map("source", "0"))
    cluster.run(operator_of(reconcile, owns=[CONFIG_MAP], reads=[CONFIG_MAP]))
    cluster.apply(gadget())
    for step in range(steps + 1) if driver != "wake" else [steps]:
        cluster.apply(config_map("source", str(step)))
        wait_value(cluster, "journal", str(step))
    assert "Looping" not in [event["reason"] for event in cluster.events("a")]
