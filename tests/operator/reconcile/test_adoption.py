import asyncio
import shlex
import sys

import pytest
import yaml
from kube.faults import edited_kubeconfig
from kube.samples import (
    CONFIG_MAP,
    SECRET,
    config_map,
    deployment,
    gadget,
    kubectl,
    manifest,
    operator_of,
    process,
    wait_idle,
    wait_reason,
)
from support.operator_manual import as_module, block
from support.shipping import helm, operator_command

from trimtab import Child, Client, Desired, Effect, Model, Operator, Resource, UserError
from trimtab.testing import reconcile_once

DEPLOYMENT, STATEFUL_SET, SERVICE = "apps/v1/Deployment", "apps/v1/StatefulSet", "v1/Service"
KOPF_FINALIZER = "kopf.zalando.org/KopfFinalizerMarker"


def adopting(*children, **declared):
    adopted = [Child(child, adopt=True) for child in children]
    return operator_of(lambda *_: Desired(children=adopted), **declared)


def managers(obj):
    return {each["manager"] for each in obj["metadata"]["managedFields"] if not each.get("subresource")}


def write_chart(project, app):
    """What the manual's operator makes, with a stored password and some fields that it does not set."""
    parent = app.Database(name="shop", spec=app.DatabaseSpec())
    secret, service, server = (
        each.manifest for each in reconcile_once(app.operator, parent).desired.children
    )
    secret["stringData"] = {"password": "from-the-chart"}
    service["spec"]["ports"] = [{"name": "sql", "port": 5432}, {"name": "metrics", "port": 9187}]
    server["metadata"]["labels"] = {"chart": "shop-1"}
    server["spec"] |= {"replicas": 2, "revisionHistoryLimit": 3}
    project.write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
    project.write("chart/templates/all.yaml", yaml.safe_dump_all([secret, service, server]))
    return project / "chart"


@pytest.mark.parametrize("server_side", ["true", "false"], ids=["as Helm 4 applies", "as Helm 3 does"])
def test_the_manual_adopts_a_helm_release_as_planned_and_restarts_no_pod(cluster, project, server_side):
    source = block("adopt.md", "class DatabaseSpec")
    app = as_module("adopting_app", source)
    config = edited_kubeconfig(cluster.kubeconfig, project / "kubeconfig", namespace=cluster.namespace)
    project.environment["KUBECONFIG"] = str(config)
    cluster.simulate_nodes()
    helm(project, "install", "shop", write_chart(project, app), f"--server-side={server_side}")
    kubectl(cluster, "rollout", "restart", "statefulset/shop")
    before = cluster.wait(STATEFUL_SET, "shop")
    pods = {pod["metadata"]["uid"] for pod in cluster.list("v1/Pod")}
    address = cluster.get(SERVICE, "shop")["spec"]["clusterIP"]
    cluster.run(app.operator)
    shop = manifest("adopt.example.com/v1/Database", "shop", spec={"adopt": True})
    files = {
        "app.py": project.write("app.py", source),
        "shop.yaml": project.write("shop.yaml", yaml.dump(shop)),
    }

    def words(holding):
        lines = block("adopt.md", holding).strip().splitlines()
        return [[files.get(word, word) for word in shlex.split(line)[1:]] for line in lines]

    plan = operator_command(*words("operator plan")[0][1:], "--kubeconfig", config, "-n", cluster.namespace)
    assert "3 to adopt" in plan.stdout and "adopt StatefulSet/shop" in plan.stdout, plan.output
    changed = [" ".join(line.split()) for line in plan.stdout.splitlines() if line.strip()[:1] in "+-"]
    assert {"- chart: shop-1", "- revisionHistoryLimit: 3", "+ revisionHistoryLimit: 10"} <= set(changed)
    assert "- port: 9187" in changed and not [
        line for line in changed if "replicas" in line or "Policy" in line
    ]
    assert cluster.get(STATEFUL_SET, "shop")["metadata"] == before["metadata"]

    for command in [*words("kubectl wait"), *words("owner=helm")]:
        kubectl(cluster, *command)
    secret, service, server = (cluster.get(kind, "shop") for kind in (SECRET, SERVICE, STATEFUL_SET))
    assert server["spec"] == {**before["spec"], "revisionHistoryLimit": 10}
    assert {pod["metadata"]["uid"] for pod in cluster.list("v1/Pod")} == pods and len(pods) == 2
    assert secret["data"] == {"password": "ZnJvbS10aGUtY2hhcnQ="}
    assert service["spec"]["clusterIP"] == address
    assert service["spec"]["ports"] == [{"port": 5432, "protocol": "TCP", "targetPort": 5432}]
    assert managers(secret) | managers(service) | managers(server) == {"databases", "kubectl-rollout"}
    assert server["metadata"]["labels"] == {"trimtab.dev/operator": "databases"}
    assert server["metadata"]["ownerReferences"][0]["kind"] == "Database"
    assert {"Adopted", "AdoptedFromHelm"} <= {event["reason"] for event in cluster.events("shop")}
    assert helm(project, "list", "--short") == ""


def test_no_write_or_effect_uses_a_password_other_than_the_stored_one(cluster):
    used = []

    def reconcile(_, context):
        password = (context.child(SECRET, "login") or {"data": {"key": "bmV3"}})["data"]["key"]
        secret = Child(manifest(SECRET, "login", data={"key": password}, immutable=True), adopt=True)
        children = [Child(config_map("copy", password), once=True), secret]
        return Desired(children=children, effects=[Effect("use it", lambda: used.append(password))])

    kubectl(
        cluster,
        "apply",
        "-f-",
        input=yaml.dump(manifest(SECRET, "login", data={"key": "b2xk"}, immutable=True)),
    )
    cluster.run(operator_of(reconcile, owns=[CONFIG_MAP, SECRET]))
    cluster.apply(gadget())
    wait_reason(cluster, "Reconciled")
    assert set(used) == {"b2xk"} == {cluster.get(CONFIG_MAP, "copy")["data"]["value"]}
    assert "last-applied" not in str(cluster.get(SECRET, "login"))


def test_nothing_is_adopted_until_all_can_be_and_an_autoscalers_replicas_stay(cluster):
    wanted = deployment("web")
    wanted["spec"]["replicas"] = 1
    other = deployment("web")
    other["spec"]["selector"]["matchLabels"] = other["spec"]["template"]["metadata"]["labels"] = {
        "old": "yes"
    }
    cluster.apply(other)
    free = cluster.apply(config_map("free"))
    running = cluster.run(
        adopting(config_map("free"), wanted, config_map("new"), owns=[CONFIG_MAP, DEPLOYMENT])
    )
    cluster.apply(gadget())
    message = wait_reason(cluster, "ReconcileError")["message"]
    assert "Deployment/web: is not adopted" in message and "immutable" in message
    assert cluster.get(CONFIG_MAP, "free") == free and cluster.get(CONFIG_MAP, "new") is None
    assert "ownerReferences" not in cluster.get(DEPLOYMENT, "web")["metadata"]

    running.stop()
    cluster.delete(DEPLOYMENT, "web")
    cluster.apply(wanted)
    cluster.patch(DEPLOYMENT, "web", {"spec": {"replicas": 3}}, subresource="scale")
    running = cluster.run(adopting(wanted, owns=[DEPLOYMENT]))
    wait_reason(cluster, "Waiting")
    wait_idle(cluster, running)
    live = cluster.get(DEPLOYMENT, "web")
    assert (live["spec"]["replicas"], managers(live)) == (3, {"gadgets"})


OWNER = {"apiVersion": "v1", "kind": "Pod", "name": "boss", "uid": "1"}


def child_of(operator_name, parent):
    operator = operator_of(
        lambda *_: Desired(children=[Child(config_map("a"), keep=True)]), name=operator_name
    )
    return reconcile_once(operator, gadget(parent)).children["ConfigMap/a"]


@pytest.mark.parametrize(
    ("live", "message"),
    [
        (lambda: config_map("a", ownerReferences=[{**OWNER, "controller": True}]), "Pod/boss owns it"),
        (lambda: config_map("a", ownerReferences=[OWNER]), "Pod/boss owns it"),
        (lambda: child_of("gadgets", "b"), "a child of Gadget.tests.trimtab.dev/default/b"),
        (lambda: child_of("others", "a"), 'in the operator "others"'),
        (lambda: config_map("a", labels={"kustomize.toolkit.fluxcd.io/name": "all"}), "Flux manages it"),
        (lambda: config_map("a", deletionTimestamp="2030-01-01T00:00:00Z"), "being deleted"),
    ],
)
def test_another_controllers_child_is_never_taken(live, message):
    with pytest.raises(UserError, match=message):
        reconcile_once(adopting(config_map("a")), gadget(), related=[live()])


def test_reconcile_once_lists_an_adoption():
    outcome = reconcile_once(adopting(config_map("a"), config_map("b")), gadget(), related=[config_map("a")])
    assert outcome.changes == ["adopt ConfigMap/a", "update ConfigMap/a", "create ConfigMap/b"]


KOPF_APP = """
import kopf
from trimtab import Client

@kopf.on.create("kopf.example.com", "v1", "notes")
async def create(name, **_):
    data = {"value": "one", "old": "1"}
    child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}
    kopf.adopt(child)
    async with Client(field_manager="OpenAPI-Generator") as client:
        await client.create(child)
    return {"made": name}

@kopf.on.delete("kopf.example.com", "v1", "notes")
def delete(**_): ...
"""

NOTES_APP = """
from trimtab import Desired, Model, Operator, Resource

class NoteSpec(Model):
    text: str = ""

class Note(Resource[NoteSpec, Model], group="kopf.example.com", version="v1", revision={revision}): ...

operator = Operator("notes")
operator.reconciler(Note)(lambda *_: Desired())
"""


class Note(Resource[Model, Model], group="kopf.example.com", version="v1", revision=2):
    pass


def test_a_kopf_operators_children_and_finalizer_are_taken_over(cluster, tmp_path):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": anything | {"properties": {"status": anything}}}
    spec = {
        "group": "kopf.example.com",
        "scope": "Namespaced",
        "names": {"kind": "Note", "plural": "notes"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = manifest("apiextensions.k8s.io/v1/CustomResourceDefinition", "notes.kopf.example.com", spec=spec)
    kubectl(cluster, "apply", "-f-", input=yaml.dump(crd))
    cluster.wait("apiextensions.k8s.io/v1/CustomResourceDefinition", "notes.kopf.example.com")
    (tmp_path / "old.py").write_text(KOPF_APP)
    command = [
        sys.executable,
        "-m",
        "kopf",
        "run",
        "--standalone",
        "-n",
        cluster.namespace,
        tmp_path / "old.py",
    ]
    with process(command, tmp_path / "log", env={"KUBECONFIG": str(cluster.kubeconfig)}):
        for name in ("stays", "goes"):
            cluster.apply(manifest("kopf.example.com/v1/Note", name, {"finalizers": ["a.example/other"]}))
        for name in ("stays", "goes"):
            made = cluster.wait("kopf.example.com/v1/Note", name, lambda note: note["status"]["create"])
            assert KOPF_FINALIZER in made["metadata"]["finalizers"]
    uid = cluster.get(CONFIG_MAP, "stays")["metadata"]["uid"]

    def plan(revision):
        (app := tmp_path / f"app{revision}.py").write_text(NOTES_APP.format(revision=revision))
        return ["plan", app, "--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace]

    assert "has no status subresource" in operator_command(*plan(revision=1)).output
    assert "It will lose status.create, which" in operator_command(*plan(revision=2)).stdout

    async def delete():  # Not through the fixture, which would restart the garbage collector.
        async with Client(cluster.kubeconfig) as client:
            await client.delete(Note, "goes", cluster.namespace)

    asyncio.run(delete())
    cleaned, operator = [], Operator("notes")
    given = {"operator": operator, "Note": Note, "settings": lambda note: config_map(note.name)}
    as_module("from_kopf", block("from-kopf.md", "adopt_finalizers"), **given)
    operator.cleanup(Note)(lambda note, _: cleaned.append(note.name))
    cluster.run(operator)

    def finalizers(name):
        return cluster.get("kopf.example.com/v1/Note", name)["metadata"]["finalizers"]

    cluster.wait(Note, "stays")
    cluster.eventually(lambda: finalizers("goes") == ["a.example/other"])
    assert finalizers("stays") == ["a.example/other", "trimtab.dev/notes"] and set(cleaned) == {"goes"}
    child = cluster.get(CONFIG_MAP, "stays")
    assert (child["metadata"]["uid"], child["data"], managers(child)) == (uid, {"value": "one"}, {"notes"})
