"""Real nodes, with the operator in a pod under its own account."""

import os

import pytest
from lab import sites
from support.project import Project

from trimtab.testing import Cluster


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
        project.trimtab("install", "--image", site.trimtab_image)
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


@pytest.fixture
def run_on_cluster(project, cluster):
    def run(*words, code=0):
        started = project.start("run", "--cluster", "-n", cluster.namespace, "--json", *words)
        try:
            started.process.wait(480)
        finally:
            print(started.so_far())  # pytest shows it if the test fails.
        return started.finish(code)

    return run
