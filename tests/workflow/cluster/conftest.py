import pytest
from support.stand_in import StandIn

from trimtab.workflow.cluster.operator import build


@pytest.fixture
def operator(cluster):
    return cluster.run(build("trimtab:test"))


@pytest.fixture
def remote(cluster, operator, project, tmp_path):
    """The flags for a cluster whose simulated node runs the real runner, with a folder as the store."""
    project.environment |= {"KUBECONFIG": str(cluster.kubeconfig)}
    with StandIn(cluster, tmp_path / "pods", dict(project.environment)) as node:
        project.node = node
        project.environment["TRIMTAB_STORE"] = f"file://{tmp_path}/store"
        yield ["--cluster", "-n", cluster.namespace]
