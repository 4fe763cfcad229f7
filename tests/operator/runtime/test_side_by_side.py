import asyncio
import threading

from kube.samples import (
    CONFIG_MAP,
    GADGET,
    Gadget,
    GadgetStatus,
    config_map,
    gadget,
    manifest,
    operator_of,
    run_with,
    wait_idle,
    wait_value,
)

from trimtab import Child, Desired, Effect
from trimtab.testing import Cluster

CLASS = "trimtab.dev/class"


def release(version, log, pause=lambda: None):
    """Two releases agree on one child and differ on another. A Gadget's parts are Gadgets."""

    def reconcile(parent, _):
        pause()
        children = [
            config_map(f"{parent.name}-same", labels=parent.labels),
            config_map(f"{parent.name}-version", version),
            *(Child(gadget(name), once=name == "once") for name in parent.spec.parts or ()),
        ]
        effect = Effect("tell", lambda: log.append((version, parent.name)))
        return Desired(children=children, status=GadgetStatus(seen=version), effects=[effect])

    return operator_of(
        reconcile,
        owns=[CONFIG_MAP, Gadget],
        cleanup=lambda parent, _: log.append((f"{version} cleans", parent.name)),
    )


def relabel(cluster, name, value):
    cluster.patch(Gadget, name, {"metadata": {"labels": {CLASS: value}}})


def wait_served_by(cluster, version, *names):
    for name in names:
        cluster.wait(Gadget, name, lambda parent: parent.status.seen == version)
        wait_value(cluster, f"{name}-version", version)


def stored(cluster, field):
    objects = cluster.list(CONFIG_MAP) + cluster.list(GADGET)
    return {obj["metadata"]["name"]: obj["metadata"][field] for obj in objects}


def test_relabelling_hands_a_whole_family_over_and_back_with_nothing_recreated(cluster, proxy):
    log, family = [], ("a", "plain", "once")
    with (
        run_with(cluster, release("old", log), proxy.kubeconfig) as old,
        run_with(cluster, release("new", log), proxy.kubeconfig, operator_class="next") as new,
    ):
        cluster.apply(gadget("a", parts=["plain", "once"]))
        cluster.apply(gadget("b"))
        cluster.apply(manifest(GADGET, "nobodys", {"labels": {CLASS: "other"}}))
        wait_served_by(cluster, "old", "b", *family)
        uids, versions = stored(cluster, "uid"), stored(cluster, "resourceVersion")
        for label, version in (("next", "new"), (None, "old"), ("next", "new")):
            proxy.requests.clear()
            relabel(cluster, "a", label)
            wait_served_by(cluster, version, *family)
            wait_idle(cluster, old)
            wait_idle(cluster, new)
            assert len(proxy.writes("/configmaps/")) == len(family)
            assert stored(cluster, "uid") == uids
        assert all(stored(cluster, "resourceVersion")[f"{n}-same"] == versions[f"{n}-same"] for n in family)
        assert ("new", "b") not in log and not any("cleans" in entry for entry, _ in log)
        assert "status" not in cluster.get(GADGET, "nobodys")

        old.stop()
        cluster.patch(Gadget, "a", {"spec": {"parts": ["once", "late"]}})
        wait_served_by(cluster, "new", "late")
        cluster.wait_gone(Gadget, "plain")
        relabel(cluster, "b", "next")
        cluster.delete(Gadget, "b")
        cluster.wait_gone(Gadget, "b")
        assert {entry for entry in log if "cleans" in entry[0]} == {
            ("new cleans", "plain"),
            ("new cleans", "b"),
        }


def test_a_reconcile_that_is_under_way_at_a_hand_over_does_nothing_more(cluster, proxy):
    """Not even when its copy's watch of the parents lags, so that it cannot know."""
    log, armed, entered, go_on, caught_up = [], *(threading.Event() for _ in range(4))

    def pause():
        if armed.is_set():
            entered.set()
            go_on.wait(60)

    async def lag(request, line):
        while "/gadgets" in request.path and armed.is_set() and not caught_up.is_set():
            await asyncio.sleep(0.02)
        return [line]

    def only_children(version, pause=lambda: None):
        return operator_of(
            lambda *_: (
                pause() or Desired(children=[config_map("shared", version), config_map(f"of-{version}")])
            ),
            name="plain",
        )

    proxy.on_event = lag
    with (
        run_with(cluster, release("old", log, pause), proxy.kubeconfig) as old,
        run_with(cluster, only_children("old"), proxy.kubeconfig) as plain,
        run_with(cluster, release("new", log), cluster.kubeconfig, operator_class="next"),
        run_with(cluster, only_children("new"), cluster.kubeconfig, operator_class="next"),
    ):
        cluster.apply(gadget())
        wait_served_by(cluster, "old", "a")
        wait_value(cluster, "shared", "old")
        wait_idle(cluster, old)
        wait_idle(cluster, plain)
        armed.set()
        cluster.patch(CONFIG_MAP, "a-version", {"data": {"value": "drifted"}})
        cluster.eventually(entered.is_set)
        log.clear()
        proxy.requests.clear()
        relabel(cluster, "a", "next")
        wait_served_by(cluster, "new", "a")
        cluster.wait_gone(CONFIG_MAP, "of-old")
        go_on.set()
        wait_idle(cluster, old)
        wait_idle(cluster, plain)
        caught_up.set()
        assert proxy.writes() == [] and ("old", "a") not in log
        assert cluster.get(CONFIG_MAP, "shared")["data"] == {"value": "new"} and cluster.get(
            CONFIG_MAP, "of-new"
        )


def test_two_releases_split_by_namespace_leave_each_others_objects_alone(cluster, control_plane):
    log = []
    with Cluster(control_plane) as other:
        for place, version in ((cluster, "old"), (other, "new")):
            place.run(release(version, log))
        for place, version in ((cluster, "old"), (other, "new")):
            place.apply(gadget(f"in-{version}"))
            wait_served_by(place, version, f"in-{version}")
            place.delete(Gadget, f"in-{version}")
            place.wait_gone(Gadget, f"in-{version}")
    assert set(log) == {(f"{v}{cleans}", f"in-{v}") for v in ("old", "new") for cleans in ("", " cleans")}
