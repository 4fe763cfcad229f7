"""Real nodes, with the operator in a pod under its own account."""

import os

import pytest
from lab import sites
from support.project import Project, eventually

from trimtab.testing import Cluster

SECONDS = 480


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    if os.environ.get("TRIMTAB_TEST_KUBECONFIG"):
        yield sites.given()
    else:
        with sites.emulated(tmp_path_factory.mktemp("lab")) as made:
            yield made


@pytest.fixture(scope="session")
def operator(site, tmp_path_factory):
    with (
        Project(tmp_path_factory.mktemp("install") / "folder") as project,
        Cluster(site.kubeconfig) as cluster,
    ):
        project.environment["KUBECONFIG"] = str(site.kubeconfig)
        project.trimtab("install", "--image", site.trimtab_image, "--roiergasias")
        cluster.wait("apps/v1/Deployment", "trimtab", namespace="trimtab-system", timeout=300)


@pytest.fixture
def cluster(site, operator, project):
    """A `restricted` namespace. Its pods and `project` hold the store's keys."""
    project.environment |= site.keys | {"KUBECONFIG": str(site.kubeconfig)}
    with Cluster(site.kubeconfig) as made:
        level = {"pod-security.kubernetes.io/enforce": "restricted"}
        made.patch("v1/Namespace", made.namespace, {"metadata": {"labels": level}})
        metadata = {"name": "trimtab-store"}
        made.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": site.pod_keys})
        yield made


@pytest.fixture
def store(site, cluster):
    """An empty prefix."""
    return f"{site.store}/{cluster.namespace}"


class Following:
    """`trimtab run --cluster`, with the patience that emulated nodes need."""

    def __init__(self, started):
        self._started = started

    def await_line(self, text):
        started = self._started
        eventually(lambda: text in started.so_far().err or started.process.poll() is not None, SECONDS)
        assert text in started.so_far().err, started.so_far()

    def finish(self, code=0):
        try:
            self._started.process.wait(SECONDS)
        finally:
            print(self._started.so_far())  # pytest shows it if the test fails.
        return self._started.finish(code)


@pytest.fixture
def start_on_cluster(project, cluster):
    command = ["run", "--cluster", "-n", cluster.namespace, "--json"]
    return lambda *words: Following(project.start(*command, *words))


@pytest.fixture
def run_on_cluster(start_on_cluster):
    return lambda *words, code=0: start_on_cluster(*words).finish(code)
