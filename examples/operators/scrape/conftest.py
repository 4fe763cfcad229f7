"""The Prometheus that the tests run."""

import pytest

from trimtab.testing.conda import fetch_programs


@pytest.fixture(scope="session")
def prometheus_program():
    """From conda-forge, since Debian builds its own without Kubernetes discovery."""
    return fetch_programs(["prometheus=2.34"]) / "prometheus"
