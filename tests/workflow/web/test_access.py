"""What a browser gives away to other servers on the page's host."""

import http.server
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect


@pytest.fixture
def neighbour():
    """Another port's address, and the headers that it was sent."""
    heard = []

    class Listener(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers)
            self.send_response_only(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<p>Another server")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Listener) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", heard
        server.shutdown()


def test_neither_the_cookie_nor_a_download_link_gives_access(project, ui, browser, neighbour):
    project.workflow("tasks: {t: {run: echo made > out, outputs: [out]}}")
    run, (elsewhere, heard) = project.run().json["run"], neighbour
    with browser.new_context() as context:
        context.new_page().goto(ui.address)
        # A link with a wrong token does not sign the browser out, and a new tab needs none.
        page = context.new_page()
        page.goto(f"{ui.origin}/?token=wrong")
        expect(page.locator("tbody .name")).to_have_text([run])
        page.goto(f"{ui.origin}/runs/{run}?task=t&tab=outputs")
        link = urlsplit(page.get_by_role("link", name="Download out").get_attribute("href"))
        assert context.request.get(f"{ui.origin}{link.geturl()}").text() == "made\n"
        page.goto(elsewhere)
        assert page.evaluate("[localStorage.length, sessionStorage.length, document.cookie]") == [0, 0, ""]

    cookie = heard[0]["Cookie"]
    headers, value = {"Cookie": cookie, "Origin": ui.origin}, cookie.partition("=")[2]
    for query in ({"token": None}, {"token": value}, {"token": None, "key": value}):
        assert ui.request("/api/runs", headers=headers, **query).status == 401
        assert ui.request(f"/api/runs/{run}/resume", "POST", headers, **query).status == 401
    assert ui.request(link.path, token=None, **dict(parse_qsl(link.query))).status == 401


def test_a_browser_without_the_token_is_told_what_to_open(ui, browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{ui.origin}/compare/?token=old&q=a")
        expect(page.get_by_role("alert")).to_contain_text("Open the address it printed")
        assert page.url == f"{ui.origin}/compare?q=a"
        context.new_page().goto(ui.address)
        page.bring_to_front()
        expect(page.get_by_role("heading", level=1)).to_have_text("Compare 0 runs")
        expect(page.get_by_role("alert")).to_have_count(0)
