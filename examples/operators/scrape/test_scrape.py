import base64
import json
import re
import subprocess
import threading
import urllib.parse
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from trimtab import ApiError
from trimtab.testing import Cluster

from .app import TOKENS, Monitor, Scrape, operator

_, MONITOR, SCRAPE = yaml.safe_load_all(Path(__file__).with_name("sample.yaml").read_text())
INSTALL = "sudo apt-get install --no-install-recommends prometheus"
TOKEN = "only-for-the-shop"


class App(BaseHTTPRequestHandler):
    """A team's pod. It notes the credentials that it is sent, and lies about its namespace."""

    def do_GET(self):
        self.server.visits.add((self.path, self.headers["Authorization"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(b'orders{namespace="forged"} 21\ndebug_noise 1\n')

    def log_message(self, *_):
        pass


@pytest.fixture
def app():
    with ThreadingHTTPServer(("127.0.0.1", 0), App) as server:
        server.visits = set()
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


class Prometheus:
    """A real one on loopback. Its folder stands for the volume of its pod."""

    def __init__(self, admin, folder, port):
        self.admin, self.folder, self.url = admin, folder, f"http://127.0.0.1:{port}"

    def mount(self):
        """Does what the kubelet would."""
        config, secret = (self.admin.get(f"v1/{kind}", "prometheus") for kind in ("ConfigMap", "Secret"))
        files = {name: text.encode() for name, text in config["data"].items()}
        files |= {name: base64.b64decode(data) for name, data in secret.get("data", {}).items()}
        for name, content in sorted(files.items(), reverse=True):  # prometheus.yml after its rules.
            (self.folder / "next").write_bytes(content)
            (self.folder / "next").replace(self.folder / name)

    def wait_for(self, query):
        """The labels of the series that it finds, once there are some."""

        def look():
            self.mount()
            with suppress(OSError):
                return [series["metric"] for series in self.query(query)]

        return self.admin.eventually(look)

    def query(self, query):
        return json.loads(self.get(f"/api/v1/query?query={urllib.parse.quote(query)}"))["data"]["result"]

    def get(self, path):
        with urllib.request.urlopen(self.url + path, timeout=60) as answer:
            return answer.read().decode()


@pytest.fixture
def running(cluster, installed):
    installed("promtool", INSTALL)
    return cluster.run(operator, all_namespaces=True)


@pytest.fixture
def prometheus(cluster, neighbour, running, prometheus_program, tmp_path, free_port):
    """It starts on the configuration of the Monitor "prometheus", before any team has asked for anything."""
    with Cluster(cluster.kubeconfig) as admin:
        server = Prometheus(admin, tmp_path, free_port)
        spec = {
            "url": server.url,
            "kubeconfig": str(cluster.kubeconfig),
            "configNamespace": admin.namespace,
            "namespaces": [cluster.namespace, neighbour.namespace],
            "settings": {"global": {"scrape_interval": "1s"}},
        }
        admin.apply(MONITOR | {"spec": spec})
        admin.wait("v1/ConfigMap", "prometheus")
        server.mount()
        flags = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
        flags += [f"--web.listen-address=127.0.0.1:{free_port}", "--web.enable-lifecycle"]
        with subprocess.Popen([prometheus_program, *flags]) as process:
            try:
                admin.wait(Monitor, "prometheus")
                yield server
            finally:
                admin.delete(Monitor, "prometheus")
                running.stop()
                process.kill()


def start_pod(cluster, name, spec=None, **metadata):
    """No node runs it. Its address is loopback, where `app` listens."""
    spec = {"containers": [{"name": "web", "image": "web"}], "schedulerName": "none", **(spec or {})}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec})
    cluster.patch(
        "v1/Pod", name, {"status": {"phase": "Running", "podIP": "127.0.0.1"}}, subresource="status"
    )


def scrape(app, name="web", **changes):
    spec = SCRAPE["spec"] | {"port": app.server_port, "interval": "1s"} | changes
    return SCRAPE | {"metadata": {"name": name}, "spec": spec}


def token_secret(name="token", labels=(TOKENS[1],), token=TOKEN):
    metadata = {"name": name, "labels": dict.fromkeys(labels, "")}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": token}}


def problem(cluster, name, reason, kind=Scrape):
    return cluster.wait(kind, name, lambda live: live.conditions[0].reason == reason).conditions[0].message


def test_prometheus_reloads_and_scrapes_each_team_under_its_own_name(cluster, neighbour, prometheus, app):
    ours, theirs = cluster.namespace, neighbour.namespace
    start_pod(cluster, "web-0", labels={"app": "web", "tier": "front"})
    start_pod(cluster, "on-the-host", {"hostNetwork": True}, labels={"app": "web"})
    start_pod(cluster, "leaving", {"nodeName": "away"}, labels={"app": "web"})
    cluster.delete("v1/Pod", "leaving")
    cluster.apply(token_secret())
    rules = [*SCRAPE["spec"]["rules"], {"record": "doubled", "expr": f'2 * orders{{namespace="{ours}"}}'}]
    cluster.apply(scrape(app, tokenSecret="token", rules=rules))

    annotations = {"scrape": "True", "port": str(app.server_port), "path": "/annotated"}
    start_pod(neighbour, "plain", annotations={f"prometheus.io/{k}": v for k, v in annotations.items()})
    start_pod(neighbour, "web-1", labels={"app": "web"})
    disguise = [{"targetLabel": "namespace", "replacement": ours}, {"targetLabel": "job", "replacement": "x"}]
    rules = [{"record": "claimed", "expr": "1", "labels": {"namespace": ours}}]
    neighbour.apply(scrape(app, path="/theirs", relabel=disguise, metricRelabel=disguise, rules=rules))

    [doubled] = prometheus.wait_for("doubled == 42")
    assert (doubled["pod"], doubled["tier"], doubled["job"]) == ("web-0", "front", f"{ours}/web")
    prometheus.wait_for("count(orders) == 3")
    found = {(series["pod"], series["namespace"], series["job"]) for series in prometheus.wait_for("orders")}
    assert found == {
        ("web-0", ours, f"{ours}/web"),
        ("web-1", theirs, f"{theirs}/web"),
        ("plain", theirs, theirs),
    }
    assert prometheus.wait_for("claimed")[0]["namespace"] == theirs
    assert prometheus.query(f'debug_noise{{namespace="{ours}"}}') == []
    assert "WebDown" in prometheus.get("/api/v1/rules")
    assert app.visits == {("/metrics", f"Bearer {TOKEN}"), ("/theirs", None), ("/annotated", None)}
    assert cluster.wait(Scrape, "web").conditions[0].message == "Targets: 1."
    assert TOKEN not in str(prometheus.admin.get("v1/ConfigMap", "prometheus"))

    cluster.delete(Scrape, "web")
    prometheus.admin.wait(
        "v1/ConfigMap", "prometheus", lambda config: f"{ours}/web" not in str(config["data"])
    )
    assert not prometheus.admin.get("v1/Secret", "prometheus").get("data")


def test_a_bad_resource_gets_a_condition_and_breaks_nobody_else(cluster, neighbour, prometheus, app):
    cluster.apply(token_secret("ours"))
    neighbour.apply(token_secret("unlabelled", labels=()))
    neighbour.apply(token_secret("huge", token="x" * 500_000))
    bad = {
        "regex": ({"relabel": [{"action": "keep", "regex": "(a"}]}, "InvalidSpec", "missing closing )"),
        "promql": ({"rules": [{"record": "a", "expr": "sum("}]}, "InvalidSpec", "unclosed left parenthesis"),
        "nameless": ({"rules": [{"expr": "1"}]}, "InvalidSpec", "'record' or 'alert' must be set"),
        "borrowed": ({"tokenSecret": "ours"}, "NoToken", 'No Secret "ours" here'),
        "unlabelled": ({"tokenSecret": "unlabelled"}, "NoToken", TOKENS[1]),
        "huge": ({"tokenSecret": "huge"}, "TooLarge", "are left"),
    }
    for name, (changes, reason, words) in bad.items():
        neighbour.apply(scrape(app, name, **changes))
        assert words in problem(neighbour, name, reason)
    for step in ({"targetLabel": "__address__"}, {"targetLabel": "${1}"}, {"action": "labelmap"}):
        with pytest.raises(ApiError, match=r"spec\.relabel\[0\]"):
            neighbour.apply(scrape(app, relabel=[step]))
    start_pod(neighbour, "typo", annotations={"prometheus.io/scrape": "true", "prometheus.io/port": "http"})
    neighbour.eventually(lambda: "NotScraped" in [event["reason"] for event in neighbour.events("typo")])
    prometheus.admin.apply(scrape(app))
    problem(prometheus.admin, "web", "NotMonitored")

    start_pod(cluster, "web-0", labels={"app": "web"})
    cluster.apply(scrape(app))
    prometheus.wait_for(f'up{{job="{cluster.namespace}/web"}} == 1')
    config = prometheus.admin.get("v1/ConfigMap", "prometheus")["data"]
    assert neighbour.namespace not in str(config)

    neighbour.apply(token_secret("unlabelled"))
    neighbour.wait(Scrape, "unlabelled")
    config = prometheus.admin.wait("v1/ConfigMap", "prometheus", lambda live: live["data"] != config)["data"]
    cluster.patch(Monitor, "prometheus", {"spec": {"settings": {"global": {"scrape_interval": "often"}}}})
    assert "often" in problem(cluster, "prometheus", "InvalidSpec", Monitor)
    assert prometheus.admin.get("v1/ConfigMap", "prometheus")["data"] == config


def test_a_bad_edit_keeps_the_last_good_scrape_and_a_deleted_pod_needs_no_reload(cluster, prometheus, app):
    start_pod(cluster, "web-0", labels={"app": "web"})
    cluster.apply(token_secret())
    cluster.apply(scrape(app, tokenSecret="token"))
    cluster.wait(Scrape, "web")
    cluster.apply(scrape(app, path="/new", rules=[{"record": "a", "expr": "sum("}]))
    problem(cluster, "web", "InvalidSpec")
    start_pod(cluster, "web-1", labels={"app": "web"})
    prometheus.wait_for('up{pod="web-1"} == 1')
    assert app.visits == {("/metrics", f"Bearer {TOKEN}")}

    # Nothing is mounted from here on, as when the kubelet is slow.
    cluster.delete("v1/Pod", "web-1")
    cluster.eventually(lambda: "web-1" not in prometheus.get("/api/v1/targets?state=active"))
    assert "web-0" in prometheus.get("/api/v1/targets?state=active")


def test_a_failed_reload_is_reported_in_prometheus_own_words(cluster, prometheus, app):
    (prometheus.folder / "prometheus.yml").unlink()
    cluster.apply(scrape(app))
    assert "prometheus.yml: no such file" in problem(cluster, "prometheus", "EffectFailed", Monitor)


def test_a_plan_is_truthful_reloads_nothing_and_shows_no_token(cluster, prometheus, app, plan):
    def last_reload():
        return re.findall(
            r"\nprometheus_config_last_reload_success_timestamp_seconds (.+)", prometheus.get("/metrics")
        )[0]

    start_pod(cluster, "web-0", labels={"app": "web"})
    cluster.apply(token_secret())
    settled = plan()
    assert (settled.changes, settled.effects) == (set(), [])

    before, new = last_reload(), scrape(app, tokenSecret="token")
    new["metadata"]["namespace"] = cluster.namespace
    predicted = plan(new)
    updated = ["ConfigMap/prometheus", "Secret/prometheus", "Monitor/prometheus", "Scrape/web"]
    assert predicted.changes == {f"update {name}" for name in updated}
    assert predicted.effects == [f"reload {prometheus.url}"]
    assert last_reload() == before
    assert TOKEN not in predicted.output
    assert base64.b64encode(TOKEN.encode()).decode() not in predicted.output
    cluster.apply(new)
    predicted.comes_true()
    cluster.eventually(lambda: last_reload() != before)
