import re
import signal
import urllib.request
from pathlib import Path

import pytest
from kube.samples import kubectl, manifest, process, trimtab

from trimtab.operator.api.crds import crds
from trimtab.operator.api.operator import declaration_of
from trimtab.operator.serving.aggregated import check_apis
from trimtab.testing.control_plane import free_port

DOCS = Path(__file__).parents[3] / "docs/operators"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["admission.md", "versions.md", "aggregated-apis.md"])
def test_a_pages_operator_is_accepted_and_passes_the_pages_test(page):
    scope = {"__name__": __name__}
    exec("\n".join(blocks(page, "python")), scope)
    crds(declaration_of(scope["operator"]))
    check_apis(declaration_of(scope["operator"]))
    (test,) = [value for name, value in scope.items() if name.startswith("test_")]
    test()


def test_a_local_run_answers_and_leaves_nothing_when_stopped(cluster, tmp_path):
    def running():
        return process(trimtab("operator", "run", app, *flags), log)

    def wait_answering():
        cluster.eventually(lambda: "Answering the API server" in log.read_text())

    def left():
        kinds = "validatingwebhookconfigurations,mutatingwebhookconfigurations"
        return kubectl(cluster, "get", kinds, "-l", "trimtab.dev/temporary", "-o", "name").split()

    app, log, port = tmp_path / "app.py", tmp_path / "log", free_port()
    app.write_text(blocks("admission.md", "python")[0])
    flags = ["--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace, "--listen", port]
    volume = manifest("example.com/v1/Volume", "a", spec={"gigabytes": 1})
    with running() as started:
        wait_answering()
        assert len(left()) == 2
        assert cluster.apply(volume)["spec"]["owner"] == "admin"
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as metrics:
            counted = 'webhook_requests_total{code="200",webhook="/default/volume.example.com"} 1'
            assert counted in metrics.read().decode()
        started.send_signal(signal.SIGTERM)
        assert started.wait(60) == 0
    assert not left() and "warns" not in log.read_text()
