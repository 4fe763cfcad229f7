"""Drives the real `trimtab ui`: with plain requests, or in a real Chromium."""

import contextlib
import http.client
import json
import os
import shutil
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from support.project import eventually

_OFFLINE = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
_PATIENCE_MILLISECONDS = 60_000


@contextlib.contextmanager
def chromium():
    """Playwright keeps an event loop running in this thread, so do not hold it beyond a module."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if "CI" in os.environ else pytest.skip)("Chromium is missing: apt-get install chromium")
    expect.set_options(timeout=_PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        yield browser
        browser.close()


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Ui:
    def __init__(self, project, *flags):
        self.started = project.start("ui", "--port", "0", *flags)
        eventually(lambda: self.started.so_far().out.endswith("\n") or self.started.process.poll())
        assert self.started.process.poll() is None, self.started.so_far()
        self.address = self.started.so_far().out.strip()
        self.origin, _, self.token = self.address.partition("/?token=")
        self.port = urlsplit(self.origin).port

    def request(self, path, method="GET", headers=None, **query):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            given = {
                name: value for name, value in ({"token": self.token} | query).items() if value is not None
            }
            target = f"{path}?{urlencode(given)}"
            connection.request(method, target, headers=headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, path, **query):
        answer = self.request(f"/api/{path}", **query)
        assert answer.status == 200, answer.body
        return json.loads(answer.body)

    def post(self, path, **query):
        return self.request(f"/api/{path}", "POST", {"Origin": self.origin}, **query)

    def stop(self):
        self.started.process.terminate()
        self.started.finish()

    @contextlib.contextmanager
    def visit(self, browser):
        """Fails if a script throws, the page's policy is broken, or a request goes anywhere else."""
        problems = []
        size = {"width": 1280, "height": 1000}
        with browser.new_context(base_url=self.origin, reduced_motion="reduce", viewport=size) as context:
            context.set_default_timeout(_PATIENCE_MILLISECONDS)
            page = context.new_page()
            page.on("pageerror", lambda error: problems.append(error.stack or error.message))
            page.on("console", lambda said: "Failed to load" in said.text or problems.append(said.text))
            page.on("request", lambda made: made.url.startswith(self.origin) or problems.append(made.url))
            page.goto(self.address)
            try:
                yield page
            finally:
                assert not problems, problems


def box(page, task):
    return page.locator(".box").filter(has=page.get_by_text(task, exact=True))


def confirm(page, button, answer):
    page.get_by_role("button", name=button, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name=answer, exact=True).click()


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("link", name=label, exact=True).click()
    return started.value
