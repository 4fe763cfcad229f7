"""Fixtures for the conftest of each folder that needs them."""

import pytest
from kube.faults import FaultProxy


@pytest.fixture
def proxy(cluster, tmp_path):
    started = FaultProxy(cluster, tmp_path / "through-proxy")
    yield started
    started.close()
