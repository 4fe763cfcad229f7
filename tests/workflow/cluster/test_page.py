"""`trimtab ui --cluster` in a real browser, on a real control plane with a simulated node."""

import contextlib
import http.server
import ssl
import threading

import pytest
from playwright.sync_api import expect
from support.browser import Ui, box, chromium, confirm, download

from trimtab.kube.certificates import issue

REPORT = '>> "$TRIMTAB_RESULTS"'
WORKFLOW = "trimtab.dev/v1alpha1/Workflow"


@pytest.fixture
def node(cluster, remote, tmp_path):
    """The simulated node's name. It now also hands its pods' logs to the API server, as a kubelet does."""
    stopping = threading.Event()

    class Logs(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            log, sent = tmp_path / "pods" / self.path.split("/")[3] / "work/log", 0
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(OSError):
                while not stopping.wait(0.05):
                    sent += self.wfile.write(log.read_bytes()[sent:]) if log.exists() else 0

    pair, context = issue("node", hosts=["127.0.0.1"]), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (tmp_path / "node.pem").write_bytes(pair.certificate_pem + pair.key_pem)
    context.load_cert_chain(tmp_path / "node.pem")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Logs) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        [name] = (found["metadata"]["name"] for found in cluster.list("v1/Node", labels="trimtab.dev/node"))
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.server_port}},
        }
        cluster.patch("v1/Node", name, {"status": status}, subresource="status")
        yield name
        stopping.set()
        server.shutdown()


def test_a_clusters_run_is_followed_approved_cancelled_and_resumed(project, cluster, remote, node, tmp_path):
    project.workflow(f"""
        params: {{trees: 10}}
        tasks:
          train:
            node: node1
            run: |
              echo growing $trees; until test -e {tmp_path}/go; do sleep 0.05; done; echo grown
              echo accuracy=0.9 {REPORT}; echo a,b > model.csv
            outputs: [model.csv]
          large: {{run: 'echo text=$(seq -s, 3000) {REPORT}'}}
          publish:
            approve: true
            inputs: [model.csv]
            run: cat model.csv; test $TRIMTAB_ATTEMPT = 2 || sleep 300
    """)
    ui = Ui(project, *remote)
    with chromium() as browser, ui.visit(browser) as page:
        expect(page.get_by_text("No runs yet")).to_be_visible()
        run = project.trimtab("run", "--detach", *remote).out.strip()
        page.get_by_role("link", name=run).click()
        box(page, "train").click()
        lines = page.get_by_role("region", name="Log").locator("div")
        expect(lines).to_have_text(["growing 10"])
        expect(page.locator(".attempt")).to_contain_text([f"on {node}"])

        # A pod that is taken away spends no attempt.
        [pod] = cluster.list("v1/Pod", labels="trimtab.dev/task=train")
        cluster.delete("v1/Pod", pod["metadata"]["name"])
        expect(page.locator(".attempt")).to_contain_text(["its pod was deleted", f"on {node}"])
        expect(lines).to_have_text(["growing 10"])
        (tmp_path / "go").touch()
        expect(box(page, "train")).to_have_attribute("data-state", "succeeded")
        expect(lines).to_have_text(["growing 10", "grown"])
        page.get_by_role("link", name="Outputs").click()
        assert download(page, "Download model.csv").path().read_text() == "a,b\n"
        box(page, "large").click()
        expect(page.get_by_role("region", name="Results")).to_contain_text("1,2,3,")

        confirm(page, "Approve publish", "Approve")
        box(page, "publish").click()
        expect(lines).to_have_text(["a,b"])
        confirm(page, "Cancel", "Cancel the run")
        cluster.wait(WORKFLOW, run, lambda found: found["status"]["phase"] == "Cancelled")
        # Resuming needs nothing from this machine.
        (project / "workflow.yaml").unlink()
        page.get_by_role("button", name="Resume").click()
        confirm(page, "Approve publish", "Approve")
        expect(page.locator(".heading .badge")).to_have_text("succeeded")
        resumed = page.get_by_role("heading", level=1).inner_text()
        jobs = cluster.list("batch/v1/Job", labels=f"trimtab.dev/workflow={resumed}")
        assert [job["metadata"]["labels"]["trimtab.dev/task"] for job in jobs] == ["publish"]
        box(page, "train").click()
        expect(lines).to_have_text(["growing 10", "grown"])
        train = ui.get(f"runs/{run}/timeline")["lines"][0]
        assert {span[0] for span in train["spans"]} >= {"queued", "succeeded"}

        page.goto("/")
        expect(page.locator("tbody .name")).to_have_text([resumed, run])
        expect(page.locator("tbody .value")).to_have_text(["10", "0.9"] * 2)
        assert project.trimtab("runs", *remote).out.splitlines()[1].split()[-2:] == ["10", "0.9"]
        page.get_by_label("Filter").fill("text > 1")
        # This result was too large for the run's status, so the filter has read it from the store.
        expect(page.get_by_role("alert")).to_contain_text('"large.text" is not a number')
        page.get_by_label("Filter").fill("accuracy > 0.5 and state == cancelled")
        expect(page.locator("tbody .name")).to_have_text([run])
        page.goto(f"/compare?run={run}&run=removed&run={resumed}")
        expect(page.locator(".banner")).to_contain_text("no run named removed")
        expect(page.get_by_role("row", name="large.text").locator(".value")).to_contain_text(["1,2,3,"] * 2)
        page.goto("/")
        api_version, _, kind = WORKFLOW.rpartition("/")
        broken = {"metadata": {"name": "broken"}, "spec": {"workflow": "tasks: {t: {rnu: x}}"}}
        cluster.apply({"apiVersion": api_version, "kind": kind, **broken})
        page.get_by_role("link", name="broken").click()
        expect(page.locator(".banner")).to_contain_text('Did you mean "run"?')
    ui.stop()
