import asyncio
import subprocess
import sys

import pytest
from kube.samples import CONFIG_MAP, WIDGET_APP, config_map, deployment, kubectl, manifest, process, trimtab
from kube.serving import as_client, call_directly, outcome, refusal_of
from pydantic import field_validator
from yarl import URL

from trimtab import Desired, Model, Operator, PermanentError, Request, Resource
from trimtab.errors import UserError
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.crd.build import CRD
from trimtab.operator.serving.admission import admitted
from trimtab.operator.serving.installation import served_rules
from trimtab.testing import Cluster

VALIDATING = "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration"
RBAC = "rbac.authorization.k8s.io"
KETTLE = "admission.trimtab.dev/v1/Kettle"


class KettleSpec(Model):
    litres: int
    colour: str | None = None

    @field_validator("colour")
    @classmethod
    def _beyond_the_schema(cls, colour):
        if colour == "plaid":
            raise ValueError("is not a colour")
        return colour


class Kettle(Resource[KettleSpec, Model], group="admission.trimtab.dev", version="v1"):
    pass


def kettle(name="a", metadata=None, **spec):
    return manifest(KETTLE, name, metadata, spec={"litres": 1, **spec})


def check_kettle(given, request):
    if request.operation == "delete":
        if "precious" in given.labels:
            raise PermanentError("It is precious.")
        return
    if given.spec.litres > 9:
        raise PermanentError(f"{given.spec.litres} litres is too much for {request.user}.")
    if request.old and given.spec.litres < request.old.spec.litres:
        raise PermanentError("It cannot shrink.")
    if given.spec.litres == 9:
        request.warnings.append("Nearly full.")


def kettles(colour="red"):
    operator = Operator("kettles")
    operator.validator(Kettle, operations=["create", "update", "delete"])(check_kettle)

    @operator.defaulter(Kettle, permissions={"configmaps": ["get"]})
    async def paint(given, request):
        house = await request.client.get(CONFIG_MAP, "house")
        given.spec.colour = given.spec.colour or (house["data"]["value"] if house else colour)
        given.labels["painted"] = "yes"
        return given

    return operator


def test_an_operator_of_only_webhooks_defaults_and_validates_from_its_first_moment_to_its_last(cluster):
    with cluster.run(kettles()):
        stored = cluster.apply(kettle(litres=2))
        assert (stored["spec"], stored["metadata"]["labels"]) == (
            {"litres": 2, "colour": "red"},
            {"painted": "yes"},
        )
        cluster.apply(config_map("house", "green"))
        nameless = kettle(metadata={"generateName": "k-", "namespace": cluster.namespace})
        del nameless["metadata"]["name"]
        assert as_client(cluster.kubeconfig, lambda c: c.create(nameless))["spec"]["colour"] == "green"

        refused = refusal_of(cluster.apply, kettle("b", litres=10))
        assert refused.code == 403 and "10 litres is too much for admin." in str(refused)
        assert "It cannot shrink." in str(refusal_of(cluster.apply, kettle(litres=1)))
        assert "spec.colour: is not a colour" in str(refusal_of(cluster.apply, kettle("b", colour="plaid")))
        assert "spec.litres: Required" in str(refusal_of(cluster.apply, manifest(KETTLE, "b", spec={})))
        assert cluster.get(KETTLE, "b") is None

        with pytest.raises(AssertionError, match="Warning: Nearly full"):
            kubectl(
                cluster,
                "--warnings-as-errors",
                "patch",
                "kettle/a",
                "--type=merge",
                '-p={"spec":{"litres":9}}',
            )
        cluster.patch(Kettle, "a", {"metadata": {"labels": {"precious": ""}}})
        assert "It is precious." in str(refusal_of(cluster.delete, Kettle, "a"))
    assert cluster.apply(kettle("b", litres=10))["spec"] == {"litres": 10}
    assert not [each for each in cluster.list(VALIDATING) if cluster.namespace in each["metadata"]["name"]]


def test_an_object_from_before_a_rule_can_be_finalized_mended_and_deleted(cluster):
    cluster.run(kettles()).stop()
    for name in ("a", "b", "c"):
        cluster.apply(kettle(name, colour="plaid"))
    operator = kettles()
    operator.reconciler(Kettle)(lambda parent, context: Desired())
    cluster.patch(Kettle, "a", {"metadata": {"finalizers": ["example.com/hold"]}})
    cluster.run(operator)
    assert "finalizers" not in cluster.patch(Kettle, "a", {"metadata": {"finalizers": None}})["metadata"]
    cluster.apply(kettle("b", colour="blue"))
    cluster.wait(Kettle, "b")
    cluster.delete(Kettle, "c")
    cluster.wait_gone(Kettle, "c")


def test_a_defaulter_leaves_alone_the_fields_that_its_model_does_not_know(cluster):
    class Lid(Model):
        name: str | None = None
        size: int
        shape: str | None = None

    class NewerLid(Lid):
        hinge: str

    def version(lid):
        class Spec(Model):
            lids: list[lid]

        class Pot(Resource[Spec, Model], group="admission.trimtab.dev", version="v1"):
            pass

        return Pot

    def shape(pot, request):
        pot.spec.lids[0].shape = "round"
        if pot.spec.lids[0].name:
            del pot.spec.lids[1:]
        return pot

    for lid in (NewerLid, Lid):
        operator = Operator("pots")
        operator.defaulter(version(lid))(shape)
        with cluster.run(operator):
            spec = {"lids": [{"size": 1, "hinge": "left"}, {"size": 2, "hinge": "right"}]}
            stored = cluster.apply(manifest("admission.trimtab.dev/v1/Pot", lid.__name__.lower(), spec=spec))
            assert stored["spec"]["lids"] == [{"size": 1, "hinge": "left", "shape": "round"}, spec["lids"][1]]
            spec["lids"][0]["name"] = "top"
            named = manifest("admission.trimtab.dev/v1/Pot", f"{lid.__name__.lower()}-named", spec=spec)
            assert cluster.apply(named)["spec"]["lids"] == [{**spec["lids"][0], "shape": "round"}]


@pytest.mark.parametrize("fail_open", [False, True])
def test_a_function_that_goes_wrong_refuses_the_write_unless_it_fails_open(cluster, caplog, fail_open):
    operator = Operator("faulty")

    @operator.validator(
        CONFIG_MAP, labels="checked", permissions={"secrets": ["create"]}, fail_open=fail_open
    )
    async def check(obj, request):
        match obj["metadata"]["name"]:
            case "raises":
                raise KeyError("hunter2")
            case "reads":
                await request.client.list("v1/Secret")
            case "writes":
                await request.client.create(manifest("v1/Secret", "side-effect"))
        return False

    cluster.run(operator)
    cluster.apply(config_map("unlabelled"))
    said = {
        "raises": "check() failed with KeyError",
        "reads": 'Add "secrets": ["list"] to `permissions`',
        "writes": "only reads",
        "returns": "To refuse, raise PermanentError",
    }
    for name, message in said.items():
        # A class must not be a way around a policy on a kind that is not the operator's own.
        obj = config_map(name, labels={"checked": "", "trimtab.dev/class": "other"})
        if fail_open:
            cluster.apply(obj)
        else:
            refused = str(refusal_of(cluster.apply, obj))
            assert message in refused and "hunter2" not in refused
    assert "hunter2" in caplog.text and cluster.get("v1/Secret", "side-effect") is None


def test_copies_are_asked_only_about_their_own_namespace_and_class(cluster):
    def colour(where, name, **labels):
        return where.apply(kettle(name, {"labels": labels}))["spec"].get("colour")

    with Cluster(cluster.kubeconfig) as other:
        cluster.run(kettles("red"))
        cluster.run(kettles("yellow"), operator_class="canary")
        assert colour(other, "unserved") is None
        other.run(kettles("blue"))
        assert colour(cluster, "a") == "red"
        assert colour(cluster, "blank", **{"trimtab.dev/class": ""}) == "red"
        assert colour(cluster, "b", **{"trimtab.dev/class": "canary"}) == "yellow"
        assert colour(cluster, "c", **{"trimtab.dev/class": "unserved"}) is None
        assert colour(other, "a") == "blue"
    handed_over = {"metadata": {"labels": {"trimtab.dev/class": "canary"}}, "spec": {"colour": None}}
    assert cluster.patch(Kettle, "a", handed_over)["spec"]["colour"] == "yellow"


def test_only_a_user_who_may_use_a_class_avoids_the_validator_by_naming_it(cluster, control_plane):
    def as_guest(*words):
        command = [control_plane.program("kubectl"), "--kubeconfig", cluster.kubeconfig, "--cache-dir="]
        done = subprocess.run([*command, "--as=guest", "-n", cluster.namespace, *words], capture_output=True)
        return done.stderr.decode()

    def allow(name, group, resource, verbs):
        rule = {"apiGroups": [group], "resources": [resource], "verbs": verbs}
        cluster.apply(manifest(f"{RBAC}/v1/Role", name, rules=[rule]))
        role, user = {"apiGroup": RBAC, "kind": "Role", "name": name}, {"kind": "User", "name": "guest"}
        cluster.apply(manifest(f"{RBAC}/v1/RoleBinding", name, roleRef=role, subjects=[user]))

    cluster.run(kettles())
    allow("kettles", "admission.trimtab.dev", "kettles", ["*"])
    cluster.apply(kettle("a", {"labels": {"precious": "", "trimtab.dev/class": "nobody"}}, litres=20))
    grow = ["patch", "kettles.admission.trimtab.dev/a", "--type=merge", '-p={"spec": {"litres": 30}}']
    cluster.eventually(lambda: "too much for guest" in as_guest(*grow))
    assert "It is precious" in as_guest("delete", grow[1])
    allow("classes", "trimtab.dev", "classes", ["use"])
    cluster.eventually(lambda: not as_guest(*grow))


def test_a_review_that_bypasses_the_api_server_is_refused_and_the_registered_path_echoes_its_uid(cluster):
    cluster.run(kettles())
    registered = cluster.get(VALIDATING, f"kettles.{cluster.namespace}.local.trimtab.dev")
    url = URL(registered["webhooks"][0]["clientConfig"]["url"])
    asked = {"uid": "17", "operation": "CREATE", "userInfo": {}, "object": kettle(litres=10)}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": asked}
    for path in (url.parent.path, f"{url.parent.path}/{'0' * 32}"):
        assert call_directly(url.port, path, body=review)[0] == 403
    status, text = call_directly(url.port, url.path, body=review)
    assert status == 200 and '"uid":"17","allowed":false' in text
    assert call_directly(url.port, url.path, body={"request": 1})[0] == 400


def test_a_validator_is_a_plain_function_to_its_unit_test():
    small, large = (Kettle(name="a", spec=KettleSpec(litres=litres)) for litres in (1, 9))
    check_kettle(large, request := Request())
    assert request.warnings == ["Nearly full."]
    with pytest.raises(PermanentError, match="shrink"):
        check_kettle(small, Request(operation="update", old=large))
    with pytest.raises(UserError, match="no cluster"):
        _ = request.client


def test_a_plan_with_no_cluster_can_ask_the_same_functions():
    operator = Operator("kettles")
    operator.validator(Kettle)(check_kettle)
    operator.defaulter(KETTLE)(lambda obj, request: obj | {"spec": {"litres": obj["spec"]["litres"] * 2}})
    assert asyncio.run(admitted(declaration_of(operator), kettle(litres=4)))["spec"] == {"litres": 8}
    with pytest.raises(UserError, match="10 litres is too much"):
        asyncio.run(admitted(declaration_of(operator), kettle(litres=5)))
    with pytest.raises(UserError, match="cannot shrink"):
        asyncio.run(admitted(declaration_of(operator), kettle(litres=1), old=kettle(litres=3)))


def test_an_operator_that_serves_nothing_loads_no_server(control_plane):
    script = f"""
import sys
from trimtab.operator.runtime import loading, manager, settings
chosen = settings.OperatorSettings(kubeconfig={str(control_plane.kubeconfig)!r})
manager.Runtime(loading.load_operator({str(WIDGET_APP)!r}), chosen)
costly = {{"aiohttp.web", "cryptography", "trimtab.operator.runtime.webhook_server"}}
sys.exit(" ".join(sys.modules.keys() & costly) or 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_local_run_that_is_killed_leaves_no_webhook_or_api(cluster, tmp_path):
    (tmp_path / "app.py").write_text(f"""
from trimtab import *
class Gauge(Resource[Model, Model], group="{cluster.namespace}.trimtab.dev", version="v1"): pass
operator = Operator("killed")
operator.api(Gauge, "list")(lambda request: [])
@operator.validator("v1/ConfigMap")
def refuse(obj, request): raise PermanentError("Not now.")
""")
    flags = ["--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace]
    with process(trimtab("operator", "run", tmp_path / "app.py", *flags), tmp_path / "log") as running:
        cluster.eventually(lambda: "Answering the API server" in (tmp_path / "log").read_text())
        assert "Not now." in str(refusal_of(cluster.apply, config_map("a")))
        api = ("apiregistration.k8s.io/v1/APIService", f"v1.{cluster.namespace}.trimtab.dev")
        alias = cluster.get(*api)["spec"]["service"]
        running.kill()
    cluster.wait_gone(*api)
    cluster.wait_gone("v1/Service", alias["name"], namespace=alias["namespace"])
    cluster.eventually(lambda: isinstance(outcome(cluster.apply, config_map("a")), dict))


class Size(Model):
    replicas: int = 1


class Heads(Model):
    heads: int = 1


class Herd(
    Resource[Heads, Heads], group="admission.trimtab.dev", version="v1", scale=("spec.heads", "status.heads")
):
    pass


class Flock(
    Resource[Size, Size],
    group="admission.trimtab.dev",
    version="v1",
    scale=("spec.replicas", "status.replicas"),
):
    pass


def test_a_write_to_scale_is_validated_like_an_update_of_the_object(cluster):
    operator = Operator("flocks")

    @operator.validator(Flock)
    def stay_odd(given, request):
        if given.spec.replicas % 2 == 0:
            raise PermanentError(f"From {request.old.spec.replicas} to an even {given.spec.replicas}.")

    @operator.validator("apps/v1/Deployment", labels="guarded")
    def stay_up(given, request):
        if not given["spec"]["replicas"]:
            raise PermanentError("It must stay up.")

    @operator.validator(herd := "admission.trimtab.dev/v1/Herd")
    def stay_small(given, request):
        if given["spec"]["heads"] > 5:
            raise PermanentError("Too many heads.")

    cluster.apply(Herd.__crd__)
    cluster.wait(CRD, "herds.admission.trimtab.dev")

    def scale(kind, name, replicas):
        return cluster.patch(kind, name, {"spec": {"replicas": replicas}}, subresource="scale")

    flock, workload = "admission.trimtab.dev/v1/Flock", "apps/v1/Deployment"
    with cluster.run(operator):
        cluster.apply(manifest(flock, "a", spec={}))
        scale(flock, "a", 3)
        assert "From 3 to an even 0." in str(refusal_of(scale, flock, "a", 0))
        assert cluster.get(flock, "a")["spec"] == {"replicas": 3}
        cluster.apply(deployment("free"))
        cluster.apply(deployment("kept") | {"metadata": {"name": "kept", "labels": {"guarded": ""}}})
        scale(workload, "free", 0)
        assert "It must stay up." in str(refusal_of(scale, workload, "kept", 0))
        cluster.apply(manifest(herd, "a", spec={}))
        scale(herd, "a", 5)
        assert "Too many heads." in str(refusal_of(scale, herd, "a", 6))
        # As if the operator were down: the API server calls a path that it refuses.
        name = f"flocks.{cluster.namespace}.local.trimtab.dev"
        down = cluster.get(VALIDATING, name)["webhooks"]
        for entry in down:
            entry["clientConfig"]["url"] += "x"
        cluster.apply(manifest(VALIDATING, f"down.{name}", webhooks=down))
        try:
            cluster.eventually(lambda: "failed calling webhook" in str(outcome(scale, workload, "kept", 2)))
        finally:
            cluster.delete(VALIDATING, f"down.{name}")
    reads = [
        (*rule["apiGroups"], *rule["resources"], *rule["verbs"])
        for rule in served_rules(declaration_of(operator))
    ]
    assert reads == [
        ("admission.trimtab.dev", "flocks", "get"),
        ("admission.trimtab.dev", "herds", "get"),
        ("apps", "deployments", "get"),
    ]
