import itertools
import json

import pytest
from support.shipping import by_name, operator_command, refusal

from trimtab import Operator
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.api.rbac import is_namespaced, plural_of

IMAGE = "registry.example/notes:1"
ONLY_THE_OPERATOR = "--selector=app.kubernetes.io/component=operator"


def printed(app, *flags):
    return operator_command("manifests", app, "--image", IMAGE, *flags).stdout


def test_every_built_in_kind_gets_the_plural_and_scope_that_the_server_gives_it(kubectl):
    operator, checked = Operator("any"), 0
    groups = [
        each["preferredVersion"]["groupVersion"]
        for each in json.loads(kubectl("get", "--raw", "/apis"))["groups"]
    ]
    for version in ("v1", *(each for each in groups if "." not in each or ".k8s.io/" in each)):
        served = json.loads(kubectl("get", "--raw", f"/apis/{version}" if "/" in version else "/api/v1"))
        for resource in served["resources"]:
            assert (
                is_namespaced(declaration_of(operator), version.rpartition("/")[0], resource["name"])
                == resource["namespaced"]
            )
            if "/" not in resource["name"]:
                assert (
                    plural_of(declaration_of(operator), f"{version}/{resource['kind']}") == resource["name"]
                )
                checked += 1
    assert checked > 50


@pytest.mark.parametrize("confined", [False, True])
def test_the_account_is_enough_and_no_more_and_uninstalling_spares_the_objects(
    cluster, project, kubectl, app, name, confined
):
    account, kind = f"{name}-operator-blue", f"{name}.example.com/v1/Note"
    home = cluster.namespace if confined else f"{account}-system"
    text = printed(app(), "--class", "blue", *(["-n", home] if confined else []))
    kubectl("apply", "--server-side", "-f", "-", given=text)
    kubectl(
        "wait",
        "--for=condition=Established",
        f"crd/notae.{name}.example.com",
        f"crd/boards.{name}.example.com",
    )
    (pod,) = cluster.eventually(lambda: cluster.list("v1/Pod", home))
    assert pod["spec"]["serviceAccountName"] == account

    kubectl.act_as(project, home, account)
    running = project.start(
        "operator", "run", "app.py", *pod["spec"]["containers"][0]["args"], "--leader-elect"
    )
    for bare, title in (("Note", "kept"), ("Note", "gone"), ("Board", name)):
        metadata = {"name": title, "labels": {"trimtab.dev/class": "blue"}}
        version = f"{name}.example.com/v1"
        cluster.apply({"apiVersion": version, "kind": bare, "metadata": metadata, "spec": {"text": title}})
    for title in ("kept", "gone"):
        cluster.wait(kind, title, lambda note: note["status"]["phase"] == "Active")
    cluster.patch(kind, "kept", {"spec": {"text": "renamed"}})
    cluster.wait_gone("v1/ConfigMap", "kept")
    kubectl("delete", f"notae.{name}.example.com/gone", "-n", cluster.namespace, "--timeout=60s")
    assert cluster.eventually(lambda: cluster.events("kept"))[0]["reason"] == "Noted"
    cluster.eventually(lambda: [e for e in cluster.list("v1/Event", "default") if e.get("message") == name])
    log = running.so_far().out + running.so_far().err
    assert "Leading" in log and "Missing permission" not in log

    assert kubectl.may(home, account, "create", "configmaps", "-n", "default") == (not confined)
    for request in (
        "get secrets",
        "patch leases/another",
        "patch namespaces",
        "patch customresourcedefinitions",
    ):
        assert not kubectl.may(home, account, *request.split(), "-n", home)
    assert not kubectl.may(home, account, "delete", f"notae.{name}.example.com", "-n", home)

    running.process.terminate()
    running.finish()
    kubectl("delete", "-f", "-", ONLY_THE_OPERATOR, "--wait=false", given=text)
    assert cluster.get("apps/v1/Deployment", account, home) is None
    assert cluster.get(kind, "kept") and cluster.get("v1/ConfigMap", "renamed")
    cluster.patch(kind, "kept", {"metadata": {"finalizers": None}})


def test_no_two_installs_share_an_object_or_select_each_other_s_pods(app):
    path = app(serving=True)
    scopes = [
        "",
        "--class a",
        "--class b",
        "-n a",
        "-n a-b",
        "-n a --class b",
        "-n a --class b-c",
        "-n a-b --class c",
    ]
    installs = {scope: by_name(printed(path, *scope.split())) for scope in scopes}
    for (one, ours), (other, theirs) in itertools.combinations(installs.items(), 2):
        shared = {kind for kind, _, _ in ours.keys() & theirs.keys()} - {"CustomResourceDefinition"}
        # A cluster has one server for an API, which no install with a class claims.
        assert shared == (set() if "--class" in one + other else {"APIService"})
        deployments = [each for each in (*ours.values(), *theirs.values()) if each["kind"] == "Deployment"]
        first, second = ((d["metadata"]["namespace"], d["spec"]["selector"]) for d in deployments)
        assert first != second


def test_the_longest_names_are_accepted_by_the_server(cluster, project, kubectl):
    path = project.write(
        "long.py",
        f"from trimtab import Operator\noperator = Operator('{'n' * 63}')\n"
        "operator.validator('v1/Secret')(lambda secret, request: None)",
    )
    text = printed(path, "-n", cluster.namespace, "--class", "c" * 15)
    assert "service/nnn" in kubectl("apply", "--dry-run=server", "-f", "-", given=text)
    assert "has room for 15 characters" in refusal("manifests", path, "--image", IMAGE, "--class", "c" * 16)


def test_the_plural_of_somebody_else_s_kind_is_said_to_be_a_guess(project):
    path = project.write(
        "app.py",
        "from trimtab import Operator\noperator = Operator('admin')\n"
        "operator.reconciler('apps/v1/Deployment', owns=['db.example/v1/Redis'])(lambda a, b: None)",
    )
    result = operator_command("manifests", path, "--image", IMAGE)
    assert result.stderr.count("\n") == 1 and 'db.example/v1/Redis "redises"' in result.stderr
    assert ("ClusterRole", "", "admin") not in by_name(result.stdout), "That one is Kubernetes' own."


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give --image IMAGE, or --crds"),
        ("--image=", "not the name of an image"),
        ("--image=$(HOME)", "not the name of an image"),
        ("--image=a --namespace=", "not the name of a namespace"),
        ("--image=a --crds", "--crds cannot go with --image"),
        ("--image=a --helm=chart -n team", "--helm cannot go with --namespace"),
        ("--image=a --olm=bundle --class=blue", "--olm cannot go with --class"),
        ("--image=a --version=1.0.0", "--version is for"),
        ("--image=a --helm=chart --version=latest", '"latest" must be like 1.2.3'),
    ],
)
def test_mistaken_flags_are_named(app, project, monkeypatch, flags, message):
    monkeypatch.chdir(project.root)
    assert message in refusal("manifests", app(), *flags.split())
    assert not (project / "chart").exists() and not (project / "bundle").exists()


def test_an_operator_with_nothing_to_do_is_refused(project):
    path = project.write("app.py", "from trimtab import Operator\noperator = Operator('idle')")
    assert "has no reconciler" in refusal("manifests", path, "--image", IMAGE)
