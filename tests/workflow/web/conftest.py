import pytest
from support.browser import Ui, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def ui(project):
    started = Ui(project)
    yield started
    started.stop()


@pytest.fixture
def page(browser, ui):
    with ui.visit(browser) as opened:
        yield opened
