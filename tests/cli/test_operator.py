import base64
import json
import os
import subprocess
import urllib.request

import psutil
import pytest
import yaml
from kube.faults import edited_kubeconfig
from kube.samples import (
    CONFIG_MAP,
    SECRET,
    WIDGET_APP,
    config_map,
    kubectl,
    manifest,
    process,
    trimtab,
)
from support.shipping import refusal

from trimtab.operator.runtime.leader_election import LEASE
from trimtab.testing.control_plane import free_port

WIDGET = "examples.trimtab.dev/v1/Widget"
HEADER = "from trimtab import *\noperator = Operator('app')\n"


def run(cluster, app, *flags):
    config = edited_kubeconfig(
        cluster.kubeconfig, cluster.kubeconfig.with_name(cluster.namespace), namespace=cluster.namespace
    )
    return trimtab("operator", "run", app, "--kubeconfig", config, "-n", cluster.namespace, *flags)


def fetch(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as response:
            return response.read().decode()
    except OSError:
        return ""


def listening_sockets(pid):
    return [each for each in psutil.Process(pid).net_connections() if each.status == psutil.CONN_LISTEN]


def test_the_example_runs_opens_no_port_and_stops_on_term(cluster, tmp_path):
    log = tmp_path / "log"
    with process(run(cluster, WIDGET_APP), log) as operator:
        cluster.eventually(lambda: "Watching" in log.read_text())
        cluster.apply(manifest(WIDGET, "a", spec={"size": 3}))
        kubectl(cluster, "wait", "widget/a", "--for=condition=Ready", "--timeout=60s")
        assert cluster.get(CONFIG_MAP, "a")["data"] == {"size": "3", "color": "red"}
        assert not listening_sockets(operator.pid)
        assert listening_sockets(cluster._plane._processes["etcd"].pid)
        operator.terminate()
        assert operator.wait(60) == 0
    assert cluster.list(LEASE) == []


def test_a_mistyped_namespace_is_pointed_out(cluster, tmp_path):
    log = tmp_path / "log"
    with process(run(cluster, WIDGET_APP, "-n", "mistyped"), log):
        cluster.eventually(lambda: 'There is no namespace "mistyped"' in log.read_text())


def test_a_leader_serves_probes_and_hands_over_on_term(cluster, tmp_path):
    ports, logs = [free_port(), free_port()], [tmp_path / "first", tmp_path / "second"]
    with process(run(cluster, WIDGET_APP, "--leader-elect", "--listen", ports[0]), logs[0]) as first:
        cluster.eventually(lambda: "Leading" in logs[0].read_text() and fetch(ports[0], "/readyz"))
        # In a pod, election and JSON logs need no flag.
        in_pod = {**os.environ, "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
        with process(run(cluster, WIDGET_APP, "--listen", ports[1]), logs[1], env=in_pod):
            cluster.eventually(
                lambda: '"message": "Standing by' in logs[1].read_text() and fetch(ports[1], "/readyz")
            )
            cluster.apply(manifest(WIDGET, "a", spec={"size": 1}))
            done = 'controller_runtime_reconcile_total{controller="widget",result="success"}'
            cluster.eventually(lambda: f"{done} 1.0" in fetch(ports[0], "/metrics"))
            assert f"{done} 0.0" in fetch(ports[1], "/metrics")
            idle = 'workqueue_longest_running_processor_seconds{controller="widget",name="widget"} 0.0'
            assert idle in fetch(ports[1], "/metrics")
            assert fetch(ports[0], "/healthz") == "ok\n"
            first.terminate()
            assert first.wait(60) == 0
            assert "Handed over" in logs[0].read_text()
            cluster.apply(manifest(WIDGET, "a", spec={"size": 2}))
            cluster.wait(CONFIG_MAP, "a", lambda child: child["data"]["size"] == "2")
            assert f'leader_election_master_status{{name="widgets.{cluster.namespace}"}} 1.0' in fetch(
                ports[1], "/metrics"
            )


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_logs_and_events_never_hold_a_secrets_data(cluster, tmp_path, log_format):
    (tmp_path / "operator.py").write_text(
        f"import base64\n{HEADER}"
        "@operator.reconciler('v1/ConfigMap', labels='leaky', reads=['v1/Secret'])\n"
        "def reconcile(_, context):\n"
        "    secret = context.get('v1/Secret', 'login')\n"
        "    context.log.info('Found %s', secret)\n"
        "    int(base64.b64decode(secret['data']['password']))\n"
    )
    cluster.apply(manifest(SECRET, "login", stringData={"password": "correct horse"}))
    cluster.apply(config_map("a", labels={"leaky": "yes"}))
    with process(run(cluster, tmp_path / "operator.py", "-v", "--log-format", log_format), tmp_path / "log"):
        events = cluster.eventually(lambda: cluster.events("a"))
    log = (tmp_path / "log").read_text()
    for text in (log, str(events)):
        assert "invalid literal for int() with base 10: b" in text and "[redacted]" in text
        assert "correct horse" not in text and base64.b64encode(b"correct horse").decode() not in text
    if log_format == "json":
        assert any(json.loads(line).get("name") == "a" for line in log.splitlines()[:-1])


def test_a_dead_background_task_ends_the_process(cluster, tmp_path):
    sabotage = "from trimtab.operator.cache.store import KindStore\nKindStore.listed = lambda *_: 1 / 0\n"
    (tmp_path / "app.py").write_text(WIDGET_APP.read_text() + sabotage)
    done = subprocess.run(run(cluster, tmp_path / "app.py"), capture_output=True, text=True, timeout=120)
    assert (done.returncode, "A background task died" in done.stderr) == (1, True)


def test_manifests_prints_the_crds_of_a_module():
    command = trimtab("operator", "manifests", "widget:operator", "--crds")
    printed = subprocess.run(command, cwd=WIDGET_APP.parent, capture_output=True, check=True).stdout
    assert [crd["metadata"]["name"] for crd in yaml.safe_load_all(printed)] == [
        "widgets.examples.trimtab.dev"
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "app.py: no such file"),
        ("", "no Operator here"),
        ("def broken(:", "app.py:1: invalid syntax"),
        ("\nimport nothing_so_named", "app.py:2: ModuleNotFoundError"),
        ("\nraise SystemExit('no key')", "app.py:2: SystemExit: no key"),
        (f"{HEADER}other = Operator('other')", "Choose one: app.py:operator, app.py:other"),
        (f"{HEADER}operator.reconciler('ConfigMap')", 'app.py:3: "ConfigMap" is not a kind'),
        (f"{HEADER}operator.reconciler('v1/Deployment')", 'Write "apps/v1/Deployment"'),
        (f"{HEADER}class Spec: ...\nResource[Spec, Model]", "'Spec'>. Make it a subclass of Model."),
    ],
)
def test_an_app_that_does_not_load_is_named_with_its_line(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    if source is not None:
        (tmp_path / "app.py").write_text(source)
    assert message in refusal("run", "app.py")


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (HEADER, ["app.py"], "has no reconciler"),
        ("", [WIDGET_APP, "--kubeconfig=none"], "No kubeconfig at none"),
        ("", [WIDGET_APP, "--kubeconfig=closed"], "Cannot reach the API server at https://127.0.0.1"),
        ("", [WIDGET_APP, "--namespace="], "not the name of a namespace"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(control_plane, tmp_path, source, arguments, message):
    (tmp_path / "app.py").write_text(source)
    edited_kubeconfig(
        control_plane.kubeconfig, tmp_path / "closed", cluster={"server": f"https://127.0.0.1:{free_port()}"}
    )
    done = subprocess.run(
        trimtab("operator", "run", *arguments), cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode != 0
    assert message in done.stderr and "Traceback" not in done.stderr
