import pytest
from kube.samples import (
    CONFIG_MAP,
    GADGET,
    RBAC,
    SECRET,
    Gadget,
    config_map,
    deployment,
    gadget,
    job,
    kubectl,
    manifest,
    operator_of,
    ready_of,
    run_with,
    wait_idle,
    wait_reason,
    wait_value,
)

from trimtab import Child, Desired, Edit, Model, Resource
from trimtab.operator.crd.build import CRD
from trimtab.operator.objects.readiness import unready

DEPLOYMENT, JOB = "apps/v1/Deployment", "batch/v1/Job"


def uid(obj):
    return obj["metadata"]["uid"]


def test_a_widget_takes_two_writes_and_its_child_is_collected_with_it(cluster, proxy):
    with run_with(cluster, operator_of(), proxy.kubeconfig) as running:
        proxy.requests.clear()
        cluster.apply(gadget())
        parent = cluster.wait(GADGET, "a", lambda obj: obj["status"])
        wait_idle(cluster, running)
    assert len(proxy.writes()) == 2
    assert "finalizers" not in parent["metadata"]
    cluster.delete(Gadget, "a")
    cluster.wait_gone(CONFIG_MAP, "a")


def test_children_are_pruned_also_when_dropped_while_the_operator_was_down(cluster):
    with cluster.run(operator_of()):
        cluster.apply(gadget(parts=["x", "y", "z"]))
        cluster.wait(Gadget, "a")
        cluster.apply(gadget(parts=["x", "y"]))
        cluster.wait_gone(CONFIG_MAP, "z")
    cluster.apply(gadget(parts=["x"]))
    cluster.run(operator_of())
    cluster.wait_gone(CONFIG_MAP, "y")
    assert cluster.get(CONFIG_MAP, "x")


@pytest.mark.parametrize(
    "damage",
    [
        {"data": {"value": "x"}},
        {"data": None},
        {"metadata": {"labels": None}},
        {"metadata": {"ownerReferences": None}},
    ],
)
def test_drift_is_repaired_in_place(cluster, damage):
    def essence(child):
        return uid(child), child["data"], child["metadata"]["labels"], child["metadata"]["ownerReferences"]

    cluster.run(operator_of())
    cluster.apply(gadget())
    before = essence(cluster.wait(CONFIG_MAP, "a"))
    cluster.patch(CONFIG_MAP, "a", damage)
    cluster.wait(CONFIG_MAP, "a", lambda child: essence(child) == before)


def test_drift_inside_a_keyed_list_is_repaired_and_others_fields_stay(cluster):
    def container(child):
        return child["spec"]["template"]["spec"]["containers"][0]

    wanted = deployment("web", env=[{"name": "A", "value": "1"}], resources={"limits": {"cpu": "1000m"}})
    cluster.run(operator_of(lambda *_: Desired(children=[wanted]), owns=[DEPLOYMENT]))
    cluster.apply(gadget())
    cluster.wait(DEPLOYMENT, "web", container)
    kubectl(cluster, "set", "env", "deployment/web", "A-", "B=2")
    cluster.wait(
        DEPLOYMENT, "web", lambda child: {entry["name"] for entry in container(child)["env"]} == {"A", "B"}
    )
    kubectl(cluster, "set", "resources", "deployment/web", "--limits=cpu=2")
    cluster.wait(DEPLOYMENT, "web", lambda child: container(child)["resources"]["limits"]["cpu"] == "1")


def test_children_that_the_server_normalises_cause_no_write_once_converged(cluster, proxy):
    resources = {"limits": {"cpu": "1000m", "memory": "1024Mi"}, "requests": {"cpu": 0.5}}
    variable = {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    web = deployment(
        "web",
        resources=resources,
        args=[],
        env=[variable, {"name": "E", "value": ""}],
        ports=[{"containerPort": 80}],
        tty=False,
    )
    claim = {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}},
    }
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}
    children = [
        web,
        manifest(
            "apps/v1/StatefulSet",
            "db",
            spec={**deployment("db")["spec"], "replicas": 0, "volumeClaimTemplates": [claim]},
        ),
        manifest(
            "v1/Service", "web", {"annotations": {}}, spec={"ports": [{"port": 80}], "externalIPs": None}
        ),
        manifest(SECRET, "login", stringData={"user": "admin", "empty": ""}),
        manifest(f"{RBAC}/ClusterRoleBinding", cluster.namespace, roleRef=role, subjects=[]),
        manifest(CONFIG_MAP, "empty", data={}),
    ]
    passes = []
    kinds = [f"{child['apiVersion']}/{child['kind']}" for child in children]
    operator = operator_of(lambda *_: passes.append(1) or Desired(children=children), owns=kinds)
    with run_with(cluster, operator, proxy.kubeconfig) as running:
        cluster.apply(gadget())
        settled = "Deployment/web does not have 1 up-to-date, ready pod"
        cluster.wait(Gadget, "a", lambda parent: ready_of(parent).message == settled)
        wait_idle(cluster, running)
    assert len([path for _, path in proxy.writes("/namespaces/") if "/gadgets/" not in path]) == 5
    proxy.requests.clear()
    passes.clear()
    with run_with(cluster, operator, proxy.kubeconfig) as running:
        wait_idle(cluster, running)
    assert passes
    assert proxy.writes() == []


def test_a_strangers_object_is_neither_adopted_nor_deleted_nor_cached(cluster):
    running = cluster.run(operator_of())
    stranger = cluster.apply(config_map("taken", "theirs"))
    cluster.apply(gadget(parts=["taken", "ours"]))
    assert (
        "ConfigMap/taken: already exists and is not a child"
        in wait_reason(cluster, "ReconcileError")["message"]
    )
    ours = wait_value(cluster, "ours", "one")
    copy = cluster.apply({**ours, "metadata": {**ours["metadata"], "name": "copy"}})
    store = running._runtime._cache.stores[CONFIG_MAP]
    cluster.eventually(lambda: store.get((cluster.namespace, "copy")))
    cluster.apply(gadget(parts=[]))
    wait_reason(cluster, "Reconciled")
    assert [cluster.get(CONFIG_MAP, name) for name in ("taken", "copy", "ours")] == [stranger, copy, None]
    assert store.get((cluster.namespace, "taken")) is None


def test_two_parents_do_not_fight_over_one_name(cluster):
    cluster.run(operator_of())
    cluster.apply(gadget("a", parts=["shared"]))
    first = wait_value(cluster, "shared", "one")
    cluster.apply(gadget("b", parts=["shared"], value="two"))
    wait_reason(cluster, "ReconcileError", "b")
    assert cluster.get(CONFIG_MAP, "shared") == first
    cluster.apply(gadget("a", parts=[]))
    wait_value(cluster, "shared", "two")


def test_a_secret_follows_its_values_though_its_metadata_holds_no_trace_of_them(cluster):
    def reconcile(parent, _):
        return Desired(children=[manifest(SECRET, "pin", stringData={"pin": parent.spec.value})])

    cluster.run(operator_of(reconcile, owns=[SECRET]))
    cluster.apply(gadget(value="1234"))
    first = cluster.wait(SECRET, "pin")
    cluster.apply(gadget(value="5678"))
    second = cluster.wait(SECRET, "pin", lambda secret: secret["data"] != first["data"])
    assert second["metadata"]["annotations"] == first["metadata"]["annotations"]


def test_replace_recreates_for_an_immutable_field_but_not_for_an_invalid_one(cluster):
    cluster.run(
        operator_of(
            lambda parent, _: Desired(children=[Child(job("work", parent.spec.value), replace=True)]),
            owns=[JOB],
        )
    )
    cluster.apply(gadget(value="app:1"))
    first = cluster.wait(JOB, "work", uid)
    cluster.apply(gadget(value="app:2"))
    second = cluster.wait(JOB, "work", lambda live: uid(live) != uid(first))
    cluster.apply(gadget(value=""))
    assert "image: Required" in wait_reason(cluster, "ReconcileError")["message"]
    assert uid(cluster.get(JOB, "work")) == uid(second)


def test_a_kept_child_outlives_its_parent_and_serves_the_next(cluster):
    def reconcile(parent, _):
        return Desired(
            children=[Child(config_map("kept", parent.spec.value), keep=True), config_map("plain")]
        )

    cluster.run(operator_of(reconcile))
    cluster.apply(gadget())
    cluster.wait(Gadget, "a")
    kept = cluster.get(CONFIG_MAP, "kept")
    cluster.delete(Gadget, "a")
    cluster.wait_gone(CONFIG_MAP, "plain")
    cluster.apply(gadget(value="two"))
    assert uid(wait_value(cluster, "kept", "two")) == uid(kept)


def test_a_child_is_held_until_those_before_it_are_ready(cluster):
    children = [
        Child(config_map("last"), after=["Job/migrate"]),
        Child(job("migrate"), after=["ConfigMap/first"]),
        config_map("first"),
    ]
    cluster.run(operator_of(lambda *_: Desired(children=children), owns=[CONFIG_MAP, JOB]))
    cluster.apply(gadget())
    waiting = "ConfigMap/last waits for Job/migrate; Job/migrate has not completed"
    cluster.wait(Gadget, "a", lambda parent: ready_of(parent).message == waiting)
    assert cluster.get(CONFIG_MAP, "last") is None
    cluster.simulate_nodes(exit_code=lambda _: 0)
    cluster.wait(Gadget, "a")
    assert cluster.get(CONFIG_MAP, "last")


def test_a_crd_is_ready_only_once_it_is_established(cluster):
    class Gauge(Resource[Model, Model], group=f"{cluster.namespace}.trimtab.dev", version="v1"):
        pass

    new = cluster.apply(Gauge.__crd__)
    assert unready(new) == ("is not established", False)
    conditions = cluster.wait(CRD, new["metadata"]["name"])["status"]["conditions"]
    assert {entry["type"]: entry["status"] for entry in conditions}["Established"] == "True"


def test_any_kind_that_says_it_is_not_established_is_not_ready():
    status = {"conditions": [{"type": "Established", "status": "False", "message": "soon"}]}
    assert unready(manifest("example.com/v1/Definition", "a", status=status)) == ("is not ready: soon", False)


def test_an_optional_child_appears_when_its_kind_is_installed(cluster, caplog):
    caplog.set_level("INFO", "trimtab")

    class Monitor(Resource[Model, Model], group=f"{cluster.namespace}.trimtab.dev", version="v1"):
        pass

    kind = f"{cluster.namespace}.trimtab.dev/v1/Monitor"
    cluster.run(
        operator_of(lambda *_: Desired(children=[Child(manifest(kind, "m"), optional=True)]), owns=[kind])
    )
    cluster.apply(gadget())
    cluster.wait(Gadget, "a")
    (said,) = (record for record in caplog.records if kind in record.message)
    assert said.levelname == "INFO" and "optional children of that kind are left out" in said.message
    cluster.apply(Monitor.__crd__)
    cluster.wait(CRD, Monitor.__crd__["metadata"]["name"], lambda crd: crd["status"]["acceptedNames"]["kind"])
    cluster.eventually(
        lambda: (
            "monitors" in kubectl(cluster, "api-resources", f"--api-group={cluster.namespace}.trimtab.dev")
        )
    )
    assert cluster.wait(kind, "m")["metadata"]["ownerReferences"][0]["name"] == "a"


def test_an_edit_owns_only_its_fields_and_never_creates_or_deletes(cluster):
    def reconcile(parent, _):
        edit = Edit(manifest(DEPLOYMENT, "theirs", spec={"replicas": 3}))
        return Desired(children=[edit] if parent.spec.value == "one" else [])

    cluster.run(operator_of(reconcile, edits=[DEPLOYMENT]))
    cluster.apply(gadget())
    assert wait_reason(cluster, "Waiting")["message"] == "Deployment/theirs does not exist"
    cluster.apply(deployment("theirs"))
    cluster.wait(Gadget, "a")
    kubectl(cluster, "scale", "deployment/theirs", "--replicas=0")
    edited = cluster.wait(DEPLOYMENT, "theirs", lambda live: live["spec"]["replicas"] == 3)
    ours = [
        entry["fieldsV1"]
        for entry in edited["metadata"]["managedFields"]
        if entry["manager"].startswith("gadgets")
    ]
    assert ours == [{"f:spec": {"f:replicas": {}}}]
    cluster.apply(gadget(value="two"))
    cluster.wait(Gadget, "a")
    assert cluster.get(DEPLOYMENT, "theirs")["spec"]["replicas"] == 3


@pytest.mark.parametrize("has_status", [True, False])
def test_after_waits_for_a_first_status_if_the_kind_has_one(cluster, has_status):
    class Issuer(Resource[Model, Model], group=f"{cluster.namespace}.trimtab.dev", version="v1"):
        pass

    kind, (version,) = f"{cluster.namespace}.trimtab.dev/v1/Issuer", Issuer.__crd__["spec"]["versions"]
    # As Gateway API's kinds do, it has a status before any controller has seen it.
    version["schema"]["openAPIV3Schema"]["properties"]["status"]["default"] = {"conditions": []}
    if not has_status:
        del version["subresources"]
    cluster.apply(Issuer.__crd__)
    cluster.eventually(lambda: "issuers" in kubectl(cluster, "api-resources", "-oname", "--cached=false"))
    children = [manifest(kind, "ca"), Child(config_map("last"), after=["Issuer/ca"])]
    cluster.run(operator_of(lambda *_: Desired(children=children), owns=[kind, CONFIG_MAP]))
    cluster.apply(gadget())
    if has_status:
        waiting = "ConfigMap/last waits for Issuer/ca, which has no status yet"
        cluster.wait(Gadget, "a", lambda parent: ready_of(parent).message == waiting)
        assert cluster.get(CONFIG_MAP, "last") is None
        status = {"conditions": [{"type": "Issued", "status": "True"}]}
        cluster.patch(kind, "ca", {"status": status}, subresource="status")
    cluster.wait(CONFIG_MAP, "last")


def test_after_does_not_wait_for_a_status_that_comes_only_with_use(cluster):
    cron = manifest(
        "batch/v1/CronJob", "rare", spec={"schedule": "0 0 29 2 *", "jobTemplate": {"spec": job("x")["spec"]}}
    )
    service = manifest("v1/Service", "web", spec={"ports": [{"port": 80}]})
    children = [cron, service, Child(config_map("last"), after=["CronJob/rare", "Service/web"])]
    owns = ["batch/v1/CronJob", "v1/Service", CONFIG_MAP]
    cluster.run(operator_of(lambda *_: Desired(children=children), owns=owns))
    cluster.apply(gadget())
    cluster.wait(CONFIG_MAP, "last")


def test_a_kind_has_a_ready_column_only_if_some_operator_reconciles_it(cluster):
    class Plan(Resource[Model, Model], group=f"{cluster.namespace}.trimtab.dev", version="v1"):
        pass

    def columns():
        (version,) = cluster.get(CRD, Plan.__crd__["metadata"]["name"])["spec"]["versions"]
        return [column["name"] for column in version["additionalPrinterColumns"]]

    reader = operator_of(reads=[Plan])
    cluster.run(reader).stop()
    assert columns() == ["Age"]
    cluster.run(operator_of(lambda *_: Desired(), name="plans", kind=Plan)).stop()
    assert columns() == ["Ready", "Age"]
    cluster.run(reader).stop()
    assert columns() == ["Ready", "Age"]
