"""`trimtab operator plan`, `explain` and `run --reload`, as commands."""

import json
import subprocess

import psutil
import pytest
import yaml
from kube.faults import edited_kubeconfig
from kube.samples import CONFIG_MAP, WIDGET_APP, kubectl, process, trimtab

from trimtab.errors import UserError
from trimtab.operator.preview.files import read_objects
from trimtab.testing.control_plane import free_port
from trimtab.workflow.cluster.operator import build

WIDGET = "apiVersion: examples.trimtab.dev/v1\nkind: Widget\nmetadata: {name: a}\nspec: {size: 3}\n"
RUN = """
apiVersion: trimtab.dev/v1alpha1
kind: Workflow
metadata: {name: run}
spec:
  workflow: "tasks: {a: {run: x}, b: {run: x, needs: [a]}}"
  patches:
    - kind: Job
      merge: {spec: {template: {spec: {containers: [{name: main, env: [{name: SEED, value: "7"}]}]}}}}
"""


def command(*arguments, input=None):
    done = subprocess.run(trimtab("operator", *arguments), input=input, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


def test_an_edit_is_planned_applied_explained_and_its_code_reloaded(cluster, tmp_path):
    app, log, source = tmp_path / "code/app.py", tmp_path / "log", WIDGET_APP.read_text()
    app.parent.mkdir()
    app.write_text(f"{source}\nprint('noise')\n")
    where = ["--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace]
    with process(trimtab("operator", "run", app, "--reload", *where), log) as supervisor:
        cluster.eventually(lambda: "Watching" in log.read_text())
        kubectl(cluster, "apply", "-f", "-", input=WIDGET)
        kubectl(cluster, "wait", "widget/a", "--for=condition=Ready", "--timeout=60s")

        same = command("plan", app, "--json", *where)
        assert (same.returncode, json.loads(same.stdout)["changed"]) == (0, False)
        edit = command("plan", app, "-f", "-", *where, input=WIDGET.replace("3", "4"))
        assert edit.returncode == 1 and "  update ConfigMap/a\n" in edit.stdout
        assert "    -  size: '3'\n    +  size: '4'\n" in edit.stdout
        assert edit.stdout.endswith("1 object reconciled: 2 to update.\n")
        wrong = command("plan", app, "-f", "-", *where, input=WIDGET.replace("3", "-1"))
        assert wrong.returncode == 2 and wrong.stderr.count("stdin:1: Widget/a: the server refuses it") == 1
        moved = kubectl(cluster, "label", "widget/a", "trimtab.dev/class=next", "--dry-run=client", "-oyaml")
        handed = command("plan", app, "--class=next", "-f", "-", *where, input=moved)
        assert handed.stdout.endswith("1 object reconciled: 1 to update.\n") and "note:" not in handed.stdout
        assert "└─ ConfigMap/a  ready\n" in command("explain", app, "widget/a", *where).stdout

        app.write_text(f"{source}\ndef broken(:\n")
        cluster.eventually(lambda: "Waiting for a change" in log.read_text())
        assert "invalid syntax" in log.read_text()
        app.write_text(source.replace("str(widget.spec.size)", "str(widget.spec.size * 2)"))
        cluster.wait(CONFIG_MAP, "a", lambda child: child["data"]["size"] == "6")
        (operator,) = psutil.Process(supervisor.pid).children()
        supervisor.terminate()
        assert supervisor.wait(60) == 0 and not operator.is_running()


def test_a_reloaded_operator_does_not_outlive_its_command(cluster, tmp_path):
    log, where = tmp_path / "log", ["--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace]
    with process(trimtab("operator", "run", "widget", "--reload", *where), log, cwd=WIDGET_APP.parent):
        cluster.eventually(lambda: "Watching" in log.read_text())
    cluster.eventually(lambda: "Stopping" in log.read_text())


def test_offline_prints_manifests_that_a_server_accepts(cluster, tmp_path):
    done = command(
        "plan", WIDGET_APP, "--offline", "--kubeconfig=none", "-n", cluster.namespace, "-f-", input=WIDGET
    )
    assert done.returncode == 1
    assert [child["data"] for child in yaml.safe_load_all(done.stdout)] == [{"size": "3", "color": "red"}]
    kubectl(cluster, "apply", "--dry-run=server", "-f", "-", input=done.stdout)
    invalid = command("plan", WIDGET_APP, "--offline", "-f-", input=WIDGET.replace("3", "-1"))
    assert invalid.returncode == 2 and "Widget/a in default: spec.size:" in invalid.stderr


def test_a_server_that_is_away_is_an_error_and_not_a_change(control_plane, tmp_path):
    server = {"server": f"https://127.0.0.1:{free_port()}"}
    config = edited_kubeconfig(control_plane.kubeconfig, tmp_path / "closed", cluster=server)
    done = command("plan", WIDGET_APP, "--kubeconfig", config)
    assert done.returncode == 2 and "Cannot reach" in done.stderr


def test_the_workflow_operator_is_planned_patched_and_explained(cluster):
    where = ["--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace, "--json"]
    done = command("plan", "trimtab:workflows", "--runner-image=trimtab:test", "-f-", *where, input=RUN)
    assert done.returncode == 1, done.stderr
    planned = {change["kind"]: change for change in json.loads(done.stdout)["parents"][0]["changes"]}
    pod = planned["batch/v1/Job"]["after"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["env"] == [{"name": "SEED", "value": "7"}]

    cluster.run(build("trimtab:test"))
    kubectl(cluster, "apply", "-f", "-", input=RUN)
    job = cluster.wait("batch/v1/Job", planned["batch/v1/Job"]["name"], lambda _: True)
    assert job["spec"]["template"]["spec"]["containers"][0]["env"] == pod["containers"][0]["env"]
    # The runner makes the cache key from the order.
    assert "SEED" in str(cluster.get(CONFIG_MAP, job["metadata"]["name"])["data"])
    tree = json.loads(command("explain", "trimtab:workflows", "workflow/run", *where).stdout)["tree"]
    assert {child["kind"]: child["state"] for child in tree["children"]}["batch/v1/Job"] == "waiting"
    with pytest.raises(AssertionError, match="is immutable"):
        kubectl(cluster, "apply", "-f", "-", input=RUN.replace('"7"', '"8"'))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "there is no object in it"),
        (b"a: [", "f.yaml:1:5: this is not valid YAML"),
        (b"\xff\xff", "Save it as UTF-8"),
        (b"- a", "f.yaml:1: this is not an object"),
        (b"kind: Widget", "The object Widget has no apiVersion"),
        (b"tasks: {}", "The object has no apiVersion"),
        (WIDGET.encode() + b"spec: {}", 'f.yaml:5:1: this is not valid YAML: "spec" is given twice'),
        (WIDGET.replace("a}", "a, labels: {debug: y}}").encode(), "must be a map of strings"),
        (b"a: &a [*a]", "aliases expand too far"),
    ],
)
def test_a_bad_file_is_named_with_the_place(tmp_path, content, message):
    (tmp_path / "f.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_objects([str(tmp_path / "f.yaml")])


def test_files_are_read_as_kubectl_reads_them(tmp_path):
    exported = yaml.safe_load(WIDGET) | {"status": {"ready": True}}
    (tmp_path / "1.json").write_text(json.dumps({"kind": "List", "items": [exported]}, indent="\t"))
    (tmp_path / "2.yaml").write_text(
        f"---\n{WIDGET}---\n".replace("\n", "\r\n"), encoding="utf-16", newline=""
    )
    (tmp_path / "3.yml").write_text(WIDGET.replace("3", "2026-01-02"), encoding="utf-8-sig")
    (tmp_path / "notes.txt").write_text("Not a manifest.")
    first, second, dated = (given.manifest for given in read_objects([str(tmp_path)]))
    assert first == second == yaml.safe_load(WIDGET) and dated["spec"] == {"size": "2026-01-02"}
