import pytest
import yaml
from support.shipping import by_name, container_of, helm, operator_command, refusal

from trimtab.operator.runtime.loading import load_operator
from trimtab.operator.runtime.manager import Runtime
from trimtab.operator.runtime.settings import OperatorSettings
from trimtab.testing.background import RunningOperator
from trimtab.testing.control_plane import free_port

IMAGE = "registry.example:5000/notes@sha256:" + "1234e5" * 10 + "1234"
DEPLOYMENT = "apps/v1/Deployment"


def write_chart(project, app):
    operator_command("manifests", app, "--image", IMAGE, "--helm", project / "chart")
    return project / "chart"


@pytest.mark.parametrize(("namespace", "operator_class"), [("", ""), ("", "true"), ("123", ""), ("y", "1e3")])
def test_the_chart_makes_what_the_command_prints(project, app, name, namespace, operator_class):
    path = app(serving=True)
    flags = ["-n", namespace] * bool(namespace) + ["--class", operator_class] * bool(operator_class)
    printed = by_name(operator_command("manifests", path, "--image", IMAGE, *flags).stdout)
    home = namespace or next(title for kind, _, title in printed if kind == "Namespace")
    printed.pop(("Namespace", "", home), None)  # Helm makes it with --create-namespace.
    printed |= by_name(operator_command("manifests", path, "--crds").stdout)  # These cannot name the Service.
    values = [f"--set=clusterWide={not namespace},upgradeCrds=false", f"--set-string=class={operator_class}"]
    chart = write_chart(project, path)
    assert by_name(helm(project, "template", chart, "--include-crds", "-n", home, *values)) == printed


def test_text_stays_text_and_values_are_checked(project, app):
    description = 'Says {{ fail "rendered" }}: "yes"\n# and é'
    project.write("pyproject.toml", f"[project]\nversion = '1.2rc1'\ndescription = '''{description}'''")
    chart = write_chart(project, app(serving=True))
    assert "0 chart(s) failed" in helm(project, "lint", "--strict", chart)
    shown = yaml.safe_load(helm(project, "show", "chart", chart))
    assert shown["version"] == "1.2.0-rc.1" and shown["description"].split() == description.split()

    values = {"image": 'a: "{{ fail }}"\n- b', "env": [{"name": "A", "value": "{{ 1 }}\nno"}], "replicas": 0}
    text = helm(project, "template", chart, "-f", project.write("values.yaml", yaml.safe_dump(values)))
    (deployment,) = (each for each in by_name(text).values() if each["kind"] == "Deployment")
    assert (container_of(deployment)["image"], container_of(deployment)["env"]) == (
        values["image"],
        values["env"],
    )
    assert deployment["spec"]["replicas"] == 0
    assert helm(project, "template", chart, "--kube-version=1.29.1-gke.1")
    assert "1.29" in helm(project, "template", chart, "--kube-version=1.28.9", code=1)
    for mistake in ("clusterwide=false", "class=Blue", "image="):
        assert mistake.partition("=")[0] in helm(project, "template", chart, "--set", mistake, code=1)


def test_an_upgrade_reaches_the_crds_and_uninstalling_spares_the_objects(
    cluster, project, kubectl, app, name
):
    home, account, kind = cluster.namespace, f"{name}-operator", f"{name}.example.com/v1/Note"
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.patch("v1/Namespace", home, {"metadata": {"labels": level}})
    where = ["-n", home, f"--kubeconfig={cluster.kubeconfig}"]
    path = app()
    assert "serves all namespaces." in helm(project, "install", "main", write_chart(project, path), *where)
    cluster.eventually(lambda: cluster.list("v1/Pod"))
    note = {"apiVersion": f"{name}.example.com/v1", "kind": "Note", "metadata": {"name": "kept"}}
    cluster.apply({**note, "spec": {"text": "kept"}})
    older = project.root.parent / "older"
    (project / "chart").rename(older)

    newer = path.read_text().replace("    phase: str", "    added: int = 0\n    phase: str")
    newer = newer.replace("phase=phase", "phase=phase, added=1").replace("Board", "Wall")
    helm(project, "upgrade", "main", write_chart(project, project.write("app.py", newer)), *where)
    kubectl.act_as(project, home, account)
    running = project.start("operator", "run", "app.py")
    cluster.wait(kind, "kept", lambda note: note["status"]["added"] == 1)
    assert kubectl("get", "crd", f"walls.{name}.example.com")
    assert not kubectl.may(home, account, "patch", "customresourcedefinitions/others.example.com")
    running.process.terminate()
    running.finish()

    helm(project, "install", "old", older, "--set=class=old,clusterWide=false", "--skip-crds", *where)
    assert not kubectl.may(
        home, f"{account}-old", "patch", f"customresourcedefinitions/notae.{name}.example.com"
    )
    helm(project, "uninstall", "main", *where)
    assert [each["metadata"]["name"] for each in cluster.list(DEPLOYMENT)] == [f"{account}-old"]
    helm(project, "uninstall", "old", *where)
    assert cluster.get(kind, "kept")["status"]["added"] == 1
    cluster.patch(kind, "kept", {"metadata": {"finalizers": None}})


def test_an_older_chart_does_not_replace_the_crd_of_an_operator_that_has_run(
    cluster, project, kubectl, app, name
):
    where, path = ["-n", cluster.namespace, f"--kubeconfig={cluster.kubeconfig}"], app()
    older = write_chart(project, path).rename(project.root.parent / "older")
    newer = project.write(
        "app.py", path.read_text().replace("    phase: str", "    added: int = 0\n    phase: str")
    )
    helm(project, "install", "main", write_chart(project, newer), *where)
    cluster.run(load_operator(str(newer))).stop()
    assert "conflict" in helm(project, "install", "old", older, "--set=class=old", *where, code=1)
    assert "added" in kubectl("get", "crd", f"notae.{name}.example.com", "-o=jsonpath={.spec.versions}")
    helm(project, "uninstall", "main", *where)


def test_an_operator_that_serves_registers_itself_and_leaves_nothing_behind(
    cluster, project, kubectl, app, name
):
    home, account, path = cluster.namespace, f"{name}-operator", app(serving=True)
    # With no pod the Service has no endpoint, so the API server calls nobody.
    where = ["-n", home, f"--kubeconfig={cluster.kubeconfig}"]
    release = ["main", write_chart(project, path), "--set=replicas=0,clusterWide=false", *where]
    admission, configuration = "admissionregistration.k8s.io/v1", f"{account}.{home}.trimtab.dev"
    registrations = {
        f"{admission}/ValidatingWebhookConfiguration": configuration,
        f"{admission}/MutatingWebhookConfiguration": configuration,
        "apiregistration.k8s.io/v1/APIService": f"v1.pins.{name}.example.com",
    }

    def trusting():
        return all("caBundle" in str(cluster.get(*each)) for each in registrations.items())

    helm(project, "install", *release)
    try:
        assert container_of(cluster.get(DEPLOYMENT, account))["args"] == [
            "--namespace",
            home,
            "--service",
            account,
        ]
        kubectl.act_as(project, home, account)
        settings = OperatorSettings(
            kubeconfig=project.environment["KUBECONFIG"],
            namespace=home,
            service=account,
            leader_elect=True,
            https=("127.0.0.1", free_port()),
        )
        with RunningOperator(Runtime(load_operator(str(path)), settings)) as running:
            cluster.eventually(lambda: trusting() and not running.problems())
        certificates = cluster.get("v1/Secret", f"{account}-tls")["data"]
        helm(project, "upgrade", *release)
        assert trusting() and cluster.get("v1/Secret", f"{account}-tls")["data"] == certificates
    finally:
        helm(project, "uninstall", "main", *where)
    assert not any(cluster.get(*each) for each in registrations.items())
    kubectl("delete", "crd", f"notae.{name}.example.com")


def test_writing_again_drops_what_is_outdated_and_keeps_the_user_s_files(project, app, name):
    chart = write_chart(project, app(serving=True))
    own = project.write("chart/templates/monitor.yaml", "kind: PodMonitor")
    assert (chart / "templates/serving.yaml").exists()
    write_chart(project, app())
    assert own.exists() and not (chart / "templates/serving.yaml").exists()
    write_chart(project, project.write("app.py", app().read_text().replace("Board", "Wall")))
    assert sorted(path.name.partition(".")[0] for path in chart.glob("crds/*")) == ["notae", "walls"]

    project.write("chart/values.yaml", "mine: true")
    for folder, message in (
        (chart, "did not generate"),
        (project.root, "other things"),
        (own, "not a folder"),
    ):
        assert message in refusal("manifests", app(), "--image", IMAGE, "--helm", folder)
    assert project.read("chart/values.yaml") == "mine: true"
