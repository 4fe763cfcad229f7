import copy
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kube.samples import CONFIG_MAP, SECRET, config_map, deployment, kubectl, manifest, operator_of

from trimtab import Desired, Model, Patch, Patchable, Resource, merge
from trimtab.errors import UserError
from trimtab.operator.printing import to_yaml
from trimtab.testing import reconcile_once

DEPLOYMENT, SERVICE = "apps/v1/Deployment", "v1/Service"
MAIN = "/spec/template/spec/containers/0"
FROM_SECRET = {"secretKeyRef": {"name": "login", "key": "password"}}


class ShopSpec(Model):
    patches: list[Patch] = []  # noqa: RUF012


class Shop(Resource[ShopSpec, Model], group="tests.trimtab.dev", version="v1"):
    pass


class MallSpec(Model):
    patches: Annotated[list[Patch], Patchable("sidecars", "volumes", "Service:spec.type")] = []  # noqa: RUF012


class Mall(Resource[MallSpec, Model], group="tests.trimtab.dev", version="v1"):
    pass


class BazaarSpec(Model):
    patches: Annotated[list[Patch], Patchable("Deployment:*", "Service:*", "Secret:data")] | None = None


class Bazaar(Resource[BazaarSpec, Model], group="tests.trimtab.dev", version="v1"):
    pass


def children():
    env = [{"name": "MODE", "value": "a"}, {"name": "PASSWORD", "valueFrom": FROM_SECRET}]
    web = deployment("web", env=env, livenessProbe={"exec": {"command": ["true"]}})
    web["spec"]["template"]["metadata"]["labels"] |= {"tier": "front", "free": "yes"}
    web["spec"]["template"]["spec"]["volumes"] = [{"name": "data", "emptyDir": {}}]
    return [
        web,
        manifest(SERVICE, "web", spec={"selector": {"tier": "front"}, "ports": [{"port": 80}]}),
        manifest(SECRET, "login", stringData={"password": "open sesame"}),
        manifest("v1/ServiceAccount", "web"),
        config_map("settings"),
    ]


def shops(kind=Shop):
    owns = [DEPLOYMENT, SERVICE, SECRET, CONFIG_MAP, "v1/ServiceAccount"]
    return operator_of(lambda *_: Desired(children=children()), kind=kind, owns=owns)


def parent(*patches, kind=Shop):
    return manifest(f"tests.trimtab.dev/v1/{kind.__name__}", "a", spec={"patches": list(patches)})


def patched(*patches, kind=Shop):
    return reconcile_once(shops(kind), parent(*patches, kind=kind)).children


def on(kind, **body):
    return {"kind": kind, "merge": body}


def template(**body):
    return on("Deployment", spec={"template": body})


def pod(**spec):
    return template(spec=spec)


def main(**container):
    return pod(containers=[{"name": "main", **container}])


def sidecar(**container):
    return pod(containers=[{"name": "proxy", "image": "proxy:1", **container}])


def operation(op, path, value=None, kind="Deployment"):
    rest = {"from": value} if op in ("move", "copy") else {} if op == "remove" else {"value": value}
    return {"kind": kind, "jsonPatch": [{"op": op, "path": path, **rest}]}


def test_patches_reach_children_and_their_troubles_reach_a_condition(cluster):
    def apply(reason, *patches):
        kubectl(cluster, "apply", "-f", "-", input=to_yaml([parent(*patches)]))

        def conditions(obj):
            found = {entry["type"]: entry for entry in obj["status"]["conditions"]}
            current = obj["status"]["observedGeneration"] == obj["metadata"]["generation"]
            return current and found.get("Patched", {}).get("reason") == reason and found

        return conditions(cluster.wait("tests.trimtab.dev/v1/Shop", "a", conditions))

    def container():
        return cluster.get(DEPLOYMENT, "web")["spec"]["template"]["spec"]["containers"][0]

    cluster.run(shops())
    limits = main(resources={"limits": {"memory": "1Gi"}}, env=[{"name": "EXTRA", "value": "$$(kept)"}])
    apply(
        "Applied",
        limits,
        operation("replace", f"{MAIN}/env/0/value", "b"),
        main(livenessProbe={"$patch": "delete"}),
    )
    good = container()
    assert good["resources"] == {"limits": {"memory": "1Gi"}} and "livenessProbe" not in good
    assert [entry.get("value") for entry in good["env"]] == ["b", None, "$$(kept)"]

    label = on("ConfigMap", metadata={"labels": {"team": "x"}})
    found = apply("PatchFailed", main(image="other:1"), label)
    assert found["Patched"]["message"] == (
        "patches[0] failed on Deployment/web: this operator does not let a patch change "
        "spec.template.spec.containers[main].image."
    )
    assert found["Ready"]["reason"] == "PatchFailed"
    assert cluster.eventually(lambda: cluster.events("a"))[0]["message"] == found["Patched"]["message"]
    assert container() == good and cluster.get(CONFIG_MAP, "settings")["metadata"]["labels"]["team"] == "x"

    found = apply("PatchFailed", main(resources={"limits": {"memory": "lots"}}))
    assert (
        found["Patched"]["message"].startswith("The server refused Deployment/web:") and container() == good
    )

    found = apply("NoMatch", limits, {**label, "name": "setings"})
    assert "patches[1] matches nothing: there is no ConfigMap/setings." in found["Patched"]["message"]
    assert found["Ready"]["reason"] == "Waiting" and container()["env"][0]["value"] == "a"

    apply(None)
    assert (
        container()["resources"] == {}
        and "team" not in cluster.get(CONFIG_MAP, "settings")["metadata"]["labels"]
    )


@pytest.mark.parametrize(
    "patch",
    [
        pod(nodeSelector={"pool": "big"}, tolerations=[{"operator": "Exists"}], priorityClassName="high"),
        pod(affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": []}}),
        main(
            livenessProbe={"exec": None, "httpGet": {"port": 80}}, readinessProbe={"tcpSocket": {"port": 80}}
        ),
        main(livenessProbe={"periodSeconds": 3}, env=[{"name": "MODE", "$patch": "delete"}]),
        template(metadata={"labels": {"free": None, "new": "x"}, "annotations": {"example.com/a": "b"}}),
        operation("add", "/metadata/annotations", {}),
        operation("add", f"{MAIN}/env/0", {"name": "FIRST", "value": "x"}),
        {**on("Secret", metadata={"labels": {"backup": "yes"}}), "name": "log*"},
    ],
)
def test_the_default_allows(patch):
    result, plain = patched(patch), patched()
    assert result != plain or "annotations" in str(patch)
    assert result["Secret/login"]["data"] == plain["Secret/login"]["data"]


REFUSED = [
    (main(command=["sh"]), "containers[main].command"),
    (main(env=[{"name": "X", "valueFrom": FROM_SECRET}]), "env[X].valueFrom"),
    (main(env=[{"name": "X", "value": "$$$(PASSWORD)"}]), "env[X].value"),
    (main(env=[{"name": "PASSWORD", "$patch": "delete"}]), "env[PASSWORD].valueFrom"),
    (main(env=[{"name": "X"}, {"name": "X", "valueFrom": FROM_SECRET}]), "env"),
    (main(envFrom=[{"secretRef": {"name": "other"}}]), "envFrom"),
    (main(livenessProbe={"exec": {"command": ["env"]}}), "livenessProbe.exec.command"),
    (main(readinessProbe={"httpGet": {"host": "example.com", "port": 80}}), "httpGet.host"),
    (main(securityContext={"privileged": True}), "securityContext.privileged"),
    (main(resources={"claims": [{"name": "x"}]}), "resources.claims"),
    (pod(hostNetwork=True), "hostNetwork"),
    (pod(nodeName="control"), "nodeName"),
    (pod(priorityClassName="system-node-critical"), "priorityClassName"),
    (pod(containers="x"), "containers"),
    (pod(volumes=[{"name": "root", "hostPath": {"path": "/"}}]), "volumes[root]"),
    (pod(volumes=[{"name": "data", "emptyDir": None, "secret": {"secretName": "x"}}]), "volumes[data]"),
    (sidecar(securityContext={"privileged": True}), "containers[proxy]"),
    (sidecar(ports=[{"containerPort": 1, "hostPort": 1}]), "containers[proxy]"),
    (sidecar(env=[{"name": "X", "valueFrom": FROM_SECRET}]), "containers[proxy]"),
    (
        template(metadata={"annotations": {"container.apparmor.security.beta.kubernetes.io/main": "x"}}),
        "apparmor",
    ),
    (on("ServiceAccount", metadata={"annotations": {"example.com/role": "admin"}}), "example.com/role"),
    (on("Secret", stringData={"password": "mine"}), "stringData"),
    (on("ConfigMap", data={"value": "x"}), "data.value"),
    (on("ConfigMap", metadata={"labels": "x"}), "metadata.labels"),
    (operation("copy", f"{MAIN}/image", f"{MAIN}/env/0/value"), "image"),
    (operation("move", f"{MAIN}/env/0/valueFrom", f"{MAIN}/env/1/valueFrom"), "valueFrom"),
    (operation("move", "/spec/template/spec/nodeSelector", "/spec/template/spec/volumes"), "volumes"),
    (operation("replace", f"{MAIN}/env/1/name", "URL"), "valueFrom"),
    (operation("replace", f"{MAIN}/env", [{"name": "X", "valueFrom": FROM_SECRET}]), "valueFrom"),
    (
        operation("replace", "/spec/template/spec/containers", [{"name": "main", "image": "x"}]),
        "containers[main]",
    ),
    (operation("add", "/spec/template/spec/containers/-", {"name": "main", "image": "x"}), "containers"),
]
FIXED = [
    on("Deployment", metadata={"name": "other"}),
    on("Deployment", metadata={"namespace": "other"}),
    {"kind": "Deployment", "merge": {"kind": "StatefulSet"}},
    on("Deployment", metadata={"ownerReferences": [{"uid": "x"}]}),
    on("Deployment", metadata={"finalizers": ["example.com/stay"]}),
    on("Deployment", metadata={"labels": {"trimtab.dev/class": "other"}}),
    on("Deployment", metadata={"annotations": {"trimtab.dev/keep": "true"}}),
    on("Deployment", spec={"selector": {"matchLabels": {"more": "x"}}}),
    on("Service", spec={"selector": {"tier": "back"}}),
    template(metadata={"labels": {"app": "other"}}),
    template(metadata={"labels": {"tier": None}}),
    pod(serviceAccountName="admin"),
    operation("remove", "/spec/template/metadata"),
    operation("replace", "/metadata", "x"),
    operation("replace", "", {}),
]


@pytest.mark.parametrize("kind", [Shop, Mall])
def test_a_patch_is_refused_for_its_result_however_it_is_worded(kind):
    for patch, place in REFUSED:
        with pytest.raises(UserError, match="does not let a patch change") as refusal:
            patched(patch, kind=kind)
        assert place in str(refusal.value), patch


def test_identity_ownership_and_selectors_are_fixed_whatever_the_author_allows():
    assert patched(main(image="other:1"), on("Deployment", spec={"replicas": 3}), kind=Bazaar)
    for patch in FIXED:
        with pytest.raises(UserError, match="is fixed"):
            patched(patch, kind=Bazaar)


def test_an_author_can_allow_sidecars_volumes_and_a_path():
    wider = [
        sidecar(args=["-v"], securityContext={"allowPrivilegeEscalation": False}),
        pod(volumes=[{"name": "tls", "secret": {"secretName": "tls"}}, {"name": "tmp", "emptyDir": {}}]),
        main(volumeMounts=[{"name": "tls", "mountPath": "/tls"}]),
        on("Service", spec={"type": "NodePort"}),
    ]
    result = patched(*wider, kind=Mall)
    spec = result["Deployment/web"]["spec"]["template"]["spec"]
    assert [item["name"] for item in spec["containers"] + spec["volumes"]] == [
        "main",
        "proxy",
        "data",
        "tls",
        "tmp",
    ]
    assert result["Service/web"]["spec"]["type"] == "NodePort"
    for patch in wider:
        with pytest.raises(UserError, match="does not let"):
            patched(patch)
    with pytest.raises(UserError, match='"sidecar" is none of these'):
        Patchable("sidecar")


def test_a_patch_cannot_read_a_secret():
    start = on("Secret", metadata={"annotations": {"a": "b"}})
    stored = patched()["Secret/login"]["data"]["password"]
    copied = patched(start, operation("copy", "/metadata/annotations/a", "/data/password", "Secret"))
    assert stored not in str(copied["Secret/login"]["metadata"])
    with pytest.raises(UserError, match="does not hold"):
        patched(operation("test", "/data/password", stored, "Secret"))


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ({"kind": "Deployment"}, "it needs either merge or jsonPatch"),
        (
            operation("remove", "/spec/nothing/here"),
            "(remove /spec/nothing/here) names a place that does not exist",
        ),
        (on("Deployment", metadata={"labels": {"backup": True}}), "labels.backup must be a string"),
        (operation("replace", "spec.replicas", 2), "Write a path with slashes"),
        (operation("add", "/metadata/annotations/a", "b"), "Use merge"),
        (pod(containers=[{"name": "mian", "env": []}]), 'No container is named "mian". There is main.'),
        (pod(containers=[{"resources": {}}]), "Give each container a name of its own. There is main."),
        (operation("shout", "/spec"), "is not an operation"),
        (operation("replace", "", 3), "its result is not an object"),
        (
            {
                "kind": "Deployment",
                "jsonPatch": [{"op": "copy", "from": "", "path": f"/{n}"} for n in range(99)],
            },
            "makes the object too large",
        ),
    ],
)
def test_a_patch_that_cannot_be_applied_says_why(patch, message):
    with pytest.raises(UserError, match=r"patches\[0\] failed on Deployment/web") as failure:
        patched(patch)
    assert message in str(failure.value)


def pointers(value, path=""):
    steps = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [path, *(found for key, item in steps for found in pointers(item, f"{path}/{key}"))]


PLACES = st.sampled_from(
    [
        place + end
        for place in pointers(children()[0])
        for end in ("", "/-", "/labels", "/resources", "/value")
    ]
)
VALUES = st.sampled_from(
    [None, "x", 1, {}, [], {"name": "X"}, [{"name": "main"}], {"valueFrom": FROM_SECRET}]
)
OPERATIONS = st.fixed_dictionaries(
    {"op": st.sampled_from(["add", "replace", "remove", "move", "copy"]), "path": PLACES}
    | {"from": PLACES, "value": VALUES}
)


@given(st.lists(OPERATIONS, min_size=1, max_size=2))
def test_no_json_patch_that_is_accepted_changes_what_a_pod_runs_or_reads(operations):
    def essence(obj):
        spec = obj["spec"]["template"]["spec"]
        secrets = [entry for entry in spec["containers"][0]["env"] if entry.get("valueFrom")]
        return obj["spec"]["selector"], spec["volumes"], [c["image"] for c in spec["containers"]], secrets

    try:
        result = patched({"kind": "Deployment", "jsonPatch": operations})
    except UserError as error:
        assert str(error).startswith("patches[0] failed")
    else:
        assert essence(result["Deployment/web"]) == essence(children()[0])


def test_merge_goes_by_list_keys_and_changes_neither_side():
    base = {
        "ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}],
        "tolerations": [{"key": "a"}],
        "args": ["a"],
    }
    patch = {
        "ports": [{"port": 53, "protocol": "UDP", "name": "dns"}],
        "tolerations": [{"key": "b"}],
        "args": [],
    }
    originals = copy.deepcopy((base, patch))
    assert merge(base, patch) == {
        "ports": [{"port": 53}, {"port": 53, "protocol": "UDP", "name": "dns"}],
        "tolerations": [{"key": "a"}, {"key": "b"}],
        "args": [],
    }
    assert (base, patch) == originals
