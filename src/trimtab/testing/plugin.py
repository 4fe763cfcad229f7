"""The pytest fixtures `control_plane` and `cluster`."""

import os
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from trimtab.testing.cluster import Cluster
    from trimtab.testing.control_plane import ControlPlane


@pytest.fixture(scope="session")
def control_plane() -> Iterator["ControlPlane"]:
    """A real control plane, shared by the session's tests."""
    from trimtab.testing.control_plane import ControlPlane

    with tempfile.TemporaryDirectory(prefix="trimtab-cluster-") as folder, ControlPlane(folder) as plane:
        yield plane


@pytest.fixture
def cluster(request: pytest.FixtureRequest) -> Iterator["Cluster"]:
    """A new namespace in `control_plane`, or in the cluster that TRIMTAB_TEST_KUBECONFIG names."""
    from trimtab.testing.cluster import Cluster

    where = os.environ.get("TRIMTAB_TEST_KUBECONFIG") or request.getfixturevalue("control_plane")
    with Cluster(where) as made:
        yield made
