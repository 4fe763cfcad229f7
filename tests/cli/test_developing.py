"""`trimtab operator plan`, `explain` and `run --reload`, as commands."""

import json
import logging
import subprocess
from unittest import mock

import psutil
import pytest
import yaml
from click.testing import CliRunner
from kube.faults import edited_kubeconfig
from kube.samples import CONFIG_MAP, WIDGET_APP, kubectl, manifest, process, trimtab

from trimtab.cli.operator import operator
from trimtab.errors import UserError
from trimtab.operator.logs import formatting
from trimtab.testing.control_plane import free_port
from trimtab.workflow.cluster.controller.operator import build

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
    """In this process, whose logging it must leave alone."""
    with (
        mock.patch.object(formatting, "configure"),
        mock.patch.object(logging.getLogger("trimtab"), "setLevel"),
    ):
        done = CliRunner().invoke(operator, list(map(str, arguments)), input=input)
    assert "Traceback" not in done.stderr
    if isinstance(error := done.exception, UserError):  # As `main` reports it.
        return subprocess.CompletedProcess(arguments, 2, done.stdout, f"{done.stderr}{error}\n")
    assert isinstance(error, SystemExit | None), error
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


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
        words = trimtab("operator", "plan", app, "--file=-", "--json", *where)
        wrong = subprocess.run(words, input=WIDGET.replace("3", "-1"), capture_output=True, text=True)
        assert wrong.returncode == 2 and wrong.stderr.count("stdin:1: Widget/a: the server refuses it") == 1
        assert json.loads(wrong.stdout) == {"format": 1, "error": wrong.stderr.splitlines()[-1]}
        moved = kubectl(cluster, "label", "widget/a", "trimtab.dev/class=next", "--dry-run=client", "-oyaml")
        handed = command("plan", app, "--class=next", "-f", "-", *where, input=moved)
        assert handed.stdout.endswith("1 object reconciled: 1 to update.\n") and "note:" not in handed.stdout
        assert "└── ConfigMap/a  ready\n" in command("explain", app, "widget/a", *where).stdout

        app.write_text(f"{source}\ndef broken(:\n")
        cluster.eventually(lambda: "Waiting for a change" in log.read_text())
        assert "invalid syntax" in log.read_text()
        app.write_text(source.replace("str(widget.spec.size)", "str(widget.spec.size * 2)"))
        cluster.wait(CONFIG_MAP, "a", lambda child: child["data"]["size"] == "6")
        (child,) = psutil.Process(supervisor.pid).children()
        supervisor.terminate()
        assert supervisor.wait(60) == 0 and not child.is_running()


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
    quoted = command("plan", WIDGET_APP, "--offline", "-f-", input=WIDGET.replace("3", "'3'"))
    assert quoted.stderr == "stdin:1: Widget/a: spec.size must be of type integer, not string.\n"


def test_a_server_that_is_away_is_an_error_and_not_a_change(control_plane, tmp_path):
    server = {"server": f"https://127.0.0.1:{free_port()}"}
    config = edited_kubeconfig(control_plane.kubeconfig, tmp_path / "closed", cluster=server)
    done = command("plan", WIDGET_APP, "--kubeconfig", config, "--json")
    assert done.returncode == 2 and "Cannot reach" in done.stderr
    assert json.loads(done.stdout) == {"format": 1, "error": done.stderr.splitlines()[-1]}


def test_a_roiergasias_object_is_planned_with_no_flag():
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "app:1"}]}
    workflow = {"name": "w", "yaml": "task:\n  - sequential: [{print: [hello]}]"}
    spec = {"workflowYAML": workflow, "jobTemplate": {"spec": {"template": {"spec": pod}}}}
    given = json.dumps(manifest("batch.ankursoni.github.io/v1/Workflow", "a", spec=spec))
    done = command("plan", "trimtab:workflows", "--runner-image=t:1", "--offline", "-f-", input=given)
    assert done.returncode == 1 and "kind: Job" in done.stdout, done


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
