"""Drives the system's Firefox over WebDriver BiDi. Playwright works only with a Firefox of its own build."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from support.project import Started, eventually

_OFF = """
    app.normandy.enabled app.shield.optoutstudies.enabled app.update.auto app.update.enabled
    browser.discovery.enabled browser.newtab.preload browser.newtabpage.enabled browser.region.update.enabled
    browser.safebrowsing.blockedURIs.enabled browser.safebrowsing.downloads.enabled
    browser.safebrowsing.malware.enabled browser.safebrowsing.phishing.enabled
    browser.safebrowsing.update.enabled browser.search.update browser.topsites.contile.enabled
    datareporting.healthreport.uploadEnabled datareporting.policy.dataSubmissionEnabled
    datareporting.usage.uploadEnabled dom.push.connection.enabled extensions.blocklist.enabled
    extensions.getAddons.cache.enabled extensions.systemAddon.update.enabled extensions.update.enabled
    media.gmp-manager.updateEnabled media.peerconnection.enabled network.captive-portal-service.enabled
    network.connectivity-service.enabled network.http.http3.enable network.prefetch-next
    network.proxy.allow_bypass network.proxy.failover_direct toolkit.telemetry.enabled
    toolkit.telemetry.unified dom.ipc.processPrelaunch.enabled
"""
_OFFLINE = dict.fromkeys(_OFF.split(), False) | {
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "browser.startup.page": 0,
    "network.dns.disabled": True,
    "network.dns.disablePrefetch": True,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "telemetry.fog.test.localhost_port": -1,
    "toolkit.telemetry.server": "",
    "network.proxy.type": 1,
}
_PATIENCE_SECONDS = 60
KEYS = {"Enter": "\ue007", "ArrowUp": "\ue013"}


@contextlib.contextmanager
def firefox(folder):
    """A tab. Every address but loopback goes to a proxy on a port where nothing listens."""
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        (pytest.fail if "CI" in os.environ else pytest.skip)(
            "Firefox is missing: apt-get install firefox-esr"
        )
    with socket.socket() as closed, _event_loop() as run, contextlib.ExitStack() as stack:
        closed.bind(("127.0.0.1", 0))
        preferences = dict(_OFFLINE)
        for kind in ("http", "ssl", "socks"):
            preferences[f"network.proxy.{kind}"] = "127.0.0.1"
            preferences[f"network.proxy.{kind}_port"] = closed.getsockname()[1]
        folder.mkdir()
        lines = (
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()
        )
        (folder / "user.js").write_text("".join(lines))
        # Without the last variable, a released Firefox ignores the server that is set for remote settings.
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "MOZ_CRASHREPORTER_DISABLE": "1"}
        environment["MOZ_REMOTE_SETTINGS_DEVTOOLS"] = "1"
        flags = ["--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
        started = Started([program, *flags], env=environment)
        stack.callback(started.close)
        address = eventually(lambda: re.search(r"listening on (ws://\S+)\n", started.so_far().err))[1]

        async def connect():
            session = aiohttp.ClientSession()
            stack.callback(lambda: run(session.close()))
            return await session.ws_connect(f"{address}/session", max_msg_size=0)

        yield Tab(run, run(connect()))


@contextlib.contextmanager
def _event_loop():
    """Runs coroutines in another thread, since Playwright may have a loop running in this one."""
    runner = asyncio.Runner()
    with ThreadPoolExecutor(1) as thread:
        try:
            yield lambda coroutine: thread.submit(runner.run, coroutine).result()
        finally:
            thread.submit(runner.close).result()


class Tab:
    def __init__(self, run, connection):
        self._run, self._connection, self._numbers = run, connection, itertools.count()
        # What scripts threw or logged.
        self.problems = []
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.getTree")["contexts"][0]["context"]
        self._send("session.subscribe", events=["log.entryAdded"], contexts=[self._context])

    def _send(self, method, **params):
        number = next(self._numbers)
        self._run(self._connection.send_json({"id": number, "method": method, "params": params}))
        while (answer := self._run(self._connection.receive_json(timeout=_PATIENCE_SECONDS))).get(
            "id"
        ) != number:
            self.problems.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def goto(self, address):
        self._send("browsingContext.navigate", context=self._context, url=address, wait="complete")

    def resize(self, width, height):
        self._send(
            "browsingContext.setViewport", context=self._context, viewport={"width": width, "height": height}
        )

    def evaluate(self, expression):
        script = f"JSON.stringify(({expression}) ?? null)"
        answer = self._send(
            "script.evaluate", expression=script, target={"context": self._context}, awaitPromise=False
        )
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map((e) => e.textContent)"
        )

    def expect(self, selector, wanted):
        """Waits until the elements have this list of texts, or until one of them holds this text."""

        def is_met():
            found = self.texts(selector)
            return found == wanted if isinstance(wanted, list) else any(wanted in text for text in found)

        try:
            eventually(is_met, _PATIENCE_SECONDS)
        except AssertionError:
            pytest.fail(f"{selector} has {self.texts(selector)}, and not {wanted!r}. {self.problems}")

    def click(self, selector, text=""):
        """With the pointer, in the middle of the first such element that holds the text."""
        self.expect(selector, text)
        x, y = self.evaluate(f"""(() => {{
            const all = [...document.querySelectorAll({json.dumps(selector)})];
            const element = all.find((e) => e.textContent.includes({json.dumps(text)}));
            element.scrollIntoView({{ block: "center" }});
            const box = element.getBoundingClientRect();
            return [box.x + box.width / 2, box.y + box.height / 2].map(Math.round);
        }})()""")
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", "x": x, "y": y}, *presses])

    def press(self, *keys):
        self._act(
            "key",
            [{"type": kind, "value": KEYS.get(key, key)} for key in keys for kind in ("keyDown", "keyUp")],
        )

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send("input.performActions", context=self._context, actions=[source])
