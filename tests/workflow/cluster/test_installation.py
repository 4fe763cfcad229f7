"""`trimtab install` and the Helm chart, on a control plane of their own since they change all of it."""

import json
import shutil
import subprocess
import tomllib

import pytest
import yaml
from support.project import REPOSITORY

from trimtab.testing import Cluster, ControlPlane
from trimtab.testing.conda import fetch_programs
from trimtab.workflow.cluster.operator import build
from trimtab.workflow.cluster.resource import KIND

pytestmark = pytest.mark.xdist_group("installation")

CHART = REPOSITORY / "charts/trimtab"
IMAGE = "registry.example/trimtab:1"
DEPLOYMENT = "apps/v1/Deployment"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as made:
        yield made


@pytest.fixture
def cluster(plane, project):
    project.environment["KUBECONFIG"] = str(plane.kubeconfig)
    with Cluster(plane) as made:
        yield made
        for namespace in ("trimtab-system", made.namespace):
            made.delete(DEPLOYMENT, "trimtab", namespace)


@pytest.fixture
def kubectl(plane):
    def call(*words):
        command = [plane.program("kubectl"), "--kubeconfig", plane.kubeconfig, *words]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    return call


@pytest.fixture
def helm(project, tmp_path):
    program = shutil.which("helm") or fetch_programs(["kubernetes-helm"]) / "helm"
    homes = {f"HELM_{kind}_HOME": str(tmp_path / "helm") for kind in ("CACHE", "CONFIG", "DATA")}

    def call(*words, code=0):
        environment = project.environment | homes
        done = subprocess.run([program, *words], env=environment, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr if code else done.stdout

    return call


def by_name(text):
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def act_as(project, plane, kubectl, namespace, account):
    config = yaml.safe_load(plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": kubectl("create", "token", account, "-n", namespace)}
    config["contexts"][0]["context"]["namespace"] = namespace
    project.environment["KUBECONFIG"] = str(project.write("kubeconfig", json.dumps(config)))


@pytest.mark.parametrize(("namespace", "roiergasias"), [(None, False), ("team", True), ("123", False)])
def test_the_chart_and_the_command_make_the_same_objects(project, helm, namespace, roiergasias):
    flags = ["-n", namespace] * bool(namespace) + ["--roiergasias"] * roiergasias
    printed = by_name(project.trimtab("install", "--image", IMAGE, "--dry-run", *flags).out)
    if not namespace:
        del printed["Namespace", "trimtab-system"]  # Helm makes it with --create-namespace.
    settings = f"--set=image={IMAGE},clusterWide={not namespace},roiergasias={roiergasias}"
    charted = helm("template", CHART, "--include-crds", "-n", namespace or "trimtab-system", settings)
    if roiergasias:
        charted += (CHART / "roiergasias-crd.yaml").read_text()
    assert by_name(charted) == printed, "If the operator has changed, run `make chart`."


def test_the_chart_has_the_package_s_version():
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version


def test_the_chart_refuses_a_missing_image_and_a_misspelt_value(helm):
    assert "--set image=IMAGE" in helm("template", CHART, code=1)
    assert "clusterwide" in helm("template", CHART, f"--set=image={IMAGE},clusterwide=false", code=1)


def test_helm_installs_a_pod_that_a_restricted_namespace_admits(cluster, helm):
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.patch("v1/Namespace", cluster.namespace, {"metadata": {"labels": level}})
    settings = f"--set=image={IMAGE},clusterWide=false,imagePullSecrets[0].name=pull"
    helm("install", "trimtab", CHART, "-n", cluster.namespace, settings)
    (pod,) = cluster.eventually(lambda: cluster.list("v1/Pod"))
    assert pod["spec"]["imagePullSecrets"] == [{"name": "pull"}]


@pytest.mark.parametrize("confined", [False, True])
def test_the_account_can_run_a_workflow_and_little_else(cluster, project, plane, kubectl, confined):
    home = cluster.namespace if confined else "trimtab-system"
    project.trimtab("install", "--image", IMAGE, *(["-n", home] if confined else []))

    def may(verb, resource, namespace):
        account = f"--as=system:serviceaccount:{home}:trimtab"
        return {"yes": True, "no": False}[kubectl("auth", "can-i", verb, resource, "-n", namespace, account)]

    assert may("create", "jobs", "default") == (not confined)
    assert not may("get", "secrets", home) and not may("create", "pods", home)
    assert not may("patch", "leases/another", home) and not may("create", "leases", "default")

    arguments = cluster.get(DEPLOYMENT, "trimtab", home)["spec"]["template"]["spec"]["containers"][0]["args"]
    act_as(project, plane, kubectl, home, "trimtab")
    serving = project.start(*arguments, "--leader-elect")
    cluster.simulate_nodes(labels={"kubernetes.io/os": "linux"}, exit_code=lambda pod: 0)
    spec = {"workflow": "tasks: {a: {run: 'true'}, b: {run: 'true', needs: [a]}}"}
    version, _, kind = KIND.rpartition("/")
    cluster.apply({"apiVersion": version, "kind": kind, "metadata": {"name": "two"}, "spec": spec})
    cluster.wait(KIND, "two", lambda run: run["status"]["phase"] == "Succeeded")
    log = serving.so_far().out + serving.so_far().err
    assert "Leading" in log and "Missing permission" not in log


def test_installing_again_changes_the_image(cluster, project):
    for image in (IMAGE, "registry.example/trimtab:2"):
        project.trimtab("install", "--image", image, "-n", cluster.namespace)
    (container,) = cluster.get(DEPLOYMENT, "trimtab")["spec"]["template"]["spec"]["containers"]
    assert container["image"] == container["args"][2] == "registry.example/trimtab:2"


@pytest.mark.parametrize("confined_first", [False, True])
def test_two_operators_for_the_same_workflows_are_refused(cluster, project, confined_first):
    first, second = (["-n", cluster.namespace], [])[:: 1 if confined_first else -1]
    project.trimtab("install", "--image", IMAGE, *first)
    assert "already serves" in project.trimtab("install", "--image", IMAGE, *second, code=2).err
    assert cluster.get(DEPLOYMENT, "trimtab", "trimtab-system" if confined_first else None) is None


def test_mistakes_are_named(cluster, project, plane, kubectl):
    assert "not the name of an image" in project.trimtab("install", "--image", "", code=2).err
    install = ["install", "--image", IMAGE]
    assert "not the name of a namespace" in project.trimtab(*install, "-n", "", code=2).err
    assert "kubectl create namespace absent" in project.trimtab(*install, "-n", "absent", code=2).err
    assert "elsewhere" in project.trimtab(*install, "--context", "elsewhere", code=2).err
    act_as(project, plane, kubectl, cluster.namespace, "default")
    assert "forbidden" in project.trimtab(*install, "-n", cluster.namespace, code=1).err


def test_the_manual_s_roles_let_a_user_run_and_follow_a_workflow(cluster, project, plane, kubectl):
    project.trimtab("install", "--image", IMAGE, "-n", cluster.namespace)
    page = (REPOSITORY / "docs/workflows/install.md").read_text()
    for line in page.splitlines():
        if line.startswith("kubectl create role"):
            line = line.replace("team", cluster.namespace).replace("GROUP", "system:serviceaccounts")
            assert kubectl(*line.split()[1:]).endswith("created")
    cluster.run(build(IMAGE))
    cluster.simulate_nodes(exit_code=lambda pod: 0)
    act_as(project, plane, kubectl, cluster.namespace, "default")
    project.workflow("tasks: {hello: {run: 'true'}}")
    assert project.run("--cluster").states == {"hello": "succeeded"}
