"""A proxy on loopback, in front of the real API server, that records requests and injects faults."""

import asyncio
import base64
import json
import ssl
from contextlib import suppress

import aiohttp
import yaml
from aiohttp import web

from trimtab.testing.background import Background


def edited_kubeconfig(source, target, *, cluster=None, user=None, namespace=None):
    """`cluster` is merged in, and `user` replaces."""
    config = yaml.safe_load(source.read_text())
    config["clusters"][0]["cluster"].update(cluster or {})
    if user is not None:
        config["users"][0]["user"] = user
    if namespace:
        config["contexts"][0]["context"]["namespace"] = namespace
    target.write_text(yaml.safe_dump(config))
    return target


def gated_plugin(folder, grant):
    """A kubeconfig's user whose plugin adds a dot to `runs`, and answers once the file `gate` exists."""
    script = 'printf . >> "$1/runs"; until test -e "$1/gate"; do sleep 0.05; done; printf %s "$2"'
    arguments = ["-c", script, "plugin", str(folder), json.dumps({"status": grant})]
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": arguments}}


def refusal(code, reason, headers=None):
    status = {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason}
    return web.json_response(status, status=code, headers=headers)


class FaultProxy:
    def __init__(self, cluster, kubeconfig):
        self.requests = []  # Method and path, with the query.
        self.intercept = None  # async (request) -> a response to give in place of the server's, or None.
        self.on_event = None  # async (request, line) -> the chunks to send in place of a watch's line.
        self.on_body = None  # (request, body) -> the body to send, for all but watches.
        self._upstream = yaml.safe_load(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]
        self._background = Background()
        port = self._background.call(self._start())
        server = {"server": f"http://127.0.0.1:{port}"}
        self.kubeconfig = edited_kubeconfig(
            cluster.kubeconfig, kubeconfig, cluster=server, namespace=cluster.namespace
        )

    def writes(self, containing=""):
        return [(method, path) for method, path in self.requests if method != "GET" and containing in path]

    def lists(self, plural):
        return [path for _, path in self.requests if f"/{plural}?limit" in path]

    def close(self):
        self._background.call(self._runner.cleanup())
        self._background.call(self._session.close())
        self._background.close()

    async def _start(self):
        authority = base64.b64decode(self._upstream["certificate-authority-data"]).decode()
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=authority), limit=0)
        self._session = aiohttp.ClientSession(
            connector=connector, timeout=aiohttp.ClientTimeout(), read_bufsize=2**22
        )
        application = web.Application(client_max_size=2**23)
        application.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            application, handler_cancellation=True, shutdown_timeout=0.05, access_log=None
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _handle(self, request):
        self.requests.append((request.method, request.raw_path))
        body = await request.read()
        if self.intercept and (response := await self.intercept(request)) is not None:
            return response
        headers = {
            name: request.headers[name]
            for name in ("Authorization", "Content-Type")
            if name in request.headers
        }
        url = self._upstream["server"] + request.raw_path
        async with self._session.request(request.method, url, data=body, headers=headers) as answer:
            if "watch" in request.query and answer.ok:
                return await self._stream(request, answer)
            content = await answer.read()
            content = self.on_body(request, content) if self.on_body else content
            kept = {name: answer.headers[name] for name in ("Retry-After",) if name in answer.headers}
            return web.Response(
                status=answer.status, body=content, headers=kept, content_type="application/json"
            )

    async def _stream(self, request, answer):
        response = web.StreamResponse()
        with suppress(ConnectionError):
            await response.prepare(request)
            async for line in answer.content:
                for chunk in await self.on_event(request, line) if self.on_event else [line]:
                    await response.write(chunk)
                    await asyncio.sleep(0.01)  # So that each chunk is read by itself.
        return response
