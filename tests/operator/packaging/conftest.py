import secrets
from pathlib import Path

import pytest
from support.shipping import Kubectl

APPS = Path(__file__).parent / "apps"


@pytest.fixture
def kubectl(control_plane):
    return Kubectl(control_plane)


@pytest.fixture
def name():
    """The operator's, and part of its group, so that tests can share a cluster."""
    return f"notes{secrets.token_hex(3)}"


@pytest.fixture
def app(project, name):
    """Writes the operator of apps/notes.py, and with `serving` adds apps/serving.py to it."""

    def write(*, serving=False):
        text = (APPS / "notes.py").read_text()
        if serving:
            text += (APPS / "serving.py").read_text().partition("# What follows is appended to notes.py.")[2]
        return project.write("app.py", text.replace("NAME", name))

    return write
