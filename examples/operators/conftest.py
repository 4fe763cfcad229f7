"""Fixtures that the examples' tests share. `cluster` comes with trimtab."""

import os
import shutil
import socket

import pytest

from trimtab.testing import Cluster


@pytest.fixture(scope="session")
def installed():
    """`installed("knotd", "sudo apt-get install knot")` is the program's path.

    Without the program the test is skipped, and the reason says how to install it. In CI it fails.
    """

    def find(program, install_command):
        # Debian keeps servers in /usr/sbin, which only root has on its PATH.
        if path := shutil.which(program) or shutil.which(program, path="/usr/sbin"):
            return path
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        return give_up(f"{program} is not installed. Run: {install_command}")

    return find


@pytest.fixture
def neighbour(cluster):
    """Another team's namespace in the same cluster."""
    with Cluster(cluster.kubeconfig) as other:
        yield other


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
